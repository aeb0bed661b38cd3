//! `verified` means that a strict client connects. Where it cannot, the cause is the true one.

use rustix::process::Signal;

use crate::support::{Ran, Running, Site, wait_for, wait_to_hear};

const WITH_ROOT: &str = "source: {files: {cert: chain.crt, key: leaf.key, ca: root.crt}}";
const LOCALHOST: &str = "subjectAltName=DNS:localhost";
/// The flag with which `s_server` sends the leaf's own intermediate.
const WHOLE_CHAIN: &str = "-cert_chain middle.crt";

/// `root` signs `middle`, which signs a leaf with these extensions. `chain.crt` holds the last two.
fn site_with_leaf(extensions: &[&str]) -> Site {
    let site = Site::new();
    site.openssl_ca("root", None, 9);
    site.openssl_ca("middle", Some("root"), 9);
    issue(&site, extensions);
    site
}

fn issue(site: &Site, extensions: &[&str]) {
    site.write(
        "leaf.cnf",
        format!("basicConstraints=CA:FALSE\n{}\n", extensions.join("\n")),
    );
    site.sh(
        "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout leaf.key \
         | openssl x509 -req -CA middle.crt -CAkey middle.key -days 2 -extfile leaf.cnf -out leaf.crt \
         && cat leaf.crt middle.crt >chain.crt",
    )
    .ok();
}

fn s_server(site: &Site, flags: &str) -> Running {
    site.serve(&format!(
        "openssl s_server -www -accept {} -cert leaf.crt -key leaf.key {flags}",
        site.address()
    ))
}

fn s_client(site: &Site, name: &str) -> String {
    format!(
        "openssl s_client -brief -connect {} -CAfile root.crt -verify_return_error -verify_hostname {name}",
        site.address()
    )
}

/// `settings` go into the target, each after a comma.
fn configure(site: &Site, settings: &str) {
    let verify = format!("verify: [{{address: '{}'{settings}}}]", site.address());
    site.config(&[WITH_ROOT, &verify]);
}

fn watch(site: &Site, settings: &str) -> Running {
    configure(site, settings);
    site.daemon("--config certwheel.yaml")
}

#[track_caller]
fn assert_verified(site: &Site) {
    site.wait_for_status("proof", "verified");
    site.wait_until_well();
}

/// Waits for `cause`, and gives what `status` says then.
#[track_caller]
fn assert_never_verified(site: &Site, daemon: &Running, cause: &str) -> Ran {
    let status = wait_to_hear(site, "status", cause);
    assert_eq!(daemon.count("verified: "), 0, "in spite of: {cause}");
    assert_ne!(site.status()["proof"], "verified");
    status.exits(1)
}

#[test]
fn a_handshake_takes_the_cheap_group_unless_the_server_has_only_the_dear_one() {
    for (groups, taken) in [("P-384:X25519", "x25519"), ("P-384", "P-384")] {
        let site = site_with_leaf(&[LOCALHOST]);
        let flags = format!("{WHOLE_CHAIN} -tls1_2 -groups {groups} -trace -msgfile trace");
        let _server = s_server(&site, &flags);
        let _daemon = watch(&site, "");
        assert_verified(&site);
        let trace = site.read("trace");
        let chosen = trace.lines().find(|line| line.contains("named_curve:"));
        assert!(chosen.unwrap().contains(taken), "{chosen:?}");
    }
}

#[test]
fn a_leaf_is_verified_only_for_a_name_that_it_covers() {
    for (name, is_covered) in [
        ("localhost", true),
        ("a.shop.test", true),
        ("bank.test", false),
        ("shop.test", false),
        ("a.b.shop.test", false),
    ] {
        let site = site_with_leaf(&["subjectAltName=DNS:localhost,DNS:*.shop.test"]);
        let _server = s_server(&site, WHOLE_CHAIN);
        let client = site.sh(&s_client(&site, name));
        let daemon = watch(&site, &format!(", serverName: {name}"));
        if is_covered {
            client.ok();
            assert_verified(&site);
        } else {
            client.exits(1).says("hostname mismatch");
            assert_never_verified(&site, &daemon, &format!("lacks the name \"{name}\""))
                .says("`serverName`");
        }
    }
}

