//! Who gets in.

use super::{Hub, IDLE};
use crate::support::{Site, wait_for};

#[test]
fn an_invitation_works_once_and_only_its_digest_is_stored() {
    let hub = Hub::new();
    let string = hub.invite("db1");
    let (first, second) = (Site::new(), Site::new());
    // As a mail on Windows would bring it.
    first.write(
        "string",
        format!("\u{feff}{}\r\n{}\r\n", &string[..60], &string[60..]),
    );
    first.certwheel("join - <string").ok();
    let identity = first.read("state/joined.json");
    first.certwheel(&format!("join {string}")).ok();
    assert_eq!(first.read("state/joined.json"), identity);
    second
        .certwheel(&format!("join {string}"))
        .exits(1)
        .says("the invitation has been used");
    second.certwheel(&format!("run db1 {IDLE} --once")).ok();
    assert_eq!(hub.signed().len(), 0);

    let secret = string
        .parse::<certwheel_core::fleet::JoinString>()
        .unwrap()
        .secret();
    for site in [&*hub, &first] {
        let kept = site.sh("find state *.log -type f -exec cat {} +").stdout;
        assert!(
            kept.contains("version") && !kept.contains(&secret) && !kept.contains(&string[60..90])
        );
    }
}

#[test]
fn an_expired_withdrawn_or_altered_invitation_is_refused_and_a_join_can_be_repeated_for_ever() {
    let hub = Hub::new();
    let (early, late) = (Site::new(), Site::new());
    let string = hub.invite("'web*' --count 5 --expires 8s");
    early.certwheel(&format!("join {string} --name web1")).ok();
    // The name does not fit, so this takes no place.
    wait_for("the end", || {
        late.certwheel(&format!("join {string} --name db"))
            .exits(1)
            .has("expired at")
    });
    late.certwheel(&format!("join {string} --name web2"))
        .exits(1)
        .says("expired at");
    early
        .certwheel(&format!("join {string}"))
        .ok()
        .says("as web1");

    let string = hub.invite("db1");
    let alter = |index: usize| {
        let mut altered = string.clone();
        let other = if &string[index..=index] == "A" {
            "B"
        } else {
            "A"
        };
        altered.replace_range(index..=index, other);
        Site::new().certwheel(&format!("join {altered}"))
    };
    assert!(
        !alter(80)
            .exits(1)
            .says("knows no such invitation")
            .has(&string[60..75])
    );
    alter(20).exits(1).says("it has another key");
    alter(0).exits(2).says("this is no join string");
    late.certwheel(&format!("join {}", &string[..70]))
        .exits(2)
        .says("cut short");
    hub.certwheel("forget host/db1").ok().says("withdrew 1");
    late.certwheel(&format!("join {string}"))
        .exits(1)
        .says("knows no such invitation");
}

#[test]
fn a_hub_with_another_key_gets_no_secret_and_no_report() {
    let (mut hub, host) = (Hub::new(), Site::new());
    let (string, unused) = (hub.invite("db1"), hub.invite("db2"));
    host.certwheel(&format!("join {string}")).ok();
    host.certwheel(&format!("run db1 {IDLE} --once")).ok();
    let set = host.whole_set("tls");
    hub.kill();
    hub.openssl_leaf("impostor", None);
    let impostor = hub.serve(&format!(
        "sh -c 'sleep infinity | openssl s_server -cert impostor.crt -key impostor.key -accept {}'",
        hub.address()
    ));
    host.certwheel(&format!("join {unused}"))
        .exits(1)
        .says("it has another key");
    host.certwheel(&format!("run db1 {IDLE} --once"))
        .exits(1)
        .says("it has another key");
    assert_eq!(host.whole_set("tls"), set);
    assert!(!impostor.log().contains("POST"));
    // The join that failed has left the earlier one as it was.
    drop(impostor);
    wait_for("the port to be free", || {
        std::net::TcpStream::connect(hub.address()).is_err()
    });
    hub.start_again();
    host.certwheel(&format!("run db1 {IDLE} --once")).ok();
}

#[test]
fn one_string_serves_a_count_of_machines_and_each_gets_only_its_own_names() {
    let hub = Hub::new();
    let string = hub.invite("'web-*' --count 3 --names '{host}.example.test'");
    let sites = [Site::new(), Site::new(), Site::new()];
    let join = |site: &Site, name: &str| site.certwheel(&format!("join {string} --name {name}"));
    join(&sites[0], "db-1").exits(1).says("hosts called web-*");
    join(&sites[0], "web-a.b")
        .exits(1)
        .says("hosts called web-*");
    join(&sites[0], "Web-1").ok().says("web-1.example.test");
    join(&sites[1], "web-1")
        .exits(1)
        .says("another machine has joined as host/web-1");
    std::thread::scope(|scope| {
        scope.spawn(|| join(&sites[1], "web-2").ok());
        scope.spawn(|| join(&sites[2], "web-3").ok());
    });
    join(&Site::new(), "web-4").exits(1).says("has been used");
    let run = |name: &str| sites[1].certwheel(&format!("run {name}.example.test {IDLE} --once"));
    run("web-1")
        .exits(1)
        .says("is not in the invitation of host/web-2");
    run("web-2").ok();

    let string = hub.invite("worker --count 2");
    for _ in 0..2 {
        Site::new()
            .certwheel(&format!("join {string}"))
            .ok()
            .says("as worker-");
    }
    assert_eq!(
        hub.certwheel("status --json").json()["hosts"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
    for (arguments, cause) in [
        ("a/b", "no usable name"),
        ("'a*b*'", "at most one *"),
        ("a --names 'web-*.test'", "can match no name"),
        ("a --names '{pod}.test'", "can match no name"),
        ("a --count 1001", "1001"),
    ] {
        hub.certwheel(&format!("invite {arguments}"))
            .exits(2)
            .says(cause);
    }
}
