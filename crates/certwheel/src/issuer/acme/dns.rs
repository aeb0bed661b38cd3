//! DNS, over TCP: where a challenge's record belongs, and what its servers say.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::text::{decode, printable, quote};
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::net;
use crate::os::files;

pub const PORT: u16 = 53;
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CNAMES: usize = 10;

/// `None` is the system's.
#[derive(Clone, Copy)]
pub struct Resolver(pub Option<SocketAddr>);

impl Resolver {
    /// Where the CA will look for the TXT record of `name`.
    pub async fn challenge_record(self, name: &str) -> Result<String, Problem> {
        let mut record: Name = parse(&format!("_acme-challenge.{name}"))?;
        for _ in 0..MAX_CNAMES {
            let Some(target) = self.alias(&record).await? else {
                return plain(&record);
            };
            // An alias that only a wildcard makes up is gone once the record exists.
            let sibling = record.base_name().prepend_label("_certwheel-unused");
            if let Ok(sibling) = sibling
                && self.alias(&sibling).await?.as_ref() == Some(&target)
            {
                return plain(&record);
            }
            record = target;
        }
        Err(Problem::new(
            format!("_acme-challenge.{name} leads through more than {MAX_CNAMES} CNAMEs"),
            "look for a loop among them",
        ))
    }

    async fn alias(self, name: &Name) -> Result<Option<Name>, Problem> {
        let answer: Message = self.ask(name, RecordType::CNAME).await?;
        Ok(answer.answers.iter().find_map(|record| match &record.data {
            RData::CNAME(target) if record.name == *name => Some(target.0.clone()),
            _ => None,
        }))
    }

    /// Of the zone that `name` is in.
    pub async fn name_servers(self, name: &Name) -> Result<Vec<Name>, Problem> {
        let zone: Name = zone_of(name, Via::Resolver(self)).await?;
        let answer: Message = self.ask(&zone, RecordType::NS).await?;
        let server = |record: &Record| match &record.data {
            RData::NS(server) => Some(server.0.clone()),
            _ => None,
        };
        let mut servers: Vec<Name> = answer.answers.iter().filter_map(server).collect();
        servers.sort();
        if servers.is_empty() {
            return Err(Problem::new(
                format!("the zone {zone} has no NS records"),
                "add them",
            ));
        }
        Ok(servers)
    }

    /// IPv6 first, as Let's Encrypt tries them.
    pub async fn addresses(self, host: &str) -> Result<Vec<IpAddr>, Problem> {
        let unknown = || {
            Problem::new(
                format!("{} does not resolve", printable(host)),
                "give it an A or AAAA record",
            )
        };
        let mut all: Vec<IpAddr> = Vec::new();
        if self.0.is_none() || host.parse::<IpAddr>().is_ok() {
            let found: Vec<SocketAddr> = net::resolve(host, 0).await.map_err(|_| unknown())?;
            all.extend(found.iter().map(SocketAddr::ip));
        } else {
            for kind in [RecordType::AAAA, RecordType::A] {
                let answer: Message = self.ask(&parse(host)?, kind).await?;
                all.extend(answer.answers.iter().filter_map(|it| it.data.ip_addr()));
            }
        }
        all.sort_by_key(|address| (address.is_ipv4(), *address));
        if all.is_empty() {
            Err(unknown())
        } else {
            Ok(all)
        }
    }

