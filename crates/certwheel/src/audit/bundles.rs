//! What the API server trusts: the caBundles of webhooks, aggregated APIs and conversions.

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Rejection, Window, order_chain, validate};
use certwheel_core::time::Timestamp;

use super::finding::{Expiry, Fault, Finding, window_of};
use super::{Report, SYSTEM_ROOTS};
use crate::cluster::{ClientConfig, Kind, Object, WithClientConfigs};
use crate::trust::bundle::salvage;

/// One place from which the API server makes calls.
pub struct Caller {
    pub object: Object,
    /// With its port. `None` for a URL.
    pub service: Option<(Object, i32)>,
    /// `None` if it has no caBundle, and so goes by the system's roots.
    roots: Option<Vec<Cert>>,
    /// Another injector writes its caBundle.
    pub has_injector: bool,
}

pub fn callers(kind: &'static Kind, found: &WithClientConfigs) -> Vec<Caller> {
    let is_of_injector = |key: &String| {
        key.starts_with("cert-manager.io/inject-") || key.ends_with("openshift.io/inject-cabundle")
    };
    let has_injector: bool = found.metadata.annotations.keys().any(is_of_injector);
    found
        .client_configs(kind)
        .into_iter()
        .filter_map(|(_, config)| Caller::new(found.metadata.object(kind), &config, has_injector))
        .collect()
}

impl Caller {
    /// `None` if it makes no calls, or checks no certificate.
    fn new(object: Object, config: &ClientConfig, has_injector: bool) -> Option<Self> {
        if config.skips_verification || (config.service.is_none() && config.url.is_none()) {
            return None;
        }
        let service: Option<(Object, i32)> = config.service.as_ref().map(|service| {
            let object = Object::new(&Kind::SERVICE, &service.namespace, &service.name);
            (object, service.port.unwrap_or(443))
        });
        let roots: Option<Vec<Cert>> = match config.ca_bundle() {
            [] => None,
            bundle => Some(salvage(bundle)),
        };
        Some(Self {
            object,
            service,
            roots,
            has_injector,
        })
    }

    /// An old root beside a newer one does no harm, so the bundle is judged by its last.
    pub fn check(&self, report: &mut Report) {
        report.counts.ca_bundles += 1;
        if self.service.is_none() {
            report.unseen.push(Problem::new(
                format!("{} calls a URL, which is not dialled", self.object),
                "check it with `certwheel inspect HOST:PORT`",
            ));
        }
        let Some(roots) = &self.roots else { return };
        let Some(last) = roots.iter().max_by_key(|root| root.not_after()) else {
            let finding = Finding::new(
                Fault::Unreadable,
                &self.object,
                "its caBundle holds no certificate",
                "give it the server's root, as base64 of PEM",
            );
            return report.findings.push(finding);
        };
        let window: Window = window_of(last);
        report.findings.extend(Finding::of_dates(
            &self.object,
            &format!("the root {} in its caBundle", last.title()),
            window,
            report.at,
        ));
        report
            .expiries
            .push(Expiry::new(&self.object, last.title(), window));
    }

    pub fn host(&self) -> Option<String> {
        self.service
            .as_ref()
            .map(|(service, _)| format!("{}.{}.svc", service.name, service.namespace))
    }

    /// What certwheel cannot check of `chain`.
    pub fn doubt(&self, chain: &[Cert], now: Timestamp) -> Option<String> {
        match validate(chain, self.roots.as_ref().unwrap_or(&SYSTEM_ROOTS), now) {
            Err(Rejection::Unchecked(cause)) => Some(cause),
            _ => None,
        }
    }

    /// Why the API server refuses `chain`, if it does. It takes some that OpenSSL does not.
    pub fn refusal(&self, chain: &[Cert], now: Timestamp) -> Option<String> {
        let leaf: &Cert = chain.first()?;
        let host: String = self.host()?;
        let roots = self.roots.as_ref().unwrap_or(&SYSTEM_ROOTS);
        let is_linked = || {
            order_chain(leaf, chain).iter().any(|cert| {
                roots
                    .iter()
                    .any(|root| now < root.not_after() && cert.is_issued_by(root))
            })
        };
        match validate(chain, roots, now) {
            Err(Rejection::Untrusted | Rejection::Other(_)) if self.roots.is_none() => {
                Some("there is no caBundle, and no public root signed it".into())
            }
            Err(Rejection::Untrusted | Rejection::Other(_)) if !is_linked() => Some(format!(
                "its issuer {} is not among the caBundle's valid roots",
                leaf.issuer()
            )),
            Err(
                rejection @ (Rejection::Expired | Rejection::NotYetValid | Rejection::Constrained),
            ) => Some(rejection.to_string()),
            _ => leaf
                .names()
                .iter()
                .all(|name| !name.covers(&host))
                .then(|| format!("it lacks the name {host}")),
        }
    }
}