#[test]
fn a_leaf_is_verified_only_if_it_is_good_for_a_server() {
    for (usage, is_for_servers) in [
        ("", true),
        ("extendedKeyUsage=serverAuth", true),
        ("extendedKeyUsage=clientAuth,serverAuth", true),
        ("extendedKeyUsage=clientAuth", false),
    ] {
        let site = site_with_leaf(&[LOCALHOST, usage]);
        let _server = s_server(&site, WHOLE_CHAIN);
        let client = site.sh(&s_client(&site, "localhost"));
        let daemon = watch(&site, "");
        if is_for_servers {
            client.ok();
            assert_verified(&site);
        } else {
            client.exits(1).says("certificate purpose");
            assert_never_verified(&site, &daemon, "lacks serverAuth").says("`usages: [server]`");
        }
    }
}

#[test]
fn a_common_name_does_not_stand_in_for_an_alternative_name() {
    let site = site_with_leaf(&[]);
    // OpenSSL falls back on the common name unless it is told not to. Browsers and Go never do.
    let client = format!(
        "python3 -c 'import socket, ssl
context = ssl.create_default_context(cafile=\"root.crt\")
context.hostname_checks_common_name = False
context.wrap_socket(socket.create_connection((\"127.0.0.1\", {})), server_hostname=\"localhost\")'",
        site.port
    );
    let server = s_server(&site, WHOLE_CHAIN);
    site.sh(&client).exits(1).says("Hostname mismatch");
    let daemon = watch(&site, "");
    assert_never_verified(&site, &daemon, "no subject alternative name");

    drop(server);
    issue(&site, &[LOCALHOST]);
    let _server = s_server(&site, WHOLE_CHAIN);
    site.sh(&client).ok();
    assert_verified(&site);
}

/// Makes `expired.crt`, with the subject and the key of `middle`.
fn expire_the_intermediate(site: &Site) {
    site.write("index", "");
    site.write(
        "ca.cnf",
        "[ca]\ndefault_ca = own\n\
         [own]\ndatabase = index\nnew_certs_dir = .\nserial = serial\ndefault_md = sha256\n\
         policy = subject\nx509_extensions = extensions\n\
         [subject]\ncommonName = supplied\n\
         [extensions]\nbasicConstraints = critical,CA:TRUE\nkeyUsage = critical,keyCertSign\n",
    );
    site.sh("openssl req -new -key middle.key -subj /CN=middle -out middle.csr \
         && openssl ca -batch -notext -create_serial -config ca.cnf -cert root.crt -keyfile root.key \
         -startdate 20200101000000Z -enddate 20200201000000Z -in middle.csr -out expired.crt")
        .ok();
}

#[test]
fn the_right_leaf_with_a_wrong_missing_or_expired_intermediate_is_stale() {
    for (flags, client_error, cause) in [
        (
            "-cert_chain sibling.crt",
            "unable to get local issuer",
            "the intermediate CN=sibling did not sign the leaf",
        ),
        (
            "-cert_chain namesake.crt",
            "unable to get local issuer",
            "the intermediate CN=middle did not sign the leaf",
        ),
        (
            "",
            "unable to get local issuer",
            "its chain ends at CN=middle",
        ),
        (
            "-cert_chain expired.crt",
            "certificate has expired",
            "its chain has CN=middle, and it has expired",
        ),
    ] {
        let site = site_with_leaf(&[LOCALHOST]);
        expire_the_intermediate(&site);
        site.openssl_ca("sibling", Some("root"), 9);
        site.sh("openssl req -x509 -key sibling.key -subj /CN=middle -CA root.crt -CAkey root.key -out namesake.crt").ok();
        let client = s_client(&site, "localhost");
        let server = s_server(&site, flags);
        site.sh(&client).exits(1).says(client_error);
        let daemon = watch(&site, "");
        assert_never_verified(&site, &daemon, cause).says("stale");

        drop(server);
        let _server = s_server(&site, WHOLE_CHAIN);
        site.sh(&client).ok();
        assert_verified(&site);
    }
}

#[test]
fn with_no_root_given_the_chain_must_lead_to_one_of_the_systems() {
    for (system_root, is_trusted) in [("root.crt", true), ("other.crt", false)] {
        let site = site_with_leaf(&[LOCALHOST]);
        site.openssl_ca("other", None, 9);
        configure(&site, "");
        site.edit("certwheel.yaml", ", ca: root.crt", "");
        let _server = s_server(&site, WHOLE_CHAIN);
        let system = format!("env -u SSL_CERT_DIR SSL_CERT_FILE={system_root}");
        let client = s_client(&site, "localhost").replace("-CAfile root.crt", "");
        let client = site.sh(&format!("{system} {client}"));
        let daemon = site.start(&format!("{system} certwheel run --config certwheel.yaml"));
        if is_trusted {
            client.ok();
            assert_verified(&site);
        } else {
            client.exits(1).says("unable to get local issuer");
            assert_never_verified(&site, &daemon, "CN=root, which this system does not trust")
                .says("`ca`");
        }
    }
}

/// `s_server` stands for a worker that has not been replaced yet.
#[test]
fn a_file_that_loses_its_intermediate_is_not_proven_by_a_server_that_still_has_it() {
    let site = site_with_leaf(&[LOCALHOST]);
    site.write("system-roots.pem", site.read("root.crt"));
    site.config(&[
        "source: {files: {cert: chain.crt, key: leaf.key}}",
        "reload: [{exec: {command: 'cp chain.crt reloaded.crt'}}]",
        &format!("verify: [{{address: '{}'}}]", site.address()),
    ]);
    let server = s_server(&site, WHOLE_CHAIN);
    site.once().ok();

    let whole = site.read("chain.crt");
    site.write("chain.crt", site.read("leaf.crt"));
    site.once()
        .exits(1)
        .says("its chain ends at CN=middle")
        .says("put its earlier issuers back");
    drop(server);
    site.once().exits(1);
    let _server = s_server(&site, WHOLE_CHAIN);
    site.once().exits(1).says("put its earlier issuers back");
    site.certwheel("status").exits(1);
    assert_eq!(site.read("reloaded.crt"), whole);

    // Another chain that is as good is taken.
    site.write("chain.crt", whole + &site.read("root.crt"));
    site.once().ok();
    assert_eq!(site.read("reloaded.crt"), site.read("chain.crt"));
    site.certwheel("status").ok();
}

#[test]
fn a_command_that_once_gives_the_leaf_with_no_intermediate_changes_nothing_and_is_asked_again() {
    let site = site_with_leaf(&[LOCALHOST]);
    site.write("system-roots.pem", site.read("root.crt"));
    site.config(&[
        "source: {exec: {command: 'cp chain.crt $CERTWHEEL_CERT && cp leaf.key $CERTWHEEL_KEY'}}",
        "store: [{files: {dir: tls}}]",
        &format!("verify: [{{address: '{}'}}]", site.address()),
    ]);
    let server = s_server(&site, WHOLE_CHAIN);
    site.once().ok();

    let whole = site.certificates("chain.crt");
    site.write("chain.crt", site.read("leaf.crt"));
    site.certwheel("renew").ok();
    site.once().ok();
    assert_eq!(site.certificates("tls/tls.crt"), whole);

    drop(server);
    issue(&site, &[LOCALHOST]);
    let _server = s_server(&site, WHOLE_CHAIN);
    site.certwheel("renew").ok();
    site.once().ok();
    assert_ne!(site.certificates("chain.crt"), whole);
    assert_eq!(
        site.certificates("tls/tls.crt"),
        site.certificates("chain.crt")
    );
}

#[test]
fn a_chain_that_is_too_large_has_its_size_as_the_cause() {
    for (name_count, is_too_large) in [(800, false), (900, true)] {
        let names: String = (0..name_count)
            .map(|n| format!(",DNS:{n:063}.shop.test"))
            .collect();
        let site = site_with_leaf(&[&format!("{LOCALHOST}{names}")]);
        let chain = site.certificates("chain.crt");
        let bytes: usize = chain.iter().map(|cert| cert.der().len()).sum();
        assert_eq!(bytes > 64 * 1024, is_too_large, "{bytes} bytes");
        let _server = s_server(&site, WHOLE_CHAIN);
        site.sh(&s_client(&site, "localhost")).ok();
        let daemon = watch(&site, "");
        let inspection = site.certwheel(&format!(
            "inspect {} --server-name localhost --ca root.crt",
            site.address()
        ));
        if is_too_large {
            inspection.exits(1).says("larger than the 64 KiB");
            assert_never_verified(&site, &daemon, &format!("its chain of {bytes} bytes"))
                .says("`exec`");
        } else {
            inspection.ok();
            assert_verified(&site);
        }
    }
}

#[test]
fn the_certificate_that_most_clients_get_must_be_good_too() {
    for (issuer, is_good) in [("root", true), ("stranger", false)] {
        let site = site_with_leaf(&[LOCALHOST]);
        site.openssl_ca("stranger", None, 9);
        site.sh(&format!(
            "openssl req -new -key leaf.key -subj /CN=localhost \
             | openssl x509 -req -CA {issuer}.crt -CAkey {issuer}.key -extfile leaf.cnf -out other.crt \
             && mv leaf.key other.key \
             && openssl req -newkey rsa:2048 -nodes -subj /CN=localhost -keyout leaf.key \
             | openssl x509 -req -CA middle.crt -CAkey middle.key -days 2 -extfile leaf.cnf -out leaf.crt \
             && cat leaf.crt middle.crt >chain.crt"
        ))
        .ok();
        let flags = format!("{WHOLE_CHAIN} -dcert other.crt -dkey other.key");
        let _server = s_server(&site, &flags);
        let client = site.sh(&s_client(&site, "localhost"));
        let daemon = watch(&site, "");
        if is_good {
            client.ok();
            assert_verified(&site);
        } else {
            client.exits(1).says("unable to get local issuer");
            assert_never_verified(&site, &daemon, "other certificate, which has an ECDSA key");
            site.certwheel("drill").exits(1).says("other certificate");
        }
    }
}

#[test]
fn a_handshake_that_is_never_finished_verifies_nothing() {
    for flags in ["--hang-up", "", "--roots root.crt"] {
        let site = site_with_leaf(&[LOCALHOST]);
        site.sh("cat chain.crt leaf.key >leaf.pem && touch overloaded")
            .ok();
        let _server = site.python_server(&format!("leaf.pem --tls12 {flags}"));
        let client = format!("timeout 1 {}", s_client(&site, "localhost"));
        assert_ne!(site.sh(&client).code, Some(0));
        let daemon = watch(&site, "");
        assert_never_verified(&site, &daemon, "did not finish the handshake");

        site.sh("rm overloaded").ok();
        assert_verified(&site);
    }
}

#[test]
fn nothing_is_verified_until_a_stray_process_has_left_the_port() {
    assert_stray_process_is_found("old.pem", "new.pem", "end the old process");
}

#[test]
fn a_stray_process_is_found_among_sound_ones_that_send_different_chains() {
    assert_stray_process_is_found("old.pem", "new-with-root.pem", "end the old process");
}

#[test]
fn a_stray_process_that_drops_connections_does_not_pass_for_a_rate_limit() {
    assert_stray_process_is_found("new.pem --broken", "new.pem", "it closed the connection");
}

/// One sound process serves `new.pem`, and another `second_pair`.
fn assert_stray_process_is_found(stray_flags: &str, second_pair: &str, told: &str) {
    // Each of them is one more chance for a lucky run of handshakes.
    const CERTIFICATES: usize = 20;
    let site = site_with_leaf(&[LOCALHOST]);
    site.sh("cat chain.crt leaf.key >old.pem").ok();
    issue(&site, &[LOCALHOST]);
    site.sh("cat chain.crt leaf.key >new.pem").ok();
    site.sh("cat chain.crt root.crt leaf.key >new-with-root.pem")
        .ok();
    let [mut stray, _first, _second] = [stray_flags, "new.pem", second_pair]
        .map(|flags| site.python_server(&format!("{flags} --share-port")));
    let mut config = String::from("version: 1\ncertificates:\n");
    for n in 0..CERTIFICATES {
        site.write(&format!("{n}.pem"), site.read("new.pem"));
        config += &format!(
            "  web{n}:\n    source: {{files: {{cert: {n}.pem, key: {n}.pem, ca: root.crt}}}}\n    \
             verify: [{{address: '{}'}}]\n    verifyTimeout: 1s\n",
            site.address()
        );
    }
    site.write("certwheel.yaml", config);
    let daemon = site.daemon("--config certwheel.yaml");
    wait_for("the stray process to be met often", || {
        assert_eq!(daemon.count("verified: "), 0);
        stray.count("connected") >= 10 * CERTIFICATES
    });
    assert_never_verified(&site, &daemon, told);

    stray.stop();
    wait_for("all to be verified", || {
        daemon.count("verified: ") == CERTIFICATES
    });
    site.wait_until_well();
}

/// The server of `site` wants a PROXY header, and serves `tls/`.
fn assert_verified_only_with_the_header(site: &Site, daemon: &Running) {
    let curl = format!("curl -fsS --cacert tls/ca.crt https://{}", site.address());
    assert_ne!(site.sh(&curl).code, Some(0));
    site.sh(&format!("{curl} --haproxy-protocol")).ok();
    let inspect = format!("inspect {} --ca tls/ca.crt", site.address());
    wait_to_hear(site, &inspect, "set `--proxy-protocol`").exits(1);
    site.certwheel(&format!("{inspect} --proxy-protocol")).ok();
    assert_never_verified(site, daemon, "it wants a PROXY header")
        .says("set `proxyProtocol: true`");

    site.edit("certwheel.yaml", "\"}]", "\", proxyProtocol: true}]");
    daemon.signal(Signal::HUP);
    assert_verified(site);
    site.certwheel("renew --wait").ok().says("(verified)");
}

#[test]
fn nginx_that_wants_a_proxy_header_is_verified_with_the_setting() {
    let site = Site::from_example("nginx");
    site.edit("nginx.conf", " ssl;", " ssl proxy_protocol;");
    let (daemon, _nginx) = (site.daemon("--config certwheel.yaml"), site.nginx());
    assert_verified_only_with_the_header(&site, &daemon);
}

#[test]
fn haproxy_that_wants_a_proxy_header_is_verified_with_the_setting() {
    let site = Site::from_example("haproxy");
    site.edit("haproxy.cfg", " ssl crt", " accept-proxy ssl crt");
    let daemon = site.daemon("--config certwheel.yaml");
    let _haproxy = site.serve("haproxy -W -f haproxy.cfg -p haproxy.pid");
    assert_verified_only_with_the_header(&site, &daemon);
}

#[test]
fn a_proxy_header_that_is_not_wanted_is_named_as_the_cause() {
    let site = site_with_leaf(&[LOCALHOST]);
    let _server = s_server(&site, WHOLE_CHAIN);
    let daemon = watch(&site, ", proxyProtocol: true");
    assert_never_verified(&site, &daemon, "it takes no PROXY header")
        .says("leave `proxyProtocol: true` out");
    configure(&site, "");
    daemon.signal(Signal::HUP);
    assert_verified(&site);
}

#[test]
fn a_server_with_only_cbc_suites_is_verified_by_the_users_own_client() {
    let site = site_with_leaf(&[LOCALHOST]);
    let _server = s_server(
        &site,
        &format!("{WHOLE_CHAIN} -tls1_2 -cipher ECDHE-ECDSA-AES128-SHA256"),
    );
    let client = s_client(&site, "localhost");
    site.sh(&client).ok();
    let daemon = watch(&site, "");
    assert_never_verified(&site, &daemon, "only CBC suites").says("`verify` by `exec`");

    let verify_by = |command: &str| {
        let verify = format!("verify: [{{exec: {{command: '{command}'}}}}]");
        site.config(&[WITH_ROOT, &verify]);
        daemon.signal(Signal::HUP);
    };
    verify_by(&s_client(&site, "bank.test"));
    assert_never_verified(&site, &daemon, "the `verify` command failed");
    verify_by(&client);
    assert_verified(&site);
    assert_eq!(site.status()["rootsProof"], "verified");
}

#[test]
fn a_server_with_only_tls_1_2_and_a_gcm_suite_needs_no_command() {
    let site = site_with_leaf(&[LOCALHOST]);
    let _server = s_server(
        &site,
        &format!("{WHOLE_CHAIN} -tls1_2 -cipher ECDHE-ECDSA-AES128-GCM-SHA256"),
    );
    let _daemon = watch(&site, "");
    assert_verified(&site);
}

#[test]
fn a_command_that_fails_or_hangs_outweighs_a_good_handshake() {
    for (exec, cause) in [
        ("{command: 'echo no entry >&2; exit 3'}", "no entry"),
        ("{command: 'tail -f /dev/null', timeout: 200ms}", "200ms"),
    ] {
        let site = site_with_leaf(&[LOCALHOST]);
        let _server = s_server(&site, WHOLE_CHAIN);
        let verify = format!(
            "verify: [{{address: '{}'}}, {{exec: {exec}}}]",
            site.address()
        );
        site.config(&[WITH_ROOT, &verify]);
        let mut daemon = site.daemon("--config certwheel.yaml");
        assert_never_verified(&site, &daemon, "the `verify` command failed").says(cause);
        assert_ne!(site.status()["rootsProof"], "verified");
        // Only certwheel can end a command that is under way.
        daemon.stop();
    }
}

#[test]
fn haproxy_with_a_limit_on_connections_is_verified_and_lets_clients_in_again() {
    let site = Site::new();
    site.config(&[
        "names: [localhost, 127.0.0.1]",
        "store: [{files: {dir: tls, formats: {combined: {}}}}]",
        &format!("verify: [{{address: '{}'}}]", site.address()),
    ]);
    let _daemon = site.daemon("--config certwheel.yaml");
    site.write(
        "haproxy.cfg",
        format!(
            "global\n  maxconn 100\nfrontend web\n  mode http\n  timeout client 1m\n  \
             bind {} ssl crt tls/tls-combined.pem\n  \
             stick-table type ip size 1k expire 1m store conn_rate(3s)\n  \
             tcp-request connection track-sc0 src\n  \
             tcp-request connection reject if {{ sc0_conn_rate gt 20 }}\n  \
             http-request return status 200\n",
            site.address()
        ),
    );
    let _server = site.serve("haproxy -db -f haproxy.cfg");
    assert_verified(&site);
    // Calls that came more often would use the limit up themselves.
    site.sh(&format!(
        "curl -fsS --retry 60 --retry-all-errors --retry-delay 1 --cacert tls/ca.crt https://{}",
        site.address()
    ))
    .ok();
    assert_verified(&site);
}

#[test]
fn the_stored_leaf_with_a_chain_that_ends_sooner_or_needs_an_old_root_is_not_verified() {
    for (days, next_root) in [(1, "root"), (9, "next")] {
        let site = site_with_leaf(&[LOCALHOST]);
        site.openssl_ca("next", None, 9);
        let certify = |name: &str, root: &str, days: u32| {
            site.sh(&format!(
                "openssl req -x509 -key middle.key -subj /CN=middle -CA {root}.crt -CAkey {root}.key -days {days} \
                 -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign -out {name}.crt \
                 && cat leaf.crt {name}.crt >chain.new && mv chain.new chain.crt"
            ))
            .ok();
        };
        let verify = format!("verify: [{{address: '{}'}}]", site.address());
        let source = WITH_ROOT.replace("root.crt", "roots.crt");
        let store = "store: [{files: {dir: tls}}]";
        site.config(&[
            &source,
            store,
            &verify,
            "verifyTimeout: 1s",
            "warnBefore: 0",
        ]);
        site.sh("cat root.crt next.crt >roots.crt").ok();
        certify("old", "root", days);
        let mut server = s_server(&site, "-cert_chain old.crt");
        let _daemon = site.daemon("--config certwheel.yaml");
        assert_verified(&site);

        certify("new", next_root, 9);
        wait_to_hear(&site, "status", "the stored leaf with another chain").exits(1);
        server.stop();
        // Not the stored chain, but as good.
        site.sh(&format!("cat new.crt {next_root}.crt >longer.crt"))
            .ok();
        let _server = s_server(&site, "-cert_chain longer.crt");
        assert_verified(&site);
    }
}
