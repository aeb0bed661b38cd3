//! A change of source that is changed again, broken, partial, or cut short.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use crate::any_ca::{
    BUILT_IN, MutualTls, QUICK, are_under, built_in, ca_status, delete_issuer, hang_up, leads_to,
    leaf, list_next_root, look_at_vault, own, roots, vault_at, wait_for_blocker, wait_until_spread,
};
use crate::support::{Running, Site, Vault, wait_for};

pub const CONFIG: &str = "certwheel.yaml";

/// With the roots `old`, `new` and `third`.
pub fn with_roots() -> Site {
    let site = Site::new();
    for name in ["old", "new", "third"] {
        site.openssl_ca(name, None, 90);
    }
    site
}

/// Writes a config in which each of `names` is a certificate from `source`, and its folder.
pub fn keep(site: &Site, config: &str, names: &[&str], source: &str) {
    let entries: String = names.iter().map(|name| entry(name, source)).collect();
    site.write(config, format!("version: 1\ncertificates:\n{entries}"));
}

fn entry(name: &str, source: &str) -> String {
    format!(
        "  {name}:
    names: [{name}.example.test]
    lifetime: 12h
    source: {source}
    store: [{{files: {{dir: {name}}}}}]
    minProof: assumed
"
    )
}

#[track_caller]
pub fn wait_until_under(site: &Site, names: &[&str], root: &str) {
    wait_for(&format!("{names:?} to be under {root} alone"), || {
        are_under(site, names, root) && ca_status(site, names[0])["stage"] == "Steady"
    });
}

/// Has the daemon renew `name`, and waits for the new leaf in `folder`.
#[track_caller]
fn renew(site: &Site, name: &str, folder: &str) {
    let before = leaf(site, folder);
    site.certwheel(&format!("renew {name}")).ok();
    wait_for("the renewal", || {
        let now = leaf(site, folder);
        now.is_some() && now != before
    });
}

/// Changes from `old` to `new`, and to `last` while the client holds `stage`.
fn change_midway(stage: &str, last: &str) {
    let site = with_roots();
    let setup = MutualTls::start(&site, &own("old", QUICK));
    let traffic = setup.client().keep_calling();
    let (client_takes_only, signer) = if stage == "Spreading" {
        ("false\n", "old")
    } else {
        ("openssl verify -CAfile old.crt offered.pem\n", "new")
    };
    site.write("before-load", client_takes_only);
    setup.change_source(&own("new", QUICK));
    wait_for_blocker(&site, "server", stage, "client", "reload");
    assert!(leads_to(&site, "server-tls", signer));

    setup.change_source(&own(last, QUICK));
    renew(&site, "server", "server-tls");
    traffic.wait_for_more(100);
    site.write("before-load", "");
    setup.wait_until_under(last, &traffic);
    traffic.assert_none_failed(200);
}

#[test]
fn nginx_ends_under_a_third_source_that_was_given_in_spreading() {
    change_midway("Spreading", "third");
}

#[test]
fn nginx_ends_under_a_third_source_that_was_given_in_reissuing() {
    change_midway("Reissuing", "third");
}

#[test]
fn nginx_ends_under_its_first_source_after_a_change_back_in_spreading() {
    change_midway("Spreading", "old");
}

#[test]
fn nginx_ends_under_its_first_source_after_a_change_back_in_reissuing() {
    change_midway("Reissuing", "old");
}

