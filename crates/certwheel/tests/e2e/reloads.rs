//! Reloads `signal`, `exec` and `http`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::{Site, wait_for};

const BASE: [&str; 2] = ["names: [localhost]", "store: [{files: {dir: tls}}]"];

#[test]
fn any_signal_reaches_a_process_by_name_pid_or_pid_file() {
    let site = Site::new();
    let name = format!("an-application-{}", site.port);
    site.write("script", "#!/bin/sh\nfor n in 1 10 12 36; do trap \"echo $n >>got\" $n; done\necho $$ >pid\nwhile sleep 0.05; do :; done\n");
    site.sh(&format!("install script {name}")).ok();
    let application = site.start(&format!("./{name}"));
    wait_for("its start", || !site.read("pid").is_empty());
    let mut expected = String::new();
    for (flags, number) in [
        (format!("--process {name}"), 1),
        (format!("--pid {} --signal SIGUSR1", application.pid()), 10),
        ("--pid-file pid --signal 12".into(), 12),
        ("--pid-file pid --signal RTMIN+2".into(), 36),
    ] {
        site.certwheel(&format!("run localhost --out tls{number} {flags} --once"))
            .ok()
            .says("reloaded");
        expected += &format!("{number}\n");
        wait_for(&flags, || site.read("got") == expected);
    }

    let _twin = site.start(&format!("./{name}"));
    wait_for("the twin", || {
        site.read("pid").trim() != application.pid().to_string()
    });
    site.certwheel(&format!("run localhost --process {name} --once"))
        .exits(1)
        .says("--pid-file");
}

#[test]
fn a_pid_file_from_before_a_reboot_kills_no_stranger() {
    let site = Site::new();
    let mut stranger = site.start("sleep 1000");
    site.sh(&format!(
        "echo {} >pid && touch -d yesterday pid",
        stranger.pid()
    ))
    .ok();
    site.certwheel("run localhost --pid-file pid --once")
        .ok()
        .says("has ended");
    assert_eq!(
        std::os::unix::process::ExitStatusExt::signal(&stranger.stop()),
        Some(15)
    );
}

#[test]
fn a_failing_command_causes_one_issuance_and_shows_in_status() {
    let site = Site::new();
    site.config(&[
        BASE[0],
        BASE[1],
        "reload: [{exec: {command: 'cat $CERTWHEEL_KEY; echo no such unit; test -e mended'}}]",
    ]);
    let mut log = String::new();
    for _ in 0..10 {
        log += &site.once().exits(1).stderr;
    }
    assert_eq!(
        (
            log.matches("stored ").count(),
            log.matches("reload failed").count()
        ),
        (1, 10)
    );
    let status = site
        .certwheel("status")
        .exits(1)
        .says("web (reload): `cat` exited with status 1: no such unit")
        .says("fix: ");
    let secret = site.read("tls/tls.key").lines().nth(2).unwrap().to_owned();
    assert!(
        !log.contains(&secret) && !status.has(&secret) && !site.sh("cat state/cert.*").has(&secret)
    );
    site.write("mended", "");
    site.once().ok();
}

#[test]
fn a_restart_reloads_only_if_the_content_changed_meanwhile() {
    let site = Site::new();
    site.config(&[
        "source: {files: {cert: own.crt, key: own.key}}",
        "reload: [{exec: {command: echo >>reloads}}]",
    ]);
    for expected in 1..3 {
        site.openssl_leaf("own", None);
        (0..3).for_each(|_| drop(site.once().ok()));
        assert_eq!(site.read("reloads").len(), expected);
    }
}

#[test]
fn values_reach_a_command_as_text_in_its_environment() {
    let site = Site::new();
    let reloads = r#"[{exec: {command: 'printenv CERTWHEEL_NAME CERTWHEEL_REASON CERTWHEEL_KEY >seen'}}, {exec: {command: [touch, "$HOME;x"]}}]"#;
    site.write("certwheel.yaml", format!("version: 1\ncertificates:\n  $(touch hit):\n    {}\n    store: {{files: {{dir: a b}}}}\n    reload: {reloads}", BASE[0]));
    site.once().ok();
    assert_eq!(
        site.read("seen"),
        format!(
            "$(touch hit)\nbootstrap\n{}\n",
            site.path("a b/tls.key").display()
        )
    );
    assert!(site.path("$HOME;x").exists() && !site.path("hit").exists());
}

#[test]
fn a_command_that_hangs_is_ended_with_its_children() {
    let site = Site::new();
    site.config(&[
        BASE[0],
        BASE[1],
        "reload: [{exec: {command: 'sleep 1000 & echo $! >pid; wait', timeout: 6s}}]",
    ]);
    site.once().exits(1).says("did not end within 6s");
    let stat = format!("/proc/{}/stat", site.read("pid").trim());
    wait_for("its child's end", || {
        std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z"))
    });
}

#[test]
fn http_calls_the_url_and_keeps_its_secrets_out_of_the_log() {
    let site = Site::new();
    site.config(&[
        BASE[0],
        BASE[1],
        &format!(
            "reload: [{{http: {{url: 'http://me:s3cret@{}/-/reload?token=s3cret', method: PUT}}}}]",
            site.address()
        ),
    ]);
    site.once().ok().says("waiting for the application");

    let listener = TcpListener::bind(site.address()).unwrap();
    let server = std::thread::spawn(move || {
        ["500 Oops", "204 No Content"].map(|status| {
            let (mut socket, _) = listener.accept().unwrap();
            let head: Vec<String> = BufReader::new(&socket)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            write!(socket, "HTTP/1.1 {status}\r\n\r\n").unwrap();
            head
        })
    });
    assert!(!site.once().exits(1).says("answered with 500").has("s3cret"));
    site.once().ok();
    assert_eq!(site.status()["proof"], "acknowledged");
    let [_, request] = server.join().unwrap();
    assert_eq!(request[0], "PUT /-/reload?token=s3cret HTTP/1.1");
    assert!(request.contains(&"authorization: Basic bWU6czNjcmV0".to_owned()));
}

#[test]
fn https_to_nginx_trusts_the_certificates_own_bundle() {
    let site = Site::from_example("nginx");
    site.config(&[
        BASE[0],
        BASE[1],
        &format!(
            "reload: [{{http: {{url: 'https://localhost:{}/'}}}}]",
            site.port
        ),
    ]);
    site.once().ok();
    let _nginx = site.nginx();
    site.once().ok().says("reloaded");
    site.sh("rm -r state tls").ok();
    site.once().exits(1).says("unknownissuer");
}
