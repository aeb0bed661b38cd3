//! The controller as a hub. Every replica serves hosts, and the leader grants their turns.

use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::fleet::{HubState, Title, parse_address};
use certwheel_core::pki::{Pair, Request};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::warn;

use super::cache::{Change, ClusterCache};
use super::state::{self, OfHosts};
use crate::cluster::{Cluster, Kind, MetadataOnly, Query, WatchEvent, Watcher};
use crate::engine::{Issuer, System};
use crate::enroll::hub::{Authorities, Hub};

const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Hosts")]
#[group(id = "hosts")]
pub struct Options {
    /// Be a hub, and serve hosts here
    #[arg(long, value_name = "ADDR")]
    pub hub_listen: Option<String>,
    /// Where hosts reach it, for join strings
    #[arg(long, value_parser = parse_address, requires = "hub_listen", value_name = "HOST:PORT")]
    hub_advertise: Option<String>,
}

impl Authorities for ClusterCache {
    fn issuer(&self, authority: &str) -> Result<Arc<dyn Issuer>, Problem> {
        Ok(self.authority(authority)?)
    }

    fn check(&self, authority: &str, request: &Request) -> Result<(), Problem> {
        self.authority(authority)?
            .check_for_host(&self.holder(""), request)
    }
}

pub fn new(cache: &Arc<ClusterCache>) -> Arc<Hub> {
    // So that hosts cannot hold up the leader's requests.
    let cluster: Arc<Cluster> = Arc::new(cache.cluster.with_own_queue());
    let state_store = OfHosts::in_controller(&cluster, &*cache.own_secrets(), None);
    let attendance = state::attendance();
    Arc::new(Hub::new(
        state_store.into(),
        cache.clone(),
        Arc::new(System),
        attendance,
    ))
}

/// Runs until it is dropped. A hub that cannot start keeps nothing else from working.
pub async fn serve(hub: Arc<Hub>, cache: Arc<ClusterCache>, socket: TcpListener) {
    let identity: Pair = until_done(|| hub.identity()).await;
    let mut tasks: JoinSet<()> = JoinSet::new();
    let mut changes = cache.changes.subscribe();
    let own: Arc<Hub> = hub.clone();
    let note = move |news: WatchEvent<'_, MetadataOnly>| {
        if let Some((name, _)) = news.parts() {
            own.note_change(Title::host(name));
        }
    };
    let hosts = Query::metadata(Kind::HOST.everywhere());
    tasks.spawn(Watcher::new(&cache.cluster, hosts, note).start().await);
    match hub.clone().listen(socket, &identity) {
        Ok(serving) => drop(tasks.spawn(serving)),
        Err(problem) => complain(&problem),
    }
    loop {
        let names: Vec<Arc<str>> = match changes.recv().await {
            Ok(Change::Authority(name)) => vec![name],
            Ok(Change::Namespace(_) | Change::ServingRoots) => continue,
            Err(_) => cache.authority_names(),
        };
        while tasks.try_join_next().is_some() {}
        for name in names {
            let hub: Arc<Hub> = hub.clone();
            tasks.spawn(async move { hub.note_offer(&name).await });
        }
    }
}

/// For a new leader.
pub async fn start(hub: &Hub, cache: &ClusterCache) {
    let address: &Option<String> = &cache.options.hub.hub_advertise;
    let describe = |state: &mut HubState| state.address = address.clone();
    until_done(|| hub.start(describe)).await;
}

async fn until_done<T, Work>(attempt: impl Fn() -> Work) -> T
where
    Work: Future<Output = Result<T, Problem>>,
{
    let mut last: Option<Problem> = None;
    loop {
        match attempt().await {
            Ok(outcome) => return outcome,
            Err(problem) if last.as_ref() == Some(&problem) => {}
            Err(problem) => complain(last.insert(problem)),
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

fn complain(Problem { cause, fix, .. }: &Problem) {
    warn!(
        event = "failed",
        stage = "state",
        fix,
        "no host is served: {cause}"
    );
}