#[test]
fn overwritten_ca_files_leave_present_leaves_alone_and_a_new_consumer_is_warned() {
    let site = with_roots();
    let source = own("signer", QUICK);
    keep(&site, CONFIG, &["web"], &source);
    keep(&site, "cron.yaml", &["cron"], &source);
    keep(&site, "late.yaml", &["late"], &source);
    let once = |name: &str| site.certwheel(&format!("run --config {name}.yaml --once"));
    site.sh("cp old.crt signer.crt && cp old.key signer.key")
        .ok();
    once("cron").ok();
    let _daemon = site.daemon("--config certwheel.yaml");
    site.wait_until_well();
    let first = leaf(&site, "web");

    site.sh("cp new.crt signer.crt && cp new.key signer.key")
        .ok();
    wait_for_blocker(&site, "web", "Spreading", "cron", "the new root");
    site.certwheel("ca rotate --wait --timeout 2s")
        .exits(1)
        .says("still Spreading");
    assert_eq!(roots(&site, "web/ca.crt"), ["new", "old"]);
    assert_eq!(leaf(&site, "web"), first);

    let warning = "not every consumer trusts";
    let run = once("late");
    assert!(leads_to(&site, "late", "new"), "{run:?}");
    assert!(
        run.has(warning) || site.certwheel("status").has(warning),
        "{run:?}"
    );
    assert_eq!(leaf(&site, "web"), first);

    wait_for("all to be under the new root alone", || {
        once("cron");
        once("late");
        are_under(&site, &["web", "cron", "late"], "new")
    });
    site.wait_until_well();
    assert!(!site.certwheel("status").has(warning));
}

#[test]
fn a_new_intermediate_under_the_same_root_only_reissues() {
    let site = with_roots();
    site.openssl_ca("first", Some("old"), 30);
    site.openssl_ca("second", Some("old"), 30);
    // A stage that began would outlast the test.
    let options = "ca: old.crt, settle: 1h";
    keep(&site, CONFIG, &["web"], &own("first", options));
    let daemon = site.daemon("--config certwheel.yaml");
    let assert_reissued_by = |name: &str| {
        let issuer = site.certificates(&format!("{name}.crt")).remove(0);
        wait_for(&format!("a leaf from {name}"), || {
            leaf(&site, "web").is_some_and(|it| it.is_issued_by(&issuer))
        });
        site.wait_until_well();
        assert_eq!(site.certificates("web/tls.crt")[1..], [issuer]);
        assert!(are_under(&site, &["web"], "old"));
        assert_eq!(ca_status(&site, "web")["stage"], "Steady");
    };
    assert_reissued_by("first");

    keep(&site, CONFIG, &["web"], &own("second", options));
    hang_up(&daemon);
    assert_reissued_by("second");

    site.sh("cp first.crt second.crt && cp first.key second.key")
        .ok();
    assert_reissued_by("first");
    assert_eq!(daemon.count("Spreading"), 0);
}

/// `spoil` gives a source that cannot be used. It is tried after an own CA and the built-in one.
fn assert_refused(spoil: impl Fn(&Site) -> String) {
    for good in [own("old", QUICK), built_in(QUICK)] {
        let site = with_roots();
        let broken = spoil(&site);
        keep(&site, CONFIG, &["web"], &good);
        let daemon = site.daemon("--config certwheel.yaml");
        site.wait_until_well();
        let bundle = site.certificates("web/ca.crt");

        keep(&site, CONFIG, &["web"], &broken);
        hang_up(&daemon);
        let refusal = "the new source is refused";
        let wait_for_refusal = || {
            wait_for(refusal, || {
                let status = site.status();
                let mut faults = status["faults"].as_array().into_iter().flatten();
                faults
                    .any(|it| it["stage"] == "source" && it["cause"].to_string().contains(refusal))
            })
        };
        wait_for_refusal();
        site.certwheel("status").exits(1).says(refusal);
        site.certwheel("ca status").exits(1).says(refusal);

        renew(&site, "web", "web");
        assert!(leaf(&site, "web").unwrap().is_issued_by(&bundle[0]));
        assert_eq!(site.certificates("web/ca.crt"), bundle);
        assert_eq!(ca_status(&site, "web")["stage"], "Steady");
        wait_for_refusal();

        keep(&site, CONFIG, &["web"], &good);
        hang_up(&daemon);
        site.wait_until_well();
        assert_eq!(site.certificates("web/ca.crt"), bundle);
        assert_eq!(daemon.count("Spreading"), 0);
    }
}

#[test]
fn a_new_source_with_the_wrong_key_is_refused_and_the_old_one_goes_on() {
    assert_refused(|site| {
        site.sh("cp third.key new.key").ok();
        own("new", QUICK)
    });
}

