//! What is served, against what is stored and what is trusted.

use std::collections::BTreeSet;
use std::io;
use std::sync::Mutex;

use certwheel_core::Problem;
use certwheel_core::pki::Cert;
use certwheel_core::spec::Hello;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::bundles::Caller;
use super::finding::{Fault, Finding, Staleness};
use super::pods::{Pod, Port};
use super::reach::{Reach, served_chain};
use super::secrets::{Leaf, Stored};
use super::{Audit, cure};
use crate::cluster::Object;
use crate::verify::failure::{Failure, Wording};

const AT_ONCE: usize = 32;

struct Look<'a> {
    pod: &'a Pod,
    number: u16,
    port: &'a Port,
    server_name: Option<String>,
    /// What the server turned out to want before the handshake.
    opening: Hello,
}

impl Audit<'_> {
    pub(super) async fn check_served(
        &mut self,
        pods: &[Pod],
        stored: &Stored,
        callers: &[Caller],
        reach: Reach,
    ) {
        let cluster = self.cluster;
        let reach = &Mutex::new(reach);
        let looks = pods.iter().flat_map(|pod| looks(pod, stored, callers));
        let shake = |look| async move {
            let look: Look<'_> = look;
            (
                served_chain(
                    cluster,
                    look.pod,
                    look.number,
                    look.server_name.clone(),
                    reach,
                )
                .await,
                look,
            )
        };
        let mut answers = stream::iter(looks)
            .map(shake)
            .buffer_unordered(AT_ONCE)
            .enumerate();
        let mut reached: BTreeSet<usize> = BTreeSet::new();
        while let Some((done, (chain, mut look))) = answers.next().await {
            (self.progress)("handshakes", done + 1);
            reached.extend(&look.port.callers);
            match chain {
                Ok((hello, chain)) => {
                    look.opening = hello;
                    self.report.counts.handshakes += 1;
                    self.check_age(&look, &chain[0], stored);
                    let asking = look
                        .port
                        .callers
                        .iter()
                        .map(|index| &callers[*index])
                        .filter(|caller| caller.host() == look.server_name);
                    for caller in asking {
                        self.check_trust(&look, caller, &chain, stored);
                    }
                }
                Err(error) => self.report.unseen.extend(unseen(&look, &error)),
            }
        }
        for pod in pods.iter().filter(|pod| pod.ports.is_empty()) {
            let place: &Object = pod.workload.as_ref().unwrap_or(&pod.object);
            self.report.unseen.push(Problem::new(
                format!("{place} gets a TLS Secret and declares no port, so which certificate it uses is not known"),
                "if it serves TLS, declare the port",
            ));
        }
        let idle = callers
            .iter()
            .enumerate()
            .filter(|(index, _)| !reached.contains(index));
        for (caller, (service, _)) in
            idle.filter_map(|(_, caller)| Some((caller, caller.service.as_ref()?)))
        {
            let cause = format!(
                "{} calls {service}, behind which no ready pod was found",
                caller.object
            );
            self.report
                .unseen
                .push(Problem::new(cause, "check that Service and its pods"));
        }
    }

    /// A leaf belongs to a Secret if it has a name in common with the one there.
    fn check_age(&mut self, look: &Look<'_>, served: &Cert, stored: &Stored) {
        let names: Vec<String> = served.names().iter().map(ToString::to_string).collect();
        let is_older = |leaf: &Leaf| {
            let is_related =
                leaf.names.iter().any(|name| names.contains(name)) || leaf.title == served.title();
            is_related && served.not_before() <= leaf.not_before
        };
        let Some((secret, leaf)) = held(look.pod, stored)
            .find(|(_, leaf)| is_older(leaf))
            .filter(|_| holding(look.pod, stored, served).is_none())
        else {
            return;
        };
        let staleness = Staleness {
            server: &format!("port {}", look.number),
            served,
            store: &secret.to_string(),
            stored: leaf.fingerprint,
            stored_since: leaf.not_before,
        };
        let fix = "reload or restart it. If the Secret changed in the last two minutes, the kubelet may still be delivering it";
        let mut finding: Finding =
            staleness.finding(Fault::StalePod, &look.pod.object, fix, self.report.at);
        finding.cure = (!leaf.is_kept).then(|| cure::follow(secret, look.remedy(), ""));
        self.report.findings.push(finding);
    }

    fn check_trust(&mut self, look: &Look<'_>, caller: &Caller, chain: &[Cert], stored: &Stored) {
        let Some(refusal) = caller.refusal(chain, self.report.at) else {
            if let Some(cause) = caller.doubt(chain, self.report.at) {
                self.report.note_unchecked(&look.pod.object, cause);
            }
            return;
        };
        let evidence = format!(
            "{} serves {} on port {}: {refusal}",
            look.pod.object,
            chain[0].fingerprint().short(),
            look.number
        );
        let fix = "put the root of a valid certificate for that Service in the caBundle, and have its pods serve that certificate";
        let secret = holding(look.pod, stored, &chain[0])
            .or_else(|| held(look.pod, stored).next())
            .filter(|(_, leaf)| !leaf.is_kept);
        let cure = secret.map(|(secret, _)| {
            let note = format!(
                "Then annotate {} with certwheel.dev/inject-ca-from={}/{}",
                caller.object, secret.namespace, secret.name
            );
            let note: &str = if caller.has_injector { "" } else { &note };
            cure::follow(secret, look.remedy(), note)
        });
        self.report.findings.push(Finding {
            cure,
            ..Finding::new(Fault::UntrustedByCaBundle, &caller.object, &evidence, fix)
        });
    }
}

