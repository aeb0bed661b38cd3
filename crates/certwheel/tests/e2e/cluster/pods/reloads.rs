//! Every kind of reload, and rotation under traffic.

use serde_json::{Value, json};

use super::{IDLE, pod, restrict};
use crate::cluster::lab::Lab;
use crate::support::wait_for;

fn rotate_three_servers(lab: &Lab, change: fn(&mut Value)) {
    let names = ["nginx", "haproxy", "script"];
    names
        .iter()
        .for_each(|name| lab.apply_pod_example(name, change));
    names.iter().for_each(|name| lab.wait_for_pod(name));
    wait_for("all to be well", || {
        lab.ask_namespace("status").code == Some(0)
    });
    assert!(
        names
            .iter()
            .all(|name| !lab.sidecar_log(name).contains("WARN")
                && !lab.sidecar_log(name).contains("reloaded"))
    );
    let traffic = names.map(|name| lab.client_of(name).keep_calling());
    for _ in 0..3 {
        assert_eq!(
            lab.ask_namespace("renew --wait --timeout 2m")
                .ok()
                .stdout
                .matches("(verified)")
                .count(),
            3
        );
        traffic.iter().for_each(|one| one.wait_for_more(20));
    }
    for one in traffic {
        one.assert_none_failed(80);
        assert_eq!(one.tally().leaves.len(), 4);
    }
    assert_eq!(lab.kubectl("get secrets,rolebindings -o name").stdout, "");
}

#[test]
fn nginx_haproxy_and_a_script_rotate_under_traffic_as_the_root_user() {
    rotate_three_servers(&Lab::with_injection(), |_| ());
}

#[test]
fn nginx_haproxy_and_a_script_rotate_under_traffic_when_restricted() {
    let lab = Lab::with_injection();
    lab.kubectl(&format!(
        "label namespace {} pod-security.kubernetes.io/enforce=restricted",
        lab.name
    ));
    rotate_three_servers(&lab, restrict);
}

