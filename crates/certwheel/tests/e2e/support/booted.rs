//! This machine once more, under a real systemd, with Debian's own units for its servers.
//! Whatever it installs or writes is lost with it. It shares the calling thread's network.

use super::{CERTWHEEL, Ran, Running, Site, wait_for};

/// Gives systemd a cgroup to manage, and removes it afterwards.
const BOOT: &str = r#"set -eu
mkdir cgroups
mount -t cgroup2 none cgroups
group=$(mktemp -d cgroups/certwheel-test-XXXXXX)
trap 'until find "$group" -depth -type d -delete; do sleep 0.1; done' EXIT
sh -c 'echo $$ | tee pid >"$0/cgroup.procs"
    exec unshare --cgroup --mount --uts --ipc --pid --fork --kill-child --mount-proc sh init' "$group"
"#;

/// systemd sees none of the units that would change a setting of the machine.
const INIT: &str = r#"set -eu
mount -t cgroup2 none /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
mkdir layers
mount -t tmpfs none layers
for name in etc usr var; do
    mkdir layers/$name layers/$name-work
    mount -t overlay none -o "lowerdir=/$name,upperdir=$PWD/layers/$name,workdir=$PWD/layers/$name-work" /$name
done
mount -t tmpfs -o mode=755 none /run
mkdir /run/haproxy
rm -rf /etc/systemd/system /etc/certwheel /var/lib/certwheel /usr/local/bin/certwheel
mkdir -p /etc/systemd/system/service.d /etc/systemd/system/haproxy.service.d
cd /usr/lib/systemd/system
find . -mindepth 1 -maxdepth 1 -regextype egrep ! -regex './(nginx|haproxy|postgresql@?|redis-server|mosquitto|etcd).service' \
    -exec rm -r {} +
for name in multi-user sysinit basic shutdown network network-online; do
    printf '[Unit]\nDefaultDependencies=no\n' >$name.target
done
cd - >/dev/null
printf '[Service]\nStandardOutput=append:%s/journal\n' "$PWD" >/etc/systemd/system/service.d/log.conf
printf '[Service]\nBindReadOnlyPaths=\n' >/etc/systemd/system/haproxy.service.d/no-syslog.conf
touch console
mount --bind console /dev/console
touch booted
exec env -i container=test SYSTEMD_GENERATOR_PATH= SYSTEMD_ENVIRONMENT_GENERATOR_PATH= \
    /lib/systemd/systemd --unit=multi-user.target
"#;

/// A root shell that keeps its exported variables from one script to the next.
const SHELL: &str = r#"set -eo pipefail
[ ! -e variables ] || . ./variables
. ./script
export -p >variables
"#;

pub struct Booted {
    boot: Running,
    pub site: Site,
}

impl Booted {
    /// Its site stands for a checkout, in which `scripts/package` takes the binary under test.
    pub fn new() -> Self {
        let site = Site::new();
        site.link_checkout(&["LICENSE", "examples", "packaging", "scripts"]);
        site.write("boot", BOOT);
        site.write("init", INIT);
        site.write("shell", SHELL);
        let boot = site.start("unshare --mount sh boot");
        let machine = Self { boot, site };
        // Before that, `sh` would not yet lead into the namespaces.
        wait_for("the namespaces", || machine.site.path("booted").exists());
        wait_for("systemd", || {
            machine.sh("systemctl is-system-running").code == Some(0)
        });
        machine
    }

    pub fn with_package() -> Self {
        let machine = Self::new();
        machine
            .sh("scripts/package deb && dpkg -i target/package/*.deb")
            .ok();
        machine
    }

    /// It stops at the first command that fails. `certwheel` is only there once it is installed.
    pub fn sh(&self, script: &str) -> Ran {
        self.site.write("script", script);
        let namespaces = format!("/proc/{}/ns", self.site.read("pid").trim());
        let path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin";
        self.site.sh(&format!(
            "nsenter --mount={namespaces}/mnt --pid={namespaces}/pid_for_children \
             env -i -C \"$PWD\" PATH={path} HOME=\"$PWD\" CERTWHEEL={CERTWHEEL} bash shell"
        ))
    }

    #[track_caller]
    pub fn wait_until_well(&self) {
        wait_for("all to be well", || {
            self.sh("certwheel status").code == Some(0)
        });
    }

    /// Debian's generator, which would tie its cluster to `postgresql.service`, does not run here.
    pub fn start_postgres(&self) {
        self.sh("systemctl start postgresql \"postgresql@$(ls /etc/postgresql)-main\"")
            .ok();
    }

    /// What its services have printed.
    pub fn journal(&self) -> String {
        self.site.read("journal")
    }
}

impl Drop for Booted {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- journal\n{}", self.journal());
        }
        self.site.sh("kill -KILL $(cat pid)");
        self.boot.wait();
    }
}
