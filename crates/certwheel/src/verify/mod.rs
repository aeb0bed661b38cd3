//! Finding out what is really served, and which roots the server trusts.

pub mod address;
mod ca_bundle;
pub mod discover;
pub mod door;
pub mod exec;
pub mod failure;
pub mod handshake;
pub mod ingress;
pub mod judge;
mod mysql;
mod other_names;
pub mod pods;
mod repeat;
mod round;
pub mod settings;
mod spare;
mod starttls;
pub mod trusts;
mod witness;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Observation, Seen, Served};
use certwheel_core::pki::{Fingerprint, Name};
use certwheel_core::spec::{Hello, Target};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use self::door::Tcp;
use self::failure::{Failure, Wording};
use crate::cluster::Cluster;
use crate::engine::{Expected, Verify};

const AT_ONCE: usize = 32;

/// Makes handshakes with every server behind a target.
pub struct Probe {
    pub target: Target,
    pub cluster: Arc<Cluster>,
    pub wording: Wording,
    /// It looks on a tenant's behalf, and so must not reach a node's own ports.
    pub spares_host_network: bool,
    /// In a pod, whose servers may listen there and not on loopback.
    pub own_address: Option<IpAddr>,
}

/// One port of one machine or pod.
#[derive(Clone)]
pub struct Server {
    /// For messages.
    pub name: String,
    pub door: Tcp,
    pub hello: Hello,
    /// Whether the leaf must have the name that is asked for.
    is_name_binding: bool,
    /// Whether the user chose that name.
    is_name_given: bool,
    most_handshakes: usize,
    excuse: Excuse,
    /// The leaves of this certificate that were served at the last look.
    known_leaves: Vec<Fingerprint>,
}

/// What a server may lack, as long as another in its [`Group`] answers. The strictest is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Excuse {
    None,
    /// `localhost` also means ::1, where many servers do not listen. Clients pass over it too.
    Closed,
    /// It must speak TLS, and may do so with a certificate of its own.
    OtherCertificate,
    /// It is just one of a pod's ports.
    NoTls,
}

/// The addresses of one name, or the ports of one pod.
struct Group {
    name: String,
    servers: Result<Vec<Server>, Problem>,
    /// A pod that is starting or stopping counts only as long as it answers.
    is_required: bool,
    /// Nothing says that it has a server with this certificate.
    may_serve_nothing: bool,
}

/// How it went with one server.
pub enum Reached<T> {
    Answered(T),
    Failed(Problem),
    NoPods,
}

/// What is known of the certificate that should be served.
#[derive(Clone, Copy, Default)]
pub struct Sought<'a> {
    pub names: &'a [String],
    /// Of its chain.
    pub bytes: usize,
}

impl<'a> Sought<'a> {
    fn of(expected: Expected<'a>) -> Self {
        Self {
            names: &expected.stored.names,
            bytes: expected.chain.iter().map(|cert| cert.der().len()).sum(),
        }
    }
}

impl Probe {
    pub fn new(target: Target, cluster: Arc<Cluster>) -> Self {
        Self {
            target,
            cluster,
            wording: Wording::Config,
            spares_host_network: false,
            own_address: None,
        }
    }

    /// Does `work` with each server, by its name. It is an error if they cannot be listed.
    pub async fn visit<T, Work: Future<Output = Result<T, Failure>>>(
        &self,
        sought: Sought<'_>,
        work: impl Fn(Server) -> Work,
    ) -> Result<Vec<(String, Reached<T>)>, Problem> {
        let groups: Vec<Group> = match &self.target {
            Target::Address(endpoint) => {
                vec![address::group(endpoint, self.own_address, sought.names).await]
            }
            Target::Service(service) => pods::behind(self, service, sought.names).await?,
            Target::Pods(pods) => pods::mounting(self, pods, sought.names).await?,
            Target::Exec(_) => return Ok(Vec::new()),
        };
        if groups.is_empty() {
            return Ok(vec![(self.name(), Reached::NoPods)]);
        }
        let visits: Vec<_> = groups
            .into_iter()
            .map(|group| self.visit_group(group, sought, &work))
            .collect();
        let reached: Vec<(String, Reached<T>)> =
            stream::iter(visits).buffered(AT_ONCE).concat().await;
        if reached.is_empty() {
            let problem =
                Problem::new("it has no ready pod", "find out why its pods are not ready");
            return Ok(vec![(self.name(), Reached::Failed(problem))]);
        }
        Ok(reached)
    }

