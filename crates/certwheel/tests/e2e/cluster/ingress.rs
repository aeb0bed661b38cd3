//! Ingresses and Gateways, served by two pods of a real Traefik.

use serde_json::{Value, json};

use super::controller::QUICK;
use super::issuers::acme::{Public, add_gateway_api};
use super::lab::Lab;
use super::workloads::{listening, mounting, nginx};
use crate::support::{Client, Traffic, wait_for};

/// Behind the Service that the lab's controller was told of. Gives its address.
fn add_traefik(lab: &Lab) -> String {
    add_gateway_api(lab);
    // It is too large to be worth an image.
    let program = json!({"name": "program", "hostPath": {"path": lab.sh("command -v traefik").ok().stdout.trim()}});
    let arguments = [
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        "--entrypoints.websecure.address=:443",
        "--providers.providersthrottleduration=100ms",
        "--providers.kubernetesingress.ingressclass=traefik",
        "--providers.kubernetesgateway.labelselector=in-pods",
        "--providers.kubernetesgateway.namespaces=demo",
    ];
    let container = json!({"name": "traefik", "image": "lab.local/tools:1", "command": ["/traefik"], "volumeMounts": [{"name": "program", "mountPath": "/traefik"}], "args": arguments, "readinessProbe": {"tcpSocket": {"port": 443}, "periodSeconds": 1}});
    let labels = json!({"app": "traefik"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "volumes": [program], "terminationGracePeriodSeconds": 1}});
    let metadata = json!({"name": "traefik", "namespace": "traefik"});
    lab.kubectl("create namespace traefik");
    lab.kubectl("create clusterrolebinding traefik --clusterrole cluster-admin --serviceaccount traefik:default");
    for object in [
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": "traefik"}, "spec": {"controller": "traefik.io/ingress-controller"}}),
        json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass", "metadata": {"name": "traefik", "labels": {"in-pods": "true"}}, "spec": {"controllerName": "traefik.io/gateway-controller"}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 443}]}}),
    ] {
        lab.apply(&object.to_string());
    }
    lab.wait_for_rollout("-n traefik deployment/traefik");
    let service = lab.get("-n traefik service/traefik");
    format!("{}:443", service["spec"]["clusterIP"].as_str().unwrap())
}

/// It only has Traefik load the Secret, so each call gets a 404.
fn add_ingress(lab: &Lab, name: &str, secret: &str, annotations: Value) {
    let host = format!("{name}.example.test");
    let spec = json!({"ingressClassName": "traefik", "tls": [{"secretName": secret, "hosts": [host]}], "rules": [{"host": host}]});
    let metadata = json!({"name": name, "annotations": annotations});
    lab.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec}).to_string());
}

