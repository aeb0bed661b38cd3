//! The formats `combined` and `pkcs12`.

use crate::support::Site;

#[test]
fn java_reads_both_stores_which_are_written_again_only_for_a_new_password() {
    for key_type in ["ecdsa-p256", "rsa-2048", "ed25519"] {
        let site = Site::new();
        site.write("password", "\u{feff}first secret \r\n \r\n");
        let store = "store: [{files: {dir: tls, formats: {combined: {}, pkcs12: {passwordFile: password}}}}]";
        site.config(&[
            "names: [localhost]",
            &format!("keyType: {key_type}"),
            store,
            "reload: [{exec: {command: echo >>reloads}}]",
        ]);
        let seen = || {
            (
                site.sh("readlink tls/..data").stdout,
                site.read("reloads").len(),
                site.leaf(),
            )
        };
        site.once().ok();
        let first = seen();
        (0..10).for_each(|_| drop(site.once().ok()));
        assert_eq!(seen(), first);
        site.sh("keytool -list -keystore tls/keystore.p12 -storepass 'first secret'")
            .ok()
            .says("PrivateKeyEntry");
        site.sh("keytool -list -keystore tls/truststore.p12 -storepass 'first secret'")
            .ok()
            .says("trustedCertEntry");

        site.write("password", "second");
        assert!(!site.once().ok().has("second"));
        assert_eq!((seen().1, seen().2), (2, first.2));
        site.sh(
            "openssl pkcs12 -in tls/keystore.p12 -passin pass:second -nodes | certwheel inspect -",
        )
        .ok()
        .says("The private key matches");
        assert_eq!(
            site.sh("cd tls && stat -Lc %a keystore.p12 tls-combined.pem truststore.p12")
                .stdout,
            "600\n600\n644\n"
        );
    }
}

#[test]
fn a_format_that_is_dropped_takes_its_file_along() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        "store: [{files: {dir: tls, formats: {combined: {}}}}]",
    ]);
    site.once().ok();
    site.edit("certwheel.yaml", ", formats: {combined: {}}", "");
    site.once().ok();
    assert_eq!(site.sh("ls tls").stdout, "ca.crt\ntls.crt\ntls.key\n");
}

#[test]
fn an_unusable_password_is_an_error_and_the_files_stay() {
    let site = Site::new();
    site.config(&[
        "names: [localhost]",
        "store: [{files: {dir: tls, formats: {pkcs12: {passwordFile: password}}}}]",
    ]);
    site.once().exits(1).says("password: it does not exist");
    site.write("password", "good");
    site.once().ok();
    site.write("password", "pässword");
    assert!(!site.once().exits(1).says("printable ASCII").has("pässword"));
    site.sh("openssl pkcs12 -in tls/keystore.p12 -passin pass:good -noout")
        .ok();
}
