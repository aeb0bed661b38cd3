//! Seeded properties of names, the schedule and the PEM reader.

use certwheel_core::authority::Root;
use certwheel_core::pki::{
    Cert, Csr, Draft, Fingerprint, KeyType, Name, Pair, PrivateKey, Request, Subject, pem, validate,
};
use certwheel_core::record::Pending;
use certwheel_core::schedule::{Renewal, acme_backoff, backoff};
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NOON: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn new_key() -> PrivateKey {
    PrivateKey::generate(KeyType::default()).unwrap()
}

/// A leaf, its bridge and the older root.
fn issue(names: Vec<Name>) -> (PrivateKey, Vec<Cert>) {
    let [old, next] = [(); 2].map(|()| Root::new(new_key(), DAY * 30, NOON).unwrap());
    let bridge = Draft::bridge(
        &next.certificate,
        0,
        std::slice::from_ref(&old.certificate),
        NOON,
    );
    let bridge = bridge.unwrap().sign(&old.key.unwrap()).unwrap();
    let request = Request::new(names, DAY);
    let key = new_key();
    let leaf = next
        .signer()
        .unwrap()
        .sign(&Csr::new(&request, &key).unwrap(), &request, NOON)
        .unwrap();
    assert_eq!(request.unmet_by(&leaf), None);
    (key, vec![leaf, bridge, old.certificate])
}

fn sample() -> (PrivateKey, Vec<Cert>, String) {
    let (key, chain) = issue(vec!["a.test".parse().unwrap()]);
    let text = chain.iter().map(Cert::to_pem).collect();
    (key, chain, text)
}

