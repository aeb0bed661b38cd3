//! The new leaf that shows that a server has read a new root, where an outside issuer signs it.

use certwheel_core::authority::Stage;
use certwheel_core::time::MINUTE;

use super::sources::Named;
use super::world::{OnReload, World};

/// Both are outside issuers.
const OLD: Named = Named::Given(3);
const NEW: Named = Named::Given(2);

fn run_for_a_minute(world: &World, named: Named) {
    let mut certificate = world.server(&world.state_store(), 0);
    world.name_source(&mut certificate, named);
    let mut process = world.start(vec![certificate]);
    world.run(&mut process, MINUTE);
}

#[test]
fn a_leaf_that_was_stored_and_never_recorded_is_no_witness_of_a_later_root() {
    let world = World::with_sites(1);
    for ca in 0..4 {
        world.give_new_root(ca);
    }
    run_for_a_minute(&world, OLD);
    world.state().sites[0].load();
    world.state().sites[0].on_reload = OnReload::Ignore;
    let first = world.state().sites[0].stored().unwrap();
    let state_store = world.state_store();
    let as_after_a_kill = state_store.update_record("0", |record| record.stored = None);
    world.at_once(as_after_a_kill).unwrap();

    run_for_a_minute(&world, NEW);
    let (ca, _) = world.at_once(state_store.ca(NEW.home())).unwrap().unwrap();
    assert_eq!(ca.stage, Stage::Spreading);
    let stored = world.state().sites[0].stored().unwrap();
    assert_eq!(stored.bundle.len(), 2);
    assert_ne!(stored.pair.leaf(), first.pair.leaf());
}
