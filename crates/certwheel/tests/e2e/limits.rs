//! Input at and past the limits of size and encoding.

use crate::support::Site;

const STORE: &str = "store: [{files: {dir: tls}}]";

#[test]
fn aliases_that_repeat_a_long_text_are_refused_before_they_fill_memory() {
    let site = Site::new();
    let command = "a".repeat(900_000);
    let reloads = ["{exec: {command: *command}}"; 64].join(", ");
    let mut config = format!(
        "version: 1\nx-command: &command 'true {command}'\nx-reloads: &reloads [{reloads}]\ncertificates:\n"
    );
    for n in 0..1_000 {
        config += &format!(
            "  c{n}: {{names: [localhost], store: [{{files: {{dir: d{n}}}}}], reload: *reloads}}\n"
        );
    }
    site.write("certwheel.yaml", config);
    site.sh("ulimit -v 2097152 && certwheel check certwheel.yaml")
        .exits(2)
        .says("limit of 64 MiB");
}

#[test]
fn the_most_certificates_can_share_one_anchor() {
    let site = Site::new();
    let mut config =
        String::from("version: 1\nx-all: &all {names: [localhost], lifetime: 7d}\ncertificates:\n");
    for n in 0..10_000 {
        config += &format!("  c{n}: {{<<: *all, store: [{{files: {{dir: d{n}}}}}]}}\n");
    }
    site.write("certwheel.yaml", config);
    site.certwheel("check certwheel.yaml").ok();
}

#[test]
fn names_are_refused_unless_their_leaf_can_be_read_back() {
    let site = Site::new();
    let names: Vec<String> = (0..1_000)
        .map(|n| format!("{:a<2048}", format!("spiffe://example.test/{n}/")))
        .collect();
    site.config(&[&format!("names: [{}]", names.join(", ")), STORE]);
    site.once().exits(2).says("limit of 512 KiB");
    assert_eq!(site.leaf(), None);
    site.config(&[&format!("names: [{}]", names[..256].join(", ")), STORE]);
    site.once().ok();
    let leaf = site.leaf().unwrap();
    assert_eq!(leaf.names().len(), 256);
    site.certwheel("inspect tls/tls.crt")
        .exits(1)
        .says("spiffe://example.test/0/");
    site.certwheel("status >/dev/null").ok();
    site.once().ok();
    assert_eq!(site.leaf(), Some(leaf));
}

#[test]
fn utf16_with_no_byte_order_mark_is_refused_with_its_cause_and_fix() {
    let site = Site::new();
    site.openssl_leaf("leaf", None);
    site.write("password", "s3cret\n");
    let supplied = "source: {files: {cert: leaf.crt, key: leaf.key}}";
    let etcd = format!(
        "source: {{etcd: {{endpoints: ['http://{}'], api: v3, cert: /c, key: /k, username: me, passwordFile: password}}}}",
        site.address()
    );
    for (source, file, code) in [
        (supplied, "certwheel.yaml", 2),
        (supplied, "leaf.crt", 1),
        (supplied, "leaf.key", 1),
        (&etcd, "password", 1),
    ] {
        site.config(&[source, STORE]);
        let text = site.read(file);
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            site.write(
                file,
                text.encode_utf16().flat_map(order).collect::<Vec<u8>>(),
            );
            let ran = site.once().exits(code).says(file);
            ran.says("UTF-16 with no byte-order mark")
                .says("save it as UTF-8");
        }
        site.write(file, text);
    }
}
