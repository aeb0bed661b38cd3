//! `certwheel manifests`: a Deployment that runs a config, with the least RBAC for it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use serde_json::{Value, json};

use super::Outcome;
use super::output::say;
use crate::cluster::{Access, Cluster};

use crate::cluster::{Object, Right, parse_name};
use crate::config::{Config, Demand, Surroundings};
use crate::failure::Failure;
use crate::model::Description;

const PORT: u16 = 9090;
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(clap::Args)]
pub struct Args {
    /// The config. It may use only Kubernetes objects, addresses and URLs
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The certwheel image
    #[arg(long)]
    image: String,
    /// The name of the Deployment and of its account
    #[arg(long, default_value = "certwheel", value_parser = parse_name)]
    name: String,
    /// How many copies to run. They need no leader
    #[arg(long, default_value_t = 1, value_name = "COUNT")]
    replicas: u16,
    #[command(flatten)]
    access: Access,
}

pub fn run(args: &Args) -> Outcome {
    let cluster = Arc::new(Cluster::new(args.access.clone()));
    let text = Config::read_text(&args.config)?;
    let config = Config::parse(
        &text,
        &args.config,
        Surroundings {
            cluster: &cluster,
            state: None,
        },
        Demand::Certificates,
    )?;
    config
        .certificates
        .iter()
        .try_for_each(check_fits_in_a_pod)
        .map_err(Failure::usage)?;
    if config.notifiers().any(|it| it.uses_this_machine()) {
        return Err(Failure::usage(Problem::new(
            "notify: it runs a command or reads a file, and the Deployment has neither",
            "use `http` with `url`, or write the Deployment yourself",
        )));
    }
    let name = &args.name;
    let namespace = cluster.default_namespace();
    let mut objects: Vec<Value> = vec![object("v1", "ServiceAccount", namespace, name, json!({}))];
    objects.extend(roles(
        config.certificates.iter().flat_map(|it| it.needs().rights),
        namespace,
        name,
    ));
    objects.push(object(
        "v1",
        "ConfigMap",
        namespace,
        &format!("{name}-config"),
        json!({"data": {"certwheel.yaml": text}}),
    ));
    objects.push(object(
        "apps/v1",
        "Deployment",
        namespace,
        name,
        json!({"spec": deployment(args, &text)}),
    ));
    for object in objects {
        say(format!(
            "---\n{}",
            serde_saphyr::to_string(&object)
                .map_err(Problem::internal)?
                .trim_end_matches('\n')
        ));
    }
    Ok(0)
}

fn check_fits_in_a_pod(description: &Description) -> Result<(), Problem> {
    let problem = if description.needs().uses_this_machine() {
        Problem::new(
            "it uses files, commands or signals, and the Deployment has none of them",
            "use the Kubernetes kinds, or write the Deployment yourself",
        )
    } else if description.needs_state_folder() {
        Problem::new(
            "its CA would be lost with the pod",
            "keep it in a Secret: `source: {ca: {secret: {name: my-ca}}}`",
        )
    } else {
        return Ok(());
    };
    Err(problem.at(&description.name))
}

/// A role and its binding for each namespace, and for the cluster if need be.
fn roles(rights: impl Iterator<Item = Right>, home: &str, account: &str) -> Vec<Value> {
    let mut verbs: BTreeMap<Object, BTreeSet<&str>> = BTreeMap::new();
    for Right(object, verb) in rights {
        verbs.entry(object).or_default().insert(verb);
    }
    let mut rules: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for (
        Object {
            kind,
            namespace,
            name,
        },
        verbs,
    ) in &verbs
    {
        let mut rule =
            json!({"apiGroups": [kind.group], "resources": [kind.resource], "verbs": verbs});
        if !name.is_empty() {
            rule["resourceNames"] = json!([name]);
        }
        rules.entry(namespace).or_default().push(rule);
    }
    let role_and_binding = |(namespace, rules): (&str, Vec<Value>)| {
        let kind = if namespace.is_empty() {
            "ClusterRole"
        } else {
            "Role"
        };
        // Outside its own namespace the name must not meet that of another installation.
        let name = if namespace == home {
            account.into()
        } else {
            format!("{account}:{home}")
        };
        let binding = json!({
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": account}],
        });
        let version = format!("{RBAC}/v1");
        [
            object(&version, kind, namespace, &name, json!({"rules": rules})),
            object(
                &version,
                &format!("{kind}Binding"),
                namespace,
                &name,
                binding,
            ),
        ]
    };
    rules.into_iter().flat_map(role_and_binding).collect()
}

fn deployment(args: &Args, config: &str) -> Value {
    let labels =
        json!({"app.kubernetes.io/name": "certwheel", "app.kubernetes.io/instance": args.name});
    let probe = |path: &str| json!({"httpGet": {"path": path, "port": "metrics"}});
    let container = json!({
        "name": "certwheel",
        "image": args.image,
        "command": ["certwheel", "run", "--config", "/etc/certwheel/certwheel.yaml", "--metrics", format!(":{PORT}")],
        "ports": [{"name": "metrics", "containerPort": PORT}],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "128Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/certwheel", "readOnly": true}],
    });
    json!({
        "replicas": args.replicas,
        // Copies with different configs would undo each other's work, and a short gap does no harm.
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels, "annotations": {"internal.certwheel.dev/config": Fingerprint::of(config.as_bytes()).short()}},
            "spec": {
                "serviceAccountName": args.name,
                "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [container],
                "volumes": [{"name": "config", "configMap": {"name": format!("{}-config", args.name)}}],
            },
        },
    })
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest["metadata"] = json!({"name": name});
    if !namespace.is_empty() {
        rest["metadata"]["namespace"] = namespace.into();
    }
    rest
}
