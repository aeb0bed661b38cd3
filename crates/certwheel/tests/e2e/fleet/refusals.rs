//! A host that misbehaves. Its calls are made by curl, and its requests by OpenSSL.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{Hub, IDLE};
use crate::support::{Site, wait_for};

struct Caller<'a> {
    hub: &'a Hub,
    site: Site,
}

impl<'a> Caller<'a> {
    fn new(hub: &'a Hub, name: &str, names: &str) -> Self {
        let site = hub.host(name, names);
        let identity: Value = serde_json::from_str(&site.read("state/joined.json")).unwrap();
        site.write("own.key", identity["key"].as_str().unwrap());
        site.sh("openssl req -x509 -key own.key -subj /CN=any -out own.crt")
            .ok();
        Self { hub, site }
    }

    /// Gives the status and the body of each of `count` calls on one connection.
    fn call_often(&self, route: &str, host: &str, mut question: Value, count: usize) -> String {
        let machine = json!({"disk": "0".repeat(64), "boot": "0".repeat(64)});
        question["caller"] = json!({"host": host, "certificate": "tls", "machine": machine});
        self.site.write("question", question.to_string());
        let curl = "curl -sSk --cert own.crt --key own.key --data-binary @question -w ' status %{http_code}\\n'";
        let url = format!("https://{}/v1/{route}#[1-{count}]", self.hub.address());
        self.site.sh(&format!("{curl} '{url}'")).stdout
    }

    #[track_caller]
    fn expect(&self, route: &str, host: &str, question: Value, status: u16, text: &str) {
        let answer = self.call_often(route, host, question.clone(), 1);
        let is_expected = answer.contains(&format!(" status {status}")) && answer.contains(text);
        assert!(is_expected, "{question:.200} got {answer}");
    }

    fn request(&self, options: &str) -> Value {
        let new =
            "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout leaf.key";
        json!({
            "request": self.site.sh(&format!("{new} {options}")).ok().stdout,
            "wish": {"lifetime": "PT1H", "keyType": "ecdsa-p256", "isServer": true, "isClient": true},
        })
    }
}

#[test]
fn a_name_outside_the_invitation_is_refused_however_it_is_spelled() {
    let hub = Hub::new();
    let patterns = "db1.example.test,*.db1.example.test,10.1.0.0/24,spiffe://example.test/db1/*";
    let db1 = Caller::new(&hub, "db1", patterns);
    let own = "-subj / -addext subjectAltName=DNS:db1.example.test";
    for name in [
        "DNS:db2.example.test",
        "DNS:DB2.example.test",
        "DNS:db2.example.test.",
        "DNS:*.example.test",
        "DNS:*.*.example.test",
        "DNS:db*.example.test",
        "DNS:xdb1.example.test",
        "DNS:a.b.db1.example.test",
        "DNS:db1.example.test.evil.test",
        "DNS:.db1.example.test",
        "DNS:xn--db1-example.test",
        "DNS:10.1.0.5",
        "DNS:evil.test/.db1.example.test",
        "IP:10.1.1.5",
        "IP:::ffff:10.1.1.5",
        "email:root@db1.example.test",
        "URI:db1.example.test",
        "URI:https://db1.example.test",
        "URI:spiffe://example.test/db1/../db2",
        "URI:spiffe://example.test/db1/%2e%2e",
        "otherName:1.3.6.1.4.1.311.20.2.3;UTF8:root@example.test",
        "RID:1.2.3",
    ] {
        db1.expect(
            "sign",
            "db1",
            db1.request(&format!("{own},'{name}'")),
            403,
            "",
        );
    }
    for subject in [
        "/CN=db2.example.test",
        "/CN=postgres",
        "/CN=db1.example.test/CN=postgres",
        "/CN=db1.example.test/O=system:masters",
        "/CN=db1.example.test+O=system:masters -multivalue-rdn",
        "/O=system:masters",
    ] {
        db1.expect(
            "sign",
            "db1",
            db1.request(&format!("{own} -subj {subject}")),
            403,
            "",
        );
    }
    let as_ca = db1.request(&format!("{own} -addext basicConstraints=CA:TRUE"));
    db1.expect("sign", "db1", as_ca, 403, "holds more than names");
    let mut too_long = db1.request(own);
    too_long["wish"]["lifetime"] = "PT2161H".into();
    db1.expect("sign", "db1", too_long, 403, "--max-lifetime");
    assert_eq!(hub.signed().len(), 0);

    let all =
        "DNS:*.db1.example.test,DNS:a.db1.example.test,IP:10.1.0.5,URI:spiffe://example.test/db1/a";
    db1.expect(
        "sign",
        "db1",
        db1.request(&format!("{own},'{all}'")),
        200,
        "chain",
    );
    assert_eq!(hub.signed()[0]["names"].as_array().unwrap().len(), 5);
}