fn add_gateway(lab: &Lab, name: &str, annotations: Value) {
    let tls = json!({"certificateRefs": [{"name": name, "kind": "Secret", "group": ""}]});
    let routes = json!({"namespaces": {"from": "Same"}});
    let listener = json!({"name": "https", "protocol": "HTTPS", "port": 443, "hostname": format!("{name}.example.test"), "tls": tls, "allowedRoutes": routes});
    let spec = json!({"gatewayClassName": "traefik", "listeners": [listener]});
    let metadata = json!({"name": name, "annotations": annotations});
    lab.apply(&json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": metadata, "spec": spec}).to_string());
}

#[test]
fn traefik_serves_each_renewal_from_the_built_in_ca_and_from_pebble_with_no_failed_handshake() {
    let lab = Lab::with_controller("");
    let public = Public::start(&lab);
    let roots = json!(lab.read("pebble-0.pem"));
    public.authority(&format!("{}, roots: {roots}", public.dns_solver()));
    lab.authority(
        "demo-own",
        &format!("{QUICK}, allowedNames: ['*.example.test']"),
    );
    let address = add_traefik(&lab);

    let (own, acme) = (
        json!({"certwheel.dev/authority": "demo-own"}),
        json!({"certwheel.dev/authority": "demo"}),
    );
    add_ingress(&lab, "a", "a", own.clone());
    add_ingress(&lab, "shares", "a", own.clone());
    add_gateway(&lab, "b", own);
    add_ingress(&lab, "c", "c", acme.clone());
    add_gateway(&lab, "d", acme);
    add_ingress(
        &lab,
        "e",
        "e",
        json!({"cert-manager.io/cluster-issuer": "demo-own", "cert-manager.io/duration": "48h"}),
    );
    lab.wait_for_condition("certificate/e", "Served", "");
    wait_for("both hosts", || {
        lab.get("rcert/a.ingress")["spec"]["names"][1].is_string()
    });
    for secret in ["a", "b", "c", "d"] {
        lab.wait_for_condition(&format!("rcert/{secret}.ingress"), "Served", "");
    }
    wait_for("two pods for each of five Secrets", || {
        let status = lab.ask_namespace("status");
        status.code == Some(0) && status.stdout.matches("(stored)").count() == 10
    });
    assert_eq!(lab.get("rcert/e.certificate")["spec"]["lifetime"], "2d");

    lab.write("own.pem", lab.stored("a", "ca.crt")[0].to_pem());
    let hosts = [
        ("shares", "a", "own.pem"),
        ("b", "b", "own.pem"),
        ("c", "c", "pebble-0.pem"),
        ("d", "d", "pebble-0.pem"),
        ("e", "e", "own.pem"),
    ];
    let traffic: [(&str, Traffic); 5] = hosts.map(|(host, secret, roots)| {
        let client = Client::new(&lab, roots).to(&address, &format!("{host}.example.test"));
        (secret, client.expecting(b"HTTP/1.1 404").keep_calling())
    });
    for _ in 0..2 {
        traffic
            .iter()
            .for_each(|(_, calls)| calls.wait_for_more(10));
        lab.ask_namespace("renew --wait --timeout 2m")
            .ok()
            .says("(verified)");
        for (secret, calls) in &traffic {
            calls.wait_to_see(&lab.stored(secret, "tls.crt")[0]);
        }
    }
    for (_, calls) in traffic {
        calls.assert_none_failed(20);
        assert_eq!(calls.tally().leaves.len(), 3);
    }

    // Traefik picks by the name, so it shows its own certificate for one that the Secret lacks.
    add_ingress(&lab, "unasked", "b", json!({}));
    lab.wait_for_condition(
        "rcert/b.ingress",
        "Served=False",
        "(for unasked.example.test) serves",
    );
    name_a_pod_that_lags(&lab);
    lab.kubectl("delete ingress e shares && kubectl annotate gateway b certwheel.dev/authority-");
    wait_for("what was made for them to go", || {
        let made = ["certificate/e", "rcert/e.certificate", "rcert/b.ingress"];
        made.iter().all(|object| lab.get(object).is_null())
            && lab.stored("a", "tls.crt")[0].names().len() == 1
    });
    lab.kubectl("delete gateways --all && kubectl delete namespace traefik --wait=false");
}

/// One more pod behind the Service, which keeps the leaf that it started with.
fn name_a_pod_that_lags(lab: &Lab) {
    let mut secret = lab.get("secret/a");
    secret["metadata"] = json!({"name": "copy", "namespace": "traefik"});
    lab.apply(&secret.to_string());
    let mut pod = listening(
        443,
        mounting("copy", &nginx("app", "/tls", "listen 443 ssl;")),
    );
    pod["metadata"] = json!({"name": "lags", "namespace": "traefik", "labels": {"app": "traefik"}});
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    lab.apply(&pod.to_string());
    lab.kubectl("-n traefik wait pod/lags --for condition=Ready --timeout 2m");
    lab.ask_namespace("renew a.ingress").ok();
    lab.wait_for_condition(
        "rcert/a.ingress",
        "Served=False",
        "pod traefik/lags (for a.example.test) serves",
    );
    lab.ask_namespace("status").exits(1);
    lab.kubectl("-n traefik delete pod lags");
}
