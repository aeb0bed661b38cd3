//! Orders with an outside issuer, across restarts.

use certwheel_core::authority::{Authority, Policy, Root};
use certwheel_core::pki::{Fingerprint, KeyType, PrivateKey};
use certwheel_core::record::Part;
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, TimestampExt};

use super::memory::OutsideIssuer;
use super::world::{OnOrder, Process, World};
use crate::engine::{Certificate, Key, Source};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn world_with(on_order: OnOrder) -> (World, Root) {
    let world = World::with_sites(1);
    world.state().on_order = on_order;
    let key = PrivateKey::generate(KeyType::default()).unwrap();
    let root = Authority::found(key, Policy::default(), world.now())
        .unwrap()
        .current;
    (world, root)
}

fn certificate(world: &World, root: &Root) -> Certificate {
    let mut certificate = world.certificate(&world.state_store(), 0);
    certificate.source = Source::issuer(OutsideIssuer(world.clone(), root.clone()));
    certificate.source.server = Some("issuer".into());
    certificate
}

/// A new process, which runs for `time`.
fn run(world: &World, certificate: Certificate, time: SignedDuration) -> Process {
    let mut process = world.start(vec![certificate]);
    world.run(&mut process, time);
    process
}

fn orders(world: &World) -> usize {
    world.state().orders.len()
}

#[test]
fn an_order_that_was_recorded_but_never_sent_is_made_anew_with_no_fault() {
    let (world, root) = world_with(OnOrder::Issue);
    world.state().loses_answer_to = Some("ticket");
    let mut process = world.start(vec![certificate(&world, &root)]);
    while world.record(0).stored.is_none() {
        world.run(&mut process, SECOND / 20);
        assert_eq!(world.record(0).faults, []);
    }
    assert_eq!(world.state().loses_answer_to, None);
}

#[test]
fn a_pending_order_goes_on_after_a_crash_and_its_key_is_never_in_the_record() {
    let (world, root) = world_with(OnOrder::Wait);
    run(&world, certificate(&world, &root), MINUTE);
    let has_key =
        |name: &str| String::from_utf8_lossy(&world.state().documents[name]).contains("\"key\"");
    assert!(has_key("order.0.json") && !has_key("cert.0.json"));
    let mut process = run(&world, certificate(&world, &root), MINUTE);
    world.state().on_order = OnOrder::Issue;
    world.run(&mut process, SECOND * 2);
    assert!(world.record(0).stored.is_some());
    let state = world.state();
    assert_eq!((state.orders.len(), state.pending.len()), (1, 0));
    assert!(!state.documents.contains_key("order.0.json"));
}

#[test]
fn a_pending_order_is_replaced_if_its_key_is_lost_or_something_else_is_wanted() {
    let (world, root) = world_with(OnOrder::Wait);
    run(&world, certificate(&world, &root), MINUTE);
    world
        .state()
        .documents
        .insert("order.0.json".into(), b"{".into());
    run(&world, certificate(&world, &root), MINUTE);
    assert_eq!(orders(&world), 2);
    let mut shorter = certificate(&world, &root);
    shorter.spec.request.as_mut().unwrap().lifetime = HOUR;
    run(&world, shorter, MINUTE);
    assert_eq!(orders(&world), 3);
    assert_eq!(world.state().pending.len(), 1);
}

#[test]
fn refusals_back_off_to_hours_and_no_restart_shortens_that() {
    let (world, root) = world_with(OnOrder::Refuse);
    run(&world, certificate(&world, &root), DAY);
    let first_day = orders(&world);
    assert!((18..25).contains(&first_day), "{first_day}");
    for _ in 0..48 {
        run(&world, certificate(&world, &root), HOUR / 2);
    }
    let second_day = orders(&world) - first_day;
    assert!((6..9).contains(&second_day), "{second_day}");
}

#[test]
fn a_one_shot_run_places_one_order_however_slowly_its_refusal_is_saved() {
    for write_takes in [SignedDuration::ZERO, SECOND, SECOND * 10] {
        let (world, root) = world_with(OnOrder::Refuse);
        world.state().write_takes = write_takes;
        world.run_once(certificate(&world, &root));
        assert_eq!(orders(&world), 1, "{write_takes:?}");
        assert!(world.record(0).fault(Part::Issuance).is_some());

        world.state().elapsed += MINUTE;
        world.run_once(certificate(&world, &root));
        assert_eq!(orders(&world), 2, "{write_takes:?}");
    }
}

#[test]
fn answers_under_a_root_that_the_stage_does_not_take_back_off_until_it_does() {
    let (world, root) = world_with(OnOrder::Issue);
    let (_, other) = world_with(OnOrder::Issue);
    world.state().staged_root = Some(other.certificate);
    let mut process = run(&world, certificate(&world, &root), MINUTE * 10);
    let discarded = orders(&world);
    assert!((8..14).contains(&discarded), "{discarded}");
    assert!(world.record(0).fault(Part::Issuance).is_some());
    assert!(world.record(0).stored.is_none());

    world.state().staged_root = Some(root.certificate);
    process.handle.wake(Key::Certificate("0".into()));
    world.run(&mut process, SECOND);
    assert!(world.record(0).stored.is_some());
    assert_eq!(world.record(0).faults, []);
    assert_eq!(orders(&world), discarded + 1);
}

#[test]
fn a_changed_description_or_a_renewal_request_ends_the_pause() {
    let (world, root) = world_with(OnOrder::Refuse);
    run(&world, certificate(&world, &root), DAY);
    let before = orders(&world);
    let mut changed = certificate(&world, &root);
    changed.spec.revision = Fingerprint::of(b"mended");
    let mut process = run(&world, changed, SECOND / 10);
    assert_eq!(orders(&world), before + 1);

    world.run(&mut process, DAY);
    world.state().on_order = OnOrder::Issue;
    let state_store = world.state_store();
    world
        .at_once(state_store.request_renewal("0", false))
        .unwrap();
    process.handle.wake(Key::Certificate("0".into()));
    world.run(&mut process, SECOND);
    assert!(world.record(0).stored.is_some());
}

#[test]
fn the_pauses_shorten_as_the_expiry_nears() {
    let (world, root) = world_with(OnOrder::Issue);
    let mut long = certificate(&world, &root);
    long.spec.request.as_mut().unwrap().lifetime = DAY * 10;
    let mut process = run(&world, long, SECOND);
    let end = world.record(0).not_after().unwrap();
    world.state().on_order = OnOrder::Refuse;
    world.run(&mut process, DAY * 10);
    let state = world.state();
    let between = |from: SignedDuration, to: SignedDuration| {
        state
            .orders
            .iter()
            .filter(|at| (end.plus(-from)..end.plus(-to)).contains(at))
            .count()
    };
    assert!(between(DAY * 2, DAY) <= 9);
    assert!(between(MINUTE, SignedDuration::ZERO) >= 5);
}

#[test]
fn a_thousand_orders_that_hang_delay_no_certificate_of_another_source() {
    let (_, root) = world_with(OnOrder::Issue);
    let world = World::with_sites(1_001);
    world.state().on_order = OnOrder::Hang;
    let state_store = world.state_store();
    let mut certificates: Vec<_> = (0..1_001)
        .map(|site| world.certificate(&state_store, site))
        .collect();
    let source = certificate(&world, &root).source;
    for certificate in &mut certificates[..1_000] {
        certificate.source = source.clone();
    }
    let mut process = world.start(certificates);
    world.run(&mut process, SECOND);
    assert!(world.record(1_000).stored.is_some());
    assert_eq!(orders(&world), 64);
}
