//! Each stage's kind, on a site of the in-memory world.

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::authority::{Root, Staging};
use certwheel_core::facts::{
    Issuing, Observation, Offer, Publication, Reloaded, Seen, Served, StoreState, Trusted, Trusts,
    Written,
};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, CertSet, Fingerprint, RootName, fingerprints};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;

use super::world::{OnOrder, OnReload, Site, World};
use crate::engine::{
    Change, Expected, Issuer, Order, Reload, Reply, Store, Supplier, Supply, Trust, Verify,
};
use crate::state::{DocumentVisitor, Revision, StateBackend, Wanted, is_ca_document};

pub struct InMemory(pub World);

pub struct Kind {
    pub world: World,
    pub site: usize,
}

/// An escalation that always works.
pub struct Restart(pub Box<Kind>);

#[async_trait]
impl StateBackend for InMemory {
    fn place(&self, name: &str) -> String {
        name.into()
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Problem> {
        Ok(self
            .0
            .call(|state| state.documents.get(name).cloned())
            .await)
    }

    async fn swap(
        &self,
        name: &str,
        expected: Option<&Revision>,
        bytes: Option<Vec<u8>>,
    ) -> Result<bool, Problem> {
        let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
        let is_lost = self
            .0
            .state()
            .loses_answer_to
            .take_if(|word| text.contains(*word))
            .is_some();
        let swap = self.0.call(|state| {
            if state
                .documents
                .get(name)
                .map(|bytes| Revision::of(bytes))
                .as_ref()
                != expected
            {
                return false;
            }
            state.documents.remove(name);
            state
                .documents
                .extend(bytes.map(|bytes| (name.to_owned(), bytes)));
            state.changed.extend(state.yields.then(|| name.to_owned()));
            state.writes += 1;
            state.elapsed += state.write_takes;
            true
        });
        Some(swap.await).filter(|_| !is_lost).ok_or_else(broken)
    }

    fn has_members(&self) -> bool {
        !self.0.state().forgets_members
    }

    fn has_hosts(&self) -> bool {
        self.0.state().has_hosts
    }

    fn now(&self) -> Timestamp {
        self.0.now()
    }

    /// One by one, as a folder is read.
    async fn each_document(
        &self,
        is_wanted: Wanted,
        visit: DocumentVisitor<'_>,
    ) -> Result<(), Problem> {
        let names = self.0.call(|state| {
            state
                .documents
                .keys()
                .filter(|name| is_wanted(name))
                .cloned()
                .collect::<Vec<_>>()
        });
        for name in names.await {
            if name.starts_with('.') {
                visit(&name, Ok(Vec::new()));
            } else if let Some(bytes) = self.read(&name).await? {
                visit(&name, Ok(self.as_a_gate_sees(bytes)));
            }
        }
        Ok(())
    }
}

impl InMemory {
    fn as_a_gate_sees(&self, bytes: Vec<u8>) -> Vec<u8> {
        let state = self.0.state();
        let is_in = |stage: &str| {
            let mut cas = state
                .documents
                .iter()
                .filter(|(name, _)| is_ca_document(name));
            cas.any(|(_, ca)| String::from_utf8_lossy(ca).contains(stage))
        };
        if !state.blind_during.is_some_and(is_in) {
            return bytes;
        }
        let mut record: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
        record["claims"] = serde_json::json!([]);
        if record["stored"].is_object() {
            record["stored"]["notAfter"] = serde_json::json!(Timestamp::UNIX_EPOCH);
        }
        record.to_string().into()
    }
}

impl Kind {
    async fn call<T>(&self, effect: impl FnOnce(&mut Site, Timestamp) -> T) -> T {
        let effect = |state: &mut super::world::State| {
            let now = state.now();
            effect(&mut state.sites[self.site], now)
        };
        self.world.call(effect).await
    }
}

fn broken() -> Problem {
    Problem::new("it is broken", "mend it")
}

#[async_trait]
impl Supplier for Kind {
    async fn read(&self, _: &Record, _: Timestamp) -> Result<Supply, Problem> {
        self.call(|site, _| {
            site.supplied
                .clone()
                .map(Supply::Followed)
                .ok_or_else(broken)
        })
        .await
    }
}

pub struct OutsideIssuer(pub World, pub Root);

#[async_trait]
impl Issuer for OutsideIssuer {
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        let id = self.1.certificate.fingerprint();
        let mut issuing = Issuing::new(id, Vec::new());
        if let Some(root) = &self.0.state().staged_root {
            issuing.roots = vec![self.1.certificate.clone()];
            issuing.staging = Some(Box::new(Staging {
                root: root.fingerprint(),
                old_roots: Vec::new(),
                roots: vec![root.fingerprint()],
                is_early: false,
                is_emergency: false,
                forced_at: None,
                seat: None,
                refusal: None,
            }));
        }
        Ok(Offer::Issuer(issuing))
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let leaf = self
            .1
            .signer()
            .unwrap()
            .sign(order.csr, order.request, order.now)?;
        let answer = Answer {
            chain: vec![leaf],
            roots: vec![self.1.certificate.clone()],
        };
        self.0
            .call(|state| {
                state.orders.push(order.now);
                state.pending.insert(order.ticket.into(), answer);
            })
            .await;
        self.collect(order).await
    }

