//! The chart's alerts and dashboard, with the real `promtool` and Prometheus.

use certwheel_core::time::DAY;
use serde_json::{Value, json};

use super::CHART;
use crate::cluster::lab::Lab;
use crate::cluster::pods::{IDLE, pod};
use crate::support::{Ran, Running, Site, wait_for};

/// A YAML or JSON file of the chart.
fn read(name: &str) -> Value {
    let text = std::fs::read_to_string(format!("{CHART}/{name}")).unwrap();
    serde_saphyr::from_str(&text).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

struct Prometheus<'a> {
    lab: &'a Lab,
    _process: Running,
}

impl<'a> Prometheus<'a> {
    /// It scrapes each pod of the controller. Of the chart's rules, only the waits are changed.
    fn start(lab: &'a Lab) -> Self {
        let mut rules = read("alerts.yaml");
        for group in rules["groups"].as_array_mut().unwrap() {
            for rule in group["rules"].as_array_mut().unwrap() {
                if let Some(wait) = rule.get_mut("for") {
                    *wait = "2s".into();
                }
            }
        }
        lab.write("rules.json", rules.to_string());
        let pods = lab.list("-n certwheel pods -l app.kubernetes.io/component=controller");
        let targets: Vec<String> = pods
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .filter_map(|pod| Some(format!("{}:9090", pod["status"]["podIP"].as_str()?)))
            .collect();
        // The Prometheus Operator gives each target its own namespace, which must not win.
        let job = json!({
            "job_name": "certwheel", "honor_labels": true,
            "static_configs": [{"targets": targets, "labels": {"namespace": "certwheel"}}],
        });
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"], "scrape_configs": [job],
        });
        lab.write("prometheus.json", config.to_string());
        let process = lab.serve(&format!(
            "prometheus --config.file prometheus.json --storage.tsdb.path data --web.listen-address {}",
            lab.address()
        ));
        Self {
            lab,
            _process: process,
        }
    }

    fn call(&self, path: &str, parameter: &str) -> Value {
        let mut curl = self.lab.command("curl");
        curl.args(["-sG", "--data-urlencode", parameter])
            .arg(format!("http://{}/api/v1/{path}", self.lab.address()));
        Ran::of(&mut curl).json()
    }

    /// `demo` stands for the test's name.
    #[track_caller]
    fn wait_for_data(&self, query: &str) {
        let query = query.replace("demo", &self.lab.name);
        wait_for(&query, || {
            let answer = self.call("query", &format!("query={query}"));
            assert_ne!(answer["status"], "error", "{query}: {answer}");
            answer["data"]["result"][0].is_object()
        });
    }

    /// A failed scrape would also end an alert, so the leader must be heard at the same time.
    #[track_caller]
    fn wait_for_no_alert(&self, labels: &str) {
        self.wait_for_data(&format!(
            "certwheel_leader == 1 unless on () ALERTS{{{labels}}}"
        ));
    }

    #[track_caller]
    fn wait_for_dashboard(&self) {
        let dashboard = read("dashboard.json");
        for panel in items(&dashboard["panels"]).filter(|panel| panel["type"] != "row") {
            assert!(panel["targets"][0].is_object(), "{panel}");
            for target in items(&panel["targets"]) {
                let query = target["expr"].as_str().unwrap();
                self.wait_for_data(&query.replace("$namespace", "demo"));
            }
        }
        let namespaces = items(&dashboard["templating"]["list"])
            .find(|variable| variable["name"] == "namespace")
            .and_then(|variable| variable["query"].as_str()?.strip_prefix("label_values("))
            .and_then(|rest| rest.strip_suffix(", namespace)"))
            .unwrap();
        let found = self.call("label/namespace/values", &format!("match[]={namespaces}"));
        assert!(
            items(&found["data"]).any(|name| *name == self.lab.name),
            "{found}"
        );
    }
}

/// A failed wait does not tell a refused scrape from a rule that does not match.
impl Drop for Prometheus<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let targets = self.call("targets", "state=active");
            for target in items(&targets["data"]["activeTargets"]) {
                eprintln!("{}: {}", target["scrapeUrl"], target["lastError"]);
            }
            let alerts = self.call("query", "query=ALERTS");
            for alert in items(&alerts["data"]["result"]) {
                eprintln!("{}", alert["metric"]);
            }
        }
    }
}

/// Puts a new root in the Secret of Authority `demo-SUFFIX`. Its subject needs escapes in a label.
fn supply_ca(lab: &Lab, suffix: &str, days: u32) {
    let name = format!("{}-{suffix}", lab.name);
    lab.sh(&format!(
        r#"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ca.key -out ca.crt -days {days} \
           -subj '/O=A "B", C\\D/CN={name}' -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign"#
    ))
    .ok();
    lab.kubectl(&format!(
        "-n certwheel create secret tls {name} --cert ca.crt --key ca.key --dry-run=client -o yaml | kubectl apply -f -"
    ));
}

/// Deployment `app`, whose reload fails while it has the file `/work/broken`.
fn add_workload(lab: &Lab) {
    // The short life keeps the pauses between the tries short.
    let annotations =
        json!({"reload-exec": "test ! -e /work/broken", "min-proof": "assumed", "lifetime": "5m"});
    let mut app = pod("app", annotations, IDLE);
    app["spec"]["volumes"] = json!([{"name": "work", "emptyDir": {}}]);
    app["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "work", "mountPath": "/work"}]);
    let labels = json!({"app": "app"});
    let template = json!({"metadata": {"labels": labels, "annotations": app["metadata"]["annotations"]}, "spec": app["spec"]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    lab.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}, "spec": spec}).to_string());
    lab.kubectl("rollout status deployment/app --timeout 2m");
    wait_for("its report", || lab.count_entries("state", "ok") == 1);
    lab.ask_namespace("renew --wait --timeout 2m")
        .ok()
        .says("(acknowledged)");
}

