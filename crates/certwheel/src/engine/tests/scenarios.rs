//! Behaviour that takes hours, or a clock that jumps.

use certwheel_core::authority::{Authority, Policy, SourceId, Stage};
use certwheel_core::health::{Condition, health};
use certwheel_core::pki::{CertSet, Csr, KeyType, Pair, PrivateKey, validate};
use certwheel_core::record::Part;
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::{Proof, RootsProof};
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, TimestampExt};

use super::world::{OnReload, Process, Reads, World};
use crate::engine::{Certificate, Key, Push, Source, survey};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

/// Runs until each application has started on its first certificate.
fn settled(world: &World, certificates: Vec<Certificate>) -> Process {
    let mut process = world.start(certificates);
    world.run(&mut process, SECOND);
    world.state().sites.iter_mut().for_each(|site| site.load());
    world.run(&mut process, SECOND * 30);
    world
        .state()
        .sites
        .iter_mut()
        .for_each(|site| site.reloads.clear());
    process
}

fn renew(world: &World, process: &Process, site: usize) {
    world
        .at_once(
            world
                .state_store()
                .update_record(&site.to_string(), |record| record.renewals_asked += 1),
        )
        .unwrap();
    process
        .handle
        .wake(Key::Certificate(site.to_string().into()));
}

fn stage(world: &World) -> (Stage, Vec<String>) {
    let (authority, _, outlook) = world
        .at_once(survey(&world.state_store(), SourceId::BuiltIn, world.now()))
        .unwrap()
        .unwrap();
    (
        authority.stage,
        outlook
            .blockers
            .into_iter()
            .map(|blocker| blocker.name)
            .collect(),
    )
}

fn rotate_ca(world: &World) {
    world.push(Push::Begin);
}

/// A set under a CA of its own.
fn foreign_set(world: &World, lifetime: SignedDuration) -> CertSet {
    let new_key = || PrivateKey::generate(KeyType::default()).unwrap();
    let (ca, key) = (
        Authority::found(new_key(), Policy::default(), world.now())
            .unwrap()
            .current,
        new_key(),
    );
    let mut request = world
        .certificate(&world.state_store(), 0)
        .spec
        .request
        .unwrap();
    request.lifetime = lifetime;
    let leaf = ca
        .signer()
        .unwrap()
        .sign(&Csr::new(&request, &key).unwrap(), &request, world.now())
        .unwrap();
    CertSet {
        pair: Pair::assemble(key, &[leaf]).unwrap(),
        bundle: vec![ca.certificate],
    }
}

#[test]
fn nothing_is_written_or_reloaded_at_rest() {
    let world = World::with_sites(1);
    let mut process = settled(&world, vec![world.server(&world.state_store(), 0)]);
    assert_eq!(world.record(0).proof(), Some(Proof::Verified));
    let before = world.state().writes;

    world.run(&mut process, HOUR * 6);
    world.run(
        &mut world.start(vec![world.server(&world.state_store(), 0)]),
        HOUR * 6,
    );

    let state = world.state();
    assert_eq!(
        (
            state.writes,
            state.sites[0].leaves.len(),
            state.sites[0].reloads.len()
        ),
        (before, 1, 0)
    );
}

#[test]
fn a_failing_reload_is_retried_alone_with_growing_pauses() {
    let world = World::with_sites(1);
    let mut process = settled(&world, vec![world.client(&world.state_store(), 0)]);
    world.state().sites[0].on_reload = OnReload::Fail;
    renew(&world, &process, 0);
    world.run(&mut process, HOUR);

    let tries = world.state().sites[0].reloads.clone();
    let pauses: Vec<_> = tries
        .windows(2)
        .map(|pair| pair[1].duration_since(pair[0]))
        .collect();
    assert!((11..30).contains(&tries.len()), "{} tries", tries.len());
    assert!(
        pauses[..10].is_sorted() && pauses.iter().all(|pause| *pause <= MINUTE * 5),
        "{pauses:?}"
    );
    assert_eq!(world.state().sites[0].leaves.len(), 2);
    assert_eq!(
        health(&world.record(0), world.now()).findings[0].stage,
        "reload"
    );
}

