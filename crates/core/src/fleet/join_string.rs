//! `certwheel:TOKEN@HOST:PORT`: all that a machine needs to join. The token holds a pin and a secret.

use std::net::Ipv6Addr;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::Problem;
use crate::pki::Fingerprint;
use crate::text::quote;

const PREFIX: &str = "certwheel:";
const SECRET_BYTES: usize = 32;

/// It has no `Debug`, and no message quotes it.
#[derive(Clone, PartialEq)]
pub struct JoinString {
    pub address: String,
    /// The digest of the hub's public key.
    pub pin: Fingerprint,
    secret: [u8; SECRET_BYTES],
}

impl JoinString {
    /// With a new secret.
    pub fn generate(address: String, pin: Fingerprint) -> Result<Self, Problem> {
        let mut secret: [u8; SECRET_BYTES] = [0; SECRET_BYTES];
        aws_lc_rs::rand::fill(&mut secret).map_err(Problem::internal)?;
        Ok(Self {
            address,
            pin,
            secret,
        })
    }

    /// As it is sent to the hub.
    pub fn secret(&self) -> String {
        URL_SAFE_NO_PAD.encode(self.secret)
    }

    /// What is stored in place of the secret.
    pub fn digest(&self) -> Fingerprint {
        Fingerprint::of(self.secret().as_bytes())
    }

    pub fn reveal(&self) -> String {
        let token: String = URL_SAFE_NO_PAD.encode([self.pin.as_ref(), &self.secret].concat());
        format!("{PREFIX}{token}@{}", self.address)
    }
}

impl FromStr for JoinString {
    type Err = Problem;

    /// A mail or a terminal may have broken it into lines, and a template may have put it in quotes.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let joined: String = text.split_whitespace().collect();
        let parse = || {
            let bare: &str = joined.trim_matches(['"', '\'']);
            let (token, address) = bare.strip_prefix(PREFIX)?.split_once('@')?;
            let bytes: Vec<u8> = URL_SAFE_NO_PAD.decode(token).ok()?;
            let (pin, secret) = bytes.split_first_chunk::<32>()?;
            Some(Self {
                address: parse_address(address).ok()?,
                pin: Fingerprint::from(*pin),
                secret: secret.try_into().ok()?,
            })
        };
        parse().ok_or_else(|| {
            Problem::new(
                "this is no join string, or it is cut short",
                "give the whole line that `certwheel invite` prints: certwheel:TOKEN@HOST:PORT",
            )
        })
    }
}

/// `HOST:PORT`, where a host can reach its hub.
pub fn parse_address(text: &str) -> Result<String, Problem> {
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
            (1..=253).contains(&host.len()) && host.bytes().all(is_allowed)
        }
    };
    let parse = || {
        let (host, port) = text.rsplit_once(':')?;
        let port: u16 = port.parse().ok().filter(|port| *port != 0)?;
        is_host(host).then(|| format!("{host}:{port}"))
    };
    parse().ok_or_else(|| {
        Problem::new(
            format!("{} is no address", quote(text)),
            "write HOST:PORT, with an IPv6 address in brackets",
        )
    })
}