    async fn ask(self, name: &Name, kind: RecordType) -> Result<Message, Problem> {
        let mut outcome: Result<Message, Problem> = Err(Problem::internal("there is no resolver"));
        for server in self.servers().await {
            outcome = ask(server, name, kind, true).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map_err(|it| {
            it.with_fix(
                "check that name's DNS, or give a `resolver` that sees public DNS and takes TCP",
            )
        })
    }

    async fn servers(self) -> Vec<SocketAddr> {
        if let Some(server) = self.0 {
            return vec![server];
        }
        let read = |path: &Path| Ok(files::read(path, 64 << 10).unwrap_or_default());
        let bytes = files::read_apart(Path::new("/etc/resolv.conf"), read).await;
        let address = |line: &str| {
            let word: &str = line.strip_prefix("nameserver")?.split_whitespace().next()?;
            Some(SocketAddr::new(word.parse().ok()?, PORT))
        };
        let text: String = decode(&bytes.unwrap_or_default());
        let listed: Vec<SocketAddr> = text.lines().filter_map(address).take(3).collect();
        if listed.is_empty() {
            return vec![(Ipv4Addr::LOCALHOST, PORT).into()];
        }
        listed
    }
}

#[derive(Clone, Copy)]
pub enum Via {
    Resolver(Resolver),
    /// One of the zone's own.
    Server(SocketAddr),
}

pub async fn zone_of(name: &Name, via: Via) -> Result<Name, Problem> {
    let mut candidate: Name = name.clone();
    loop {
        let answer: Message = match via {
            Via::Resolver(resolver) => resolver.ask(&candidate, RecordType::SOA).await?,
            Via::Server(server) => ask(server, &candidate, RecordType::SOA, false).await?,
        };
        // After an alias, the SOA is that of its target.
        let is_alias: bool = answer
            .answers
            .iter()
            .any(|it| it.record_type() == RecordType::CNAME);
        let is_its = |it: &&Record| it.record_type() == RecordType::SOA && it.name.zone_of(name);
        match answer.all_sections().find(is_its) {
            Some(soa) if !is_alias => return Ok(soa.name.clone()),
            _ if candidate.is_root() => {
                return Err(Problem::new(
                    format!("no zone was found for {name}"),
                    "check its SOA record",
                ));
            }
            _ => candidate = candidate.base_name(),
        }
    }
}

/// That a name does not exist is an answer too.
pub async fn ask(
    server: SocketAddr,
    name: &Name,
    kind: RecordType,
    recurses: bool,
) -> Result<Message, Problem> {
    let mut question: Message = Message::query();
    question.metadata.recursion_desired = recurses;
    question.add_query(Query::query(name.clone(), kind));
    let failed = |cause: String| {
        Problem::new(
            format!("asked for {kind} {name}, the DNS server {server} {cause}"),
            "check that server",
        )
    };
    let answer: Message = exchange(server, &question).await.map_err(failed)?;
    match answer.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain => Ok(answer),
        code => Err(failed(format!("answered {code}"))),
    }
}

/// The error follows the server's name.
pub async fn exchange(server: SocketAddr, message: &Message) -> Result<Message, String> {
    let exchange = async {
        let bytes: Vec<u8> = message.to_vec().map_err(io::Error::other)?;
        let length: u16 = bytes.len().try_into().map_err(io::Error::other)?;
        let mut stream: TcpStream = TcpStream::connect(server).await?;
        stream
            .write_all(&[&length.to_be_bytes(), &bytes[..]].concat())
            .await?;
        let mut answer: Vec<u8> = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut answer).await?;
        Ok(answer)
    };
    let outcome: io::Result<Vec<u8>> = net::within(TIMEOUT, exchange).await;
    let answer: Vec<u8> =
        outcome.map_err(|it| format!("cannot be reached by TCP: {}", net::describe(&it)))?;
    Message::from_vec(&answer).map_err(|_| "sent an answer that is not DNS".into())
}

pub fn parse(name: &str) -> Result<Name, Problem> {
    let whole: String = format!("{}.", name.trim_end_matches('.'));
    Name::from_ascii(whole).map_err(|_| {
        Problem::new(
            format!("{} is no name that DNS can hold", quote(name)),
            "correct or shorten it",
        )
    })
}

/// It comes from a server, and goes into a command's environment.
fn plain(record: &Name) -> Result<String, Problem> {
    let text: String = record.to_lowercase().to_ascii();
    if text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    {
        return Ok(text.trim_end_matches('.').into());
    }
    Err(Problem::new(
        format!("a CNAME leads to {}", quote(&text)),
        "point it at a plain name",
    ))
}
