//! Verifying clients. They use plain rustls and none of certwheel's code.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use certwheel_oracle::Oracle;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{CERTWHEEL, Ran, Site, wait_for};

type Failure = Box<dyn std::error::Error>;

/// It reads its files for each connection.
#[derive(Clone)]
pub struct Client {
    address: String,
    roots: PathBuf,
    /// Chain and key in one file.
    identity: Option<PathBuf>,
    is_postgres: bool,
    server_name: String,
    request: Vec<u8>,
    /// How a good answer begins.
    expected: &'static [u8],
    /// Leaves the other tests some of the two cores.
    pause: Duration,
    /// The `certwheel status` that the oracle holds this client's calls against.
    status: Option<Arc<Mutex<Command>>>,
}

impl Client {
    pub fn new(site: &Site, roots: &str) -> Self {
        Self {
            address: site.address(),
            roots: site.path(roots),
            identity: None,
            is_postgres: false,
            server_name: "localhost".into(),
            request: b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".into(),
            expected: b"HTTP/1.1 200",
            pause: Duration::from_millis(3),
            status: None,
        }
        .judged_by(site, &[])
    }

    /// `flags` say which certificates `status` is about.
    pub fn judged_by(self, site: &Site, flags: &[&str]) -> Self {
        let mut status = site.command(CERTWHEEL);
        status.arg("status").args(flags);
        Self {
            status: Some(Arc::new(Mutex::new(status))),
            ..self
        }
    }

    /// Creates an object as the cluster's administrator.
    pub fn for_api(address: &str, keys: &Path, path: &str, body: &str) -> Self {
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: api\r\nConnection: close\r\nContent-Type: application/json"
        );
        Self {
            address: address.into(),
            roots: keys.join("ca.crt"),
            identity: Some(keys.join("admin.pem")),
            is_postgres: false,
            server_name: "kubernetes.default.svc".into(),
            request: format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into(),
            expected: b"HTTP/1.1 201",
            pause: Duration::from_millis(40),
            status: None,
        }
    }

    pub fn to(self, address: &str, server_name: &str) -> Self {
        Self {
            address: address.into(),
            server_name: server_name.into(),
            pause: Duration::from_millis(30),
            status: None,
            ..self
        }
    }

    /// As [`Self::to`], for a server that `status` is about.
    pub fn by_name(self, address: &str, server_name: &str) -> Self {
        Self {
            address: address.into(),
            server_name: server_name.into(),
            ..self
        }
    }

    pub fn expecting(self, expected: &'static [u8]) -> Self {
        Self { expected, ..self }
    }

    pub fn with_identity(self, combined: PathBuf) -> Self {
        Self {
            identity: Some(combined),
            ..self
        }
    }

    pub fn for_postgres(self) -> Self {
        Self {
            is_postgres: true,
            request: b"\0\0\0\x17\0\x03\0\0user\0postgres\0\0".into(),
            expected: b"R\0\0\0\x08\0\0\0\0",
            ..self
        }
    }

    /// One whole request. Returns the server's leaf.
    pub fn call(&self) -> Result<Vec<u8>, Failure> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_file_iter(&self.roots)?.flatten());
        let builder = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let builder = builder
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match self.identity.as_ref().map(std::fs::read).transpose()? {
            Some(pem) => builder.with_client_auth_cert(
                CertificateDer::pem_slice_iter(&pem).flatten().collect(),
                PrivateKeyDer::from_pem_slice(&pem)?,
            )?,
            None => builder.with_no_client_auth(),
        };
        let mut socket = TcpStream::connect(&self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        if self.is_postgres {
            socket.write_all(&[0, 0, 0, 8, 4, 210, 22, 47])?;
            socket.read_exact(&mut [0])?;
        }
        let mut stream = StreamOwned::new(
            ClientConnection::new(config.into(), self.server_name.clone().try_into()?)?,
            socket,
        );
        let mut answer = vec![0; self.expected.len()];
        stream.write_all(&self.request)?;
        stream.read_exact(&mut answer)?;
        if answer != self.expected {
            stream.read_to_end(&mut answer).ok();
            return Err(String::from_utf8_lossy(&answer).into());
        }
        Ok(stream.conn.peer_certificates().ok_or("no certificate")?[0].to_vec())
    }

    pub fn keep_calling(&self) -> Traffic {
        let shared = Arc::new((Mutex::new(Tally::default()), AtomicBool::new(false)));
        let worker = |_| {
            let (client, shared) = (self.clone(), shared.clone());
            std::thread::spawn(move || {
                while !shared.1.load(Ordering::Relaxed) {
                    let outcome = client.call().map_err(|failure| failure.to_string());
                    shared.0.lock().unwrap().add(outcome);
                    std::thread::sleep(client.pause);
                }
            })
        };
        let traffic = Traffic {
            workers: (0..2).map(worker).chain(self.consult(&shared)).collect(),
            shared: shared.clone(),
        };
        traffic.wait_for_more(10);
        traffic
    }

    fn consult(&self, shared: &Arc<(Mutex<Tally>, AtomicBool)>) -> Option<JoinHandle<()>> {
        let (status, client, shared) = (self.status.clone()?, self.clone(), shared.clone());
        Some(std::thread::spawn(move || {
            let mut oracle = Oracle::default();
            while !shared.1.load(Ordering::Relaxed) {
                oracle.observe(
                    || Ran::of(&mut status.lock().unwrap()).code == Some(0),
                    || client.call().map(drop).map_err(|it| it.to_string()),
                );
                shared.0.lock().unwrap().oracle = oracle.clone();
                std::thread::sleep(client.pause * 20);
            }
        }))
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub made: usize,
    pub failures: Vec<String>,
    pub leaves: BTreeSet<Vec<u8>>,
    pub oracle: Oracle,
}

