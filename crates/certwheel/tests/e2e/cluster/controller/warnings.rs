//! The controller's `expiring`, `rollback`, and what it says of a Secret that it takes over.

use certwheel_core::time::DAY;
use serde_json::json;

use super::QUICK;
use crate::cluster::lab::Lab;
use crate::support::wait_for;

#[test]
fn an_own_ca_and_an_external_leaf_are_expiring_in_conditions_and_status() {
    let lab = Lab::with_controller("source: {ca: {secretName: demo}}");
    lab.openssl_ca("root", None, 9);
    lab.kubectl(&format!(
        "-n certwheel create secret tls {} --cert root.crt --key root.key",
        lab.name
    ));
    lab.wait_for_condition("authority/demo", "Ready", "");
    lab.certificate("web", "names: [web.demo.svc], lifetime: 1d");
    for object in ["authority/demo", "rcert/web"] {
        lab.wait_for_condition(object, "Expiring=False", "the root CN=root ends at");
    }
    lab.ask_authority("status").ok();

    lab.patch("authority/demo", json!({"spec": {"warnBefore": "10d"}}));
    for object in ["authority/demo", "rcert/web"] {
        lab.wait_for_condition(object, "Expiring", "the root CN=root ends at");
    }
    lab.wait_for_condition("rcert/web", "Ready", "");
    lab.ask_authority("ca status").exits(1).says("(expiring)");
    lab.write_foreign_secret(DAY);
    lab.certificate("hook", "source: {external: {}}, warnBefore: 2d");
    lab.wait_for_condition("rcert/hook", "Expiring", "the leaf");
    assert_eq!(lab.count_entries("state", "expiring"), 2);
}

#[test]
fn a_secret_is_rolled_back_until_it_is_renewed() {
    let lab = Lab::with_controller(QUICK);
    lab.certificate("web", "names: [web.demo.svc], formats: {combined: {}}");
    lab.wait_for_condition("rcert/web", "Ready", "");
    let (leaf, data) = (
        || lab.stored("web-tls", "tls.crt").remove(0),
        || lab.get("secret/web-tls")["data"].take(),
    );
    let (good, before) = (leaf(), data());
    lab.ask_namespace("renew web --wait --timeout 2m").ok();
    let bad = leaf();
    lab.ask_namespace("rollback web --wait --timeout 2m").ok();
    assert_eq!(data(), before);
    lab.wait_for_condition("rcert/web", "Healthy", "rolled back");
    lab.ask_namespace("renew web --wait --timeout 2m").ok();
    assert!(![good, bad].contains(&leaf()));
    lab.wait_for_condition("rcert/web", "Healthy", "no step fails");
}

#[test]
fn the_keystore_of_an_earlier_owner_is_remarked_on_until_it_is_gone() {
    let lab = Lab::with_controller(QUICK);
    let set = lab.write_foreign_secret(DAY);
    let patch = json!({"metadata": {"annotations": {"certwheel.dev/adopt": "true"}}, "stringData": {"keystore.jks": "old", "notes": "mine"}});
    lab.patch("secret/hook-tls", patch);
    lab.certificate("hook", "names: [hook.demo.svc]");
    lab.wait_for_condition("rcert/hook", "Healthy", "also holds keystore.jks, which");
    assert_ne!(&lab.stored("hook-tls", "tls.crt")[0], set.pair.leaf());
    wait_for("its Event", || {
        lab.kubectl("get events").has("keystore.jks")
    });
    lab.patch("secret/hook-tls", json!({"data": {"keystore.jks": null}}));
    lab.wait_for_condition("rcert/hook", "Healthy", "no step fails");
}
