//! `certwheel inspect`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use certwheel_core::pki::review::{Case, Review, review};
use certwheel_core::pki::{Cert, Fingerprint, PrivateKey, pem, unlock};
use certwheel_core::spec::{Endpoint, Hello, Starttls, Target};
use certwheel_core::text::{decode, printable};
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use serde::Serialize;

use super::Outcome;
use super::output::{Tone, moment, paint, say, say_json, say_problem};
use crate::cluster::{Access, Cluster, parse_name, secret};
use crate::failure::Failure;
use crate::net;
use crate::os::files::{problem, read_pem, read_unlocked, read_up_to, read_word, shown};
use crate::verify::failure::Wording;
use crate::verify::handshake::Attempt;
use crate::verify::{Probe, Reached, Server, Sought, address};

#[derive(clap::Args)]
pub struct Args {
    /// A file of certificates or a key (- for standard input), HOST:PORT, an https:// URL, or secret/NAME
    target: String,
    /// Check the chain against these roots [default: the ca.crt beside a file, else the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Check that this key belongs to the certificate
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The password of a PKCS#12 file or an encrypted key
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The name to ask the server for, and to look for in the certificate [default: HOST]
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,
    /// Begin with this protocol's request for TLS
    #[arg(long, value_parser = Starttls::ALL.map(Starttls::name), value_name = "PROTOCOL")]
    starttls: Option<String>,
    /// Send a PROXY header first, as a load balancer would
    #[arg(long)]
    proxy_protocol: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Inspection {
    target: String,
    ok: bool,
    certificates: Vec<Details>,
    has_private_key: bool,
    notes: Vec<String>,
    faults: Vec<Problem>,
    unchecked: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    subject: String,
    issuer: String,
    names: Vec<String>,
    not_before: Timestamp,
    not_after: Timestamp,
    key_type: String,
    usages: Vec<&'static str>,
    self_signed: bool,
    serial: String,
    fingerprint: Fingerprint,
}

/// What was found at a target.
struct Found {
    target: String,
    certificates: Vec<Cert>,
    key: Option<PrivateKey>,
    roots: Option<Vec<Cert>>,
    host: Option<String>,
}

pub async fn run(args: Args) -> Outcome {
    let password: Option<String> = args.password_file.as_deref().map(read_word).transpose()?;
    let password: Option<&str> = password.as_deref();
    let read_roots = |path: &Path| read_unlocked(path, password, pem::certificates);
    let read_key = |path: &Path| read_unlocked(path, password, pem::private_key);
    let roots = args
        .ca
        .as_deref()
        .map(read_roots)
        .transpose()
        .map_err(name_the_flag)?;
    let key = args
        .key
        .as_deref()
        .map(read_key)
        .transpose()
        .map_err(name_the_flag)?;
    let is_address = !Path::new(&args.target).exists()
        && args.target.contains(':')
        && (!args.target.contains('/') || args.target.starts_with("https://"));
    let all = match args
        .target
        .strip_prefix("secret/")
        .filter(|_| !Path::new(&args.target).exists())
    {
        Some(name) => vec![fetch(&args, &parse_name(name).map_err(Failure::usage)?).await?],
        None if is_address => dial(&args).await?,
        None => vec![read(&args, password).map_err(name_the_flag)?],
    };
    let now = Timestamp::now();
    let inspect = |found: Found| {
        Inspection::new(
            Found {
                roots: roots.clone().or(found.roots),
                key: key.clone().or(found.key),
                ..found
            },
            now,
        )
    };
    let inspections: Vec<Inspection> = all.into_iter().map(inspect).collect();
    let ok = inspections.iter().all(|inspection| inspection.ok);
    if args.json {
        say_json(&serde_json::json!({"ok": ok, "chains": inspections}));
    } else {
        for inspection in &inspections {
            inspection.show(now);
        }
    }
    Ok(u8::from(!ok))
}

fn name_the_flag(problem: Problem) -> Problem {
    match problem.kind {
        ProblemKind::NeedsPassword => problem.with_fix("give it with --password-file"),
        _ => problem,
    }
}

fn read(args: &Args, password: Option<&str>) -> Result<Found, Problem> {
    let path = Path::new(&args.target);
    let bytes = match &*args.target {
        "-" => read_up_to(std::io::stdin(), pem::MAX_BYTES),
        _ => File::open(path).and_then(|file| read_up_to(file, pem::MAX_BYTES)),
    };
    let bytes = bytes.map_err(|error| problem("read", path, &error))?;
    let bytes = unlock(&bytes, password).map_err(|problem| problem.at(shown(path)))?;
    let (certificates, key) = match (pem::certificates(&bytes), pem::private_key(&bytes)) {
        (Ok(certificates), Ok(key)) => (certificates, Some(key)),
        (Err(_), Ok(key)) if !decode(&bytes).contains("CERTIFICATE-----") => {
            (Vec::new(), Some(key))
        }
        (_, Err(problem))
            if problem.kind == ProblemKind::NeedsPassword
                || decode(&bytes).contains("PRIVATE KEY-----") =>
        {
            return Err(problem.at(shown(path)));
        }
        (certificates, _) => (
            certificates.map_err(|problem| problem.at(shown(path)))?,
            None,
        ),
    };
    // A ca.crt that happens to lie beside some other certificate is no reason to call it broken.
    let beside = read_pem(&path.with_file_name("ca.crt"), pem::certificates).ok();
    let is_related = |roots: &Vec<Cert>| {
        path.ends_with("tls.crt")
            || certificates
                .iter()
                .any(|cert| roots.iter().any(|root| cert.is_issued_by(root)))
    };
    Ok(Found {
        target: shown(path),
        roots: beside.filter(is_related),
        certificates,
        key,
        host: args.server_name.clone(),
    })
}

async fn fetch(args: &Args, name: &str) -> Result<Found, Problem> {
    let cluster = Cluster::new(args.access.clone());
    let object = secret::object(cluster.default_namespace(), name);
    let content: secret::Secret = cluster.read_existing(&object).await?;
    let bytes = |key: &str| content.value(key).filter(|bytes| !bytes.is_empty());
    let place = |key: &str| format!("{object}: {key}");
    let certificates = |key: &str| {
        pem::certificates(bytes(key).unwrap_or_default()).map_err(|problem| problem.at(place(key)))
    };
    Ok(Found {
        target: object.to_string(),
        certificates: certificates("tls.crt")?,
        key: bytes("tls.key")
            .map(pem::private_key)
            .transpose()
            .map_err(|problem| problem.at(place("tls.key")))?,
        roots: bytes("ca.crt")
            .map(|_| certificates("ca.crt"))
            .transpose()?,
        host: args.server_name.clone(),
    })
}

async fn dial(args: &Args) -> Result<Vec<Found>, Failure> {
    let url = args
        .target
        .strip_prefix("https://")
        .map(|rest| rest.split('/').next().unwrap_or_default());
    let endpoint = url.map_or_else(
        || address::parse(&args.target),
        |host| address::parse(host).or_else(|_| address::parse(&format!("{host}:443"))),
    );
    let endpoint = Endpoint {
        hello: Hello {
            server_name: args.server_name.clone(),
            starttls: args.starttls.as_deref().map(Starttls::parse).transpose()?,
            proxy_protocol: args.proxy_protocol,
            skips_roots: true,
        },
        ..endpoint.map_err(Failure::usage)?
    };
    let host = args
        .server_name
        .clone()
        .unwrap_or_else(|| endpoint.host.clone());
    let mut found: Vec<Found> = Vec::new();
    let cluster = Arc::new(Cluster::new(args.access.clone()));
    let probe = Probe {
        wording: Wording::Flags,
        ..Probe::new(Target::Address(endpoint), cluster)
    };
    let shake = async |server: Server| Attempt::new(&server.hello).make(&server.door).await;
    for (target, reached) in probe.visit(Sought::default(), shake).await? {
        let certificates: Vec<Cert> = match reached {
            Reached::Answered(shown) => shown.chain,
            Reached::Failed(problem) => {
                return Err(problem.at(format!("{target} gave no handshake")).into());
            }
            Reached::NoPods => continue,
        };
        if found
            .iter()
            .all(|earlier| earlier.certificates != certificates)
        {
            found.push(Found {
                target,
                certificates,
                key: None,
                roots: None,
                host: Some(host.clone()),
            });
        }
    }
    Ok(found)
}

impl Inspection {
    fn new(found: Found, now: Timestamp) -> Self {
        let system_roots = if found.roots.is_none() {
            net::system_roots()
        } else {
            Arc::default()
        };
        let case = Case {
            certificates: &found.certificates,
            key: found.key.as_ref(),
            roots: found.roots.as_deref(),
            system_roots: &system_roots,
            host: found.host.as_deref(),
        };
        let Review {
            notes,
            faults,
            unchecked,
        } = review(&case, now);
        let certificates = found.certificates.iter().map(Details::new).collect();
        Self {
            target: found.target,
            ok: faults.is_empty(),
            certificates,
            has_private_key: found.key.is_some(),
            notes,
            faults,
            unchecked,
        }
    }

