//! Proxies, names with several addresses, and another distribution's libraries.

use crate::support::{Network, Ran, Site, Vault, wait_for};

/// Not loopback, which is never reached through a proxy.
const OWN: &str = "10.9.0.9";

fn enter_network(site: &Site) -> Network {
    let network = Network::enter(site);
    site.sh(&format!("ip link add near type veth peer name far && ip address add {OWN}/24 dev near && ip link set near up && ip link set far up")).ok();
    network
}

fn notify(site: &Site, url: &str, before: &str) -> Ran {
    site.write(
        "notify.yaml",
        format!("version: 1\nnotify: [{{http: {{url: '{url}'}}}}]\n"),
    );
    site.sh(&format!(
        "{before} certwheel notify --test --config notify.yaml"
    ))
}

#[test]
fn as_root_vault_and_a_notifier_are_reached_through_proxies_and_a_local_server_is_not() {
    let site = Site::new();
    let _network = enter_network(&site);
    let vault = Vault::start(&site, OWN);
    site.write("token", vault.token(""));
    let (_inbox, hook) = site.webhook(OWN);
    let application = site.start(&format!("python3 -u -m http.server --bind {OWN} 8080"));
    application.wait_for_log("Serving HTTP");
    let hosts = format!("{OWN} hooks.corp.test");
    let ((http, http_url), (socks, socks_url)) =
        (site.http_proxy(&hosts), site.socks_proxy(&hosts));
    site.config(&[
        "names: [localhost]",
        &format!("source: {{vault: {{url: '{}', ca: vault-ca.pem, mount: pki, role: web, login: {{tokenFile: token}}}}}}", vault.url),
        "store: [{files: {dir: tls}}]",
        &format!("reload: [{{http: {{url: 'http://{OWN}:8080/?to-reload', method: GET}}}}]"),
    ]);
    let issue = |variables: &str| {
        site.sh(&format!(
            "rm -rf state tls; no_proxy= {variables} certwheel run --config certwheel.yaml --once"
        ))
    };
    let tunnels = || {
        http.count(&format!(
            "CONNECT {}",
            vault.url.trim_start_matches("https://")
        ))
    };

    issue(&format!("HTTPS_PROXY={http_url} HTTP_PROXY={http_url}")).ok();
    site.whole_set("tls");
    application.wait_for_log("to-reload");
    let through = tunnels();
    assert!(through > 0 && http.count("-reload") == 0);
    issue(&format!(
        "HTTPS_PROXY={http_url} NO_PROXY=other.test,10.9.0.0/24"
    ))
    .ok();
    assert_eq!(tunnels(), through);
    issue(&format!("https_proxy={socks_url}")).ok();
    assert!(socks.count(OWN) > 0);

    let refused = issue(&format!(
        "HTTPS_PROXY={}",
        http_url.replace("s3cret", "wr0ng")
    ))
    .exits(1);
    assert!(!refused.says("through the proxy 127.0.0.1:").has("wr0ng"));
    issue("HTTPS_PROXY=ftp://127.0.0.1:1")
        .exits(1)
        .says("HTTPS_PROXY: it is not the URL");

    // Only the proxies know this name.
    let hook = hook.replace(OWN, "hooks.corp.test");
    notify(&site, &hook, "").exits(1);
    for url in [&http_url, &socks_url] {
        notify(&site, &hook, &format!("no_proxy= HTTP_PROXY={url}")).ok();
    }
}

#[test]
fn as_root_addresses_that_drop_packets_hide_no_live_one() {
    let site = Site::new();
    let _network = enter_network(&site);
    let (_inbox, hook) = site.webhook(OWN);
    let mut hosts = String::new();
    for dead in ["10.9.0.2", "10.9.0.3"] {
        site.sh(&format!(
            "ip neighbour add {dead} lladdr 02:00:00:00:00:01 dev near nud permanent"
        ))
        .ok();
        hosts += &format!("{dead} hooks.corp.test\n");
    }
    let hook = hook.replace(OWN, "hooks.corp.test");
    let with_hosts = "unshare --mount sh -c 'mount --bind hosts /etc/hosts && exec \"$@\"' -";
    site.write("hosts", &hosts);
    notify(&site, &hook, with_hosts).exits(1).says("timed out");
    site.write("hosts", format!("{hosts}{OWN} hooks.corp.test\n"));
    notify(&site, &hook, with_hosts).ok();
}

