//! The same schedules with each consumer on a host of its own, behind the real hub and the real link.
//! The hub is killed in the middle of calls, and hosts are cut off, put to sleep and cloned.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::authority::Policy;
use certwheel_core::fleet::{self, Host, HubState, Invitation, Machine, Title};
use certwheel_core::health::health;
use certwheel_core::pki::{Fingerprint, Request};
use certwheel_core::time::{DAY, SECOND, TimestampExt};
use certwheel_core::{Problem, ProblemKind};

use super::{Presence, Role, Simulation, Without};
use crate::engine::Serves;
use crate::engine::tests::memory::InMemory;
use crate::engine::tests::world::{Deaf, Process, World};
use crate::engine::{
    Certificate, Certificates, Coordinator, Issuer, Key, Limits, Platform, Reconciler, Requeue,
    Slot, Source, Staged, Urgency,
};
use crate::enroll::hub::{Authorities, Hub, Peer};
use crate::enroll::link::{Line, Link};
use crate::enroll::protocol::{Answer, Caller, Knock, Question, SIGN};
use crate::state::attendance::Attendance;
use crate::state::{Revision, StateBackend, StateStore, record_document};

/// The place of the hub among the replicas' sites.
pub const HUB: usize = usize::MAX;
const CERTIFICATE: &str = "tls";

#[derive(Clone, Default)]
pub struct Fleet(Arc<Mutex<Network>>);

#[derive(Default)]
struct Network {
    hub: Option<Arc<Hub>>,
    /// Of the calls that are under way.
    callers: Vec<Waker>,
    hosts: Vec<Wiring>,
    has_clone: bool,
    joins: usize,
}

#[derive(Clone)]
struct Wiring {
    name: String,
    key: Fingerprint,
    machine: Machine,
    cut: Cut,
}

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Nothing,
    Calls,
    /// The hub acts on a call, and the host never learns.
    Answers,
}

struct Wire {
    fleet: Fleet,
    site: usize,
}

/// A host's own state, among the world's documents.
struct Apart(InMemory, usize);

/// Stands in for the call that waits.
struct Reporting {
    certificates: Certificates,
    link: Arc<Link>,
    world: World,
}

struct Upkeep {
    hub: Arc<Hub>,
    staged: Arc<Staged>,
}

impl Fleet {
    fn network(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap()
    }

    pub fn lose_hub(&self) {
        let mut network = self.network();
        network.hub = None;
        network.callers.drain(..).for_each(Waker::wake);
    }
}

impl Wiring {
    fn peer(&self) -> Peer {
        Peer {
            key: self.key,
            address: [127, 0, 0, 1].into(),
        }
    }

    fn sign(&self, mut question: Question) -> Question {
        question.caller = Some(Caller {
            host: self.name.clone(),
            certificate: CERTIFICATE.into(),
            machine: self.machine,
        });
        question
    }
}

#[async_trait]
impl Line for Wire {
    async fn call(&self, route: &str, question: Question, _: Duration) -> Result<Answer, Problem> {
        let away = || Problem::new("it is away", "wait").of_kind(ProblemKind::Unavailable);
        let own: Wiring = self.fleet.network().hosts[self.site].clone();
        let hub = self.fleet.network().hub.clone();
        let hub: Arc<Hub> = hub.filter(|_| own.cut != Cut::Calls).ok_or_else(away)?;
        let mut work = pin!(async {
            match route {
                SIGN => hub.sign(own.peer(), own.sign(question)).await,
                _ => hub.report(own.peer(), own.sign(question)).await,
            }
        });
        let outcome = poll_fn(|context| {
            let mut network = self.fleet.network();
            if !network.hub.iter().any(|it| Arc::ptr_eq(it, &hub)) {
                return Poll::Ready(None);
            }
            network.callers.push(context.waker().clone());
            drop(network);
            work.as_mut().poll(context).map(Some)
        });
        let outcome = outcome.await.filter(|_| own.cut != Cut::Answers);
        outcome.ok_or_else(away)?.map_err(|(_, problem)| problem)
    }