impl Tally {
    fn add(&mut self, outcome: Result<Vec<u8>, String>) {
        self.made += 1;
        match outcome {
            Ok(leaf) => drop(self.leaves.insert(leaf)),
            Err(failure) => self.failures.push(failure),
        }
    }
}

pub struct Traffic {
    workers: Vec<JoinHandle<()>>,
    shared: Arc<(Mutex<Tally>, AtomicBool)>,
}

impl Traffic {
    pub fn tally(&self) -> Tally {
        self.shared.0.lock().unwrap().clone()
    }

    pub fn wait_for_more(&self, count: usize) {
        let goal = self.tally().made + count;
        wait_for("handshakes", || self.tally().made >= goal);
    }

    #[track_caller]
    pub fn wait_to_see(&self, leaf: &certwheel_core::pki::Cert) {
        wait_for("the leaf to be served", || {
            self.tally().leaves.contains(leaf.der())
        });
    }

    #[track_caller]
    pub fn assert_none_failed(&self, at_least: usize) {
        self.wait_for_more(10);
        // How many fit into a test depends on the machine.
        wait_for("enough handshakes", || self.tally().made >= at_least);
        let Tally {
            made,
            failures,
            oracle,
            ..
        } = self.tally();
        assert_eq!(oracle.violations, [""; 0], "all was said to be well");
        assert!(
            failures.is_empty(),
            "{} of {made} handshakes failed, first: {}",
            failures.len(),
            // An HTTP answer has its cause at the end, and a CI may keep only the first lines.
            failures[0].replace(['\r', '\n'], " ")
        );
        assert!(made >= at_least, "only {made} handshakes were made");
        println!(
            "{made} handshakes, none failed; {} more while all was well",
            oracle.green
        );
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.1.store(true, Ordering::Relaxed);
        self.workers
            .drain(..)
            .for_each(|worker| drop(worker.join()));
    }
}

impl Site {
    /// Renews `count` times, and sees each new leaf served.
    pub fn rotate_under(&self, traffic: &Traffic, count: usize) {
        for _ in 0..count {
            self.certwheel("renew --wait").ok().says("(verified)");
            traffic.wait_to_see(&self.leaf().unwrap());
            traffic.wait_for_more(10);
        }
        assert_eq!(traffic.tally().leaves.len(), count + 1);
    }
}
