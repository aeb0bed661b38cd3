//! Sources `files` and `exec`, and the user's own CA.

use certwheel_core::authority::{Authority, Policy};
use certwheel_core::pki::{KeyType, PrivateKey};
use certwheel_core::time::{DAY, Timestamp, TimestampExt};

use crate::support::{Site, wait_for};

const STORE: &str = "store: [{files: {dir: tls}}]";
const COUNT_RELOADS: &str = "reload: [{exec: {command: echo >>reloads}}]";

/// `leaf` is under `middle`, which is under `root`. The source is `in/`.
fn supplied() -> Site {
    let site = Site::new();
    site.openssl_ca("root", None, 90);
    site.openssl_ca("middle", Some("root"), 10);
    site.openssl_leaf("leaf", Some("middle"));
    site.sh(
        "mkdir in && cat leaf.crt middle.crt >in/cert && cp leaf.key in/key && cp root.crt in/ca",
    )
    .ok();
    site.config(&[
        "source: {files: {cert: in/cert, key: in/key, ca: in/ca}}",
        STORE,
        COUNT_RELOADS,
    ]);
    site
}

#[test]
fn files_as_tools_write_them_give_the_same_result() {
    let site = supplied();
    site.once().ok();
    let stored = || ["tls.crt", "tls.key", "ca.crt"].map(|name| site.read(&format!("tls/{name}")));
    let clean = stored();
    assert_eq!(clean[0], site.read("in/cert"));
    for rewrite in [
        r"printf '\357\273\277' | cat - leaf.crt middle.crt | sed 's/$/\r/' >in/cert",
        "cat middle.crt leaf.crt middle.crt >in/cert",
        "cat leaf.crt middle.crt | iconv -t UTF-16 >in/cert",
        "cat leaf.crt middle.crt | base64 -w0 >in/cert",
        "(openssl x509 -in leaf.crt -text; openssl x509 -in middle.crt -trustout) >in/cert",
        "openssl pkcs12 -export -in leaf.crt -inkey leaf.key -certfile middle.crt -passout pass:x | openssl pkcs12 -nodes -passin pass:x | tee in/key >in/cert",
        "(openssl ecparam -name prime256v1; openssl ec -in leaf.key) >in/key",
        "openssl pkey -in leaf.key -outform DER >in/key; openssl x509 -in root.crt -outform DER >in/ca",
    ] {
        site.sh(rewrite).ok();
        assert!(!site.once().ok().has("stored"), "{rewrite}");
        site.sh("rm -r tls").ok();
        site.once().ok();
        assert_eq!(
            (stored(), site.read("reloads").len()),
            (clean.clone(), 1),
            "{rewrite}"
        );
    }
}

#[test]
fn an_rsa_key_in_pkcs1_is_stored_as_pkcs8() {
    let site = Site::new();
    site.sh("openssl genrsa -traditional -out key 2048 && openssl req -x509 -key key -subj /CN=a -out cert && grep 'BEGIN RSA' key").ok();
    site.config(&["source: {files: {cert: cert, key: key}}", STORE]);
    site.once().ok();
    assert_eq!(
        site.read("tls/tls.key"),
        site.sh("openssl pkey -in key").stdout
    );
}

#[test]
fn bad_files_are_named_and_the_last_good_ones_stay() {
    let site = supplied();
    site.once().ok();
    let good = site.whole_set("tls");
    let key = PrivateKey::generate(KeyType::default()).unwrap();
    let expired = Authority::found(
        key.clone(),
        Policy {
            lifetime: Some(DAY),
            settle: None,
            has_signer: false,
        },
        Timestamp::now().plus(DAY * -2),
    )
    .unwrap();
    site.write(
        "expired.pem",
        expired.current.certificate.to_pem() + &key.to_pem(),
    );
    for (damage, error) in [
        (": >in/cert", "in/cert: it is empty"),
        ("truncate -s -40 in/cert", "in/cert: it is truncated"),
        (
            "cp root.key in/key",
            "in/key: the private key does not match",
        ),
        (
            "openssl pkey -in leaf.key -aes256 -passout pass:abcd >in/key",
            "in/key: the private key is encrypted",
        ),
        (
            "openssl ec -in leaf.key -aes256 -passout pass:abcd >in/key",
            "in/key: the private key is encrypted",
        ),
        ("cp leaf.crt in/key", "holds no private key"),
        ("cp leaf.crt in/cert", "add the missing intermediate"),
        (
            "for f in cert key ca; do cp expired.pem in/$f; done",
            "expired at",
        ),
        ("truncate -s 9G in/ca", "limit of 1 MiB"),
        ("rm in/key && mkfifo in/key", "not a regular file"),
        ("rm in/ca", "in/ca: it does not exist"),
    ] {
        site.sh(&format!("cp -a in good && {damage}")).ok();
        let run = site.once().exits(1).says(error).says("Fix: ");
        assert!(!run.has(site.read("leaf.key").lines().nth(1).unwrap()));
        assert_eq!(
            (site.whole_set("tls"), site.read("reloads").len()),
            (good.clone(), 1)
        );
        site.sh("rm -r in && mv good in").ok();
    }
    site.once().ok();
}