    fn is_to_hub(&self) -> bool {
        true
    }
}

fn apart(site: usize, document: &str) -> String {
    format!("{site}/{document}")
}

#[async_trait]
impl StateBackend for Apart {
    fn place(&self, name: &str) -> String {
        name.into()
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        self.0.read(&apart(self.1, name)).await
    }

    async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        self.0.swap(&apart(self.1, name), expected, bytes).await
    }

    fn has_members(&self) -> bool {
        true
    }
}

#[async_trait]
impl Reconciler for Reporting {
    async fn reconcile(&self, key: &Key, slot: &Slot) -> Option<Requeue> {
        let Key::Certificate(_) = key else {
            return None;
        };
        self.link.report_now().await.ok();
        let mut next: Requeue = self.certificates.reconcile(key, slot).await?;
        self.link.finish().await.ok();
        next.at = next.at.min(self.world.now().plus(SECOND * 4));
        Some(next)
    }
}

impl Authorities for Staged {
    fn issuer(&self, _: &str) -> Result<Arc<dyn Issuer>, Problem> {
        let mut own = Self::new(self.state_store.clone(), self.platform.clone());
        own.serves = self.serves;
        own.wants_bridge = false;
        Ok(Arc::new(own))
    }

    fn check(&self, _: &str, _: &Request) -> Result<(), Problem> {
        Ok(())
    }
}

#[async_trait]
impl Reconciler for Upkeep {
    async fn reconcile(&self, _: &Key, _: &Slot) -> Option<Requeue> {
        self.staged.lead(Clone::clone, |_| false).await.unwrap();
        self.hub.grant_turns().await.unwrap();
        let next = self.staged.platform.now().plus(SECOND * 4);
        Some(Requeue::at(next, Urgency::CHANGED))
    }
}

/// With the built-in CA, on the world's documents.
pub fn start_hub(world: &World, platform: Arc<dyn Platform>) -> (Arc<Hub>, Arc<Staged>) {
    world.state().has_hosts = true;
    let mut staged = Staged::new(world.state_store(), platform.clone());
    staged.serves = Serves::Authority {
        is_unchecked: false,
    };
    let staged: Arc<Staged> = Arc::new(staged);
    let state_store: Arc<StateStore> = staged.state_store.clone();
    let hub = Hub::new(state_store, staged.clone(), platform, Attendance::default());
    let describe = |state: &mut HubState| state.policy.settle = Some(SECOND);
    world.at_once(hub.start(describe)).unwrap();
    world
        .at_once(staged.create_authority(Policy::default()))
        .unwrap();
    (Arc::new(hub), staged)
}

/// The secret is the key's digest, in words.
pub fn join(world: &World, hub: &Hub, name: &str, peer: Peer) {
    let secret: String = peer.key.to_string();
    let invitation = Invitation {
        digest: Fingerprint::of(secret.as_bytes()),
        name: name.into(),
        authority: String::new(),
        names: vec!["*.test".into()],
        max_lifetime: DAY,
        count: 1,
        expires: world.now().plus(DAY),
        taken: Vec::new(),
    };
    world
        .at_once(world.state_store().add_invitation(&invitation))
        .unwrap();
    let name: String = name.into();
    assert!(
        world
            .at_once(hub.join(peer, Knock { secret, name }))
            .is_ok()
    );
}

impl Simulation {
    fn with_fleet(seed: u64, without: Without) -> Self {
        let mut simulation = Self::new(seed, without);
        simulation.fleet = Some(Fleet::default());
        simulation.replicas.push(super::Replica {
            site: HUB,
            process: None,
            paused_until: Default::default(),
        });
        simulation.start(simulation.replicas.len() - 1);
        (0..3).for_each(|site| simulation.join_anew(site));
        simulation
    }

    fn fleet(&self) -> Fleet {
        self.fleet.clone().unwrap()
    }