impl Look<'_> {
    /// With no Service nothing can be verified, so each change restarts.
    fn remedy(&self) -> Value {
        match &self.port.service {
            Some((name, port)) => {
                let mut target: Value = json!({"service": {"name": name, "port": port}});
                cure::add_opening(&mut target, &self.opening);
                json!({"verify": [target], "escalate": self.pod.restart()})
            }
            None => json!({"reload": self.pod.restart()}),
        }
    }
}

/// A server picks its certificate by the name that is asked for, so each port is asked for one of each.
fn looks<'a>(pod: &'a Pod, stored: &Stored, callers: &[Caller]) -> Vec<Look<'a>> {
    let host = |leaf: &Leaf| {
        leaf.names
            .iter()
            .find(|name| !name.contains([':', '@']))
            .map(|name| name.replace('*', "audit"))
    };
    let for_port = |(number, port): (&u16, &'a Port)| {
        let called: BTreeSet<Option<String>> = port
            .callers
            .iter()
            .map(|index| callers[*index].host())
            .collect();
        let number: u16 = *number;
        let is_called = |leaf: &Leaf| {
            leaf.names
                .iter()
                .any(|name| called.contains(&Some(name.clone())))
        };
        let own: BTreeSet<Option<String>> = held(pod, stored)
            .filter(|(_, leaf)| !is_called(leaf))
            .map(|(_, leaf)| host(leaf))
            .collect();
        (&called | &own).into_iter().map(move |server_name| Look {
            pod,
            number,
            port,
            server_name,
            opening: Hello::default(),
        })
    };
    pod.ports.iter().flat_map(for_port).collect()
}

fn held<'a>(pod: &Pod, stored: &'a Stored) -> impl Iterator<Item = (&'a Object, &'a Leaf)> {
    pod.secrets
        .iter()
        .filter_map(|(secret, _)| stored.get_key_value(secret))
}

fn holding<'a>(pod: &Pod, stored: &'a Stored, served: &Cert) -> Option<(&'a Object, &'a Leaf)> {
    held(pod, stored).find(|(_, leaf)| leaf.fingerprint == served.fingerprint())
}

/// A port that is closed or speaks no TLS is no news, unless the API server calls it.
fn unseen(look: &Look<'_>, failure: &Failure) -> Option<Problem> {
    let error: Option<&io::Error> = match failure {
        Failure::NoConnection(error) => Some(error),
        _ => None,
    };
    let refusal: Option<&Problem> = error.and_then(|error| error.get_ref()?.downcast_ref());
    if let Some(refusal) = refusal {
        let pods: String = format!("pods in namespace {}", look.pod.object.namespace);
        return Some(refusal.clone().at(pods));
    }
    let is_silent: bool = matches!(failure, Failure::Silent)
        || error.is_some_and(|error| error.kind() == io::ErrorKind::TimedOut);
    let mut problem: Problem = failure.problem(Wording::Flags, 0);
    if !failure.is_of_tls() {
        problem.fix = "check that pod".into();
    }
    let place: String = format!(
        "{} gave no handshake on port {}",
        look.pod.object, look.number
    );
    let is_news: bool = is_silent || failure.is_of_tls() || !look.port.callers.is_empty();
    is_news.then(|| problem.at(place))
}
