//! Source `etcd`, against a real one that each test starts.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::json;

use super::lab::Lab;
use crate::support::{Running, Site, free_port, wait_for};

const FOLDER: &str = "/config/_global/certificate";

struct Etcd<'a> {
    site: &'a Site,
    url: String,
    /// For etcdctl.
    flags: String,
    is_v2: bool,
    process: Option<Running>,
}

impl<'a> Etcd<'a> {
    fn start(site: &'a Site, is_v2: bool) -> Self {
        let mut etcd = Self {
            site,
            url: format!("http://{}", site.address()),
            flags: String::new(),
            is_v2,
            process: None,
        };
        etcd.restart("");
        etcd
    }

    fn restart(&mut self, flags: &str) {
        self.process = None;
        let (url, peer) = (&self.url, free_port());
        let urls = format!(
            "--listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls http://127.0.0.1:{peer}"
        );
        self.process = Some(
            self.site
                .serve(&format!("etcd --enable-v2 --data-dir data {urls} {flags}")),
        );
        wait_for("etcd", || {
            self.site
                .sh(&self.line(if self.is_v2 { "ls" } else { "get a" }))
                .code
                == Some(0)
        });
    }

    fn line(&self, arguments: &str) -> String {
        // On a busy machine, checking a password takes longer than etcdctl waits by default.
        let (api, patience) = if self.is_v2 {
            (2, "--timeout 30s --total-timeout 30s")
        } else {
            (3, "--command-timeout 30s")
        };
        format!(
            "ETCDCTL_API={api} etcdctl {patience} --endpoints {} {} {arguments}",
            self.url, self.flags
        )
    }

    fn put(&self, key: &str, file: &str) {
        self.site
            .sh(&self.line(&format!(
                "{} -- {FOLDER}/{key} \"$(cat {file})\"",
                if self.is_v2 { "set" } else { "put" }
            )))
            .ok();
    }

    fn renew(&self, name: &str) {
        self.site.openssl_leaf(name, None);
        self.put("server.crt", &format!("{name}.crt"));
        self.put("server.key", &format!("{name}.key"));
    }

    fn describe(&self, endpoints: &str, more: &str) {
        let (api, keys) = (
            if self.is_v2 { "v2" } else { "v3" },
            format!("cert: {FOLDER}/server.crt, key: {FOLDER}/server.key"),
        );
        let source =
            format!("source: {{etcd: {{endpoints: [{endpoints}], api: {api}, {keys}, {more}}}}}");
        self.site.config(&[&source, "store: [{files: {dir: tls}}]"]);
    }

    #[track_caller]
    fn wait_for(&self, name: &str) {
        wait_for(name, || {
            self.site.certificates("tls/tls.crt") == self.site.certificates(&format!("{name}.crt"))
        });
    }
}

#[test]
fn the_example_does_cloudogus_job_within_its_rights() {
    let lab = Lab::new();
    let (etcd, deployment) = (
        Etcd::start(&lab, true),
        "k8s-service-discovery-controller-manager",
    );
    lab.add_example("etcd");
    lab.edit(
        "certwheel.yaml",
        "http://etcd.ecosystem.svc.cluster.local:4001",
        &etcd.url,
    );
    lab.kubectl(&format!(
        "create deployment {deployment} --image none --replicas 0 && kubectl create serviceaccount certwheel"
    ));
    for (resource, verbs) in [
        ("secrets", "get,list,watch,create,update"),
        ("deployments", "get,list,watch"),
        ("events", "create,patch"),
    ] {
        lab.kubectl(&format!(
            "create role {resource} --resource {resource} --verb {verbs}"
        ));
        lab.kubectl(&format!(
            "create rolebinding {resource} --role {resource} --serviceaccount {}:certwheel",
            lab.name
        ));
    }
    lab.log_in("secrets");
    let daemon = lab.keep();
    lab.wait_for_fault("server.crt: it does not exist");
    let holds = |name: &str| {
        lab.stored("ecosystem-certificate", "tls.crt") == lab.certificates(&format!("{name}.crt"))
    };
    etcd.renew("first");
    wait_for("the first", || holds("first"));
    let secret = lab.get("secret/ecosystem-certificate");
    assert_eq!(
        (&secret["type"], &secret["metadata"]["labels"]["app"]),
        (&json!("kubernetes.io/tls"), &json!("ces"))
    );

    lab.openssl_leaf("second", None);
    etcd.put("server.crt", "second.crt");
    lab.wait_for_fault("does not match");
    lab.write("junk", "junk");
    etcd.put("server.key", "junk");
    lab.wait_for_fault("server.key: ");
    assert_eq!(lab.get("secret/ecosystem-certificate"), secret);
    etcd.put("server.key", "second.key");
    wait_for("the second", || holds("second"));
    wait_for("both Events", || {
        let events = lab
            .kubectl(&format!("describe deployment {deployment}"))
            .stdout
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        ["created", "changed"]
            .iter()
            .all(|what| events.contains(&format!("{deployment} SSL secret {what}.")))
    });
    lab.kubectl("delete secret ecosystem-certificate");
    wait_for("the repair", || holds("second"));
    // It does without a sign of life, and says so once.
    let refusals = [daemon.count("may not"), daemon.count("may not patch Lease")];
    assert_eq!(refusals, [1, 1], "{}", daemon.log());
}

