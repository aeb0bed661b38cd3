//! The same schedules with changes of source, which reach the consumers one by one, and with new
//! roots in place, aborts, waivers and a signer that fails.

use std::ops::Range;

use certwheel_core::authority::{Arrival, Authority, SourceId, Stage};
use certwheel_core::time::{SECOND, Timestamp, TimestampExt};

use super::{LEAF_LIFETIME, Presence, Simulation, Without};
use crate::engine::tests::sources::{ALL, Named, SignerIs};
use crate::engine::tests::world::Site;

/// In ten seconds. Trials and restarts make a few dozen, and a loop with no pause makes hundreds.
const MAX_REQUESTS: usize = 100;

/// How often each thing took effect, to see that the schedules reach it.
#[derive(Default, Debug)]
pub struct Counts {
    /// Of changes that reached a consumer, by the stage that its CA was in.
    changes: [usize; 3],
    aborts: usize,
    waivers: usize,
    roots_in_place: usize,
    keys_made: usize,
}

pub struct Changes {
    /// What each site's config names.
    pub named: [Named; 3],
    /// What all will name in the end.
    goal: Named,
    /// Which sites have come near the end of a leaf since a root took the place of one that signs no more.
    has_run_short: Option<[bool; 3]>,
    /// Or else new roots in place. An abort back to a source that signs no more needs an operator.
    has_aborts: bool,
    counts: Counts,
}

impl Changes {
    /// With no old key, a consumer that has no leaf to keep gets one that its peers may lack.
    pub fn excuses(&self, site: usize) -> bool {
        self.has_run_short.is_some_and(|sites| sites[site])
    }

    pub fn note_short_leaves(&mut self, sites: &[Site], now: Timestamp) {
        for (is_short, site) in self.has_run_short.iter_mut().flatten().zip(sites) {
            let end = site.held.pair.as_ref().map(|pair| pair.leaf().not_after());
            *is_short |= end.is_none_or(|end| end <= now.plus(LEAF_LIFETIME / 10 + SECOND));
        }
    }

    pub fn has_sudden_root(&self) -> bool {
        self.has_run_short.is_some()
    }
}

impl Simulation {
    fn with_changes(seed: u64, without: Without) -> Self {
        let mut simulation = Self::new(seed, without);
        for ca in 0..4 {
            simulation.world.give_new_root(ca);
        }
        let first = simulation.rng.choice(ALL).unwrap();
        simulation.changes = Some(Changes {
            named: [first; 3],
            goal: first,
            has_run_short: None,
            has_aborts: seed.is_multiple_of(2),
            counts: Counts::default(),
        });
        simulation
    }

    fn changes(&mut self) -> &mut Changes {
        self.changes.as_mut().unwrap()
    }

    fn ca(&self, home: SourceId) -> Option<Authority> {
        let found = self.world.at_once(self.world.state_store().ca(home));
        Some(Authority::clone(&found.unwrap()?.0))
    }

    fn ca_of(&self, site: usize) -> Option<Authority> {
        self.ca(self.world.record(site).ca()?)
    }

    /// A newcomer whose peers have not come to its source yet is the operator's mistake.
    pub(super) fn admits_newcomer(&mut self) -> bool {
        let Some(named) = self.changes.as_ref().map(|it| it.named[0]) else {
            return true;
        };
        self.changes().named[2] = named;
        let is_there = |site: usize| {
            self.changes.iter().all(|it| it.named[site] == named)
                && self
                    .world
                    .record(site)
                    .seat
                    .iter()
                    .all(|seat| !seat.is_leaving)
                && self.ca_of(site).is_some_and(|ca| {
                    let is_undisturbed = |it: &Arrival| {
                        let former = self.ca(it.from);
                        !it.has_residents && former.is_none_or(|it| it.stage == Stage::Steady)
                    };
                    let root = self.world.record(site).root_of_leaf();
                    ca.home == named.home()
                        && root.is_some_and(|root| ca.knows(root))
                        && ca.arrival.iter().all(is_undisturbed)
                })
        };
        let is_whole = self.consumers[..2].iter().all(|it| it.1 == Presence::Here);
        is_whole && is_there(0) && is_there(1) && self.changes().counts.aborts == 0
    }

