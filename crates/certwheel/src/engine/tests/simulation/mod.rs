//! A CA rotation under seeded schedules of crashes, delays, clock jumps, stale signers,
//! lost records, and consumers that come and go, among applications that reload only in part.
//! The bridge is off, since it would hide a broken gate.

mod changes;
pub mod fleet;

use std::ops::Range;

use certwheel_core::authority::{Authority, Stage};
use certwheel_core::health::health;
use certwheel_core::pki::{Cert, CertSet, fingerprints};
use certwheel_core::schedule::Renewal;
use certwheel_core::spec::{Proof, RootsProof};
use certwheel_core::time::{SECOND, SignedDuration, Timestamp};
use certwheel_oracle::{Oracle, peers};
use fastrand::Rng;
use rustls::pki_types::UnixTime;

use self::changes::Changes;
use self::fleet::{Fleet, HUB};
use super::world::{OnReload, Process, Reads, Site, World};
use crate::engine::{Key, Push};
use crate::state::{owner, record_id};

const LEAF_LIFETIME: SignedDuration = SignedDuration::from_secs(90);
const TROUBLES: usize = 14;
/// From the last trouble. It has room for a leaf to be waited out in each stage.
const TIME_TO_FINISH: SignedDuration = SignedDuration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Debug)]
enum Role {
    /// It asks for client certificates, and is restarted if its reload does not do.
    Server(Reads),
    ServerWithTrustTarget,
    Client(Proof),
    /// It reloads only its leaf, and so asks for `minRootsProof: restarted`.
    ClientThatReadsRootsOnce,
}

/// A safeguard to do without, to see that the simulation notices.
#[derive(Clone, Copy, PartialEq)]
enum Without {
    Nothing,
    GateOf(&'static str),
    RootsCheck,
    Members,
    CloneCheck,
}

impl Role {
    fn is_server(self) -> bool {
        matches!(self, Self::Server(_) | Self::ServerWithTrustTarget)
    }

