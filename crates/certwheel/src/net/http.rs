//! HTTP requests. Each has a connection of its own, unless a [`Connection`] is kept for many.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Pair};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::http::response::Parts;
use hyper::{Method, Response, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{Body, RequestBuilder, Url, redirect, retry};
use rustls::client::VerifierBuilderError;
use rustls::{ClientConfig, RootCertStore};

use super::error::kind_of;
use super::lookup::Resolver;
use super::proxy::Proxy;
use super::tls::Verifier;
use crate::net;

/// For the connection and its TLS handshake together. A name's addresses get equal shares of it.
const TO_CONNECT: Duration = Duration::from_secs(4);
const MAX_ANSWER: usize = 4 << 20;

#[derive(Default)]
pub struct Client<'a> {
    /// What an `https` server is checked against.
    pub roots: &'a [Cert],
    pub identity: Option<&'a Pair>,
    /// Takes any server, for an answer that is checked by its digest.
    pub is_unverified: bool,
    /// Dialled in place of the URL's host, where that is a name.
    pub address: Option<&'a str>,
    /// For a server beside certwheel, which no proxy variable is meant for.
    pub is_direct: bool,
    pub headers: &'a [(&'a str, &'a str)],
}

impl Client<'_> {
    /// The connection ends when the answer is dropped. A login in `url` is not sent.
    pub async fn send(
        &self,
        method: &Method,
        url: &Uri,
        body: String,
    ) -> io::Result<Response<Body>> {
        let proxy: Option<Proxy> = if self.is_direct {
            None
        } else {
            Proxy::for_url(url).map_err(io::Error::other)?
        };
        let url: Url = without_login(url)?;
        let client: reqwest::Client = self.client_for(&url, proxy.as_ref()).await?;
        let mut request: RequestBuilder = client.request(method.clone(), url).body(body);
        for (name, value) in self.headers {
            request = request.header(*name, *value);
        }
        send(request, proxy.as_ref()).await
    }

    /// The whole answer, within `limit`.
    pub async fn fetch(
        &self,
        method: &Method,
        url: &Uri,
        body: String,
        limit: Duration,
    ) -> io::Result<(Parts, Bytes)> {
        whole(self.send(method, url, body), limit).await
    }

    /// One for each request, since roots and identities rotate, and an idle pool holds memory.
    async fn client_for(&self, url: &Url, proxy: Option<&Proxy>) -> io::Result<reqwest::Client> {
        let tls: ClientConfig = self.config(url).map_err(io::Error::other)?;
        let mut builder: reqwest::ClientBuilder = builder(tls, proxy)?.pool_max_idle_per_host(0);
        if proxy.is_none() {
            let host: &str = url.host_str().unwrap_or_default();
            let dialled: &str = self.address.unwrap_or(host).trim_matches(['[', ']']);
            let port: u16 = url.port_or_known_default().unwrap_or_default();
            let addresses: Vec<SocketAddr> = net::resolve(dialled, port).await?;
            builder = builder.resolve_to_addrs(host, &addresses);
        }
        builder.build().map_err(to_io)
    }

    fn config(&self, url: &Url) -> Result<ClientConfig, Box<dyn std::error::Error + Send + Sync>> {
        // Given none, reqwest would load the system's roots even for plain HTTP.
        if url.scheme() != "https" {
            return Ok(ClientConfig::builder_with_provider(net::provider())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth());
        }
        if self.roots.is_empty() && !self.is_unverified {
            return Err(VerifierBuilderError::NoRootAnchors.into());
        }
        Ok(net::client_config(
            net::provider(),
            Arc::new(Verifier {
                is_unverified: self.is_unverified,
                roots: self.roots.into(),
            }),
            self.identity,
        )?)
    }
}

/// For many calls to one server, which then need no handshake each.
pub struct Connection(reqwest::Client, Option<Proxy>);

impl Connection {
    /// `server` is HOST:PORT.
    pub fn new(tls: ClientConfig, server: &str) -> Result<Self, Problem> {
        let proxy: Option<Proxy> = Proxy::for_url(&parse_url(&format!("https://{server}"))?)?;
        let builder = builder(tls, proxy.as_ref()).map_err(Problem::internal)?;
        let client = builder.pool_max_idle_per_host(1).build();
        Ok(Self(client.map_err(Problem::internal)?, proxy))
    }

    /// The whole answer, within `limit`.
    pub async fn post(
        &self,
        url: &str,
        body: String,
        limit: Duration,
    ) -> io::Result<(Parts, Bytes)> {
        whole(send(self.0.post(url).body(body), self.1.as_ref()), limit).await
    }
}

fn builder(tls: ClientConfig, proxy: Option<&Proxy>) -> io::Result<reqwest::ClientBuilder> {
    let builder: reqwest::ClientBuilder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .dns_resolver(Resolver)
        .no_proxy()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(TO_CONNECT)
        .user_agent("certwheel");
    Ok(match proxy {
        Some(proxy) => builder.proxy(proxy.for_reqwest().map_err(to_io)?),
        None => builder,
    })
}

async fn send(request: RequestBuilder, proxy: Option<&Proxy>) -> io::Result<Response<Body>> {
    match (request.send().await, proxy) {
        (Ok(response), _) => Ok(response.into()),
        (Err(error), Some(proxy)) => Err(proxy.blame(to_io(error))),
        (Err(error), None) => Err(to_io(error)),
    }
}

async fn whole(
    sending: impl Future<Output = io::Result<Response<Body>>>,
    limit: Duration,
) -> io::Result<(Parts, Bytes)> {
    let exchange = async {
        let (head, body) = sending.await?.into_parts();
        let collected = Limited::new(body, MAX_ANSWER).collect().await;
        Ok((head, collected.map_err(io::Error::other)?.to_bytes()))
    };
    net::within(limit, exchange).await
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

/// The `authorization` header for a login in the URL.
pub fn basic_login(url: &Uri) -> Option<String> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let bytes: Vec<u8> = percent_decode_str(login).collect();
    Some(format!("Basic {}", STANDARD.encode(bytes)))
}

/// reqwest would turn a login into a second `authorization` header.
fn without_login(url: &Uri) -> io::Result<Url> {
    let scheme: &str = url.scheme_str().unwrap_or_default();
    let path: &str = url.path_and_query().map_or("/", |path| path.as_str());
    Url::parse(&format!("{scheme}://{}{path}", authority(url))).map_err(io::Error::other)
}

/// Keeps the kind, which callers match on, and drops the URL, whose path may hold a token.
fn to_io(error: reqwest::Error) -> io::Error {
    let kind: io::ErrorKind = if error.is_timeout() {
        io::ErrorKind::TimedOut
    } else {
        kind_of(&error)
    };
    io::Error::new(kind, error.without_url())
}
