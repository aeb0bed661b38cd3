//! `notify`. The core's tests cover what takes a day, and `troubles.rs` each kind of trouble.

use crate::support::{Site, assert_pinned, free_port, shape, wait_for, wait_to_hear};

/// `count` certificates whose reload fails while there is a file `broken`.
fn config(site: &Site, count: usize, notify: &str) {
    let mut text = format!("version: 1\nnotify: {notify}\ncertificates:\n");
    for n in 0..count {
        text += &format!(
            "  site{n}: {{names: [a.test], store: [{{files: {{dir: site{n}}}}}], reload: [{{exec: {{command: test ! -e broken}}}}]}}\n"
        );
    }
    site.write("certwheel.yaml", text);
}

fn events(site: &Site, inbox: &str) -> Vec<String> {
    let messages = site.inbox(inbox).messages();
    messages
        .iter()
        .map(|it| it["event"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_storm_is_one_message_that_is_retried_and_not_repeated_after_a_restart() {
    let (site, port) = (Site::new(), free_port());
    let (_webhook, url) = site.webhook("127.0.0.1");
    site.write("url", url + "\n");
    config(&site, 60, "[{http: {urlFile: url}}]");
    site.sh("touch down broken").ok();
    let arguments = format!("--config certwheel.yaml --metrics 127.0.0.1:{port}");
    let mut daemon = site.daemon(&arguments);
    wait_for("all to fail", || {
        site.metrics(port).matches("certificate_fault{").count() == 60
    });
    let tries = daemon.count("answered with 503");
    wait_for("a retry", || daemon.count("answered with 503") >= tries + 3);
    assert!(
        site.metrics(port)
            .contains("certwheel_notifications_failing 1")
    );
    site.sh("rm down").ok();
    site.inbox("posted").wait_for("problems", "site", "reload");
    let storm = site.inbox("posted").messages().remove(0);
    assert_eq!(storm["problemCount"], 60);
    assert!(
        storm["text"]
            .as_str()
            .unwrap()
            .ends_with("and 50 more; see `certwheel status`")
    );
    wait_for("the ledger", || {
        site.sh("grep -L '\"toldAt\":null' state/notify.*")
            .has("notify")
    });
    assert!(
        site.metrics(port)
            .contains("certwheel_notifications_failing 0")
    );
    daemon.stop();
    assert!(!daemon.log().contains("s3cret") && !site.sh("cat state/notify.*").has("s3cret"));

    let again = site.start(&format!("certwheel run {arguments}"));
    wait_for("it to fail again", || again.count("reload failed") >= 60);
    site.sh("rm broken && certwheel renew").ok();
    site.inbox("posted").wait_for("recovered", "site", "reload");
    assert_eq!(events(&site, "posted"), ["problem", "recovery"]);
    assert_eq!(site.inbox("posted").messages()[1]["recoveredCount"], 60);
}

#[test]
fn a_notifier_that_hangs_delays_no_renewal_and_no_other_notifier() {
    let site = Site::new();
    config(
        &site,
        1,
        "[{exec: {command: 'touch hung; exec tail -f --pid $PPID /dev/null', timeout: 1h}}, {exec: {command: cat >>told}}]",
    );
    site.write("broken", "");
    let mut daemon = site.daemon("--config certwheel.yaml");
    wait_for("it to hang", || site.path("hung").exists());
    site.inbox("told").wait_for("problems", "site0", "reload");
    site.sh("rm broken && certwheel renew --wait").ok();
    site.inbox("told").wait_for("recovered", "site0", "reload");
    assert!(daemon.stop().success());
    // Only a recovery with no restart before it is sure to have every field.
    let messages = site.inbox("told").messages();
    assert_pinned("notify", messages.iter().flat_map(|it| shape("", it)));
}

#[test]
fn runs_from_cron_tell_each_change_once_and_retry() {
    let site = Site::new();
    config(
        &site,
        1,
        "[{exec: {command: 'test ! -e down && cat >>told && echo \"$CERTWHEEL_EVENT $CERTWHEEL_MESSAGE\" >text'}}]",
    );
    site.once().ok();
    assert!(!site.sh("ls state").has("notify"));
    site.sh("touch broken down && certwheel renew").ok();
    site.once().exits(1).says("a notification was not sent");
    site.sh("rm down").ok();
    for _ in 0..2 {
        site.once().exits(1);
    }
    assert!(site.read("text").starts_with("problem certwheel on "));
    site.sh("rm broken").ok();
    for _ in 0..2 {
        site.once().ok();
    }
    assert_eq!(events(&site, "told"), ["problem", "recovery"]);
}

#[test]
fn a_certificates_own_notifier_hears_of_no_other() {
    let site = Site::new();
    config(&site, 2, "[{exec: {command: cat >>all}}]");
    site.edit(
        "certwheel.yaml",
        "site1: {",
        "site1: {notify: [{exec: {command: cat >>own}}, {exec: {command: cat >>all}}], ",
    );
    site.write("broken", "");
    site.once().exits(1);
    let count =
        |inbox: &str, name: &str| site.inbox(inbox).entries("problems", name, "reload").len();
    assert_eq!(
        [
            count("all", "site0"),
            count("all", "site1"),
            count("own", "site0"),
            count("own", "site1")
        ],
        [1, 1, 0, 1]
    );
}

#[test]
fn a_test_message_goes_to_each_and_a_failure_shows_no_token() {
    let site = Site::new();
    let (_webhook, url) = site.webhook("127.0.0.1");
    let test = || site.certwheel("notify --test --config certwheel.yaml");
    config(&site, 1, "[]");
    test().exits(2).says("has no `notify`");
    config(
        &site,
        1,
        &format!("[{{http: {{url: '{url}'}}}}, {{exec: {{command: cat >>told}}}}]"),
    );
    test().ok().says("told `cat`");
    assert_eq!(
        [events(&site, "posted"), events(&site, "told")],
        [["test"], ["test"]]
    );
    site.write("down", "");
    assert!(!test().exits(1).says("503").has("s3cret"));
    config(&site, 1, "[{http: {urlFile: url}}]");
    site.write("url", "s3cret");
    assert!(!test().exits(1).says("not an HTTP URL").has("s3cret"));
}

#[test]
fn a_notifier_that_fails_shows_in_status() {
    let site = Site::new();
    config(&site, 2, "[{http: {urlFile: 'https://a.test/s3cret'}}]");
    assert!(
        !site
            .certwheel("check certwheel.yaml")
            .exits(2)
            .has("s3cret")
    );
    config(&site, 2, "[{exec: {command: test ! -e down}}]");
    site.sh("touch broken down").ok();
    let daemon = site.daemon("--config certwheel.yaml");
    daemon.wait_for_log("a notification was not sent");
    site.sh("rm broken && certwheel renew --wait").ok();
    let status = wait_to_hear(&site, "status --json", "a notification was not sent")
        .exits(1)
        .json();
    assert_eq!(status["faults"].as_array().unwrap().len(), 1);
    site.sh("rm down").ok();
    site.wait_until_well();
}

#[test]
fn a_certificate_that_is_taken_out_is_not_said_to_have_recovered() {
    let site = Site::new();
    config(&site, 2, "[{exec: {command: cat >>told}}]");
    site.write("broken", "");
    site.once().exits(1);
    config(&site, 1, "[{exec: {command: cat >>told}}]");
    site.once().exits(1);
    assert_eq!(
        site.inbox("told").wait_for("recovered", "site1", "reload")["removed"],
        true
    );
    assert!(
        site.read("told")
            .contains("site1 (reload) is no longer kept")
    );
}
