//! A connection to a URL's host, direct or through a proxy, for a client that is not reqwest.

use std::io;
use std::time::Duration;

use hyper::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn};

use super::error::kind_of;
use super::proxy::Proxy;
use super::{resolve, system_roots, verified_by};

/// The addresses of one family share it, so that a dead one hides no live one.
const TO_CONNECT: Duration = Duration::from_secs(8);

/// It has TLS only to an `https` proxy.
pub type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

pub async fn dial(url: Uri, proxy: Option<Proxy>) -> io::Result<Stream> {
    let outcome: Result<Stream, BoxError> = connect(url, proxy.as_ref()).await;
    let error = |error: BoxError| io::Error::new(kind_of(&*error), error);
    outcome.map_err(error).map_err(|error| match &proxy {
        Some(proxy) => proxy.blame(error),
        None => error,
    })
}

async fn connect(url: Uri, proxy: Option<&Proxy>) -> Result<Stream, BoxError> {
    let lookup = |name: Name| async move { resolve(name.as_str(), 0).await.map(Vec::into_iter) };
    let mut tcp = HttpConnector::new_with_resolver(service_fn(lookup));
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(TO_CONNECT));
    let Some(proxy) = proxy else {
        return Ok(Stream::Http(tcp.oneshot(url).await?));
    };
    let address: Uri = proxy.0.uri().clone();
    if proxy.is_socks() {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.0.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Stream::Http(socks.oneshot(url).await?));
    }
    let to_proxy = HttpsConnectorBuilder::new()
        .with_tls_config(verified_by(&system_roots())?)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    let mut tunnel = Tunnel::new(address, to_proxy);
    if let Some(login) = proxy.0.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    Ok(tunnel.oneshot(url).await?)
}
