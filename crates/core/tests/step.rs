//! What `step` decides next, from a record and facts that are written out.

use certwheel_core::Problem;
use certwheel_core::authority::{Authority, Policy, Root, View};
use certwheel_core::facts::{Facts, Offer, StoreState, Trusted};
use certwheel_core::pki::{
    Csr, Draft, Fingerprint, KeyType, Pair, PrivateKey, Request, fingerprints,
};
use certwheel_core::reason::Reason;
use certwheel_core::record::{Part, Record};
use certwheel_core::spec::{About, Reload, ReloadId, Repeat, Spec};
use certwheel_core::step::{Action, Step, step};
use certwheel_core::time::{DAY, MINUTE, SECOND, Timestamp, TimestampExt};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

struct Case {
    spec: Spec,
    record: Record,
    facts: Facts,
    now: Timestamp,
    ca: Authority,
}

fn key() -> PrivateKey {
    PrivateKey::generate(KeyType::default()).unwrap()
}

/// Of the built-in CA with nothing else in play.
fn offer_of(ca: &Authority, now: Timestamp) -> Offer {
    let view = View {
        sees_guests: true,
        wants_bridge: true,
        ..View::default()
    };
    let root = ca.signing_root();
    ca.stage_offer(Offer::Signer(Box::new(root.signing())), root, view, now)
}

fn broken() -> Problem {
    Problem::new("it is broken", "mend it")
}

impl Case {
    /// A certificate of the built-in CA, which was stored just now.
    fn at_rest() -> Self {
        let names = vec!["web.test".parse().unwrap()];
        let request = Request::new(names, DAY);
        let ca = Authority::found(key(), Policy::default(), START).unwrap();
        let own = key();
        let leaf = ca
            .current
            .signer()
            .unwrap()
            .sign(&Csr::new(&request, &own).unwrap(), &request, START)
            .unwrap();
        let mut facts = Facts::new(START);
        facts.offer = Ok(offer_of(&ca, START));
        facts.stores = vec![Ok(StoreState {
            pair: Some(Pair::assemble(own, &[leaf]).unwrap()),
            bundle: Some(vec![ca.current.certificate.clone()]),
            ca_version: Some(ca.ca_version()),
            ..StoreState::default()
        })];
        let spec = Spec {
            about: About {
                renewable: true,
                ..About::default()
            },
            request: Some(request),
            renewal: Default::default(),
            settle: SECOND,
            has_hooks: false,
            reloads: Vec::new(),
            escalations: Vec::new(),
            has_preflight: false,
            warn_before: None,
            verify_timeout: MINUTE,
            poll: DAY * 2,
            revision: Fingerprint::of(b""),
        };
        let mut case = Self {
            spec,
            record: Record::default(),
            facts,
            now: START,
            ca,
        };
        case.decide();
        // Its empty record counted as lost, which holds the root for longer.
        case.record.holds.clear();
        case.decide();
        case
    }

    /// Takes every note, and gives what follows them.
    fn decide(&mut self) -> Step {
        for _ in 0..10 {
            match step(&self.spec, &self.record, &self.facts, self.now) {
                Step::Note(record) => self.record = *record,
                other => return other,
            }
        }
        panic!("the record never settles");
    }

    fn make_due(&mut self) {
        self.now = START.plus(DAY * 3 / 4);
    }

    fn offer(&mut self, ca: &Authority) {
        self.facts.offer = Ok(offer_of(ca, self.now));
    }

    fn spreading(&self) -> Authority {
        let next = Root::new(key(), Policy::default().lifetime(), self.now).unwrap();
        let old = &self.ca.current;
        let bridge = Draft::bridge(
            &next.certificate,
            0,
            std::slice::from_ref(&old.certificate),
            self.now,
        );
        let bridge = bridge.unwrap().sign(old.key.as_ref().unwrap()).unwrap();
        self.ca.begin(next.with_bridge(&[bridge]), self.now)
    }
}

