//! Servers that begin TLS only when asked in their own protocol.

use rustix::process::Signal;

use crate::support::{Ran, Running, Site, wait_for, wait_to_hear};

const MARIADB_SIZES: &str = "--innodb-log-file-size=4M --innodb-buffer-pool-size=8M";
const MARIADB_AS_ADMIN: &str = "mariadb --no-defaults --socket=mariadb.sock --user=root";

/// Stores a first certificate, and leaves `starttls` out of the target.
fn keep(site: &Site, address: &str, reload: &str) -> Running {
    site.config(&[
        "names: [localhost, 127.0.0.1]",
        "store: [{files: {dir: tls}}]",
        &format!("reload: [{reload}]"),
        &format!("verify: [{{address: '{address}'}}]"),
    ]);
    site.daemon("--config certwheel.yaml")
}

fn folder(site: &Site) -> String {
    site.path(".").display().to_string()
}

fn assert_verified_only_through(site: &Site, daemon: &Running, protocol: &str) {
    let address = site.address();
    wait_to_hear(site, "status", &format!("set `starttls: {protocol}`")).exits(1);
    assert_eq!(daemon.count("verified: "), 0);

    site.edit(
        "certwheel.yaml",
        &format!("'{address}'"),
        &format!("'{address}', starttls: {protocol}"),
    );
    daemon.signal(Signal::HUP);
    site.wait_for_status("proof", "verified");
    site.wait_until_well();
    let first = site.leaf().unwrap();
    site.certwheel("renew --wait").ok().says("(verified)");
    let renewed = site.leaf().unwrap();
    assert_ne!(renewed, first);

    site.sh(&format!(
        "openssl s_client -starttls {protocol} -connect {address} -CAfile tls/ca.crt \
         -verify_return_error -verify_hostname localhost >served"
    ))
    .ok();
    assert_eq!(site.certificates("served")[0], renewed);
    let inspect = format!("inspect {address} --ca tls/ca.crt");
    site.certwheel(&format!("{inspect} --starttls {protocol}"))
        .ok()
        .says(&renewed.fingerprint().to_string());
    wait_to_hear(site, &inspect, &format!("set `--starttls {protocol}`")).exits(1);
}

/// Its master alone, since the `postfix` command would also look after the system's own instance.
fn postfix(site: &Site, security_level: &str) -> Running {
    let folder = folder(site);
    site.write(
        "main.cf",
        format!(
            "compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = /dev/stdout
myhostname = mail.test
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
alias_maps =
local_recipient_maps =
smtpd_peername_lookup = no
smtpd_relay_restrictions = reject
smtpd_tls_security_level = {security_level}
smtpd_tls_chain_files = {folder}/tls/tls.key, {folder}/tls/tls.crt
"
        ),
    );
    site.write(
        "master.cf",
        format!(
            "{} inet n - n - - smtpd
tlsmgr unix - - n - 1 tlsmgr
proxymap unix - - n - - proxymap
anvil unix - - n - 1 anvil
postlog unix-dgram n - n - 1 postlogd
",
            site.address()
        ),
    );
    site.sh("mkdir -p queue/pid && install -d -o postfix data queue/private queue/public")
        .ok();
    site.serve(&format!(
        "\"$(postconf -dh daemon_directory)/master\" -d -c {folder}"
    ))
}

#[test]
fn postfix_as_root_is_verified_through_smtp() {
    let site = Site::new();
    let reload = "{signal: {pidFile: queue/pid/master.pid}}";
    let daemon = keep(&site, &site.address(), reload);
    let _postfix = postfix(&site, "encrypt");
    assert_verified_only_through(&site, &daemon, "smtp");
}

#[test]
fn postfix_as_root_with_tls_turned_off_is_said_to_decline_it() {
    let site = Site::new();
    let _postfix = postfix(&site, "none");
    site.certwheel(&format!("inspect {} --starttls smtp", site.address()))
        .exits(1)
        .says("it declines TLS");
}

fn dovecot_is_verified_through(protocol: &str) {
    let site = Site::new();
    let daemon = keep(
        &site,
        &site.address(),
        "{signal: {pidFile: run/master.pid}}",
    );
    let (folder, port) = (folder(&site), site.port);
    site.write(
        "dovecot.conf",
        format!(
            "base_dir = {folder}/run
state_dir = {folder}/run
log_path = /dev/stderr
listen = 127.0.0.1
protocols = {protocol}
ssl = required
ssl_cert = <{folder}/tls/tls.crt
ssl_key = <{folder}/tls/tls.key
passdb {{
  driver = static
}}
service {protocol}-login {{
  # One process takes many connections, as on a busy server.
  service_count = 0
  inet_listener {protocol} {{
    port = {port}
  }}
  inet_listener {protocol}s {{
    port = 0
  }}
}}
"
        ),
    );
    let _dovecot = site.serve("dovecot -F -c dovecot.conf");
    assert_verified_only_through(&site, &daemon, protocol);
}

#[test]
fn dovecot_as_root_is_verified_through_imap() {
    dovecot_is_verified_through("imap");
}

#[test]
fn dovecot_as_root_is_verified_through_pop3() {
    dovecot_is_verified_through("pop3");
}