#[test]
fn one_hosts_report_for_another_is_refused_and_its_own_opens_no_gate() {
    let hub = Hub::new();
    let (daemon, victim) = hub.idle_host("db2");
    let db1 = Caller::new(&hub, "db1", "db1");
    drop(daemon);
    let mut record: Value = victim.sh("cat state/cert.*.json").json();
    record["retired"] = true.into();
    let before = hub.read("state/host.db2.json");
    for route in ["report", "wait", "sign"] {
        for host in ["db2", "DB2", "db3"] {
            db1.expect(
                route,
                host,
                json!({"record": record.to_string()}),
                401,
                "does not know this key",
            );
        }
    }
    db1.expect("report", "../host.db2", json!({}), 400, "holds no host");
    assert_eq!(hub.read("state/host.db2.json"), before);

    // What it says of its name and its holds counts for nothing.
    db1.expect("sign", "db1", db1.request("-subj /CN=db1"), 200, "chain");
    record["about"]["name"] = "../db2/db2".into();
    record["claims"] = json!([]);
    db1.expect(
        "report",
        "db1",
        json!({"record": record.to_string()}),
        200,
        "offer",
    );
    hub.certwheel("ca rotate").ok();
    hub.wait_for_blockers("Spreading", &["db2/db2"]);
    hub.certwheel("ca waive host/db2").ok();
    hub.wait_for_blockers("Reissuing", &["db1/../db2/db2"]);
}

#[test]
fn a_call_past_the_size_or_the_rate_is_refused_and_other_hosts_go_on() {
    let hub = Hub::new();
    let (db1, (_daemon, _db2)) = (Caller::new(&hub, "db1", "db1"), hub.idle_host("db2"));
    db1.expect(
        "report",
        "db1",
        json!({"record": "a".repeat(65 << 10)}),
        413,
        "64 KiB",
    );
    db1.expect(
        "report",
        "db1",
        json!({"record": "{\"version\": 99}"}),
        400,
        "upgrade the hub",
    );
    db1.expect("join", "db1", json!({"secret": 1}), 400, "no JSON question");
    db1.expect("other", "db1", json!({}), 404, "no such route");

    let answers = db1.call_often("sign", "db1", db1.request("-subj /CN=db1"), 300);
    assert!(answers.contains("status 200") && answers.contains("status 429"));
    assert_eq!(
        hub.signed().len(),
        1 + answers.matches("status 200").count()
    );
    let answers = db1.call_often("report", "db1", json!({}), 1_000);
    assert!(answers.contains("calls too often"));
    hub.certwheel("renew host/db2 --wait").ok();
}

#[test]
fn slow_and_idle_connections_keep_no_host_out() {
    let mut hub = Hub::new();
    let (_daemon, _db1) = hub.idle_host("db1");
    // So that a few connections are more than it could hold.
    hub.kill();
    let serve = format!(
        "certwheel serve --listen {} --config hub.yaml",
        hub.address()
    );
    let process = hub.serve(&format!("prlimit --nofile=128:128 {serve}"));
    process.wait_for_log("the hub is at");
    let mut held: Vec<TcpStream> = Vec::new();
    let mut crowd = || {
        for index in 0..64 {
            let mut stream = TcpStream::connect(hub.address()).unwrap();
            if index % 2 == 0 {
                stream.write_all(&[22, 3, 1, 2, 0, 1]).unwrap();
            }
            held.push(stream);
        }
    };
    crowd();
    let db2 = hub.host("db2", "db2");
    crowd();
    db2.certwheel(&format!("run db2 {IDLE} --once")).ok();
    crowd();
    wait_for("db1", || hub.entry("db1/db1")["running"] == true);
    hub.certwheel("renew host/db1 --wait").ok();
}
