//! The source of a RotatingCertificate.

use std::sync::Arc;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::record::Record;
use certwheel_core::time::{MINUTE, SignedDuration, Timestamp};

use super::self_signed::SelfSigned;
use crate::cluster::Object;
use crate::controller::authority::ResolvedAuthority;
use crate::engine::{Source, Supplier, Supply};
use crate::settings::{Environment, Needs, Role, SourceSettings, Supplied};
use crate::supplier;

pub struct ObjectSource {
    /// The Secret, if someone else writes it.
    pub external: Option<Object>,
    /// An error if the spec is not acted on, and `None` if no Authority signs.
    pub authority: Result<Option<Arc<ResolvedAuthority>>, Problem>,
    pub self_signed: Option<SelfSigned>,
    pub touch_pods: bool,
    pub poll: SignedDuration,
}

/// Only a handshake shows a pod that has gone back to an old certificate. All else is watched.
pub fn poll(id: &str, has_verify: bool) -> SignedDuration {
    let longest: SignedDuration = MINUTE * if has_verify { 5 } else { 60 };
    longest.mul_f64(0.5 + Fingerprint::of(id.as_bytes()).fraction() / 2.0)
}

impl SourceSettings for ObjectSource {
    fn name(&self) -> &'static str {
        match self.external {
            Some(_) => "external",
            None if self.self_signed.is_some() => "selfSignedCa",
            None => "authority",
        }
    }

    fn needs(&self) -> Needs {
        match &self.authority {
            Ok(Some(authority)) if authority.is_outside() => Needs::server(&*authority.name),
            _ => Needs::default(),
        }
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Result<Source, Problem> {
        match (self.authority.clone(), self.external.clone()) {
            (Err(problem), _) => Ok(Source::supplier(Refused(problem))),
            (Ok(Some(authority)), _) => Ok(Source {
                issuer: Some(authority),
                ..Source::default()
            }),
            (Ok(None), Some(secret)) => Arc::new(supplier::secret::Settings {
                secret,
                touch_pods: self.touch_pods,
            })
            .build(environment),
            (Ok(None), None) => {
                let supplier = self.self_signed.clone().map(Source::supplier);
                supplier.ok_or_else(|| Problem::internal("it has no source"))
            }
        }
    }

    fn role(&self) -> Role {
        match self.external {
            Some(_) => Role::IsFollowed,
            None => Role::Issues,
        }
    }

    fn supplied(&self) -> Option<Supplied> {
        Some(Supplied::Secret {
            secret: self.external.clone()?,
            touch_pods: self.touch_pods,
        })
    }

    fn poll(&self) -> SignedDuration {
        self.poll
    }
}

/// It fails, so the Secret stays as it is and the cause is reported as any other.
struct Refused(Problem);

#[async_trait]
impl Supplier for Refused {
    async fn read(&self, _: &Record, _: Timestamp) -> Result<Supply, Problem> {
        Err(self.0.clone())
    }
}
