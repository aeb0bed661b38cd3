//! What the webhook adds and refuses, in dry runs.

use serde_json::{Value, json};

use super::{IDLE, pod, restrict};
use crate::cluster::lab::Lab;

fn names(list: &Value) -> Vec<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .map(|entry| entry["name"].as_str().unwrap())
        .collect()
}

#[test]
fn a_bad_annotation_is_refused_with_its_cause_and_fix() {
    let lab = Lab::with_injection();
    for (annotations, cause) in [
        (
            json!({"reload-proces": "nginx"}),
            "use certwheel.dev/reload-process",
        ),
        (
            json!({"names": null, "lifetime": "1h"}),
            "add certwheel.dev/names",
        ),
        (json!({"names": " , "}), "lists no name"),
        (
            json!({"names": "web.kube-system.svc"}),
            "is not allowed; use a name like",
        ),
        (
            json!({"names": "{name}.demo.svc"}),
            "use {pod}, {namespace}",
        ),
        (
            json!({"names": "spiffe://cluster.local/ns/demo/sa/other"}),
            "is not allowed",
        ),
        (json!({"common-name": "admin"}), "\"admin\" is not allowed"),
        (json!({"authority": "none"}), "there is no Authority"),
        (json!({"lifetime": "24"}), "certwheel.dev/lifetime: "),
        (json!({"lifetime": "1y"}), "ask for 5s to 90d"),
        (json!({"key-type": "dsa"}), "ecdsa-p256"),
        (json!({"mount-path": "certs"}), "absolute"),
        (json!({"owner": "postgres"}), "write UID or UID:GID"),
        (json!({"mode": "666"}), "certwheel.dev/mode: "),
        (json!({"formats": "jks"}), "combined, pkcs12"),
        (json!({"container": "db"}), "has no container"),
        (
            json!({"reload-signal": "HUP"}),
            "add certwheel.dev/reload-process",
        ),
        (
            json!({"reload-process": "a", "reload-signal": "HOP"}),
            "certwheel.dev/reload-signal: ",
        ),
        (
            json!({"reload-process": "a", "share-process-namespace": "false"}),
            "a signal needs",
        ),
        (
            json!({"reload-process": "a", "once": "true"}),
            "keep one of them",
        ),
        (json!({"reload-exec": "[\"a\","}), "no JSON list"),
        (json!({"reload-http": "localhost:80"}), "not an HTTP URL"),
        (json!({"hooks-volume": "none"}), "has no volume"),
        (json!({"verify-port": "https"}), "as a number"),
        (json!({"verify-port": "8443, 0"}), "\"0\" is not a port"),
        (json!({"verify-port": ","}), "lists no port"),
        (json!({"verify-exec": "[\"a\","}), "no JSON list"),
        (
            json!({"verify-exec": "true", "once": "true"}),
            "keep one of them",
        ),
        (
            json!({"verify-proxy-protocol": "true"}),
            "add certwheel.dev/verify-port",
        ),
        (
            json!({"verify-port": "25", "verify-starttls": "ftp"}),
            "smtp",
        ),
        (json!({"verify-timeout": "1m"}), "it does nothing alone"),
        (
            json!({"verify-port": "1", "verify-timeout": "soon"}),
            "certwheel.dev/verify-timeout: ",
        ),
        (json!({"escalate": "restart"}), "nothing would set it off"),
        (
            json!({"verify-port": "1", "escalate": "evict"}),
            "certwheel.dev/escalate: ",
        ),
        (
            json!({"min-roots-proof": "refused"}),
            "certwheel.dev/min-roots-proof: ",
        ),
        (
            json!({"min-roots-proof": "verified"}),
            "only a handshake or a command can show that",
        ),
        (json!({"min-proof": "some"}), "verified"),
    ] {
        lab.dry_run(&pod("a", annotations, IDLE))
            .exits(1)
            .says(cause);
    }
    let mut on_host = pod("a", json!({"names": "{podIP}"}), IDLE);
    on_host["spec"]["hostNetwork"] = true.into();
    lab.dry_run(&on_host).exits(1).says("host's network");
}

#[test]
fn injection_is_least_idempotent_and_safe_in_a_dry_run() {
    let lab = Lab::with_injection();
    let inject = |annotations: Value, change: fn(&mut Value)| {
        let mut asking = pod("a", annotations, IDLE);
        asking["spec"]["initContainers"] = json!([{"name": "own", "image": "lab.local/tools:1"}]);
        change(&mut asking);
        lab.dry_run(&asking).ok().json()
    };
    let privileged = |pod: &mut Value| {
        pod["spec"]["containers"][0]["securityContext"] =
            json!({"privileged": true, "runAsUser": 0})
    };
    let plain = inject(json!({"reload-http": "http://127.0.0.1/"}), privileged)["spec"].take();
    assert_eq!(names(&plain["initContainers"]), ["certwheel", "own"]);
    let (sidecar, context) = (
        &plain["initContainers"][0],
        &plain["initContainers"][0]["securityContext"],
    );
    assert!(plain["shareProcessNamespace"].is_null() && sidecar["restartPolicy"] == "Always");
    assert!(
        context["privileged"].is_null()
            && context["runAsUser"] == 65532
            && context["capabilities"]["drop"] == json!(["ALL"])
    );

    let signalled = inject(json!({"reload-process": "nginx"}), restrict);
    let spec = &signalled["spec"];
    assert_eq!(
        names(&spec["initContainers"]),
        ["certwheel-install", "certwheel", "own"]
    );
    assert_eq!(spec["shareProcessNamespace"], true);
    assert!(
        ["image", "securityContext"]
            .iter()
            .all(|field| spec["initContainers"][1][field] == spec["containers"][0][field])
    );
    assert_eq!(lab.dry_run(&signalled).ok().json()["spec"], *spec);

    let mut edited = signalled.clone();
    edited["metadata"]["annotations"]
        .as_object_mut()
        .unwrap()
        .remove("certwheel.dev/reload-process");
    edited["metadata"]["annotations"]["certwheel.dev/once"] = "true".into();
    let once = lab.dry_run(&edited).ok().json()["spec"]["initContainers"].take();
    assert!(names(&once) == ["certwheel", "own"] && once[0]["restartPolicy"].is_null());

    let unasked = inject(json!({"names": null, "authority": null}), |pod| {
        pod["metadata"]["annotations"]["internal.certwheel.dev/restarted-at"] = "now".into();
    });
    assert_eq!(names(&unasked["spec"]["initContainers"]), ["own"]);
    assert!(
        lab.controller_requests()
            .iter()
            .all(|request| request.ends_with("configmaps") || request.ends_with("namespaces"))
    );
}

#[test]
fn a_windows_pod_is_refused_and_the_sidecar_fits_in_a_pods_own_resources() {
    let lab = Lab::with_injection();
    let with = |field: &str, value: Value| {
        let mut asked = pod("web", json!({}), IDLE);
        asked["spec"][field] = value;
        asked
    };
    for asked in [
        with("os", json!({"name": "windows"})),
        with("nodeSelector", json!({"kubernetes.io/os": "windows"})),
    ] {
        lab.dry_run(&asked)
            .exits(1)
            .says("sidecar runs only on Linux");
    }
    let whole = json!({"requests": {"memory": "64Mi"}, "limits": {"memory": "64Mi"}});
    let mut asked = with("resources", whole.clone());
    asked["spec"]["containers"][0]["resources"] = whole;
    let admitted = lab.dry_run(&asked).ok().json();
    assert_eq!(
        admitted["spec"]["initContainers"][0]["resources"],
        json!({"requests": {"cpu": "5m"}})
    );
}