/// `openssl req` cannot set a date in the past.
const OPENSSL_CA: &str = "[ca]
default_ca=own
[own]
database=index
new_certs_dir=.
rand_serial=yes
default_md=sha256
policy=any
x509_extensions=root
[any]
commonName=optional
[root]
basicConstraints=critical,CA:TRUE
keyUsage=critical,keyCertSign
subjectKeyIdentifier=hash
";

#[test]
fn a_new_source_that_has_expired_is_refused_and_the_old_one_goes_on() {
    assert_refused(|site| {
        site.write("ca.cnf", OPENSSL_CA);
        site.sh(
            "touch index && openssl req -new -key new.key -subj /CN=new -out new.csr \
             && openssl ca -batch -notext -config ca.cnf -selfsign -keyfile new.key -in new.csr \
             -out new.crt -startdate 20200101000000Z -enddate 20210101000000Z",
        )
        .ok();
        own("new", QUICK)
    });
}

#[test]
fn a_new_source_that_may_not_sign_a_name_is_refused_and_the_old_one_goes_on() {
    assert_refused(|site| {
        site.sh(
            "openssl req -x509 -key new.key -subj /CN=new -days 90 -out new.crt \
             -addext 'nameConstraints=critical,permitted;DNS:other.test'",
        )
        .ok();
        own("new", QUICK)
    });
}

#[test]
fn a_new_source_that_does_not_answer_is_refused_and_the_old_one_goes_on() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    assert_refused(|site| {
        site.sh("cp third.crt vault-ca.pem && echo unused >token")
            .ok();
        vault_at(&url)
    });
}

/// `web` and `other` share a source, and only that of `web` is changed to `new`.
/// `then` is also given the name of the root that they shared, while `other` holds `Spreading`.
fn change_one_of_two(then: impl Fn(&Site, &Running, &str)) {
    for (source, root) in [(own("old", QUICK), "old"), (built_in(QUICK), BUILT_IN)] {
        let site = with_roots();
        keep(&site, CONFIG, &["web", "other"], &source);
        let daemon = site.daemon("--config certwheel.yaml");
        wait_until_under(&site, &["web", "other"], root);

        site.edit(
            CONFIG,
            &entry("web", &source),
            &entry("web", &own("new", QUICK)),
        );
        hang_up(&daemon);
        wait_for_blocker(&site, "web", "Spreading", "other", "its source");
        renew(&site, "other", "other");
        site.certwheel("ca rotate --of web --wait --timeout 2s")
            .exits(1)
            .says("still Spreading");
        assert!(are_under(&site, &["other"], root));
        assert!(leads_to(&site, "web", root));
        assert_eq!(roots(&site, "web/ca.crt").len(), 2);
        then(&site, &daemon, root);
    }
}

#[test]
fn a_certificate_whose_source_stays_never_gets_the_new_root_and_blocks_until_it_is_waived() {
    change_one_of_two(|site, _, root| {
        let bundle = site.certificates("other/ca.crt");
        site.certwheel("ca waive other --of web").ok();
        wait_until_under(site, &["web"], "new");
        renew(site, "other", "other");
        wait_until_under(site, &["other"], root);
        assert_eq!(site.certificates("other/ca.crt"), bundle);
        site.wait_until_well();
    });
}

#[test]
fn a_certificate_whose_source_is_changed_later_joins_the_rotation() {
    change_one_of_two(|site, daemon, _| {
        keep(site, CONFIG, &["web", "other"], &own("new", QUICK));
        hang_up(daemon);
        wait_until_under(site, &["web", "other"], "new");
        site.wait_until_well();
    });
}

