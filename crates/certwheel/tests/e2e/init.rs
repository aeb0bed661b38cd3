//! `certwheel init`. Each server is Debian's own service, with the settings that `init` printed.

use crate::guides::NO_SETTLE;
use crate::support::{Booted, Network, Site};

const CONFIG: &str = "/etc/certwheel/certwheel.yaml";

/// Writes the config, starts certwheel, and leaves the server's settings in the file `settings`.
fn start(server: &str) -> (Network, Booted) {
    let network = Network::enter(&Site::new());
    let host = Booted::with_package();
    let init = format!("certwheel init {server} db.example.test --config {CONFIG}");
    let printed = host.sh(&init).ok().stdout;
    let settings = printed.lines().filter_map(|line| line.strip_prefix("  "));
    let settings: String = settings.map(|line| format!("{line}\n")).collect();
    host.site.write("settings", settings);
    host.sh(&format!(
        "echo '    {NO_SETTLE}' >>{CONFIG}; systemctl start certwheel"
    ))
    .ok();
    (network, host)
}

/// The server demands client certificates, so it must load the new root too.
#[track_caller]
fn follows_a_ca_rotation(host: &Booted) {
    host.wait_until_well();
    host.sh("certwheel ca rotate --wait --timeout 100s").ok();
    host.wait_until_well();
    let status = host.sh("certwheel status --json").json();
    assert_eq!(status["certificates"][0]["proof"], "verified");
    assert_eq!(status["certificates"][0]["rootsProof"], "verified");
}

#[track_caller]
fn works_after(server: &str, set_up: &str) {
    let (_network, host) = start(server);
    host.sh(set_up).ok();
    follows_a_ca_rotation(&host);
}

#[test]
fn nginx_under_systemd_as_root() {
    works_after(
        "nginx",
        "echo \"server { $(cat settings) }\" >/etc/nginx/conf.d/tls.conf; systemctl start nginx",
    );
}

#[test]
fn haproxy_under_systemd_as_root() {
    works_after(
        "haproxy",
        "{ echo frontend web; paste -sd ' ' settings; } >>/etc/haproxy/haproxy.cfg; systemctl start haproxy",
    );
}

#[test]
fn postgres_under_systemd_as_root() {
    let (_network, host) = start("postgresql");
    host.sh("cp settings \"$(echo /etc/postgresql/*/main)/conf.d/tls.conf\"")
        .ok();
    host.start_postgres();
    follows_a_ca_rotation(&host);
}

#[test]
fn redis_under_systemd_as_root() {
    works_after(
        "redis",
        "cat settings >>/etc/redis/redis.conf; systemctl start redis-server",
    );
}

#[test]
fn debians_etcd_under_systemd_as_root() {
    works_after(
        "etcd",
        "cat settings >>/etc/default/etcd; systemctl start etcd",
    );
}

#[test]
fn mosquitto_under_systemd_as_root() {
    works_after(
        "mosquitto",
        "cp settings /etc/mosquitto/conf.d/tls.conf; systemctl start mosquitto",
    );
}

#[test]
fn java_under_systemd_as_root() {
    let (_network, host) = start("java");
    host.sh(&format!(
        "systemctl stop certwheel
         javac -d . examples/java-mutual/Server.java
         systemd-run --same-dir -E STATE_DIRECTORY certwheel run --config {CONFIG} -- java @settings Server 8443"
    ))
    .ok();
    follows_a_ca_rotation(&host);
}

#[test]
fn it_keeps_a_config_that_is_there_and_odd_text_stays_text() {
    let site = Site::new();
    let init = "init envoy '*.bücher.test' ::1 --config 'a \"b\": #c/certwheel.yaml'";
    site.certwheel(init).ok().says("certificate_chain");
    let path = "a \"b\": #c/certwheel.yaml";
    site.sh(&format!("certwheel run --once --config '{path}'"));
    let leaf = site.certificates("a \"b\": #c/envoy-tls/tls.crt").remove(0);
    let names: Vec<String> = leaf.names().iter().map(ToString::to_string).collect();
    assert_eq!(names, ["*.xn--bcher-kva.test", "::1"]);

    site.write(path, "mine");
    site.certwheel(init).exits(2).says("exists already");
    assert_eq!(site.read(path), "mine");
}

#[test]
fn bad_flags_write_nothing_and_a_faulty_config_names_its_line() {
    let site = Site::new();
    for (flags, cause) in [
        ("apache a.test", "possible values: nginx"),
        ("nginx 'a b'", "a b"),
        ("nginx a.test --acme letsencrypt", "--agree-to-terms"),
    ] {
        site.certwheel(&format!("init {flags}"))
            .exits(2)
            .says(cause);
        assert!(!site.path("certwheel.yaml").exists());
    }
    site.certwheel("init nginx a.test --verify nowhere")
        .exits(2)
        .says("error: certwheel.yaml:");
}
