//! What a drill connects to, and at which address.

use std::net::IpAddr;

use certwheel_core::record::Record;
use certwheel_core::spec::Target;
use certwheel_core::time::Timestamp;

use super::client::Client;
use crate::cli::scope::{Found, Scope};
use crate::verify::Probe;

/// A record does not hold the user's commands, so a drill cannot run them.
pub fn handshake_targets(record: &Record) -> impl Iterator<Item = &Target> {
    let targets = record.about.verify.iter();
    targets.filter(|target| target.hello().is_some())
}

/// One for each target of `records`.
pub async fn clients_for<'a>(
    scope: &'a Scope,
    records: &'a [Found],
    all: &'a [Found],
    deadline: Timestamp,
) -> Vec<Client<'a>> {
    let mut clients: Vec<Client<'_>> = Vec::new();
    for found in records {
        let record: &Record = &found.record;
        for target in handshake_targets(record) {
            let address = record.about.remote.as_ref().and_then(|it| it.address);
            let probe = Probe::new(from_here(address, target), scope.builder.cluster.clone());
            clients.push(Client::new(scope, found, probe, all, deadline).await);
        }
    }
    clients
}

/// A host's loopback is reached at the address that its reports come from.
fn from_here(address: Option<IpAddr>, target: &Target) -> Target {
    let mut target: Target = target.clone();
    if let (Target::Address(endpoint), Some(address)) = (&mut target, address) {
        let is_loopback: bool = endpoint
            .host
            .parse::<IpAddr>()
            .is_ok_and(|it| it.is_loopback());
        if (is_loopback || endpoint.host == "localhost") && !address.is_loopback() {
            endpoint.host = address.to_string();
        }
    }
    target
}

#[cfg(test)]
mod tests {
    use certwheel_core::spec::{Endpoint, Hello};

    use super::*;

    #[test]
    fn only_the_loopback_of_another_machine_is_dialled_elsewhere() {
        let target = |host: &str| {
            Target::Address(Endpoint {
                host: host.into(),
                port: 443,
                hello: Hello::default(),
            })
        };
        for (host, caller, dialled) in [
            ("127.0.0.1", "192.0.2.11", "192.0.2.11"),
            ("::1", "2001:db8::1", "2001:db8::1"),
            ("localhost", "192.0.2.11", "192.0.2.11"),
            ("db1.example.test", "192.0.2.11", "db1.example.test"),
            ("127.0.0.2", "127.0.0.1", "127.0.0.2"),
            ("localhost", "", "localhost"),
        ] {
            assert_eq!(
                from_here(caller.parse().ok(), &target(host)),
                target(dialled)
            );
        }
    }
}
