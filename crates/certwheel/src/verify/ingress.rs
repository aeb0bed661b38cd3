//! Each pod of an ingress controller, asked for each host name.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::{Observation, Served};
use certwheel_core::pki::MAX_NAMES;
use certwheel_core::spec::{Service, Target};

use super::failure::Failure;
use super::round::{is_good, round};
use super::{Probe, Reached, Server, Sought, observation};
use crate::engine::{Expected, Verify};
use crate::settings::{Environment, Needs, VerifySettings};

#[derive(Clone)]
pub struct Settings {
    pub service: Service,
    /// With none, it is asked for one of the certificate's names.
    pub hosts: BTreeSet<String>,
}

impl VerifySettings for Settings {
    fn needs(&self) -> Needs {
        self.target().needs()
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Verify> {
        // The administrator has named this Service, so its pods may be on the host's network.
        let probe = Probe {
            spares_host_network: false,
            ..Probe::of(self.target(), environment)
        };
        Box::new(ByName {
            settings: self,
            probe,
        })
    }

    fn target(&self) -> Target {
        let mut service: Service = self.service.clone();
        service.hello.server_name = self.hosts.first().cloned();
        Target::Service(service)
    }
}

struct ByName {
    settings: Arc<Settings>,
    probe: Probe,
}

/// With the host for which it is not as it should be, if there is one.
type Answer<'a> = (Served, Option<&'a String>);

#[async_trait]
impl Verify for ByName {
    async fn look(&self, expected: Expected<'_>) -> Vec<Observation> {
        let reached = if self.settings.hosts.len() > MAX_NAMES {
            Err(Problem::new(
                "more than the limit of 1,000 hosts use this Secret",
                "give some of them another",
            ))
        } else {
            let work = |server: Server| self.ask(server, expected);
            self.probe.visit(Sought::of(expected), work).await
        };
        let failed = |problem: Problem| vec![(self.probe.name(), Reached::Failed(problem))];
        let name = |(pod, reached): (String, Reached<Answer<'_>>)| match reached {
            Reached::Answered((served, Some(host))) => {
                (format!("{pod} (for {host})"), Reached::Answered(served))
            }
            Reached::Answered((served, None)) => (pod, Reached::Answered(served)),
            Reached::Failed(problem) => (pod, Reached::Failed(problem)),
            Reached::NoPods => (pod, Reached::NoPods),
        };
        let reached = reached.unwrap_or_else(failed).into_iter();
        reached.map(name).map(observation).collect()
    }
}

impl ByName {
    /// The first host gets a whole round, which finds an old process. Each other gets one handshake.
    async fn ask(&self, mut server: Server, expected: Expected<'_>) -> Result<Answer<'_>, Failure> {
        let mut hosts = self.settings.hosts.iter();
        let first_host: Option<&String> = hosts.next();
        let first: Served = round(server.clone(), expected).await?;
        if !is_good(&first, expected) {
            return Ok((first, first_host));
        }
        server.most_handshakes = 1;
        for host in hosts {
            server.hello.server_name = Some(host.clone());
            let served: Served = round(server.clone(), expected).await?;
            if !is_good(&served, expected) {
                return Ok((served, Some(host)));
            }
        }
        // Only the whole round tells what the proof is worth.
        Ok((first, None))
    }
}
