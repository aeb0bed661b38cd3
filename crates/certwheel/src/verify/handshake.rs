//! One fresh handshake, to see what a server presents and what it asks for.
//!
//! The chain is taken as soon as the server has proved that it holds the leaf's key. So it is
//! seen even if the server then demands a client certificate, and whoever signed it.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::pki::{Cert, Pair};
use certwheel_core::spec::Hello;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, ClientConfig, NamedGroup};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::io::InspectReader;

use super::door::{Connection, Door, Stream};
use super::failure::{Failure, tls_error};
use super::starttls::{self, Upgrade};
use super::witness::{CaNames, Witness};
use crate::net;

pub const TIMEOUT: Duration = Duration::from_secs(5);
/// For taking leave, when all is known already.
const TO_PART: Duration = Duration::from_secs(1);
/// Enough to tell a protocol by its greeting.
const GREETING_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub hello: &'a Hello,
    /// Only a key of this family is taken from the server.
    pub key_kind: Option<&'a str>,
    /// Presented if the server asks for a client certificate.
    pub identity: Option<&'a Pair>,
    /// It covers the connection too.
    pub limit: Duration,
}

#[derive(Clone, PartialEq)]
pub struct Shown {
    /// Never empty.
    pub chain: Vec<Cert>,
    /// `None` if the server asked for no client certificate.
    pub asked: Option<CaNames>,
    pub answer: Answer,
    /// In TLS 1.2 a server that asks for a client certificate ends the handshake if it gets no good one.
    pub is_finished: bool,
}

/// What the server made of the client certificate that was presented.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    /// It raised no objection, or got no certificate.
    Nothing,
    Alert(AlertDescription),
    /// It was too slow, or the connection broke.
    Unheard,
}

/// How far an attempt came, which is known even if it is cut off.
#[derive(Default)]
struct Progress {
    /// The server's first bytes.
    heard: Vec<u8>,
    is_finished: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(hello: &'a Hello) -> Self {
        Self {
            hello,
            key_kind: None,
            identity: None,
            limit: TIMEOUT,
        }
    }

    pub async fn make(self, door: &dyn Door) -> Result<Shown, Failure> {
        let identity = self.identity.map(net::certified).transpose();
        let identity = identity.map_err(|error| Failure::Other(io::Error::other(error)))?;
        let witness: Arc<Witness> = Arc::new(Witness::new(self.key_kind, identity));
        let mut progress = Progress::default();
        let ending: Result<(), Failure> =
            timeout(self.limit, self.talk(door, &witness, &mut progress))
                .await
                .unwrap_or(Err(Failure::Silent));
        let is_silent: bool = matches!(ending, Err(Failure::Silent));
        let may_be_refusal: bool = witness.asked().is_some() && !is_silent;
        match (witness.proven_chain(), ending) {
            (Some(_), _) if !progress.is_finished && !may_be_refusal => Err(Failure::Unfinished),
            (Some(chain), ending) => Ok(Shown {
                chain: chain.clone(),
                asked: witness.asked().cloned(),
                answer: match ending {
                    _ if self.identity.is_none() => Answer::Nothing,
                    Ok(()) => Answer::Nothing,
                    Err(Failure::Alert(alert)) => Answer::Alert(alert),
                    Err(_) => Answer::Unheard,
                },
                is_finished: progress.is_finished,
            }),
            (None, Err(Failure::OtherProtocol(_))) => Err(Failure::OtherProtocol(progress.heard)),
            (None, Err(failure)) => Err(failure),
            (None, Ok(())) => Err(Failure::Other(io::Error::other("it showed no certificate"))),
        }
    }

    async fn talk(
        self,
        door: &dyn Door,
        witness: &Arc<Witness>,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let Connection { stream, ends } = door.open().await.map_err(Failure::NoConnection)?;
        let mut stream = InspectReader::new(stream, |bytes: &[u8]| {
            let room: usize = GREETING_BYTES - progress.heard.len();
            progress.heard.extend(bytes.iter().take(room));
        });
        if self.hello.proxy_protocol {
            let header: String = starttls::proxy_header(ends);
            stream.write_all(header.as_bytes()).await?;
        }
        if let Some(protocol) = self.hello.starttls {
            match starttls::upgrade(&mut stream, protocol).await? {
                Upgrade::Agreed => {}
                Upgrade::Declined => return Err(Failure::Declined),
                Upgrade::Misunderstood => return Err(Failure::OtherProtocol(Vec::new())),
            }
        }
        let mut config: ClientConfig = net::client_config(quick_provider(), witness.clone(), None)
            .map_err(io::Error::other)?;
        config.client_auth_cert_resolver = witness.clone();
        // An address is not sent, so it stands for no name.
        let no_name: ServerName<'static> = IpAddr::from(Ipv4Addr::UNSPECIFIED).into();
        let name: Option<String> = self.hello.server_name.clone();
        let name: ServerName<'static> = name
            .and_then(|name| name.try_into().ok())
            .unwrap_or(no_name);
        let connector: TlsConnector = Arc::new(config).into();
        let mut tls = connector.connect(name, stream).await?;
        progress.is_finished = true;
        let awaits_verdict: bool = self.identity.is_some() && witness.asked().is_some();
        let parting = self.part(&mut tls, awaits_verdict);
        if awaits_verdict {
            return Ok(parting.await?);
        }
        timeout(TO_PART, parting).await.ok();
        Ok(())
    }

    /// In TLS 1.3 a server judges the client's certificate after the handshake. To a client that
    /// has closed its side, it answers with an alert or with the end of the stream.
    async fn part(self, tls: &mut impl Stream, awaits_verdict: bool) -> io::Result<()> {
        if let Some(protocol) = self.hello.starttls
            && let Err(error) = starttls::take_leave(tls, protocol).await
            && tls_error(&error).is_some()
        {
            return Err(error);
        }
        // A server that has refused may be gone already, and its alert can still be read.
        tls.shutdown().await.ok();
        if !awaits_verdict {
            return Ok(());
        }
        match tls.read_u8().await {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(()),
        }
    }
}

/// Offers P-384 last. A server takes the first group that it knows, and that one costs each side
/// several times as much as the rest of a handshake.
fn quick_provider() -> Arc<CryptoProvider> {
    let mut provider: CryptoProvider = Arc::unwrap_or_clone(net::provider());
    provider
        .kx_groups
        .sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    Arc::new(provider)
}