#[test]
fn a_failing_store_causes_no_storm_and_the_last_good_pair_stays() {
    let world = World::with_sites(1);
    let mut process = settled(&world, vec![world.client(&world.state_store(), 0)]);
    world.state().sites[0].is_store_broken = true;
    renew(&world, &process, 0);
    world.run(&mut process, HOUR);
    assert!((10..30).contains(&world.record(0).fault(Part::Store(0)).unwrap().count));
    assert!(world.state().sites[0].reloads.is_empty());

    world.state().sites[0].is_store_broken = false;
    world.run(&mut process, MINUTE * 6);
    assert_eq!(world.state().sites[0].leaves.len(), 2);
    assert!(health(&world.record(0), world.now()).is_well());
}

#[test]
fn renewal_starts_within_a_minute_of_a_suspension() {
    let world = World::with_sites(1);
    let mut certificate = world.server(&world.state_store(), 0);
    certificate.spec.poll = DAY;
    let mut process = settled(&world, vec![certificate]);

    world.state().skew += DAY * 3;
    assert_eq!(
        health(&world.record(0), world.now()).condition,
        Condition::Expired
    );
    world.run(&mut process, SECOND * 15);

    assert_eq!(world.state().sites[0].leaves.len(), 2);
    assert_eq!(
        health(&world.record(0), world.now()).condition,
        Condition::Ok
    );
}

#[test]
fn a_clock_set_back_gives_one_new_leaf_and_no_loop() {
    let world = World::with_sites(1);
    let mut process = settled(&world, vec![world.server(&world.state_store(), 0)]);
    world.run(&mut process, HOUR * 18);
    world.state().skew -= HOUR * 12;
    world.run(&mut process, HOUR);

    assert_eq!(world.state().sites[0].leaves.len(), 3);
    assert!(health(&world.record(0), world.now()).is_well());
}

#[test]
fn what_was_issued_while_the_clock_was_far_ahead_is_replaced_or_has_a_fix_that_works() {
    for jump in [DAY * 400, DAY * 365 * 8, DAY * 365 * 50] {
        let world = World::with_sites(1);
        let mut process = settled(&world, vec![world.server(&world.state_store(), 0)]);
        world.state().skew += jump;
        world.run(&mut process, MINUTE * 10);
        world.state().skew -= jump;
        assert!(!health(&world.record(0), world.now()).is_well());
        world.run(&mut process, MINUTE * 10);

        let mut forced = 0;
        while let Some(finding) = health(&world.record(0), world.now()).findings.first() {
            assert!(
                finding.problem.fix.contains("ca rotate --force"),
                "{finding:?}"
            );
            let state_store = world.state_store();
            let (ca, _) = world.at_once(state_store.authority()).unwrap().unwrap();
            let push = match ca.stage {
                Stage::Steady => Push::Begin,
                Stage::Spreading | Stage::Reissuing => Push::Force(ca.generation),
            };
            world.push(push);
            world.run(&mut process, MINUTE * 2);
            forced += 1;
            assert!(forced <= 5, "after a jump of {jump}: {finding:?}");
        }
        let served = world.state().sites[0].loaded.clone().unwrap();
        validate(served.pair.chain(), &served.bundle, world.now()).unwrap();
        assert_eq!(forced == 0, jump == DAY * 400);
    }
}

#[test]
fn a_stale_server_is_escalated_once_and_only_after_the_timeout() {
    let world = World::with_sites(1);
    let mut certificate = world.server(&world.state_store(), 0);
    world.add_restart(&mut certificate, 0);
    let mut process = settled(&world, vec![certificate]);
    world.state().sites[0].on_reload = OnReload::Ignore;
    renew(&world, &process, 0);

    world.run(&mut process, SECOND * 29);
    assert_eq!(world.state().sites[0].escalations, 0);
    assert_eq!(
        health(&world.record(0), world.now()).condition,
        Condition::Stale
    );
    assert!(
        world.state().sites[0].reloads.len() > 2,
        "the signal is repeated"
    );

    world.run(&mut process, HOUR);
    assert_eq!(world.state().sites[0].escalations, 1);
    assert_eq!(world.record(0).proof(), Some(Proof::Verified));
}

#[test]
fn a_server_that_goes_back_to_an_old_leaf_is_noticed_and_reloaded() {
    let world = World::with_sites(1);
    let mut process = settled(&world, vec![world.server(&world.state_store(), 0)]);
    let old = world.state().sites[0].loaded.clone();
    renew(&world, &process, 0);
    world.run(&mut process, MINUTE);

    world.state().sites[0].loaded = old;
    world.run(&mut process, MINUTE * 2);
    let state = world.state();
    assert_eq!(state.sites[0].loaded, state.sites[0].stored());
    assert_eq!(state.sites[0].leaves.len(), 2);
}