#[test]
fn swaps_removals_and_halves_are_followed() {
    let site = supplied();
    site.sh("mkdir in/..0 && mv in/* in/..0 && ln -s ..0 in/..data && cd in && ln -s ..data/* .")
        .ok();
    let _daemon = site.daemon("--config certwheel.yaml");
    let delivered = |count: usize| {
        wait_for("the reload", || {
            site.read("reloads").len() == count
                && site.leaf().as_slice() == site.certificates("leaf.crt")
        })
    };
    for round in 1..=5 {
        delivered(round);
        site.openssl_leaf("leaf", Some("middle"));
        site.sh(&format!("cd in; mkdir ..{round}; cat ../leaf.crt ../middle.crt >..{round}/cert; cp ../leaf.key ..{round}/key; cp ca ..{round}; ln -s ..{round} ..tmp; mv -T ..tmp ..data")).ok();
    }
    delivered(6);

    let last = site.whole_set("tls");
    site.sh("rm -r in").ok();
    site.wait_for_fault("does not exist");
    site.sh("mkdir in && cp leaf.key in/key && cp root.crt in/ca")
        .ok();
    site.openssl_leaf("leaf", Some("middle"));
    site.sh("cat leaf.crt middle.crt >in/cert").ok();
    site.wait_for_fault("does not match");
    assert_eq!(
        (site.whole_set("tls"), site.read("reloads").len()),
        (last, 6)
    );
    site.sh("cp leaf.key in/key").ok();
    delivered(7);
}

#[test]
fn a_leaf_under_the_users_intermediate_ends_with_its_chain() {
    let site = supplied();
    site.config(&[
        "names: [localhost]",
        "lifetime: 90d",
        "renewBefore: 30d",
        "source: {ca: {cert: middle.crt, key: middle.key, ca: root.crt}}",
        STORE,
    ]);
    site.once().ok().says("of the 90d asked");
    site.sh(
        "openssl verify -x509_strict -CAfile root.crt -untrusted tls/tls.crt tls/tls.crt && cmp root.crt tls/ca.crt",
    )
    .ok();
    let end = site.certificates("middle.crt")[0].not_after();
    assert_eq!(
        (site.leaf().unwrap().not_after(), &site.status()["notAfter"]),
        (end, &end.to_string().into())
    );
    site.certwheel("status").ok().says("web (warning)");
    assert!(!site.once().ok().has("stored") && !site.path("state/ca.json").exists());
}

#[test]
fn a_supplied_chain_counts_by_its_earliest_end() {
    let site = supplied();
    site.openssl_ca("middle", Some("root"), 1);
    site.openssl_leaf("leaf", Some("middle"));
    site.sh("cat leaf.crt middle.crt >in/cert && cp leaf.key in/key")
        .ok();
    site.once().ok();
    assert_eq!(
        site.status()["notAfter"],
        site.certificates("middle.crt")[0].not_after().to_string()
    );
}

#[test]
fn an_own_ca_that_may_not_sign_these_names_is_refused() {
    let site = supplied();
    site.config(&[
        "names: [a.test]",
        "source: {ca: {cert: leaf.crt, key: leaf.key}}",
        STORE,
    ]);
    site.once().exits(1).says("may not sign certificates");
    site.sh("openssl req -x509 -key leaf.key -subj /CN=narrow -addext 'nameConstraints=critical,permitted;DNS:b.test' -out leaf.crt").ok();
    site.once().exits(1).says("constraints allow");
    assert_eq!(site.leaf(), None);
}

#[test]
fn a_command_supplies_the_pair_and_is_not_needed_while_that_is_valid() {
    let site = supplied();
    let fetch = r#"echo $CERTWHEEL_REASON >>asked; test -e token && cp in/cert $CERTWHEEL_CERT && cp in/key $CERTWHEEL_KEY && cp in/ca $CERTWHEEL_CA"#;
    site.config(&[&format!("source: {{exec: {{command: '{fetch}'}}}}"), STORE]);
    site.write("token", "");
    site.once().ok();
    let first = site.whole_set("tls");
    site.sh("rm token").ok();
    site.once().ok();
    site.sh("rm -r state").ok();
    site.once().ok();
    assert_eq!(
        (site.read("asked"), site.whole_set("tls")),
        ("bootstrap\n".into(), first.clone())
    );

    site.certwheel("renew").ok();
    site.once().exits(1).says("exited with status 1");
    site.sh("touch token && cp root.key in/key").ok();
    site.once().exits(1).says("left no good pair");
    assert_eq!(site.whole_set("tls"), first);
    site.openssl_leaf("leaf", Some("middle"));
    site.sh("cat leaf.crt middle.crt >in/cert && cp leaf.key in/key")
        .ok();
    site.once().ok();
    assert_eq!(site.leaf().as_slice(), site.certificates("leaf.crt"));
}

