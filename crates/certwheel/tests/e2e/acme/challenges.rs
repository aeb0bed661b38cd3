//! Each challenge under nginx's traffic, and what is said when one fails.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::{CHALLENGE, LISTENER, NEW_ORDER, RFC_2136, WEBROOT, World};
use crate::support::{Running, wait_for};

const RELOAD_AND_VERIFY: [&str; 2] = [
    "reload: [{signal: {pidFile: nginx.pid}}]",
    "verify: [{address: '127.0.0.1:443'}]",
];

fn reusing() -> World {
    World::with("PEBBLE_AUTHZREUSE=50", &json!({}))
}

/// Until the CA has both asked for a challenge and done without one.
fn renew_under_traffic(world: &World, daemon: &Running, name: &str) {
    world.wait_until_well();
    let traffic = world.traffic(name);
    let (mut with, mut without) = (0, 0);
    while with == 0 || without == 0 || with + without < 3 {
        assert!(
            with + without < 60,
            "{with} with a challenge, {without} without"
        );
        let before = world.count(CHALLENGE);
        world
            .certwheel("renew --wait --timeout 2m")
            .ok()
            .says("(verified)");
        traffic.wait_to_see(&world.leaf().unwrap());
        traffic.wait_for_more(20);
        *if world.count(CHALLENGE) > before {
            &mut with
        } else {
            &mut without
        } += 1;
    }
    traffic.assert_none_failed(60);
    assert_eq!(traffic.tally().leaves.len(), with + without + 1);
    assert_eq!(world.count(NEW_ORDER), with + without + 1);
    assert_eq!(daemon.count("WARN"), 0, "{}", daemon.log());
    world.assert_nothing_left();
}

#[test]
fn the_command_of_the_readme_gets_a_first_certificate_and_renews_by_the_webroot() {
    let world = reusing();
    let readme = include_str!("../../../../../README.md");
    let mut lines = readme.lines().take(15);
    let command = lines
        .find_map(|it| it.strip_prefix("certwheel run example.test --acme"))
        .unwrap();
    // Other tests run an nginx too.
    let name = format!("nginx-{}", world.path("").file_name().unwrap().display());
    let command = command
        .replace("/var/www/html", "www")
        .replace("/etc/tls", "tls")
        .replace("nginx", &name);
    world
        .sh(&format!("ln -s \"$(command -v nginx)\" {name}"))
        .ok();
    let start = format!("./{name} -p . -c nginx.conf -e stderr");
    world.sh(&start).exits(1).says("cannot load certificate");

    let daemon = world.daemon(&format!("example.test --acme{command}"));
    let _nginx = world.serve(&start);
    renew_under_traffic(&world, &daemon, "example.test");
    assert!(!world.path("tls/ca.crt").exists());
    assert_eq!(world.status()["warnings"], json!([]));
    world
        .sh("curl -fsS https://example.test")
        .ok()
        .says("hello");
}

#[test]
fn its_own_listener_has_port_80_only_during_an_order() {
    let world = reusing();
    world.edit("nginx.conf", "listen 80;", "listen 81;");
    world.describe("example.test", LISTENER, &RELOAD_AND_VERIFY);
    let (daemon, _nginx) = world.daemon_and_nginx();
    renew_under_traffic(&world, &daemon, "example.test");
    assert!(TcpStream::connect("127.0.0.1:80").is_err());
}

#[test]
fn tls_alpn_works_alone_and_behind_nginx_for_a_name_and_an_address() {
    let world = reusing();
    world.describe(
        "example.test, 127.0.0.1",
        "solver: {tlsAlpn: {listen: '127.0.0.1:443'}}",
        &[],
    );
    world.once().ok();
    let solver = "solver: {tlsAlpn: {listen: '127.0.0.1:4443'}}";
    world.describe("example.test, 127.0.0.1", solver, &RELOAD_AND_VERIFY);
    world.edit("nginx.conf", "127.0.0.1:443", "127.0.0.1:4444");
    world.edit(
        "nginx.conf",
        "events {}",
        "events {}\ninclude tls-alpn.conf;",
    );
    let module = "load_module /usr/lib/nginx/modules/ngx_stream_module.so;";
    world.edit(
        "nginx.conf",
        "daemon off;",
        &format!("{module}\ndaemon off;"),
    );
    let _nginx = world.nginx();
    let daemon = world.start("certwheel run --config certwheel.yaml");
    wait_for("the proof", || world.status()["proof"] == "verified");
    renew_under_traffic(&world, &daemon, "127.0.0.1");
}

#[test]
fn dns_renews_a_wildcard() {
    let world = reusing();
    world.describe("'*.example.test'", RFC_2136, &RELOAD_AND_VERIFY);
    let (daemon, _nginx) = world.daemon_and_nginx();
    renew_under_traffic(&world, &daemon, "www.example.test");
}

#[test]
fn a_server_that_cannot_start_without_a_certificate_is_started_with_its_first() {
    let world = World::new();
    let mut both =
        world.start("certwheel run --config certwheel.yaml -- nginx -p . -c nginx.conf -e stderr");
    world.wait_for_status("proof", "verified");
    world.certwheel("renew --wait").ok().says("(verified)");
    assert_eq!(world.count(CHALLENGE), 2);
    // A kill would leave nginx running.
    both.stop();
}

