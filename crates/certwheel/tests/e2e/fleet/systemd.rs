//! The package's units, under a real systemd: one for the hub, and one for the host.

use crate::support::{Booted, Network, Ran, Site, wait_for};

struct Service {
    machine: Booted,
    unit: &'static str,
    config: &'static str,
}

impl Service {
    fn new(unit: &'static str, config: &'static str) -> Self {
        Self {
            machine: Booted::with_package(),
            unit,
            config,
        }
    }

    fn systemctl(&self, verb: &str) -> Ran {
        self.machine.sh(&format!("systemctl {verb} {}", self.unit))
    }

    fn set_config(&self, text: &str) {
        let write = format!("echo '{text}' >/etc/certwheel/{}", self.config);
        self.machine.sh(&write).ok();
    }

    fn property(&self, name: &str) -> String {
        let shown = self.systemctl(&format!("show --value --property {name}"));
        shown.ok().stdout.trim().into()
    }

    #[track_caller]
    fn wait_for_log(&self, text: &str, count: usize) {
        wait_for(text, || {
            self.machine.journal().matches(text).count() == count
        });
    }
}

#[test]
fn the_systemd_units_run_a_hub_and_a_host_as_root() {
    let _network = Network::enter(&Site::new());
    let hub = Service::new("certwheel-hub", "hub.yaml");
    hub.systemctl("start").ok();
    hub.wait_for_log("the hub is at", 1);
    let invite = "certwheel invite db1 --advertise 127.0.0.1:7443";
    let string = hub.machine.sh(invite).ok().stdout;

    let host = Service::new("certwheel", "certwheel.yaml");
    host.machine.sh(&format!("certwheel join {string}")).ok();
    host.set_config(
        "{version: 1, certificates: {web: {names: [db1], store: {files: {dir: tls}}}}}",
    );
    host.systemctl("start").ok();
    // A unit that is ordered after it would start now.
    let leaf = || {
        host.machine
            .sh("cat /etc/certwheel/tls/tls.crt")
            .ok()
            .stdout
    };
    let before = leaf();

    for service in [&hub, &host] {
        service.systemctl("kill --signal KILL").ok();
    }
    for service in [&hub, &host] {
        wait_for("a restart", || {
            service.property("NRestarts") == "1" && service.property("SubState") == "running"
        });
    }
    hub.wait_for_log("the hub is at", 2);
    wait_for("the hub to hear the host", || {
        let status = hub.machine.sh("certwheel status --json").json();
        status["certificates"][0]["running"] == true
    });
    hub.machine.sh("certwheel renew --wait").ok();
    assert_ne!(leaf(), before);

    for service in [&hub, &host] {
        service.systemctl("reload").ok();
        service.wait_for_log("read the config again", 1);
        service.set_config("version: typo");
        service.systemctl("reload").exits(1);
        assert_eq!(service.property("SubState"), "running");
    }
    for service in [&host, &hub] {
        service.systemctl("stop").ok();
        assert_eq!(service.property("ExecMainStatus"), "0");
    }
}
