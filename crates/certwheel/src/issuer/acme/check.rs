//! Looking at a challenge as the CA will. An error says what was asked where, and what came back.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use certwheel_core::pki::Fingerprint;
use certwheel_core::text::printable;
use hickory_proto::op::Message;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use hyper::body::Bytes;
use hyper::header::LOCATION;
use hyper::http::response::Parts;
use hyper::{StatusCode, Uri};
use reqwest::Url;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::dns::{self, Resolver};
use super::settings::Settings;
use super::solver::{ALPN, Challenge, Method};
use crate::net;
use crate::net::http::Client;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 10;

pub async fn check(settings: &Settings, challenge: &Challenge) -> Result<(), String> {
    match settings.solver.method {
        Method::Http => over_http(settings, challenge).await,
        Method::TlsAlpn => over_tls(settings.resolver, challenge).await,
        Method::Dns => in_dns(settings.resolver, challenge).await,
    }
}

/// The first address of each family. The CA goes on to IPv4 only if IPv6 gives no answer.
async fn addresses(resolver: Resolver, host: &str) -> Result<Vec<IpAddr>, String> {
    let mut all: Vec<IpAddr> = resolver.addresses(host).await.map_err(|it| it.cause)?;
    all.dedup_by_key(|address| address.is_ipv4());
    Ok(all)
}

/// A page is never quoted, since a redirect may lead anywhere.
async fn over_http(settings: &Settings, challenge: &Challenge) -> Result<(), String> {
    let host: String = match challenge.name.contains(':') {
        true => format!("[{}]", challenge.name),
        false => challenge.name.clone(),
    };
    let first: String = format!("http://{host}{}", challenge.path());
    let mut url: Url = Url::parse(&first).map_err(|_| format!("{first} is no URL"))?;
    for _ in 0..=MAX_REDIRECTS {
        let (address, head, body) = get(settings.resolver, &url).await?;
        let asked: String = format!("{} at {address}", shown(&url, challenge));
        let location = head.headers.get(LOCATION).and_then(|it| it.to_str().ok());
        match location.filter(|_| head.status.is_redirection()) {
            Some(location) => {
                let is_followed = |next: &Url| {
                    matches!(
                        (next.scheme(), next.port_or_known_default()),
                        ("http" | "https", Some(80 | 443))
                    )
                };
                let next: Option<Url> = url.join(location).ok().filter(is_followed);
                url = next
                    .ok_or_else(|| format!("{asked} redirects to another port than 80 or 443"))?;
                // A tenant must not get the controller to fetch a path of its own choice.
                if settings.is_on_authority
                    && (url.path() != challenge.path() || url.query().is_some())
                {
                    return Err(format!("{asked} redirects to another path"));
                }
            }
            None if head.status != StatusCode::OK => {
                return Err(format!("{asked} answered {}", head.status));
            }
            None if body.trim_ascii() == challenge.key_authorization.as_bytes() => return Ok(()),
            None => return Err(format!("{asked} answered with another page")),
        }
    }
    Err(format!("{host} redirects more than {MAX_REDIRECTS} times"))
}

/// With no token in it, the same fault has the same words.
fn shown(url: &Url, challenge: &Challenge) -> String {
    let path: String = url.path().replace(&challenge.token, "TOKEN");
    printable(&format!(
        "{}{path:.200}",
        url.origin().ascii_serialization()
    ))
}

async fn get(resolver: Resolver, url: &Url) -> Result<(IpAddr, Parts, Bytes), String> {
    let host: &str = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let uri: Uri = url
        .as_str()
        .parse()
        .map_err(|_| "a redirect leads to no URL")?;
    let mut failures: Vec<String> = Vec::new();
    for address in addresses(resolver, host).await? {
        let client = Client {
            is_unverified: true,
            is_direct: true,
            address: Some(&address.to_string()),
            ..Client::default()
        };
        match client
            .fetch(&hyper::Method::GET, &uri, String::new(), TIMEOUT)
            .await
        {
            Ok((head, body)) => return Ok((address, head, body)),
            Err(error) => failures.push(format!("at {address}: {}", net::describe(&error))),
        }
    }
    Err(format!(
        "{} cannot be reached {}",
        printable(&url.origin().ascii_serialization()),
        failures.join(", and ")
    ))
}

