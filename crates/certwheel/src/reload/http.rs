//! Reload `http`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::pki::Cert;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, HOST, USER_AGENT};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::engine::{Change, Reload};
use crate::os::net;

#[derive(Clone, Debug, PartialEq)]
pub struct Http {
    pub url: Uri,
    pub method: Method,
    pub timeout: Duration,
}

/// The text is never quoted back, since it may hold a password.
pub fn parse_url(text: &str) -> Result<Uri, Problem> {
    let has_good_port = |url: &Uri| {
        url.port().is_some()
            || url.authority().zip(url.host()).is_some_and(|(authority, host)| authority.as_str().ends_with(host))
    };
    let is_whole = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
            && has_good_port(url)
    };
    text.trim()
        .parse()
        .ok()
        .filter(is_whole)
        .ok_or_else(|| Problem::new("it is not an HTTP URL", "write http://HOST:PORT/PATH, and percent-encode spaces"))
}

#[async_trait]
impl Reload for Http {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        // The path and query are left out too: webhook URLs carry their token there.
        let call = format!("{} to {}", self.method, self.authority());
        let timed_out = |_| Err(io::Error::other("no answer in time"));
        match tokio::time::timeout(self.timeout, self.call(change.bundle)).await.unwrap_or_else(timed_out) {
            Ok(status) if status.is_success() => Ok(Reloaded::Done),
            Ok(status) => Err(Problem::new(
                format!("{call} was answered with {status}"),
                "check the `url` and `method`; only 2xx counts, and redirects are not followed",
            )),
            Err(error) => {
                let problem = Problem::new(
                    format!("{call} failed: {}", net::describe(&error)),
                    "check that the application listens there",
                );
                if error.kind() == io::ErrorKind::ConnectionRefused {
                    Ok(Reloaded::Absent(problem))
                } else {
                    Err(problem)
                }
            }
        }
    }
}

impl Http {
    async fn call(&self, bundle: &[Cert]) -> io::Result<StatusCode> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_tls = self.url.scheme_str() == Some("https");
        let port = self.url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let stream = TcpStream::connect(&*net::resolve(host, port).await?).await?;
        if !is_tls {
            return self.exchange(stream).await;
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(net::system_roots().iter().chain(bundle).map(|root| root.der().into()));
        let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), net::provider())
            .build()
            .map_err(io::Error::other)?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.exchange(TlsConnector::from(net::client_config(verifier)?).connect(name, stream).await?).await
    }

    async fn exchange(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<StatusCode> {
        let path = self.url.path_and_query().map_or("/", |path| path.as_str());
        let mut request = Request::builder()
            .method(&self.method)
            .uri(path)
            .header(HOST, self.authority())
            .header(USER_AGENT, "certwheel")
            .header(CONTENT_LENGTH, 0);
        if let Some((login, _)) = self.url.authority().and_then(|authority| authority.as_str().rsplit_once('@')) {
            let login: Vec<u8> = percent_encoding::percent_decode_str(login).collect();
            request = request.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(login)));
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        let mut response = std::pin::pin!(sender.send_request(request.body(String::new()).map_err(io::Error::other)?));
        let response = tokio::select! {
            response = &mut response => response,
            _ = connection => response.await,
        };
        Ok(response.map_err(io::Error::other)?.status())
    }

    fn authority(&self) -> &str {
        self.url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
    }
}
