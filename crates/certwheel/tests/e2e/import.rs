//! `import` on manifests for cert-manager.

use serde_json::{Value, json};

use crate::support::{Ran, Site};

const MANIFESTS: &str = "
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata: {name: public}
spec:
  acme:
    server: https://acme.example.test/directory
    email: ops@example.test
    skipTLSVerify: true
    privateKeySecretRef: {name: account}
    externalAccountBinding: {keyID: one, keySecretRef: {name: eab, key: hmac}}
    solvers:
      - selector: {dnsZones: [example.test]}
        http01: {ingress: {ingressClassName: traefik}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: vault}
spec:
  vault:
    server: https://vault.example.test
    path: teams/pki/sign/web
    auth: {kubernetes: {mountPath: /v1/auth/east, role: shop, serviceAccountRef: {name: a}}}
---
apiVersion: v1
kind: List
items:
  - apiVersion: cert-manager.io/v1
    kind: Certificate
    metadata: {name: db}
    spec: {secretName: db-tls, commonName: db, dnsNames: [db.shop.svc], duration: 8760h0m0s, renewBefore: 720h, issuerRef: {name: vault}}
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: www, annotations: {cert-manager.io/cluster-issuer: public}}
    spec: {tls: [{secretName: www-tls, hosts: [www.example.test]}]}
  - apiVersion: cert-manager.io/v1
    kind: Certificate
    metadata: {name: www-tls}
    spec: {secretName: www-tls, dnsNames: [www.example.test], issuerRef: {name: public, kind: ClusterIssuer}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook, annotations: {cert-manager.io/inject-ca-from: shop/db}}
---
apiVersion: v1
kind: Secret
metadata: {name: eab}
stringData: {hmac: sesame}
";

fn objects(ran: &Ran) -> Vec<Value> {
    serde_saphyr::from_multiple(&ran.stdout).unwrap()
}

#[test]
fn issuers_become_authorities_that_allow_just_the_names_in_use() {
    let site = Site::new();
    site.write("all.yaml", MANIFESTS);
    let ran = site.certwheel("import all.yaml -n shop").ok();
    let specs: Vec<Value> = objects(&ran)
        .iter()
        .map(|it| json!([it["metadata"]["name"], it["spec"]]))
        .collect();
    let acme = json!({
        "directory": "https://acme.example.test/directory", "agreeToTerms": true, "email": "ops@example.test",
        "accountKeySecret": {"name": "account", "key": "tls.key"},
        "eab": {"keyId": "one", "keySecret": {"name": "eab", "key": "hmac"}},
        "solver": {"http": {"ingressClass": "traefik"}},
    });
    let vault = json!({"url": "https://vault.example.test", "mount": "teams/pki", "role": "web", "login": {"kubernetes": {"mount": "east", "role": "shop"}}});
    assert_eq!(
        specs,
        [
            json!(["public", {"source": {"acme": acme}, "allowedNamesByNamespace": {"shop": ["www.example.test"]}}]),
            json!(["shop.vault", {
                "source": {"vault": vault}, "maxLifetime": "365d", "allowedNamesByNamespace": {"shop": ["db.shop.svc", "db"]},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}},
            }]),
            json!(["db", {
                "secretName": "db-tls", "names": ["db.shop.svc"], "commonName": "db", "lifetime": "365d", "renewBefore": "30d",
                "keyType": "rsa-2048", "formats": {"pkcs1": {}}, "source": {"authority": {"name": "shop.vault"}},
            }]),
        ]
    );
    let ran = ran
        .says("acme.skipTLSVerify does not carry over")
        .says("acme.solvers[0].selector does not carry over")
        .says("vault.auth.kubernetes.serviceAccountRef does not carry over")
        .says("copy its Secret eab")
        .says("certwheel.dev/authority: public")
        .says("to certwheel.dev/inject-ca-from");
    assert!(!ran.has("sesame"));

    let saved = format!("\u{feff}{}", MANIFESTS.replace('\n', "\r\n"));
    site.write(
        "windows.yaml",
        saved
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>(),
    );
    assert_eq!(
        site.certwheel("import - -n shop <windows.yaml").ok().stdout,
        ran.stdout
    );
}

#[test]
fn what_is_left_out_is_named_and_a_bad_file_is_never_quoted() {
    let site = Site::new();
    for (from, to, cause) in [
        (
            "teams/pki/sign/web",
            "pki/sign-verbatim",
            "Certificate default/db is left out: so is Issuer default/vault",
        ),
        (
            "http01: {ingress: {ingressClassName: traefik}}",
            "dns01: {route53: {}}",
            "none of its solvers carries over",
        ),
        (
            "commonName: db,",
            "keySize: 4096,",
            "does not support keySize",
        ),
        (
            "issuerRef: {name: vault}",
            "issuerRef: {name: other}",
            "Issuer default/other is not in the input",
        ),
    ] {
        site.write("all.yaml", MANIFESTS.replace(from, to));
        site.certwheel("import all.yaml").exits(1).says(cause);
    }
    site.write("all.yaml", MANIFESTS.replace("sesame}", "sesame"));
    assert!(
        !site
            .certwheel("import all.yaml")
            .exits(2)
            .says("not valid YAML at line")
            .has("sesame")
    );
    site.write("all.yaml", "kind: Pod");
    site.certwheel("import all.yaml")
        .exits(2)
        .says("there is no Certificate");
    site.certwheel("import none.yaml")
        .exits(2)
        .says("none.yaml");
    site.sh("head -c 40000000 /dev/zero | certwheel import -")
        .exits(2)
        .says("32 MiB");
}
