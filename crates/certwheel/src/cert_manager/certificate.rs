//! From the spec of a Certificate to that of a RotatingCertificate.

use std::collections::BTreeMap;

use certwheel_core::Problem;
use certwheel_core::expiry::default_warn_before;
use certwheel_core::pki::{KeyType, Name, Subject};
use certwheel_core::text::{one_of, quote};
use certwheel_core::time::{SECOND, SignedDuration, human, parse_at_least};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::{self, refuse_strangers, unsupported};
use super::issuer::IssuerRef;
use super::subject::SubjectFields;
use super::{CERTIFICATE_NAME, GROUP};
use crate::cluster::parse_name;

const DEFAULT_DURATION: SignedDuration = SignedDuration::from_hours(90 * 24);
const KNOWN: [&str; 39] = [
    "secretName",
    "issuerRef.name",
    "issuerRef.kind",
    "issuerRef.group",
    "commonName",
    "dnsNames",
    "ipAddresses",
    "uris",
    "emailAddresses",
    "literalSubject",
    "subject.countries",
    "subject.provinces",
    "subject.localities",
    "subject.streetAddresses",
    "subject.postalCodes",
    "subject.organizations",
    "subject.organizationalUnits",
    "subject.serialNumber",
    "duration",
    "renewBefore",
    "renewBeforePercentage",
    "renewal.policy",
    "privateKey.algorithm",
    "privateKey.size",
    "privateKey.encoding",
    "privateKey.rotationPolicy",
    "usages",
    "isCA",
    "secretTemplate.labels",
    "secretTemplate.annotations",
    "additionalOutputFormats.type",
    "keystores.jks",
    "keystores.pkcs12.create",
    "keystores.pkcs12.profile",
    "keystores.pkcs12.password",
    "keystores.pkcs12.passwordSecretRef.name",
    "keystores.pkcs12.passwordSecretRef.key",
    // These two are about CertificateRequests, of which none is made.
    "encodeUsagesInRequest",
    "revisionHistoryLimit",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Certificate {
    pub secret_name: String,
    pub issuer_ref: IssuerRef,
    #[serde(rename = "isCA")]
    pub is_ca: bool,
    common_name: Option<String>,
    dns_names: Vec<String>,
    ip_addresses: Vec<String>,
    uris: Vec<String>,
    email_addresses: Vec<String>,
    literal_subject: Option<String>,
    subject: SubjectFields,
    duration: Option<String>,
    renew_before: Option<String>,
    renew_before_percentage: Option<u8>,
    renewal: Renewal,
    private_key: PrivateKey,
    usages: Vec<String>,
    secret_template: Template,
    additional_output_formats: Vec<OutputFormat>,
    keystores: Keystores,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Renewal {
    policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PrivateKey {
    algorithm: Option<String>,
    size: u32,
    encoding: Option<String>,
    rotation_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct OutputFormat {
    r#type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keystores {
    jks: Keystore,
    pkcs12: Keystore,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Keystore {
    create: bool,
    profile: Option<String>,
    /// Of any type, so that no error quotes it.
    password: Option<Value>,
    password_secret_ref: Option<Value>,
}

/// What a Certificate's issuer comes down to.
pub enum Signer {
    /// The certificate is a CA, and signs itself.
    Itself,
    /// The Authority of this name, which only its namespace uses.
    Private(String),
    Shared {
        authority: String,
        /// `None` for an ACME CA, which decides the lifetime itself.
        longest: Option<SignedDuration>,
    },
}

pub struct Translation {
    pub spec: Value,
    /// Where it is met in another way than the Certificate says.
    pub differences: Vec<String>,
}

impl Certificate {
    /// Whatever it holds besides.
    pub fn read(spec: &Value) -> Result<Self, Problem> {
        let certificate: Self = fields::read(spec)?;
        parse_name(&certificate.secret_name).map_err(|it| it.at("secretName"))?;
        Ok(certificate)
    }

    /// It is an error if it holds a field that [`Self::translate`] would pass over.
    pub fn read_whole(spec: &Value) -> Result<Self, Problem> {
        refuse_strangers(spec, &KNOWN)?;
        Self::read(spec)
    }

    /// For following it. It is `Expiring` only once its renewal is long overdue.
    pub fn warn_before(&self) -> Option<String> {
        let life: SignedDuration = self.duration().ok()?.unwrap_or(DEFAULT_DURATION);
        let margin: SignedDuration = match self.renew_before_percentage {
            Some(share) => life / 100 * share.into(),
            None => duration("renewBefore", self.renew_before.as_deref()).ok()??,
        };
        (margin / 2 < default_warn_before(life)).then(|| written(margin / 2))
    }

    pub fn translate(&self, signer: &Signer) -> Result<Translation, Problem> {
        let mut spec: Value = json!({
            "secretName": self.secret_name,
            "source": self.source(signer)?,
            "keyType": self.key_type()?.name(),
        });
        let mut differences: Vec<String> = Vec::new();
        self.add_names(&mut spec, signer)?;
        self.add_times(&mut spec, signer, &mut differences)?;
        let usages: Vec<&str> = self.usages()?;
        if !usages.is_empty() {
            spec["usages"] = json!(usages);
        }
        let formats: Value = self.formats()?;
        if !formats.is_null() {
            spec["formats"] = formats;
        }
        let Template {
            labels,
            annotations,
        } = &self.secret_template;
        for (field, entries) in [("labels", labels), ("annotations", annotations)] {
            if !entries.is_empty() {
                spec["secretTemplate"][field] = json!(entries);
            }
        }
        Ok(Translation { spec, differences })
    }

    /// Has the Secret carry what cert-manager puts on it. `name` is the Certificate's.
    pub fn mark_secret(&self, name: &str, spec: &mut Value) {
        let template: &mut Value = &mut spec["secretTemplate"];
        template["labels"]["controller.cert-manager.io/fao"] = "true".into();
        template["annotations"][CERTIFICATE_NAME] = name.into();
        let mut mark = |key: &str, value: &str| {
            template["annotations"][format!("{GROUP}/{key}")] = value.into();
        };
        let IssuerRef { name, kind, group } = &self.issuer_ref;
        mark("issuer-name", name);
        mark("issuer-kind", kind.as_deref().unwrap_or_default());
        mark("issuer-group", group.as_deref().unwrap_or_default());
        mark(
            "common-name",
            self.common_name.as_deref().unwrap_or_default(),
        );
        mark("alt-names", &self.dns_names.join(","));
        mark("ip-sans", &self.ip_addresses.join(","));
        mark("uri-sans", &self.uris.join(","));
        if !self.email_addresses.is_empty() {
            mark("email-sans", &self.email_addresses.join(","));
        }
        for (_, key, values) in self.subject.lists() {
            if !values.is_empty() {
                mark(&format!("subject-{key}"), &values.join(","));
            }
        }
    }

    fn source(&self, signer: &Signer) -> Result<Value, Problem> {
        match signer {
            Signer::Itself => Ok(json!({"selfSignedCa": {}})),
            _ if self.is_ca => Err(unsupported(
                "isCA under any issuer but a `selfSigned` one",
                "make it a root, or keep this intermediate CA by other means",
            )),
            Signer::Private(authority) | Signer::Shared { authority, .. } => {
                Ok(json!({"authority": {"name": authority}}))
            }
        }
    }

    fn add_names(&self, spec: &mut Value, signer: &Signer) -> Result<(), Problem> {
        let lists = [
            &self.dns_names,
            &self.ip_addresses,
            &self.uris,
            &self.email_addresses,
        ];
        let names: Vec<String> = lists.into_iter().flatten().cloned().collect();
        Name::parse_distinct(&names)?;
        let has_fields: bool = !self.subject.is_empty();
        let own: Option<String> = self.subject.text(self.common_name.as_deref());
        let subject: Option<&String> = self.literal_subject.as_ref().or(own.as_ref());
        match (signer, subject) {
            _ if self.literal_subject.is_some() && own.is_some() => {
                return Err(Problem::new(
                    "literalSubject is given beside subject or commonName",
                    "keep one of them",
                ));
            }
            (_, None) if names.is_empty() => {
                return Err(Problem::new(
                    "it has no name",
                    "give dnsNames or commonName",
                ));
            }
            (_, None) => {}
            (Signer::Shared { .. }, _) if has_fields || self.literal_subject.is_some() => {
                return Err(unsupported(
                    "a subject beyond commonName from a CA that other namespaces share",
                    "leave subject and literalSubject out, or use an Issuer of this namespace",
                ));
            }
            (Signer::Shared { .. }, _) => spec["commonName"] = json!(self.common_name),
            (Signer::Itself | Signer::Private(_), Some(subject)) => {
                subject.parse::<Subject>()?;
                spec["subject"] = subject.as_str().into();
            }
        }
        if !names.is_empty() {
            spec["names"] = json!(names);
        }
        Ok(())
    }

    fn duration(&self) -> Result<Option<SignedDuration>, Problem> {
        duration("duration", self.duration.as_deref())
    }

    fn add_times(
        &self,
        spec: &mut Value,
        signer: &Signer,
        differences: &mut Vec<String>,
    ) -> Result<(), Problem> {
        let lifetime: Option<SignedDuration> = match (signer, self.duration()?) {
            (Signer::Shared { longest: None, .. }, asked) => {
                differences.extend(asked.map(|_| "duration: the ACME CA decides it".into()));
                None
            }
            (
                Signer::Shared {
                    longest: Some(longest),
                    ..
                },
                None,
            ) if *longest < DEFAULT_DURATION => {
                let most: String = human(*longest);
                differences.push(format!(
                    "duration: it is {most}, the most that its Authority allows"
                ));
                Some(*longest)
            }
            (_, asked) => asked.or(Some(DEFAULT_DURATION)),
        };
        if let Some(lifetime) = lifetime {
            spec["lifetime"] = written(lifetime).into();
        }
        let margin: Option<SignedDuration> = duration("renewBefore", self.renew_before.as_deref())?;
        match (margin, self.renew_before_percentage) {
            (Some(_), Some(_)) => {
                return Err(Problem::new(
                    "both renewBefore and renewBeforePercentage are given",
                    "keep one of them",
                ));
            }
            (Some(margin), None) => spec["renewBefore"] = written(margin).into(),
            (None, Some(share @ 5..=90)) => spec["renewAt"] = format!("{}%", 100 - share).into(),
            (None, Some(_)) => {
                return Err(unsupported("that renewBeforePercentage", "use 5 to 90"));
            }
            (None, None) => {}
        }
        match self.renewal.policy.as_deref() {
            None | Some("RenewBefore") => Ok(()),
            Some(other) => Err(refusal("renewal.policy", other, "leave it out")),
        }
    }

    fn key_type(&self) -> Result<KeyType, Problem> {
        let key: &PrivateKey = &self.private_key;
        if let Some(policy) = key.rotation_policy.as_deref().filter(|it| *it != "Always") {
            let fix: &str = "use Always: each renewal has a new key";
            return Err(refusal("privateKey.rotationPolicy", policy, fix));
        }
        let algorithm: &str = key.algorithm.as_deref().unwrap_or("RSA");
        let name: String = match (algorithm, key.size) {
            ("RSA", 0) => "rsa-2048".into(),
            ("RSA", bits) => format!("rsa-{bits}"),
            ("ECDSA", 0) => "ecdsa-p256".into(),
            ("ECDSA", bits) => format!("ecdsa-p{bits}"),
            ("Ed25519", _) => "ed25519".into(),
            _ => String::new(),
        };
        let found = KeyType::ALL.into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| {
            let fix: &str = "use RSA of 2048, 3072 or 4096, ECDSA of 256 or 384, or Ed25519";
            refusal("privateKey", &format!("{algorithm} {}", key.size), fix)
        })
    }

    /// Those of the key follow from its kind. With neither of the two, a leaf is good for both.
    fn usages(&self) -> Result<Vec<&'static str>, Problem> {
        let mut usages: Vec<&str> = Vec::new();
        for usage in &self.usages {
            match usage.as_str() {
                "server auth" => usages.push("server"),
                "client auth" => usages.push("client"),
                "digital signature" | "signing" | "key encipherment" => {}
                "cert sign" | "crl sign" if self.is_ca => {}
                other => return Err(refusal("the usage", other, "leave it out")),
            }
        }
        usages.sort_unstable();
        usages.dedup();
        Ok(usages)
    }

    /// `Null` if there are none.
    fn formats(&self) -> Result<Value, Problem> {
        let mut formats: Value = Value::Null;
        let encoding: &str = self.private_key.encoding.as_deref().unwrap_or("PKCS1");
        let choices = [("PKCS1", true), ("PKCS8", false)];
        if one_of(encoding, &choices).map_err(|it| it.at("privateKey.encoding"))? {
            formats["pkcs1"] = json!({});
        }
        for format in &self.additional_output_formats {
            match format.r#type.as_str() {
                "DER" => formats["der"] = json!({}),
                "CombinedPEM" => formats["combined"] = json!({"keyFirst": true}),
                other => {
                    return Err(refusal(
                        "the output format",
                        other,
                        "use DER or CombinedPEM",
                    ));
                }
            }
        }
        if self.keystores.jks.create {
            return Err(unsupported(
                "keystores.jks",
                "use keystores.pkcs12, which Java reads too",
            ));
        }
        if self.keystores.pkcs12.create {
            formats["pkcs12"] = self.keystores.pkcs12.format()?;
        }
        Ok(formats)
    }
}

impl Keystore {
    fn format(&self) -> Result<Value, Problem> {
        let mut format: Value = match self.profile.as_deref() {
            None | Some("Modern2023") => json!({}),
            // Whatever reads RC2 reads 3DES too.
            Some("LegacyRC2" | "LegacyDES") => json!({"legacy": true}),
            Some(other) => {
                return Err(refusal("keystores.pkcs12.profile", other, "use Modern2023"));
            }
        };
        match (&self.password_secret_ref, &self.password) {
            (Some(secret), None) => {
                format["passwordSecret"] = secret.clone();
                Ok(format)
            }
            (None, Some(password)) if password == "changeit" => Ok(format),
            _ => Err(unsupported(
                "a keystore whose password is not in a Secret",
                "give keystores.pkcs12.passwordSecretRef alone",
            )),
        }
    }
}

fn refusal(field: &str, value: &str, fix: &str) -> Problem {
    unsupported(&format!("{field} {}", quote(value)), fix)
}

fn duration(field: &str, text: Option<&str>) -> Result<Option<SignedDuration>, Problem> {
    let parse = |text: &str| parse_at_least(text, SECOND).map_err(|it| it.at(field));
    text.map(parse).transpose()
}

/// In the largest unit that holds it exactly.
pub fn written(duration: SignedDuration) -> String {
    let seconds: i64 = duration.as_secs();
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let fits = |(size, _): &(i64, &str)| seconds % size == 0;
    let (size, unit) = units.into_iter().find(fits).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}