#[test]
fn each_alert_passes_its_unit_test_and_links_to_its_entry() {
    let site = Site::new();
    site.sh(&format!("promtool check rules {CHART}/alerts.yaml"))
        .ok();
    site.sh(&format!("promtool test rules {CHART}/tests/alerts.yaml"))
        .ok();

    let (rules, tests) = (read("alerts.yaml"), read("tests/alerts.yaml"));
    let page = std::fs::read_to_string(format!("{CHART}/../../docs/reference/alerts.md")).unwrap();
    let mut names: Vec<&str> = Vec::new();
    for rule in items(&rules["groups"]).flat_map(|group| items(&group["rules"])) {
        let name = rule["alert"].as_str().unwrap();
        let fires: Vec<bool> = items(&tests["tests"])
            .flat_map(|test| items(&test["alert_rule_test"]))
            .filter(|check| check["alertname"] == name)
            .map(|check| check["exp_alerts"][0].is_object())
            .collect();
        assert!(
            fires.windows(3).any(|three| three == [false, true, false]),
            "no unit test shows {name} quiet, firing and cleared"
        );
        assert_eq!(
            rule["annotations"]["runbook_url"],
            format!("docs/reference/alerts.md#{}", name.to_lowercase())
        );
        names.push(name);
    }
    let mut headings: Vec<&str> = page
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect();
    names.sort_unstable();
    headings.sort_unstable();
    assert_eq!(names, headings);
}

#[test]
fn real_trouble_fires_alerts_and_fills_the_dashboard_and_mending_it_clears_them() {
    let lab = Lab::with_injection();
    let prometheus = Prometheus::start(&lab);
    add_workload(&lab);
    prometheus.wait_for_data("min(up) == 1");
    prometheus.wait_for_data(r#"certwheel_workload_pods{namespace="demo", state="ok"}"#);
    prometheus.wait_for_no_alert(r#"namespace="demo""#);

    supply_ca(&lab, "own", 10);
    lab.authority(
        "demo-own",
        "source: {ca: {secretName: demo-own}}, warnBefore: 30d",
    );
    lab.authority("demo-lost", "source: {ca: {secretName: demo-lost}}");
    lab.write_foreign_secret(DAY);
    lab.certificate("hook", "source: {external: {}}, warnBefore: 7d");
    lab.openssl_leaf("taken", None);
    lab.kubectl("create secret tls taken-tls --cert taken.crt --key taken.key");
    lab.certificate(
        "taken",
        "names: [taken.demo.svc], source: {authority: {name: demo-own}}",
    );
    lab.certificate("web", "names: [web.demo.svc], minProof: assumed");
    lab.wait_for_condition("rcert/web", "Ready", "");
    // The pause before a reload's next try doubles, so this trouble comes last and goes first.
    lab.in_pod("deployment/app", "touch /work/broken").ok();
    lab.kubectl("annotate pods -l app=app --overwrite certwheel.dev/renew=again");
    wait_for("the reload to fail", || {
        lab.ask_namespace("status").has("(reload)")
    });
    lab.ask_authority("ca rotate").ok();

    let alerts = [
        ("CAExpiring", r#"name="demo-own", subject=~".*demo-own.*""#),
        ("CAFault", r#"name="demo-lost""#),
        (
            "ChainExpiring",
            r#"namespace="demo", name="hook", role="leaf""#,
        ),
        ("CertificateFault", r#"namespace="demo", name="taken""#),
        ("NotIssued", r#"namespace="demo", name="taken""#),
        (
            "WorkloadFault",
            r#"namespace="demo", kind="Deployment", name="app", stage="reload""#,
        ),
        ("RotationBlocked", r#"name="demo""#),
    ];
    for (name, labels) in alerts {
        prometheus.wait_for_data(&format!(
            r#"ALERTS{{alertname="Certwheel{name}", alertstate="firing", {labels}}}"#
        ));
    }
    prometheus.wait_for_no_alert(r#"namespace="demo", name="web""#);
    prometheus.wait_for_dashboard();

    lab.in_pod("deployment/app", "rm /work/broken").ok();
    supply_ca(&lab, "own", 400);
    supply_ca(&lab, "lost", 400);
    lab.write_foreign_secret(DAY * 30);
    lab.kubectl("annotate secret taken-tls certwheel.dev/adopt=true");
    lab.wait_for_stage("Steady", 3);
    for query in [
        r#"count(certwheel_certificate_state{namespace="demo", state="ok"}) == 3"#,
        r#"certwheel_workload_pods{namespace="demo", state="ok"}"#,
        r#"certwheel_ca_chain_expiring{name="demo-own"} == 0"#,
        r#"certwheel_ca_fault{name="demo-lost"} == 0"#,
    ] {
        prometheus.wait_for_data(query);
    }
    prometheus.wait_for_no_alert(r#"namespace="demo""#);
    prometheus.wait_for_no_alert(r#"name=~"demo(-own|-lost)?""#);

    let rules = prometheus.call("rules", "type=alert");
    assert!(rules["data"]["groups"][0]["rules"][0].is_object());
    for rule in items(&rules["data"]["groups"]).flat_map(|group| items(&group["rules"])) {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
}
