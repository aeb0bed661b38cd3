//! Who a call is from, and what that pod may have. All of it is found out anew for each call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::grant::Holder;
use certwheel_core::pki::Name;
use certwheel_core::time::DAY;
use hyper::StatusCode;
use k8s_openapi::api::authentication::v1::{TokenReviewStatus, UserInfo};
use serde::Deserialize;
use serde_json::json;

use super::Server;
use crate::cluster::pod::{Pod, PodSpec};
use crate::cluster::{Kind, Meta, Object, service_account};
use crate::controller::authority::{ResolvedAuthority, Wish};
use crate::controller::cache::ClusterCache;
use crate::enroll::budget::Rate;
use crate::enroll::http::{Refusal, forbidden, too_many, unavailable};
use crate::enroll::protocol::AUDIENCE;
use crate::inject::AUTHORITY_LABEL;
use crate::inject::{NAMESPACE_LABEL, Settings};
use crate::lock::lock;

/// For each pod, on each replica. A rotation takes about ten.
const CALLS: Rate = Rate {
    burst: 60,
    then_one_every: Duration::from_millis(250),
};

/// Where the namespace and the Authority are looked up.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Watched,
    Afresh,
}

pub struct Caller {
    pub object: Object,
    pub pod: Pod,
    pub settings: Settings,
    pub authority: Arc<ResolvedAuthority>,
}

/// Without its spec, which holds the token.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenReview {
    status: TokenReviewStatus,
}

pub struct Identity<'a> {
    name: &'a str,
    pub service_account: &'a str,
    /// A node's address is not its pods' to hold.
    ip: Option<&'a str>,
}

impl<'a> Identity<'a> {
    pub fn of(pod: &'a PodSpec, name: &'a str, ip: &'a str) -> Self {
        let service_account: &str = match pod.service_account_name.as_str() {
            "" => "default",
            name => name,
        };
        Self {
            name,
            service_account,
            ip: (!pod.host_network).then_some(ip),
        }
    }

    pub fn holder(&self, cache: &'a ClusterCache, namespace: &'a str) -> Holder<'a> {
        Holder {
            service_account: Some(self.service_account),
            pod: Some(self.name),
            pod_ip: self.ip,
            ..cache.holder(namespace)
        }
    }
}

pub fn wish(settings: &Settings, names: Vec<Name>, common_name: Option<Name>) -> Wish {
    Wish {
        names,
        common_name,
        lifetime: settings.lifetime,
        default_lifetime: DAY,
    }
}

impl Server {
    pub(super) async fn identify(&self, token: &str) -> Result<Caller, Refusal> {
        let (object, uid) = self.review_token(token).await?;
        self.charge(&uid)?;
        let is_running = |pod: &Pod| pod.metadata.uid == uid && !pod.has_ended();
        let gone = || {
            forbidden(Problem::new(
                format!("{object} has ended"),
                "only a running pod gets a certificate",
            ))
        };
        let pod: Pod = self
            .cluster
            .read(&object)
            .await
            .map_err(unavailable)?
            .filter(is_running)
            .ok_or_else(gone)?;
        // Without the label no gate would find it.
        let is_labelled = |(settings, _): &(Settings, _)| {
            pod.metadata.label(AUTHORITY_LABEL) == Some(&settings.authority)
        };
        let stranger = || {
            let fix = format!(
                "annotate it with certwheel.dev/names in a namespace labelled {NAMESPACE_LABEL}=enabled, and create it anew"
            );
            forbidden(Problem::new(
                format!("{object} was not injected, or has been changed since"),
                fix,
            ))
        };
        let found = self
            .settings(&object.namespace, &pod.metadata, Reading::Watched)
            .await
            .map_err(forbidden)?;
        let (settings, authority) = found.filter(is_labelled).ok_or_else(stranger)?;
        Ok(Caller {
            object,
            pod,
            settings,
            authority,
        })
    }

    /// `None` if the pod asks for nothing, or its namespace has not opted in.
    pub(super) async fn settings(
        &self,
        namespace: &str,
        pod: &Meta,
        reading: Reading,
    ) -> Result<Option<(Settings, Arc<ResolvedAuthority>)>, Problem> {
        let cache = &self.cache;
        let mut labels = cache.labels(namespace).await?.unwrap_or_default();
        if reading == Reading::Afresh || !cache.injects(namespace, &labels) {
            // The API server may have seen the label before this replica's watch has.
            labels = cache
                .labels_afresh(&self.cluster, namespace)
                .await?
                .unwrap_or_default();
        }
        if !cache.injects(namespace, &labels) {
            return Ok(None);
        }
        if cache.options.front_ends.discovers() && Settings::is_only_escalation(pod) {
            return Ok(None);
        }
        let Some(settings) = Settings::of_pod(pod, cache.options.pods.autocert)? else {
            return Ok(None);
        };
        let authority = match reading {
            Reading::Watched => cache.authority(&settings.authority)?,
            Reading::Afresh => {
                cache
                    .authority_afresh(&self.cluster, &settings.authority)
                    .await?
            }
        };
        authority.check_namespace(namespace, &labels)?;
        authority.check_signs_any_key()?;
        Ok(Some((settings, authority)))
    }

    /// The pod that the token is bound to, and its uid.
    async fn review_token(&self, token: &str) -> Result<(Object, String), Refusal> {
        let reviews: Object = Kind::TOKEN_REVIEW.everywhere();
        let fix: String = format!("send a pod's projected token for the audience {AUDIENCE}");
        let refuse = |cause: &str| (StatusCode::UNAUTHORIZED, Problem::new(cause, &fix));
        if token.is_empty() {
            return Err(refuse("the call has no token"));
        }
        let review = json!({"spec": {"token": token, "audiences": [AUDIENCE]}});
        let reviewed: Option<TokenReview> = self
            .cluster
            .save(&reviews, &review)
            .await
            .map_err(unavailable)?;
        let status: TokenReviewStatus = reviewed.unwrap_or_default().status;
        let audiences: Vec<String> = status.audiences.unwrap_or_default();
        if status.authenticated != Some(true)
            || audiences.iter().all(|audience| audience != AUDIENCE)
        {
            return Err(refuse(
                "the API server does not accept the token for certwheel",
            ));
        }
        let user: UserInfo = status.user.unwrap_or_default();
        let extra = |key: &str| {
            let key: String = format!("authentication.kubernetes.io/{key}");
            user.extra.as_ref()?.get(&key)?.first()
        };
        let account: Option<(&str, &str)> = user.username.as_deref().and_then(service_account);
        match (account, extra("pod-name"), extra("pod-uid")) {
            (Some((namespace, _)), Some(name), Some(uid)) => {
                Ok((Object::new(&Kind::POD, namespace, name), uid.into()))
            }
            _ => Err(refuse("the token is not bound to a pod")),
        }
    }

    fn charge(&self, uid: &str) -> Result<(), Refusal> {
        lock(&self.budgets)
            .spend(uid, CALLS, Instant::now())
            .then_some(())
            .ok_or_else(|| too_many("this pod calls too often"))
    }
}
