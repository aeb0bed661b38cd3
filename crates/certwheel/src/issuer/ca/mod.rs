//! Source `ca`: certwheel's own CA, or with `cert` and `key` the user's.

pub mod built_in;
mod exec_signer;
pub mod own;
pub mod signer;

use std::sync::Arc;

use certwheel_core::authority::Policy;
use certwheel_core::time::SECOND;

use self::own::OwnCa;
use crate::cluster;
use crate::settings::common::{PATH_KEYS, named, paths};
use crate::settings::{Fields, Home, Kind, Setting, SourceSettings};

pub const KIND: Kind<dyn SourceSettings> = Kind::new("ca", read);
const OF_BUILT_IN: [&str; 3] = ["lifetime", "secret", "signer"];

fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let of_own: &[&str] = if setting.is_on_authority() {
        &["secretName"]
    } else {
        &PATH_KEYS
    };
    let fields: Fields<'_> = setting.source_fields(&[&OF_BUILT_IN, of_own, &["bridge"]].concat());
    if let Some(name) = fields.get("secretName") {
        let secret = cluster::secret::object(setting.cluster().default_namespace(), name.text()?);
        return Some(Arc::new(OwnCa::Secret(setting.secret(secret))));
    }
    if PATH_KEYS.iter().any(|key| fields.get(key).is_some()) {
        fields.forbid(
            &OF_BUILT_IN,
            "it is a setting of the built-in CA, and `cert` names your own",
        );
        return Some(Arc::new(OwnCa::Files(paths(&fields)?)));
    }
    let policy = Policy {
        lifetime: fields
            .get("lifetime")
            .and_then(|it| it.duration(SECOND * 15)),
        settle: setting.settle(),
        has_signer: fields.get("signer").is_some(),
    };
    let bridge: bool = fields
        .get("bridge")
        .and_then(Setting::boolean)
        .unwrap_or(true);
    let home: Home = match fields.get("secret") {
        Some(secret) => {
            let secret: Fields<'_> = secret.fields(&["namespace", "name"]);
            Home::in_secret(named(&secret, &cluster::Kind::SECRET)?)
        }
        None => Home::StateFolder,
    };
    Some(Arc::new(built_in::Settings {
        policy,
        bridge,
        home,
        signer: fields.get("signer").and_then(signer::read),
    }))
}