    async fn collect(&self, Order { ticket, .. }: Order<'_>) -> Result<Reply, Problem> {
        let found = self
            .0
            .call(|state| (state.on_order, state.pending.get(ticket).cloned()));
        Ok(match found.await {
            (OnOrder::Refuse, _) | (_, None) => Reply::Refused(broken()),
            (OnOrder::Issue, Some(answer)) => Reply::Issued(answer),
            (OnOrder::Wait, _) => Reply::Pending {
                state: "a person".into(),
                retry_after: Some(certwheel_core::time::SECOND),
            },
            (OnOrder::Hang, _) => std::future::pending().await,
        })
    }

    async fn cancel(&self, ticket: &str) {
        self.0.call(|state| state.pending.remove(ticket)).await;
    }
}

#[async_trait]
impl Trust for Kind {
    async fn observe(&self) -> Result<Trusted, Problem> {
        Ok(self
            .call(|site, _| Trusted::shared(fingerprints(&site.trusted)))
            .await)
    }

    async fn change(&self, add: &[Cert], drop: &[Fingerprint]) -> Result<Written, Problem> {
        self.call(|site, _| {
            if site.is_trust_broken {
                return Err(broken());
            }
            site.trusted
                .retain(|root| !drop.contains(&root.fingerprint()) && !add.contains(root));
            site.trusted.extend_from_slice(add);
            Ok(Written::Yes)
        })
        .await
    }
}

#[async_trait]
impl Store for Kind {
    async fn observe(&self) -> Result<StoreState, Problem> {
        Ok(self.call(|site, _| site.held.clone()).await)
    }

    async fn publish(&self, publication: &Publication, revision: &str) -> Result<Written, Problem> {
        let set = &publication.set;
        self.call(|site, now| {
            if site.is_store_broken {
                return Err(broken());
            } else if site.held.revision != revision {
                return Ok(Written::Conflict);
            } else if site
                .held
                .pair
                .as_ref()
                .is_none_or(|pair| pair.leaf() != set.pair.leaf())
            {
                site.leaves.push((now, set.pair.leaf().not_after()));
            }
            let revision = format!("{revision}+");
            site.held = StoreState {
                pair: Some(set.pair.clone()),
                bundle: Some(set.bundle.clone()),
                ca_version: publication.ca_version.clone(),
                spares: publication.spares.clone(),
                revision,
                ..StoreState::default()
            };
            Ok(Written::Yes)
        })
        .await
    }
}

#[async_trait]
impl Reload for Kind {
    async fn reload(&self, _: Change<'_>) -> Result<Reloaded, Problem> {
        let outcome = self.call(|site, now| {
            site.reloads.push(now);
            match site.on_reload {
                OnReload::Hang => return None,
                _ if site.loaded.is_none() => return Some(Ok(Reloaded::Absent(broken()))),
                OnReload::Fail => return Some(Err(broken())),
                OnReload::Load => site.reload(),
                OnReload::Lag => site.is_reload_pending = true,
                OnReload::Ignore => {}
            }
            Some(Ok(Reloaded::Done))
        });
        match outcome.await {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }
}

#[async_trait]
impl Reload for Restart {
    async fn reload(&self, _: Change<'_>) -> Result<Reloaded, Problem> {
        let restart = |site: &mut Site, _| {
            site.escalations += 1;
            site.load();
        };
        self.0.call(restart).await;
        Ok(Reloaded::Done)
    }
}

#[async_trait]
impl Verify for Kind {
    async fn look(&self, expected: Expected<'_>) -> Vec<Observation> {
        let shows_roots = !self.world.state().hides_roots;
        let serve = |site: &mut Site, _| {
            let set = site.loaded.as_ref()?;
            Some(Served {
                leaf: set.pair.leaf().fingerprint(),
                not_after: set.pair.leaf().not_after(),
                rejection: None,
                is_stored_unfit: false,
                is_chain_behind: false,
                is_after_stored: false,
                is_limited: false,
                other_name: None,
                trusts: (site.asks_for_clients && shows_roots).then(|| trusts(set, expected)),
            })
        };
        let served = self.call(serve).await;
        vec![Observation {
            target: "site".into(),
            seen: served.map_or_else(|| Seen::NoHandshake(broken()), Seen::Served),
        }]
    }
}

fn trusts(loaded: &CertSet, expected: Expected<'_>) -> Trusts {
    let known: Vec<RootName> = loaded.bundle.iter().map(RootName::of).collect();
    let stored = expected.roots.unwrap_or_default().iter().map(RootName::of);
    let (has, lacks) = stored.partition(|root| known.contains(root));
    let mut retired = expected.former_roots.to_vec();
    retired.retain(|root| known.contains(root));
    Trusts {
        has,
        lacks,
        retired,
        is_unsure: expected.roots.is_none(),
        was_cut_short: expected.roots.is_none(),
        names_built_in_root: true,
    }
}