#[test]
fn slapd_is_verified_through_ldap() {
    let site = Site::new();
    let url = format!("ldap://{}", site.address());
    // slapd loads its files again when one of their names is set, even to what it was.
    site.write(
        "reload.ldif",
        "dn: cn=config\nchangetype: modify\nreplace: olcTLSCertificateFile\n\
         olcTLSCertificateFile: tls/tls.crt\n",
    );
    site.write(
        "slapd.conf",
        "TLSCertificateFile tls/tls.crt\nTLSCertificateKeyFile tls/tls.key\n\
         database config\nrootpw test\n",
    );
    let reload = format!(
        "{{exec: {{command: 'ldapmodify -x -H {url} -D cn=config -w test -f reload.ldif'}}}}"
    );
    let daemon = keep(&site, &site.address(), &reload);
    let _slapd = site.serve(&format!("slapd -d 0 -f slapd.conf -h {url}"));
    assert_verified_only_through(&site, &daemon, "ldap");
    site.sh(&format!(
        "LDAPTLS_CACERT=tls/ca.crt ldapwhoami -x -ZZ -H {url}"
    ))
    .ok();
}

/// `launcher` goes before the server's command, and `flags` after it.
fn mariadb(site: &Site, launcher: &str, flags: &str) -> Running {
    let folder = folder(site);
    let files = format!("--no-defaults --datadir={folder}/data --tmpdir={folder} {MARIADB_SIZES}");
    site.sh(&format!(
        "mariadb-install-db {files} --skip-test-db --skip-name-resolve --auth-root-authentication-method=normal"
    ))
    .ok();
    let server = site.start(&format!(
        "{launcher} mariadbd {files} --user=$(id -un) --socket={folder}/mariadb.sock --port={} \
         --ssl-cert={folder}/tls/tls.crt --ssl-key={folder}/tls/tls.key {flags}",
        site.port
    ));
    wait_for("MariaDB", || sql(site, "select 1").code == Some(0));
    sql(site, "create user app identified by 'test'").ok();
    server
}

fn sql(site: &Site, statement: &str) -> Ran {
    site.sh(&format!("{MARIADB_AS_ADMIN} -Ne \"{statement}\""))
}

fn mariadb_login(site: &Site, host: &str) -> String {
    format!(
        "mariadb --no-defaults --host={host} --port={} --user=app --password=test \
         --ssl-ca=tls/ca.crt --ssl-verify-server-cert -e 'select 1'",
        site.port
    )
}

#[test]
fn mariadb_is_verified_through_mysql() {
    let site = Site::new();
    let reload = format!("{{exec: {{command: \"{MARIADB_AS_ADMIN} -e 'flush ssl'\"}}}}");
    let daemon = keep(&site, &site.address(), &reload);
    let _mariadb = mariadb(&site, "", "--bind-address=127.0.0.1 --skip-name-resolve");
    assert_verified_only_through(&site, &daemon, "mysql");
    site.sh(&mariadb_login(&site, "127.0.0.1")).ok();
}

/// MariaDB counts errors only against a host that has a name and is not on loopback.
#[test]
fn mariadb_as_root_does_not_block_the_host_that_verifies_it() {
    const HOST: &str = "192.0.2.1";
    const MOST_ERRORS: usize = 5;
    let site = Site::new();
    let address = format!("{HOST}:{}", site.port);
    site.write("hosts", format!("127.0.0.1 localhost\n{HOST} db.test\n"));
    site.write(
        "isolate.sh",
        format!(
            "set -e
mount --bind hosts /etc/hosts
ip link set lo up
ip link add near type veth peer name far
ip address add {HOST}/24 dev near
ip link set near up
exec \"$@\"
"
        ),
    );
    site.certwheel(&format!("run db.test {HOST} --once")).ok();
    let server = mariadb(
        &site,
        "unshare --net --mount sh isolate.sh",
        &format!("--bind-address={HOST} --max-connect-errors={MOST_ERRORS}"),
    );
    let enter = format!("nsenter --net --target {}", server.pid());
    let inside = |line: &str| site.sh(&format!("{enter} {line}"));
    let connections_without_login = || -> usize {
        let row = sql(&site, "show global status like 'Aborted_connects'").ok();
        let count = row.stdout.trim_start_matches("Aborted_connects");
        count.trim().parse().unwrap()
    };
    for (setting, outcome) in [
        (", starttls: mysql", "verified"),
        ("", "set `starttls: mysql`"),
    ] {
        site.config(&[
            &format!("names: [db.test, {HOST}]"),
            "store: [{files: {dir: tls}}]",
            &format!("verify: [{{address: '{address}'{setting}}}]"),
        ]);
        let before = connections_without_login();
        let mut daemon = site.start(&format!("{enter} certwheel run --config certwheel.yaml"));
        wait_to_hear(&site, "status", outcome);
        wait_for("many more connections than errors are allowed", || {
            connections_without_login() >= before + 4 * MOST_ERRORS
        });
        daemon.stop();
        inside(&mariadb_login(&site, HOST)).ok();
    }

    // The control: a client that leaves right after its handshake does get the host blocked.
    let s_client = format!("openssl s_client -starttls mysql -connect {address}");
    wait_for("the host to be blocked", || {
        inside(&s_client).code != Some(0)
    });
    inside(&mariadb_login(&site, HOST))
        .exits(1)
        .says("is blocked");
    inside(&format!("certwheel inspect {address} --starttls mysql"))
        .exits(1)
        .says("is blocked");
    inside(&format!("certwheel inspect {address}"))
        .exits(1)
        .says("it speaks mysql");
}
