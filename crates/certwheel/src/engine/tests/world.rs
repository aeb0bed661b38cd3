//! Everything outside the engine, in memory, and processes that are polled by hand.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Policy, SourceId};
use certwheel_core::facts::StoreState;
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, CertSet, Fingerprint, KeyType, PrivateKey, Request};
use certwheel_core::record::Record;
use certwheel_core::spec::{About, Endpoint, Reload, ReloadId, Repeat, Spec, Target};
use certwheel_core::time::{DAY, MINUTE, SECOND, SignedDuration, Timestamp, TimestampExt};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::memory::{InMemory, Kind, Restart};
use super::sources::{Named, Outsiders};
use crate::engine::platform::{Clock, KeyGenerator};
use crate::engine::{
    CaProgress, Certificate, Certificates, Event, Handle, Keys, Limits, Push, Reconciler, Report,
    Scheduler, Source, Until, advance, channel,
};
use crate::state::StateStore;

#[derive(Clone, Default)]
pub struct World(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    /// What sleeps count.
    pub elapsed: SignedDuration,
    /// How far the wall clock has been moved besides.
    pub skew: SignedDuration,
    pub documents: BTreeMap<String, Vec<u8>>,
    /// Written since the test last looked.
    pub changed: Vec<String>,
    pub writes: usize,
    /// How far each write moves the clock.
    pub write_takes: SignedDuration,
    /// The next write with this in it is made, but its answer is lost.
    pub loses_answer_to: Option<&'static str>,
    pub sites: Vec<Site>,
    /// Whether every call to a kind is a point at which a process can be paused or killed.
    pub yields: bool,
    /// Takes the gate of this stage out, by showing it records that give no cause to wait.
    pub blind_during: Option<&'static str>,
    /// Takes the roots check out: no handshake shows what a server trusts.
    pub hides_roots: bool,
    /// Takes the list of members out, so that a lost record leaves no trace.
    pub forgets_members: bool,
    /// A hub keeps its hosts among the documents.
    pub has_hosts: bool,
    /// What the outside issuer does with an order.
    pub on_order: OnOrder,
    /// The only root that the stage of its CA takes, if it has stages.
    pub staged_root: Option<Cert>,
    /// When each order reached it.
    pub orders: Vec<Timestamp>,
    /// Those that it has, with their answers.
    pub pending: BTreeMap<String, Answer>,
    pub outsiders: Outsiders,
}

/// One certificate's store, trust target and application.
#[derive(Clone, Default)]
pub struct Site {
    pub held: StoreState,
    pub supplied: Option<CertSet>,
    pub trusted: Vec<Cert>,
    /// What the application uses, if it runs.
    pub loaded: Option<CertSet>,
    pub on_reload: OnReload,
    pub reads: Reads,
    pub asks_for_clients: bool,
    pub is_reload_pending: bool,
    pub is_store_broken: bool,
    pub is_trust_broken: bool,
    pub reloads: Vec<Timestamp>,
    pub escalations: usize,
    /// When each leaf was first stored, and when it ends.
    pub leaves: Vec<(Timestamp, Timestamp)>,
}

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum OnReload {
    #[default]
    Load,
    /// Reports success, and loads when the test says so.
    Lag,
    /// Reports success, and does nothing.
    Ignore,
    Fail,
    Hang,
}

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum OnOrder {
    #[default]
    Issue,
    Wait,
    Refuse,
    Hang,
}

/// What an application reads again at a reload. At its start it reads both.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Reads {
    #[default]
    Both,
    Leaf,
    Roots,
    Nothing,
}

impl State {
    pub fn now(&self) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0).plus(self.elapsed + self.skew)
    }
}

impl Site {
    pub fn stored(&self) -> Option<CertSet> {
        Some(CertSet {
            pair: self.held.pair.clone()?,
            bundle: self.held.bundle.clone()?,
        })
    }

    pub fn reload(&mut self) {
        let before = self.loaded.clone();
        self.load();
        let (Some(before), Some(loaded)) = (before, &mut self.loaded) else {
            return;
        };
        if matches!(self.reads, Reads::Roots | Reads::Nothing) {
            loaded.pair = before.pair;
        }
        if matches!(self.reads, Reads::Leaf | Reads::Nothing) {
            loaded.bundle = before.bundle;
        }
    }

    pub fn load(&mut self) {
        (self.loaded, self.is_reload_pending) = (self.stored().or(self.loaded.take()), false);
    }
}

