//! `certwheel init`. Each server is Debian's own service, with the settings that `init` printed.

use crate::guides::NO_SETTLE;
use crate::support::{Booted, Network, Site, wait_for};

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
fn a_name_or_address_that_nginx_answers_with_another_certificate_is_caught_under_systemd_as_root() {
    let _network = Network::enter(&Site::new());
    let host = Booted::with_package();
    let own = "ssl_certificate /etc/certwheel/nginx-tls/tls.crt; ssl_certificate_key /etc/certwheel/nginx-tls/tls.key;";
    let serve = |settings: &str| {
        let config = format!(
            "server {{ listen 443 ssl default_server; listen [::]:443 ssl default_server;
                       ssl_certificate /etc/other.crt; ssl_certificate_key /etc/other.key; }}
             server {{ {own} {settings} }}"
        );
        host.sh(&format!(
            "echo '{config}' >/etc/nginx/conf.d/tls.conf; systemctl restart nginx; certwheel renew"
        ))
        .ok();
    };
    host.sh(&format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=other -keyout /etc/other.key -out /etc/other.crt
         printf '127.0.0.1 localhost\\n::1 localhost\\n' >/etc/hosts
         certwheel init nginx a.test b.test --config {CONFIG}
         echo '    verifyTimeout: 1s' >>{CONFIG}
         systemctl start certwheel"
    ))
    .ok();
    let other = "openssl x509 -in /etc/other.crt -outform der | sha256sum | cut -c 1-12";
    let other = format!("serves {}", host.sh(other).ok().stdout.trim());
    let both = "listen 443 ssl; listen [::]:443 ssl;";
    for faulty in [
        format!("{both} server_name a.test;"),
        "listen 443 ssl; server_name a.test b.test;".into(),
    ] {
        serve(&faulty);
        wait_for("the fault", || host.sh("certwheel status").has(&other));
        serve(&format!("{both} server_name a.test b.test;"));
        host.wait_until_well();
    }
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
         systemd-run --same-dir certwheel run --config {CONFIG} -- java @settings Server 8443"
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
fn a_webroot_that_links_to_a_release_stays_that_link() {
    let site = Site::new();
    site.sh("mkdir release-1 && ln -s release-1 current").ok();
    site.certwheel("init nginx a.test --acme letsencrypt --agree-to-terms --webroot current")
        .ok();
    let config: serde_json::Value = serde_saphyr::from_str(&site.read("certwheel.yaml")).unwrap();
    let http = &config["certificates"]["nginx"]["source"]["acme"]["solver"]["http"];
    assert_eq!(http["webroot"], site.path("current").to_str().unwrap());
}

#[test]
fn bad_flags_write_nothing_and_a_faulty_config_names_its_line() {
    let site = Site::new();
    for (flags, cause) in [
        ("apache a.test", "possible values: nginx"),
        ("nginx 'a b'", "a b"),
        ("nginx https://a.test", "this is a URL"),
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