#[test]
fn a_renewal_that_is_waited_for_tells_of_a_failed_attempt_at_once() {
    let site = supplied();
    let fetch = "test -e token && cp in/cert $CERTWHEEL_CERT && cp in/key $CERTWHEEL_KEY && cp in/ca $CERTWHEEL_CA";
    site.config(&[&format!("source: {{exec: {{command: '{fetch}'}}}}"), STORE]);
    site.write("token", "");
    let _daemon = site.start("certwheel run --config certwheel.yaml");
    site.wait_until_well();
    site.sh("rm token").ok();
    let waiting = site.start("certwheel renew --wait --timeout 1h");
    wait_for("the cause", || waiting.count("exited with status 1") > 0);
}

#[test]
fn a_trust_file_that_cannot_take_the_root_holds_the_leaf_back() {
    let site = supplied();
    site.config(&[
        "names: [localhost]",
        "trust: [{file: {path: leaf.key}}]",
        STORE,
    ]);
    let key = site.read("leaf.key");
    site.once()
        .exits(1)
        .says("leaf.key: it holds a private key");
    assert_eq!((site.leaf(), site.read("leaf.key")), (None, key));
}

fn two_certificates(site: &Site, folder: &str) {
    let supplied = format!(
        "{{source: {{files: {{cert: {folder}/a.crt, key: {folder}/a.key}}}}, hooks: {folder}}}"
    );
    site.write(
        "certwheel.yaml",
        format!(
            "version: 1\ncertificates: {{a: {supplied}, b: {{names: [b.test], store: [{{files: {{dir: tls}}}}]}}}}"
        ),
    );
}

#[test]
fn a_link_that_moves_from_release_to_release_leaves_no_watches_behind() {
    let site = Site::new();
    let release = |number: u32| {
        site.openssl_leaf("a", None);
        site.sh(&format!(
            "mkdir r{number} && mv a.crt a.key r{number} && ln -sfn r{number} next && mv -T next current"
        ))
        .ok();
        site.certificates("current/a.crt")[0].fingerprint().short()
    };
    release(0);
    two_certificates(&site, "current");
    let daemon = site.daemon("--config certwheel.yaml");
    let watches = || {
        site.sh(&format!(
            "cat /proc/{}/fdinfo/* | grep -c ^inotify",
            daemon.pid().as_raw_nonzero()
        ))
        .stdout
    };
    let is_watched = |folder: &str| {
        site.sh(&format!(
            "grep -q \"ino:$(printf %x $(stat -c %i {folder})) \" /proc/{}/fdinfo/*",
            daemon.pid().as_raw_nonzero()
        ))
        .code
            == Some(0)
    };
    wait_for("the first watches", || {
        is_watched("r0") && is_watched("tls")
    });
    let before = watches();
    release(1);
    site.certwheel("renew b --wait").ok();
    wait_for("the watch to move", || {
        is_watched("r1") && !is_watched("r0")
    });
    assert_eq!(watches(), before);
}

#[test]
fn as_root_a_dead_mount_holds_up_no_other_certificate() {
    let site = Site::new();
    site.openssl_leaf("a", None);
    site.sh("mkdir far && mv a.crt a.key far").ok();
    two_certificates(&site, "far");
    // A FUSE mount whose server never answers. It exists only for this process, and ends with it.
    let mount = "until test -e go; do sleep 0.05; done; mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none far; touch dead; sleep 1000";
    site.write(
        "start",
        format!("({mount}) 3<>/dev/fuse &\nexec certwheel run --config certwheel.yaml"),
    );
    let mut daemon = site.start("unshare --mount --pid --fork --kill-child sh start");
    wait_for("both", || daemon.count("is valid until") == 2);
    site.write("go", "");
    wait_for("the mount", || site.path("dead").exists());
    for _ in 0..8 {
        site.certwheel("renew b --wait --timeout 20s").ok();
    }
    site.sh(&format!("pkill -TERM -P {}", daemon.pid().as_raw_nonzero()))
        .ok();
    assert!(daemon.wait().success());
}