    fn show(&self, now: Timestamp) {
        say(paint(Tone::Strong, &self.target));
        for (details, number) in self.certificates.iter().zip(1..) {
            say(format!(
                "\n{number}. {}",
                paint(
                    Tone::Strong,
                    if details.subject.is_empty() {
                        "(no subject)"
                    } else {
                        &details.subject
                    }
                )
            ));
            let lines = [
                ("names", details.names.join(", ")),
                (
                    "issuer",
                    if details.self_signed {
                        "itself".into()
                    } else {
                        details.issuer.clone()
                    },
                ),
                ("from", moment(details.not_before, now)),
                ("until", moment(details.not_after, now)),
                ("key", details.key_type.clone()),
                ("usages", details.usages.join(", ")),
                ("serial", details.serial.clone()),
                ("sha256", details.fingerprint.to_string()),
            ];
            for (label, value) in lines.iter().filter(|(_, value)| !value.is_empty()) {
                say(format!("   {label:<7} {}", printable(value)));
            }
        }
        say("");
        for note in &self.notes {
            say(printable(note));
        }
        for fault in &self.faults {
            say_problem(Tone::Bad, "fault", fault);
        }
        for cause in &self.unchecked {
            say(paint(Tone::Caution, &format!("unchecked: {cause}")));
        }
        if self.ok && !self.unchecked.is_empty() {
            say("No faults found in what could be checked. Ask `openssl verify` about the rest.");
        } else if self.ok {
            say(paint(Tone::Good, "No faults found."));
        }
    }
}

impl Details {
    fn new(cert: &Cert) -> Self {
        let is_leaf = !cert.is_ca() || !cert.names().is_empty();
        let usages = [
            ("ca", cert.may_sign()),
            ("server", is_leaf && cert.usages().server),
            ("client", is_leaf && cert.usages().client),
        ];
        Self {
            subject: cert.subject().to_string(),
            issuer: cert.issuer().to_string(),
            names: cert.names().iter().map(ToString::to_string).collect(),
            not_before: cert.not_before(),
            not_after: cert.not_after(),
            key_type: cert.key_kind(),
            usages: usages
                .into_iter()
                .filter_map(|(usage, has)| has.then_some(usage))
                .collect(),
            self_signed: cert.is_self_signed(),
            serial: cert.serial(),
            fingerprint: cert.fingerprint(),
        }
    }
}
