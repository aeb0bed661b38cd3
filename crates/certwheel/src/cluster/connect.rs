//! Finding the cluster and the default namespace, the way kubectl does.

use std::path::PathBuf;

use certwheel_core::{Problem, ProblemKind};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::os::files::shown;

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

impl Access {
    pub fn default_namespace(&self) -> String {
        let from_kubeconfig = |kubeconfig: Kubeconfig| {
            let wanted = self.context.clone().or(kubeconfig.current_context)?;
            kubeconfig
                .contexts
                .into_iter()
                .find(|context| context.name == wanted)?
                .context?
                .namespace
        };
        let found = || match self.read_kubeconfig() {
            Ok(Some(kubeconfig)) => from_kubeconfig(kubeconfig),
            _ => std::fs::read_to_string(OWN_NAMESPACE)
                .ok()
                .map(|name| name.trim().into()),
        };
        self.namespace
            .clone()
            .or_else(found)
            .unwrap_or_else(|| "default".into())
    }

    pub(super) async fn config(&self) -> Result<kube::Config, Problem> {
        let Some(kubeconfig) = self.read_kubeconfig()? else {
            return in_cluster();
        };
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .map_err(|error| unusable(&error))
    }

    /// `None` if none was asked for and there is none in the usual place.
    fn read_kubeconfig(&self) -> Result<Option<Kubeconfig>, Problem> {
        if let Some(given) = &self.given {
            return Ok(Some(Kubeconfig::clone(given)));
        }
        let listed: Vec<PathBuf> = std::env::var_os("KUBECONFIG")
            .filter(|list| !list.is_empty())
            .map_or_else(
                || {
                    std::env::home_dir()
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
                    .and_then(|next| merged.unwrap_or_default().merge(next));
                next.map(Some)
                    .map_err(|error| unusable(&error).at(shown(path)))
            })
    }
}

pub(super) fn in_cluster() -> Result<kube::Config, Problem> {
    let none = |_| {
        Problem::new(
            "there is no kubeconfig, and this is no pod with a service account",
            "give one with --kubeconfig or $KUBECONFIG",
        )
    };
    kube::Config::incluster().map_err(none)
}

/// The parser's own message quotes the file, which holds keys.
fn unusable(error: &KubeconfigError) -> Problem {
    let cause = match error {
        KubeconfigError::Parse(_) => "it is not valid".into(),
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