fn survives_restart_and_compaction(is_v2: bool) {
    let site = Site::new();
    let mut etcd = Etcd::start(&site, is_v2);
    etcd.renew("first");
    etcd.describe(
        &format!("'http://127.0.0.1:{}', '{}'", free_port(), etcd.url),
        "",
    );
    let daemon = site.daemon("--config certwheel.yaml");
    etcd.wait_for("first");

    etcd.process = None;
    site.wait_for_fault("etcd cannot be reached");
    daemon.signal(Signal::STOP);
    etcd.restart("");
    etcd.renew("second");
    if is_v2 {
        site.sh(&format!(
            "curl -sX PUT -d value=a '{}/v2/keys/other?n=[1-1100]' >/dev/null",
            etcd.url
        ))
        .ok();
    } else {
        let revision =
            site.sh(&etcd.line("put other a -w json")).json()["header"]["revision"].take();
        site.sh(&etcd.line(&format!("compact {revision}"))).ok();
    }
    daemon.signal(Signal::CONT);
    etcd.wait_for("second");

    // A store that starts again from index 1.
    etcd.process = None;
    std::fs::remove_dir_all(site.path("data")).unwrap();
    etcd.restart("");
    etcd.renew("third");
    etcd.wait_for("third");
    site.wait_until_well();
}

#[test]
fn v2_survives_a_restart_a_cleared_history_and_a_new_store() {
    survives_restart_and_compaction(true);
}

#[test]
fn v3_survives_a_restart_a_compaction_and_a_new_store() {
    survives_restart_and_compaction(false);
}

#[test]
fn a_change_is_delivered_though_every_watch_stays_silent() {
    let (site, proxy) = (
        Site::new(),
        TcpListener::bind(("127.0.0.1", free_port())).unwrap(),
    );
    let (etcd, address) = (Etcd::start(&site, false), site.address());
    etcd.renew("first");
    etcd.describe(&format!("'http://{}'", proxy.local_addr().unwrap()), "");
    let (tell, watches) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let mut start = [0; 14];
            client.read_exact(&mut start).ok();
            if start == *b"POST /v3/watch" {
                tell.send(client).ok();
            } else if let Ok(mut server) = TcpStream::connect(&address) {
                server.write_all(&start).ok();
                let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
                std::thread::spawn(move || std::io::copy(&mut server, &mut client));
            }
        }
    });
    let _daemon = site.daemon("--config certwheel.yaml");
    let _swallowed = watches.recv().unwrap();
    etcd.renew("second");
    etcd.wait_for("second");
}

#[test]
fn both_apis_work_over_mutual_tls_with_a_login() {
    for is_v2 in [true, false] {
        let site = Site::new();
        let mut etcd = Etcd::start(&site, is_v2);
        etcd.renew("first");
        let grant = if is_v2 {
            ""
        } else {
            "user grant-role root root"
        };
        for command in ["user add root:s3cret-word", grant, "auth enable"]
            .iter()
            .filter(|command| !command.is_empty())
        {
            site.sh(&etcd.line(command)).ok();
        }
        site.openssl_ca("ca", None, 2);
        site.openssl_leaf("server", Some("ca"));
        // With a login, etcd's gateway refuses a client certificate that has a common name.
        site.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /O=a -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -keyout own.key -out own.crt").ok();
        let for_v2 =
            "--ca-file ca.crt --cert-file own.crt --key-file own.key --no-sync -u root:s3cret-word";
        etcd.flags = if is_v2 {
            for_v2
        } else {
            "--cacert ca.crt --cert own.crt --key own.key --user root:s3cret-word"
        }
        .into();
        etcd.url = etcd.url.replace("http", "https");
        etcd.restart("--cert-file server.crt --key-file server.key --trusted-ca-file ca.crt --client-cert-auth");

        etcd.describe(
            &format!("'{}'", etcd.url),
            "username: root, passwordFile: password, tls: {ca: ca.crt, cert: own.crt, key: own.key}",
        );
        site.write("password", "wrong");
        site.once()
            .exits(1)
            .says("etcd answered 40")
            .says("passwordFile");
        site.write("password", "\u{feff}s3cret-word\r\n");
        let daemon = site.daemon("--config certwheel.yaml");
        etcd.renew("second");
        etcd.wait_for("second");
        assert!(!daemon.log().contains("s3cret"));
    }
}
