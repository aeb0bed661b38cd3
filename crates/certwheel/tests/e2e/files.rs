//! The built-in CA's certificates, and the folder that they are stored in.

use std::fs::{self, File};
use std::io::read_to_string;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use certwheel_core::pki::{KeyType, Pair, pem};
use rustix::fs::{Mode, OFlags, openat};

use crate::support::{Site, wait_for};

#[test]
fn every_key_type_and_kind_of_name_passes_strict_openssl() {
    let site = Site::new();
    for key_type in KeyType::ALL.map(KeyType::name) {
        site.certwheel(&format!(
            "run a.test '*.bücher.example' 10.0.0.1 ::1 spiffe://a/b ops@a.test --key-type {key_type} --once"
        ))
        .ok();
        assert_eq!(site.leaf().unwrap().key_kind(), key_type);
        site.sh("for purpose in sslserver sslclient; do openssl verify -x509_strict -purpose $purpose -CAfile tls/ca.crt tls/tls.crt || exit 1; done").ok();
        site.sh(
            "test \"$(openssl pkey -in tls/tls.key -pubout)\" = \"$(openssl x509 -in tls/tls.crt -pubkey -noout)\"",
        )
        .ok();
        let names = "DNS:a.test, DNS:*.xn--bcher-kva.example, IP Address:10.0.0.1, IP Address:0:0:0:0:0:0:0:1, URI:spiffe://a/b, email:ops@a.test";
        site.sh("openssl x509 -in tls/tls.crt -noout -ext subjectAltName")
            .says(names);
    }
}

#[test]
fn a_name_too_long_for_a_common_name_is_issued() {
    let (site, name) = (Site::new(), format!("{0}.{0}.svc.test", "a".repeat(60)));
    site.certwheel(&format!("run {name} --once")).ok();
    site.sh(&format!(
        "openssl verify -x509_strict -verify_hostname {name} -CAfile tls/ca.crt tls/tls.crt"
    ))
    .ok();
    assert!(site.leaf().unwrap().subject().is_empty());
}

#[test]
fn subject_usages_and_file_names_are_as_asked() {
    let site = Site::new();
    site.config(&[
        "subject: CN=web,O=a,O=b",
        "usages: [client]",
        "store: [{files: {dir: tls, fileNames: {cert: site.pem, key: site.key, ca: root.pem}}}]",
    ]);
    site.once().ok();
    site.sh("openssl x509 -in tls/site.pem -noout -subject -nameopt RFC2253")
        .says("subject=CN=web,O=a,O=b");
    site.sh("openssl verify -purpose sslserver -CAfile tls/root.pem tls/site.pem")
        .exits(2);
    assert_eq!(site.sh("ls tls").stdout, "root.pem\nsite.key\nsite.pem\n");
}

#[test]
fn a_reader_that_opens_the_folder_once_gets_a_matching_pair_through_1_000_rotations() {
    let site = Site::new();
    let (daemon, is_done) = (site.daemon("localhost"), AtomicBool::new(false));
    let reader = || {
        let mut reads = 0;
        while !is_done.load(Ordering::Relaxed) {
            let folder = File::open(site.path("tls/..data")).unwrap();
            let read = |name| {
                read_to_string(File::from(
                    openat(&folder, name, OFlags::RDONLY, Mode::empty()).unwrap(),
                ))
                .unwrap()
            };
            let certificates = pem::certificates(read("tls.crt").as_bytes()).unwrap();
            // Leaves room for a swap between the two reads.
            std::thread::sleep(std::time::Duration::from_millis(2));
            Pair::assemble(
                pem::private_key(read("tls.key").as_bytes()).unwrap(),
                &certificates,
            )
            .unwrap();
            reads += 1;
        }
        reads
    };
    std::thread::scope(|scope| {
        let reader = scope.spawn(reader);
        let rotations = scope.spawn(|| {
            for _ in 0..1_000 {
                let before = site.leaf();
                site.certwheel("renew").ok();
                wait_for("the next leaf", || site.leaf() != before);
            }
        });
        let outcome = rotations.join();
        is_done.store(true, Ordering::Relaxed);
        assert!(outcome.is_ok() && reader.join().unwrap() >= 1_000);
    });
    assert_eq!(daemon.count("WARN"), 0);
}

#[test]
fn as_root_mode_and_owner_hold_under_any_umask() {
    for umask in ["000", "077", "777"] {
        let site = Site::new();
        for _ in 0..2 {
            site.sh(&format!("umask {umask}; certwheel renew; certwheel run localhost --out a/tls --owner 1234:5678 --mode 0640 --once")).ok();
            let seen = |name: &str| {
                fs::metadata(site.path(name))
                    .map(|file| (file.mode() & 0o7777, file.uid(), file.gid()))
                    .unwrap()
            };
            assert_eq!(
                [seen("a/tls/tls.key"), seen("a/tls/tls.crt")],
                [(0o640, 1234, 5678), (0o644, 1234, 5678)]
            );
            site.sh("setpriv --reuid 4321 --regid 5678 --clear-groups test -r a/tls/tls.key")
                .ok();
            site.sh("setpriv --reuid 4321 --regid 4321 --clear-groups test -r a/tls/tls.key")
                .exits(1);
        }
        // No copy of the key stays more open than is now asked.
        site.certwheel("run localhost --out a/tls --owner 1234:5678 --once")
            .ok();
        assert_eq!(
            site.sh("find a -name tls.key -type f -perm /077").stdout,
            ""
        );
    }
}

