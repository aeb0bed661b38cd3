//! Installing and removing the mode `replace`, on the second control plane.

use certwheel_core::time::Timestamp;
use serde_json::json;

use super::self_signed_hook;
use crate::cluster::controller::CHART;
use crate::cluster::lab::{Lab, home};

#[test]
fn it_refuses_to_start_beside_cert_manager_and_uninstalling_deletes_no_certificate() {
    let lab = Lab::new();
    lab.sh(&format!("cp {}/remote.kubeconfig admin", home().display()))
        .ok();
    let name = &lab.name;
    lab.kubectl(&format!(
        "create namespace {name} && kubectl config set-context --current --namespace {name}"
    ));
    let helm = |arguments: &str| lab.sh(&format!("HOME=$PWD helm {arguments}")).ok();
    let values =
        "certManager.mode=replace,replicaCount=0,pods.enabled=false,defaultAuthority.create=false";
    helm(&format!("install first {CHART} --skip-crds --set {values}"));
    lab.kubectl(
        "wait crd certificates.cert-manager.io issuers.cert-manager.io --for condition=Established",
    );
    lab.apply(&self_signed_hook());

    let spec = json!({"holderIdentity": "a", "leaseDurationSeconds": 600, "renewTime": format!("{:.6}", Timestamp::now())});
    let metadata = json!({"name": "cert-manager-controller", "namespace": "kube-system"});
    lab.write("lease", json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}).to_string());
    lab.kubectl("create -f lease");
    let mut controller = lab.start("certwheel controller --cert-manager replace");
    assert_eq!(controller.wait().code(), Some(2));
    assert!(
        controller
            .log()
            .contains("it holds Lease kube-system/cert-manager-controller")
    );
    lab.kubectl("delete -f lease");

    helm("uninstall first --wait");
    // Its CRDs are now someone else's, as cert-manager's would be.
    helm(&format!(
        "install second {CHART} --skip-crds --set {values}"
    ));
    helm("uninstall second --wait");
    lab.kubectl("get certificate/hook issuer/selfsigned");
    assert!(lab.get("crd/certificates.cert-manager.io")["metadata"]["deletionTimestamp"].is_null());
}
