//! The drill's client. As a real one, it reads the stored roots and its own certificate just
//! before it connects.

use std::cell::Cell;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Fingerprint, Pair, RootName};
use certwheel_core::record::{Record, Stored};
use certwheel_core::spec::Place;
use certwheel_core::time::Timestamp;
use tokio::sync::OnceCell;

use crate::cli::ca::Ca;
use crate::cli::patience::through_outages;
use crate::cli::scope::{Found, Scope};
use crate::cli::stores::{self, Content};
use crate::state::StateStore;
use crate::verify::failure::Failure;
use crate::verify::handshake::{Answer, Attempt, Shown};
use crate::verify::judge::{self, First};
use crate::verify::{Probe, Reached, Server, Sought, trusts};

/// For one target.
pub struct Client<'a> {
    pub record: &'a Record,
    pub probe: Probe,
    found: &'a Found,
    scope: &'a Scope,
    /// Where a host's CA is.
    ca: OnceCell<Arc<StateStore>>,
    deadline: Timestamp,
    /// Where the certificate is that it presents when a server asks for one.
    identity: Option<Place>,
    /// The bridge can hide a missing root for a whole rotation, so every other round goes without.
    uses_bridge: Cell<bool>,
}

/// One handshake.
pub struct Call {
    pub server: String,
    pub leaf: Option<Fingerprint>,
    pub failure: Option<String>,
    /// The server asked for a client certificate, and none was at hand.
    pub lacked_identity: bool,
}

/// What the client holds for one round.
#[derive(Clone, Copy)]
struct Holdings<'a> {
    stored: Option<&'a Stored>,
    /// Empty for the system's.
    roots: &'a [Cert],
    identity: Option<&'a Pair>,
    /// Of the built-in CA, whose chains are a leaf and perhaps the bridge.
    drops_bridge: bool,
}

impl<'a> Client<'a> {
    /// `all` are the certificates among which it looks for one of its own.
    pub async fn new(
        scope: &'a Scope,
        found: &'a Found,
        probe: Probe,
        all: &[Found],
        deadline: Timestamp,
    ) -> Self {
        let record: &Record = &found.record;
        Self {
            found,
            ca: OnceCell::new(),
            identity: choose_identity(scope, record, &probe, all).await,
            uses_bridge: Cell::new(false),
            record,
            probe,
            scope,
            deadline,
        }
    }

    /// One handshake with each server. While the API server is away, neither a Secret's roots nor
    /// a Service's pods are known, and none is made.
    pub async fn round(&self) -> Vec<Call> {
        through_outages(self.deadline, async || self.try_round().await)
            .await
            .unwrap_or_else(|problem| vec![Call::failed(self.probe.name(), problem.to_string())])
    }

    /// A host's files are out of reach. Its CA has the roots, and its report says which it has stored.
    async fn roots_of_host(&self) -> Result<Vec<Cert>, Problem> {
        let record: Record = self.found.reread().await?;
        let read = async || {
            let remote = record.about.remote.as_ref();
            let Some(remote) = remote.filter(|remote| !remote.authority.is_empty()) else {
                return Ok(self.found.state_store.clone());
            };
            let cluster = self.scope.builder.cluster.clone();
            let ca = Ca::Authority(cluster, remote.authority.as_str().into());
            ca.state_store().await
        };
        let state_store: &Arc<StateStore> = self.ca.get_or_try_init(read).await?;
        state_store.refresh().await?;
        let found = state_store.authority().await?;
        let mut roots: Vec<Cert> = found.map(|(ca, _)| ca.trusted()).unwrap_or_default();
        let stored: &[Fingerprint] = record.stored.as_ref().map_or(&[], |it| &it.bundle);
        roots.retain(|root| stored.contains(&root.fingerprint()));
        Ok(roots)
    }

    async fn try_round(&self) -> Result<Vec<Call>, Problem> {
        let stored: Option<&Stored> = self.record.stored.as_ref();
        let uses_bridge: bool = !self.uses_bridge.replace(!self.uses_bridge.get());
        let drops_bridge: bool = self.record.authority.is_some() && !uses_bridge;
        let roots: Vec<Cert> = match self.record.about.stores.first() {
            _ if self.record.about.remote.is_some() => self.roots_of_host().await?,
            Some(place) if stored.is_none_or(|stored| !stored.bundle.is_empty()) => {
                stores::read(&self.scope.builder.cluster, place, Content::Roots).await?
            }
            _ => Vec::new(),
        };
        let identity: Option<Pair> = match &self.identity {
            Some(place) => Some(stores::read_pair(&self.scope.builder.cluster, place).await?),
            None => None,
        };
        let identity: Option<Pair> = match identity {
            Some(pair) if drops_bridge => Some(pair.with_issuers(&[])),
            whole => whole,
        };
        let holdings = Holdings {
            stored,
            roots: &roots,
            identity: identity.as_ref(),
            drops_bridge,
        };
        let sought = Sought {
            names: stored.map_or(&[], |stored| &stored.names),
            bytes: 0,
        };
        let reached = self.probe.visit(sought, |server| call(server, holdings));
        let call = |(server, reached): (String, Reached<Call>)| match reached {
            Reached::Answered(call) => call,
            Reached::Failed(problem) => Call::failed(server, problem.cause),
            Reached::NoPods => Call::failed(server, "it has no pod".into()),
        };
        Ok(reached.await?.into_iter().map(call).collect())
    }
}

