//! Finding the cluster and the default namespace, the way kubectl does.

use std::path::PathBuf;

use certwheel_core::{Problem, ProblemKind};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::Value;

use super::client::unusable as unusable_field;
use super::kubeconfig::PATHS;
use crate::net::proxy::Proxy;
use crate::os::files::shown;
use crate::os::users;

const OWN_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct Access {
    /// The cluster's credentials [default: $KUBECONFIG, else ~/.kube/config, else the pod's own]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of objects that name none [default: the context's, or the pod's own]
    #[arg(long, short, value_name = "NAME", value_parser = super::parse_name)]
    pub namespace: Option<String>,
    /// A kubeconfig in place of any file.
    #[arg(skip)]
    pub given: Option<Box<Kubeconfig>>,
}

pub(super) struct Destination {
    pub config: kube::Config,
    pub proxy: Option<Proxy>,
}

impl Access {
    pub fn default_namespace(&self) -> String {
        let found = || match self.read_kubeconfig() {
            Ok(Some(kubeconfig)) => self.context_in(&kubeconfig)?.namespace.clone(),
            _ => std::fs::read_to_string(OWN_NAMESPACE)
                .ok()
                .map(|name| name.trim().into()),
        };
        self.namespace
            .clone()
            .or_else(found)
            .unwrap_or_else(|| "default".into())
    }

    pub(super) async fn destination(&self) -> Result<Destination, Problem> {
        let Some(kubeconfig) = self.read_kubeconfig()? else {
            return in_cluster();
        };
        let proxy_url: Option<String> = self.proxy_url(&kubeconfig);
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let config: kube::Config = config.map_err(|error| unusable(&error))?;
        let server: &hyper::Uri = &config.cluster_url;
        if !matches!(server.scheme_str(), Some("http" | "https"))
            || server.host().is_none_or(str::is_empty)
        {
            return Err(unusable_field("server", "it is not an HTTP URL"));
        }
        let proxy: Option<Proxy> = match proxy_url {
            Some(url) => Some(Proxy::parse(&url).map_err(|it| it.at("proxy-url"))?),
            None => Proxy::for_url(server)?,
        };
        Ok(Destination { config, proxy })
    }

    fn context_in<'a>(&self, kubeconfig: &'a Kubeconfig) -> Option<&'a kube::config::Context> {
        let wanted: &String = self
            .context
            .as_ref()
            .or(kubeconfig.current_context.as_ref())?;
        let found = kubeconfig.contexts.iter().find(|it| it.name == *wanted)?;
        found.context.as_ref()
    }

    /// kube's own answer mixes it with the variables, and knows no `NO_PROXY`.
    fn proxy_url(&self, kubeconfig: &Kubeconfig) -> Option<String> {
        let wanted: &String = &self.context_in(kubeconfig)?.cluster;
        let found = kubeconfig.clusters.iter().find(|it| it.name == *wanted)?;
        found.cluster.as_ref()?.proxy_url.clone()
    }

    /// `None` if none was asked for and there is none in the usual place.
    fn read_kubeconfig(&self) -> Result<Option<Kubeconfig>, Problem> {
        if let Some(given) = &self.given {
            return Ok(Some(tidied(Kubeconfig::clone(given))));
        }
        let listed: Vec<PathBuf> = std::env::var_os("KUBECONFIG")
            .filter(|list| !list.is_empty())
            .map_or_else(
                || {
                    users::home()
                        .map(|home| home.join(".kube/config"))
                        .into_iter()
                        .collect()
                },
                |list| std::env::split_paths(&list).collect(),
            );
        let paths: Vec<PathBuf> = self.kubeconfig.clone().map_or_else(
            || listed.into_iter().filter(|path| path.is_file()).collect(),
            |path| vec![path],
        );
        paths
            .iter()
            .try_fold(None, |merged: Option<Kubeconfig>, path| {
                let next = Kubeconfig::read_from(path)
                    .and_then(|next| merged.unwrap_or_default().merge(tidied(next)));
                next.map(Some)
                    .map_err(|error| unusable(&error).at(shown(path)))
            })
    }
}

/// As kubectl reads it: an empty field is not set, base64 may be wrapped, and `server` needs no scheme.
fn tidied(kubeconfig: Kubeconfig) -> Kubeconfig {
    let mut tree: Value = serde_json::to_value(&kubeconfig).unwrap_or_default();
    tidy_fields(&mut tree);
    for kind in ["cluster", "context", "user"] {
        let entries = tree
            .get_mut(format!("{kind}s"))
            .and_then(Value::as_array_mut);
        for entry in entries.into_iter().flatten() {
            tidy_fields(&mut entry[kind]);
        }
    }
    serde_json::from_value(tree).unwrap_or(kubeconfig)
}

fn tidy_fields(entry: &mut Value) {
    let Some(fields) = entry.as_object_mut() else {
        return;
    };
    // A context must name a cluster, if only an empty one.
    fields.retain(|name, value| name == "cluster" || value != "");
    // kube has made an empty path the kubeconfig's own folder.
    let is_folder = |value: &Value| value.as_str().is_some_and(|path| path.ends_with('/'));
    fields.retain(|name, value| !(PATHS.contains(&name.as_str()) && is_folder(value)));
    let has_tls = |name: &String| name.starts_with("certificate-authority") || name.contains("tls");
    let has_tls: bool = fields
        .iter()
        .any(|(name, value)| has_tls(name) && !value.is_null());
    for (name, value) in fields {
        match value.as_str() {
            Some(data) if name.ends_with("-data") => {
                *value = data.split_whitespace().collect::<String>().into()
            }
            Some(server) if name == "server" && !server.contains("://") => {
                // kubectl takes HTTP for any host, and then leaves the login out.
                let is_local: bool = ["localhost:", "127.0.0.1:"]
                    .iter()
                    .any(|it| server.starts_with(it));
                let scheme: &str = if is_local && !has_tls {
                    "http"
                } else {
                    "https"
                };
                *value = format!("{scheme}://{server}").into();
            }
            _ => {}
        }
    }
}

/// A pod's own API server is never behind a proxy.
pub(super) fn in_cluster() -> Result<Destination, Problem> {
    let none = |_| {
        Problem::new(
            "there is no kubeconfig, and this is no pod with a service account",
            "give one with --kubeconfig or $KUBECONFIG",
        )
    };
    Ok(Destination {
        config: kube::Config::incluster().map_err(none)?,
        proxy: None,
    })
}

/// The parser's own message quotes the file, which holds keys.
fn unusable(error: &KubeconfigError) -> Problem {
    let cause = match error {
        KubeconfigError::Parse(_) => "it is not valid".into(),
        KubeconfigError::ParseClusterUrl(_) => "its `server` is not a URL".into(),
        KubeconfigError::ParseProxyUrl(_) => {
            "its `proxy-url`, or else HTTPS_PROXY, is not a URL".into()
        }
        KubeconfigError::ParseCertificates(_) => "its `certificate-authority` is not PEM".into(),
        other => certwheel_core::redact::last_words(other.to_string().as_bytes())
            .trim_start_matches(": ")
            .to_owned(),
    };
    let kind: ProblemKind = match error {
        KubeconfigError::LoadCertificateAuthority(_)
        | KubeconfigError::LoadClientCertificate(_)
        | KubeconfigError::LoadClientKey(_)
        | KubeconfigError::ParseCertificates(_) => ProblemKind::Unauthenticated,
        _ => ProblemKind::Other,
    };
    Problem::new(
        format!("the kubeconfig cannot be used: {cause}"),
        "check it with `kubectl config view`",
    )
    .of_kind(kind)
}