    async fn visit_group<T, Work: Future<Output = Result<T, Failure>>>(
        &self,
        group: Group,
        sought: Sought<'_>,
        work: &impl Fn(Server) -> Work,
    ) -> Vec<(String, Reached<T>)> {
        let servers: Vec<Server> = match group.servers {
            Ok(servers) => servers,
            Err(problem) if group.is_required && !group.may_serve_nothing => {
                return vec![(group.name, Reached::Failed(problem))];
            }
            Err(_) => return Vec::new(),
        };
        let tries = servers.iter().map(|it| spare::sparing(it.clone(), work));
        let outcomes: Vec<Result<T, Failure>> = join_all(tries).await;
        let mut outcomes: Vec<(Server, Result<T, Failure>)> =
            servers.into_iter().zip(outcomes).collect();
        let is_excused = |(server, outcome): &(Server, Result<T, Failure>)| match outcome {
            Ok(_) => false,
            Err(failure) => !group.is_required || server.excuses(failure),
        };
        if group.is_required && !group.may_serve_nothing && outcomes.iter().all(is_excused) {
            outcomes.truncate(1);
        } else {
            outcomes.retain(|outcome| !is_excused(outcome));
        }
        let mut reached: Vec<(String, Reached<T>)> = Vec::new();
        for (server, outcome) in outcomes {
            let outcome: Reached<T> = match outcome {
                Ok(answer) => Reached::Answered(answer),
                Err(failure) => Reached::Failed(
                    failure
                        .explain(&server.door, &server.hello, self.wording, sought.bytes)
                        .await,
                ),
            };
            reached.push((server.name, outcome));
        }
        reached
    }

    /// Of the target as a whole.
    pub fn name(&self) -> String {
        match &self.target {
            Target::Address(endpoint) => endpoint.to_string(),
            Target::Service(service) => pods::service_object(service).to_string(),
            Target::Pods(pods) => format!("the workload of {}", pods::secret_object(pods)),
            Target::Exec(program) => format!("`{program}`"),
        }
    }
}

#[async_trait]
impl Verify for Probe {
    async fn look(&self, expected: Expected<'_>) -> Vec<Observation> {
        let reached = self
            .visit(Sought::of(expected), |server| {
                round::round(server, expected)
            })
            .await
            .unwrap_or_else(|problem| vec![(self.name(), Reached::Failed(problem))]);
        reached.into_iter().map(observation).collect()
    }
}

fn observation((target, reached): (String, Reached<Served>)) -> Observation {
    let seen: Seen = match reached {
        Reached::Answered(served) => Seen::Served(served),
        Reached::Failed(problem) => Seen::NoHandshake(problem),
        Reached::NoPods => Seen::NoPods,
    };
    Observation { target, seen }
}

impl Server {
    /// A server with several certificates picks one by the name that is asked for. So unless the
    /// user chose a name, it is `host` if that is one of `names`, and else the first of them.
    fn new(name: String, address: SocketAddr, hello: &Hello, host: &str, names: &[String]) -> Self {
        let own: Vec<Name> = names
            .iter()
            .filter_map(|name| name.parse().ok())
            .filter(|name| matches!(name, Name::Dns(_)))
            .collect();
        let usual: String = match own.first() {
            Some(first) if !own.iter().any(|name| name.covers(host)) => {
                first.to_string().replace('*', "certwheel")
            }
            _ => host.into(),
        };
        Self {
            name,
            door: Tcp {
                address,
                fallback: None,
            },
            // A leaf with only addresses or URIs is not known by the way that leads to it here.
            is_name_binding: hello.server_name.is_some() || !own.is_empty(),
            is_name_given: hello.server_name.is_some(),
            hello: Hello {
                server_name: hello.server_name.clone().or(Some(usual)),
                ..hello.clone()
            },
            most_handshakes: usize::MAX,
            excuse: Excuse::None,
            known_leaves: Vec::new(),
        }
    }

    /// Whether nothing says that this port has the certificate at all.
    fn is_guess(&self) -> bool {
        matches!(self.excuse, Excuse::NoTls | Excuse::OtherCertificate)
    }

    fn excuses(&self, failure: &Failure) -> bool {
        match self.excuse {
            Excuse::None => false,
            Excuse::Closed => failure.is_closed(),
            Excuse::NoTls => !failure.is_of_tls(),
            Excuse::OtherCertificate => matches!(failure, Failure::Unrelated),
        }
    }
}
