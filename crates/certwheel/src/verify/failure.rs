//! Why there was no handshake, and what would bring one about.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use certwheel_core::pki::review::MAX_CHAIN_BYTES;
use certwheel_core::spec::{Hello, Starttls};
use certwheel_core::{Problem, ProblemKind};
use rustls::{AlertDescription, InvalidMessage};

use super::door::Door;
use super::handshake::{Attempt, Shown};
use super::starttls::greeter;
use crate::net;

/// The server has just answered, so another way in gets less time.
const TO_GUESS: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Failure {
    NoConnection(io::Error),
    Silent,
    HungUp,
    /// With the first bytes that it sent.
    OtherProtocol(Vec<u8>),
    /// It speaks the protocol, and will not begin TLS.
    Declined,
    Alert(AlertDescription),
    /// It chose a version of TLS, or something within it, that is out of date.
    Outdated,
    Oversized,
    /// It showed its certificate, and then hung up or fell silent.
    Unfinished,
    /// A port that was tried on a guess belongs to another certificate.
    Unrelated,
    /// Its chain is neither valid nor faulty, as far as certwheel can tell.
    Unchecked(Problem),
    Other(io::Error),
}

/// In whose words a fix names a setting.
#[derive(Clone, Copy, PartialEq)]
pub enum Wording {
    Config,
    /// A RotatingCertificate, which cannot run a command.
    Object,
    Annotations,
    Flags,
}

pub fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match (tls_error(&error), error.kind()) {
            (Some(rustls::Error::AlertReceived(AlertDescription::CloseNotify)), _) => Self::HungUp,
            (Some(rustls::Error::AlertReceived(alert)), _) => Self::Alert(*alert),
            (Some(rustls::Error::InvalidMessage(invalid)), _) => match invalid {
                InvalidMessage::HandshakePayloadTooLarge
                | InvalidMessage::CertificatePayloadTooLarge => Self::Oversized,
                _ => Self::OtherProtocol(Vec::new()),
            },
            (Some(rustls::Error::PeerIncompatible(_)), _) => Self::Outdated,
            (_, UnexpectedEof | ConnectionReset | BrokenPipe) => Self::HungUp,
            _ => Self::Other(error),
        }
    }
}

impl Failure {
    /// Whether nothing listens there.
    pub fn is_closed(&self) -> bool {
        use io::ErrorKind::{AddrNotAvailable, ConnectionRefused, NetworkUnreachable};
        let Self::NoConnection(error) = self else {
            return false;
        };
        let lacks_ipv6: bool =
            error.raw_os_error() == Some(rustix::io::Errno::AFNOSUPPORT.raw_os_error());
        let kinds = [ConnectionRefused, NetworkUnreachable, AddrNotAvailable];
        lacks_ipv6 || kinds.contains(&error.kind())
    }

    /// Whether the server does speak TLS, but none that certwheel can finish.
    pub fn is_of_tls(&self) -> bool {
        matches!(
            self,
            Self::Alert(_) | Self::Outdated | Self::Oversized | Self::Unfinished
        )
    }

    /// Tries the other openings that this failure points to, and gives the first that works.
    pub async fn find_way(&self, door: &dyn Door, tried: &Hello) -> Option<(Hello, Shown)> {
        let mut ways: VecDeque<Hello> = self.other_ways(tried).into();
        while let Some(hello) = ways.pop_front() {
            let attempt = Attempt {
                limit: TO_GUESS,
                ..Attempt::new(&hello)
            };
            match attempt.make(door).await {
                Ok(shown) => return Some((hello, shown)),
                // It has taken the header, and only now greets.
                Err(Self::OtherProtocol(heard))
                    if hello.proxy_protocol
                        && !tried.proxy_protocol
                        && hello.starttls.is_none() =>
                {
                    let starttls: Option<Starttls> = greeter(&heard);
                    if starttls.is_some() {
                        ways.push_back(Hello { starttls, ..hello });
                    }
                }
                Err(_) => {}
            }
        }
        None
    }

    fn other_ways(&self, tried: &Hello) -> Vec<Hello> {
        let with = |starttls: Option<Starttls>| Hello {
            starttls,
            ..tried.clone()
        };
        let other_header = Hello {
            proxy_protocol: !tried.proxy_protocol,
            ..tried.clone()
        };
        let is_plain: bool = tried.starttls.is_none() && !tried.proxy_protocol;
        let mut ways: Vec<Hello> = match self {
            Self::OtherProtocol(heard) if is_plain => greeter(heard)
                .map(|it| with(Some(it)))
                .into_iter()
                .collect(),
            Self::OtherProtocol(heard) => vec![with(greeter(heard)), other_header],
            // These two wait for the client, and hang up on what they do not understand.
            Self::HungUp => vec![
                other_header,
                with(None),
                with(Some(Starttls::Postgres)),
                with(Some(Starttls::Ldap)),
            ],
            Self::Silent | Self::Alert(_) if !is_plain => vec![other_header, with(None)],
            _ => Vec::new(),
        };
        ways.retain(|hello| hello != tried);
        ways
    }

