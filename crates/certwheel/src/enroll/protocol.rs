//! What a sidecar says to the controller, and a host to its hub: JSON, by POST. A sidecar sends the
//! pod's token, and a host shows its key in the handshake.
//!
//! Both outlive upgrades. Fields may be added with defaults; anything else needs new routes.
//! A refusal is a [`Problem`].

use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::facts::{Issuing, Offer, Signing};
use certwheel_core::fleet::{Machine, Wish};
use certwheel_core::order::Checked;
use certwheel_core::pki::{Cert, Fingerprint};
use certwheel_core::time::Timestamp;
use hyper::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub const AUDIENCE: &str = "certwheel.dev";
/// Records a report, and then reads the CA.
pub const REPORT: &str = "/v1/report";
/// Answers when the offer is no longer the known one, or after [`LONGEST_WAIT`].
pub const WAIT: &str = "/v1/wait";
pub const SIGN: &str = "/v1/sign";
/// Takes a [`Knock`], and answers with an [`Admission`].
pub const JOIN: &str = "/v1/join";
pub const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// A host's calls are its only sign of life.
pub const LONGEST_WAIT_OF_HOST: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Question {
    /// In its stored format.
    pub record: Option<String>,
    /// The digest of the last answer.
    pub known: Option<Fingerprint>,
    /// In PEM.
    pub request: Option<String>,
    /// It keeps its leaf by itself while only a root that is still spreading signs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub waits: bool,
    /// Only a host sends this, and what follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<Caller>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wish: Option<Wish>,
    /// The request has been answered with `pending` before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_pending: bool,
    /// It is a run with `--once`, so it will not stay.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_once: bool,
    /// The last that it has heard from the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    pub host: String,
    /// The id of its record on the host.
    pub certificate: String,
    pub machine: Machine,
}

/// It has no `Debug`, since it holds the invitation's secret.
#[derive(Serialize, Deserialize)]
pub struct Knock {
    pub secret: String,
    /// The machine's own, for an invitation that leaves it open.
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct Admission {
    pub name: String,
    /// The patterns that its certificates' names must match.
    pub names: Vec<String>,
}

/// What a hub tells one certificate of a host, beside the offer.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Directions {
    /// How many it has asked for.
    pub renewals: u64,
    /// The request for a turn that it has granted.
    pub turn: Option<Timestamp>,
    /// The host is to look at its server, and name this in its next report.
    pub check: Option<Fingerprint>,
    pub serial: u64,
    pub warning: Option<Problem>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub offer: Offered,
    pub digest: Fingerprint,
    /// For a request: its leaf first, and from an outside issuer the rest of its chain and its roots.
    pub chain: Vec<Cert>,
    pub roots: Vec<Cert>,
    /// For a report: when the oldest of the pod's own containers started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directions: Option<Directions>,
    /// For a host's request: what the order still waits for. The host sends it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
}

impl Answer {
    pub fn of(offer: Offer) -> Result<Self, Problem> {
        let offer: Offered = match offer {
            Offer::Signer(signing) => Offered::Signer(signing),
            Offer::Issuer(issuing) => Offered::Issuer(issuing),
            Offer::Supplied { .. } | Offer::OnRequest | Offer::NoAuthority => {
                return Err(Problem::new(
                    "there is no CA",
                    "run `certwheel ca status` there",
                ));
            }
        };
        Ok(Self {
            digest: Fingerprint::of(json!(offer).to_string().as_bytes()),
            offer,
            chain: Vec::new(),
            roots: Vec::new(),
            started: None,
            directions: None,
            pending: None,
        })
    }

    #[must_use]
    pub fn with_leaf(self, mut leaf: Checked) -> Self {
        if let Offered::Signer(_) = self.offer {
            // The offer has the rest, and an earlier sidecar takes the last of these for its leaf.
            leaf.chain.truncate(1);
        }
        Self {
            chain: leaf.chain,
            roots: leaf.roots,
            ..self
        }
    }

    pub fn offer(&self) -> Offer {
        match self.offer.clone() {
            Offered::Signer(signing) => Offer::Signer(signing),
            Offered::Issuer(issuing) => Offer::Issuer(issuing),
        }
    }
}

/// `unreachable` words a failure that is no refusal, as from a load balancer.
pub fn read_answer<T: DeserializeOwned>(
    status: StatusCode,
    body: &[u8],
    unreachable: impl Fn(String) -> Problem,
) -> Result<T, Problem> {
    if status.is_success() {
        return serde_json::from_slice(body).map_err(Problem::internal);
    }
    Err(serde_json::from_slice(body).unwrap_or_else(|_| unreachable(status.to_string())))
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Offered {
    Signer(Box<Signing>),
    Issuer(Issuing),
}

/// A pod's turn to reload. The leader writes it on the pod, and the kubelet hands it to the sidecar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The request that it answers, as the sidecar's record has it. The rest is the leader's own.
    pub asked: Timestamp,
    /// When it was given, or given back.
    pub since: Timestamp,
    pub is_returned: bool,
    pub was_ready: bool,
    pub restarts: u64,
}
