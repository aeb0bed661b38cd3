//! The guides for a cluster and for a cert-manager user, command by command.

use std::net::TcpStream;

use super::cert_manager::{declared, leaf_options};
use super::lab::Lab;
use crate::support::{CERTWHEEL, Guide, Ran, Running, free_port, project, wait_for};

fn run(lab: &Lab, script: &str) -> Ran {
    let once_well = r#"once_well() { until "$@"; do [ $SECONDS -lt 400 ]; sleep 0.5; done; }"#;
    lab.write("script", format!("{once_well}\n{script}"));
    lab.sh(&format!(
        "HOME=$PWD CERTWHEEL={CERTWHEEL} bash -eo pipefail script"
    ))
    .ok()
}

/// A real one, from which the node pulls.
fn start_registry(lab: &Lab) -> (Running, String) {
    let address = format!("127.0.0.1:{}", free_port());
    lab.write(
        "registry.yaml",
        format!(
            "{{version: 0.1, http: {{addr: '{address}'}}, storage: {{filesystem: {{rootdirectory: images}}}}}}"
        ),
    );
    lab.write(
        ".config/containers/registries.conf",
        format!("[[registry]]\nlocation = '{address}'\ninsecure = true\n"),
    );
    let registry = lab.start("docker-registry serve registry.yaml");
    wait_for("the registry", || TcpStream::connect(&address).is_ok());
    (registry, address)
}

fn open(lab: &Lab, name: &str) -> Guide {
    let mut guide = Guide::open(name);
    guide.replace("demo", &lab.name);
    // A script is quicker than a reader, and may come while a rotation is under way.
    guide.replace("certwheel status", "once_well certwheel status");
    guide
}

fn serials(lab: &Lab, selector: &str) -> String {
    run(
        lab,
        &format!(
            "for ip in $(kubectl get pods {selector} -o 'jsonpath={{.items[*].status.podIP}}'); do
                 openssl s_client -connect $ip:8443 </dev/null 2>/dev/null | openssl x509 -noout -serial || :
             done | sort -u"
        ),
    )
    .stdout
}

fn a_cluster(lab: &Lab, registry: &str) {
    let mut guide = open(lab, "cluster");
    guide.replace("registry.example.test", registry);
    // The tests of the packages install it, on a machine of their own.
    guide.replace("sudo dpkg -i", "dpkg --info");
    guide.replace("create namespace", "get namespace");
    // Tests that wait for their turn rely on the other values, such as on the hub's Service.
    let shared = "--reuse-values --set certManager.mode=off,image.tag= --create-namespace";
    guide.replace("--create-namespace", shared);
    run(lab, &guide.next("Install"));
    lab.wait_for_old_replicas();
    run(lab, &guide.next("A certificate in a Secret"));
    run(lab, &guide.next("A certificate for a pod"));
    let before = serials(lab, "");
    run(lab, &guide.next("Rotate, and see the proof")).says("verified");
    let after = serials(lab, "");
    assert_eq!(after.lines().count(), 2, "{after}");
    assert!(after.lines().all(|serial| !before.contains(serial)));
    lab.kubectl("delete --now rcert/web deployment/web pod/nginx secret/web-tls");
}

fn with_cert_manager(lab: &Lab) {
    let mut guide = open(lab, "cert-manager");
    let issue = || {
        let options = leaf_options("web.demo.svc");
        lab.issue_as_cert_manager("web", "web-tls", Some("ca"), &options);
    };
    let assert_served = || {
        let stored = "kubectl get secret web-tls -o 'jsonpath={.data.tls\\.crt}' | base64 -d | openssl x509 -noout -serial";
        let stored = run(lab, stored).stdout;
        wait_for("the old pods to go", || {
            serials(lab, "-l app=web") == stored
        });
        stored
    };
    lab.openssl_ca("ca", None, 900);
    lab.kubectl("create secret tls ca --cert ca.crt --key ca.key");
    issue();
    lab.apply(&declared("Issuer", "ca", "ca: {secretName: ca}"));
    let spec = "secretName: web-tls, dnsNames: [web.demo.svc], issuerRef: {name: ca}";
    lab.apply(&declared("Certificate", "web", spec));
    lab.kubectl("apply -f examples/controller/web.yaml");

    run(lab, &guide.next("Follow")).says("verified");
    let first = assert_served();
    // The stand-in issues in its place.
    guide.replace("cmctl", ":");
    run(lab, &guide.next("Rotate, and see the proof"));
    issue();
    lab.wait_for_condition("rcert/web.certificate", "Served=False", "");
    run(lab, &guide.next("Rotate, and see the proof")).says("verified");
    let second = assert_served();
    assert_ne!(second, first);

    run(lab, &guide.next("Replace")).says("RotatingCertificate");
    run(lab, &guide.next("Replace")).says("verified");
    assert_ne!(assert_served(), second);
}

#[test]
fn both_lead_to_a_verified_rotation_with_the_image_from_a_registry() {
    let mut lab = Lab::in_replace_mode();
    lab.link_checkout(&["LICENSE", "charts", "packaging", "scripts"]);
    lab.sh(&format!(
        "cp -r '{}' . && sed -i s/demo/{}/g examples/controller/web.yaml examples/pods/nginx.yaml",
        project("examples").display(),
        lab.name
    ))
    .ok();
    let (_registry, address) = start_registry(&lab);
    lab.have_to_itself();
    a_cluster(&lab, &address);
    with_cert_manager(&lab);
    lab.restore_chart();
}
