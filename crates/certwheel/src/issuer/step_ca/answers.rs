//! The fields of step-ca's answers that certwheel reads. Certificates are in PEM.

use serde::Deserialize;

use crate::cluster::JsonText;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Roots {
    pub crts: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Root {
    pub ca: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Signed {
    cert_chain: Option<Vec<String>>,
    crt: Option<String>,
    ca: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provisioners {
    /// Each type of provisioner has a shape of its own.
    provisioners: Option<Vec<JsonText>>,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JwkProvisioner {
    name: String,
    pub encrypted_key: String,
    #[serde(default)]
    pub key: PublicKey,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PublicKey {
    pub kid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub message: String,
}

impl Signed {
    /// Some may come twice.
    pub fn certificates(self) -> Vec<String> {
        let mut all: Vec<String> = self.cert_chain.unwrap_or_default();
        all.extend(self.crt);
        all.extend(self.ca);
        all
    }
}

impl Provisioners {
    pub fn find(&self, name: &str) -> Option<JwkProvisioner> {
        self.provisioners
            .iter()
            .flatten()
            .filter_map(|one| one.parse::<JwkProvisioner>().ok())
            .find(|one| one.name == name)
    }
}
