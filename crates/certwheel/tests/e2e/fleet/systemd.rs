//! The units of the example. systemd checks them, and the test runs their commands as it would.

use crate::support::{CERTWHEEL, Running, Site, wait_for};

struct Service<'a> {
    site: &'a Site,
    unit: String,
    process: Running,
}

impl<'a> Service<'a> {
    /// `more` are flags for its `ExecStart`.
    fn start(site: &'a Site, name: &str, more: &str) -> Self {
        site.edit(name, "/usr/local/bin/certwheel", CERTWHEEL);
        site.edit(name, "/etc/certwheel/", site.path("").to_str().unwrap());
        let verified = site.sh(&format!("systemd-analyze verify ./{name}")).ok();
        assert!(!verified.has(name), "{verified:?}");
        let unit = site.read(name);
        for line in lines(&unit, "ExecStartPre=-") {
            site.sh(line).ok();
        }
        let process = site.start(&format!("{} {more}", lines(&unit, "ExecStart=")[0]));
        Self {
            site,
            unit,
            process,
        }
    }

    fn reload_and_stop(mut self) {
        for line in lines(&self.unit, "ExecReload=") {
            self.site
                .sh(&line.replace("$MAINPID", &self.process.pid().to_string()))
                .ok();
        }
        self.process.wait_for_log("read the config again");
        assert!(self.process.stop().success());
    }
}

fn lines<'a>(unit: &'a str, key: &str) -> Vec<&'a str> {
    unit.lines()
        .filter_map(|line| line.strip_prefix(key))
        .collect()
}

#[test]
fn the_systemd_units_run_a_hub_and_a_host() {
    let (hub, host) = (Site::from_example("systemd"), Site::from_example("systemd"));
    let serve = Service::start(
        &hub,
        "certwheel-hub.service",
        &format!("--listen {}", hub.address()),
    );
    serve.process.wait_for_log("the hub is at");
    host.certwheel(&format!("join {}", hub.certwheel("invite db1").ok().stdout))
        .ok();
    host.config(&["names: [db1]", "store: [{files: {dir: tls}}]"]);
    let run = Service::start(&host, "certwheel.service", "");
    host.whole_set("tls");
    wait_for("the service", || {
        host.status()["running"] == true && hub.status()["running"] == true
    });
    hub.certwheel("renew --wait").ok();
    run.reload_and_stop();
    serve.reload_and_stop();
}
