//! The guides for hosts, command by command, on machines with Debian's servers and a real systemd.

use crate::acme::World;
use crate::support::{Booted, Guide, Network, Site, wait_for};

/// The default is two minutes at each gate.
pub const NO_SETTLE: &str = "source: {ca: {settle: 0s}}";

#[test]
fn one_host_with_nginx_under_systemd_as_root() {
    let _network = Network::enter(&Site::new());
    let mut guide = Guide::open("host");
    let host = Booted::new();
    host.sh("systemctl start nginx").ok();
    host.sh("certwheel --version").exits(127);
    for heading in ["Install", "Start certwheel"] {
        host.sh(&guide.next(heading)).ok();
    }
    // The start does not wait for a proof that only the next step makes possible.
    assert!(!host.journal().contains("verify failed"));
    host.sh("certwheel status").exits(1);
    host.sh(&guide.next("Point nginx at the files")).ok();
    host.sh(&guide.next("Rotate, and see the proof"))
        .ok()
        .says(" 0 failed")
        .says("verified")
        .says("hello");

    let roots = "cat /etc/certwheel/nginx-tls/ca.crt";
    let before = host.sh(roots).ok().stdout;
    host.sh(&format!(
        "echo '    {NO_SETTLE}' >>/etc/certwheel/certwheel.yaml; systemctl restart certwheel"
    ))
    .ok();
    host.wait_until_well();
    host.sh(&guide.next("Rotate the CA")).ok().says(" 0 failed");
    assert!(!host.sh(roots).ok().stdout.contains(&before));
}

#[test]
fn a_public_site_with_acme_and_nginx_under_systemd_as_root() {
    let world = World::new();
    let mut guide = Guide::open("public-site");
    // Let's Encrypt's stand-in has port 443 on another loopback address.
    guide.replace("listen 443", "listen 127.0.0.1:443");
    let host = Booted::new();
    host.sh(&format!(
        "cp {} /etc/ssl/certs/ca-certificates.crt; systemctl start nginx",
        world.path("system-roots.pem").display()
    ))
    .ok();
    host.sh(&guide.next("Install")).ok();
    host.sh(&guide.next("Write the config, and try it"))
        .ok()
        .says("the staging CA issued it");
    for heading in ["Start certwheel", "Point nginx at the files"] {
        host.sh(&guide.next(heading)).ok();
    }
    host.sh(&guide.next("Rotate, and see the proof"))
        .ok()
        .says("verified")
        .says("200 OK");

    // nginx prefers the server that names the public address, whatever `localhost` shows.
    host.sh(r#"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=other -keyout /etc/other.pem -out /etc/other.pem
         echo 'server { listen 127.0.0.9:443 ssl; ssl_certificate /etc/other.pem; ssl_certificate_key /etc/other.pem; }' >/etc/nginx/conf.d/other.conf
         printf '127.0.0.1 localhost\n127.0.0.9 example.test\n' >/etc/hosts
         systemctl restart nginx certwheel"#)
        .ok();
    host.sh("curl -sS https://example.test").exits(60);
    wait_for("the other certificate to be named", || {
        let status = host.sh("certwheel status");
        status.code == Some(1) && status.has("example.test:443 (127.0.0.9) serves")
    });
}

#[test]
fn a_fleet_with_postgres_under_systemd_as_root() {
    let _network = Network::enter(&Site::new());
    let mut guide = Guide::open("fleet");
    let (hub, host) = (Booted::new(), Booted::new());
    host.sh("echo 127.0.0.1 hub.example.test >>/etc/hosts").ok();
    host.start_postgres();
    let install = guide.next("Install");
    for machine in [&hub, &host] {
        machine.sh(&install).ok();
    }
    hub.sh(&format!(
        "sed -i 's/^source.*/{NO_SETTLE}/' /etc/certwheel/hub.yaml"
    ))
    .ok();
    let string = hub.sh(&guide.next("On the hub: invite a host")).ok().stdout;
    host.sh(&format!("export JOIN_STRING={string}")).ok();
    for _ in 0..2 {
        host.sh(&guide.next("On the host: join")).ok();
    }
    let roots = "cat /etc/certwheel/postgresql-tls/ca.crt";
    let before = host.sh(roots).ok().stdout;
    hub.sh(&guide.next("On the hub: rotate, and see the proof"))
        .ok()
        .says("db1/postgresql")
        .says("verified");
    host.sh(&guide.next("On the host: check with a client"))
        .ok()
        .says("Verification: OK");
    assert!(!host.sh(roots).ok().stdout.contains(&before));
}