impl Call {
    fn failed(server: String, cause: String) -> Self {
        Self {
            server,
            leaf: None,
            failure: Some(cause),
            lacked_identity: false,
        }
    }
}

/// One under the same root: a client's if there is one, and else the server's own.
async fn choose_identity(
    scope: &Scope,
    server: &Record,
    probe: &Probe,
    all: &[Found],
) -> Option<Place> {
    if !server.roots.foreign.is_empty() || probe.target.hello()?.skips_roots {
        return None;
    }
    let roots: &[Fingerprint] = &server.stored.as_ref()?.bundle;
    let is_related = |record: &&Record| {
        let root: Option<Fingerprint> = record.stored.as_ref().and_then(|stored| stored.root);
        let is_in_reach: bool = !record.about.is_sidecar() && record.about.remote.is_none();
        is_in_reach && root.is_some_and(|root| roots.contains(&root))
    };
    let clients = all
        .iter()
        .map(|found| &found.record)
        .filter(|record| record.about.verify.is_empty());
    let places = clients
        .chain([server])
        .filter(is_related)
        .filter_map(|record| record.about.stores.first());
    for place in places {
        let pair: Result<Pair, Problem> = stores::read_pair(&scope.builder.cluster, place).await;
        if pair.is_ok_and(|pair| pair.leaf().usages().client) {
            return Some(place.clone());
        }
    }
    None
}

async fn call(server: Server, holdings: Holdings<'_>) -> Result<Call, Failure> {
    let attempt = Attempt {
        identity: holdings.identity,
        ..Attempt::new(&server.hello)
    };
    let (shown, other_check): (Shown, Result<(), Problem>) = match holdings.stored {
        Some(stored) => {
            let first: First<'_> = judge::first_handshake(&server, attempt, stored).await?;
            let other_check: Result<(), Problem> = first.check_preferred(&server, holdings.roots);
            (first.shown, other_check)
        }
        None => (attempt.make(&server.door).await?, Ok(())),
    };
    let chain: &[Cert] = if holdings.drops_bridge {
        &shown.chain[..1]
    } else {
        &shown.chain
    };
    let check: Result<(), Problem> = judge::check(&server, chain, holdings.roots);
    let failure: Option<String> = match check.and(other_check) {
        Err(problem) => Some(format!("its certificate was refused: {}", problem.cause)),
        Ok(()) => client_refusal(&server, &shown, holdings.identity).await?,
    };
    let manner: &str = if holdings.drops_bridge {
        " (without the bridge)"
    } else {
        ""
    };
    Ok(Call {
        leaf: Some(shown.chain[0].fingerprint()),
        failure: failure.map(|cause| cause + manner),
        lacked_identity: shown.asked.is_some() && holdings.identity.is_none(),
        server: server.name,
    })
}

async fn client_refusal(
    server: &Server,
    shown: &Shown,
    identity: Option<&Pair>,
) -> Result<Option<String>, Failure> {
    let (Some(names), Some(identity)) = (&shown.asked, identity) else {
        return Ok(None);
    };
    if let Answer::Alert(alert) = shown.answer {
        return Ok(Some(format!(
            "it refused the client's certificate: {alert:?}"
        )));
    }
    if !shown.is_finished {
        return Ok(Some("it hung up on the client's certificate".into()));
    }
    // nginx sends no alert, and refuses the request instead. Its list of CAs tells beforehand.
    let issuers: Vec<RootName> = identity.chain().iter().map(RootName::of_issuer).collect();
    if names.is_empty() || issuers.iter().any(|it| names.contains(&it.subject)) {
        return Ok(None);
    }
    let is_trusted: bool = !trusts::find(server, names, &issuers, &[])
        .await?
        .has
        .is_empty();
    Ok((!is_trusted).then(|| "it does not trust the root of the client's certificate".into()))
}