    fn join_anew(&mut self, site: usize) {
        let fleet: Fleet = self.fleet();
        let mut network = fleet.network();
        network.joins += 1;
        let key = Fingerprint::of(&network.joins.to_be_bytes());
        let wiring = Wiring {
            name: format!("site-{site}"),
            key,
            machine: Machine {
                disk: key,
                boot: key,
            },
            cut: Cut::Nothing,
        };
        // So that it is later than any earlier join.
        self.world.state().elapsed += SECOND * 60;
        join(
            &self.world,
            network.hub.as_ref().unwrap(),
            &wiring.name,
            wiring.peer(),
        );
        match network.hosts.get_mut(site) {
            Some(before) => *before = wiring,
            None => network.hosts.push(wiring),
        }
    }

    pub(super) fn start_hub_process(&self) -> Process {
        let fleet: Fleet = self.fleet();
        fleet.lose_hub();
        self.world
            .start_with(Limits::for_host(65_536), |platform, handle| {
                let (hub, staged) = start_hub(&self.world, platform);
                fleet.network().hub = Some(hub.clone());
                handle.wake(Key::Authority("memory".into()));
                Arc::new(Upkeep { hub, staged })
            })
    }

    pub(super) fn start_host(&self, site: usize, mut certificate: Certificate) -> Process {
        let fleet: Fleet = self.fleet();
        let link: Arc<Link> = Arc::new(Link::new(Wire { fleet, site }));
        let backend = Apart(InMemory(self.world.clone()), site);
        certificate.id = CERTIFICATE.into();
        certificate.state_store = Arc::new(StateStore::new("host", Box::new(backend)));
        certificate.spec.about.source = fleet::SOURCE.into();
        if matches!(self.consumers[site].0, Role::Server(_)) {
            certificate.spec.about.turns = Some("servers".into());
        }
        certificate.source = Source {
            issuer: Some(link.clone()),
            coordinator: Some(link.clone()),
            ..Source::default()
        };
        self.world
            .start_with(Limits::for_host(65_536), |platform, handle| {
                let certificates = Certificates::new(platform, Arc::new(Deaf), handle);
                certificates.replace(vec![certificate]);
                let world: World = self.world.clone();
                Arc::new(Reporting {
                    certificates,
                    link,
                    world,
                })
            })
    }

    /// In place of the troubles that reach into a record.
    pub(super) fn make_trouble_in_fleet(&mut self, site: usize) {
        let (world, fleet) = (self.world.clone(), self.fleet());
        let title = Title::host(&fleet.network().hosts[site].name);
        let is_twin: bool = fleet.network().has_clone && site > 0;
        match self.rng.usize(..10) {
            0 => {
                let id: String = title.consumer_id(CERTIFICATE);
                world
                    .at_once(world.state_store().request_renewal(&id, false))
                    .ok();
            }
            1 if site > 0 && !is_twin && self.consumers[site].1 == Presence::Here => {
                self.leave(site);
                let forget =
                    |host: &mut Option<Host>| Ok(host.as_mut().map(|it| it.shut_out(world.now())));
                world
                    .at_once(world.state_store().update_host(&title, forget))
                    .unwrap();
            }
            2 => drop(
                world
                    .state()
                    .documents
                    .remove(&apart(site, &record_document(CERTIFICATE))),
            ),
            3 => {
                fleet.network().hosts[site].machine.boot =
                    Fingerprint::of(&self.rng.u64(..).to_be_bytes())
            }
            4..=6 => self.clone_host(),
            _ => {
                let cut: Option<Cut> = self.rng.choice([Cut::Nothing, Cut::Calls, Cut::Answers]);
                fleet.network().hosts[site].cut = cut.unwrap();
            }
        }
    }