fn summary(step: &Step) -> String {
    let Step::Act(action, reason) = step else {
        return "wait".into();
    };
    let action = match action {
        Action::AskRenewalInfo(_) => "ask for renewal information".into(),
        Action::Revoke(_) => "revoke".into(),
        Action::CreateAuthority => "create the CA".into(),
        Action::Trust { add, drop, .. } => format!("trust +{} -{}", add.len(), drop.len()),
        Action::PreHook => "hook".into(),
        Action::Issue => "issue".into(),
        Action::Withdraw => "withdraw".into(),
        Action::Publish { publication, .. } => {
            format!("store with {} root(s)", publication.set.bundle.len())
        }
        Action::Preflight => "preflight".into(),
        Action::Reload(_) => "reload".into(),
        Action::Verify { .. } => "verify".into(),
    };
    format!("{action}: {}", reason.code())
}

#[test]
fn each_change_brings_the_one_action_that_comes_first() {
    type Change = fn(&mut Case);
    let table: [(&str, Change, &str); 15] = [
        ("nothing", |_| {}, "wait"),
        ("it is due", Case::make_due, "issue: due"),
        (
            "it has expired",
            |it| it.now = START.plus(DAY * 2),
            "issue: expired",
        ),
        (
            "a renewal is asked for",
            |it| it.record.renewals_asked += 1,
            "issue: requested",
        ),
        (
            "a name is added",
            |it| {
                it.spec
                    .request
                    .as_mut()
                    .unwrap()
                    .names
                    .push("b.test".parse().unwrap())
            },
            "issue: changed",
        ),
        (
            "the store is emptied",
            |it| it.facts.stores = vec![Ok(StoreState::default())],
            "issue: repair",
        ),
        (
            "a hook comes before the issuance",
            |it| {
                it.make_due();
                it.spec.has_hooks = true;
            },
            "hook: due",
        ),
        (
            "no store would take a leaf",
            |it| {
                it.make_due();
                it.facts.stores = vec![Err(broken())];
            },
            "wait",
        ),
        (
            "the source is away",
            |it| {
                it.make_due();
                it.facts.offer = Err(broken());
            },
            "wait",
        ),
        (
            "the issuance is backing off",
            |it| {
                it.make_due();
                it.record.fail(Part::Issuance, broken(), it.now);
            },
            "wait",
        ),
        (
            "a lost CA is not made anew",
            |it| it.facts.offer = Ok(Offer::NoAuthority),
            "wait",
        ),
        (
            "there has never been a CA",
            |it| {
                it.record = Record::default();
                it.facts.stores = vec![Ok(StoreState::default())];
                it.facts.offer = Ok(Offer::NoAuthority);
            },
            "create the CA: bootstrap",
        ),
        (
            "a new root spreads",
            |it| it.offer(&it.spreading()),
            "store with 2 root(s): bundle",
        ),
        (
            "a trust target gets it first",
            |it| {
                let held = fingerprints(std::slice::from_ref(&it.ca.current.certificate));
                it.facts.trust = vec![Ok(Trusted::shared(held))];
                it.offer(&it.spreading());
            },
            "trust +1 -0: bundle",
        ),
        (
            "the first reload is still to run",
            |it| {
                it.record.delivery = None;
                it.spec.reloads.push(Reload {
                    id: ReloadId::of("a"),
                    repeat: Repeat::Never,
                });
            },
            "reload: bootstrap",
        ),
    ];
    for (what, change, expected) in table {
        let mut case = Case::at_rest();
        change(&mut case);
        assert_eq!(summary(&case.decide()), expected, "{what}");
    }
}

#[test]
fn at_rest_it_wakes_for_the_renewal_and_holds_the_root_until_the_leaf_ends() {
    let mut case = Case::at_rest();
    let before = case.record.clone();
    let Step::Wait(wait) = case.decide() else {
        panic!("it acts")
    };
    let stored = case.record.stored.as_ref().unwrap();
    assert_eq!(
        (Some(wait.until), wait.reason),
        (stored.renew_at, Reason::Due)
    );
    let [hold] = &case.record.holds[..] else {
        panic!("not one hold")
    };
    assert_eq!(
        (Some(hold.root), hold.until),
        (stored.root, stored.not_after)
    );
    assert_eq!(case.record, before);
}

#[test]
fn the_new_root_signs_only_in_reissuing_and_the_old_one_stays_held() {
    let mut case = Case::at_rest();
    let old = case.ca.current.certificate.fingerprint();
    case.offer(&case.spreading().advance(START));
    assert!(matches!(
        case.decide(),
        Step::Act(Action::Issue, Reason::NewSigner)
    ));
    assert!(case.record.holds.iter().any(|hold| hold.root == old));
}