#[test]
fn whatever_state_the_folder_is_in_the_next_pass_mends_it() {
    let site = Site::new();
    site.certwheel("run localhost --once").ok();
    site.openssl_leaf("stranger", None);
    let roots = site.whole_set("tls").bundle;
    for damage in [
        "cd .. && rm -r tls",
        "rm tls.key",
        "rm ca.crt",
        "rm ..data",
        "rm -r ..set-*",
        "rm ..data/.certwheel.json",
        ": >tls.crt",
        "echo junk >tls.key",
        "cat ../stranger.crt >>ca.crt",
        "cp ../stranger.crt tls.crt && cp ../stranger.key tls.key",
        "cp --remove-destination ../stranger.key tls.key",
        "rm tls.crt && mkdir -p tls.crt/inside",
        "rm tls.key && mkfifo tls.key",
        "ln -sf /nowhere tls.crt",
        "ln -sf tls.key tls.key.1 && ln -sf tls.key.1 tls.key",
        "truncate -s 1G tls.crt",
        "chmod 666 tls.key",
        "chmod 700 ..data/",
        "rm ..lock tls.key && mkdir ..lock ..link",
        "ln -sfn .. ..data",
        "cd .. && cp -rL tls/..data copy && cp -rL copy copy.data && mv copy.data copy/..data && rm -r tls && mv copy tls",
    ] {
        site.sh(&format!("cd tls && {damage}")).ok();
        site.certwheel("run localhost --once").ok().says("stored");
        assert_eq!(site.whole_set("tls").bundle, roots, "{damage}");
        assert_eq!(
            site.sh("stat -Lc %a tls/tls.key tls/..data").stdout,
            "600\n755\n",
            "{damage}"
        );
        assert!(
            !site.certwheel("run localhost --once").ok().has("stored"),
            "{damage}"
        );
    }
}

#[test]
fn a_running_daemon_mends_its_folder() {
    let site = Site::new();
    let daemon = site.daemon("localhost");
    for round in 2..5 {
        site.sh("mv tls gone && rm -r gone").ok();
        wait_for("the repair", || daemon.count("is valid until") == round);
        site.whole_set("tls");
    }
}

#[test]
fn files_that_were_there_before_are_kept_and_their_root_stays_trusted() {
    let site = Site::new();
    site.openssl_ca("root", None, 9);
    site.openssl_leaf("mine", Some("root"));
    site.sh("mkdir tls && cp mine.crt tls/tls.crt && cp mine.key tls/tls.key && cp root.crt tls/ca.crt && echo hi >tls/notes").ok();
    site.certwheel("run localhost --once").ok();
    site.sh("cmp mine.key tls/..replaced-*/tls.key && grep hi tls/notes")
        .ok();
    assert_eq!(site.whole_set("tls").bundle.len(), 2);
}

#[test]
fn a_rivals_files_are_set_aside_but_do_not_pile_up() {
    let site = Site::new();
    for round in 0..13 {
        site.sh(&format!("mkdir -p tls; rm -f tls/ca.crt; echo {round} >tls/ca.crt; certwheel run localhost --once"))
            .ok();
    }
    assert_eq!(
        site.sh("cat tls/..replaced-*/ca.crt | xargs").stdout,
        "0 4 5 6 7 8 9 10 11 12\n"
    );
}

#[test]
fn reuse_key_keeps_the_key_until_its_type_changes_or_an_emergency_comes() {
    let site = Site::new();
    site.config(&[
        "names: [a.test]",
        "reuseKey: true",
        "keyType: ecdsa-p256",
        "source: {ca: {settle: 0s}}",
        "store: [{files: {dir: tls}}]",
        "minProof: assumed",
    ]);
    let daemon = site.daemon("--config certwheel.yaml");
    let keeps_key = |command: &str| {
        let before = site.whole_set("tls").pair;
        site.certwheel(command).ok();
        let after = site.whole_set("tls").pair;
        assert_ne!(after.leaf(), before.leaf());
        after.key() == before.key()
    };
    assert!(keeps_key("renew --wait"));
    assert!(keeps_key("ca rotate --wait"));
    assert!(!keeps_key("ca rotate --emergency"));
    assert!(keeps_key("renew --wait"));

    site.edit("certwheel.yaml", "p256", "p384");
    daemon.signal(rustix::process::Signal::HUP);
    wait_for("the other type", || {
        site.leaf().unwrap().key_kind() == "ecdsa-p384"
    });
    site.edit(
        "certwheel.yaml",
        "{ca: {settle: 0s}}",
        "{csr: {signerName: a.test/b}}",
    );
    site.certwheel("check certwheel.yaml")
        .exits(2)
        .says("source `csr` cannot keep a key");
}
