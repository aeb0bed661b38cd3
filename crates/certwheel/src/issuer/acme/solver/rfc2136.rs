//! dns-01 by dynamic updates (RFC 2136), signed with a TSIG key.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::Problem;
use certwheel_core::text::{one_of, quote};
use certwheel_core::time::Timestamp;
use hickory_proto::op::{Message, ResponseCode, update_message};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::rdata::tsig::TsigAlgorithm;
use hickory_proto::rr::{Name, RData, RecordSet, RecordType, TSigner};
use hyper::http::uri::Authority;

use super::{Challenge, Publisher, TTL};
use crate::issuer::acme::dns;
use crate::net;
use crate::settings::{Fields, Input, Key, Setting, Shape};

/// How far the two clocks may differ, in seconds.
const FUDGE: u16 = 300;

pub const KEYS: &[Key] = &[
    Key::required(
        "server",
        Shape::Text,
        "HOST or HOST:PORT of the zone's primary server.",
    ),
    Key::required(
        "key",
        Shape::Credential,
        "A Secret in the controller's namespace with what tsig-keygen prints, or with the secret alone in base64.",
    ),
    Key::optional(
        "keyName",
        Shape::Text,
        "The key's name, where the Secret has the secret alone.",
    ),
    Key::optional(
        "algorithm",
        Shape::Text,
        "hmac-sha256, hmac-sha384 or hmac-sha512, where the Secret has the secret alone. The default is the first.",
    ),
];

struct Rfc2136 {
    host: String,
    port: u16,
    key: Input,
    key_name: Option<String>,
    algorithm: TsigAlgorithm,
}

pub fn read(setting: Setting<'_>) -> Option<Arc<dyn Publisher>> {
    let fields: Fields<'_> = setting.declared(KEYS);
    let server = fields
        .require("server", "ns1.example.test")
        .and_then(|it| it.with(parse_server));
    let key_name: Option<&str> = fields.get("keyName").and_then(Setting::text);
    let algorithm = fields
        .get("algorithm")
        .and_then(|it| it.with(parse_algorithm));
    let key: Input = Input::credential(&fields, "key")?;
    let (host, port): (String, u16) = server?;
    Some(Arc::new(Rfc2136 {
        host,
        port,
        key,
        key_name: key_name.map(|name| name.trim().into()),
        algorithm: algorithm.unwrap_or(TsigAlgorithm::HmacSha256),
    }))
}

fn parse_server(text: &str) -> Result<(String, u16), Problem> {
    let text: &str = text.trim();
    if text.parse::<std::net::IpAddr>().is_ok() {
        return Ok((text.into(), dns::PORT));
    }
    let is_whole =
        |it: &Authority| !text.contains('@') && (it.port().is_some() || it.host() == text);
    match text.parse::<Authority>().ok().filter(is_whole) {
        Some(found) => Ok((
            found.host().trim_matches(['[', ']']).into(),
            found.port_u16().unwrap_or(dns::PORT),
        )),
        None => Err(Problem::new(
            format!("{} is not a server", quote(text)),
            "write HOST, or HOST:PORT",
        )),
    }
}

fn parse_algorithm(text: &str) -> Result<TsigAlgorithm, Problem> {
    let all: [TsigAlgorithm; 3] = [
        TsigAlgorithm::HmacSha256,
        TsigAlgorithm::HmacSha384,
        TsigAlgorithm::HmacSha512,
    ];
    let index: usize = one_of(
        &text.to_lowercase(),
        &[("hmac-sha256", 0), ("hmac-sha384", 1), ("hmac-sha512", 2)],
    )?;
    Ok(all[index].clone())
}