    fn reads(self) -> Reads {
        match self {
            Self::Server(reads) => reads,
            Self::ClientThatReadsRootsOnce => Reads::Leaf,
            Self::ServerWithTrustTarget | Self::Client(_) => Reads::Both,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    NotYet,
    Here,
    Left,
    Waived,
}

/// One `run`. Two for one site are rivals, and one that is paused becomes a stale signer.
struct Replica {
    site: usize,
    process: Option<Process>,
    paused_until: SignedDuration,
}

struct Simulation {
    world: World,
    rng: Rng,
    consumers: Vec<(Role, Presence)>,
    replicas: Vec<Replica>,
    /// A leaf that has expired stays so, even if the clock is set back.
    latest: Timestamp,
    is_rotation_asked: bool,
    steps: usize,
    without: Without,
    oracle: Oracle,
    changes: Option<Changes>,
    fleet: Option<Fleet>,
}

impl Simulation {
    fn new(seed: u64, without: Without) -> Self {
        let (world, mut rng) = (World::with_sites(3), Rng::with_seed(seed));
        world.state().yields = true;
        match without {
            Without::Nothing | Without::CloneCheck => {}
            Without::GateOf(stage) => world.state().blind_during = Some(stage),
            Without::Members => world.state().forgets_members = true,
            Without::RootsCheck => world.state().hides_roots = true,
        }
        let roles = [
            Role::Server(Reads::Both),
            Role::Server(Reads::Leaf),
            Role::Server(Reads::Roots),
            Role::Server(Reads::Nothing),
            Role::ServerWithTrustTarget,
            Role::Client(Proof::Acknowledged),
            Role::Client(Proof::Acknowledged),
            Role::Client(Proof::Verified),
            Role::ClientThatReadsRootsOnce,
        ];
        let consumers = [Presence::Here, Presence::Here, Presence::NotYet]
            .map(|presence| (rng.choice(roles).unwrap(), presence))
            .to_vec();
        for (site, (role, _)) in world.state().sites.iter_mut().zip(&consumers) {
            site.reads = role.reads();
            site.asks_for_clients = matches!(role, Role::Server(_));
        }
        let sites = [0, 1, 2]
            .into_iter()
            .chain(rng.bool().then(|| rng.usize(..3)));
        let replicas = sites
            .map(|site| Replica {
                site,
                process: None,
                paused_until: SignedDuration::ZERO,
            })
            .collect();
        Self {
            latest: world.now(),
            world,
            rng,
            consumers,
            replicas,
            is_rotation_asked: false,
            steps: 0,
            without,
            oracle: Oracle::default(),
            changes: None,
            fleet: None,
        }
    }

    fn run(&mut self) -> Result<(), String> {
        self.start_all();
        let rotation_at = self.rng.usize(..TROUBLES / 2);
        for trouble in 0..TROUBLES {
            for _ in 0..self.rng.usize(..120) {
                self.step()?;
            }
            let may_rotate =
                trouble >= rotation_at && (self.changes.is_none() || self.have_all_leaves());
            self.is_rotation_asked |= may_rotate && self.ask_for_rotation();
            self.make_trouble();
            if self.changes.is_some() {
                self.make_change();
            }
            self.check()?;
            self.consult_oracle()?;
        }
        for site in &mut self.world.state().sites {
            (site.on_reload, site.is_store_broken, site.is_trust_broken) =
                (OnReload::Load, false, false);
        }
        self.start_all();
        if self.fleet.is_some() {
            self.mend_fleet();
        }
        if self.changes.is_some() {
            self.end_changes()?;
        }
        let end = self.world.state().elapsed + TIME_TO_FINISH;
        while !self.is_finished() {
            match self.changes {
                Some(_) => self.give_orders_again(),
                None => self.is_rotation_asked |= self.ask_for_rotation(),
            }
            for _ in 0..50 {
                self.step()?;
            }
            self.consult_oracle()?;
            if self.world.state().elapsed > end || self.steps > 200_000 {
                return Err(format!(
                    "the rotation did not finish: {:#?}",
                    self.world
                        .at_once(self.world.state_store().consumers())
                        .unwrap()
                        .into_iter()
                        .map(|it| it.record)
                        .collect::<Vec<_>>()
                ));
            }
        }
        Ok(())
    }

    /// Polls one process, or else moves time on to when one will be ready.
    fn step(&mut self) -> Result<(), String> {
        self.steps += 1;
        let elapsed = self.world.state().elapsed;
        let is_ready = |replica: &&mut Replica| {
            replica.paused_until <= elapsed
                && replica.process.as_ref().is_some_and(Process::is_ready)
        };
        let ready: Vec<_> = self.replicas.iter_mut().filter(is_ready).collect();
        if let Some(replica) = self.rng.choice(ready) {
            replica.process.as_mut().unwrap().poll();
        } else {
            let next = |replica: &Replica| {
                let process = replica.process.as_ref()?;
                Some(
                    if process.is_ready() {
                        elapsed
                    } else {
                        process.alarm()?
                    }
                    .max(replica.paused_until),
                )
            };
            self.world.state().elapsed = self
                .replicas
                .iter()
                .filter_map(next)
                .min()
                .unwrap_or(elapsed + SECOND);
        }
        self.deliver_watch_events();
        for site in &mut self.world.state().sites {
            let odds = if site.loaded.is_none() { 10 } else { 40 };
            if (site.loaded.is_none() || site.is_reload_pending) && self.rng.usize(..odds) == 0 {
                site.reload();
            }
        }
        self.check()
    }

    /// Some are lost.
    fn deliver_watch_events(&mut self) {
        let changed = std::mem::take(&mut self.world.state().changed);
        for (name, process) in changed.iter().flat_map(|name| {
            self.replicas
                .iter()
                .flat_map(|replica| &replica.process)
                .map(move |process| (name, process))
        }) {
            if self.rng.usize(..4) > 0 {
                process.handle.wake(Key::Authority("memory".into()));
                record_id(name)
                    .into_iter()
                    .for_each(|id| process.handle.wake(Key::Certificate(id.into())));
            }
        }
    }

    /// Each leaf that may be presented is trusted by every consumer.
    fn check(&mut self) -> Result<(), String> {
        // This would notice first, and that run is to show that the oracle does.
        if self.without == Without::RootsCheck {
            return Ok(());
        }
        self.excuse_expired_twins();
        let state = self.world.state();
        self.latest = self.latest.max(state.now());
        if let Some(changes) = &mut self.changes {
            changes.note_short_leaves(&state.sites, self.latest);
        }
        let is_promised = |(index, _): &(usize, &Site)| {
            self.consumers[*index].1 != Presence::Waived
                && !self.changes.iter().any(|it| it.excuses(*index))
        };
        let promised = state.sites.iter().enumerate().filter(is_promised);
        let leaves = promised.flat_map(|(_, site)| {
            let loaded = site.loaded.iter().map(|set| &set.pair);
            site.held.pair.iter().chain(loaded).map(|pair| pair.leaf())
        });
        for leaf in leaves.filter(|leaf| self.latest < leaf.not_after()) {
            for (index, site) in state
                .sites
                .iter()
                .enumerate()
                .filter(|site| self.consumers[site.0].1 == Presence::Here && is_promised(site))
            {
                let trusted = (self.consumers[index].0 == Role::ServerWithTrustTarget
                    && site.held.pair.is_some())
                .then_some(&site.trusted);
                // If the old key cannot sign there is no witness, so only its word shows that it has reloaded.
                let lacks_old_key = state.outsiders.has_failed_to_sign
                    || self.changes.iter().any(Changes::has_sudden_root);
                let is_taken_at_its_word =
                    self.consumers[index].0 == Role::ServerWithTrustTarget && lacks_old_key;
                let loaded = site.loaded.as_ref().filter(|_| !is_taken_at_its_word);
                let bundles: [(&str, Option<&Vec<Cert>>); 3] = [
                    ("store", site.held.bundle.as_ref()),
                    ("application", loaded.map(|set| &set.bundle)),
                    ("trust target", trusted),
                ];
                // Newest first: a leaf remembers its issuer, but not who is not.
                let lacks = |(_, roots): &&(&str, Option<&Vec<Cert>>)| {
                    roots.is_some_and(|roots| {
                        !roots.iter().rev().any(|root| leaf.is_issued_by(root))
                    })
                };
                if let Some((who, _)) = bundles.iter().find(lacks) {
                    return Err(format!(
                        "untrusted: the {who} of site {index} refuses {leaf:?} at step {}, with {:?}",
                        self.steps,
                        self.consumers.iter().map(|one| one.0).collect::<Vec<_>>()
                    ));
                }
            }
        }
        Ok(())
    }

    /// While all is well, each running application can connect to each running server.
    fn consult_oracle(&mut self) -> Result<(), String> {
        let now = self.world.now();
        let present: Vec<usize> = (0..3)
            .filter(|site| self.consumers[*site].1 == Presence::Here)
            .collect();
        let is_well = |site: &usize| health(&self.world.record(*site), now).is_well();
        let is_green = match self.fleet {
            Some(_) => self.is_hub_green(&present),
            None => present.iter().all(is_well),
        };
        // `status` also shows the blockers of a CA, which is how an early leaf's risk is told.
        let is_early =
            self.changes.iter().any(Changes::has_sudden_root) && self.ca_at_goal().is_none();
        if !is_green || is_early {
            return Ok(());
        }
        let state = self.world.state();
        let running = || {
            let sites = present.iter().map(|site| (*site, &state.sites[*site]));
            sites.filter_map(|(index, site)| Some((index, site, site.loaded.as_ref()?)))
        };
        for (index, site, server) in running().filter(|it| self.consumers[it.0].0.is_server()) {
            for (_, _, client) in running() {
                let seconds = std::time::Duration::from_secs(now.as_second().unsigned_abs());
                let connect = || {
                    peers::connect(
                        &peer(client),
                        &peer(server),
                        &format!("site-{index}.test"),
                        site.asks_for_clients,
                        UnixTime::since_unix_epoch(seconds),
                    )
                };
                self.oracle.observe(|| is_green, connect);
            }
        }
        match self.oracle.violations.first() {
            Some(cause) => Err(format!("green at step {}, but {cause}", self.steps)),
            None => Ok(()),
        }
    }

    fn is_finished(&self) -> bool {
        let authority = match self.changes {
            Some(_) => self.ca_at_goal(),
            None => self
                .world
                .at_once(self.world.state_store().authority())
                .unwrap()
                .map(|(ca, _)| Authority::clone(&ca))
                .filter(|ca| ca.generation >= 3),
        };
        let Some(authority) = authority else {
            return false;
        };
        let root = std::slice::from_ref(&authority.current.certificate);
        let (trusted, state) = (fingerprints(&authority.trusted()), self.world.state());
        let is_through = |set: Option<CertSet>, may_keep_old_root: bool| {
            set.is_some_and(|set| {
                (fingerprints(&set.bundle) == trusted
                    || (may_keep_old_root && set.bundle.contains(&root[0])))
                    && set.pair.root(root).is_some()
                    && set.window().contains(state.now())
            })
        };
        let mut present = state
            .sites
            .iter()
            .zip(&self.consumers)
            .filter(|(_, (_, presence))| *presence == Presence::Here);
        let is_done = |site: &Site| {
            let keeps_roots = matches!(site.reads, Reads::Leaf | Reads::Nothing);
            is_through(site.stored(), false)
                && is_through(site.loaded.clone(), keeps_roots)
                && (site.trusted.len() <= 1 || self.changes.is_some())
        };
        authority.stage == Stage::Steady && present.all(|(site, _)| is_done(site))
    }

    fn ask_for_rotation(&self) -> bool {
        self.is_rotation_asked || self.world.push(Push::Begin).is_some()
    }

    fn make_trouble(&mut self) {
        let (replica, site) = (self.rng.usize(..self.replicas.len()), self.rng.usize(..3));
        let (world, (role, presence)) = (self.world.clone(), self.consumers[site]);
        let seconds = |rng: &mut Rng, range: Range<i64>| {
            SignedDuration::from_millis(rng.i64(range.start * 1000..range.end * 1000))
        };
        match self.rng.usize(..if self.fleet.is_some() { 20 } else { 16 }) {
            0 => self.kill(replica),
            11..=14 | 16.. if self.fleet.is_some() => self.make_trouble_in_fleet(site),
            1 => self.start(replica),
            2 => self.start_all(),
            3 | 4 => {
                self.replicas[replica].paused_until =
                    world.state().elapsed + seconds(&mut self.rng, 0..40)
            }
            5 => world.state().skew += seconds(&mut self.rng, -30..120),
            // Only a handshake can catch a reload that lies, so only a server's may.
            6 | 7 => {
                let lies = if !role.is_server() {
                    &[][..]
                } else {
                    &[OnReload::Lag, OnReload::Ignore]
                };
                world.state().sites[site].on_reload = self
                    .rng
                    .choice([&[OnReload::Load, OnReload::Fail], lies].concat())
                    .unwrap();
            }
            8 => world.state().sites[site].is_store_broken ^= true,
            9 => world.state().sites[site].is_trust_broken ^= true,
            10 => world.state().sites[site].loaded = None,
            11 if presence == Presence::Here && world.record(site).stored.is_some() => {
                world
                    .at_once(
                        world
                            .state_store()
                            .update_record(&site.to_string(), |record| record.renewals_asked += 1),
                    )
                    .unwrap();
                world
                    .state()
                    .changed
                    .push(crate::state::record_document(&site.to_string()));
            }
            12 if site > 0 && presence == Presence::Here => {
                self.leave(site);
                world
                    .at_once(owner::retire(
                        &world.state_store(),
                        &site.to_string(),
                        world.now(),
                    ))
                    .unwrap();
            }
            13 | 14 if presence == Presence::Here => {
                let name = crate::state::record_document(&site.to_string());
                world.state().documents.remove(&name);
                world.state().changed.push(name);
            }
            _ if self.consumers[2].1 == Presence::NotYet && self.admits_newcomer() => {
                self.consumers[2].1 = Presence::Here;
                self.start_all();
            }
            _ => {}
        }
    }

    fn kill(&mut self, replica: usize) {
        self.replicas[replica].process = None;
        if let Some(fleet) = self
            .fleet
            .as_ref()
            .filter(|_| self.replicas[replica].site == HUB)
        {
            fleet.lose_hub();
        }
    }

    fn leave(&mut self, site: usize) {
        self.consumers[site].1 = Presence::Left;
        for replica in self.replicas.iter_mut().filter(|it| it.site == site) {
            replica.process = None;
        }
    }

    fn start_all(&mut self) {
        for replica in 0..self.replicas.len() {
            if self.replicas[replica].process.is_none() {
                self.start(replica);
            }
        }
    }

    fn start(&mut self, replica: usize) {
        let (site, state_store) = (self.replicas[replica].site, self.world.state_store());
        if site == HUB {
            self.replicas[replica].process = Some(self.start_hub_process());
            return;
        }
        let (role, Presence::Here | Presence::Waived) = self.consumers[site] else {
            return;
        };
        let mut certificate = if !role.is_server() {
            self.world.client(&state_store, site)
        } else {
            self.world.server(&state_store, site)
        };
        match role {
            Role::Server(Reads::Both) => {}
            Role::Server(_) => {
                self.world.add_restart(&mut certificate, site);
                certificate.spec.verify_timeout = SECOND * 5;
            }
            Role::ClientThatReadsRootsOnce => {
                self.world.add_restart(&mut certificate, site);
                certificate.spec.about.min_proof = Proof::Acknowledged;
                certificate.spec.about.min_roots_proof = RootsProof::Restarted;
            }
            Role::ServerWithTrustTarget => certificate.trust.push(self.world.kind(site)),
            Role::Client(min_proof) => certificate.spec.about.min_proof = min_proof,
        }
        certificate.spec.request.as_mut().unwrap().lifetime = LEAF_LIFETIME;
        // The usual spread goes by the leaf, whose key is not seeded.
        let share = 0.6 + 0.04 * site as f64;
        certificate.spec.renewal = Renewal::At {
            from: share,
            to: share,
        };
        if let Some(changes) = &self.changes {
            self.world
                .name_source(&mut certificate, changes.named[site]);
        }
        self.replicas[replica].process = Some(match self.fleet {
            Some(_) => self.start_host(site, certificate),
            None => self.world.start(vec![certificate]),
        });
    }
}

fn peer(set: &CertSet) -> peers::Peer<'_> {
    let chain = set.pair.chain().iter();
    peers::Peer {
        chain: chain.map(|cert| cert.der().into()).collect(),
        roots: set.bundle.iter().map(|cert| cert.der().into()).collect(),
    }
}

/// Gives the number of connections that were made while all was well.
fn simulate(seeds: Range<u64>, without: Without) -> Result<usize, String> {
    let mut green = 0;
    for seed in seeds {
        let mut simulation = Simulation::new(seed, without);
        simulation
            .run()
            .map_err(|failure| format!("seed {seed}: {failure}"))?;
        green += simulation.oracle.green;
    }
    Ok(green)
}

/// One of two halves, for two cores. CI has time for fewer.
fn assert_safe(half: u64) {
    let count = if std::env::var_os("CI").is_some() {
        1_500
    } else {
        5_000
    };
    let seeds = half * count..(half + 1) * count;
    let green = simulate(seeds, Without::Nothing).unwrap_or_else(|failure| panic!("{failure}"));
    assert!(green > 10_000, "only {green} connections were made");
    println!("{green} connections while all was well, none failed");
}

#[test]
fn every_leaf_stays_trusted_through_the_first_half_of_the_schedules() {
    assert_safe(0);
}

#[test]
fn every_leaf_stays_trusted_through_the_second_half_of_the_schedules() {
    assert_safe(1);
}

#[test]
fn removing_either_gate_breaks_trust() {
    for stage in ["Spreading", "Reissuing"] {
        let failure = simulate(0..200, Without::GateOf(stage)).unwrap_err();
        assert!(
            failure.contains("untrusted"),
            "without the gate of {stage}: {failure}"
        );
    }
}

#[test]
fn without_the_roots_check_a_connection_fails_while_all_is_well() {
    let failure = simulate(0..200, Without::RootsCheck).unwrap_err();
    assert!(failure.contains("green at step"), "{failure}");
}

#[test]
fn without_the_list_of_members_a_lost_record_opens_a_gate() {
    let failure = simulate(0..200, Without::Members).unwrap_err();
    assert!(failure.contains("untrusted"), "{failure}");
}
