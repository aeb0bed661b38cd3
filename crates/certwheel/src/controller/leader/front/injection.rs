//! The caBundles that take roots which certwheel does not rotate: those of the API server, or of a
//! Secret that someone else writes. As in cert-manager, an old root stays until it expires.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::facts::{Trusted, Written};
use certwheel_core::pki::{Cert, Fingerprint, pem};
use certwheel_core::time::{MINUTE, SECOND, Timestamp};

use super::later;
use crate::cert_manager::ALLOW_INJECTION;
use crate::cluster::config_map::ConfigMap;
use crate::cluster::secret::Secret;
use crate::cluster::{Cluster, Kind, Object};
use crate::controller::leader::{Leader, Next, after};
use crate::engine::{Trust, Urgency};
use crate::lock::lock;
use crate::trust::ca_bundle::{CaBundle, Settings};

impl Leader {
    /// With no `secret`, for the API server's.
    pub async fn keep_injections(&self, secret: &str) -> Result<Next, Problem> {
        // Under `follow` they are cert-manager's to write.
        if !self.cache.options.front_ends.replaces() {
            return Ok(None);
        }
        if lock(&self.front).rival.is_some() {
            return Ok(later());
        }
        let targets = lock(&self.index).plain_targets(secret);
        if targets.is_empty() {
            return Ok(None);
        }
        let roots: Vec<Cert> = roots(&self.cache.cluster, secret).await?;
        let mut pause = MINUTE * 10;
        for (object, opt_in) in targets {
            let target = CaBundle {
                cluster: self.cache.cluster.clone(),
                settings: Arc::new(Settings {
                    object,
                    is_optional: true,
                    opt_in: Some(opt_in),
                }),
            };
            if inject(&target, &roots).await? == Written::Conflict {
                pause = SECOND;
            }
        }
        Ok(after(pause, Urgency::CHANGED))
    }
}

async fn roots(cluster: &Cluster, secret: &str) -> Result<Vec<Cert>, Problem> {
    if secret.is_empty() {
        let namespace: &str = cluster.default_namespace();
        let object = Object::new(&Kind::CONFIG_MAP, namespace, "kube-root-ca.crt");
        let found: ConfigMap = cluster.read_existing(&object).await?;
        return pem::certificates(found.text("ca.crt").as_bytes()).map_err(|it| it.at(object));
    }
    let object: Object = Kind::SECRET.with_id(secret);
    let found: Secret = cluster.read_existing(&object).await?;
    if found.metadata.annotation(ALLOW_INJECTION) != "true" {
        return Err(Problem::new(
            format!("a caBundle asks for the roots of {object}, which does not allow that"),
            format!("annotate the Secret {ALLOW_INJECTION}=true"),
        ));
    }
    pem::certificates(found.value("ca.crt").unwrap_or_default())
        .map_err(|it| it.at(format!("{object}: ca.crt")))
}

async fn inject(target: &CaBundle, roots: &[Cert]) -> Result<Written, Problem> {
    let Trusted::Roots { held, found } = target.observe().await? else {
        return Ok(Written::Yes);
    };
    let has_ended = |root: &&Cert| root.not_after() <= Timestamp::now() && !roots.contains(root);
    let ended: Vec<Fingerprint> = found
        .iter()
        .filter(has_ended)
        .map(Cert::fingerprint)
        .collect();
    if ended.is_empty() && roots.iter().all(|root| held.contains(&root.fingerprint())) {
        return Ok(Written::Yes);
    }
    target.change(roots, &ended).await
}
