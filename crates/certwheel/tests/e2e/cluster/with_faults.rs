//! The controller under faults. Each test has the cluster to itself, and the name makes them start last.

use serde_json::{Value, json};

use super::controller::{CHART, QUICK, object};
use super::lab::{Lab, SCRIPTS, requests_since};
use super::pods::{IDLE, pod};
use crate::support::{Traffic, wait_for};

const WEBHOOK: &str = "validatingwebhookconfiguration/demo";

/// The name of the leader's pod.
fn leader(lab: &Lab) -> String {
    let holder = || {
        lab.get("-n certwheel lease/certwheel")["spec"]["holderIdentity"]
            .as_str()
            .unwrap_or("-")
            .replace("_1", "")
    };
    let mut name = String::new();
    wait_for("a leader", || {
        name = holder();
        let pod = lab.get(&format!("-n certwheel pod/{name}"));
        pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
    });
    name
}

fn signal(lab: &Lab, pod: &str, signal: &str) {
    lab.signal_container(
        &lab.get(&format!("-n certwheel pod/{pod}"))["status"]["containerStatuses"][0],
        signal,
    );
}

/// The pod goes too, or else its restart would take the Lease back at once.
fn kill_leader(lab: &Lab) {
    let pod = leader(lab);
    signal(lab, &pod, "KILL");
    lab.kubectl(&format!("-n certwheel delete pod {pod} --wait=false"));
}

fn restart_api_server(lab: &Lab) {
    lab.sh(&format!(
        "{SCRIPTS}/lab stop kube-apiserver && {SCRIPTS}/lab start kube-apiserver"
    ))
    .ok();
    wait_for("the API server", || {
        lab.sh("kubectl get --raw /readyz").code == Some(0)
    });
}

/// A webhook and a pair in mutual TLS, under an Authority of their own.
struct Workloads {
    admissions: Traffic,
    lab: Lab,
    /// The client's lines from before the server was up.
    early: usize,
}

impl Workloads {
    fn start(lab: Lab) -> Self {
        lab.apply_example("controller/mutual-tls.yaml");
        lab.add_webhook();
        wait_for("the client's first call", || {
            lab.sh("kubectl logs deployment/client")
                .stdout
                .ends_with("ok\nok\nok\n")
        });
        Self {
            admissions: lab.admission_traffic(),
            early: lab.kubectl("logs deployment/client").stdout.lines().count(),
            lab,
        }
    }

    fn wait_for_rest(&self, step: u64) {
        let lab = &self.lab;
        lab.wait_for_stage("Steady", step);
        wait_for("one root everywhere", || {
            let roots = lab.stored("hook-tls", "ca.crt");
            roots.len() == 1
                && lab.bundles(WEBHOOK) == [roots.clone()]
                && lab.stored("client-tls", "ca.crt") == roots
        });
        wait_for("all to be well", || {
            lab.ask_authority("status").code == Some(0)
        });
    }

    fn failed_calls(&self) -> (usize, Vec<String>) {
        let log = self.lab.kubectl("logs deployment/client").stdout;
        let lines = || log.lines().skip(self.early);
        (
            lines().count(),
            lines()
                .filter(|line| *line != "ok")
                .map(Into::into)
                .collect(),
        )
    }
}