    /// The third site becomes a copy of the second. Nothing is promised it before the hub has heard it.
    fn clone_host(&mut self) {
        let (world, fleet) = (self.world.clone(), self.fleet());
        let hub: Option<Arc<Hub>> = fleet.network().hub.clone();
        let presences = (self.consumers[1].1, self.consumers[2].1);
        let has_leaf: bool = world.state().sites[1].held.pair.is_some();
        let (Some(hub), (Presence::Here, Presence::NotYet), true) = (hub, presences, has_leaf)
        else {
            return;
        };
        let mut wiring: Wiring = fleet.network().hosts[1].clone();
        wiring.cut = Cut::Nothing;
        if self.without != Without::CloneCheck {
            wiring.machine.disk = Fingerprint::of(b"a copy");
        }
        let first_call = hub.report(wiring.peer(), wiring.sign(Question::default()));
        if world.at_once(first_call).is_err() {
            return;
        }
        let mut state = world.state();
        let original = state.documents.iter().filter_map(|(name, bytes)| {
            Some((apart(2, name.strip_prefix(&apart(1, ""))?), bytes.clone()))
        });
        let copies: Vec<(String, Vec<u8>)> = original.collect();
        state.documents.extend(copies);
        state.sites[2] = state.sites[1].clone();
        drop(state);
        self.consumers[2] = self.consumers[1];
        fleet.network().hosts[2] = wiring;
        fleet.network().has_clone = true;
        self.start_all();
    }

    /// The hub waits for the second of two machines only until its leaf ends.
    pub(super) fn excuse_expired_twins(&mut self) {
        if !self.fleet.iter().any(|fleet| fleet.network().has_clone) {
            return;
        }
        for site in 1..3 {
            let end = self.world.state().sites[site]
                .held
                .pair
                .as_ref()
                .map(|it| it.leaf().not_after());
            if end.is_some_and(|end| end <= self.latest.max(self.world.now())) {
                self.consumers[site].1 = Presence::Waived;
            }
        }
    }

    /// Mends the network, and has each twin join under a name of its own.
    pub(super) fn mend_fleet(&mut self) {
        let fleet: Fleet = self.fleet();
        for host in &mut fleet.network().hosts {
            host.cut = Cut::Nothing;
        }
        if fleet.network().has_clone {
            (1..3).for_each(|site| self.join_anew(site));
        }
    }

    /// As `status` on the hub, but with no allowance for a host that is silent.
    pub(super) fn is_hub_green(&self, present: &[usize]) -> bool {
        let (world, fleet) = (&self.world, self.fleet());
        present.iter().all(|site| {
            let id: String =
                Title::host(&fleet.network().hosts[*site].name).consumer_id(CERTIFICATE);
            let found = world.at_once(world.state_store().record(&id));
            found.is_ok_and(|(record, _)| health(&record, world.now()).is_well())
        })
    }
}

/// Gives the number of connections that were made while all was well, and of the clones.
fn simulate(seeds: Range<u64>, without: Without) -> Result<(usize, usize), String> {
    let (mut green, mut clones) = (0, 0);
    for seed in seeds {
        let mut simulation = Simulation::with_fleet(seed, without);
        simulation
            .run()
            .map_err(|failure| format!("seed {seed}: {failure}"))?;
        green += simulation.oracle.green;
        clones += usize::from(simulation.fleet().network().has_clone);
    }
    Ok((green, clones))
}

#[test]
fn every_leaf_stays_trusted_among_hosts_that_are_cut_off_asleep_and_cloned() {
    let count = if std::env::var_os("CI").is_some() {
        300
    } else {
        3_000
    };
    let (green, clones) = simulate(0..count, Without::Nothing).unwrap_or_else(|it| panic!("{it}"));
    assert!(
        green > 1_000 && clones > 20,
        "{green} connections, {clones} clones"
    );
    println!("{green} connections while all was well, none failed; {clones} clones");
}

#[test]
fn a_clone_that_is_not_noticed_breaks_trust() {
    let failure = simulate(0..1_000, Without::CloneCheck).unwrap_err();
    assert!(
        failure.contains("untrusted") || failure.contains("green at step"),
        "{failure}"
    );
}