#[test]
fn a_certificate_that_stayed_behind_can_join_the_second_change_that_it_holds() {
    let site = with_roots();
    let configure = |web: &str, other: &str| {
        let reload = "test ! -e only-old || openssl verify -CAfile old.crt web/tls.crt";
        let web = entry("web", &own(web, QUICK));
        let other = entry("other", &own(other, QUICK));
        let web = format!("{web}    reload: [{{exec: {{command: '{reload}'}}}}]\n");
        site.write(CONFIG, format!("version: 1\ncertificates:\n{web}{other}"));
    };
    configure("old", "old");
    let daemon = site.daemon("--config certwheel.yaml");
    wait_until_under(&site, &["web", "other"], "old");
    site.wait_until_well();

    site.write("only-old", "");
    configure("new", "old");
    hang_up(&daemon);
    wait_for_blocker(&site, "web", "Spreading", "other", "its source");
    site.certwheel("ca waive other --of web").ok();
    wait_for_blocker(&site, "web", "Reissuing", "web", "reload");

    configure("third", "old");
    hang_up(&daemon);
    wait_for("the third root", || {
        roots(&site, "web/ca.crt") == ["new", "old", "third"]
    });
    site.sh("rm only-old").ok();
    wait_for_blocker(&site, "web", "Spreading", "other", "its source");

    configure("third", "third");
    hang_up(&daemon);
    wait_until_under(&site, &["web", "other"], "third");
    site.wait_until_well();
}

