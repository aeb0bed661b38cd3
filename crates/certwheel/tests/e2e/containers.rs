//! Each way in which a CA hands a certificate over, made by OpenSSL, keytool and NSS.

use crate::support::{Ran, Site};

const PASSWORD: &str = "-passout file:password";

/// `web` under `issuing` under `root`, with `chain.pem` and `password`.
fn with_chain() -> Site {
    let site = Site::new();
    site.openssl_ca("root", None, 90);
    site.openssl_ca("issuing", Some("root"), 60);
    site.openssl_leaf("web", Some("issuing"));
    site.write("password", "open sesame\n");
    site.sh("cat web.crt issuing.crt >chain.pem").ok();
    site
}

fn run(site: &Site, source: &str) -> Ran {
    site.sh("rm -rf state tls").ok();
    let names = if source.starts_with("ca") {
        "names: [localhost]"
    } else {
        ""
    };
    site.config(&[
        &format!("source: {{{source}}}"),
        "store: [{files: {dir: tls}}]",
        names,
    ]);
    site.once()
}

#[track_caller]
fn assert_is_stored(site: &Site, files: &str) {
    run(site, &format!("files: {{{files}, ca: root.crt}}")).ok();
    assert_eq!(
        site.whole_set("tls").pair.chain(),
        site.certificates("chain.pem"),
        "{files}"
    );
}

#[test]
fn pkcs12_is_read_with_old_and_new_ciphers() {
    let site = with_chain();
    for options in [
        "",
        "-legacy",
        "-keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1",
        "-keypbe DES-EDE3-CBC -certpbe AES-128-CBC -macalg sha512",
        "-keypbe NONE -certpbe NONE",
        "-nomac",
    ] {
        site.sh(&format!(
            "openssl pkcs12 -export -in chain.pem -inkey web.key {PASSWORD} {options} -out web.pfx"
        ))
        .ok();
        assert_is_stored(&site, "cert: web.pfx, passwordFile: password");
    }
    // As a key vault gives it out: in base64, and with no password.
    site.sh(
        "openssl pkcs12 -export -in chain.pem -inkey web.key -passout pass: | base64 -w0 >web.pfx",
    )
    .ok();
    assert_is_stored(&site, "cert: web.pfx");
    site.certwheel("inspect web.pfx --ca root.crt")
        .ok()
        .says("The private key matches")
        .says("2. CN=issuing");
}

#[test]
fn a_keystore_of_java_is_read_and_its_older_kind_is_named() {
    let site = with_chain();
    let convert = "keytool -importkeystore -srckeystore web.pfx -srcstorepass:file password -deststorepass:file password";
    site.sh(&format!(
        "openssl pkcs12 -export -in chain.pem -inkey web.key {PASSWORD} -out web.pfx && \
         {convert} -destkeystore java.p12 && {convert} -destkeystore java.jks -deststoretype JKS"
    ))
    .ok();
    assert_is_stored(&site, "cert: java.p12, passwordFile: password");
    site.certwheel("inspect java.jks")
        .exits(1)
        .says("JKS")
        .says("keytool -importkeystore");
}

/// NSS writes BER, as Bouncy Castle does, and so the CAs that are built on either.
#[test]
fn pkcs12_from_pk12util_is_read() {
    let site = with_chain();
    site.sh(&format!(
        "openssl pkcs12 -export -name web -in chain.pem -inkey web.key {PASSWORD} -out web.pfx && mkdir db && \
         certutil -N -d db --empty-password && pk12util -d db -i web.pfx -w password && pk12util -d db -o nss.p12 -n web -w password"
    ))
    .ok();
    assert_eq!(
        std::fs::read(site.path("nss.p12")).unwrap()[..2],
        [0x30, 0x80]
    );
    assert_is_stored(&site, "cert: nss.p12, passwordFile: password");
}

#[test]
fn pkcs7_and_der_are_read_in_any_order() {
    let site = with_chain();
    let pack = "openssl crl2pkcs7 -nocrl -certfile issuing.crt -certfile web.crt";
    for make in [
        pack,
        &format!("{pack} -outform DER"),
        &format!("{pack} | sed s/PKCS7/CERTIFICATE/"),
        "openssl cms -sign -stream -nodetach -in password -signer web.crt -inkey web.key -certfile issuing.crt -outform DER",
        "openssl x509 -in web.crt -outform DER; openssl x509 -in issuing.crt -outform DER",
    ] {
        site.sh(&format!("({make}) >chain.p7b")).ok();
        assert_is_stored(&site, "cert: chain.p7b, key: web.key");
        site.certwheel("inspect chain.p7b --ca root.crt")
            .ok()
            .says("1. CN=web");
    }
}

#[test]
fn encrypted_keys_are_read_in_each_form() {
    let site = with_chain();
    for make in [
        "pkey -aes256",
        "pkey -des3",
        "pkey -aes128 -traditional",
        "pkey -aes256 -traditional",
        "pkey -des3 -traditional",
        "pkcs8 -topk8 -scrypt",
        "pkcs8 -topk8 -v1 PBE-SHA1-3DES",
        "pkcs8 -topk8 -v2 aes-128-cbc -v2prf hmacWithSHA1",
        "pkcs8 -topk8 -outform DER",
    ] {
        site.sh(&format!(
            "openssl {make} -in web.key {PASSWORD} -out locked.key"
        ))
        .ok();
        assert_is_stored(
            &site,
            "cert: chain.pem, key: locked.key, passwordFile: password",
        );
    }
    // Both in one file, and each file as Windows saves it.
    site.sh(&format!("openssl pkey -aes256 -traditional -in web.key {PASSWORD} | cat chain.pem - | sed 's/$/\\r/' >both.pem")).ok();
    site.write("password", "\u{feff}open sesame\r\n");
    assert_is_stored(
        &site,
        "cert: both.pem, key: both.pem, passwordFile: password",
    );
}

