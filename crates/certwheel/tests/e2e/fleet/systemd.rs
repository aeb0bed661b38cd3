//! The units of the example, under a real systemd: one for the hub, and one for the host.

use crate::support::{CERTWHEEL, Network, Ran, Running, Site, wait_for};

/// Gives systemd a cgroup to manage, and removes it afterwards.
const BOOT: &str = r#"set -eu
mkdir cgroups
mount -t cgroup2 none cgroups
group=$(mktemp -d cgroups/certwheel-test-XXXXXX)
trap 'until find "$group" -depth -type d -delete; do sleep 0.1; done' EXIT
sh -c 'echo $$ | tee pid >"$0/cgroup.procs"
    exec unshare --cgroup --mount --uts --ipc --pid --fork --kill-child --mount-proc sh init "$1"' "$group" "$1"
"#;

/// systemd sees only the site's units, and can change no setting of the machine.
const INIT: &str = r#"set -eu
mount -t cgroup2 none /sys/fs/cgroup
for path in /proc/sys /etc; do mount --bind -o ro $path $path; done
cp "$1" binary
for path in /run /var/lib /var/log /usr/local/bin; do mount -t tmpfs none $path; done
ln -s "$PWD/binary" /usr/local/bin/certwheel
touch console
mount --bind console /dev/console
for name in multi-user sysinit basic shutdown network-online; do
    printf '[Unit]\nDefaultDependencies=no\n' >$name.target
done
mkdir service.d
printf '[Service]\nStandardOutput=append:%s/journal\n' "$PWD" >service.d/log.conf
touch booted
exec env -i container=test SYSTEMD_UNIT_PATH="$PWD" SYSTEMD_GENERATOR_PATH= \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH= /lib/systemd/systemd --unit=multi-user.target
"#;

const STATE: &str = "--state /var/lib/certwheel";

struct Booted {
    boot: Running,
    unit: &'static str,
    site: Site,
}

impl Booted {
    fn with(unit: &'static str) -> Self {
        let site = Site::from_example("systemd");
        site.edit(unit, "/etc/certwheel/", site.path("").to_str().unwrap());
        site.write("boot", BOOT);
        site.write("init", INIT);
        let boot = site.start(&format!("unshare --mount sh boot {CERTWHEEL}"));
        let machine = Self { boot, unit, site };
        // Before that, `sh` would not yet lead into the namespaces.
        wait_for("the namespaces", || machine.site.path("booted").exists());
        wait_for("systemd", || {
            machine.sh("systemctl is-system-running").code == Some(0)
        });
        machine
    }

    fn sh(&self, line: &str) -> Ran {
        let namespaces = format!("/proc/{}/ns", self.site.read("pid").trim());
        self.site.sh(&format!(
            "nsenter --mount={namespaces}/mnt --pid={namespaces}/pid_for_children {line}"
        ))
    }

    fn systemctl(&self, verb: &str) -> Ran {
        self.sh(&format!("systemctl {verb} {}", self.unit))
    }

    fn property(&self, name: &str) -> String {
        let shown = self.systemctl(&format!("show --value --property {name}"));
        shown.ok().stdout.trim().into()
    }

    #[track_caller]
    fn wait_for_log(&self, text: &str, count: usize) {
        wait_for(text, || {
            self.site.read("journal").matches(text).count() == count
        });
    }
}

impl Drop for Booted {
    fn drop(&mut self) {
        self.site.sh("kill -KILL $(cat pid)");
        self.boot.wait();
    }
}

#[test]
fn the_systemd_units_run_a_hub_and_a_host_as_root() {
    let outside = Site::new();
    let _network = Network::enter(&outside);
    let hub = Booted::with("certwheel-hub.service");
    hub.systemctl("start").ok();
    hub.wait_for_log("the hub is at", 1);
    let invite = format!("certwheel invite db1 --advertise 127.0.0.1:7443 {STATE}");
    let string = hub.sh(&invite).ok().stdout;

    let host = Booted::with("certwheel.service");
    host.sh(&format!("certwheel join {STATE} {string}")).ok();
    host.site
        .config(&["names: [db1]", "store: [{files: {dir: tls}}]"]);
    host.systemctl("start").ok();
    // A unit that is ordered after it would start now.
    host.site.whole_set("tls");

    for machine in [&hub, &host] {
        machine.systemctl("kill --signal KILL").ok();
    }
    for machine in [&hub, &host] {
        wait_for("a restart", || {
            machine.property("NRestarts") == "1" && machine.property("SubState") == "running"
        });
    }
    hub.wait_for_log("the hub is at", 2);
    wait_for("the hub to hear the host", || {
        let status = hub.sh(&format!("certwheel status --json {STATE}")).json();
        status["certificates"][0]["running"] == true
    });
    let before = host.site.leaf();
    hub.sh(&format!("certwheel renew --wait {STATE}")).ok();
    assert_ne!(host.site.leaf(), before);

    for (machine, config) in [(&hub, "hub.yaml"), (&host, "certwheel.yaml")] {
        machine.systemctl("reload").ok();
        machine.wait_for_log("read the config again", 1);
        machine.site.write(config, "version: typo");
        machine.systemctl("reload").exits(1);
        assert_eq!(machine.property("SubState"), "running");
    }
    for machine in [&host, &hub] {
        machine.systemctl("stop").ok();
        assert_eq!(machine.property("ExecMainStatus"), "0");
    }
}