impl World {
    pub fn with_sites(count: usize) -> Self {
        let world = Self::default();
        world.state().sites.resize_with(count, Site::default);
        world
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn now(&self) -> Timestamp {
        self.state().now()
    }

    pub fn state_store(&self) -> Arc<StateStore> {
        Arc::new(StateStore::new("memory", Box::new(InMemory(self.clone()))))
    }

    pub fn record(&self, site: usize) -> Record {
        self.at_once(self.state_store().record(&site.to_string()))
            .unwrap()
            .0
    }

    /// Runs a command of the operator's with no other process in between.
    pub fn at_once<T>(&self, work: impl Future<Output = T>) -> T {
        let yields = std::mem::take(&mut self.state().yields);
        let outcome = work.now_or_never().unwrap();
        self.state().yields = yields;
        outcome
    }

    /// As `ca rotate` does for the built-in CA.
    pub fn push(&self, push: Push) -> Option<CaProgress> {
        let (state_store, keys) = (self.state_store(), Keys::default());
        self.at_once(advance(
            &state_store,
            SourceId::BuiltIn,
            &keys,
            &*self.platform(),
            push,
        ))
        .unwrap()
    }

    /// Runs `effect` at one instant, with room for others before and after.
    pub async fn call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> T {
        self.give_way().await;
        let outcome = effect(&mut self.state());
        self.give_way().await;
        outcome
    }

    async fn give_way(&self) {
        let mut is_due = self.state().yields;
        poll_fn(|context| {
            if !std::mem::take(&mut is_due) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    /// From the built-in CA, with one store and nothing else.
    pub fn certificate(&self, state_store: &Arc<StateStore>, site: usize) -> Certificate {
        let names = vec![format!("site-{site}.test").parse().unwrap()];
        let ca = Policy {
            lifetime: None,
            settle: Some(SECOND),
            has_signer: false,
        };
        let spec = Spec {
            about: About {
                name: site.to_string(),
                renewable: true,
                ca,
                ..About::default()
            },
            request: Some(Request::new(names, DAY)),
            renewal: Default::default(),
            settle: SECOND * 2,
            has_hooks: false,
            reloads: Vec::new(),
            escalations: Vec::new(),
            has_preflight: false,
            warn_before: None,
            verify_timeout: SECOND * 30,
            poll: MINUTE,
            revision: Fingerprint::of(b""),
        };
        let mut certificate = Certificate {
            id: site.to_string().into(),
            spec,
            state_store: state_store.clone(),
            source: Source::default(),
            hook: None,
            trust: Vec::new(),
            preflight: None,
            stores: vec![self.kind(site)],
            reloads: Vec::new(),
            escalations: Vec::new(),
            verify: Vec::new(),
            processes: Vec::new(),
            gives_way: false,
            is_one_shot: false,
            reuses_key: false,
        };
        self.name_source(&mut certificate, Named::BuiltIn);
        certificate
    }

    /// With a reload.
    pub fn client(&self, state_store: &Arc<StateStore>, site: usize) -> Certificate {
        let mut certificate = self.certificate(state_store, site);
        certificate.reloads.push(self.kind(site));
        certificate.spec.reloads.push(Reload {
            id: ReloadId::of("reload"),
            repeat: Repeat::Never,
        });
        certificate
    }

    /// With a reload that is repeated, and a verify target.
    pub fn server(&self, state_store: &Arc<StateStore>, site: usize) -> Certificate {
        let mut certificate = self.client(state_store, site);
        certificate.spec.reloads[0].repeat = Repeat::WhileStale;
        certificate.verify.push(self.kind(site));
        certificate
            .spec
            .about
            .verify
            .push(Target::Address(Endpoint {
                host: "site".into(),
                port: 1,
                hello: Default::default(),
            }));
        certificate
    }

    /// Gives it an escalation that always works.
    pub fn add_restart(&self, certificate: &mut Certificate, site: usize) {
        let restart = Restart(self.kind(site));
        certificate.escalations.push(Box::new(restart));
        certificate.spec.escalations = vec![ReloadId::of("restart")];
    }

    pub fn kind(&self, site: usize) -> Box<Kind> {
        Box::new(Kind {
            world: self.clone(),
            site,
        })
    }

    pub fn platform(&self) -> Arc<FakePlatform> {
        Arc::new(FakePlatform {
            world: self.clone(),
            alarms: Mutex::default(),
            is_woken: AtomicBool::new(true),
        })
    }

    pub fn start(&self, certificates: Vec<Certificate>) -> Process {
        self.start_with(Limits::for_host(65_536), |platform, handle| {
            let all = Certificates::new(platform, Arc::new(Deaf), handle);
            all.replace(certificates);
            Arc::new(all)
        })
    }

    pub fn start_with(
        &self,
        limits: Limits,
        reconciler: impl FnOnce(Arc<FakePlatform>, Handle) -> Arc<dyn Reconciler>,
    ) -> Process {
        let clock = self.platform();
        let (handle, inbox) = channel();
        let scheduler = Scheduler::new(
            clock.clone(),
            reconciler(clock.clone(), handle.clone()),
            limits,
        );
        Process {
            engine: scheduler.run(inbox, Until::Stopped).boxed(),
            clock,
            handle,
        }
    }

    /// As `run --once` does.
    pub fn run_once(&self, mut certificate: Certificate) {
        certificate.is_one_shot = true;
        let (clock, (handle, inbox)) = (self.platform(), channel());
        let all = Certificates::new(clock.clone(), Arc::new(Deaf), handle);
        all.replace(vec![certificate]);
        let scheduler = Scheduler::new(clock.clone(), Arc::new(all), Limits::for_host(65_536));
        let mut process = Process {
            engine: scheduler.run(inbox, Until::AtRest).boxed(),
            clock,
            handle: channel().0,
        };
        while process.advance().is_pending() {
            if !process.is_ready() {
                self.state().elapsed = process.alarm().unwrap();
            }
        }
    }

    /// Lets `process` run alone.
    pub fn run(&self, process: &mut Process, duration: SignedDuration) {
        let end = self.state().elapsed + duration;
        loop {
            while process.is_ready() {
                process.poll();
            }
            let alarm = process.alarm().unwrap_or(end);
            self.state().elapsed = alarm.min(end);
            if alarm >= end {
                return;
            }
        }
    }
}

/// Dropping one is a crash.
pub struct Process {
    engine: BoxFuture<'static, ()>,
    clock: Arc<FakePlatform>,
    pub handle: Handle,
}

impl Process {
    pub fn alarm(&self) -> Option<SignedDuration> {
        self.clock.alarms.lock().unwrap().keys().next().copied()
    }

    pub fn is_ready(&self) -> bool {
        self.clock.is_woken.load(Ordering::Relaxed)
            || self
                .alarm()
                .is_some_and(|alarm| alarm <= self.clock.world.state().elapsed)
    }

    pub fn poll(&mut self) {
        assert!(self.advance().is_pending());
    }

    fn advance(&mut self) -> Poll<()> {
        let elapsed = self.clock.world.state().elapsed;
        let due: Vec<_> = self
            .clock
            .alarms
            .lock()
            .unwrap()
            .extract_if(..=elapsed, |_, _| true)
            .collect();
        for waker in due.into_iter().flat_map(|(_, wakers)| wakers) {
            waker.wake();
        }
        self.clock.is_woken.store(false, Ordering::Relaxed);
        let waker = Waker::from(self.clock.clone());
        self.engine.as_mut().poll(&mut Context::from_waker(&waker))
    }
}

pub struct FakePlatform {
    world: World,
    /// Who sleeps until when.
    alarms: Mutex<BTreeMap<SignedDuration, Vec<Waker>>>,
    is_woken: AtomicBool,
}

impl Wake for FakePlatform {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Relaxed);
    }
}

#[async_trait]
impl Clock for FakePlatform {
    fn now(&self) -> Timestamp {
        self.world.now()
    }

    fn instant(&self) -> Instant {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        *START + self.world.state().elapsed.unsigned_abs()
    }

    async fn sleep(&self, duration: SignedDuration) {
        let end = self.world.state().elapsed + duration;
        poll_fn(|context| {
            if self.world.state().elapsed >= end {
                return Poll::Ready(());
            }
            self.alarms
                .lock()
                .unwrap()
                .entry(end)
                .or_default()
                .push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

#[async_trait]
impl KeyGenerator for FakePlatform {
    async fn generate_key(&self, key_type: KeyType) -> Result<PrivateKey, Problem> {
        self.world.call(|_| ()).await;
        PrivateKey::generate(key_type)
    }
}

pub struct Deaf;

impl Report for Deaf {
    fn event(&self, _: &Certificate, _: Event<'_>) {}
    fn certificate(&self, _: &Certificate, _: &Record, _: bool) {}
    fn authority(&self, _: &Arc<str>, _: Option<Result<&CaProgress, &Problem>>) {}
}
