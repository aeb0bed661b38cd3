//! One CA whose source is changed at any moment, as an Authority's is.

use std::collections::BTreeSet;

use certwheel_core::authority::{Authority, Course, Listing, Root, SourceId, SourceRef, Stage};
use certwheel_core::pki::{Fingerprint, KeyType, PrivateKey, fingerprints};
use certwheel_core::time::{Timestamp, YEAR};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone, Copy, Debug)]
enum Event {
    Name(usize),
    PassGate,
    Abort,
}

const EVENTS: [Event; 5] = [
    Event::Name(0),
    Event::Name(1),
    Event::Name(2),
    Event::PassGate,
    Event::Abort,
];

fn source(index: usize) -> Listing {
    let key = PrivateKey::generate(KeyType::default()).unwrap();
    let root = Root::new(key, YEAR, NOW).unwrap().certificate;
    Listing {
        source: SourceRef {
            id: SourceId::Given(Fingerprint::of(&index.to_be_bytes())),
            settings: "".into(),
        },
        signs: root.clone(),
        issuers: Vec::new(),
        roots: vec![root],
        digest: None,
    }
}

/// The CA, and what its gates have established of the consumers.
#[derive(Clone)]
struct State {
    ca: Authority,
    have_leaves: BTreeSet<Fingerprint>,
    are_spread: BTreeSet<Fingerprint>,
}

impl State {
    fn trusted(&self) -> BTreeSet<Fingerprint> {
        fingerprints(&self.ca.trusted()).into_iter().collect()
    }

    fn after(mut self, event: Event, sources: &[Listing]) -> Self {
        self.ca = match event {
            Event::Name(index) => match self.ca.course(Some(&sources[index]), NOW) {
                Course::Begin => self.ca.begin_with(&sources[index], &[], NOW),
                Course::Update(after) => *after,
                Course::Keep | Course::Refuse(_) | Course::Announce(_) => self.ca,
            },
            Event::PassGate => {
                match self.ca.stage {
                    Stage::Spreading => self.are_spread = self.trusted(),
                    Stage::Reissuing | Stage::Steady => self.have_leaves.clear(),
                }
                self.ca.advance(NOW)
            }
            Event::Abort => self.ca.abort(NOW).unwrap_or(self.ca),
        };
        self.are_spread = &self.are_spread & &self.trusted();
        let signs = self.ca.signing_root().certificate.fingerprint();
        self.have_leaves.insert(signs);
        self
    }
}

/// Gives the number of states that were checked.
fn explore(state: &State, history: &mut Vec<Event>, sources: &[Listing]) -> usize {
    assert!(state.ca.is_whole(), "{history:?}");
    assert!(
        state.have_leaves.is_subset(&state.are_spread),
        "{history:?}"
    );
    if history.len() == 7 {
        return 1;
    }
    let mut count = 1;
    for event in EVENTS {
        history.push(event);
        count += explore(&state.clone().after(event, sources), history, sources);
        history.pop();
    }
    count
}

#[test]
fn every_root_with_leaves_is_trusted_after_any_seven_events() {
    let sources = [0, 1, 2].map(source);
    let first = BTreeSet::from([sources[0].signs.fingerprint()]);
    let start = State {
        ca: Authority::with_root(SourceId::BuiltIn, sources[0].root(), NOW),
        have_leaves: first.clone(),
        are_spread: first,
    };
    assert_eq!(explore(&start, &mut Vec::new(), &sources), 97_656);
}