#[test]
fn a_due_renewal_starts_at_once_beside_a_thousand_hung_reloads() {
    let world = World::with_sites(1_001);
    let state_store = world.state_store();
    for site in &mut world.state().sites[..1_000] {
        site.on_reload = OnReload::Hang;
    }
    let mut certificates: Vec<_> = (0..1_000)
        .map(|site| world.client(&state_store, site))
        .collect();
    let mut healthy = world.certificate(&state_store, 1_000);
    healthy.spec.request.as_mut().unwrap().lifetime = SECOND * 10;
    certificates.push(healthy);
    let mut process = world.start(certificates);
    world.run(&mut process, SECOND * 3);
    assert!(
        world
            .state()
            .sites
            .iter()
            .all(|site| !site.leaves.is_empty())
    );

    for _ in 0..5 {
        let due = world.record(1_000).stored.unwrap().renew_at.unwrap();
        let before = world.state().sites[1_000].leaves.len();
        world.run(&mut process, due.duration_since(world.now()) + SECOND / 10);
        assert_eq!(world.state().sites[1_000].leaves.len(), before + 1);
    }
}

#[test]
fn a_margin_as_long_as_the_life_granted_gives_a_warning_and_no_loop() {
    let world = World::with_sites(1);
    let mut certificate = world.certificate(&world.state_store(), 0);
    certificate.spec.about.ca.lifetime = Some(DAY * 30);
    certificate.spec.renewal = Renewal::Before(DAY * 30);
    certificate.spec.request.as_mut().unwrap().lifetime = DAY * 60;
    world.run(&mut world.start(vec![certificate]), DAY);

    assert_eq!(world.state().sites[0].leaves.len(), 1);
    assert!(
        world
            .record(0)
            .stored
            .unwrap()
            .warning
            .unwrap()
            .cause
            .contains("of the 60d asked")
    );
}

#[test]
fn the_ca_rotates_on_schedule_and_no_leaf_expires() {
    let world = World::with_sites(2);
    let state_store = world.state_store();
    let mut certificates = vec![world.server(&state_store, 0), world.client(&state_store, 1)];
    for certificate in &mut certificates {
        certificate.spec.about.ca.lifetime = Some(HOUR * 6);
        certificate.spec.request.as_mut().unwrap().lifetime = HOUR;
    }
    let mut process = settled(&world, certificates);
    let generation = || {
        world
            .at_once(state_store.authority())
            .unwrap()
            .unwrap()
            .0
            .generation
    };

    world.run(&mut process, HOUR * 4 - MINUTE);
    assert_eq!(generation(), 0);
    world.run(&mut process, HOUR * 10);
    assert_eq!(generation(), 9);
    for site in &world.state().sites {
        assert!(site.leaves.windows(2).all(|pair| pair[1].0 < pair[0].1));
    }
}

#[test]
fn a_leaf_that_cannot_be_verified_is_waited_out_unless_min_proof_is_lowered() {
    for (min_proof, expected) in [
        (Proof::Verified, Stage::Reissuing),
        (Proof::Acknowledged, Stage::Steady),
    ] {
        let world = World::with_sites(1);
        let mut certificate = world.client(&world.state_store(), 0);
        certificate.spec.about.min_proof = min_proof;
        let mut process = settled(&world, vec![certificate]);
        rotate_ca(&world);
        world.run(&mut process, MINUTE * 5);
        assert_eq!(stage(&world).0, expected);
        world.run(&mut process, DAY);
        assert_eq!(stage(&world).0, Stage::Steady);
    }
}

#[test]
fn spreading_gives_up_on_a_consumer_after_seven_days() {
    let world = World::with_sites(2);
    let state_store = world.state_store();
    drop(settled(
        &world,
        vec![world.server(&state_store, 0), world.server(&state_store, 1)],
    ));
    let mut process = world.start(vec![world.server(&state_store, 0)]);
    rotate_ca(&world);

    world.state().skew += DAY * 7 - MINUTE * 10;
    world.run(&mut process, MINUTE * 9);
    assert_eq!(stage(&world), (Stage::Spreading, vec!["1".to_owned()]));
    world.run(&mut process, MINUTE * 2);
    assert_eq!(stage(&world), (Stage::Steady, Vec::new()));
}