impl Rfc2136 {
    /// From a `key` statement of BIND's, or from the secret alone. No error quotes the file.
    fn signer(&self, text: &str) -> Result<TSigner, Problem> {
        let unusable = |cause: &str| {
            Problem::new(
                format!("the TSIG key {cause}"),
                "give what `tsig-keygen -a hmac-sha256 NAME` prints, or the secret alone with `keyName`",
            )
        };
        let is_comment = |line: &&str| {
            line.trim_start().starts_with('#') || line.trim_start().starts_with("// ")
        };
        let words: Vec<&str> = text
            .lines()
            .filter(|line| !is_comment(line))
            .flat_map(|line| line.split([' ', '\t', '"', ';', '{', '}']))
            .filter(|word| !word.is_empty())
            .collect();
        let after = |keyword: &str| {
            words
                .windows(2)
                .find(|pair| pair[0] == keyword)
                .map(|pair| pair[1])
        };
        let secret: &str = match (after("secret"), &words[..]) {
            (Some(secret), _) | (None, &[secret]) => secret,
            (None, _) => return Err(unusable("has no secret")),
        };
        let secret: Vec<u8> = STANDARD
            .decode(secret)
            .map_err(|_| unusable("has a secret that is not base64"))?;
        let name: &str = after("key")
            .or(self.key_name.as_deref())
            .ok_or_else(|| unusable("has no name"))?;
        let name: Name =
            dns::parse(name).map_err(|_| unusable("has a name that DNS cannot hold"))?;
        let algorithm: TsigAlgorithm = match after("algorithm") {
            Some(given) => {
                parse_algorithm(given).map_err(|_| unusable("has an algorithm that is too old"))?
            }
            None => self.algorithm.clone(),
        };
        TSigner::new(secret, algorithm, name, FUDGE).map_err(Problem::internal)
    }

    /// The first of its addresses that answers, and the zone that it has `record` in.
    async fn find_zone(&self, record: &Name) -> Result<(SocketAddr, Name), Problem> {
        let fix: &str = "give the primary server of that zone as `server`";
        let mut failure = Problem::new(
            format!("the DNS server {} does not resolve", self.host),
            fix,
        );
        for server in net::resolve(&self.host, self.port)
            .await
            .unwrap_or_default()
        {
            match dns::zone_of(record, dns::Via::Server(server)).await {
                Ok(zone) => return Ok((server, zone)),
                Err(problem) => failure = problem.with_fix(fix),
            }
        }
        Err(failure)
    }

    /// `change` makes the message for one value, so that the name's others stay.
    async fn update(
        &self,
        challenge: &Challenge,
        change: fn(RecordSet, Name) -> Message,
    ) -> Result<(), Problem> {
        let signer: TSigner = self.signer(&self.key.word().await?)?;
        let record: Name = dns::parse(challenge.record())?;
        let (server, zone): (SocketAddr, Name) = self.find_zone(&record).await?;
        let mut values = RecordSet::with_ttl(record.clone(), RecordType::TXT, TTL);
        let text: TXT = TXT::try_new([challenge.dns_value().into_bytes()].into_iter())
            .map_err(Problem::internal)?;
        values.add_rdata(RData::TXT(text));
        let mut message: Message = change(values, zone);
        let now: u64 = Timestamp::now().as_second().unsigned_abs();
        message.finalize(&signer, now).map_err(Problem::internal)?;
        let failed = |cause: String, fix: &str| {
            Problem::new(
                format!("asked to update TXT {record}, the DNS server {server} {cause}"),
                fix,
            )
        };
        let answer: Message = dns::exchange(server, &message)
            .await
            .map_err(|it| failed(it, "check `server`"))?;
        let fix: &str = match answer.response_code {
            ResponseCode::NoError => return Ok(()),
            ResponseCode::Refused => "allow this key to update that record",
            _ => {
                "check the key's name, secret and algorithm, both clocks, and that this is the zone's primary server"
            }
        };
        Err(failed(format!("answered {}", answer.response_code), fix))
    }
}

#[async_trait]
impl Publisher for Rfc2136 {
    fn identity(&self) -> String {
        format!("rfc2136 {} {} {}", self.host, self.port, self.key.name())
    }

    async fn add(&self, challenge: &Challenge) -> Result<(), Problem> {
        let append =
            |values: RecordSet, zone: Name| update_message::append(values, zone, false, false);
        self.update(challenge, append).await
    }

    async fn remove(&self, challenge: &Challenge) -> Result<(), Problem> {
        let delete =
            |values: RecordSet, zone: Name| update_message::delete_by_rdata(values, zone, false);
        self.update(challenge, delete).await
    }

    fn credential(&self) -> Option<&Input> {
        Some(&self.key)
    }
}
