//! The signing endpoint, called as a sidecar would.

use serde_json::json;

use super::{IDLE, pod};
use crate::cluster::lab::Lab;
use crate::support::Ran;

pub fn token(lab: &Lab, options: &str) -> String {
    lab.kubectl(&format!("create token default {options}"))
        .stdout
        .trim()
        .into()
}

pub fn call(lab: &Lab, route: &str, token: &str, body: &str, options: &str) -> Ran {
    let address = lab.get("-n certwheel service/certwheel")["spec"]["clusterIP"].take();
    lab.write(
        "own-roots",
        lab.get("configmap/certwheel-ca")["data"]["ca.crt"]
            .as_str()
            .unwrap(),
    );
    lab.write("body", body);
    let flags = format!(
        "-sS --cacert own-roots --connect-to ::{}: -w ' %{{http_code}}' -d @body {options}",
        address.as_str().unwrap()
    );
    lab.sh(&format!(
        "curl {flags} -H 'Authorization: Bearer {token}' 'https://certwheel.certwheel.svc{route}'"
    ))
    .ok()
}

fn sign(lab: &Lab, token: &str, name: &str) -> Ran {
    let options = format!(
        "-subj /O=system:masters -addext subjectAltName=DNS:{name}.{}.svc",
        lab.name
    );
    let request = lab
        .sh(&format!(
            "openssl req -new -newkey ed25519 -nodes -keyout key {options}"
        ))
        .ok()
        .stdout;
    call(
        lab,
        "/v1/sign",
        token,
        &json!({"request": request}).to_string(),
        "",
    )
}

#[test]
fn only_a_living_pods_own_token_gets_that_pods_own_names() {
    let lab = Lab::with_injection();
    for (name, annotations) in [
        ("a", json!({"names": "a.demo.svc"})),
        ("b", json!({"names": "b.demo.svc"})),
        ("plain", json!({"names": null, "authority": null})),
    ] {
        let mut unscheduled = pod(name, annotations, IDLE);
        unscheduled["spec"]["schedulerName"] = "none".into();
        lab.apply(&unscheduled.to_string());
    }
    let bound = |pod: &str, audience: &str| {
        token(
            &lab,
            &format!("--audience {audience} --bound-object-kind Pod --bound-object-name {pod}"),
        )
    };
    let own = bound("a", "certwheel.dev");
    let answer: serde_json::Value =
        serde_json::from_str(sign(&lab, &own, "a").stdout.strip_suffix(" 200").unwrap()).unwrap();
    let leaf = certwheel_core::pki::Cert::try_from(answer["chain"][0].as_str().unwrap().to_owned())
        .unwrap();
    assert_eq!(leaf.title(), format!("CN=a.{}.svc", lab.name));

    sign(&lab, &own, "b")
        .says("is not among the names of Pod")
        .says(" 403");
    sign(&lab, &bound("a", "https://kubernetes.default.svc"), "a")
        .says("does not accept the token")
        .says(" 401");
    sign(&lab, &token(&lab, "--audience certwheel.dev"), "a")
        .says("not bound to a pod")
        .says(" 401");
    sign(&lab, "junk", "a").says(" 401");
    sign(&lab, &bound("plain", "certwheel.dev"), "a")
        .says("was not injected")
        .says(" 403");
    call(&lab, "/v1/sign", &own, r#"{"request": "junk"}"#, "").says(" 400");
    call(&lab, "/v1/sign", &own, &"a".repeat(70_000), "")
        .says("64 KiB")
        .says(" 413");
    for junk in [
        "[]",
        r#"{"request": {"object": {"metadata": {"labels": 1}, "spec": {}}}}"#,
    ] {
        call(&lab, "/admit", "", junk, "").says(" 400");
    }
    call(
        &lab,
        "/v1/report?[1-400]",
        &bound("b", "certwheel.dev"),
        "{}",
        "--parallel --parallel-max 20",
    )
    .says("calls too often");

    lab.authority("demo", "allowedNames: [b.demo.svc]");
    crate::support::wait_for("the new policy", || {
        sign(&lab, &own, "a").has("is not allowed")
    });
    lab.kubectl("delete pod a");
    let late = sign(&lab, &own, "a");
    assert!(late.has(" 401") || late.has("has ended"), "{late:?}");
    assert!(
        !lab.kubectl("-n certwheel logs -l app.kubernetes.io/name --tail -1")
            .has(&own)
    );
}
