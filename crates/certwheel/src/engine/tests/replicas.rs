//! Replicas whose descriptions differ, as during a rolling update.

use certwheel_core::time::{MINUTE, SECOND, SignedDuration};

use super::world::{Process, World};
use crate::engine::Key;

fn start(world: &World, owner: &str) -> Process {
    let mut certificate = world.certificate(&world.state_store(), 0);
    certificate.spec.about.owner = owner.into();
    certificate.spec.about.source = "ca".into();
    certificate.gives_way = true;
    let mut process = world.start(vec![certificate]);
    world.run(&mut process, SECOND);
    process
}

/// Wakes `process` as its watch would, and gives the record's owner after `time`.
fn wake(world: &World, process: &mut Process, time: SignedDuration) -> String {
    process.handle.wake(Key::Certificate("0".into()));
    world.run(process, time);
    world.record(0).about.owner
}

#[test]
fn the_older_replica_writes_nothing_and_takes_over_again_if_the_newer_one_goes() {
    let world = World::with_sites(1);
    // The second finds its description in the record, and has never written it.
    let mut olds = [start(&world, "old"), start(&world, "old")];
    let mut new = start(&world, "new");
    let writes = world.state().writes;
    for _ in 0..5 {
        for process in olds.iter_mut().chain([&mut new]) {
            assert_eq!(wake(&world, process, SECOND), "new");
        }
    }
    assert_eq!(world.state().writes, writes);

    drop(new);
    assert_eq!(wake(&world, &mut olds[0], MINUTE), "new");
    world.run(&mut olds[0], MINUTE);
    assert_eq!(world.record(0).about.owner, "old");
}

#[test]
fn a_replica_that_has_given_way_goes_on_at_once_if_the_record_is_lost_or_its_own_again() {
    for is_lost in [true, false] {
        let world = World::with_sites(1);
        let mut old = start(&world, "old");
        start(&world, "new");
        assert_eq!(wake(&world, &mut old, SECOND), "new");
        if is_lost {
            world.state().documents.remove("cert.0.json");
        } else {
            start(&world, "old");
        }
        world.state().sites[0].held = Default::default();
        assert_eq!(wake(&world, &mut old, SECOND), "old");
        assert!(world.state().sites[0].stored().is_some());
    }
}
