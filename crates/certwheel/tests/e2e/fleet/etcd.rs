//! A real etcd cluster on three hosts, each in a network of its own. etcd comes with the lab's programs.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Hub, QUICK};
use crate::support::{Machine, Network, Running, Site, wait_for};

const LEAST_WRITES: usize = 30;
const ETCDCTL: &str =
    "etcdctl --cacert tls/ca.crt --cert tls/tls.crt --key tls/tls.key --command-timeout 15s";

/// Stands in for systemd. It first notes whether the other members are up.
const SYSTEMCTL: &str = r#"
for other in OTHERS; do
    curl -sSk -o /dev/null --cert tls/tls.crt --key tls/tls.key "https://$other:2379/version" || echo "$other is down" >>RESTARTS
done
echo "stop NAME" >>RESTARTS
before=$(cat etcd.pid)
kill "$before"
while [ "$(cat etcd.pid)" = "$before" ]; do sleep 0.1; done
echo "started NAME" >>RESTARTS
"#;
/// The pause would let two restarts overlap.
const SERVE: &str =
    "while :; do etcd --config-file etcd.yaml & echo $! >etcd.pid; wait $!; sleep 1; done";

struct Member {
    _processes: [Running; 2],
    machine: Machine,
    site: Site,
}

fn start_member(hub: &Hub, number: usize) -> Member {
    let (name, address) = (format!("db{number}"), format!("10.0.0.1{number}"));
    let site = Site::from_example("etcd-cluster");
    let machine = Machine::plug(&site, "fleet", &format!("{address}/24"));
    let own = |text: &str| text.replace("db1", &name).replace("10.0.0.11", &address);
    site.write("certwheel.yaml", own(&site.read("certwheel.yaml")));
    site.edit("certwheel.yaml", "systemctl restart etcd", "sh systemctl");
    site.edit("certwheel.yaml", "verifyTimeout: 30s", "verifyTimeout: 3s");
    let config = site.read("etcd.yaml");
    let (before, cluster) = config.split_once("initial-cluster").unwrap();
    site.write(
        "etcd.yaml",
        format!("{}initial-cluster{cluster}", own(before)),
    );
    let others = "10.0.0.11 10.0.0.12 10.0.0.13".replace(&address, "");
    let script = SYSTEMCTL.replace("OTHERS", &others).replace("NAME", &name);
    site.write(
        "systemctl",
        script.replace("RESTARTS", hub.path("restarts").to_str().unwrap()),
    );

    let string = hub.invite(&format!("{name} --names {name},{address}"));
    site.sh(&machine.on(&format!("certwheel join {string}")))
        .ok();
    let daemon = site.start(&machine.on("certwheel run --config certwheel.yaml"));
    daemon.wait_for_log("is valid until");
    let etcd = site.start(&machine.on(&format!("sh -c '{SERVE}'")));
    Member {
        _processes: [daemon, etcd],
        machine,
        site,
    }
}

/// Returns how many were made. A member that is being restarted is passed over, as a client would.
fn keep_writing(hub: &Site, is_over: &AtomicBool) -> usize {
    let mut count = 0;
    while !is_over.load(Ordering::Relaxed) || count < LEAST_WRITES {
        count += 1;
        // A copy, so that the client does not read its files across a swap.
        let copy = "rm -rf copy && mkdir copy && cp -rL tls/tls.crt tls/tls.key tls/ca.crt copy && cmp -s copy/tls.crt tls/tls.crt";
        wait_for("a whole copy", || hub.sh(copy).code == Some(0));
        let etcdctl = ETCDCTL.replace("tls/", "copy/");
        let is_written = (0..3).any(|turn| {
            let member = format!("10.0.0.1{}", 1 + (count + turn) % 3);
            if std::net::TcpStream::connect((member.as_str(), 2379)).is_err() {
                return false;
            }
            let put = hub.sh(&format!(
                "{etcdctl} --endpoints https://{member}:2379 put key/{count} value"
            ));
            assert!(!put.has("x509") && !put.has("certificate"), "{put:?}");
            put.code == Some(0)
        });
        assert!(is_written, "no member took write {count}");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    count
}

#[test]
fn an_etcd_cluster_keeps_its_quorum_through_three_ca_rotations() {
    let site = Site::new();
    let _network = Network::enter(&site);
    site.sh("ip link add fleet type bridge && ip address add 10.0.0.1/24 dev fleet && ip link set fleet up").ok();
    let hub = Hub::at(site, "10.0.0.1:7443", QUICK);
    let _client = hub.daemon("client --out tls --min-proof assumed");
    let members = [1, 2, 3].map(|number| start_member(&hub, number));
    let is_verified =
        |number: usize| hub.entry(&format!("db{number}/etcd"))["rootsProof"] == "verified";
    wait_for("the cluster", || (1..=3).all(is_verified));
    hub.wait_until_well();

    let is_over = AtomicBool::new(false);
    let writes = std::thread::scope(|scope| {
        let writer = scope.spawn(|| keep_writing(&hub, &is_over));
        let rotate = |_| hub.certwheel("ca rotate --wait --timeout 4m");
        let rotations: Vec<_> = (0..3).map(rotate).collect();
        is_over.store(true, Ordering::Relaxed);
        for rotation in rotations {
            assert!(!rotation.ok().has("This may break"));
        }
        writer.join().unwrap()
    });
    hub.wait_until_well();

    let restarts = hub.read("restarts");
    let lines: Vec<&str> = restarts.lines().collect();
    assert_eq!(lines.len(), 3 * 3 * 2, "{restarts}");
    for pair in lines.chunks(2) {
        assert_eq!(pair[0].replace("stop", "started"), pair[1], "{restarts}");
    }
    assert!(writes >= LEAST_WRITES, "only {writes} writes were made");
    for (Member { machine, site, .. }, number) in members.iter().zip(1..) {
        let get = format!(
            "{ETCDCTL} --endpoints https://10.0.0.1{number}:2379 get key/ --prefix --keys-only"
        );
        assert_eq!(
            site.sh(&machine.on(&get))
                .ok()
                .stdout
                .matches("key/")
                .count(),
            writes
        );
    }
    println!("{writes} writes, none lost");
}
