//! `audit --host`, in a network of the test's own, so that it finds no listener but the test's.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Network, Running, Site, assert_pinned, free_port, shape, wait_for};

/// A busy machine may miss the second that a handshake gets, so it waits for a run that saw all.
#[track_caller]
fn audit(site: &Site, paths: &str, listeners: usize) -> Value {
    let mut report = Value::Null;
    wait_for("an audit that has heard each listener", || {
        report = site
            .certwheel(&format!("audit --host {paths} --json"))
            .json();
        let heard = report["host"]["listeners"].as_array().unwrap().len();
        heard >= listeners && !report["unseen"].to_string().contains("within 1s")
    });
    report
}

/// As `CODE OBJECT`, where the object is a process's name or a path in the site.
fn faults(site: &Site, report: &Value) -> Vec<String> {
    let short = |finding: &Value| {
        let object = finding["object"]
            .as_str()
            .unwrap()
            .split(' ')
            .next()
            .unwrap();
        let object = object.replace(site.path("").to_str().unwrap(), "");
        format!("{} {object}", finding["code"].as_str().unwrap())
    };
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(short)
        .collect()
}

fn served(site: &Site, port: u16, options: &str) -> String {
    let connect = format!(
        "openssl s_client -connect 127.0.0.1:{port} -CAfile root.crt -verify_return_error {options}"
    );
    site.sh(&format!("{connect} </dev/null | openssl x509"))
        .stdout
}

/// With the examples' settings, each in its own folder. All have the same names, and the files that
/// a renewal replaced stay on disk.
struct Servers<'a> {
    site: &'a Site,
    ports: [u16; 3],
    _running: [Running; 3],
}

const NAMES: [&str; 3] = ["nginx", "haproxy", "postgres"];

impl<'a> Servers<'a> {
    fn start(site: &'a Site) -> Self {
        site.openssl_ca("root", None, 90);
        site.openssl_ca("issuing", Some("root"), 60);
        let ports = [free_port(), free_port(), site.port];
        for (example, file, index) in [
            ("nginx", "nginx.conf", 0),
            ("haproxy", "haproxy.cfg", 1),
            ("postgresql", "tls.conf", 2),
        ] {
            site.add_example(example);
            let text = site
                .read(file)
                .replace("tls/", &format!("{}/", NAMES[index]));
            site.write(
                file,
                text.replace(&site.port.to_string(), &ports[index].to_string()),
            );
            Self::renew(site, NAMES[index]);
        }
        let postgres = site.prepare_postgres("tls.conf");
        let servers = Self {
            site,
            ports,
            _running: [
                site.start("nginx -p . -c nginx.conf -e stderr"),
                site.start("haproxy -W -f haproxy.cfg -p haproxy.pid"),
                site.start(&format!("{postgres} -h 127.0.0.1 -p {}", site.port)),
            ],
        };
        (0..3).for_each(|index| servers.wait_until_current(index));
        servers
    }

    fn renew(site: &Site, name: &str) {
        site.openssl_leaf("next", Some("issuing"));
        site.sh(&format!(
            "mkdir -p {name} archive && mv next.crt next && cat next issuing.crt >next.crt && cat next.crt next.key >next.pem && \
             chmod 600 next.pem && chown postgres next.key && cp next.crt $(mktemp archive/XXXXXX.crt) && \
             mv next.key {name}/tls.key && mv next.crt {name}/tls.crt && mv next.pem {name}/tls-combined.pem"
        ))
        .ok();
    }

    fn reload(&self, index: usize) {
        let line = [
            "kill -HUP $(cat nginx.pid)",
            "kill -USR2 $(cat haproxy.pid)",
            "kill -HUP $(head -1 data/postmaster.pid)",
        ];
        let mut sent: Option<Instant> = None;
        wait_for(NAMES[index], || {
            // HAProxy drops a signal that comes while its last reload is still under way.
            if sent.is_none_or(|at| at.elapsed() > Duration::from_secs(10)) {
                self.site.sh(line[index]).ok();
                sent = Some(Instant::now());
            }
            self.is_current(index)
        });
    }

    fn wait_until_current(&self, index: usize) {
        wait_for(NAMES[index], || self.is_current(index));
    }

