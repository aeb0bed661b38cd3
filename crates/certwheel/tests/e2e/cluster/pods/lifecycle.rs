//! Workloads of each kind, the files that they find, and a sidecar that restarts.

use serde_json::{Value, json};

use super::{IDLE, pod, restrict};
use crate::cluster::lab::Lab;
use crate::support::wait_for;

fn workload(version: &str, kind: &str, name: &str, mut pod: Value, mut spec: Value) -> String {
    pod["metadata"] =
        json!({"labels": {"app": name}, "annotations": pod["metadata"]["annotations"]});
    spec["template"] = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
        .to_string()
}

#[test]
fn a_job_completes_and_its_own_init_container_finds_the_files() {
    let lab = Lab::with_injection();
    let check = "openssl verify -CAfile /var/run/certwheel/ca.crt /var/run/certwheel/tls.crt";
    for (name, once) in [("sidecar", "false"), ("once", "true")] {
        let mut job = pod(name, json!({"once": once}), check);
        job["spec"]["initContainers"] =
            json!([{"name": "own", "image": "lab.local/tools:1", "command": ["sh", "-c", check]}]);
        // A sidecar that ignored SIGTERM would keep the Job for this long.
        (
            job["spec"]["restartPolicy"],
            job["spec"]["terminationGracePeriodSeconds"],
        ) = ("Never".into(), 600.into());
        lab.apply(&workload(
            "batch/v1",
            "Job",
            name,
            job,
            json!({"backoffLimit": 0}),
        ));
    }
    lab.kubectl("wait job --all --for condition=Complete --timeout 2m");
    lab.ask_authority("ca rotate --wait --timeout 5m").ok();
}

#[test]
fn a_stateful_sets_pods_get_their_own_names_and_a_restarted_sidecar_changes_nothing() {
    let lab = Lab::with_injection();
    let names = "{pod}.db.{namespace}.svc, {podIP}\nspiffe://{clusterDomain}/ns/{namespace}/sa/{serviceAccount}";
    let member = pod(
        "db",
        json!({"names": names, "reload-exec": "true", "key-type": "ed25519"}),
        IDLE,
    );
    let spec = json!({"replicas": 2, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "db"}}});
    lab.apply(&workload("apps/v1", "StatefulSet", "db", member, spec));
    lab.kubectl("rollout status statefulset/db --timeout 2m");
    for name in ["db-0", "db-1"] {
        let (leaf, address) = (
            lab.pod_file(name, "tls.crt").remove(0),
            lab.get(&format!("pod/{name}"))["status"]["podIP"].take(),
        );
        let own = format!(
            "{name}.db.demo.svc {} spiffe://cluster.local/ns/demo/sa/default",
            address.as_str().unwrap()
        );
        assert_eq!(
            leaf.names()
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(" "),
            own.replace("demo", &lab.name)
        );
        assert_eq!(leaf.key_kind(), "ed25519");
    }

    let (before, sidecar) = (lab.pod_file("db-0", "tls.crt"), || {
        lab.get("pod/db-0")["status"]["initContainerStatuses"][1].take()
    });
    lab.signal_container(&sidecar(), "KILL");
    wait_for("its restart", || {
        sidecar()["restartCount"] == 1 && sidecar()["started"] == true
    });
    assert_eq!(lab.pod_file("db-0", "tls.crt"), before);
    lab.ask_namespace("renew pod/db-0 --wait --timeout 2m").ok();
    let log = lab.sidecar_log("db-0");
    assert_eq!(
        (
            log.matches(": stored ").count(),
            log.matches("reloaded").count()
        ),
        (1, 1),
        "{log}"
    );
}

#[test]
fn owner_mode_and_formats_hold_after_a_rotation() {
    let lab = Lab::with_injection();
    lab.kubectl("create secret generic store --from-literal word=s3cret-word");
    let formats = json!({"owner": "999:998", "mode": "0640", "formats": "pkcs12", "keystore-password-secret": "store/word", "mount-path": "/certs"});
    let mut closed = pod(
        "closed",
        json!({"mode": "0600", "mount-path": "/certs"}),
        IDLE,
    );
    restrict(&mut closed);
    [pod("owned", formats, IDLE), closed]
        .iter()
        .for_each(|pod| lab.apply(&pod.to_string()));
    ["owned", "closed"]
        .iter()
        .for_each(|name| lab.wait_for_pod(name));
    wait_for("their reports", || {
        lab.ask_namespace("status").code == Some(0)
    });
    lab.ask_namespace("renew --wait --timeout 2m").ok();
    lab.in_pod("owned", "stat -Lc %u:%g:%a /certs/tls.key")
        .says("999:998:640");
    lab.in_pod(
        "owned",
        "openssl pkcs12 -in /certs/keystore.p12 -passin pass:s3cret-word -noout",
    )
    .ok();
    lab.in_pod(
        "closed",
        "stat -Lc %u:%a /certs/tls.key && test -r /certs/tls.key && ! touch /certs/a",
    )
    .ok()
    .says("1000123:600");
}

#[test]
fn autocerts_label_and_annotations_work_unchanged() {
    let lab = Lab::with_injection();
    lab.kubectl(&format!(
        "label namespace {} certwheel.dev/inject- autocert.step.sm=enabled",
        lab.name
    ));
    let theirs = json!({
        "names": null, "authority": null,
        "autocert.step.sm/name": "web.demo.svc.cluster.local", "autocert.step.sm/sans": "a.demo.svc,b.demo.svc",
        "autocert.step.sm/duration": "2h45m", "autocert.step.sm/owner": "999:999", "autocert.step.sm/mode": "0600",
        "autocert.step.sm/init-first": "true",
    });
    let mut asking = pod("app", theirs, IDLE);
    lab.apply(&asking.to_string());
    lab.wait_for_pod("app");
    lab.in_pod(
        "app",
        "cd /var/run/autocert.step.sm && openssl verify -CAfile root.crt site.crt && stat -Lc %u:%a site.key",
    )
    .ok()
    .says("999:600");
    let leaf = lab
        .pod_file("app", "/var/run/autocert.step.sm/site.crt")
        .remove(0);
    assert_eq!(
        (leaf.title(), leaf.names().len()),
        (format!("CN=web.{}.svc.cluster.local", lab.name), 2)
    );
    assert_eq!(
        leaf.not_after().duration_since(leaf.not_before()).as_mins(),
        166
    );
    assert_eq!(
        lab.get("pod/app")["metadata"]["annotations"]["autocert.step.sm/status"],
        "injected"
    );

    asking["metadata"]["name"] = "other".into();
    asking["metadata"]["annotations"]["autocert.step.sm/bootstrapper-only"] = "True".into();
    assert!(
        lab.dry_run(&asking).ok().json()["spec"]["initContainers"][0]["restartPolicy"].is_null()
    );
    asking["metadata"]["annotations"]["autocert.step.sm/status"] = "injected".into();
    assert!(lab.dry_run(&asking).ok().json()["spec"]["initContainers"].is_null());
}
