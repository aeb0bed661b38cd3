//! Certificates and in-memory handshakes, for the tests and the benchmark.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use certwheel_core::authority::{Authority, Policy, Root};
use certwheel_core::pki::{Csr, Fingerprint, KeyType, PrivateKey, Request};
use certwheel_core::time::{DAY, Timestamp, TimestampExt};
use rustls::client::Resumption;
use rustls::{
    ClientConfig, ClientConnection, Connection, HandshakeKind, RootCertStore, ServerConfig,
    ServerConnection,
};

pub struct Ca(pub Root);

pub struct Set {
    pub leaf: Vec<u8>,
    pub chain: String,
    pub key: String,
    pub roots: String,
}

fn new_key() -> PrivateKey {
    PrivateKey::generate(KeyType::default()).unwrap()
}

impl Ca {
    pub fn new() -> Self {
        Self(
            Authority::found(
                new_key(),
                Policy::default(),
                Timestamp::now().plus(DAY * -9),
            )
            .unwrap()
            .current,
        )
    }

    pub fn root(&self) -> String {
        self.0.certificate.to_pem()
    }

    pub fn issue(&self) -> Set {
        self.issue_at(Timestamp::now())
    }

    pub fn issue_at(&self, now: Timestamp) -> Set {
        let (names, key) = (vec!["localhost".parse().unwrap()], new_key());
        let request = Request::new(names, DAY);
        let leaf = self
            .0
            .signer()
            .unwrap()
            .sign(&Csr::new(&request, &key).unwrap(), &request, now)
            .unwrap();
        Set {
            leaf: leaf.der().to_vec(),
            chain: leaf.to_pem(),
            key: key.to_pem(),
            roots: self.root(),
        }
    }

    /// Plain rustls, with no resumption.
    pub fn client(&self) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.certificate.der().into()).unwrap();
        let builder = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let mut config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Arc::new(config)
    }
}

impl Set {
    pub fn write_into(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        for (name, text) in [
            ("tls.crt", &self.chain),
            ("tls.key", &self.key),
            ("ca.crt", &self.roots),
        ] {
            fs::write(folder.join(name), text).unwrap();
        }
    }

    /// As the kubelet updates a Secret volume.
    pub fn swap_into(&self, folder: &Path) {
        let (previous, next) = (
            folder.join("..data").canonicalize(),
            format!("..{}", Fingerprint::of(&self.leaf).short()),
        );
        let link = |name: &str, target: &str| {
            symlink(target, folder.join("..tmp"))
                .and_then(|()| fs::rename(folder.join("..tmp"), folder.join(name)))
                .unwrap()
        };
        self.write_into(&folder.join(&next));
        link("..data", &next);
        match previous {
            Ok(previous) => fs::remove_dir_all(previous).unwrap(),
            Err(_) => ["tls.crt", "tls.key", "ca.crt"]
                .iter()
                .for_each(|name| link(name, &format!("..data/{name}"))),
        }
    }
}

/// The leaf that the server showed, and whether a session was resumed.
pub fn handshake(
    client: &Arc<ClientConfig>,
    server: &Arc<ServerConfig>,
) -> Result<(Vec<u8>, HandshakeKind), rustls::Error> {
    let mut client = Connection::from(ClientConnection::new(
        client.clone(),
        "localhost".try_into().unwrap(),
    )?);
    let mut server = Connection::from(ServerConnection::new(server.clone())?);
    while client.wants_write() || server.wants_write() {
        transfer(&mut client, &mut server)?;
        transfer(&mut server, &mut client)?;
    }
    Ok((
        client.peer_certificates().unwrap()[0].to_vec(),
        client.handshake_kind().unwrap(),
    ))
}

fn transfer(from: &mut Connection, to: &mut Connection) -> Result<(), rustls::Error> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).unwrap();
    }
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}