/// The first server is silent, the second is a company's own, and the third knows no such name.
#[test]
fn as_root_name_servers_are_asked_in_their_order() {
    let site = Site::new();
    let _network = enter_network(&site);
    let (_inbox, hook) = site.webhook(OWN);
    site.write("dns.py", include_str!("fixtures/servers/dns.py"));
    let servers = site.start(&format!("python3 dns.py my_hooks.corp.test {OWN}"));
    servers.wait_for_log("listening");
    let config = "search other.test corp.test\nnameserver 127.0.0.11\nnameserver 127.0.0.12\nnameserver 127.0.0.13\n";
    site.write("resolv.conf", config);
    let with_config =
        "unshare --mount sh -c 'mount --bind resolv.conf /etc/resolv.conf && exec \"$@\"' -";
    // On a busy machine the second server may miss its time too.
    wait_for("a lookup that leaves the third server alone", || {
        let asked = servers.count("127.0.0.13");
        let ran = notify(&site, &hook.replace(OWN, "my_hooks"), with_config);
        ran.code == Some(0) && servers.count("127.0.0.13") == asked
    });
    notify(&site, &hook.replace(OWN, "unknown"), with_config)
        .exits(1)
        .says("does not resolve");
}

/// The root folder has Debian unstable's glibc, and first in nsswitch.conf a module that ends
/// whoever loads it. So the test does not depend on which versions happen to crash.
#[test]
fn as_root_the_static_binary_runs_under_other_libraries_and_through_proxies() {
    let site = Site::new();
    let _network = enter_network(&site);
    site.write(
        "trap.c",
        "__attribute__((constructor)) void trap(void) { __builtin_trap(); }",
    );
    site.write("control.c", "#include <netdb.h>\nint main(void) { struct addrinfo *found; return getaddrinfo(\"web.corp.test\", 0, 0, &found); }");
    site.write("root/etc/nsswitch.conf", "passwd: trap files systemd\ngroup: trap files systemd\nhosts: trap myhostname files resolve dns\n");
    site.write(
        "root/etc/passwd",
        "root:x:0:0::/home/root:/bin/sh\nweb:x:4000:4000::/:/bin/sh\n",
    );
    site.write(
        "root/etc/hosts",
        "127.0.0.1 web.corp.test proxy.corp.test\n",
    );
    site.sh("cp -a \"$OTHER_LIBRARIES/usr\" $(command -v certwheel) root && ln -s usr/lib root/lib && mkdir root/proc root/dev && \
             cc -shared -nostdlib -o $(dirname root/usr/lib/*/libc.so.6)/libnss_trap.so.2 trap.c && cc -static -o root/control control.c").ok();
    let enter = "unshare --mount sh -c 'mount --rbind /proc root/proc && mount --rbind /dev root/dev && exec chroot root \"$@\"' -";
    let inside = |line: &str| {
        site.sh(&format!(
            "env -u HOME -u STATE_DIRECTORY -u KUBECONFIG -u no_proxy {enter} {line}"
        ))
    };
    let control = inside("/control");
    assert!(control.code.is_none_or(|code| code > 128), "{control:?}");

    inside("/certwheel run web.corp.test --out /tls --owner web --once").ok();
    inside("/certwheel run web.corp.test --out /tls --owner from-ldap --once")
        .exits(2)
        .says("needs its numeric id");
    let _server = site.serve(&format!(
        "openssl s_server -quiet -www -accept {} -cert root/tls/tls.crt -key root/tls/tls.key",
        site.address()
    ));
    let address = format!("web.corp.test:{}", site.port);
    inside(&format!(
        "/certwheel run web.corp.test --out /tls --owner web --verify {address} --once"
    ))
    .ok()
    .says("verified");
    inside(&format!("/certwheel inspect {address} --ca /tls/ca.crt")).ok();
    inside("/certwheel inspect unknown.corp.test:1")
        .exits(1)
        .says("resolve");
    wait_for("the audit to hear the server", || {
        let report = inside("/certwheel audit --host /tls --json").ok().json();
        report["host"]["listeners"][0]["renewedBy"] == "certwheel"
    });
    inside("/certwheel audit")
        .exits(2)
        .says("there is no kubeconfig");

    let (_inbox, hook) = site.webhook(OWN);
    let (_proxy, url) = site.http_proxy(&format!("{OWN} hooks.corp.test"));
    let hook = hook.replace(OWN, "hooks.corp.test");
    site.write(
        "root/notify.yaml",
        format!("version: 1\nnotify: [{{http: {{url: '{hook}'}}}}]\n"),
    );
    let variable = format!(
        "no_proxy= HTTP_PROXY={}",
        url.replace("127.0.0.1", "proxy.corp.test")
    );
    site.sh(&format!(
        "{variable} {enter} /certwheel notify --test --config /notify.yaml"
    ))
    .ok();
    assert_eq!(site.inbox("posted").messages().len(), 1);
}
