use std::fs;

use super::*;

const HEAD: &str =
    "version: 1\ncertificates:\n  web:\n    names: [a.test]\n    store: [{files: {dir: tls}}]\n";

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.yaml");
    fs::write(&path, bytes).unwrap();
    let hide = |text: String| text.replace(&format!("{}/", folder.path().display()), "");
    let (cluster, state) = (
        Arc::new(Cluster::new(Default::default())),
        folder.path().join("state"),
    );
    Config::load(
        &path,
        Surroundings {
            cluster: &cluster,
            state: Some(&state),
        },
        Demand::Certificates,
    )
    .map_err(|faults| hide(faults.to_string()))
}

fn faults(text: &str) -> String {
    load(text)
        .err()
        .unwrap_or_else(|| panic!("accepted:\n{text}"))
}

#[test]
fn every_fault_is_reported_with_its_line_and_fix() {
    let text = "version: 1\ncertificates:\n  web:\n    dnsNames: [a.test]\n    duration: 1h\n    keyType: rsa\n    store: [{files: {dir: tls, mode: 999}}]\n    relaod: []\n";
    let expected = [
        "error: c.yaml:4:5: web: unknown key \"dnsNames\"\n  fix: use `names`",
        "error: c.yaml:5:5: web: unknown key \"duration\"\n  fix: use `lifetime`",
        "error: c.yaml:6:14: keyType: \"rsa\" is not a key type",
        "error: c.yaml:7:38: mode: \"999\" is not a mode",
        "error: c.yaml:8:5: web: unknown key \"relaod\"\n  fix: use `reload`",
    ];
    let found = faults(text);
    assert!(
        expected.iter().all(|fault| found.contains(fault)) && found.matches("error:").count() == 5,
        "{found}"
    );
}

#[test]
fn each_bad_setting_is_refused_for_its_own_reason() {
    for (setting, cause) in [
        ("lifetime: 4s", "too short"),
        ("lifetime: 24", "has no unit"),
        ("renewAt: 0.6", "not a share"),
        ("renewBefore: 23h", "leaves too little"),
        ("usages: []", "it is empty"),
        ("subject: web", "not a distinguished name"),
        ("names: [b.test]", "given twice"),
        ("minProof: sure", "assumed, acknowledged, verified"),
        ("hooks: nowhere", "is not a folder"),
        ("source: {files: {cert: a, key: b}}", "decides this itself"),
        ("source: {ca: {cert: a}}", "`key` is missing"),
        (
            "source: {ca: {cert: tls/tls.crt, key: b}}",
            "would overwrite its source",
        ),
        ("source: {hsm: {}}", "use one of"),
        (
            "trust: [{file: {path: tls/ca.crt}}]",
            "is written by the store",
        ),
        ("reload: [{signal: {pid: 0}}]", "not a process id"),
        ("reload: [{signal: {pid: -1}}]", "not a process id"),
        ("reload: [{signal: {signal: HUP}}]", "`process` is missing"),
        (
            "reload: [{signal: {pid: 5, process: a}}]",
            "several targets",
        ),
        (
            "reload: [{signal: {pid: 5}, exec: {command: a}}]",
            "its own entry",
        ),
        ("reload: [{exec: {command: []}}]", "command is empty"),
        (
            "reload: [{http: {url: \"ftp://u:s3cret@a\"}}]",
            "not an HTTP URL",
        ),
        (
            "reload: [{http: {url: \"http://a:99999/\"}}]",
            "not an HTTP URL",
        ),
        ("escalate: [{exec: {command: a}}]", "add `verify`"),
        ("verify: [{address: localhost}]", "HOST:PORT"),
        (
            "verify: [{service: {name: ../secrets}}]",
            "not a Kubernetes name",
        ),
        (
            "trust: [{caBundle: {kind: Webhook, name: a}}]",
            "MutatingWebhookConfiguration, ",
        ),
        ("reload: [{restart: {name: a}}]", "`kind` is missing"),
        ("events: {}", "`object` is missing"),
        ("verify: [{address: \"a:1\", starttls: ftp}]", "postgres"),
        ("verify: [{pods: {}}]", "Secret"),
        ("verify: [{exec: {command: a}, starttls: smtp}]", "its own"),
        (
            "verify: [{exec: {command: a}, address: \"a:1\"}]",
            "given too",
        ),
        ("minRootsProof: verified", "add `verify`"),
        ("minRootsProof: refused", "restarted"),
    ] {
        let found = faults(&format!("{HEAD}    {setting}\n"));
        assert!(
            found.contains(cause) && !found.contains("s3cret"),
            "{setting}\n{found}"
        );
    }
}