#[test]
fn a_wrong_or_missing_password_is_named_and_never_shown() {
    let site = with_chain();
    site.write("wrong", "shut barley\n");
    for make in [
        "pkcs12 -export -in chain.pem -inkey web.key",
        "pkcs12 -export -in chain.pem -inkey web.key -nomac",
        "pkey -in web.key -aes256",
        "pkey -in web.key -aes256 -traditional",
        "pkcs8 -in web.key -topk8 -outform DER",
    ] {
        site.sh(&format!("openssl {make} {PASSWORD} -out locked"))
            .ok();
        let wrong = run(
            &site,
            "files: {cert: chain.pem, key: locked, passwordFile: wrong}",
        );
        assert!(
            !wrong
                .exits(1)
                .says("the password does not open")
                .has("barley")
        );
        run(&site, "files: {cert: chain.pem, key: locked}")
            .exits(1)
            .says("no password was given")
            .says("`passwordFile`");
        assert!(!site.path("tls/tls.key").exists());
        site.certwheel("inspect locked")
            .exits(1)
            .says("--password-file");
        site.certwheel("inspect locked --password-file password")
            .ok();
    }
    site.sh(&format!(
        "openssl pkey -in web.key -camellia256 {PASSWORD} -out locked"
    ))
    .ok();
    site.certwheel("inspect locked --password-file password")
        .exits(1)
        .says("a cipher that certwheel lacks");
    site.sh(&format!(
        "openssl pkcs8 -in web.key -topk8 -iter 1000001 {PASSWORD} -out locked"
    ))
    .ok();
    site.certwheel("inspect locked --password-file password")
        .exits(1)
        .says("a million rounds");
}

#[test]
fn your_own_ca_may_be_a_pkcs12_file_or_a_version_1_root() {
    let site = with_chain();
    site.sh(&format!("openssl pkcs12 -export -in issuing.crt -certfile root.crt -inkey issuing.key {PASSWORD} -out ca.pfx")).ok();
    run(&site, "ca: {cert: ca.pfx, passwordFile: password}").ok();
    site.sh("openssl verify -CAfile root.crt -untrusted tls/tls.crt tls/tls.crt")
        .ok();

    site.sh("openssl req -new -key root.key -subj /CN=old | openssl x509 -req -signkey root.key -days 90 -out old.crt").ok();
    site.sh("openssl x509 -in old.crt -text")
        .says("Version: 1 ");
    run(&site, "ca: {cert: old.crt, key: root.key}").ok();
    site.sh("openssl verify -purpose sslserver -CAfile old.crt tls/tls.crt")
        .ok();
    site.certwheel("inspect tls/tls.crt").ok();
}

#[test]
fn a_key_that_cannot_be_used_is_refused_by_its_name() {
    let site = Site::new();
    for (options, name) in [
        ("RSA-PSS", "RSA-PSS"),
        ("ED448", "Ed448"),
        ("EC -pkeyopt ec_paramgen_curve:secp256k1", "secp256k1"),
    ] {
        site.sh(&format!("openssl genpkey -algorithm {options} -out odd.key && openssl req -x509 -key odd.key -subj /CN=odd -out odd.crt")).ok();
        run(&site, "files: {cert: odd.crt, key: odd.key}")
            .exits(1)
            .says(&format!("of the kind {name}, which certwheel cannot use"));
    }
}

#[test]
fn a_trust_file_stays_in_the_format_that_openssl_or_java_reads() {
    let site = with_chain();
    site.sh("openssl crl2pkcs7 -nocrl -certfile root.crt -out pem.p7b && openssl pkcs7 -in pem.p7b -outform DER -out der.p7b && \
             keytool -importcert -noprompt -alias theirs -file root.crt -keystore java.p12 -storepass:file password").ok();
    site.config(&[
        "names: [localhost]",
        "store: [{files: {dir: tls}}]",
        "trust: [{file: {path: pem.p7b}}, {file: {path: der.p7b}}, {file: {path: java.p12, passwordFile: password}}, {file: {path: new.p12, passwordFile: password}}]",
    ]);
    site.once().ok();
    let list = "keytool -list -v -storepass:file password -keystore";
    for read in [
        "openssl pkcs7 -print_certs -in pem.p7b",
        "openssl pkcs7 -print_certs -inform DER -in der.p7b",
        &format!("{list} java.p12"),
    ] {
        let listed = site.sh(&format!("{read} | tr -d ' '")).ok();
        listed.says("CN=root").says("CN=certwheelroot");
    }
    site.sh(&format!("{list} java.p12"))
        .says("Alias name: theirs");
    site.sh(&format!("{list} new.p12"))
        .says("contains 1 entry")
        .says("CN=certwheel root");
    let before = std::fs::read(site.path("java.p12")).unwrap();
    site.once().ok();
    assert_eq!(std::fs::read(site.path("java.p12")).unwrap(), before);
}