    /// `stored_bytes` is the size of the chain that should be served, if that is known.
    pub async fn explain(
        &self,
        door: &dyn Door,
        tried: &Hello,
        wording: Wording,
        stored_bytes: usize,
    ) -> Problem {
        match self.find_way(door, tried).await {
            Some((found, _)) => wording.of_way(tried, &found),
            None => self.problem(wording, stored_bytes),
        }
    }

    pub fn problem(&self, wording: Wording, stored_bytes: usize) -> Problem {
        let nothing_listens = |cause: String| {
            Problem::new(cause, "start the server, or correct the address")
                .of_kind(ProblemKind::NothingListens)
        };
        let check_port = "check that this is the port for TLS, and read the server's log";
        let modernise = || wording.or_own_client("let it offer TLS 1.3, or ECDHE with AES-GCM");
        match self {
            Self::NoConnection(error) => nothing_listens(net::describe(error)),
            Self::Silent => nothing_listens("timed out".into()),
            Self::HungUp => Problem::new("it closed the connection", check_port),
            Self::OtherProtocol(heard) => match greeter(heard) {
                Some(protocol) => Problem::new(
                    format!("it speaks {}, and did not begin TLS", protocol.name()),
                    format!(
                        "set `{} {}`, and check that it offers TLS to this host",
                        wording.starttls_setting(),
                        protocol.name()
                    ),
                ),
                None => Problem::new("it does not speak TLS", check_port),
            },
            Self::Declined => Problem::new("it declines TLS", "turn TLS on in the server"),
            Self::Alert(
                AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity,
            ) => Problem::new(
                "it has no cipher suite, curve or signature in common with certwheel, \
                 as when it offers only CBC suites",
                modernise(),
            ),
            Self::Alert(AlertDescription::ProtocolVersion) | Self::Outdated => {
                Problem::new("it offers neither TLS 1.2 nor TLS 1.3", modernise())
            }
            Self::Alert(AlertDescription::UnrecognisedName) => Problem::new(
                "it has no certificate for the name that was asked for",
                "have the server answer to that name, or ask for another",
            ),
            Self::Alert(alert) => Problem::new(format!("it sent the alert {alert:?}"), check_port),
            Self::Oversized => {
                let size: String = if stored_bytes > MAX_CHAIN_BYTES {
                    format!("its chain of {stored_bytes} bytes is")
                } else {
                    "its chain, or its list of client CAs, is".into()
                };
                Problem::new(
                    format!("{size} larger than the 64 KiB that certwheel and many clients take"),
                    wording.or_own_client("split its names over several certificates"),
                )
            }
            Self::Unfinished => Problem::new(
                "it showed its certificate, and did not finish the handshake",
                "read the server's log, and check that it is not overloaded",
            ),
            Self::Unrelated => Problem::new("it serves an unrelated certificate", check_port),
            Self::Unchecked(problem) => problem
                .clone()
                .with_fix(wording.or_own_client(&problem.fix)),
            Self::Other(error) => Problem::new(net::describe(error), check_port),
        }
    }
}

impl Wording {
    fn or_own_client(self, fix: &str) -> String {
        match self {
            Self::Config => format!("{fix}, or `verify` by `exec`, with a client of your own"),
            Self::Annotations => format!("{fix}, or verify with `certwheel.dev/verify-exec`"),
            Self::Flags => format!("{fix}, or look with `openssl s_client`"),
            Self::Object => fix.into(),
        }
    }

    fn starttls_setting(self) -> &'static str {
        match self {
            Self::Config | Self::Object => "starttls:",
            Self::Annotations => "certwheel.dev/verify-starttls:",
            Self::Flags => "--starttls",
        }
    }

    fn of_way(self, tried: &Hello, found: &Hello) -> Problem {
        let starttls: &str = self.starttls_setting();
        let proxy: &str = match self {
            Self::Config | Self::Object => "proxyProtocol: true",
            Self::Annotations => "certwheel.dev/verify-proxy-protocol: \"true\"",
            Self::Flags => "--proxy-protocol",
        };
        if found.proxy_protocol && !tried.proxy_protocol {
            let fix: String = match found.starttls.filter(|_| tried.starttls.is_none()) {
                Some(protocol) => format!("set `{proxy}` and `{starttls} {}`", protocol.name()),
                None => format!("set `{proxy}`"),
            };
            return Problem::new("it wants a PROXY header first", fix);
        } else if tried.proxy_protocol && !found.proxy_protocol {
            return Problem::new("it takes no PROXY header", format!("leave `{proxy}` out"));
        }
        match found.starttls.map(Starttls::name) {
            Some(protocol) => Problem::new(
                format!("it speaks {protocol}, and begins TLS only when asked"),
                format!("set `{starttls} {protocol}`"),
            ),
            None => Problem::new(
                "it begins with TLS at once",
                format!("leave `{}` out", starttls.trim_end_matches(':')),
            ),
        }
    }
}
