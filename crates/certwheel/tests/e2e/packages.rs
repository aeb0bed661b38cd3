//! What `scripts/package` builds. The cluster tests run its image, and the guides its `.deb`.

use crate::support::{Booted, Network, Site, wait_for};

const CONFIG: &str = "mkdir -p /etc/certwheel
echo '{version: 1, certificates: {web: {names: [a.test], store: {files: {dir: tls}}}}}' >/etc/certwheel/certwheel.yaml";
const VERIFY: &str = "cd /etc/certwheel/tls; openssl verify -CAfile ca.crt tls.crt; cd -";

#[test]
fn the_tarball_runs_under_systemd_as_root() {
    let _network = Network::enter(&Site::new());
    let host = Booted::new();
    host.sh("scripts/package tarball
         tar -xzf target/package/certwheel-*-linux.tar.gz -C /usr/local --strip-components 1")
        .ok();
    host.sh(CONFIG).ok();
    host.sh("systemctl enable --now certwheel").ok();
    host.sh(VERIFY).ok();
    host.sh("MANWIDTH=200 man --warnings certwheel-ca-rotate 2>warnings; cat warnings; test ! -s warnings")
        .ok()
        .says("--emergency");
}

#[test]
fn the_deb_restarts_its_service_and_leaves_the_ca_under_systemd_as_root() {
    let _network = Network::enter(&Site::new());
    let host = Booted::with_package();
    host.sh("systemctl is-active certwheel").exits(3);
    host.sh("systemctl start certwheel").exits(1);
    host.sh(CONFIG).ok();
    host.sh("systemctl enable --now certwheel").ok();
    host.sh(VERIFY).ok();
    host.sh("mkdir -p old/.local/state/certwheel; HOME=$PWD/old certwheel status")
        .exits(1)
        .says("old/.local/state/certwheel");

    let pid = || {
        let shown = host.sh("systemctl show --value --property MainPID certwheel");
        shown.ok().stdout
    };
    let before = pid();
    host.sh("dpkg -i target/package/*.deb").ok();
    wait_for("the new binary", || ![&*before, "0\n"].contains(&&*pid()));
    host.wait_until_well();

    host.sh("dpkg --purge certwheel").ok();
    host.sh("pgrep -x certwheel").exits(1);
    host.sh("test -s /var/lib/certwheel/ca.json").ok();
    host.sh(VERIFY).ok();
}
