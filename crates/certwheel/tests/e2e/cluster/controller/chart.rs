//! What the chart renders.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{CHART, QUICK};
use crate::cluster::lab::Lab;
use crate::cluster::pods::{IDLE, pod};
use crate::support::{Ran, wait_for};

fn render_with(lab: &Lab, chart: &str, values: Value) -> Ran {
    lab.write("values.json", values.to_string());
    lab.helm(&format!(
        "template certwheel {chart} --kube-version 1.34.0 -f values.json"
    ))
}

/// The first object of a kind.
#[track_caller]
fn find(rendered: &Ran, kind: &str) -> Value {
    let line = format!("\nkind: {kind}\n");
    let mut documents = rendered.stdout.split("\n---\n");
    serde_saphyr::from_str(documents.find(|text| text.contains(&line)).expect(kind)).unwrap()
}

#[test]
fn the_chart_checks_its_values_and_renders_its_options() {
    let lab = Lab::new();
    let render = |values: &str| {
        lab.helm(&format!(
            "template certwheel {CHART} --kube-version 1.34.0 {values}"
        ))
    };
    lab.helm(&format!("lint --strict {CHART} --kube-version 1.34.0"))
        .ok();
    render("--set replicas=3").exits(1).says("replicas");
    render("--set logFormat=xml").exits(1).says("logFormat");
    render("--set certManager.settle=7s")
        .ok()
        .says("--issuer-settle=7s");
    let plain = render("").ok().says("kind: PodDisruptionBudget");
    assert!(
        !plain.has("ServiceMonitor")
            && !plain.has("--cert-manager-annotation")
            && !plain.has("caBundle:")
            && !plain.has("grafana_dashboard")
            && !plain.has("notify")
    );
    let monitored = render("--set serviceMonitor.enabled=true,alertRules.enabled=true").ok();
    monitored
        .says("kind: ServiceMonitor")
        .says("{{ $labels.name }}");
}

