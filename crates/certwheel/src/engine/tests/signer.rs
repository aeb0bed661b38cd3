//! When a signer's keys are destroyed, and when they must not be.

use certwheel_core::authority::{Authority, SourceId, Stage};
use certwheel_core::spec::Proof;
use certwheel_core::time::{MINUTE, SECOND};

use super::sources::{Named, SignerIs};
use super::world::{Process, World};
use crate::engine::Push;
use crate::state::CA_DOCUMENT;

fn start(world: &World, named: Named) -> Process {
    let mut certificate = world.certificate(&world.state_store(), 0);
    certificate.spec.about.min_proof = Proof::Assumed;
    world.name_source(&mut certificate, named);
    world.start(vec![certificate])
}

fn ca(world: &World) -> Authority {
    let found = world.at_once(world.state_store().authority()).unwrap();
    Authority::clone(&found.unwrap().0)
}

fn keys(world: &World) -> Vec<String> {
    world.state().outsiders.keys.keys().cloned().collect()
}

#[test]
fn a_key_that_a_crash_left_unused_is_destroyed() {
    let world = World::with_sites(1);
    world.state().yields = true;
    let mut process = start(&world, Named::BuiltInWithSigner);
    while keys(&world).is_empty() {
        process.poll();
    }
    drop(process);
    let mut process = start(&world, Named::BuiltInWithSigner);
    world.run(&mut process, MINUTE);
    assert_eq!(keys(&world).len(), 2);
    world.run(&mut process, MINUTE * 25);
    assert_eq!(keys(&world), [ca(&world).current.remote_key.unwrap().name]);
}

#[test]
fn a_signer_that_signs_wrongly_for_long_is_left_with_one_key() {
    let world = World::with_sites(1);
    world.state().outsiders.signer = SignerIs::Wrong;
    let mut process = start(&world, Named::BuiltInWithSigner);
    world.run(&mut process, MINUTE * 60);
    assert!(world.state().sites[0].held.pair.is_none());
    world.state().outsiders.signer = SignerIs::Well;
    world.run(&mut process, MINUTE * 10);
    assert!(world.state().sites[0].held.pair.is_some());
    assert_eq!(keys(&world).len(), 1);
}

#[test]
fn a_backup_from_before_a_rotation_does_not_get_the_new_key_destroyed() {
    let world = World::with_sites(1);
    let mut process = start(&world, Named::BuiltInWithSigner);
    world.run(&mut process, SECOND);
    let backup = world.state().documents[CA_DOCUMENT].clone();
    world.push(Push::Begin);
    world.run(&mut process, MINUTE * 3);
    let after = ca(&world);
    assert_eq!((after.stage, after.generation), (Stage::Steady, 3));
    world.state().documents.insert(CA_DOCUMENT.into(), backup);
    world.run(&mut process, MINUTE * 60);
    assert_eq!(keys(&world), [after.current.remote_key.unwrap().name]);
}

#[test]
fn an_emergency_during_a_rotation_retires_both_stored_keys() {
    for forced in 0..2 {
        let world = World::with_sites(1);
        let mut process = start(&world, Named::BuiltIn);
        world.run(&mut process, SECOND);
        world.push(Push::Begin);
        for _ in 0..forced {
            world.push(Push::Force(ca(&world).generation));
        }
        let leaked = ca(&world).trusted();
        assert_eq!(leaked.len(), 2);
        let declare = |ca: &Authority| Ok(ca.declare_emergency(MINUTE, world.now()));
        let state_store = world.state_store();
        world
            .at_once(state_store.update_ca(SourceId::BuiltIn, declare))
            .unwrap();
        world.run(&mut process, MINUTE * 2);
        assert!(ca(&world).is_at_rest());
        let stored = world.state().sites[0].stored().unwrap();
        assert_eq!(stored.bundle.len(), 1);
        assert!(!leaked.contains(stored.root().unwrap()));
    }
}
