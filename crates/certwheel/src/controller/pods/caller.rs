//! Who a call is from, and what that pod may have. All of it is found out anew for each call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use certwheel_core::Problem;
use certwheel_core::grant::Holder;
use certwheel_core::pki::Name;
use certwheel_core::time::DAY;
use hyper::StatusCode;
use serde_json::{Value, json};

use super::{MAX_PENDING, Refusal, Server, forbidden, unavailable};
use crate::cluster::{Kind, Object, service_account};
use crate::controller::authority::{ResolvedAuthority, Wish};
use crate::controller::budget::Rate;
use crate::controller::cache::ClusterCache;
use crate::enroll::protocol::AUDIENCE;
use crate::inject::AUTHORITY_LABEL;
use crate::inject::{NAMESPACE_LABEL, Settings};
use crate::json::{items, text};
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
    pub pod: Value,
    pub settings: Settings,
    pub authority: Arc<ResolvedAuthority>,
}

pub struct Identity<'a> {
    name: &'a str,
    pub service_account: &'a str,
    /// A node's address is not its pods' to hold.
    ip: Option<&'a str>,
}

impl<'a> Identity<'a> {
    pub fn of(pod: &'a Value, name: &'a str, ip: &'a str) -> Self {
        let service_account = pod["spec"]["serviceAccountName"]
            .as_str()
            .unwrap_or("default");
        Self {
            name,
            service_account,
            ip: Some(ip).filter(|_| pod["spec"]["hostNetwork"] != true),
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
        let is_running = |pod: &Value| {
            pod["metadata"]["uid"] == uid
                && !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
        };
        let gone = || {
            forbidden(Problem::new(
                format!("{object} has ended"),
                "only a running pod gets a certificate",
            ))
        };
        let pod = self
            .cluster
            .get(&object)
            .await
            .map_err(unavailable)?
            .filter(is_running)
            .ok_or_else(gone)?;
        // Without the label no gate would find it.
        let is_labelled = |(settings, _): &(Settings, _)| {
            pod["metadata"]["labels"][AUTHORITY_LABEL] == settings.authority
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
            .settings(&object.namespace, &pod, Reading::Watched)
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
        pod: &Value,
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
        Ok(Some((settings, authority)))
    }

    /// The pod that the token is bound to, and its uid.
    async fn review_token(&self, token: &str) -> Result<(Object, String), Refusal> {
        let (reviews, fix) = (
            Kind::TOKEN_REVIEW.everywhere(),
            format!("send a pod's projected token for the audience {AUDIENCE}"),
        );
        let refuse = |cause: &str| (StatusCode::UNAUTHORIZED, Problem::new(cause, &fix));
        if token.is_empty() {
            return Err(refuse("the call has no token"));
        }
        let review = json!({"spec": {"token": token, "audiences": [AUDIENCE]}});
        let status = self
            .cluster
            .put(&reviews, &review)
            .await
            .map_err(unavailable)?
            .unwrap_or_default()["status"]
            .take();
        if status["authenticated"] != true
            || items(&status["audiences"]).all(|audience| audience != AUDIENCE)
        {
            return Err(refuse(
                "the API server does not accept the token for certwheel",
            ));
        }
        let extra = |key: &str| {
            status["user"]["extra"][format!("authentication.kubernetes.io/{key}")][0].as_str()
        };
        let account = service_account(text(&status["user"]["username"]));
        match (account, extra("pod-name"), extra("pod-uid")) {
            (Some((namespace, _)), Some(name), Some(uid)) => {
                Ok((Object::new(&Kind::POD, namespace, name), uid.into()))
            }
            _ => Err(refuse("the token is not bound to a pod")),
        }
    }

    fn charge(&self, uid: &str) -> Result<(), Refusal> {
        let (mut budgets, now) = (lock(&self.budgets), Instant::now());
        if budgets.len() >= MAX_PENDING {
            budgets.retain(|_, budget| !budget.is_full(now));
        }
        let too_often = || {
            (
                StatusCode::TOO_MANY_REQUESTS,
                Problem::new("this pod calls too often", "wait, and try again"),
            )
        };
        budgets
            .entry(uid.into())
            .or_default()
            .spend(CALLS, now)
            .then_some(())
            .ok_or_else(too_often)
    }
}
