//! `status` is honest about its age, and fits existing monitoring.

use rustix::process::Signal;

use crate::support::Site;

#[test]
fn a_run_that_is_gone_is_missed_until_cron_takes_over_or_it_is_forgotten() {
    for signal in [Signal::KILL, Signal::TERM] {
        let site = Site::new();
        site.config(&[
            "names: [localhost]",
            "store: [{files: {dir: tls}}]",
            "verify: [{exec: {command: 'true'}}]",
        ]);
        let mut daemon = site.daemon("--config certwheel.yaml");
        site.wait_until_well();
        site.once().ok();
        daemon.signal(signal);
        daemon.wait();
        site.certwheel("status")
            .exits(1)
            .says("unattended")
            .says("nothing has been checked or renewed since");
        let status = site.status();
        assert_eq!(
            (&status["running"], &status["proof"]),
            (&false.into(), &"assumed".into())
        );
        assert!(status["lastSeen"].is_string());
        site.certwheel("status --nagios")
            .exits(2)
            .says("CERTWHEEL CRITICAL - web is unattended");

        site.once().ok();
        site.certwheel("status").ok().says("verified");
    }
}

#[test]
fn a_run_that_is_stuck_is_missed_too() {
    let site = Site::new();
    let daemon = site.daemon("localhost");
    site.wait_until_well();
    daemon.signal(Signal::STOP);
    site.sh("touch -d '-2 minutes' state/.pulse-*").ok();
    site.certwheel("status")
        .exits(1)
        .says("is stuck")
        .says("2m");
    daemon.signal(Signal::CONT);
    site.wait_until_well();
}

#[test]
fn quiet_and_nagios_say_what_a_monitor_expects() {
    let site = Site::new();
    let unknown = site.certwheel("status --nagios").exits(3);
    assert!(
        unknown
            .stdout
            .starts_with("CERTWHEEL UNKNOWN - there are no certificates")
    );
    site.certwheel("status --nagios --json")
        .exits(3)
        .says("CERTWHEEL UNKNOWN");
    site.certwheel("run localhost --once").ok();
    let quiet = site.certwheel("status --quiet").ok();
    assert_eq!(quiet.stdout + &quiet.stderr, "");
    let line = site.certwheel("status --nagios").ok().stdout;
    let start = "CERTWHEEL OK - 1 certificate(s), all well | certificates=1;;;0 unwell=0;;;0 first_expiry=86";
    assert!(
        line.starts_with(start) && line.lines().count() == 1,
        "{line}"
    );

    site.certwheel("run other.test --out other --once --exec 'echo \"a|b\"; false'")
        .exits(1);
    let quiet = site
        .certwheel("status --quiet")
        .exits(1)
        .says("other.test is failing");
    assert_eq!((quiet.stdout.len(), quiet.stderr.lines().count()), (0, 1));
    let line = site
        .certwheel("status --nagios")
        .exits(2)
        .says("unwell=1")
        .stdout;
    assert!(
        line.starts_with("CERTWHEEL CRITICAL - other.test") && line.matches('|').count() == 1,
        "{line}"
    );
}