#[test]
fn a_root_that_vault_lists_is_spread_before_it_signs_and_kept_while_it_is_listed() {
    let site = Site::new();
    let vault = Vault::start(&site, "127.0.0.1");
    site.write("token", vault.token(""));
    let names = ["web", "other"];
    keep(&site, CONFIG, &names, &vault_at(&vault.url));
    let daemon = site.daemon("--config certwheel.yaml");
    wait_until_under(&site, &names, "root");
    let all_have_both_under = |root: &str| {
        names.iter().all(|name| {
            roots(&site, &format!("{name}/ca.crt")) == ["next", "root"]
                && leads_to(&site, name, root)
        })
    };

    let former = list_next_root(&vault);
    look_at_vault(&site, &daemon);
    wait_until_spread(&site, "web");
    // For longer than `settle`.
    site.certwheel("ca rotate --wait --timeout 3s")
        .exits(1)
        .says("still Spreading");
    renew(&site, "web", "web");
    assert!(all_have_both_under("root"));
    let status = ca_status(&site, "web");
    let listed = status["roots"].as_array().unwrap();
    let next = listed.iter().find(|it| it["subject"] == "CN=next").unwrap();
    assert!(next["signs"] == false && next["consumers"] == 2, "{status}");

    vault.call("pki/root/replace", r#"{"default": "next"}"#);
    look_at_vault(&site, &daemon);
    wait_for("the next root to sign", || {
        all_have_both_under("next") && ca_status(&site, "web")["stage"] == "Steady"
    });
    renew(&site, "web", "web");
    assert!(all_have_both_under("next"));

    delete_issuer(&site, &vault, &former);
    look_at_vault(&site, &daemon);
    wait_until_under(&site, &names, "next");
    site.wait_until_well();
}

#[test]
fn ca_rotate_with_an_edited_config_waits_for_the_change_and_makes_no_root() {
    let site = with_roots();
    keep(&site, CONFIG, &["web"], &built_in(QUICK));
    site.once().ok();
    let ca = site.read("state/ca.json");
    keep(&site, CONFIG, &["web"], &own("new", QUICK));
    let mut waiting = site.start("certwheel ca rotate --wait --config certwheel.yaml");
    waiting.wait_for_log("names another source");
    assert_eq!(site.read("state/ca.json"), ca);

    let _daemon = site.daemon("--config certwheel.yaml");
    assert!(waiting.wait().success());
    assert!(are_under(&site, &["web"], "new"));
}

#[test]
fn a_rotation_that_was_asked_for_gives_way_to_a_change_of_source() {
    let site = with_roots();
    keep(&site, CONFIG, &["web"], &built_in("settle: 1h"));
    site.once().ok();
    let first = site.certificates("web/ca.crt");
    let mut waiting = site.start("certwheel ca rotate --wait");
    waiting.wait_for_log("Spreading");

    keep(&site, CONFIG, &["web"], &own("new", "settle: 0s"));
    let _daemon = site.daemon("--config certwheel.yaml");
    assert!(waiting.wait().success());
    wait_until_under(&site, &["web"], "new");
    let set = site.whole_set("web");
    assert!(set.pair.root(&first).is_some(), "the first root bridges");
}

/// Each source with its root: an own root, an intermediate of another, and the built-in CA.
fn round_trip(site: &Site, options: &str) -> [(String, &'static str); 3] {
    site.openssl_ca("middle", Some("new"), 30);
    [
        (own("old", options), "old"),
        (own("middle", &format!("ca: new.crt, {options}")), "new"),
        (built_in(options), BUILT_IN),
    ]
}

#[test]
fn a_client_with_only_the_old_root_is_bridged_when_the_old_key_is_at_hand() {
    for (options, is_bridged) in [("settle: 0s", true), ("settle: 0s, bridge: false", false)] {
        let site = with_roots();
        keep(&site, CONFIG, &["web"], &built_in(options));
        let daemon = site.daemon("--config certwheel.yaml");
        let accepts = |roots: &str| {
            let verify = "openssl verify -purpose sslserver -untrusted web/tls.crt";
            site.sh(&format!("{verify} -CAfile {roots} web/tls.crt"))
                .code
                == Some(0)
        };
        // The intermediate comes last, since its root's key is not at hand.
        let [own_root, intermediate, back] = round_trip(&site, options);
        for (source, root) in [own_root, back, intermediate] {
            site.write("former.crt", site.read("web/ca.crt"));
            keep(&site, CONFIG, &["web"], &source);
            hang_up(&daemon);
            wait_until_under(&site, &["web"], root);
            assert!(accepts("web/ca.crt"), "{source}");
            assert_eq!(accepts("former.crt"), is_bridged, "{source}");
        }
    }
}

#[test]
fn once_alone_finishes_a_change_of_source() {
    let (site, names) = (with_roots(), ["web", "other"]);
    keep(&site, CONFIG, &names, &built_in(QUICK));
    site.once().ok();
    for (source, root) in round_trip(&site, QUICK) {
        keep(&site, CONFIG, &names, &source);
        site.once().ok().says("Reissuing");
        assert!(are_under(&site, &names, root), "{source}");
        assert_eq!(ca_status(&site, "web")["stage"], "Steady");
        site.certwheel("status").ok();
        assert!(!site.once().ok().has("stored"), "{source}");
    }
}

#[test]
fn a_kill_at_any_moment_of_a_change_of_source_breaks_no_trust_and_the_change_is_finished() {
    const KILLS: usize = 30;
    let (site, names) = (with_roots(), ["web", "other"]);
    let options = "settle: 0s, bridge: false";
    keep(&site, CONFIG, &names, &built_in(options));
    site.once().ok();
    let sources = round_trip(&site, options);
    let (mut rng, mut interrupted) = (fastrand::Rng::with_seed(16), BTreeSet::new());
    for (round, (source, root)) in sources.iter().cycle().take(KILLS).enumerate() {
        keep(&site, CONFIG, &names, source);
        let daemon = site.start("certwheel run --config certwheel.yaml");
        // After a seeded number of steps, and a seeded part of the next one.
        let (steps, began) = (rng.usize(..12), Instant::now());
        while daemon.count("\n") < steps && !are_under(&site, &names, root) {
            assert!(began.elapsed() < Duration::from_secs(120), "round {round}");
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..12_000)));
        drop(daemon);

        let sets = names.map(|name| site.whole_set(name));
        for (set, peer) in [(&sets[0], &sets[1]), (&sets[1], &sets[0])] {
            assert!(
                set.pair.root(&peer.bundle).is_some(),
                "round {round}: one distrusts the other"
            );
        }
        interrupted.insert((sets[0].bundle.len(), leads_to(&site, "web", root)));

        wait_for(&format!("round {round} to be finished"), || {
            site.once().ok();
            are_under(&site, &names, root)
        });
        assert_eq!(ca_status(&site, "web")["stage"], "Steady", "round {round}");
        site.certwheel("status").ok();
        let bundles = names.map(|name| site.whole_set(name).bundle);
        assert_eq!(bundles[0], bundles[1], "round {round}");
        assert_eq!(site.sh("ls -A state | grep -c draft").stdout, "0\n");
    }
    assert!(
        interrupted.contains(&(2, false)) && interrupted.contains(&(2, true)),
        "the kills missed a stage; as (roots, has its new leaf): {interrupted:?}"
    );
}