fn name_text() -> impl Strategy<Value = String> {
    prop_oneof![
        r"(\*\.)?([a-zA-Z0-9]([a-z0-9-]{0,60}[a-z0-9])?\.){0,3}[a-z]{2,8}\.?",
        r"(\*\.)?[a-zäöüßéñ]{1,12}\.(example|рф|中国)",
        any::<std::net::IpAddr>().prop_map(|address| address.to_string()),
        r"spiffe://[a-z]{1,9}(/[a-zA-Z0-9%._-]{1,9}){0,4}",
        r"[a-z][a-z0-9.+]{0,9}@[a-zü]{1,9}\.test",
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_an_ascii_name_that_reads_back_or_an_error(text in r"\PC{0,40}|[a-z0-9.*:@/\[\] _-]{0,20}") {
        if let Ok(name) = text.parse::<Name>() {
            prop_assert!(name.to_string().is_ascii());
            prop_assert_eq!(name.to_string().parse::<Name>().unwrap(), name);
        }
    }

    #[test]
    fn a_leaf_holds_exactly_the_names_asked(texts in prop::collection::vec(name_text(), 1..5)) {
        let names: Vec<Name> = texts.iter().filter_map(|text| text.parse().ok()).collect();
        prop_assume!(names.len() == texts.len());
        let (_, chain) = issue(names.clone());
        prop_assert_eq!(chain[0].names(), names);
        prop_assert!(chain[0].subject().to_string().len() <= "CN=".len() + 64);
        prop_assert_eq!(validate(&chain[..2], &chain[2..], NOON), Ok(()));
    }

    #[test]
    fn any_subject_is_read_or_refused(text in r"\PC{0,30}|((CN|O|C|DC|1\.2\.3)=[a-z#\\+ ,é0-9]{0,6},?){1,3}") {
        if let Ok(subject) = text.parse::<Subject>() {
            prop_assert!(!subject.is_empty());
        }
    }

    #[test]
    fn renewal_is_stable_and_inside_its_window(life in 5i64..3_000_000_000, from in 10u32..=95, width in 0u32..20, leaf in any::<[u8; 8]>()) {
        let (to, life) = ((from + width).min(95), SignedDuration::from_secs(life));
        let renewal = Renewal::parse_share(&format!("{from}%-{to}%")).unwrap();
        let due = || renewal.due(Fingerprint::of(&leaf), NOON, NOON.plus(life));
        let percent = 100.0 * due().duration_since(NOON).as_secs_f64() / life.as_secs_f64();
        prop_assert!(f64::from(from) - 0.001 <= percent && percent <= f64::from(to) + 0.001);
        prop_assert_eq!(due(), due());
    }

    #[test]
    fn no_margin_makes_a_new_leaf_due_at_once(life in 5i64..100_000_000, margin in 1i64..200_000_000) {
        let life = SignedDuration::from_secs(life);
        let due = Renewal::Before(SignedDuration::from_secs(margin)).due(Fingerprint::of(b""), NOON, NOON.plus(life));
        prop_assert!(NOON.plus(life / 10) <= due && due < NOON.plus(life));
    }

    #[test]
    fn backoff_is_capped_and_shortens_as_expiry_nears(failures in any::<u32>(), seed in "[a-z]{0,5}", left in 0i64..10_000_000) {
        let pause = |left: i64| backoff(failures, &seed, Some(NOON.plus(SignedDuration::from_secs(left))), NOON);
        prop_assert!(SECOND / 3 < pause(left) && pause(left) <= MINUTE * 5);
        prop_assert!(pause(left / 2) <= pause(left) && pause(60) <= SECOND * 10);
    }

    #[test]
    fn how_a_file_was_saved_changes_nothing(
        end in prop::sample::select(vec!["\n", "\r\n", "\r", " \t\n", "\n    ", "\n\n", " ", "\\n"]),
        lead in prop::sample::select(vec!["", "\u{feff}", "Bag Attributes\n    localKeyID: 01 00\nsubject=CN = ü\n", "# ---\n"]),
        is_utf16 in any::<bool>(),
        is_trimmed in any::<bool>(),
    ) {
        let (key, chain, _) = sample();
        let text: String = chain.iter().map(Cert::to_pem).chain([key.to_pem()]).map(|block| lead.to_owned() + &block.replace('\n', end)).collect();
        let text = if is_trimmed { text.trim_end() } else { &text };
        let bytes: Vec<u8> = if is_utf16 { format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect() } else { text.into() };
        prop_assert_eq!(pem::certificates(&bytes).unwrap(), chain);
        prop_assert_eq!(pem::private_key(&bytes).unwrap(), key);
    }

    #[test]
    fn any_order_of_a_chain_gives_the_same_pair(order in Just(vec![0, 0, 1, 2, 3]).prop_shuffle()) {
        let (key, chain, _) = sample();
        let pool = [chain.clone(), sample().1].concat();
        let shuffled: Vec<Cert> = order.into_iter().map(|index| pool[index].clone()).collect();
        let pair = Pair::assemble(key, &shuffled).unwrap();
        prop_assert_eq!(pair.chain(), chain);
    }

    #[test]
    fn a_file_cut_inside_a_block_is_refused(share in 0.0..1.0f64) {
        let (_, _, text) = sample();
        let cut = &text[..(text.len() as f64 * share) as usize];
        let is_between_blocks = cut.trim_end().ends_with("-----END CERTIFICATE-----");
        prop_assert_eq!(pem::certificates(cut.as_bytes()).is_ok(), is_between_blocks);
    }

    #[test]
    fn a_damaged_file_never_panics_or_shows_the_key(edits in prop::collection::vec((0.0..1.0f64, any::<u8>()), 1..6)) {
        let (key, _, text) = sample();
        let mut bytes = (key.to_pem() + &text).into_bytes();
        for (share, byte) in edits {
            let at = (bytes.len() as f64 * share) as usize;
            bytes[at] = byte;
        }
        let outcome = pem::private_key(&bytes).and_then(|key| Pair::assemble(key, &pem::certificates(&bytes)?));
        let shown = format!("{outcome:?}");
        prop_assert!(!shown.contains(&key.to_pem()[80..100]));
    }
}

#[test]
fn a_new_leaf_and_ca_are_valid_for_a_peer_thirty_seconds_behind() {
    let (_, chain, _) = sample();
    assert!(
        chain
            .iter()
            .all(|cert| cert.not_before() <= NOON.plus(SECOND * -30))
    );
}

#[test]
fn an_international_name_is_signed_in_its_ascii_form() {
    for (text, signed) in [
        ("*.bücher.example", "*.xn--bcher-kva.example"),
        ("BÜCHER.example.", "xn--bcher-kva.example"),
        ("a@bücher.example", "a@xn--bcher-kva.example"),
    ] {
        assert_eq!(
            issue(vec![text.parse().unwrap()]).1[0].names()[0].to_string(),
            signed
        );
    }
    assert!(
        ["ü@a.test", "https://bücher.example/"]
            .iter()
            .all(|text| text.parse::<Name>().is_err())
    );
}

#[test]
fn names_that_are_slips_are_refused() {
    for text in [
        "",
        "a b",
        "a,b",
        "a..b",
        "-a.test",
        "a.*.test",
        "*",
        "a.test:443",
        "10.0.0.256",
        "10.0.0.01",
        "10.0.0.0/8",
        "a\0b",
        &"a".repeat(64),
    ] {
        assert!(text.parse::<Name>().is_err(), "{text}");
    }
}

#[test]
fn base64_is_read_with_any_width_padding_or_spaces() {
    let (_, chain, _) = sample();
    for cert in chain {
        let clean = cert.to_pem();
        let lines: Vec<&str> = clean
            .lines()
            .filter(|line| !line.starts_with('-'))
            .collect();
        let digits = lines.concat();
        for body in [
            &digits,
            digits.trim_end_matches('='),
            &lines.join("\n\u{a0}\u{a0}"),
            &lines.join("\\r\\n"),
        ] {
            let marked =
                format!("-----BEGIN X509 CERTIFICATE-----{body}-----END X509 CERTIFICATE-----");
            for text in [&marked, body] {
                assert_eq!(
                    pem::certificates(text.as_bytes()),
                    Ok(vec![cert.clone()]),
                    "{text}"
                );
            }
        }
    }
}

#[test]
fn failed_acme_orders_stay_within_five_an_hour_even_at_the_expiry() {
    for not_after in [None, Some(NOON), Some(NOON.plus(DAY * 30))] {
        let pause = |failures| acme_backoff(failures, "web", not_after, NOON);
        assert!((MINUTE..MINUTE * 2).contains(&pause(1)));
        let until_the_seventh: SignedDuration = (1..=6).map(pause).sum();
        assert!(until_the_seventh > MINUTE * 60);
        assert!(pause(40) >= MINUTE * 15 && pause(40) < DAY * 2);
    }
}

#[test]
fn a_late_order_is_a_fault_only_if_it_has_got_no_further() {
    let mut pending = Pending {
        ticket: "1".into(),
        since: NOON,
        until: NOON.plus(MINUTE),
        awaiting: Some("a check".into()),
    };
    let late = NOON.plus(MINUTE * 2);
    assert!(pending.extend("a check", MINUTE, NOON).is_ok());
    assert!(pending.extend("a check", MINUTE, late).is_err());
    assert!(pending.extend("the CA", MINUTE, late).is_ok());
    assert_eq!((pending.since, pending.until), (late, late.plus(MINUTE)));
}