#[test]
fn a_server_that_never_loads_the_renewal_is_stale_and_brings_no_further_order() {
    let world = World::new();
    let more = [
        "reload: [{exec: {command: 'test ! -e broken'}}]",
        RELOAD_AND_VERIFY[1],
    ];
    world.describe("example.test", WEBROOT, &more);
    let (mut daemon, _nginx) = world.daemon_and_nginx();
    world.sh("touch broken && certwheel renew").ok();
    wait_for("three failed reloads", || {
        daemon.count("exited with status 1") >= 3
    });
    world.wait_for_status("state", "stale");
    daemon.stop();
    for _ in 0..3 {
        world.once().exits(1);
    }
    assert_eq!(world.count(NEW_ORDER), 2);
}

#[test]
fn a_chain_that_the_system_does_not_trust_is_never_verified() {
    let world = World::new();
    world.sh("cp pebble-tls.crt system-roots.pem").ok();
    let _running = (world.daemon("--config certwheel.yaml"), world.nginx());
    world.wait_for_fault("which this system does not trust");
    world.certwheel("status").exits(1).says("`roots`");
    world.sh("curl -fsS https://example.test").exits(60);
}

/// Field case R77.
#[test]
fn a_failed_check_says_what_was_asked_where_and_can_be_switched_off() {
    let world = World::new();
    let blind = "resolver: '127.0.0.1:54', checkTimeout: 0s";
    world.describe("example.test", &format!("{LISTENER}, {blind}"), &[]);
    world
        .once()
        .exits(1)
        .says("the DNS server 127.0.0.1:54 cannot be reached")
        .says("`selfCheck: false`");

    world.write("elsewhere/index.html", "");
    let _server =
        world.start("python3 -u -m http.server --bind 127.0.0.1 --directory elsewhere 80");
    wait_for("the server", || TcpStream::connect("127.0.0.1:80").is_ok());
    world.describe("example.test", &format!("{WEBROOT}, checkTimeout: 0s"), &[]);
    world
        .once()
        .exits(1)
        .says("http://example.test/.well-known/acme-challenge/TOKEN at 127.0.0.1 answered 404");
    assert_eq!((world.count(NEW_ORDER), world.count(CHALLENGE)), (1, 0));
    world.assert_nothing_left();

    let solver = "solver: {http: {webroot: elsewhere}}";
    world.describe(
        "example.test",
        &format!("{solver}, {blind}, selfCheck: false"),
        &[],
    );
    world.once().ok();
    assert_eq!((world.count(NEW_ORDER), world.count(CHALLENGE)), (1, 1));
}

#[test]
fn the_check_follows_a_redirect_to_https_as_the_ca_does() {
    let world = World::new();
    world.edit(
        "nginx.conf",
        "location /.well-known/acme-challenge/ { root www; }",
        "",
    );
    world.edit(
        "nginx.conf",
        "location / { return 200",
        "location /.well-known/ { root www; }\nlocation / { return 200",
    );
    let _running = world.daemon_and_nginx();
    world.certwheel("renew --wait").ok();
    assert_eq!(world.count(CHALLENGE), 2);
}

/// Field case R79.
#[test]
fn a_port_that_is_taken_for_ipv6_is_refused_before_any_order() {
    let world = World::new();
    let _other = TcpListener::bind("[::1]:80").unwrap();
    for listen in [":80", "0.0.0.0:80"] {
        world.describe(
            "example.test",
            &format!("solver: {{http: {{listen: '{listen}'}}}}"),
            &[],
        );
        world
            .once()
            .exits(1)
            .says("cannot listen on [::]:80")
            .says("--webroot");
    }
    assert_eq!(world.requests("/").len(), 0);
}

#[test]
fn a_failed_validation_says_what_the_ca_saw_and_is_not_repeated_by_restarts() {
    let world = World::new();
    let solver = "solver: {http: {listen: '127.0.0.1:81'}}, selfCheck: false";
    world.describe("example.test", solver, &[]);
    for _ in 0..3 {
        world
            .once()
            .exits(1)
            .says("could not validate example.test by http-01 (connection)")
            .says("connection refused")
            .says("open port 80");
    }
    assert_eq!(world.count(NEW_ORDER), 1);
    world.edit("certwheel.yaml", ":81", ":80");
    world.once().ok();
}

#[test]
fn each_name_may_have_its_own_webroot_and_a_missing_one_is_not_made() {
    let world = World::new();
    let solver = "solver: {http: {webroot: {a.example.test: www, b.example.test: second}}}";
    world.describe("a.example.test, b.example.test", solver, &[]);
    world.once().exits(1).says("second: it does not exist");
    assert!(!world.path("second").exists());
    world.sh("mkdir second").ok();
    world.once().ok();
    assert!(world.path("second/.well-known/acme-challenge").is_dir());
    world.assert_nothing_left();
}

#[test]
fn a_failed_validation_shows_the_url_that_the_ca_fetched() {
    let world = World::new();
    let server = world.start("python3 -u -m http.server --bind 127.0.0.1 80");
    server.wait_for_log("Serving HTTP");
    world.describe("example.test", &format!("{WEBROOT}, selfCheck: false"), &[]);
    world
        .once()
        .exits(1)
        .says("/.well-known/acme-challenge/TOKEN returned 404");
}

#[test]
fn with_no_verify_a_chain_that_the_system_does_not_trust_is_a_warning() {
    let world = World::new();
    world.sh("cp pebble-tls.crt system-roots.pem").ok();
    world.describe("example.test", LISTENER, &[]);
    world.once().ok();
    world.certwheel("status").says("does not trust its chain");
    world
        .sh("cat pebble-0.pem >>system-roots.pem && certwheel renew")
        .ok();
    world.once().ok();
    assert!(!world.certwheel("status").has("does not trust"));
}
