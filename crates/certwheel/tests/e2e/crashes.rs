//! Invariant: whole or nothing, under SIGKILL, a full disk and a read-only folder.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::support::{Site, wait_for};

const CONFIG: [&str; 5] = [
    "names: [localhost]",
    "source: {ca: {settle: 0s}}",
    "minProof: assumed",
    "trust: [{file: {path: clients.crt}}]",
    "store: [{files: {dir: tls, formats: {combined: {}}}}]",
];

fn assert_whole(site: &Site) {
    let set = site.whole_set("tls");
    assert_eq!(
        site.read("tls/tls-combined.pem"),
        site.read("tls/tls.crt") + &site.read("tls/tls.key")
    );
    assert!(
        set.pair.root(&site.certificates("clients.crt")).is_some(),
        "the trust file lacks the root"
    );
    let ca = site.certwheel("ca status --json").json();
    assert!(
        ca["roots"]
            .to_string()
            .contains(&set.root().unwrap().fingerprint().to_string()),
        "the CA is lost: {ca}"
    );
}

#[test]
fn a_kill_at_any_moment_leaves_a_whole_set_and_the_next_start_finishes_the_job() {
    let kills: usize = if std::env::var_os("CI").is_some() {
        60
    } else {
        200
    };
    let (mut rng, mut interrupted) = (fastrand::Rng::with_seed(7), BTreeSet::new());
    let mut site = Site::new();
    for round in 0..kills {
        // The first issuance, then leaf and CA rotations by turns.
        let job = ["", "renew", "ca rotate", "renew", "ca rotate", "ca rotate"][round % 6];
        if job.is_empty() {
            site = Site::new();
            site.config(&CONFIG);
        } else {
            site.certwheel(job).ok();
        }
        let (leaf, roots) = (site.leaf(), site.certificates("tls/ca.crt"));
        let daemon = site.start("certwheel run --config certwheel.yaml");
        // After a seeded number of steps, and a seeded part of the next one.
        let steps = rng.usize(..if job == "ca rotate" { 9 } else { 2 });
        while daemon.count("\n") < steps && !daemon.log().contains("CA is Steady") {
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..12_000)));
        drop(daemon);

        if site.leaf().is_some() || !site.read("tls/tls.key").is_empty() || !job.is_empty() {
            assert_whole(&site);
        }
        interrupted.insert(format!(
            "{job}: {}, new leaf: {}",
            site.certwheel("ca status --json").json()["stage"],
            site.leaf() != leaf
        ));
        site.once().ok();
        assert_whole(&site);
        site.certwheel("status").ok();
        let set = site.whole_set("tls");
        assert!(
            Some(set.pair.leaf()) != leaf.as_ref()
                && set.bundle.len() == 1
                && (set.bundle == roots) == (job == "renew"),
            "round {round}"
        );
        assert_eq!(site.sh("ls -A state | grep -c draft").stdout, "0\n");
    }
    println!("{kills} kills, in: {interrupted:#?}");
    assert!(
        interrupted.len() >= 3,
        "the kills all came at one point: {interrupted:?}"
    );
}

/// Runs the daemon with small file systems of its own for `tls` and `state`, and `script` beside it.
fn on_own_mounts(script: &str) {
    let site = Site::new();
    site.config(&CONFIG);
    site.write(
        "test.sh",
        format!(
            r#"set -eux
            await() {{ until eval "$1"; do sleep 0.02; done; }}
            whole() {{ certwheel inspect tls/tls.crt --key tls/tls.key; }}
            mkdir tls state
            mount -t tmpfs -o size=256k none tls
            mount -t tmpfs -o size=256k none state
            certwheel run --config certwheel.yaml >log 2>&1 &
            trap 'kill $!; cat log' EXIT
            await 'certwheel status'
            cp tls/tls.crt first.crt
            {script}
            await '! cmp -s first.crt tls/tls.crt && certwheel status'
            whole"#
        ),
    );
    let mut test = site.start("unshare --mount sh test.sh");
    assert!(test.wait().success());
    wait_for("the script's end", || test.count("No faults found") >= 2);
}

#[test]
fn as_root_a_full_store_keeps_the_last_good_set() {
    on_own_mounts(
        "cat /dev/zero >tls/filler || true
        certwheel renew
        await 'certwheel status | grep -q \"no space is left\"'
        cmp first.crt tls/tls.crt && whole
        rm tls/filler",
    );
}

#[test]
fn as_root_a_read_only_store_keeps_the_last_good_set() {
    on_own_mounts(
        "await 'mount -o remount,ro tls'
        certwheel renew
        await 'certwheel status | grep -q \"read-only\"'
        cmp first.crt tls/tls.crt && whole
        mount -o remount,rw tls",
    );
}

#[test]
fn as_root_a_full_state_folder_loses_no_ca_and_publishes_nothing_unrecorded() {
    on_own_mounts(
        "cp state/ca.json first.json
        cat /dev/zero >state/filler || true
        certwheel ca rotate 2>&1 | grep 'no space is left'
        sed -i 's/localhost/other.test/' certwheel.yaml && kill -HUP $!
        await 'grep -q \"state failed.*no space is left\" log'
        cmp first.json state/ca.json && cmp first.crt tls/tls.crt && whole
        rm state/filler",
    );
}

#[test]
fn as_root_a_read_only_state_folder_and_then_a_full_store_only_delay_a_ca_rotation() {
    on_own_mounts(
        "cp tls/ca.crt first-ca.crt
        cat /dev/zero >tls/filler || true
        certwheel ca rotate
        await 'certwheel ca status | grep -q \"no space is left\"'
        kill $! && wait $!
        mount -o remount,ro state
        rm tls/filler
        certwheel run --config certwheel.yaml >log 2>&1 &
        await 'grep -q \"state failed.*read-only\" log'
        whole && certwheel ca status | grep Spreading
        mount -o remount,rw state
        await 'certwheel ca status | grep Steady'",
    );
}
