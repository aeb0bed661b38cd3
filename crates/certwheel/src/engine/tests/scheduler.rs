//! The scheduler alone, with a reconciler that only takes time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use certwheel_core::time::{MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};

use super::world::{FakePlatform, Process, World};
use crate::engine::platform::Clock;
use crate::engine::{Key, Limits, Party, Reconciler, Requeue, Slot, Urgency};

const WORK: SignedDuration = SignedDuration::from_millis(100);

/// Each key works for [`WORK`]. A word in its name says what it then waits for.
struct Timed {
    clock: Arc<FakePlatform>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    starts: Vec<(String, Timestamp)>,
    waited: BTreeMap<String, Timestamp>,
    running: usize,
    most_running: usize,
}

#[async_trait]
impl Reconciler for Timed {
    async fn reconcile(&self, key: &Key, slot: &Slot) -> Option<Requeue> {
        let Key::Certificate(id) = key else {
            return None;
        };
        {
            let mut seen = self.seen.lock().unwrap();
            seen.starts.push((id.to_string(), self.clock.now()));
            seen.running += 1;
            seen.most_running = seen.most_running.max(seen.running);
        }
        self.clock.sleep(WORK).await;
        let wait = match id {
            id if id.contains("hung") => Some((Party::Application, MINUTE)),
            id if id.contains("rsa") => Some((Party::KeyGenerator, SECOND)),
            id if id.contains("quick") => Some((Party::Application, WORK)),
            id if id.contains("slow-issuer") => Some((Party::Server("slow"), SECOND * 15)),
            id if id.contains("issuer") => Some((Party::Server("sound"), WORK)),
            _ => None,
        };
        let mut requeue = None;
        if let Some((party, time)) = wait {
            let has_waited = slot.wait_for(party, self.clock.sleep(time)).await.is_ok();
            if has_waited {
                self.seen
                    .lock()
                    .unwrap()
                    .waited
                    .insert(id.to_string(), self.clock.now());
            }
            if !has_waited || id.contains("again") {
                let pause = if has_waited { SECOND } else { MINUTE * 1_000 };
                requeue = Some(Requeue::at(self.clock.now().plus(pause), Urgency::CHANGED));
            }
        }
        self.seen.lock().unwrap().running -= 1;
        requeue
    }
}

struct Bench {
    world: World,
    process: Process,
    seen: Arc<Mutex<Seen>>,
}

impl Bench {
    fn new(limits: Limits) -> Self {
        let world = World::default();
        let seen = Arc::<Mutex<Seen>>::default();
        let process = world.start_with(limits, |clock, _| {
            Arc::new(Timed {
                clock,
                seen: seen.clone(),
            })
        });
        Self {
            world,
            process,
            seen,
        }
    }

    fn wake(&self, id: &str, urgency: Urgency) {
        self.process
            .handle
            .wake_as(Key::Certificate(id.into()), urgency);
    }

    fn wake_many(&self, prefix: &str, count: usize, urgency: Urgency) {
        for n in 0..count {
            self.wake(&format!("{prefix}-{n}"), urgency);
        }
    }

    fn run(&mut self, duration: SignedDuration) {
        self.world.run(&mut self.process, duration);
    }

    fn has_started(&self, id: &str) -> bool {
        self.seen
            .lock()
            .unwrap()
            .starts
            .iter()
            .any(|(started, _)| started == id)
    }

    fn has_waited(&self, id: &str) -> bool {
        self.seen.lock().unwrap().waited.contains_key(id)
    }

    fn due_in(&self, time: SignedDuration) -> Urgency {
        Urgency {
            renews_at: self.world.now().plus(time),
            ..Urgency::ROUTINE
        }
    }
}

#[test]
fn a_flood_in_one_namespace_delays_no_other_and_starts_no_crowd() {
    let mut bench = Bench::new(Limits::CONTROLLER);
    bench.wake_many("flood/due", 3_000, bench.due_in(-SECOND));
    bench.wake_many("flood/new", 3_000, Urgency::CHANGED);
    bench.run(SECOND);
    bench.wake("other/new", Urgency::CHANGED);
    bench.wake("other/routine", Urgency::ROUTINE);
    bench.run(WORK * 2);
    assert!(bench.has_started("other/new") && bench.has_started("other/routine"));
    let seen = bench.seen.lock().unwrap();
    assert!(seen.starts.len() < 400);
    assert_eq!(seen.most_running, Limits::CONTROLLER.slots);
}