#[test]
fn no_handshake_fails_while_leaders_die_the_api_server_restarts_and_the_chart_is_upgraded() {
    let mut labs = [true, false].map(|bridge| {
        let mut lab =
            Lab::with_controller(&format!("source: {{ca: {{settle: 4s, bridge: {bridge}}}}}"));
        lab.turn = None;
        lab
    });
    // The one that is dropped last.
    labs[1].have_to_itself();
    let both = labs.map(Workloads::start);
    let first_roots = both
        .each_ref()
        .map(|one| one.lab.stored("hook-tls", "ca.crt"));
    for Workloads { lab, .. } in &both {
        lab.certwheel(&format!("drill -n {} --timeout 5m", lab.name))
            .ok()
            .says(" 0 failed");
    }

    kill_leader(&both[0].lab);
    both.iter().for_each(|one| {
        drop(one.lab.kubectl(&format!(
            "annotate authority {} certwheel.dev/renew=1",
            one.lab.name
        )))
    });
    for (stage, step) in [("Spreading", 1), ("Reissuing", 2)] {
        both[1].lab.wait_for_stage(stage, step);
        kill_leader(&both[0].lab);
    }
    both.iter().for_each(|one| one.wait_for_rest(3));

    both.iter()
        .for_each(|one| drop(one.lab.ask_authority("ca rotate").ok()));
    both[0].lab.install("--set logFormat=json");
    both.iter()
        .for_each(|one| one.admissions.assert_none_failed(200));
    restart_api_server(&both[0].lab);

    both.iter().for_each(|one| one.wait_for_rest(6));

    // After a slow look at a gate, the controller rests for up to a minute in each stage.
    both[1]
        .lab
        .ask_authority("drill --ca --timeout 5m")
        .ok()
        .says("the CA is Reissuing")
        .says(" 0 failed");
    for (one, first_roots) in both.into_iter().zip(first_roots) {
        assert_ne!(one.lab.stored("hook-tls", "ca.crt"), first_roots);
        wait_for("100 calls", || one.failed_calls().0 >= 100);
        let (calls, failures) = one.failed_calls();
        assert!(
            failures.is_empty(),
            "of {calls} calls these failed: {failures:?}"
        );
        // Calls fail while there is no API server, and until it finds the Service again. Those reach no handshake.
        let is_unreached = |failure: &str| failure.contains(r#"\"hook\" not found"#);
        let is_the_webhooks =
            |failure: &&String| failure.contains("webhook") && !is_unreached(failure);
        assert_eq!(
            one.admissions.tally().failures.iter().find(is_the_webhooks),
            None
        );
    }
}

#[test]
fn control_a_client_that_skips_the_stages_fails_its_calls() {
    let lab = Lab::with_controller(QUICK);
    let workloads = Workloads::start(lab);
    let moved = json!({"spec": {"source": {"authority": {"name": "default"}}}});
    workloads.lab.patch("rcert/client", moved);
    wait_for("a failed call", || !workloads.failed_calls().1.is_empty());
}

#[test]
fn a_stale_leader_an_upgrade_and_a_reinstallation_change_nothing() {
    let mut lab = Lab::with_controller(QUICK);
    lab.have_to_itself();
    lab.kubectl("create deployment app --image lab.local/pause:1 --replicas 0");
    // Rollouts may lag after a restart of the API server, and the kubelet ends a leader that is stopped for long.
    wait_for("the Deployment's controller", || {
        lab.get("deployment/app")["status"]["observedGeneration"] == 1
    });
    lab.certificate(
        "web",
        "names: [web.demo.svc], minProof: assumed, reload: [{restart: {kind: Deployment, name: app, interval: 0s}}]",
    );
    lab.wait_for_condition("rcert/web", "Ready", "");

    let stale = leader(&lab);
    signal(&lab, &stale, "STOP");
    lab.ask_authority("ca rotate --wait --timeout 5m").ok();
    wait_for("rest", || {
        lab.stored("web-tls", "ca.crt").len() == 1 && lab.ask_authority("status").code == Some(0)
    });
    let state = || {
        [
            "secret/web-tls",
            "rcert/web",
            "deployment/app",
            "-n certwheel secret/certwheel-authority-demo",
        ]
        .map(|name| {
            let object = lab.get(name);
            json!([object["data"], object["spec"], object["status"]["record"]])
        })
    };
    let before = state();
    signal(&lab, &stale, "CONT");
    wait_for("it to stand by", || {
        lab.kubectl(&format!("-n certwheel logs {stale}"))
            .has("lost the Lease")
    });

    lab.helm("uninstall certwheel --wait").ok();
    lab.kubectl(&format!(
        "get authority default && kubectl apply -f {CHART}/crds"
    ));
    let earlier = lab.controller_requests().len();
    lab.add_webhooks("Mutating", "demo");
    lab.kubectl(&format!(
        "annotate mutatingwebhookconfiguration/{0} cert-manager.io/inject-ca-from={0}/late",
        lab.name
    ));
    lab.install("--set certManagerAnnotation=true");
    let address = lab.get(&format!("-n certwheel pod/{}", leader(&lab)))["status"]["podIP"].take();
    let metrics = || {
        lab.sh(&format!(
            "curl -s {}:9090/metrics",
            address.as_str().unwrap()
        ))
    };
    wait_for("its pass", || {
        metrics().has(&format!(
            "proof{{name=\"web\",namespace=\"{}\",proof=\"acknowledged\"}} 1",
            lab.name
        ))
    });
    wait_for("the Authority's pass", || {
        metrics().has(&format!(
            "certwheel_ca_stage{{name=\"{}\",stage=\"Steady\"}} 1",
            lab.name
        ))
    });
    metrics().says("\ncertwheel_leader 1");
    assert_eq!(state(), before);
    assert!(
        lab.controller_requests()[earlier..]
            .iter()
            .all(|request| request.starts_with("get"))
    );

    lab.certificate("late", "names: [late.demo.svc]");
    wait_for("cert-manager's annotation to be honoured", || {
        !lab.bundles("mutatingwebhookconfiguration/demo")[0].is_empty()
    });
    lab.restore_chart();
    let is_unfiltered = |uri: &str| {
        uri.starts_with("/api/v1/secrets?labelSelector=&") && !uri.contains("watch=true")
    };
    assert!(
        !requests_since(0, "certwheel")
            .iter()
            .any(|request| is_unfiltered(request["requestURI"].as_str().unwrap()))
    );
}

#[test]
fn pods_outlast_the_controller_and_follow_its_own_certificate() {
    let mut lab = Lab::with_injection();
    lab.have_to_itself();
    lab.wait_for_admission();
    lab.apply(&pod("brief", json!({"lifetime": "8s"}), IDLE).to_string());
    lab.apply(&pod("lasting", json!({}), IDLE).to_string());
    ["brief", "lasting"]
        .iter()
        .for_each(|name| lab.wait_for_pod(name));
    let (leaf, lasting) = (
        |name| lab.pod_file(name, "tls.crt").remove(0),
        lab.pod_file("lasting", "tls.crt"),
    );

    lab.install("--set replicaCount=0");
    wait_for("the expiry", || {
        leaf("brief").not_after() < certwheel_core::time::Timestamp::now()
    });
    wait_for("its complaint", || {
        lab.sidecar_log("brief").contains("cannot be reached")
    });
    lab.dry_run(&pod("new", json!({}), IDLE))
        .exits(1)
        .says("pods.certwheel.dev");
    lab.dry_run(&pod(
        "other",
        json!({"names": null, "authority": null}),
        IDLE,
    ))
    .ok();
    let expired = leaf("brief");
    // As after a very long outage, the controller comes back to no certificate of its own.
    lab.kubectl("-n certwheel delete secret certwheel-serving");
    lab.install("");
    wait_for("it to catch up", || leaf("brief") != expired);
    assert_eq!(lab.pod_file("lasting", "tls.crt"), lasting);
    lab.kubectl("delete pod brief --wait=false");

    let (path, body) = (
        format!("/api/v1/namespaces/{}/pods?dryRun=All", lab.name),
        pod("new", json!({}), IDLE).to_string(),
    );
    let admissions = lab
        .api_client(&path, &body.replace("demo", &lab.name))
        .keep_calling();
    let roots = || {
        lab.bundles("mutatingwebhookconfiguration/certwheel")
            .remove(0)
    };
    let first = roots();
    lab.certwheel("ca rotate --wait --timeout 5m --ca-secret certwheel-serving-ca -n certwheel")
        .ok();
    wait_for("the new root alone", || {
        roots().len() == 1 && roots() != first
    });
    lab.ask_namespace("renew pod/lasting --wait --timeout 2m")
        .ok();

    let supply = || {
        let names = "-addext subjectAltName=DNS:certwheel.certwheel.svc";
        lab.sh(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=given {names} -keyout key -out crt"
        ))
        .ok();
        let files = "--from-file tls.crt=crt --from-file tls.key=key --from-file ca.crt=crt";
        lab.kubectl(&format!(
            "-n certwheel create secret generic given {files} --dry-run=client -o yaml | kubectl apply -f -"
        ));
    };
    let bundle_changes = || {
        let webhooks = lab.get("mutatingwebhookconfiguration/certwheel");
        webhooks["metadata"]["generation"].as_u64().unwrap()
    };
    let earlier_changes = bundle_changes();
    supply();
    lab.install("--set pods.servingSecret=given");
    wait_for("the given root alone", || {
        roots() == lab.certificates("crt")
    });
    supply();
    wait_for("its successor alone", || roots() == lab.certificates("crt"));
    lab.ask_namespace("renew pod/lasting --wait --timeout 2m")
        .ok();
    lab.restore_chart();
    wait_for("the own root alone", || {
        roots().len() == 1 && roots() != lab.certificates("crt")
    });
    admissions.assert_none_failed(200);
    // Three roots came and three went, and the old replicas of neither rollout undid any of that.
    assert_eq!(bundle_changes() - earlier_changes, 6);
}

