//! One HTTP request on a connection of its own. The caller sets the deadline.

use std::io;
use std::sync::Arc;

use certwheel_core::pki::{Cert, Pair};
use certwheel_core::time::Timestamp;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{HOST, USER_AGENT};
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::net;

const MAX_ANSWER: usize = 4 << 20;

#[derive(Default)]
pub struct Client<'a> {
    /// What an `https` server is checked against.
    pub roots: &'a [Cert],
    pub identity: Option<&'a Pair>,
    /// Dialled in place of the URL's host.
    pub address: Option<&'a str>,
    pub headers: &'a [(&'a str, &'a str)],
}

impl Client<'_> {
    pub async fn send(&self, method: &Method, url: &Uri, body: String) -> io::Result<Response<Incoming>> {
        let (host, is_tls) =
            (url.host().unwrap_or_default().trim_matches(['[', ']']), url.scheme_str() == Some("https"));
        let port = url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let head = Request::builder()
            .method(method)
            .uri(url.path_and_query().map_or("/", |path| path.as_str()))
            .header(HOST, authority(url))
            .header(USER_AGENT, "certwheel");
        let request = self.headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
        let request = request.body(body).map_err(io::Error::other)?;
        let stream = TcpStream::connect(&*net::resolve(self.address.unwrap_or(host), port).await?).await?;
        stream.set_nodelay(true)?;
        if !is_tls {
            return exchange(stream, request).await;
        }
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        exchange(TlsConnector::from(self.config().map_err(io::Error::other)?).connect(name, stream).await?, request)
            .await
    }

    fn config(&self) -> Result<Arc<ClientConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.roots.iter().map(|root| root.der().into()));
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), net::provider()).build()?;
        let builder = ClientConfig::builder_with_provider(net::provider()).with_safe_default_protocol_versions()?;
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, roots: self.roots.into() }));
        let mut config = match self.identity {
            Some(pair) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified(pair)?))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }
}

pub fn certified(pair: &Pair) -> Result<CertifiedKey, Error> {
    let key =
        net::provider().key_provider.load_private_key(PrivatePkcs8KeyDer::from(pair.key().pkcs8().to_vec()).into())?;
    Ok(CertifiedKey::new(pair.chain().iter().map(|cert| cert.der().to_vec().into()).collect(), key))
}

/// Host and port, without a login.
pub fn authority(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

pub async fn read(body: Incoming) -> io::Result<Bytes> {
    Ok(Limited::new(body, MAX_ANSWER).collect().await.map_err(io::Error::other)?.to_bytes())
}

/// The connection ends when the answer is dropped.
async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<String>,
) -> io::Result<Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(io::Error::other)
}

/// webpki, and beside it a leaf that is itself among the roots: webpki refuses one with CA:TRUE.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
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
        if self.roots.iter().any(is_pinned) {
            return Ok(ServerCertVerified::assertion());
        }
        self.chains.verify_server_cert(leaf, issuers, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