#[test]
fn a_command_a_call_and_hooks_from_a_volume_run_in_order_in_the_applications_image() {
    let lab = Lab::with_injection();
    let note = |word: &str| format!("echo {word} >>/work/order");
    let hooks = ["pre-bootstrap", "post-bootstrap", "pre-renew", "post-renew"]
        .map(|name| (name.to_owned(), json!(note(name))));
    lab.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hooks"}, "data": Value::from_iter(hooks)}).to_string());
    let annotations = json!({
        "hooks-volume": "scripts",
        "reload-exec": note("exec-$GREETING-$(echo GREETING)-$CERTWHEEL_REASON"),
        "reload-http": "GET http://127.0.0.1:8080/order",
    });
    let mut app = pod(
        "app",
        annotations,
        &format!("{}; exec httpd -f -vv -p 8080 -h /work", note("start")),
    );
    restrict(&mut app);
    app["spec"]["volumes"] = json!([{"name": "scripts", "configMap": {"name": "hooks"}}, {"name": "work", "emptyDir": {}}]);
    let container = &mut app["spec"]["containers"][0];
    (container["volumeMounts"], container["env"]) = (
        json!([{"name": "work", "mountPath": "/work"}]),
        json!([{"name": "GREETING", "value": "hi"}]),
    );
    container["securityContext"]["readOnlyRootFilesystem"] = true.into();
    container["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    lab.apply(&app.to_string());
    lab.wait_for_pod("app");

    lab.ask_namespace("renew pod/app --wait --timeout 2m")
        .ok()
        .says("(acknowledged)");
    let order =
        "pre-bootstrap post-bootstrap start pre-renew exec-hi-GREETING-requested post-renew";
    assert_eq!(lab.in_pod("app", "xargs </work/order").stdout.trim(), order);
    lab.kubectl("logs app -c app").says("url:/order");
}

#[test]
fn a_script_can_take_the_place_of_the_controller() {
    let lab = Lab::with_injection();
    let script = "openssl req -config /dev/null -x509 -newkey ed25519 -nodes -subj /CN=scripted -keyout $CERTWHEEL_KEY -out $CERTWHEEL_CERT";
    lab.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hooks"}, "data": {"bootstrap": script, "renew": script}}).to_string());
    lab.apply(&pod("app", json!({"hooks-configmap": "hooks"}), IDLE).to_string());
    lab.wait_for_pod("app");
    let first = lab.pod_file("app", "tls.crt");
    lab.kubectl("annotate pod app certwheel.dev/renew=1");
    wait_for("a renewal", || lab.pod_file("app", "tls.crt") != first);
    assert_eq!(
        [first[0].title(), lab.pod_file("app", "tls.crt")[0].title()],
        ["CN=scripted"; 2]
    );
}

#[test]
fn two_workloads_keep_mutual_tls_through_two_ca_rotations_while_pods_come_and_go() {
    let lab = Lab::with_injection_from("source: {ca: {settle: 1s, bridge: false}}");
    lab.add_example("pods");
    let demand =
        "ssl_client_certificate /var/run/certwheel/ca.crt; ssl_verify_client on; return 200";
    lab.apply(
        &lab.read("nginx.yaml")
            .split("\n---\n")
            .next()
            .unwrap()
            .replace("return 200", demand),
    );
    let server = |name: &str| {
        let annotations = json!({"reload-process": "nginx", "verify-port": "8443"});
        let mut server = pod(
            name,
            annotations,
            "exec nginx -e stderr -c /conf/nginx.conf",
        );
        server["spec"]["volumes"] = json!([{"name": "conf", "configMap": {"name": "nginx"}}]);
        server["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "conf", "mountPath": "/conf"}]);
        server["spec"]["containers"][0]["readinessProbe"] =
            json!({"tcpSocket": {"port": 8443}, "periodSeconds": 1});
        lab.apply(&server.to_string());
        lab.wait_for_pod(name);
        lab.get(&format!("pod/{name}"))["status"]["podIP"].take()
    };
    let client = |name: &str, address: &Value| {
        let call = format!(
            "curl -fsS -m 60 --cacert /var/run/certwheel/ca.crt --cert /tmp/own --connect-to ::{}:8443 https://web.demo.svc",
            address.as_str().unwrap()
        );
        // A call that began with the leaf before is left out: it may be held up for longer than `settle`.
        let script = format!(
            r#"while sleep 0.1; do
              cp /var/run/certwheel/tls-combined.pem /tmp/own
              said=$({call} 2>&1)
              busybox cmp -s /var/run/certwheel/tls-combined.pem /tmp/own && echo "$said"
            done"#
        );
        lab.apply(
            &pod(
                name,
                json!({"names": "client.demo.svc", "formats": "combined", "min-proof": "assumed"}),
                &script,
            )
            .to_string(),
        );
        lab.wait_for_pod(name);
    };
    let end = |name: &str| {
        let log = || lab.kubectl(&format!("logs {name} -c app")).stdout;
        wait_for("calls", || log().lines().count() >= 20);
        assert_eq!(log().lines().find(|line| *line != "ok"), None, "{name}");
    };
    let address = server("server");
    client("client", &address);
    let mut roots = lab.pod_file("client", "ca.crt");
    for round in 1..=2 {
        lab.ask_authority("ca rotate").ok();
        let (visitor, second) = (format!("visitor{round}"), format!("server{round}"));
        client(&visitor, &address);
        client(&format!("{visitor}b"), &server(&second));
        [&visitor, &format!("{visitor}b")]
            .iter()
            .for_each(|name| end(name));
        lab.kubectl(&format!(
            "delete pod {visitor} {visitor}b {second} --wait=false"
        ));
        lab.wait_for_stage("Steady", 3 * round);
        wait_for("the new root alone", || {
            lab.pod_file("client", "ca.crt").len() == 1
        });
        assert_ne!(
            std::mem::replace(&mut roots, lab.pod_file("client", "ca.crt")),
            roots
        );
    }
    end("client");
}

#[test]
fn a_pod_that_does_not_reload_is_named_and_holds_the_stage_until_it_goes() {
    let lab = Lab::with_injection();
    lab.apply_pod_example("nginx", |pod| {
        drop(
            pod["metadata"]["annotations"]
                .as_object_mut()
                .unwrap()
                .remove("certwheel.dev/reload-process"),
        )
    });
    lab.wait_for_pod("nginx");
    wait_for("its proof", || lab.ask_namespace("status").has("verified"));
    lab.ask_authority("ca rotate").ok();
    let lack =
        "demo/pod/nginx lacks a handshake that shows it loaded the new root (127.0.0.1:8443 serves";
    assert_eq!(
        lab.wait_for_condition("authority/demo", "Blocked", lack)["stage"],
        "Spreading"
    );
    lab.ask_namespace("status")
        .exits(1)
        .says("/pod/nginx  stale");
    lab.kubectl("delete pod nginx");
    lab.wait_for_stage("Steady", 3);
}

#[test]
fn a_second_containers_server_is_found_again_after_it_restarts_during_a_renewal() {
    let lab = Lab::with_injection();
    lab.apply_pod_example("haproxy", |pod| {
        pod["metadata"]["annotations"]["certwheel.dev/container"] = "app".into();
        pod["spec"]["containers"]
            .as_array_mut()
            .unwrap()
            .insert(0, json!({"name": "a", "image": "lab.local/pause:1"}));
    });
    lab.wait_for_pod("haproxy");
    wait_for("its proof", || lab.ask_namespace("status").has("verified"));
    lab.signal_container(
        &lab.get("pod/haproxy")["status"]["containerStatuses"][1],
        "KILL",
    );
    for _ in 0..2 {
        lab.ask_namespace("renew --wait --timeout 2m")
            .ok()
            .says("(verified)");
    }
    assert_eq!(
        lab.get("pod/haproxy")["status"]["containerStatuses"][1]["restartCount"],
        1
    );
}

#[test]
fn the_sidecar_needs_no_shell_or_library_in_the_applications_image() {
    let lab = Lab::with_injection();
    let mut bare = pod(
        "bare",
        json!({"reload-process": "webhook", "reload-signal": "WINCH"}),
        "",
    );
    bare["spec"]["containers"] =
        json!([{"name": "app", "image": "lab.local/webhook:1", "args": ["/var/run/certwheel"]}]);
    restrict(&mut bare);
    lab.apply(&bare.to_string());
    lab.wait_for_pod("bare");
    wait_for("its report", || lab.ask_namespace("status").code == Some(0));
    lab.ask_namespace("renew --wait --timeout 2m")
        .ok()
        .says("(acknowledged)");
}

#[test]
fn a_failing_preflight_keeps_a_pods_certificate_and_its_reload_back() {
    let lab = Lab::with_injection();
    let annotations = json!({"preflight": "test ! -e /work/broken", "reload-exec": "echo >>/work/reloads", "lifetime": "5m"});
    let mut app = pod("app", annotations, IDLE);
    app["spec"]["volumes"] = json!([{"name": "work", "emptyDir": {}}]);
    app["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "work", "mountPath": "/work"}]);
    lab.apply(&app.to_string());
    lab.wait_for_pod("app");
    wait_for("its report", || lab.count_entries("state", "ok") == 1);
    let good = lab.pod_file("app", "tls.crt");
    lab.in_pod("app", "touch /work/broken").ok();
    lab.ask_namespace("renew").ok();
    wait_for("the fault", || {
        lab.ask_namespace("status").has("(preflight)")
    });
    wait_for("the good leaf", || lab.pod_file("app", "tls.crt") == good);
    lab.ask_namespace("rollback")
        .exits(1)
        .says("certwheel.dev/preflight");
    lab.in_pod("app", "test ! -e /work/reloads && rm /work/broken")
        .ok();
    wait_for("the reload", || {
        lab.in_pod("app", "cat /work/reloads").stdout == "\n"
    });
    assert_ne!(lab.pod_file("app", "tls.crt"), good);
}
