use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::pki::Fingerprint;
use crate::record::{Record, RootHold, Verdict};
use crate::time::{DAY, MINUTE, SECOND, Timestamp, TimestampExt};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn digest(text: &str) -> Fingerprint {
    Fingerprint::of(text.as_bytes())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5_000,
        rng_seed: RngSeed::Fixed(18),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_join_string_is_refused_without_being_quoted_or_else_reads_back(
        address in "[a-z.]{1,9}:[1-9][0-9]{0,3}|\\[::1\\]:7443",
        edits in prop::collection::vec((0..120_usize, 0..3_usize, "[@:\\[\\]/?#=\"' \r\nA-Za-z0-9_\u{0}é😀-]{0,2}"), 0..3),
    ) {
        let sound = JoinString::generate(address, digest("hub")).unwrap();
        let mut characters: Vec<char> = sound.reveal().chars().collect();
        for (at, removed, inserted) in &edits {
            let end = characters.len();
            characters.splice(*at.min(&end)..(at + removed).min(end), inserted.chars());
        }
        match characters.iter().collect::<String>().parse::<JoinString>() {
            Ok(read) => {
                prop_assert!(read.reveal().parse::<JoinString>().unwrap() == read);
                prop_assert!(!read.address.contains(['/', '@', '?', '#', ' ']));
                prop_assert!(!edits.is_empty() || read == sound);
            }
            Err(problem) => {
                prop_assert!(!edits.is_empty());
                prop_assert_eq!(problem.cause, "this is no join string, or it is cut short");
            }
        }
    }

    #[test]
    fn no_text_makes_a_parser_panic(text in "(certwheel:)?\\PC{0,120}") {
        prop_assert!(text.parse::<JoinString>().is_err());
        if let Ok(name) = parse_host_name(&text) {
            prop_assert!(name.is_ascii() && !name.contains(['/', ':']));
        }
    }
}

#[test]
fn a_reboot_is_no_clone_but_a_machine_that_comes_back_is() {
    let machine = |disk: &str, boot: &str| Machine {
        disk: digest(disk),
        boot: digest(boot),
    };
    let end = NOW.plus(DAY);
    for (calls, valid_until, is_cloned) in [
        ([("a", "1"), ("a", "2"), ("a", "3")], Some(end), false),
        ([("a", "1"), ("a", "2"), ("a", "1")], Some(end), true),
        ([("a", "1"), ("a", "1"), ("b", "1")], Some(end), true),
        // An image that has joined gets its machine's id at its first boot.
        ([("a", "1"), ("a", "1"), ("b", "2")], None, false),
    ] {
        let mut host = Host {
            valid_until,
            ..Host::default()
        };
        for (disk, boot) in calls {
            host.hear(machine(disk, boot), NOW);
        }
        assert_eq!(
            host.cloned_until(NOW),
            is_cloned.then_some(end),
            "{calls:?}"
        );
        assert_eq!(host.cloned_until(end), None);
    }
}

#[test]
fn after_a_start_of_the_hub_a_host_may_have_a_newer_leaf_until_it_is_heard() {
    let (root, end, start) = (digest("root"), NOW.plus(MINUTE), NOW.plus(DAY));
    let mut hub = HubState::default();
    hub.note_start(start);
    for (heard_at, expected) in [(NOW, start.plus(MINUTE)), (start, end)] {
        let mut host = Host::default();
        let entry = host.entry("tls").unwrap();
        entry.holds.insert(root, end);
        entry.lifetime = MINUTE;
        entry.heard_at = Some(heard_at);
        let from = Viewpoint {
            hub: &hub,
            gate: None,
            now: start,
        };
        let record = host.consumers(from).remove(0).record.unwrap();
        assert_eq!(record.holds[0].until, expected);
    }
}

#[test]
fn a_report_holds_a_root_no_longer_than_the_host_may_have_a_leaf() {
    let mut host = Host {
        max_lifetime: DAY,
        ..Host::default()
    };
    let hold = RootHold {
        root: digest("root"),
        until: Timestamp::MAX,
        certificate: None,
    };
    let record = Record {
        holds: vec![hold],
        ..Record::default()
    };
    host.note_report("tls", record, NOW).unwrap();
    host.shut_out(NOW);
    assert_eq!(host.former_leaves[&digest("root")], NOW.plus(DAY));
}