#[test]
fn each_front_end_brings_its_own_rights_and_none_is_on_by_default() {
    let lab = Lab::new();
    let rights = |values: Value| {
        let rendered = render_with(&lab, CHART, values).ok();
        let mut all = std::collections::BTreeSet::new();
        for rule in find(&rendered, "ClusterRole")["rules"].as_array().unwrap() {
            for resource in rule["resources"].as_array().unwrap() {
                let verbs = rule["verbs"].as_array().unwrap().iter();
                all.extend(verbs.map(|verb| format!("{verb} {resource}").replace('"', "")));
            }
        }
        all
    };
    let usual = rights(json!({}));
    assert_eq!(usual, rights(json!({"certManager": {"mode": false}})));
    let more = |values: Value| {
        rights(values)
            .difference(&usual)
            .cloned()
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(
        more(json!({"certManager": {"mode": "follow"}})),
        "create rotatingcertificates, delete rotatingcertificates, get certificates, list certificates, \
         list services, update rotatingcertificates, watch certificates"
    );
    assert_eq!(
        more(json!({"ingress": {"enabled": true}})),
        "create rotatingcertificates, delete rotatingcertificates, list gateways, list ingresses, \
         list services, update rotatingcertificates, watch gateways, watch ingresses"
    );
    let both = json!({"certManager": {"mode": "follow"}, "certManagerAnnotation": true});
    render_with(&lab, CHART, both).exits(1).says("would fight");
}

#[test]
fn alerts_link_to_the_users_page_and_the_dashboard_is_shipped_whole() {
    let (lab, page) = (Lab::new(), "https://wiki.example.test/view?a=1&page=alerts");
    let values = json!({
        "alertRules": {"enabled": true, "runbookBase": page},
        "dashboard": {"enabled": true, "labels": {"team": "a"}},
    });
    let rendered = render_with(&lab, CHART, values).ok();
    let read = |name: &str| std::fs::read_to_string(format!("{CHART}/{name}")).unwrap();
    let rules = read("alerts.yaml").replace("docs/reference/alerts.md", page);
    assert_eq!(
        find(&rendered, "PrometheusRule")["spec"],
        serde_saphyr::from_str::<Value>(&rules).unwrap()
    );
    let config_map = find(&rendered, "ConfigMap");
    let labels = &config_map["metadata"]["labels"];
    assert!(labels["grafana_dashboard"] == "1" && labels["team"] == "a");
    assert_eq!(
        config_map["data"]["certwheel.json"].as_str().map(str::trim),
        Some(read("dashboard.json").trim())
    );

    lab.helm(&format!("package {CHART}")).ok();
    let packed = lab.sh("tar -tf certwheel-*.tgz").ok();
    assert!(!packed.says("certwheel/dashboard.json").has("tests/"));
}

#[test]
fn notifiers_go_in_a_secret_whose_change_replaces_the_pods() {
    let lab = Lab::new();
    let render = |notify: Value| {
        let values = json!({"notify": notify, "podAnnotations": {"team": "a"}});
        render_with(&lab, CHART, values)
    };
    let plain = json!({"http": {"url": "https://hooks.example.test/a?b=1&c=2", "timeout": "5s"}});
    let rendered = render(json!([
        plain,
        {"http": {"urlSecret": {"name": "chat"}}},
        {"http": {"urlSecret": {"name": "pager", "key": "hook"}, "timeout": "1m"}},
    ]))
    .ok();
    assert!(!rendered.has("hooks.example.test"));
    let secret = find(&rendered, "Secret");
    let config = STANDARD.decode(secret["data"]["notify.yaml"].as_str().unwrap());
    assert_eq!(
        serde_saphyr::from_str::<Value>(&String::from_utf8(config.unwrap()).unwrap()).unwrap(),
        json!({"version": 1, "notify": [
            plain,
            {"http": {"urlFile": "/etc/certwheel/url-1"}},
            {"http": {"urlFile": "/etc/certwheel/url-2", "timeout": "1m"}},
        ]})
    );

    let template = |rendered: &Ran| find(rendered, "Deployment")["spec"]["template"].take();
    let pod = template(&rendered.says("--notify-config=/etc/certwheel/notify.yaml"));
    assert_eq!(
        pod["spec"]["containers"][0]["volumeMounts"][1],
        json!({"name": "notify", "mountPath": "/etc/certwheel", "readOnly": true})
    );
    assert_eq!(
        pod["spec"]["volumes"][1],
        json!({"name": "notify", "projected": {"sources": [
            {"secret": {"name": secret["metadata"]["name"]}},
            {"secret": {"name": "chat", "optional": true, "items": [{"key": "url", "path": "url-1"}]}},
            {"secret": {"name": "pager", "optional": true, "items": [{"key": "hook", "path": "url-2"}]}},
        ]}})
    );
    let other = template(&render(json!([plain])).ok());
    let [before, after] = [&pod, &other].map(|pod| &pod["metadata"]["annotations"]);
    assert_ne!(before["checksum/notify"], after["checksum/notify"]);
    assert_eq!(after["team"], "a");

    let url = "https://hooks.example.test";
    for (entry, cause) in [
        (json!({"exec": {"command": "true"}}), "exec"),
        (json!({"http": {}}), "url"),
        (json!({"http": {"url": "hooks.example.test"}}), "url"),
        (json!({"http": {"urlFile": "/url"}}), "urlFile"),
        (json!({"http": {"urlSecret": {"key": "url"}}}), "name"),
        (json!({"http": {"url": url, "timeout": "soon"}}), "timeout"),
        (
            json!({"http": {"url": url, "urlSecret": {"name": "chat"}}}),
            "oneOf",
        ),
    ] {
        render(json!([entry])).exits(1).says(cause);
    }
}

/// `helm upgrade --reuse-values` takes the last release's defaults in place of the chart's own.
#[test]
fn the_chart_renders_with_the_defaults_of_a_release_that_lacked_some_values() {
    let lab = Lab::new();
    lab.sh(&format!("cp -r {CHART} chart")).ok();
    let mut defaults: Value = serde_saphyr::from_str(&lab.read("chart/values.yaml")).unwrap();
    let is_old = |key: &str| !["notify", "dashboard"].contains(&key);
    defaults
        .as_object_mut()
        .unwrap()
        .retain(|key, _| is_old(key));
    defaults["alertRules"] = json!({"enabled": true, "labels": {}});
    lab.write("chart/values.yaml", defaults.to_string());
    render_with(&lab, "./chart", json!({}))
        .ok()
        .says("\"docs/reference/alerts.md#certwheelnoleader\"");
    render_with(&lab, "./chart", json!({"dashboard": {"enabled": true}}))
        .ok()
        .says("grafana_dashboard");
}

#[test]
fn any_user_may_read_the_controllers_lease_and_do_no_more() {
    let lab = Lab::with_controller(QUICK);
    let as_user = |line: &str| lab.sh(&format!("kubectl --as someone -n certwheel {line}"));
    wait_for("the Lease", || {
        as_user("get lease certwheel").code == Some(0)
    });
    for request in ["list leases", "get leases/other", "update leases/certwheel"] {
        assert_eq!(as_user(&format!("auth can-i {request}")).stdout, "no\n");
    }
}

#[test]
fn the_chart_takes_a_dated_tag_a_digest_a_parent_and_any_value_unset() {
    let lab = Lab::new();
    let digest = format!("sha256:{}", "a".repeat(64));
    let values = json!({"image": {"tag": 20_261_227, "digest": digest}, "pods": {"webhookAnnotations": {"team": "a"}}});
    let rendered = render_with(&lab, CHART, values).ok();
    let annotations = &find(&rendered, "MutatingWebhookConfiguration")["metadata"]["annotations"];
    assert_eq!(
        *annotations,
        json!({"admissions.enforcer/disabled": "true", "team": "a"})
    );
    rendered.says(&format!("--sidecar-image=certwheel:20261227@{digest}"));

    lab.write("parent/Chart.yaml", "apiVersion: v2\nname: parent\nversion: 1.0.0\ndependencies: [{name: certwheel, version: '*', condition: certwheel.enabled}]");
    lab.sh(&format!(
        "mkdir parent/charts && cp -r {CHART} parent/charts"
    ))
    .ok();
    for is_on in [true, false] {
        let rendered = render_with(&lab, "./parent", json!({"certwheel": {"enabled": is_on}})).ok();
        assert_eq!(rendered.has("kind: Deployment"), is_on);
    }

    let text = std::fs::read_to_string(format!("{CHART}/values.yaml")).unwrap();
    let mut unset: Value = serde_saphyr::from_str(&text).unwrap();
    let mut inner_unset = unset.clone();
    unset
        .as_object_mut()
        .unwrap()
        .values_mut()
        .for_each(|value| *value = Value::Null);
    for group in inner_unset
        .as_object_mut()
        .unwrap()
        .values_mut()
        .filter_map(Value::as_object_mut)
    {
        for (key, value) in group {
            *value = if ["enabled", "create"].contains(&key.as_str()) {
                true.into()
            } else {
                Value::Null
            };
        }
    }
    for values in [unset, inner_unset] {
        let rendered = render_with(&lab, CHART, values).ok().says("replicas: 2");
        assert!(
            !rendered.has("=\n") && !rendered.has("=:\n") && !rendered.has("<nil>"),
            "{}",
            rendered.stdout
        );
    }
}

/// The lab's kubelet has port 10250, so the next one stands for it.
#[test]
fn values_for_a_managed_cluster_are_set_and_unset_by_upgrades() {
    let mut lab = Lab::with_injection();
    lab.have_to_itself();
    let enforce = |level: &str| {
        lab.kubectl(&format!(
            "label --overwrite namespace certwheel pod-security.kubernetes.io/enforce={level}"
        ))
    };
    let roots = || lab.get("authority/default")["status"]["roots"][0]["fingerprint"].clone();
    lab.wait_for_condition("authority/default", "Ready=True", "");
    let before = roots();
    enforce("privileged");
    lab.install("--set 'replicaCount=1,hostNetwork=true,ports.https=10251,ports.metrics=10290,ports.acme=10289,ports.hub=10243' \
                 --set 'pods.imagePullSecrets[0].name=registry,defaultAuthority.spec.source.ca.settle=3s,env[0].name=NO_PROXY,env[0].value=.svc'");
    let mut asked = pod("new", json!({}), IDLE);
    asked["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
    wait_for("admission on the node's own address", || {
        lab.dry_run(&asked).json()["spec"]["imagePullSecrets"]
            == json!([{"name": "own"}, {"name": "registry"}])
    });
    lab.kubectl("-n certwheel get endpointslices -l kubernetes.io/service-name=certwheel")
        .says("10251")
        .says("10.244.0.1");

    enforce("restricted");
    lab.restore_chart();
    lab.wait_for_admission();
    assert_eq!(
        lab.get("authority/default")["spec"],
        json!({"source": {"ca": {"bridge": true}}})
    );
    assert!(before.is_string() && roots() == before, "{before}");
}
