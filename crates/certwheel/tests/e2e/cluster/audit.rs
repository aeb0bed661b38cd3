//! `audit`, on a namespace with each fault and a healthy twin of each.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certwheel_core::authority::{Authority, Policy, Root};
use certwheel_core::pki::{Csr, KeyType, PrivateKey, Request, Signer, Usages};
use certwheel_core::time::{DAY, SignedDuration, Timestamp, YEAR};
use serde_json::{Value, json};

use super::controller::QUICK;
use super::lab::Lab;
use super::workloads::{listening, mounting, nginx};
use crate::support::{Ran, wait_for};
use crate::support::{assert_pinned, shape};

const HOSTILE: &str = "CN=\\<script\\>\u{202e}a";

type Data = [(&'static str, String); 3];

fn root(lifetime: SignedDuration) -> Root {
    let policy = Policy {
        lifetime: Some(lifetime),
        settle: None,
        has_signer: false,
    };
    Authority::found(
        PrivateKey::generate(KeyType::default()).unwrap(),
        policy,
        Timestamp::now() - DAY * 100,
    )
    .unwrap()
    .current
}

/// For 90 days, from `age` days ago.
fn issue(lab: &Lab, root: &Root, name: &str, age: i32) -> Data {
    let (key, names) = (
        PrivateKey::generate(KeyType::default()).unwrap(),
        vec![format!("{name}.{}.svc", lab.name).parse().unwrap()],
    );
    let subject = if name == "hostile" {
        HOSTILE.into()
    } else {
        format!("CN={name}")
    }
    .parse()
    .unwrap();
    let request = Request {
        names,
        subject,
        usages: Usages::default(),
        key_type: KeyType::default(),
        lifetime: DAY * 90,
    };
    let leaf = Signer {
        not_after: Timestamp::MAX,
        ..root.signer().unwrap()
    }
    .sign(
        &Csr::new(&request, &key).unwrap(),
        &request,
        Timestamp::now() - DAY * age,
    );
    [
        ("tls.crt", leaf.unwrap().to_pem()),
        ("tls.key", key.to_pem()),
        ("ca.crt", root.certificate.to_pem()),
    ]
}

fn secret(name: &str, data: &[(&str, String)]) -> Value {
    let (kind, encode) = (
        if data[0].0 == "tls.crt" {
            "kubernetes.io/tls"
        } else {
            "Opaque"
        },
        |(key, text): &(&str, String)| (key.to_string(), STANDARD.encode(text)),
    );
    json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": {"name": name}, "data": data.iter().map(encode).collect::<Value>()})
}

fn kubeconfig(data: &Data) -> [(&'static str, String); 1] {
    let user = json!({"client-certificate-data": STANDARD.encode(&data[0].1), "client-key-data": STANDARD.encode(&data[1].1)});
    let contexts = json!([{"name": "a", "context": {"user": "a"}}]);
    [(
        "kubeconfig",
        json!({"current-context": "a", "contexts": contexts, "users": [{"name": "a", "user": user}]}).to_string(),
    )]
}

/// A Deployment with Secret `name` at /tls, and its Service.
fn server(name: &str, script: &str, change: impl Fn(&mut Value)) -> [Value; 2] {
    let mut container = json!({"name": "app", "image": "lab.local/tools:1", "command": ["sh", "-c", script], "volumeMounts": [{"name": "tls", "mountPath": "/tls"}]});
    change(&mut container);
    let (labels, volumes) = (
        json!({"app": name}),
        json!([{"name": "tls", "secret": {"secretName": name}}]),
    );
    let template = json!({"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 1, "containers": [container], "volumes": volumes}});
    [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": labels, "ports": [{"port": 443, "targetPort": 8443}]}}),
    ]
}

fn apply_all(lab: &Lab, objects: Vec<Value>) {
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
}

fn seed(lab: &Lab) {
    let (ca, other) = (root(YEAR), root(YEAR));
    let good = |name: &str| issue(lab, &ca, name, 10);
    let with = |name: &str, index: usize, text: String| {
        let mut data = good(name);
        data[index].1 = text;
        secret(name, &data)
    };
    let mut saved_on_windows = good("twin-windows");
    saved_on_windows
        .iter_mut()
        .for_each(|(_, text)| *text = format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let mut objects = vec![
        secret("expired", &issue(lab, &ca, "hostile", 91)),
        secret("overdue", &issue(lab, &ca, "overdue", 85)),
        secret("twin-aging", &issue(lab, &ca, "twin-aging", 65)),
        with("mismatch", 1, good("a")[1].1.clone()),
        with("junk", 0, good("a")[1].1.clone()),
        with("broken", 2, other.certificate.to_pem()),
        with("twin-no-ca", 2, String::new()),
        with(
            "twin-two-roots",
            2,
            other.certificate.to_pem() + &ca.certificate.to_pem(),
        ),
        secret("twin-windows", &saved_on_windows),
        secret("outlives", &issue(lab, &root(DAY * 130), "outlives", 10)),
        secret(
            "kubeconfig-expired",
            &kubeconfig(&issue(lab, &ca, "robot", 95)),
        ),
        secret("twin-kubeconfig", &kubeconfig(&good("robot"))),
        secret("twin-other", &[("password", "not a certificate".into())]),
    ];
    let serve = |address: &str| {
        format!("exec openssl s_server -www -accept {address} -cert /tls/tls.crt -key /tls/tls.key")
    };
    let variable =
        json!([{"name": "CERT", "valueFrom": {"secretKeyRef": {"name": "env", "key": "tls.crt"}}}]);
    let servers = [
        // Only a port-forward reaches this one.
        server("stale", &serve("127.0.0.1:8443"), |_| ()),
        server("twin-hook", &serve("8443"), |_| ()),
        server("subpath", "exec httpd -f -p 8443", |container| {
            container["volumeMounts"][0]["subPath"] = "tls.crt".into()
        }),
        server("env", "exec sleep 100000", |container| {
            container["env"] = variable.clone()
        }),
    ];
    for [deployment, service] in servers {
        let name = deployment["metadata"]["name"].as_str().unwrap().to_owned();
        objects.extend([secret(&name, &good(&name)), deployment, service]);
    }
    for (name, root) in [("demo-wrong", &other), ("demo-twin", &ca)] {
        let config = json!({"service": {"namespace": "demo", "name": "twin-hook"}, "caBundle": STANDARD.encode(root.certificate.to_pem())});
        let webhooks = json!([{"name": "a.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": config}]);
        objects.push(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": name}, "webhooks": webhooks}));
    }
    apply_all(lab, objects);
    lab.kubectl("wait deployment --all --for condition=Available --timeout 2m");
    ["stale", "twin-hook"].iter().for_each(|name| {
        wait_for(name, || {
            lab.kubectl(&format!("logs deployment/{name}"))
                .has("ACCEPT")
        })
    });
    apply_all(lab, vec![secret("stale", &issue(lab, &ca, "stale", 0))]);
}

fn grant(lab: &Lab, scope: &str, verbs: &str, resources: &str) {
    let name = format!("{}-{}", lab.name, resources.len());
    lab.kubectl(&format!(
        "create {scope} {name} --verb {verbs} --resource {resources}"
    ));
    lab.kubectl(&format!(
        "create {scope}binding {name} --{scope} {name} --serviceaccount {}:certwheel",
        lab.name
    ));
}

fn audit(lab: &Lab, flags: &str) -> Ran {
    lab.certwheel(&format!(
        "audit --kubeconfig account -n {} {flags}",
        lab.name
    ))
}

/// As `FAULT NAME`, in their order.
fn faults(lab: &Lab, report: &Value) -> Vec<String> {
    let short = |finding: &Value| {
        let name = finding["object"]
            .as_str()
            .unwrap()
            .rsplit([' ', '/'])
            .next()
            .unwrap()
            .replace(&format!("{}-", lab.name), "");
        format!(
            "{} {}",
            finding["code"].as_str().unwrap(),
            if name.starts_with("stale-") {
                "stale"
            } else {
                &name
            }
        )
    };
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(short)
        .collect()
}

#[test]
fn every_fault_is_found_worst_first_no_twin_is_flagged_and_nothing_is_written() {
    let lab = Lab::with_controller(QUICK);
    seed(&lab);
    lab.kubectl("create serviceaccount certwheel");
    lab.log_in("");
    audit(&lab, "").exits(2).says("no Secret could be checked");
    grant(&lab, "role", "list", "secrets,services,pods");
    wait_for("the role", || {
        audit(&lab, "--reach forward").has("may not forward a port")
    });
    audit(&lab, "--reach forward")
        .exits(1)
        .says("not seen")
        .says("may not list validatingwebhookconfigurations");
    let partial = audit(&lab, "--json --reach forward").json();

    grant(
        &lab,
        "clusterrole",
        "list",
        "mutatingwebhookconfigurations,validatingwebhookconfigurations,apiservices,crd",
    );
    grant(&lab, "role", "get", "pods/portforward");
    wait_for("the rights", || {
        !audit(&lab, "--reach forward").has("may not")
    });
    let all = [
        "untrustedByCaBundle wrong",
        "expired kubeconfig-expired",
        "expired expired",
        "keyMismatch mismatch",
        "unreadable junk",
        "brokenChain broken",
        "stalePod stale",
        "overdue overdue",
        "outlivesCa outlives",
        "frozenMount env",
        "frozenMount subpath",
    ];
    let json = audit(&lab, "--json --html page.html")
        .exits(1)
        .says("checking secrets");
    assert_eq!(faults(&lab, &json.json()), all);
    assert_shape_is_pinned(&json.json(), &partial);
    assert_eq!(
        faults(&lab, &audit(&lab, "--json --reach forward").json()),
        all
    );
    assert!(
        !faults(&lab, &audit(&lab, "--json --reach direct").json())
            .contains(&"stalePod stale".into())
    );
    assert_eq!(lab.writes(), 0);

    let (text, page) = (
        audit(&lab, "")
            .exits(1)
            .says("Result: 11 faults")
            .says("kind: RotatingCertificate")
            .stdout,
        lab.read("page.html"),
    );
    assert!(
        page.contains("&lt;script")
            && !page.contains("<script")
            && !page.contains("http:")
            && page.contains("Time left")
    );
    let key = lab
        .kubectl("get secret junk -o jsonpath={.data.tls\\\\.crt} | base64 -d | sed -n 2p")
        .stdout;
    assert!(
        key.len() > 60
            && [&text, &page, &json.stdout]
                .iter()
                .all(|output| !output.contains(key.trim()) && !output.contains('\u{202e}'))
    );

    let cure = |fault: &str| {
        json.json()["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["code"] == fault)
            .unwrap()["cure"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    lab.write("kubeconfig-cure", cure("expired"));
    lab.certwheel("check kubeconfig-cure").ok();
    lab.kubectl("annotate secret overdue certwheel.dev/adopt=true");
    lab.write(
        "cures",
        [
            cure("overdue"),
            cure("frozenMount"),
            cure("untrustedByCaBundle"),
            cure("stalePod"),
        ]
        .join("\n---\n"),
    );
    lab.kubectl(&format!("apply -f cures && kubectl annotate validatingwebhookconfiguration {0}-wrong certwheel.dev/inject-ca-from={0}/twin-hook", lab.name));

    let cured = [
        "overdue overdue",
        "frozenMount env",
        "untrustedByCaBundle wrong",
    ];
    wait_for("the cures", || {
        faults(&lab, &audit(&lab, "--json").json())
            .iter()
            .all(|fault| !cured.contains(&&**fault))
    });
}

#[test]
fn a_hanging_pod_is_named_a_clean_namespace_passes_and_no_namespace_means_all() {
    let lab = Lab::new();
    let ca = root(YEAR);
    let [deployment, service] = server("hangs", "sleep 100000 | nc -l -p 8443 >/dev/null", |_| ());
    apply_all(
        &lab,
        vec![
            secret("hangs", &issue(&lab, &ca, "hangs", 1)),
            deployment,
            service,
        ],
    );
    lab.kubectl("rollout status deployment/hangs --timeout 2m");
    wait_for("it to listen", || {
        lab.sh("kubectl exec deployment/hangs -- netstat -ltn")
            .has(":8443")
    });
    lab.certwheel(&format!("audit -n {}", lab.name))
        .ok()
        .says("gave no handshake on port 8443: timed out")
        .says("no fault found");

    lab.certwheel("audit -n no-such-namespace")
        .exits(2)
        .says("does not exist");
    apply_all(&lab, vec![secret("late", &issue(&lab, &ca, "late", 99))]);
    lab.sh("kubectl config set-context --current --namespace default")
        .ok();
    lab.certwheel("audit --reach direct")
        .exits(1)
        .says(&format!("Secret {}/late", lab.name));
    lab.sh(&format!(
        "kubectl config set-context --current --namespace {}",
        lab.name
    ))
    .ok();
}

#[test]
fn no_cure_takes_a_secret_from_its_owner_and_what_is_not_checked_is_listed() {
    let lab = Lab::new();
    let ca = root(YEAR);
    let ended = |name: &str, field: &str, marks: Value| {
        let mut object = secret(name, &issue(&lab, &ca, name, 99));
        object["metadata"][field] = marks;
        object
    };
    lab.write("chains.py", include_str!("../fixtures/chains.py"));
    lab.sh("python3 chains.py 1 0 ed448_root").ok();
    let odd = [
        ("tls.crt", "0/chain.pem"),
        ("tls.key", "0/leaf.key"),
        ("ca.crt", "0/roots.pem"),
    ]
    .map(|(key, file)| (key, lab.read(file)));
    let script = "openssl s_server -quiet -www -accept 8443 -cert /tls/tls.crt -key /tls/tls.key -tls1_2 -cipher ECDHE-ECDSA-AES128-SHA";
    let mut objects = vec![
        ended("free", "labels", json!({})),
        ended(
            "issued",
            "annotations",
            json!({"cert-manager.io/certificate-name": "shop"}),
        ),
        ended(
            "packed",
            "annotations",
            json!({"meta.helm.sh/release-name": "shop"}),
        ),
        secret("odd", &odd),
        secret("java", &[("keystore.jks", "any".into())]),
        secret("rootless", &issue(&lab, &ca, "rootless", 1)[..2]),
        secret("cbc", &issue(&lab, &ca, "cbc", 1)),
    ];
    objects.extend(server("cbc", script, |_| ()));
    apply_all(&lab, objects);

    let line = format!("audit -n {} --json", lab.name);
    let report = crate::support::wait_to_hear(&lab, &line, "only CBC suites").json();
    let of = |name: &str| {
        let mut findings = report["findings"].as_array().unwrap().iter();
        findings
            .find(|it| it["object"].as_str().unwrap().ends_with(name))
            .unwrap()
    };
    assert_eq!(
        faults(&lab, &report),
        ["expired free", "expired issued", "expired packed"]
    );
    assert!(
        of("free")["cure"]
            .as_str()
            .unwrap()
            .contains("certwheel.dev/adopt")
    );
    for (name, owner) in [
        ("issued", "cert-manager's Certificate shop"),
        ("packed", "Helm"),
    ] {
        assert!(of(name)["cure"].is_null() && of(name)["fix"].as_str().unwrap().contains(owner));
    }
    lab.kubectl("delete secret free issued packed");
    lab.certwheel(&line).ok();
    for words in [
        "odd is unchecked",
        "java has keystore.jks",
        "rootless is whole",
    ] {
        assert!(
            report["unseen"].to_string().contains(words),
            "{words}: {}",
            report["unseen"]
        );
    }
}

/// Speaks SMTP as far as STARTTLS, and then hands the connection to port 9443.
const MAIL_FRONT: &str = r"printf '220 mail ESMTP\r\n'; read -r line
printf '250-mail\r\n250 STARTTLS\r\n'; read -r line
printf '220 ready\r\n'; exec nc 127.0.0.1 9443";

#[test]
fn a_stale_server_is_found_behind_starttls_or_a_proxy_header_and_the_cure_names_the_setting() {
    let lab = Lab::with_controller(QUICK);
    let ca = root(YEAR);
    let proxied = nginx("web", "/tls", "listen 8443 ssl proxy_protocol;");
    let mail = format!(
        "nc -ll -p 8443 -e sh -c \"{MAIL_FRONT}\" & {}",
        nginx("web", "/tls", "listen 9443 ssl;")
    );
    let servers = [
        ("proxied", proxied, 8443, "proxyProtocol: true"),
        ("mail", mail, 9443, "starttls: smtp"),
    ];
    for (name, script, port, _) in &servers {
        apply_all(&lab, vec![secret(name, &issue(&lab, &ca, name, 10))]);
        let mut pod = listening(*port, mounting(name, script));
        // The audit is to find only the Service's port.
        pod["spec"]["containers"][0]["ports"].take();
        lab.add_workload("Deployment", name, 1, &pod);
        lab.add_service(name);
    }
    lab.kubectl("wait deployment --all --for condition=Available --timeout 2m");
    for (name, ..) in &servers {
        apply_all(&lab, vec![secret(name, &issue(&lab, &ca, name, 0))]);
    }

    for reach in ["direct", "forward"] {
        let mut findings = Value::Null;
        for (name, _, _, setting) in &servers {
            let pod = format!("{}/{name}-", lab.name);
            let is_its = |one: &&Value| one["object"].as_str().unwrap().contains(&pod);
            let find = |findings: &Value| findings.as_array()?.iter().find(is_its).cloned();
            // A busy machine may miss the short time that a guess gets.
            wait_for(&format!("a finding about {name}"), || {
                if find(&findings).is_none() {
                    let report = lab.ask_namespace(&format!("audit --json --reach {reach}"));
                    findings = report.json()["findings"].take();
                }
                find(&findings).is_some()
            });
            let finding = find(&findings).unwrap();
            assert_eq!(finding["code"], "stalePod");
            let cure = finding["cure"].as_str().unwrap();
            assert!(cure.contains(setting), "{cure}");
            lab.write(name, cure);
        }
    }
    // With that setting, the controller gets as far as the old leaf too.
    for (name, ..) in &servers {
        lab.kubectl(&format!("apply -f {name}"));
        lab.wait_for_condition(&format!("rcert/{name}"), "Served=False", ", not the stored");
    }
}

#[test]
fn the_bundle_of_every_kind_of_caller_is_read() {
    let lab = Lab::new();
    let (targets, ended) = (
        lab.add_every_kind_of_target(),
        STANDARD.encode(root(DAY * 99).certificate.to_pem()),
    );
    let paths = [
        "/webhooks/1/clientConfig",
        "/webhooks/0/clientConfig",
        "/spec/conversion/webhook/clientConfig",
        "/spec",
    ];
    for (target, path) in targets.iter().zip(paths) {
        lab.patch(
            target,
            json!([{"op": "add", "path": format!("{path}/caBundle"), "value": ended}]),
        );
    }
    apply_all(
        &lab,
        vec![secret("early", &issue(&lab, &root(YEAR), "early", -1))],
    );
    let report = lab
        .certwheel(&format!("audit --json -n {}", lab.name))
        .exits(1)
        .json();
    lab.kubectl(&format!("delete {} --wait=false", targets.join(" ")));
    let found: Vec<String> = faults(&lab, &report)
        .iter()
        .map(|fault| fault.replace(&lab.name, "demo"))
        .collect();
    assert_eq!(
        found,
        [
            "expired v1.api.demo.test",
            "expired things.demo.test",
            "expired demo",
            "expired demo",
            "notYetValid early"
        ]
    );
    assert!(
        report["unseen"]
            .to_string()
            .contains("behind which no ready pod was found")
    );
}

fn assert_shape_is_pinned(report: &Value, partial: &Value) {
    let codes = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| format!("code {} is {}", finding["code"], finding["severity"]));
    assert_pinned(
        "audit",
        [report, partial]
            .into_iter()
            .flat_map(|report| shape("audit ", report))
            .chain(codes),
    );
}
