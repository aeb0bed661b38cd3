//! One fresh handshake, to see which chain a server presents.
//!
//! The chain is taken as soon as the server has proved that it holds the leaf's key. So it is
//! seen even if the server then demands a client certificate, and whoever signed it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use certwheel_core::pki::Cert;
use certwheel_core::spec::Starttls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::os::net;

pub const TIMEOUT: Duration = Duration::from_secs(5);
const POSTGRES_SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// The chain is never empty. With a `key_kind`, only a key of that family is offered.
pub async fn served_chain(
    address: SocketAddr,
    server_name: Option<&str>,
    starttls: Option<Starttls>,
    key_kind: Option<&str>,
) -> io::Result<Vec<Cert>> {
    let connect = async {
        TcpStream::connect(address)
            .await
            .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
    };
    chain_over(connect, address.ip(), server_name, starttls, key_kind).await
}

/// The time limit covers `connect` too.
pub async fn chain_over<S: AsyncRead + AsyncWrite + Unpin>(
    connect: impl Future<Output = io::Result<S>>,
    address: IpAddr,
    server_name: Option<&str>,
    starttls: Option<Starttls>,
    key_kind: Option<&str>,
) -> io::Result<Vec<Cert>> {
    let algorithms = net::provider().signature_verification_algorithms;
    let mut schemes = algorithms.supported_schemes();
    schemes.retain(|scheme| {
        key_kind.is_none_or(|kind| {
            scheme
                .as_str()
                .is_some_and(|name| name.to_lowercase().starts_with(family(kind)))
        })
    });
    let witness = Arc::new(Witness {
        algorithms,
        schemes,
        chain: OnceLock::new(),
        is_proven: OnceLock::new(),
    });
    let name = server_name
        .and_then(|name| ServerName::try_from(name.to_owned()).ok())
        .unwrap_or(address.into());
    let connect = async {
        let mut stream = connect.await?;
        if starttls == Some(Starttls::Postgres) {
            stream.write_all(&POSTGRES_SSL_REQUEST).await?;
            if stream.read_u8().await? != b'S' {
                return Err(io::Error::other("it declines TLS"));
            }
        }
        TlsConnector::from(net::client_config(witness.clone(), None).map_err(io::Error::other)?)
            .connect(name, stream)
            .await?
            .shutdown()
            .await
    };
    let outcome = tokio::time::timeout(TIMEOUT, connect)
        .await
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    match witness.is_proven.get().and(witness.chain.get()) {
        Some(chain) => Ok(chain.clone()),
        None => Err(outcome
            .err()
            .unwrap_or_else(|| io::Error::other("it showed no certificate"))),
    }
}

/// `rsa`, `ecdsa` or `ed25519`.
pub fn family(key_kind: &str) -> &str {
    key_kind.split('-').next().unwrap_or_default()
}

#[derive(Debug)]
struct Witness {
    algorithms: WebPkiSupportedAlgorithms,
    schemes: Vec<SignatureScheme>,
    chain: OnceLock<Vec<Cert>>,
    is_proven: OnceLock<()>,
}

impl Witness {
    /// By the bare key, because webpki refuses to parse the version 1 certificates that OpenSSL makes.
    fn leaf_key(&self) -> SubjectPublicKeyInfoDer<'static> {
        self.chain
            .get()
            .and_then(|chain| chain.first())
            .map(Cert::public_key_der)
            .unwrap_or_default()
            .into()
    }

    fn note(
        &self,
        verdict: Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        verdict.inspect(|_| *self.is_proven.get_or_init(|| ()))
    }
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = Cert::from_der(leaf).map_err(|_| CertificateError::BadEncoding)?;
        self.chain.get_or_init(|| {
            std::iter::once(leaf)
                .chain(issuers.iter().filter_map(|der| Cert::from_der(der).ok()))
                .collect()
        });
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.leaf_key();
        let key = webpki::RawPublicKeyEntity::try_from(&key)
            .map_err(|_| CertificateError::BadEncoding)?;
        let mut candidates = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms);
        let is_valid = candidates.any(|algorithm| {
            key.verify_signature(*algorithm, message, signed.signature())
                .is_ok()
        });
        self.note(
            is_valid
                .then(HandshakeSignatureValid::assertion)
                .ok_or(CertificateError::BadSignature.into()),
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.note(verify_tls13_signature_with_raw_key(
            message,
            &self.leaf_key(),
            signed,
            &self.algorithms,
        ))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}