#[test]
fn a_replica_whose_watch_is_behind_refuses_no_pod_for_it() {
    let mut lab = Lab::with_injection();
    lab.have_to_itself();
    let rules = lab.get("clusterrole/certwheel")["rules"].take();
    let mut blind = rules.clone();
    assert_eq!(blind[0]["resources"], json!(["authorities"]));
    blind[0]["verbs"] = json!(["get"]);
    let grant = |rules: &Value| {
        lab.write("rules", json!({"rules": rules}).to_string());
        lab.kubectl("patch clusterrole/certwheel --type merge --patch-file rules");
    };
    // Rights are checked when a watch begins, so the open ones must end.
    grant(&blind);
    restart_api_server(&lab);
    lab.wait_for_admission();

    lab.apply(&object("Authority", "demo-unseen", QUICK));
    lab.patch("authority/demo", json!({"spec": {"maxLifetime": "200d"}}));
    let answers = [
        json!({"authority": "demo-unseen"}),
        json!({"lifetime": "100d"}),
        json!({"authority": "demo-none"}),
    ]
    .map(|annotations| lab.dry_run(&pod("new", annotations, IDLE)));
    let status = lab.get("authority/demo-unseen")["status"].take();
    grant(&rules);
    lab.kubectl("-n certwheel rollout restart deployment/certwheel");
    lab.restore_chart();

    assert_eq!(status, Value::Null, "the controller saw the Authority");
    let [unseen, changed, missing] = answers;
    unseen.ok();
    changed.ok();
    missing.exits(1).says("there is no Authority");
}

