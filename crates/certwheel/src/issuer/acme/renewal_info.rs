//! Asking the CA when to renew a leaf (RFC 9773).

use certwheel_core::pki::Cert;
use certwheel_core::record::Suggestion;
use certwheel_core::text::printable;
use certwheel_core::time::Timestamp;
use hyper::StatusCode;
use serde::Deserialize;

use super::server::{Failure, Response};
use super::{Acme, jose};

const MAX_URL: usize = 500;

#[derive(Deserialize)]
struct Answer {
    #[serde(rename = "suggestedWindow")]
    window: Window,
    #[serde(rename = "explanationURL")]
    explanation: Option<String>,
}

#[derive(Deserialize)]
struct Window {
    start: Timestamp,
    end: Timestamp,
}

/// `None` for a leaf that does not name its issuer's key.
pub fn id_of(leaf: &Cert) -> Option<String> {
    let issuer: String = jose::encode(leaf.issuer_key_id()?);
    Some(format!("{issuer}.{}", jose::encode(leaf.serial_bytes())))
}

impl Acme {
    pub(super) async fn renewal_info(&self, leaf: &Cert) -> Result<Suggestion, Failure> {
        let server = &self.settings.server;
        let Some((base, id)) = self
            .directory()
            .await?
            .renewal_info
            .clone()
            .zip(id_of(leaf))
        else {
            return Ok(Suggestion::default());
        };
        let url: String = format!("{}/{id}", base.trim_end_matches('/'));
        let response: Response = match self.get(&url).await {
            // Such as a leaf that was taken over from another CA.
            Err(Failure::Refused(StatusCode::NOT_FOUND, _)) => return Ok(Suggestion::default()),
            outcome => outcome?,
        };
        let Answer {
            window,
            explanation,
        } = server.read(&response)?;
        if window.end <= window.start {
            let cause: &str = "suggests a renewal window that ends before it starts";
            return Err(Failure::Counted(
                server.problem(cause, "report that to the CA"),
            ));
        }
        let explanation: Option<String> = explanation.filter(|url| !url.is_empty());
        Ok(Suggestion {
            window: Some((window.start, window.end)),
            explanation: explanation.map(|url| printable(&format!("{url:.MAX_URL$}"))),
            retry_after: response.retry_after(),
        })
    }
}
