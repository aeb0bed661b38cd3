//! Calls straight to the API server.
//!
//! A run of kubectl takes 0.1 s of a core, so tests that polled with it would starve what they wait for.

use std::time::Duration;

use hyper::Request;
use hyper::header::ACCEPT;
use hyper::http::request::Builder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;

use super::lab::Lab;
use crate::support::wait_for;

const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// What a test leaves in its namespace. Each comes before what it would have made again.
const NAMESPACED: [&str; 9] = [
    "deployment",
    "statefulset",
    "pod",
    "ingress",
    "certificate",
    "issuer",
    "rcert",
    "service",
    "secret",
];
const CLUSTER_WIDE: [&str; 5] = [
    "authority",
    "mutatingwebhookconfiguration",
    "validatingwebhookconfiguration",
    "apiservice",
    "crd",
];

/// Where the objects of a kind are, by its name for kubectl.
fn path(kind: &str, namespace: &str) -> String {
    let pattern = match kind {
        "configmap" => "/api/v1/namespaces/{}/configmaps",
        "pod" => "/api/v1/namespaces/{}/pods",
        "secret" => "/api/v1/namespaces/{}/secrets",
        "service" => "/api/v1/namespaces/{}/services",
        "deployment" => "/apis/apps/v1/namespaces/{}/deployments",
        "statefulset" => "/apis/apps/v1/namespaces/{}/statefulsets",
        "ingress" => "/apis/networking.k8s.io/v1/namespaces/{}/ingresses",
        "lease" => "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
        "apiservice" => "/apis/apiregistration.k8s.io/v1/apiservices",
        "clusterrole" => "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        "crd" => "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        "csr" => "/apis/certificates.k8s.io/v1/certificatesigningrequests",
        "mutatingwebhookconfiguration" => {
            "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        }
        "validatingwebhookconfiguration" => {
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
        }
        "authority" => "/apis/certwheel.dev/v1alpha1/authorities",
        "host.certwheel.dev" => "/apis/certwheel.dev/v1alpha1/hosts",
        "rcert" => "/apis/certwheel.dev/v1alpha1/namespaces/{}/rotatingcertificates",
        "certificate" => "/apis/cert-manager.io/v1/namespaces/{}/certificates",
        "issuer" => "/apis/cert-manager.io/v1/namespaces/{}/issuers",
        _ => panic!("add the kind {kind} to this table"),
    };
    pattern.replace("{}", namespace)
}

impl Lab {
    /// `object` is `[-n NAMESPACE] KIND/NAME`. `Null` only if the server says that it does not exist.
    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        let object = object.replace("demo", &self.name);
        let (namespace, object) = match object.strip_prefix("-n ") {
            Some(rest) => rest.split_once(' ').map(|(a, b)| (Some(a), b)).unwrap(),
            None => (None, object.as_str()),
        };
        let (kind, name) = object.split_once('/').unwrap();
        let mut found: Option<Value> = None;
        wait_for(&format!("an answer about {object}"), || {
            found = self.as_admin(async |client| {
                let all = path(kind, namespace.unwrap_or(client.default_namespace()));
                call(&client, Request::get(format!("{all}/{name}"))).await
            });
            found.is_some()
        });
        found.unwrap()
    }

    /// What is left would keep the API server and the controller busy, and slow every later test.
    pub(super) fn delete_own_objects(&self) {
        self.as_admin(async |client| {
            // A test may have moved to a namespace of its making, or to the one that all share.
            let namespace = match client.default_namespace() {
                "default" => &self.name,
                own => own,
            };
            for kind in NAMESPACED {
                call(&client, Request::delete(path(kind, namespace))).await;
            }
            for kind in CLUSTER_WIDE {
                let all = path(kind, "");
                let names = Request::get(&all).header(ACCEPT, ONLY_METADATA);
                let list = call(&client, names).await.unwrap_or_default();
                for item in list["items"].as_array().into_iter().flatten() {
                    let name = item["metadata"]["name"].as_str().unwrap();
                    if name.contains(&self.name) {
                        call(&client, Request::delete(format!("{all}/{name}"))).await;
                    }
                }
            }
        });
    }

    /// The file is read each time, since a test may point it at another namespace or cluster.
    fn as_admin<T>(&self, work: impl AsyncFnOnce(Client) -> T) -> T {
        let file = Kubeconfig::read_from(self.path("admin")).unwrap();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(async {
            let options = KubeConfigOptions::default();
            let mut config = Config::from_custom_kubeconfig(file, &options)
                .await
                .unwrap();
            config.proxy_url = None;
            config.read_timeout = Some(Duration::from_secs(60));
            work(Client::try_from(config).unwrap()).await
        })
    }
}

/// `None` if the server is away, or does not tell.
async fn call(client: &Client, request: Builder) -> Option<Value> {
    match client.request(request.body(Vec::new()).unwrap()).await {
        Ok(answer) => Some(answer),
        Err(kube::Error::Api(status)) if status.code == 404 => Some(Value::Null),
        Err(_) => None,
    }
}