/// The API server keeps its connections to a pod that has left the Service, and repeats no admission call.
#[test]
fn a_replica_that_is_told_to_stop_answers_the_admission_call_in_hand() {
    let mut lab = Lab::with_injection();
    lab.have_to_itself();
    let replica = leader(&lab);
    let address = lab.get(&format!("-n certwheel pod/{replica}"))["status"]["podIP"].take();
    lab.write(
        "head",
        "POST /admit HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n",
    );
    lab.write(
        "call",
        format!(
            "cat head body | openssl s_client -quiet -connect {}:8443",
            address.as_str().unwrap()
        ),
    );
    lab.sh("mkfifo body").ok();
    let mut call = lab.start("sh call");
    call.wait_for_log("100 Continue");

    signal(&lab, &replica, "TERM");
    wait_for("it to give up the Lease", || {
        !lab.get("-n certwheel lease/certwheel")["spec"]["holderIdentity"]
            .to_string()
            .contains(&replica)
    });
    lab.write("body", "{}");
    call.wait();
    lab.kubectl(&format!("-n certwheel delete pod {replica}"));
    lab.restore_chart();

    let answer = call.log();
    assert!(
        answer.contains("400 Bad Request") && answer.contains("connection: close"),
        "{answer}"
    );
}

#[test]
fn the_lab_keeps_no_trace_of_a_packet_that_no_service_forwards() {
    // The API server's Service has no port 1.
    let lab = Lab::new();
    lab.sh("curl -sS --connect-timeout 0.2 http://10.96.0.1:1")
        .says("(28)");
    lab.sh("conntrack --dump --proto tcp --orig-dst 10.96.0.1 --dport 1")
        .ok()
        .says(" 0 flow entries");
}

#[test]
fn the_controller_notifies_once_across_leaders_and_is_missed_when_it_is_gone() {
    let mut lab = Lab::with_injection();
    lab.have_to_itself();
    let (_webhook, url) = lab.webhook("10.244.0.1");
    lab.kubectl(&format!(
        "-n certwheel create secret generic {} --from-literal url={url}",
        lab.name
    ));
    let notifying = format!("--set notify[0].http.urlSecret.name={}", lab.name);
    lab.install(&notifying);
    let test = "-n certwheel exec deployment/certwheel -- certwheel notify --test --config /etc/certwheel/notify.yaml";
    lab.kubectl(test).says("told");
    lab.certificate("web", "names: [web.demo.svc]");
    lab.certificate("hook", "source: {external: {}}");
    let (inbox, hook) = (lab.inbox("posted"), format!("{}/hook", lab.name));
    inbox.wait_for("problems", &hook, "source");
    wait_for("the ledger", || {
        let decode = "go-template='{{range .data}}{{base64decode .}}{{end}}'";
        lab.sh(&format!(
            "kubectl -n certwheel get secret certwheel-notified -o {decode}"
        ))
        .has(&hook)
    });

    lab.install(&format!("{notifying},replicaCount=0"));
    // As a tenant, who may read nothing else in the controller's namespace.
    lab.kubectl("create serviceaccount certwheel");
    lab.kubectl("create role read --verb get,list --resource rotatingcertificates,pods");
    lab.kubectl(&format!(
        "create rolebinding read --role read --serviceaccount {}:certwheel",
        lab.name
    ));
    lab.log_in("");
    let status = || lab.ask_namespace("status --kubeconfig account");
    wait_for("it to be missed", || {
        status().has("no controller is running; nothing has been checked")
    });
    let (of_tenant, of_authority) = (status(), lab.ask_authority("ca status"));
    lab.install(&notifying);
    of_tenant.exits(1).says("unattended");
    of_authority.exits(1).says("no controller is running");

    lab.write_foreign_secret(certwheel_core::time::DAY);
    inbox.wait_for("recovered", &hook, "source");
    wait_for("all to be well", || status().code == Some(0));
    lab.restore_chart();
    assert_eq!(inbox.entries("problems", &hook, "source").len(), 1);

    lab.wait_for_admission();
}