#[test]
fn with_a_mount_delay_of_100_s_the_trust_target_always_accepts_what_is_served() {
    for is_verified in [true, false] {
        let (world, mut mounting) = (World::with_sites(1), std::collections::VecDeque::new());
        let state_store = world.state_store();
        let mut certificate = Certificate {
            trust: vec![world.kind(0)],
            ..if is_verified {
                world.server(&state_store, 0)
            } else {
                world.certificate(&state_store, 0)
            }
        };
        certificate.spec.request.as_mut().unwrap().lifetime = MINUTE * 10;
        let mut process = settled(&world, vec![certificate]);
        let first = world.state().sites[0].trusted.clone();
        world.state().sites[0].on_reload = OnReload::Ignore;
        rotate_ca(&world);
        for _ in 0..1_200 {
            world.run(&mut process, SECOND);
            let (now, site) = (world.now(), &mut world.state().sites[0]);
            mounting.push_back(site.stored());
            if mounting.len() > 100 {
                site.loaded = mounting.pop_front().unwrap();
            }
            assert_eq!(
                validate(
                    site.loaded.as_ref().unwrap().pair.chain(),
                    &site.trusted,
                    now
                ),
                Ok(())
            );
        }
        let last = world.state().sites[0].trusted.clone();
        assert!(last.len() == 1 && last != first);
    }
}

#[test]
fn an_unreadable_record_blocks_the_gate() {
    let world = World::with_sites(1);
    let mut process = settled(&world, vec![world.server(&world.state_store(), 0)]);
    world
        .state()
        .documents
        .insert("cert.other.json".into(), b"{".to_vec());
    rotate_ca(&world);
    world.run(&mut process, HOUR);
    assert_eq!(stage(&world), (Stage::Spreading, vec!["other".to_owned()]));
}

#[test]
fn a_suppliers_new_root_is_trusted_first_and_the_old_one_goes_only_after_proof() {
    let world = World::with_sites(1);
    let (old, new) = (foreign_set(&world, DAY), foreign_set(&world, DAY));
    world.state().sites[0].supplied = Some(old.clone());
    let mut certificate = Certificate {
        source: Source::supplier(*world.kind(0)),
        trust: vec![world.kind(0)],
        ..world.server(&world.state_store(), 0)
    };
    (certificate.spec.request, certificate.spec.about.renewable) = (None, false);
    let mut process = settled(&world, vec![certificate]);
    let seen = || {
        let site = &world.state().sites[0];
        (site.held.pair.clone().unwrap(), site.trusted.len())
    };

    world.state().sites[0].supplied = Some(new.clone());
    world.state().sites[0].is_trust_broken = true;
    world.run(&mut process, HOUR);
    assert_eq!(seen(), (old.pair, 1));

    world.state().sites[0].is_trust_broken = false;
    world.state().sites[0].on_reload = OnReload::Ignore;
    world.run(&mut process, HOUR);
    assert_eq!(seen(), (new.pair.clone(), 2));

    world.state().sites[0].on_reload = OnReload::Load;
    world.run(&mut process, MINUTE * 10);
    assert_eq!(seen(), (new.pair, 1));
    assert_eq!(world.state().sites[0].trusted, new.bundle);
    assert!(
        world.now() < old.bundle[0].not_before().plus(DAY),
        "it was proof, not expiry"
    );
}

/// A server that asks for client certificates, and reloads only its leaf.
fn keeps_its_roots(world: &World) -> Certificate {
    world.state().sites[0].asks_for_clients = true;
    world.state().sites[0].reads = Reads::Leaf;
    world.server(&world.state_store(), 0)
}

#[test]
fn a_refusal_holds_spreading_whatever_min_proof_says_until_the_old_root_nears_its_end() {
    for min_proof in Proof::ALL {
        let world = World::with_sites(1);
        let mut certificate = keeps_its_roots(&world);
        certificate.spec.about.min_proof = min_proof;
        certificate.spec.about.ca.lifetime = Some(DAY * 90);
        certificate.spec.request.as_mut().unwrap().lifetime = DAY * 90;
        let mut process = settled(&world, vec![certificate]);
        assert_eq!(world.record(0).roots_proof(), Some(RootsProof::Verified));

        // The rotation begins by itself, with 30 days left.
        world.state().skew += DAY * 60;
        world.run(&mut process, MINUTE * 5);
        world.state().skew += DAY * 22;
        world.run(&mut process, MINUTE * 5);
        assert_eq!(stage(&world), (Stage::Spreading, vec!["0".to_owned()]));
        let record = world.record(0);
        assert_eq!(record.roots_proof(), Some(RootsProof::Refused));
        assert_eq!(health(&record, world.now()).condition, Condition::Stale);

        world.state().skew += DAY;
        world.run(&mut process, MINUTE * 5);
        assert_ne!(stage(&world).0, Stage::Spreading);
        assert!(!health(&world.record(0), world.now()).is_well());
    }
}

