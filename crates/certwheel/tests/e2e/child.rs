//! `run ... -- COMMAND`.

use rustix::process::Signal;

use crate::support::{Client, Site, wait_for};

const APPLICATION: &str = r#"for name in HUP USR1 QUIT; do trap "echo $name >>events" $name; done
trap 'echo TERM >>events; exit 42' TERM
test -s "$CERTWHEEL_KEY" && echo start >>events
while test -e app; do sleep 0.05; done"#;

fn wait_for_events(site: &Site, events: &str) {
    wait_for(events, || {
        site.read("events")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            == events
    });
}

fn server_runs(site: &Site) -> bool {
    let pid = site.read("server.pid");
    // A process that only waits to be reaped has no command line.
    std::fs::read(format!("/proc/{}/cmdline", pid.trim())).is_ok_and(|line| !line.is_empty())
}

#[test]
fn it_starts_once_the_files_exist_and_is_restarted_at_a_rotation() {
    let site = Site::new();
    site.write("app", APPLICATION);
    site.write("hooks/pre-bootstrap", "test -e go");
    let mut daemon = site.start("certwheel run localhost --hooks hooks -- sh app");
    daemon.wait_for_log("pre-bootstrap` exited");
    site.write("go", "");
    wait_for_events(&site, "start");
    site.certwheel("renew --wait").ok().says("acknowledged");
    wait_for_events(&site, "start TERM start");
    assert_eq!(daemon.stop().code(), Some(42));

    let _again = site.start("certwheel run localhost --hooks hooks -- sh app");
    wait_for_events(&site, "start TERM start TERM start");
}

#[test]
fn it_is_signalled_at_a_rotation_and_other_signals_pass_through() {
    let site = Site::new();
    site.write("app", APPLICATION);
    let daemon = site.daemon("localhost --signal USR1 -- sh app");
    wait_for_events(&site, "start");
    site.certwheel("renew --wait").ok();
    wait_for_events(&site, "start USR1");
    daemon.signal(Signal::HUP);
    wait_for_events(&site, "start USR1 HUP");
}

#[test]
fn its_exit_code_passes_through() {
    let site = Site::new();
    site.certwheel("run localhost -- echo '$HOME'")
        .ok()
        .says("$HOME");
    site.certwheel("run localhost -- sh -c 'exit 3'").exits(3);
    site.certwheel("run localhost -- sh -c 'kill -KILL $$'")
        .exits(137);
    site.certwheel("run localhost -- no-such-program")
        .exits(127)
        .says("was not found");
}

#[test]
fn as_root_and_pid_1_it_reaps_orphans_and_obeys_sigterm() {
    let site = Site::new();
    let script = r#"trap 'exit 5' TERM
        test "$PPID" = 1 || exit 1
        orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!')
        while test -e /proc/$orphan; do sleep 0.02; done
        kill -TERM 1
        while sleep 0.02; do :; done"#;
    site.write("app", script);
    assert_eq!(
        site.start("unshare --pid --fork --mount-proc certwheel run localhost -- sh app")
            .wait()
            .code(),
        Some(5)
    );
}

#[test]
fn nginx_as_the_command_rotates_with_no_failed_handshake() {
    let site = Site::from_example("nginx");
    let mut daemon = site.daemon(&format!(
        "localhost --signal HUP --verify {} -- nginx -p . -c nginx.conf -e stderr",
        site.address()
    ));
    site.wait_for_status("proof", "verified");
    let traffic = Client::new(&site, "tls/ca.crt").keep_calling();
    site.rotate_under(&traffic, 3);
    traffic.assert_none_failed(30);
    assert!(daemon.stop().success());
}

#[test]
fn nginx_behind_a_start_script_is_restarted_and_stopped_with_it() {
    let site = Site::from_example("nginx");
    site.write("start", "nginx -p . -c nginx.conf -e stderr; echo ended");
    let mut daemon = site.daemon(&format!(
        "localhost --verify {} -- sh start",
        site.address()
    ));
    site.wait_for_status("proof", "verified");
    site.certwheel("renew --wait --timeout 1m")
        .ok()
        .says("(verified)");
    daemon.stop();
    assert!(std::net::TcpStream::connect(site.address()).is_err());
}

#[test]
fn a_server_that_outlives_its_start_script_is_ended_whatever_happens_meanwhile() {
    let site = Site::new();
    site.write("start", "sh server; echo ended");
    let server = r#"trap 'echo TERM >>events' TERM
        echo $$ >server.pid
        echo start >>events
        while test -e server; do sleep 0.05; done"#;
    site.write("server", server);
    let mut daemon = site.daemon("localhost -- sh start");
    wait_for_events(&site, "start");
    daemon.signal(Signal::TERM);
    wait_for_events(&site, "start TERM");
    // Like any other event, it must not cut the wait short.
    daemon.signal(Signal::USR1);
    daemon.wait();
    assert!(!server_runs(&site));
    assert_eq!(site.read("events"), "start\nTERM\n");
}

#[test]
fn a_server_ends_with_its_start_script_whichever_signal_ends_that() {
    for is_reload in [false, true] {
        let site = Site::new();
        site.write("start", "sh app; echo ended");
        site.write("app", format!("echo $$ >server.pid\n{APPLICATION}"));
        let mut daemon = site.daemon("localhost --signal USR2 -- sh start");
        wait_for_events(&site, "start");
        assert!(server_runs(&site));
        if is_reload {
            site.certwheel("renew").ok();
        } else {
            daemon.signal(Signal::USR2);
        }
        assert_eq!(daemon.wait().code(), Some(128 + Signal::USR2.as_raw()));
        assert!(!server_runs(&site));
        assert_eq!(site.read("events"), "start\nTERM\n");
    }
}

#[test]
fn a_command_that_cannot_be_started_again_gives_127() {
    let site = Site::new();
    site.write("app", APPLICATION);
    site.sh("ln -s /bin/sh shell").ok();
    let mut daemon = site.daemon("localhost -- ./shell app");
    wait_for_events(&site, "start");
    site.sh("rm shell").ok();
    site.certwheel("renew").ok();
    assert_eq!(daemon.wait().code(), Some(127));
    assert_ne!(daemon.count("was not found"), 0);
}