async fn over_tls(resolver: Resolver, challenge: &Challenge) -> Result<(), String> {
    let name: &str = &challenge.name;
    let mut failures: Vec<String> = Vec::new();
    for address in addresses(resolver, name).await? {
        let address = SocketAddr::new(address, 443);
        let leaf: Vec<u8> = match net::within(TIMEOUT, leaf_at(address, challenge)).await {
            Ok(leaf) => leaf,
            Err(error) => {
                failures.push(format!("at {address}: {}", net::describe(&error)));
                continue;
            }
        };
        let digest = Fingerprint::of(challenge.key_authorization.as_bytes());
        if leaf
            .windows(digest.as_ref().len())
            .any(|part| part == digest.as_ref())
        {
            return Ok(());
        }
        return Err(format!(
            "{name} at {address} answers acme-tls/1 with another certificate"
        ));
    }
    Err(format!(
        "{name} makes no acme-tls/1 handshake {}",
        failures.join(", and ")
    ))
}

async fn leaf_at(address: SocketAddr, challenge: &Challenge) -> std::io::Result<Vec<u8>> {
    let seen: Arc<FirstLeaf> = Arc::default();
    let mut config: ClientConfig =
        net::client_config(net::provider(), seen.clone(), None).map_err(std::io::Error::other)?;
    config.alpn_protocols = vec![ALPN.into()];
    let name = ServerName::try_from(challenge.server_name()).map_err(std::io::Error::other)?;
    let stream: TcpStream = TcpStream::connect(address).await?;
    let outcome = TlsConnector::from(Arc::new(config))
        .connect(name, stream)
        .await;
    match seen.0.get() {
        Some(leaf) => Ok(leaf.clone()),
        None => outcome.map(|_| Vec::new()),
    }
}

/// Notes the leaf and ends the handshake. No verifier reads a challenge's critical extension.
#[derive(Debug, Default)]
struct FirstLeaf(OnceLock<Vec<u8>>);

impl ServerCertVerifier for FirstLeaf {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.get_or_init(|| leaf.to_vec());
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        net::provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}

/// At each of the zone's own servers: the CA may ask any, and a resolver would remember a miss.
async fn in_dns(resolver: Resolver, challenge: &Challenge) -> Result<(), String> {
    let record: Name = dns::parse(challenge.record()).map_err(|it| it.cause)?;
    let value: String = challenge.dns_value();
    let is_ours = |found: &Record| matches!(&found.data, RData::TXT(text) if text.txt_data.concat() == value.as_bytes());
    for server in resolver
        .name_servers(&record)
        .await
        .map_err(|it| it.cause)?
    {
        let (address, answer) = ask_by_any_address(resolver, &server, &record).await?;
        if !answer.answers.iter().any(is_ours) {
            return Err(format!(
                "TXT {record} lacks its value at the name server {server} ({address})"
            ));
        }
    }
    Ok(())
}

async fn ask_by_any_address(
    resolver: Resolver,
    server: &Name,
    record: &Name,
) -> Result<(IpAddr, Message), String> {
    let mut failure: String = String::new();
    // Many machines have no route for IPv6, which then costs a timeout.
    for address in addresses(resolver, &server.to_ascii())
        .await?
        .into_iter()
        .rev()
    {
        match dns::ask((address, dns::PORT).into(), record, RecordType::TXT, false).await {
            Ok(answer) => return Ok((address, answer)),
            Err(problem) if failure.is_empty() => failure = problem.cause,
            Err(_) => {}
        }
    }
    Err(failure)
}