    pub(super) fn make_change(&mut self) {
        let site = self.rng.usize(..3);
        match self.rng.usize(..14) {
            _ if !self.have_all_leaves() => {}
            0..=2 => {
                self.changes().goal = self.rng.choice(ALL).unwrap();
                (0..3).for_each(|site| self.name_goal(site));
            }
            3 | 4 => {
                self.changes().goal = self.rng.choice(ALL).unwrap();
                self.name_goal(site);
            }
            5..=7 => self.name_goal(site),
            8 | 10 if self.changes().has_aborts => self.abort(site),
            8 | 10 => self.replace_root_in_place(),
            9 => self.waive(site),
            11 | 12 => {
                let state = self
                    .rng
                    .choice([SignerIs::Well, SignerIs::Down, SignerIs::Wrong]);
                self.world.state().outsiders.signer = state.unwrap();
            }
            _ => self.is_rotation_asked = false,
        }
    }

    fn name_goal(&mut self, site: usize) {
        let goal = self.changes().goal;
        if std::mem::replace(&mut self.changes().named[site], goal) == goal {
            return;
        }
        if let Some(ca) = self.ca_of(site) {
            self.changes().counts.changes[ca.stage as usize] += 1;
        }
        for replica in 0..self.replicas.len() {
            if self.replicas[replica].site == site {
                self.start(replica);
            }
        }
    }

    fn abort(&mut self, site: usize) {
        let Some(home) = self.world.record(site).ca() else {
            return;
        };
        let state_store = self.world.state_store();
        let outcome =
            self.world
                .at_once(crate::engine::abort(&state_store, home, self.world.now()));
        self.changes().counts.aborts += usize::from(outcome.is_ok());
    }

    /// Nothing is promised of it from then on.
    fn waive(&mut self, site: usize) {
        let Some(ca) = self
            .ca_of(0)
            .filter(|_| site > 0 && self.consumers[site].1 == Presence::Here)
        else {
            return;
        };
        let state_store = self.world.state_store();
        let waiving = state_store.update_ca(ca.home, |ca| ca.waive(&[site.to_string()]));
        if self.world.at_once(waiving).is_ok() {
            self.consumers[site].1 = Presence::Waived;
            self.changes().counts.waivers += 1;
        }
    }

    fn replace_root_in_place(&mut self) {
        if let Named::Given(ca) = self.changes().goal {
            self.world.give_new_root(ca);
            self.changes().has_run_short.get_or_insert_default();
            self.changes().counts.roots_in_place += 1;
        }
    }

    pub(super) fn have_all_leaves(&self) -> bool {
        let has_leaf = |site: usize| self.world.state().sites[site].held.pair.is_some();
        (0..3).all(|site| self.consumers[site].1 != Presence::Here || has_leaf(site))
    }

    pub(super) fn end_changes(&mut self) -> Result<(), String> {
        self.world.state().outsiders.signer = SignerIs::Well;
        while !self.have_all_leaves() && self.steps < 100_000 {
            self.step()?;
        }
        (0..3).for_each(|site| self.name_goal(site));
        Ok(())
    }

    /// As an operator would: `ca rotate` after an abort, and `ca waive` for each later rotation.
    pub(super) fn give_orders_again(&self) {
        let state_store = self.world.state_store();
        let waived = (0..3).filter(|site| self.consumers[*site].1 == Presence::Waived);
        let waived: Vec<String> = waived.map(|site| site.to_string()).collect();
        for home in ALL.map(Named::home) {
            if self.ca(home).is_some_and(|ca| ca.declined.is_some()) {
                let again = state_store.update_ca(home, |ca| Ok(ca.forget_abort()));
                self.world.at_once(again).unwrap();
            }
            let waiving = state_store.update_ca(home, |ca| ca.waive(&waived));
            self.world.at_once(waiving).ok();
        }
    }

