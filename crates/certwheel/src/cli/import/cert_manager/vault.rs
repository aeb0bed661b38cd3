//! A `vault` issuer.

use certwheel_core::Problem;
use serde_json::{Value, json};

use super::{Source, pem_of, tidied};
use crate::cert_manager::strangers;

const KNOWN: [&str; 9] = [
    "vault.server",
    "vault.path",
    "vault.namespace",
    "vault.caBundle",
    "vault.auth.tokenSecretRef",
    "vault.auth.appRole",
    "vault.auth.kubernetes.mountPath",
    "vault.auth.kubernetes.role",
    "vault.auth.kubernetes.secretRef",
];

pub fn source(spec: &Value) -> Result<Source, Problem> {
    let vault: &Value = &spec["vault"];
    let mut source = Source::default();
    source.note_lost(strangers(spec, &KNOWN));
    let path: &str = vault["path"].as_str().unwrap_or_default().trim_matches('/');
    let is_plain =
        |(mount, role): &(&str, &str)| !mount.contains("/issuer/") && !role.contains('/');
    let (mount, role) = path.rsplit_once("/sign/").filter(is_plain).ok_or_else(|| {
        Problem::new(
            "vault.path is not MOUNT/sign/ROLE",
            "give it a role, and have that name the issuer",
        )
    })?;
    source.spec = tidied(json!({"vault": {
        "url": vault["server"],
        "mount": mount,
        "role": role,
        "namespace": vault["namespace"],
        "ca": pem_of(&vault["caBundle"])?,
        "login": login(&vault["auth"], &mut source)?,
    }}));
    source.notes.push(
        "where the mount holds only an intermediate, give its root as source.vault.roots".into(),
    );
    Ok(source)
}

fn login(auth: &Value, source: &mut Source) -> Result<Value, Problem> {
    let (app_role, kubernetes): (&Value, &Value) = (&auth["appRole"], &auth["kubernetes"]);
    if auth["tokenSecretRef"].is_object() {
        Ok(json!({"tokenSecret": source.secret(&auth["tokenSecretRef"], "token")}))
    } else if app_role.is_object() {
        let secret: Value = source.secret(&app_role["secretRef"], "secretId");
        Ok(
            json!({"appRole": {"mount": app_role["path"], "roleId": app_role["roleId"], "secretIdSecret": secret}}),
        )
    } else if kubernetes.is_object() {
        let path: &str = kubernetes["mountPath"].as_str().unwrap_or_default();
        let mount: &str = path.trim_matches('/').trim_start_matches("v1/auth/");
        let token: Value = source.secret(&kubernetes["secretRef"], "token");
        if token.is_null() {
            source.notes.push("bind its Vault role to the controller's service account, with the audience `vault`".into());
        }
        Ok(
            json!({"kubernetes": {"mount": mount, "role": kubernetes["role"], "tokenSecret": token}}),
        )
    } else {
        Err(Problem::new(
            "its login does not carry over",
            "use a token, an AppRole or the Kubernetes login",
        ))
    }
}