    fn is_current(&self, index: usize) -> bool {
        let options = if index == 2 { "-starttls postgres" } else { "" };
        let leaf = served(self.site, self.ports[index], options);
        let stored = self.site.read(&format!("{}/tls.crt", NAMES[index]));
        !leaf.is_empty() && stored.starts_with(&leaf)
    }

    /// Old workers may answer for a moment after a reload.
    #[track_caller]
    fn wait_for_faults(&self, wanted: &[String]) -> Value {
        let mut report = Value::Null;
        wait_for(&format!("the faults {wanted:?}"), || {
            report = audit(self.site, ".", 3);
            faults(self.site, &report) == wanted
        });
        report
    }
}

#[test]
fn as_root_of_nginx_haproxy_and_postgres_the_one_not_reloaded_is_named_and_the_config_keeps_all() {
    let site = Site::new();
    let _network = Network::enter(&site);
    let servers = Servers::start(&site);
    servers.wait_for_faults(&[]);
    let mut report = Value::Null;
    for (forgotten, name) in NAMES.iter().enumerate() {
        NAMES.iter().for_each(|name| Servers::renew(&site, name));
        (0..3)
            .filter(|index| *index != forgotten)
            .for_each(|index| servers.reload(index));
        report = servers.wait_for_faults(&[format!("staleProcess {name}")]);
    }
    assert_pinned("audit-host", shape("audit ", &report));
    assert_eq!(
        report["host"]["unrenewed"]
            .as_array()
            .map(|all| all.len() >= 3),
        Some(true)
    );

    site.write("printed.yaml", report["host"]["config"].as_str().unwrap());
    site.certwheel("check printed.yaml")
        .ok()
        .says("3 certificates");
    let _daemon = site.start("certwheel run --config printed.yaml");
    for _ in 0..2 {
        (0..3).for_each(|index| servers.wait_until_current(index));
        wait_for("three proofs", || {
            let status = site.certwheel("status --json");
            status.code == Some(0) && status.stdout.matches(r#""proof": "verified""#).count() == 3
        });
        servers.wait_for_faults(&[]);
        NAMES.iter().for_each(|name| Servers::renew(&site, name));
    }
}

/// The nginx example in a network of its own, with the CAs `root` and `issuing`.
fn nginx_site() -> (Site, Network) {
    let site = Site::from_example("nginx");
    let network = Network::enter(&site);
    site.openssl_ca("root", None, 90);
    site.openssl_ca("issuing", Some("root"), 60);
    (site, network)
}

fn virtual_host(site: &Site, name: &str) -> String {
    format!(
        "server {{ listen {} ssl; server_name {name}.test; ssl_certificate tls/{name}.crt; ssl_certificate_key tls/{name}.key; }}\n",
        site.address()
    )
}

/// One nginx with a virtual host `NAME.test` for each of `tls/NAME.crt`. The first is its default.
fn start_virtual_hosts(site: &Site, names: &[&str]) -> Running {
    let servers: String = names.iter().map(|name| virtual_host(site, name)).collect();
    let example = site.read("nginx.conf");
    let (start, _) = example.split_once("server {").unwrap();
    // Unlike Apache, nginx sends nothing from a second file.
    let trusted = "ssl_trusted_certificate issuing.crt;";
    // Else it would refuse SHA-1 itself.
    let lenient = "ssl_ciphers DEFAULT:@SECLEVEL=0;";
    site.write(
        "nginx.conf",
        format!("{start}{trusted}{lenient}\n{servers}}}"),
    );
    site.nginx()
}

/// `tls/NAME.leaf` is the leaf alone.
fn issue_virtual_host(site: &Site, name: &str, extension: &str) {
    site.sh(&format!(
        "mkdir -p tls && openssl req -x509 -newkey ed25519 -nodes -days 1 -subj /CN={name} -CA issuing.crt -CAkey issuing.key \
         -addext subjectAltName=DNS:{name}.test -addext {extension} -keyout tls/{name}.key -out tls/{name}.leaf && \
         cat tls/{name}.leaf issuing.crt >tls/{name}.crt"
    ))
    .ok();
}

const NO_CA: &str = "basicConstraints=CA:FALSE";

#[test]
fn as_root_each_virtual_host_of_nginx_is_asked_and_a_user_is_told_what_needs_root() {
    let (site, _network) = nginx_site();
    let issue = |name: &str| {
        issue_virtual_host(&site, name, NO_CA);
        site.write(
            &format!("sites/{name}"),
            virtual_host(&site, name) + "# ssl_certificate old.crt;",
        );
    };
    ["shop", "blog", "short"].into_iter().for_each(issue);
    site.sh("openssl x509 -in tls/short.crt -out next && mv next tls/short.crt && cp tls/blog.crt old.crt").ok();
    site.edit(
        "nginx.conf",
        "ssl_certificate tls/tls.crt;",
        "ssl_reject_handshake on;",
    );
    site.edit(
        "nginx.conf",
        "ssl_certificate_key tls/tls.key;",
        "} include sites/*; server { listen unix:unused;",
    );
    let _nginx = site.nginx();
    issue("blog");

    let report = audit(&site, "root.crt issuing.crt old.crt", 3);
    assert_eq!(
        faults(&site, &report),
        ["brokenChain nginx", "staleProcess nginx"]
    );
    let causes = report["findings"].to_string();
    assert!(
        causes.contains("lacks the intermediate CN=issuing")
            && causes.contains("tls/blog.crt holds"),
        "{causes}"
    );
    assert!(
        report["host"]["config"]
            .as_str()
            .unwrap()
            .contains("serverName: shop.test")
    );

    let as_user = "cp $(command -v certwheel) program && setpriv --reuid 4000 --regid 4000 --clear-groups ./program audit --host tls issuing.crt";
    wait_for("the user's audit", || {
        let ran = site.sh(as_user);
        let stranger = format!("which process listens on {}", site.address());
        [
            "serves an old certificate",
            &stranger,
            "that this user may not read",
            "as root",
        ]
        .iter()
        .all(|words| ran.has(words))
    });
}

#[test]
fn as_root_what_would_break_at_the_next_reload_of_nginx_is_found_and_left_out_of_the_config() {
    let (site, _network) = nginx_site();
    let issue = |name: &str, options: &str| {
        let request = format!(
            "openssl req -x509 -newkey ed25519 -nodes -days 1 -subj /CN={name} -keyout tls/{name}.key {options}"
        );
        let issuers = if options.is_empty() {
            ""
        } else {
            "issuing.crt"
        };
        site.sh(&format!(
            "mkdir -p tls && {request} | cat - {issuers} >tls/{name}.crt"
        ))
        .ok();
    };
    let for_names = |names: &str| {
        format!(
            "-CA issuing.crt -CAkey issuing.key -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
        )
    };
    let mut servers = String::new();
    for name in [
        "tls", "wild", "second", "cut", "turned", "rekeyed", "emptied", "hidden",
    ] {
        let names = match name {
            "wild" => "DNS:*.wild.test".into(),
            "second" => "DNS:first.test,DNS:www.second.test".into(),
            "hidden" => "DNS:other.test".into(),
            _ => format!("DNS:www.{name}.test"),
        };
        issue(
            name,
            &if name == "tls" {
                String::new()
            } else {
                for_names(&names)
            },
        );
        let files = format!("ssl_certificate tls/{name}.crt; ssl_certificate_key tls/{name}.key;");
        servers += &format!(
            "}} server {{ listen {} ssl; server_name www.{name}.test; {files}\n",
            site.address()
        );
    }
    site.edit("nginx.conf", "return 200", &format!("{servers} return 200"));
    let _nginx = site.nginx();
    issue("tls", "");
    issue("wild", &for_names("DNS:*.wild.test"));
    issue("second", &for_names("DNS:first.test,DNS:www.second.test"));
    site.sh("cd tls && openssl x509 -in cut.crt -out next && mv next cut.crt && openssl x509 -in turned.crt | cat ../issuing.crt - >next && \
             mv next turned.crt && cp ../root.key rekeyed.key && : >emptied.crt").ok();

    let report = audit(&site, "root.crt", 6);
    let mut found = faults(&site, &report);
    found.sort();
    let stale = "staleProcess nginx";
    assert_eq!(
        found,
        [
            "brokenChain tls/cut.crt",
            "brokenChain tls/turned.crt",
            "keyMismatch tls/rekeyed.crt",
            stale,
            stale,
            stale,
            "unreadable tls/emptied.crt"
        ]
    );
    assert!(
        report["unseen"]
            .to_string()
            .contains("hidden.crt is served")
    );
    let config = report["host"]["config"].as_str().unwrap();
    assert_eq!(
        (
            config.matches("is left out").count(),
            config.matches("source:").count()
        ),
        (3, 3),
        "{config}"
    );
}

const ISSUING_AGAIN: &str =
    "openssl x509 -req -in issuing.csr -copy_extensions copy -CA root.crt -CAkey root.key";

#[test]
fn as_root_each_file_that_the_audit_faults_fails_a_client_once_nginx_has_read_it() {
    let (site, _network) = nginx_site();
    let names = ["good", "marked", "cut", "ended", "weak", "client", "der"];
    for name in names {
        issue_virtual_host(&site, name, NO_CA);
    }
    issue_virtual_host(&site, "marked", "basicConstraints=CA:TRUE");
    let nginx = start_virtual_hosts(&site, &names);
    issue_virtual_host(&site, "marked", "basicConstraints=CA:TRUE");
    issue_virtual_host(
        &site,
        "client",
        &format!("{NO_CA} -addext extendedKeyUsage=clientAuth"),
    );
    site.sh(&format!(
        "for name in cut ended weak; do cp tls/$name.leaf tls/$name.crt; done && \
         openssl req -new -key issuing.key -subj /CN=issuing -addext basicConstraints=critical,CA:TRUE -out issuing.csr && \
         {ISSUING_AGAIN} -days -1 >>tls/ended.crt && {ISSUING_AGAIN} -sha1 >>tls/weak.crt && \
         openssl crl2pkcs7 -nocrl -certfile tls/der.crt -outform DER -out next && mv next tls/der.crt"
    ))
    .ok();

    let mut found = faults(&site, &audit(&site, "root.crt", 7));
    found.sort();
    assert_eq!(
        found,
        [
            "brokenChain tls/client.crt",
            "brokenChain tls/cut.crt",
            "brokenChain tls/der.crt",
            "brokenChain tls/ended.crt",
            "brokenChain tls/weak.crt",
            "staleProcess nginx",
            "staleProcess nginx",
        ]
    );

    site.sh("nginx -t -p . -c nginx.conf -e stderr")
        .exits(1)
        .says("der.crt");
    drop(nginx);
    wait_for("the end of nginx", || {
        std::net::TcpStream::connect(site.address()).is_err()
    });
    site.sh("sed -i /der.test/d nginx.conf").ok();
    let _nginx = site.nginx();
    for name in &names[..6] {
        let options = format!("-servername {name}.test -auth_level 2");
        let connects = !served(&site, site.port, &options).is_empty();
        assert_eq!(connects, ["good", "marked"].contains(name), "{name}");
    }
    let faulted = |paths: &str| {
        let report = audit(&site, paths, 6);
        let findings = report["findings"].to_string();
        let is_named = |name: &&str| findings.contains(&format!("CN={name}"));
        names.into_iter().filter(is_named).collect::<Vec<_>>()
    };
    assert_eq!(faulted("root.crt"), ["cut", "ended", "weak", "client"]);
    // With no root on the machine, the intermediate may be one that clients trust as it is.
    assert_eq!(faulted("tls/good.crt"), ["cut", "ended", "client"]);
}

#[test]
fn as_root_the_printed_config_fails_when_nginx_loses_the_intermediate_or_the_name() {
    let (site, _network) = nginx_site();
    issue_virtual_host(&site, "shop", NO_CA);
    site.sh("cat issuing.crt root.crt >ca-chain.pem").ok();
    let _nginx = start_virtual_hosts(&site, &["shop"]);
    let config = |paths: &str| {
        let report = audit(&site, paths, 1);
        report["host"]["config"].as_str().unwrap().to_owned()
    };
    let without_root = config("ca-chain.pem");
    assert!(
        !without_root.contains("ca-chain.pem") && without_root.contains("roots alone"),
        "{without_root}"
    );

    site.write("certwheel.yaml", config("ca-chain.pem root.crt"));
    site.edit(
        "certwheel.yaml",
        "    verify:",
        "    verifyTimeout: 5s\n    verify:",
    );
    site.once().ok();
    issue_virtual_host(&site, "shop", NO_CA);
    site.sh("cp tls/shop.leaf tls/shop.crt").ok();
    site.once().exits(1);
    issue_virtual_host(&site, "shop", NO_CA);
    site.once().ok();
    issue_virtual_host(&site, "blog", NO_CA);
    site.sh("cp tls/blog.crt tls/shop.crt && cp tls/blog.key tls/shop.key")
        .ok();
    site.once().exits(1);
    site.certwheel("status").exits(1).says("shop.test");
}

#[test]
fn as_root_files_are_judged_nothing_is_written_and_no_other_machine_is_dialled() {
    let site = Site::new();
    let _network = Network::enter(&site);
    site.write("chains.py", include_str!("fixtures/chains.py"));
    site.sh("mkdir made && cd made && python3 ../chains.py 1 0 expired_leaf")
        .ok();
    site.openssl_ca("root", None, 1);
    site.openssl_leaf("outlives", Some("root"));
    site.openssl_leaf("open", None);
    site.sh("mkdir -p etc/closed && cp made/0/chain.pem etc/ended.pem && cp root.crt outlives.crt open.crt etc && \
             install -m 644 open.key 'etc/<b>.key' && install -m 644 open.key etc/closed && chmod 700 etc/closed && \
             openssl pkcs12 -export -in open.crt -inkey open.key -passout pass:secret -out etc/locked.pfx && \
             openssl pkey -in open.key -pubout -out etc/public.pem && mkfifo etc/pipe.pem && ln -s nowhere etc/dangling.crt && ln -s .. etc/loop").ok();
    // What a renewal with other names left behind is no fault.
    site.sh("mkdir etc/archive && cp made/0/chain.pem etc/archive/1.pem && mv etc/ended.pem etc/closed && \
             openssl req -x509 -key open.key -subj /O=shop/CN=leaf -addext subjectAltName=DNS:more.test -out etc/archive/2.pem").ok();
    site.certwheel("run kept.test --out etc/kept --once").ok();
    // A standby listens on an address that it does not have.
    site.sh("ip link add near type veth peer name far && ip address add 10.9.0.9/24 dev near && ip link set near up && ip link set far up").ok();
    site.write("standby.py", "import socket, time\ns = socket.socket()\ns.setsockopt(socket.SOL_IP, 15, 1)\ns.bind(('10.9.0.2', 443))\ns.listen()\nprint('listening', flush=True)\ntime.sleep(600)");
    let standby = site.start("python3 standby.py");
    standby.wait_for_log("listening");

    let listing = || site.sh("find etc state -printf '%p %T@ %C@\n'").stdout;
    let before = listing();
    let report = audit(&site, "etc", 0);
    assert_eq!(
        faults(&site, &report),
        [
            "expired etc/closed/ended.pem",
            "outlivesCa etc/outlives.crt",
            "openKey etc/<b>.key"
        ]
    );
    let unseen = report["unseen"].to_string();
    assert!(
        unseen.contains("locked.pfx")
            && unseen.contains("10.9.0.2:443 is listened on")
            && !unseen.contains("public.pem"),
        "{unseen}"
    );
    assert_eq!(site.sh("ip -4 neighbour").stdout, "");
    let unrenewed = report["host"]["unrenewed"].to_string();
    assert!(
        unrenewed.contains("open.crt") && !unrenewed.contains("kept"),
        "{unrenewed}"
    );

    site.certwheel("audit --host etc --html page.html")
        .exits(1)
        .says("others can read the key")
        .says("Nothing is known to renew");
    let page = site.read("page.html");
    assert!(
        page.contains("&lt;b&gt;.key")
            && !page.contains("PRIVATE KEY")
            && page.contains("This machine")
    );
    assert_eq!(listing(), before);
    site.certwheel("audit --host missing")
        .exits(2)
        .says("does not exist");
    site.certwheel("audit --host -n shop").exits(2);
}
