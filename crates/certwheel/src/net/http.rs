//! One HTTP request on a connection of its own.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Pair};
use certwheel_core::time::Timestamp;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{HOST, USER_AGENT};
use hyper::http::response::Parts;
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::net;

const TO_CONNECT: Duration = Duration::from_secs(4);
const MAX_ANSWER: usize = 4 << 20;

#[derive(Default)]
pub struct Client<'a> {
    /// What an `https` server is checked against.
    pub roots: &'a [Cert],
    pub identity: Option<&'a Pair>,
    /// Takes any server, for an answer that is checked by its digest.
    pub is_unverified: bool,
    /// Dialled in place of the URL's host.
    pub address: Option<&'a str>,
    pub headers: &'a [(&'a str, &'a str)],
}

impl Client<'_> {
    pub async fn send(
        &self,
        method: &Method,
        url: &Uri,
        body: String,
    ) -> io::Result<Response<Incoming>> {
        let (host, is_tls) = (
            url.host().unwrap_or_default().trim_matches(['[', ']']),
            url.scheme_str() == Some("https"),
        );
        let port = url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let head = Request::builder()
            .method(method)
            .uri(url.path_and_query().map_or("/", |path| path.as_str()))
            .header(HOST, authority(url))
            .header(USER_AGENT, "certwheel");
        let request = self
            .headers
            .iter()
            .fold(head, |head, (name, value)| head.header(*name, *value));
        let request = request.body(body).map_err(io::Error::other)?;
        let addresses = net::resolve(self.address.unwrap_or(host), port).await?;
        let stream = tokio::time::timeout(TO_CONNECT, TcpStream::connect(&*addresses))
            .await
            .map_err(|_| io::ErrorKind::TimedOut)??;
        stream.set_nodelay(true)?;
        if !is_tls {
            return exchange(stream, request).await;
        }
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        exchange(
            TlsConnector::from(Arc::new(self.config().map_err(io::Error::other)?))
                .connect(name, stream)
                .await?,
            request,
        )
        .await
    }

    /// The whole answer, within `limit`.
    pub async fn fetch(
        &self,
        method: &Method,
        url: &Uri,
        body: String,
        limit: Duration,
    ) -> io::Result<(Parts, Bytes)> {
        let exchange = async {
            let (head, body) = self.send(method, url, body).await?.into_parts();
            Ok((
                head,
                Limited::new(body, MAX_ANSWER)
                    .collect()
                    .await
                    .map_err(io::Error::other)?
                    .to_bytes(),
            ))
        };
        tokio::time::timeout(limit, exchange)
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
    }

    fn config(&self) -> Result<ClientConfig, Box<dyn std::error::Error + Send + Sync>> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.roots.iter().map(|root| root.der().into()));
        let chains = (!self.is_unverified)
            .then(|| {
                WebPkiServerVerifier::builder_with_provider(Arc::new(store), net::provider())
                    .build()
            })
            .transpose()?;
        Ok(net::client_config(
            net::provider(),
            Arc::new(Verifier {
                chains,
                roots: self.roots.into(),
            }),
            self.identity,
        )?)
    }
}

/// For one part of a URL's path or query.
pub fn escape(text: &str) -> String {
    const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, IN_URL).to_string()
}

/// The text is never quoted back, since it may hold a password.
pub fn parse_url(text: &str) -> Result<Uri, Problem> {
    let has_good_port = |url: &Uri| {
        url.port().is_some()
            || url
                .authority()
                .zip(url.host())
                .is_some_and(|(authority, host)| authority.as_str().ends_with(host))
    };
    let is_whole = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
            && has_good_port(url)
    };
    text.trim().parse().ok().filter(is_whole).ok_or_else(|| {
        Problem::new(
            "it is not an HTTP URL",
            "write http://HOST:PORT/PATH, and percent-encode spaces",
        )
    })
}

/// Host and port, without a login.
pub fn authority(url: &Uri) -> &str {
    url.authority()
        .and_then(|authority| authority.as_str().rsplit('@').next())
        .unwrap_or_default()
}

/// The connection ends when the answer is dropped.
async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<String>,
) -> io::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(io::Error::other)
}

/// webpki, and beside it a leaf that is itself among the roots: webpki refuses one with CA:TRUE.
#[derive(Debug)]
struct Verifier {
    chains: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<Cert>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_pinned = |root: &Cert| {
            root.der() == &**leaf
                && (root.not_before()..root.not_after()).contains(&Timestamp::now())
                && root.names().iter().any(|own| own.covers(&name.to_str()))
        };
        let chains = self
            .chains
            .as_ref()
            .filter(|_| !self.roots.iter().any(is_pinned));
        chains.map_or(Ok(ServerCertVerified::assertion()), |chains| {
            chains.verify_server_cert(leaf, issuers, name, ocsp, now)
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            leaf,
            signed,
            &net::provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            leaf,
            signed,
            &net::provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        net::provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