#[test]
fn a_host_has_a_limit_of_certificates() {
    let mut host = Host::default();
    for index in 0..MAX_CERTIFICATES {
        host.entry(&index.to_string()).unwrap();
    }
    assert!(host.entry("0").is_ok() && host.entry("more").is_err());
}

#[test]
fn a_serial_that_the_hub_never_had_shows_a_restore_even_after_a_new_join() {
    let mut backup = HubState::default();
    backup.note_addition(NOW);
    let mut later = backup.clone();
    later.note_addition(NOW.plus(SECOND));
    let mut restored = backup.clone();
    restored.note_start(NOW.plus(DAY));
    assert!(restored.has_missed(later.serial, NOW));
    restored.note_addition(NOW.plus(DAY));
    let heard = [backup.serial, later.serial, restored.serial];
    assert_eq!(
        heard.map(|it| restored.has_missed(it, NOW)),
        [false, true, false]
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Member {
    Up,
    Asks,
    HasTurn,
    Down,
    DownAndAsks,
    Silent,
}

fn member(index: usize, state: Member) -> Host {
    let fixture = include_str!("../../../certwheel/tests/e2e/fixtures/v1/full-record.json");
    let mut record: Record = serde_json::from_str(fixture).unwrap();
    record.retired = false;
    record.application_seen = true;
    record.about.turns = Some("etcd".into());
    record.delivery = None;
    let leaf = record.stored.as_ref().unwrap().leaf;
    let serving = record.serving.as_mut().unwrap();
    serving.leaf = leaf;
    serving.verdict = match state {
        Member::Down | Member::DownAndAsks => Verdict::ClientFailed,
        _ => Verdict::Verified,
    };
    let asks = matches!(state, Member::Asks | Member::HasTurn | Member::DownAndAsks);
    record.turn_asked = asks.then(|| NOW.plus(SECOND * index as i32));
    let mut host = Host::new(Title::host(&index.to_string()));
    let entry = host.entry("tls").unwrap();
    entry.turn = record.turn_asked.filter(|_| state == Member::HasTurn);
    entry.record = record;
    host
}

#[test]
fn a_turn_goes_to_the_first_to_ask_and_only_while_no_other_member_is_out() {
    use Member::*;
    for (members, expected) in [
        ([Up, Asks, Asks], Some(1)),
        ([Up, Up, Up], None),
        ([Asks, Asks, HasTurn], None),
        ([Asks, Asks, Down], None),
        ([Asks, Asks, Silent], None),
        ([Asks, Asks, DownAndAsks], Some(2)),
        ([Down, Asks, DownAndAsks], None),
    ] {
        let mut hosts = [0, 1, 2].map(|index| member(index, members[index]));
        let cues_for = |hosts: &[Host]| -> Vec<(usize, Cue)> {
            let mut turns = Turns::default();
            for (host, state) in hosts.iter().zip(members) {
                turns.add(host, |_, _| state == Silent);
            }
            let cues = turns.cues().into_iter();
            cues.map(|(host, _, cue)| (host.parse().unwrap(), cue))
                .collect()
        };
        let checks = cues_for(&hosts);
        assert_eq!(checks.len(), expected.map_or(0, |_| 2), "{members:?}");
        for (index, cue) in &checks {
            assert!(hosts[*index].entry("tls").unwrap().note_cue(*cue));
        }
        for (index, _) in checks {
            assert_eq!(cues_for(&hosts), [], "{members:?}");
            let entry = hosts[index].entry("tls").unwrap();
            entry.record.hub_check = entry.check;
        }
        let granted = cues_for(&hosts)
            .pop()
            .filter(|(_, cue)| matches!(cue, Cue::Turn(_)));
        assert_eq!(granted.map(|(index, _)| index), expected, "{members:?}");
    }
}