#[test]
fn stores_that_would_do_harm_are_refused() {
    for (store, cause) in [
        ("{dir: .}", "holds the CA's key"),
        ("{dir: c.yaml/tls}", "a file is in its way"),
        ("{dir: a}}, {files: {dir: b/../a}", "also a store"),
        ("{dir: a, mode: 420}", "not a mode"),
        (
            "{dir: a}}, {secret: {name: s}}, {secret: {name: s}",
            "also a store",
        ),
        (
            "{dir: a}}, {secret: {name: s, labels: {a: b c}}",
            "does not take",
        ),
        ("{dir: a, owner: no-such-user}", "not in /etc/passwd"),
        (
            "{dir: a, fileNames: {key: ../key}}",
            "not a plain file name",
        ),
        ("{dir: a, fileNames: {key: tls.crt}}", "two files are named"),
    ] {
        let found = faults(&HEAD.replace("{dir: tls}", store));
        assert!(found.contains(cause), "{store}\n{found}");
    }
}

#[test]
fn values_mean_what_they_look_like() {
    let config = load(
        HEAD.replace("[a.test]", "[no, 1e3.test, \"::1\"]")
            .replace("tls}", "tls, mode: 0640}"),
    )
    .unwrap();
    let web = &config.certificates[0];
    assert_eq!(
        web.request
            .as_ref()
            .unwrap()
            .names
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        ["no", "1e3.test", "::1"]
    );
    let store: &dyn std::any::Any = &*web.store[0];
    assert_eq!(
        store
            .downcast_ref::<crate::store::files::Folder>()
            .unwrap()
            .mode,
        0o640
    );
}

#[test]
fn a_config_as_people_save_it_means_the_same() {
    let meaning = |bytes: Vec<u8>| {
        let config = load(bytes).unwrap();
        let [web] = &config.certificates[..] else {
            panic!("not one certificate")
        };
        format!("{:?}", (&web.name, &web.request, web.needs()))
            .replace(config.origin.folder.to_str().unwrap(), "")
    };
    let utf16 = format!("\u{feff}{HEAD}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let json = r#"{"version": 1, "certificates": {"web": {"names": "a.test", "store": {"files": {"dir": "tls/"}}}}}"#;
    let merged = "version: 1\nx-all: &all {names: [b.test], store: [{files: {dir: tls}}]}\ncertificates:\n  web: {<<: *all, names: [a.test]}";
    for bytes in [
        utf16,
        format!("\u{feff}---\n{HEAD}---\n")
            .replace('\n', " \r\n")
            .into(),
        HEAD.replace('\n', "\r").into(),
        HEAD.replace(' ', "\u{a0}").into(),
        json.into(),
        merged.into(),
    ] {
        assert_eq!(meaning(bytes), meaning(HEAD.into()));
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let names = (0..1_001)
        .map(|n| format!("n{n}.test"))
        .collect::<Vec<_>>()
        .join(",");
    let bomb: String = (1..30)
        .map(|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    let many: String = (0..10_001).map(|n| format!("  c{n}: {{}}\n")).collect();
    for (text, cause) in [
        (HEAD.replace("a.test", &names), "1,000 names"),
        (format!("{HEAD}#{}", "x".repeat(4 << 20)), "4 MiB"),
        (
            format!("a: {}{}", "[".repeat(40), "]".repeat(40)),
            "32 levels",
        ),
        (format!("x-0: &a0 x\n{bomb}"), "1,000,000"),
        (format!("version: 1\ncertificates:\n{many}"), "10,000"),
        ("version: 2".into(), "only version 1"),
        (String::new(), "`version` is missing"),
    ] {
        assert!(faults(&text).contains(cause), "{cause}");
    }
}

#[test]
fn a_mangled_config_never_panics() {
    let text = fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../examples/nginx/certwheel.yaml"
    ))
    .unwrap();
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2_000 {
        let mut bytes = text.to_vec();
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(..bytes.len());
            bytes[at] = *rng.choice(b"{}[]:,-&*!|>'\"#%?\t\n \0\xff").unwrap();
        }
        refused += usize::from(load(bytes).is_err());
    }
    assert!(refused > 500);
}

#[test]
fn certwheels_own_labels_and_annotations_are_refused() {
    for key in ["certwheel.dev/renew", "internal.certwheel.dev/stamp"] {
        let store = format!("secret: {{name: a, annotations: {{{key}: x}}}}");
        assert!(
            faults(&HEAD.replace("files: {dir: tls}", &store)).contains("own prefix"),
            "{key}"
        );
    }
}