#[test]
fn a_renewal_that_falls_due_in_a_long_queue_goes_first() {
    let mut bench = Bench::new(Limits::for_host(65_536));
    bench.wake_many("a", 3_000, Urgency::CHANGED);
    bench.wake_many("b", 3_000, Urgency::ROUTINE);
    bench.wake("z", bench.due_in(SECOND * 3));
    bench.run(SECOND * 3 - WORK);
    assert!(!bench.has_started("z"));
    bench.run(WORK * 3);
    assert!(bench.has_started("z"));
}

#[test]
fn of_overdue_renewals_the_one_that_expires_first_goes_first() {
    let mut bench = Bench::new(Limits::CONTROLLER);
    bench.wake_many("a/routine", 500, Urgency::ROUTINE);
    for (id, hours) in [("a/x", 3), ("a/y", 1), ("a/z", 2)] {
        let expires = bench.world.now().plus(MINUTE * 60 * hours);
        bench.wake(
            id,
            Urgency {
                expires,
                ..bench.due_in(-MINUTE)
            },
        );
    }
    bench.run(WORK / 2);
    let seen = bench.seen.lock().unwrap();
    let first: Vec<&str> = seen.starts[..3].iter().map(|(id, _)| id.as_str()).collect();
    assert_eq!(first, ["a/y", "a/z", "a/x"]);
}

#[test]
fn a_tenant_whose_targets_hang_fills_only_its_own_pool() {
    let mut bench = Bench::new(Limits::CONTROLLER);
    bench.wake_many("tenant/hung", 1_000, Urgency::CHANGED);
    bench.run(SECOND * 10);
    bench.wake("other/quick", Urgency::CHANGED);
    bench.wake("tenant/renewal", bench.due_in(-SECOND));
    bench.run(WORK * 3);
    assert!(bench.has_waited("other/quick") && bench.has_started("tenant/renewal"));
    bench.run(MINUTE * 7);
    let seen = bench.seen.lock().unwrap();
    assert_eq!(seen.waited.len(), 1_001, "a parked key was forgotten");
    assert!(seen.most_running <= Limits::CONTROLLER.waits_for_one_owner + Limits::CONTROLLER.slots);
}

#[test]
fn those_that_hang_again_and_again_leave_room_in_a_full_pool() {
    let mut bench = Bench::new(Limits::for_host(256));
    bench.wake_many("hung-again", 200, Urgency::CHANGED);
    bench.run(MINUTE * 10);
    bench.wake("quick", Urgency::CHANGED);
    bench.run(SECOND);
    assert!(bench.has_waited("quick"));
}

#[test]
fn a_slow_issuer_delays_no_order_with_another() {
    let mut bench = Bench::new(Limits::for_host(65_536));
    bench.wake_many("slow-issuer", 300, bench.due_in(-SECOND));
    bench.wake("sound-issuer", bench.due_in(-SECOND));
    bench.run(SECOND * 5);
    assert!(bench.has_waited("sound-issuer"));
    // Due renewals have 128 places at one server.
    let most: usize = 128 + Limits::for_host(65_536).slots + 1;
    assert!(bench.seen.lock().unwrap().most_running <= most);
}

#[test]
fn wakes_during_a_turn_bring_exactly_one_more() {
    let mut bench = Bench::new(Limits::CONTROLLER);
    bench.wake("a", Urgency::CHANGED);
    bench.run(WORK / 2);
    bench.wake("a", Urgency::CHANGED);
    bench.wake("a", Urgency::ROUTINE);
    bench.run(MINUTE);
    let seen = bench.seen.lock().unwrap();
    assert_eq!((seen.starts.len(), seen.most_running), (2, 1));
}

#[test]
fn a_due_renewal_gets_its_key_before_a_flood_of_new_certificates() {
    let mut bench = Bench::new(Limits::for_host(65_536));
    bench.wake_many("rsa-new", 100, Urgency::CHANGED);
    bench.run(SECOND * 5);
    bench.wake("rsa-renewal", bench.due_in(-SECOND));
    bench.run(SECOND + WORK * 2);
    assert!(bench.has_waited("rsa-renewal"));
}

#[test]
fn one_that_is_known_to_be_quick_finds_room_when_all_others_begin_to_hang() {
    let mut bench = Bench::new(Limits::for_host(256));
    bench.wake("quick-again", Urgency::CHANGED);
    bench.run(SECOND);
    bench.wake_many("hung", 200, Urgency::CHANGED);
    bench.run(SECOND * 30);
    let last = bench.seen.lock().unwrap().waited["quick-again"];
    assert!(bench.world.now().duration_since(last) < SECOND * 2);
}