    /// The CA of the goal, once it is at rest under the root that its source signs with.
    pub(super) fn ca_at_goal(&self) -> Option<Authority> {
        let goal = self.changes.as_ref()?.goal;
        let ca = self
            .ca(goal.home())
            .filter(|ca| ca.stage == Stage::Steady)?;
        let is_there = match goal {
            Named::Given(index) => {
                let state = self.world.state();
                state.outsiders.cas[index].last()?.certificate == ca.current.certificate
            }
            Named::BuiltIn | Named::BuiltInWithSigner => ca.current.is_own(),
        };
        // No key of a retired root is left with the signer.
        let built_in = self.ca(SourceId::BuiltIn);
        let state_store = self.world.state_store();
        let is_swept = built_in.is_none_or(|ca| {
            let doomed = self
                .world
                .at_once(state_store.doomed_keys(&ca, self.world.now()));
            doomed.unwrap().is_empty()
        });
        let has_come = |site: usize| {
            self.consumers[site].1 != Presence::Here
                || self.world.record(site).ca() == Some(ca.home)
        };
        (is_there && is_swept && (0..3).all(has_come)).then_some(ca)
    }
}

fn simulate(seeds: Range<u64>, without: Without) -> Result<(usize, Counts), String> {
    let (mut green, mut all) = (0, Counts::default());
    for seed in seeds {
        let mut simulation = Simulation::with_changes(seed, without);
        simulation
            .run()
            .map_err(|failure| format!("seed {seed}: {failure}"))?;
        if simulation
            .world
            .state()
            .outsiders
            .has_destroyed_a_key_in_use
        {
            return Err(format!(
                "seed {seed}: a key was destroyed before its root was retired"
            ));
        }
        let requests = std::mem::take(&mut simulation.world.state().outsiders.requests);
        if let Some(count) = requests.into_values().find(|count| *count > MAX_REQUESTS) {
            return Err(format!(
                "seed {seed}: {count} signatures were asked for in ten seconds"
            ));
        }
        green += simulation.oracle.green;
        all.keys_made += usize::from(
            simulation
                .world
                .state()
                .documents
                .contains_key("ca.keys.json"),
        );
        let counts = &simulation.changes().counts;
        (0..3).for_each(|stage| all.changes[stage] += counts.changes[stage]);
        all.aborts += counts.aborts;
        all.waivers += counts.waivers;
        all.roots_in_place += counts.roots_in_place;
    }
    Ok((green, all))
}

/// One of two halves, for two cores. CI has time for fewer.
fn assert_safe(half: u64) {
    let count = if std::env::var_os("CI").is_some() {
        600
    } else {
        5_000
    };
    let seeds = half * count..(half + 1) * count;
    let (green, counts) =
        simulate(seeds, Without::Nothing).unwrap_or_else(|failure| panic!("{failure}"));
    println!("{green} connections while all was well, none failed; {counts:?}");
    assert!(green > 1_000, "only {green} connections were made");
    let others = [
        counts.aborts,
        counts.waivers,
        counts.roots_in_place,
        counts.keys_made,
    ];
    assert!(
        counts
            .changes
            .iter()
            .chain(&others)
            .all(|count| *count > 20),
        "{counts:?}"
    );
}

#[test]
fn every_leaf_stays_trusted_through_the_first_half_of_the_changes_of_source() {
    assert_safe(0);
}

#[test]
fn every_leaf_stays_trusted_through_the_second_half_of_the_changes_of_source() {
    assert_safe(1);
}

#[test]
fn removing_either_gate_breaks_trust_in_a_change_of_source() {
    for stage in ["Spreading", "Reissuing"] {
        let failure = simulate(0..200, Without::GateOf(stage)).unwrap_err();
        assert!(
            failure.contains("untrusted"),
            "without the gate of {stage}: {failure}"
        );
    }
}