#[test]
fn a_refusal_outlasts_the_servers_absence_and_a_lost_record() {
    let world = World::with_sites(1);
    let mut certificate = keeps_its_roots(&world);
    certificate.spec.about.min_proof = Proof::Assumed;
    let mut process = settled(&world, vec![certificate]);
    rotate_ca(&world);
    world.run(&mut process, MINUTE * 5);

    let loaded = world.state().sites[0].loaded.take();
    world.run(&mut process, HOUR);
    assert_eq!(stage(&world).0, Stage::Spreading);

    world.state().sites[0].loaded = loaded;
    let damaged = b"{".to_vec();
    world
        .state()
        .documents
        .insert("cert.0.json".into(), damaged);
    world.run(&mut process, HOUR);
    assert_eq!(stage(&world).0, Stage::Spreading);
    assert_eq!(world.record(0).roots_proof(), Some(RootsProof::Refused));
}

#[test]
fn a_retired_root_leaves_the_trust_target_although_the_record_was_lost() {
    let world = World::with_sites(1);
    let mut certificate = world.server(&world.state_store(), 0);
    certificate.trust.push(world.kind(0));
    let mut process = settled(&world, vec![certificate]);
    let old = world.state().sites[0].trusted.clone();
    rotate_ca(&world);
    world.run(&mut process, HOUR);
    let new = world.state().sites[0].trusted.clone();
    assert_eq!((stage(&world).0, new.len()), (Stage::Steady, 1));
    assert_ne!(new, old);

    // As if it was lost just before that root was taken out.
    world.state().sites[0].trusted.extend(old);
    world.state().documents.remove("cert.0.json");
    world.run(&mut process, HOUR);
    assert_eq!(world.state().sites[0].trusted, new);
}

#[test]
fn a_refusal_is_escalated_once_and_a_retired_root_is_only_a_warning() {
    let world = World::with_sites(1);
    let mut certificate = keeps_its_roots(&world);
    world.add_restart(&mut certificate, 0);
    let mut process = settled(&world, vec![certificate]);
    rotate_ca(&world);
    world.run(&mut process, HOUR);

    let record = world.record(0);
    assert_eq!(stage(&world).0, Stage::Steady);
    assert_eq!(world.state().sites[0].escalations, 1);
    assert!(health(&record, world.now()).is_well());
    assert!(record.warnings().pop().unwrap().cause.contains("retired"));

    world.state().sites[0].load();
    world.run(&mut process, MINUTE * 2);
    assert_eq!(world.record(0).warnings().pop(), None);
}

#[test]
fn an_old_leaf_that_is_seen_served_keeps_its_root_whatever_min_proof_says() {
    let world = World::with_sites(1);
    let mut certificate = world.server(&world.state_store(), 0);
    certificate.spec.about.min_proof = Proof::Assumed;
    let mut process = settled(&world, vec![certificate]);
    world.state().sites[0].reads = Reads::Roots;
    rotate_ca(&world);
    world.run(&mut process, HOUR);
    assert_eq!(stage(&world), (Stage::Reissuing, vec!["0".to_owned()]));
}

#[test]
fn min_roots_proof_restarted_holds_spreading_until_an_escalation_has_run() {
    for (has_restart, expected) in [(false, Stage::Spreading), (true, Stage::Steady)] {
        let world = World::with_sites(1);
        let mut certificate = world.client(&world.state_store(), 0);
        certificate.spec.about.min_proof = Proof::Acknowledged;
        certificate.spec.about.min_roots_proof = RootsProof::Restarted;
        if has_restart {
            world.add_restart(&mut certificate, 0);
        }
        let mut process = settled(&world, vec![certificate]);
        world.state().sites[0].escalations = 0;
        rotate_ca(&world);
        world.run(&mut process, HOUR);
        assert_eq!(stage(&world).0, expected);
        assert_eq!(world.state().sites[0].escalations, usize::from(has_restart));
        assert_eq!(health(&world.record(0), world.now()).is_well(), has_restart);
    }
}
