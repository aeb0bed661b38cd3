//! A controller on the second control plane, whose etcd and rights a test is free to tamper with.

use super::controller::{CHART, certificate, object};
use super::lab::{Lab, SCRIPTS, home};
use crate::support::{free_port, wait_for};

#[test]
fn a_leader_counts_only_once_it_works_and_it_follows_an_etcd_that_is_restored_from_a_backup() {
    let (mut lab, port) = (Lab::new(), free_port());
    lab.have_to_itself();
    let remote_lab = format!(
        "LAB_NAME={}-remote {SCRIPTS}/lab",
        home().file_name().unwrap().display()
    );
    lab.sh(&format!(
        "cp {}/remote.kubeconfig admin && cp admin account",
        home().display()
    ))
    .ok();
    lab.kubectl(&format!(
        "apply -f {CHART}/crds && kubectl wait crd --all --for condition=Established"
    ));
    lab.kubectl("create serviceaccount certwheel");
    let grant = |name: &str, resources: &str| {
        lab.kubectl(&format!(
            "create clusterrole {name} --verb '*' --resource {resources}"
        ));
        lab.kubectl(&format!(
            "create clusterrolebinding {name} --clusterrole {name} --serviceaccount default:certwheel"
        ));
    };
    grant("basics", "secrets,namespaces,authorities,leases");
    lab.log_in("secrets");
    let controller = lab.start(&format!(
        "certwheel controller --kubeconfig account --metrics 127.0.0.1:{port}"
    ));
    let leads = || {
        lab.sh(&format!("curl -s 127.0.0.1:{port}/metrics"))
            .has("\ncertwheel_leader 1")
    };
    controller.wait_for_log("cannot follow mutatingwebhookconfigurations");
    assert!(!leads());
    grant("all", "'*.*'");
    wait_for("it to lead", leads);

    let with_etcd_stopped = |command: &str| {
        let each = |verb: &str| {
            ["kube-controller-manager", "kube-apiserver", "etcd"]
                .map(|part| format!("{remote_lab} {verb} {part}"))
                .join(" && ")
        };
        let outages = controller
            .count("cannot follow rotatingcertificates: the API server cannot be reached");
        lab.sh(&format!(
            "{} && {remote_lab} run sh -c '{command}'",
            each("stop")
        ))
        .ok();
        wait_for("it to notice", || {
            controller.count("cannot follow rotatingcertificates: the API server cannot be reached")
                > outages
        });
        lab.sh(&each("start")).ok();
        wait_for("the API server", || {
            lab.sh("kubectl get --raw /readyz").code == Some(0)
        });
    };
    let certificate = |name: &str| {
        certificate(
            name,
            "names: [a.default.svc], source: {authority: {name: default}}",
        )
    };
    let add = |name: &str| {
        lab.apply(&certificate(name));
        lab.wait_for_condition(&format!("rcert/{name}"), "Ready", "");
    };
    lab.apply(&object("Authority", "default", ""));
    // This controller has no mode for cert-manager, so that one's annotation is not for it.
    let theirs = format!("mutatingwebhookconfiguration/{}", lab.name);
    lab.add_webhooks("Mutating", "demo");
    lab.kubectl(&format!(
        "annotate {theirs} cert-manager.io/inject-ca-from=default/kept"
    ));
    add("kept");
    with_etcd_stopped("cp -a /run/etcd /run/backup");
    // So many that the restored cluster does not get past this version by itself.
    let config_map =
        |number| format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c{number}}}\n");
    lab.apply(&(0..400).map(config_map).collect::<String>());
    add("lost");
    with_etcd_stopped("rm -r /run/etcd && mv /run/backup /run/etcd");
    assert!(lab.get("rcert/lost").is_null());
    add("new");
    assert_eq!(lab.bundles(&theirs), [[], []]);
}
