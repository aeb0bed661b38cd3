//! Reloads that several certificates have, that change places, or that leave a daemon behind.

use rustix::process::Signal;

use crate::support::{Site, wait_for};

fn twenty_with(site: &Site, keys: &str) {
    let mut text = String::from("version: 1\ncertificates:\n");
    for n in 0..20 {
        text += &format!(
            "  site{n}: {{names: [a.test], store: [{{files: {{dir: site{n}}}}}], {keys}}}\n"
        );
    }
    site.write("certwheel.yaml", text);
}

#[test]
fn one_command_for_twenty_certificates_never_overlaps_and_sees_them_all() {
    let site = Site::new();
    site.write("reload.sh", "mkdir running || touch overlapped; ls site*/tls.crt | wc -l >>runs; sleep 0.3; rmdir running");
    twenty_with(
        &site,
        "preflight: [{exec: {command: echo >>checks}}], reload: [{exec: {command: sh reload.sh}}]",
    );
    site.once().ok();
    let runs = site.read("runs");
    // On a busy disk they are not all stored together.
    assert!(
        runs.lines().count() <= 5 && runs.ends_with("20\n"),
        "{runs}"
    );
    assert!((1..=5).contains(&site.read("checks").len()) && !site.path("overlapped").exists());
}

#[test]
fn a_shared_command_that_fails_is_a_fault_of_each() {
    let site = Site::new();
    twenty_with(&site, "reload: [{exec: {command: 'false'}}]");
    site.once().exits(1);
    assert_eq!(
        site.certwheel("status --quiet")
            .stderr
            .matches("is failing")
            .count(),
        20
    );
}

#[test]
fn a_command_that_reads_its_variables_runs_for_each_in_turn() {
    for command in ["echo $CERTWHEEL_NAME >>names", "sh inner.sh", "sh outer.sh"] {
        let site = Site::new();
        site.write(
            "inner.sh",
            "mkdir running && echo $CERTWHEEL_NAME >>names && sleep 0.02 && rmdir running",
        );
        site.write("outer.sh", "sh ./inner.sh");
        twenty_with(
            &site,
            &format!("reload: [{{exec: {{command: '{command}'}}}}]"),
        );
        site.once().ok();
        site.sh("test $(sort -u names | wc -l) = 20").ok();
    }
}

#[test]
fn a_reload_is_known_by_what_it_is() {
    let site = Site::new();
    let [first, second, third] = [
        "echo >>first",
        "test -e mended && echo >>second",
        "echo >>third",
    ]
    .map(|command| format!("{{exec: {{command: '{command}'}}}}"));
    let with = |reloads: &[&str]| {
        site.config(&[
            "names: [localhost]",
            "store: [{files: {dir: tls}}]",
            &format!("reload: [{}]", reloads.join(", ")),
        ]);
        site.once()
    };
    let runs = || ["first", "second", "third"].map(|name| site.read(name).len());
    with(&[&first, &second]).exits(1);
    with(&[&second, &first]).exits(1);
    site.write("mended", "");
    with(&[&second, &first]).ok();
    assert_eq!(runs(), [1, 1, 0]);
    with(&[&third, &first, &second]).ok();
    assert_eq!(runs(), [1, 1, 1]);
}

#[test]
fn a_daemon_that_a_command_or_a_hook_starts_can_write_after_certwheel_has_ended() {
    for flag in ["--exec 'sh daemon.sh &'", "--hooks hooks"] {
        let site = Site::new();
        site.write("hooks/post-bootstrap", "sh daemon.sh &");
        site.write("daemon.sh", "until test -e go || test ! -e daemon.sh; do sleep 0.05; done; seq 100000 && echo >&2 && touch wrote");
        site.certwheel(&format!("run localhost --once {flag}")).ok();
        site.write("go", "");
        wait_for("its output", || site.path("wrote").exists());
    }
}

#[test]
fn the_command_of_run_hears_only_of_the_certificates_that_it_uses() {
    let site = Site::new();
    site.write(
        "certwheel.yaml",
        "version: 1
certificates:
  app: {names: [app.test], store: [{files: {dir: app}}]}
  also: {names: [also.test], store: [{files: {dir: also}}]}
  web: {names: [web.test], store: [{files: {dir: web}}], reload: [{exec: {command: echo >>reloads}}]}
  slow: {names: [slow.test], hooks: hooks, store: [{files: {dir: slow}}], reload: [{exec: {command: ':'}}]}
  late: {source: {files: {cert: no.crt, key: no.key}}, reload: [{exec: {command: 'true'}}]}",
    );
    site.write(
        "app.sh",
        "test -e slow/tls.crt || echo >missed; echo >>starts; until test -e quit; do sleep 0.05; done; exit 3",
    );
    site.write(
        "hooks/pre-bootstrap",
        "until test -s reloads; do sleep 0.5; done",
    );
    let mut daemon = site.daemon("--config certwheel.yaml -- sh app.sh");
    let counts = || ["starts", "reloads"].map(|name| site.read(name).len());
    wait_for("the start, and web's first reload", || counts() == [1, 1]);
    site.certwheel("renew web --wait").ok();
    assert_eq!(counts(), [1, 2]);
    site.certwheel("renew also --wait").ok();
    wait_for("the restart", || counts() == [2, 2]);
    assert!(site.path("slow/tls.crt").exists() && site.read("missed").is_empty());
    site.write("quit", "");
    assert_eq!(daemon.wait().code(), Some(3));
    assert_eq!(daemon.count("`sh` exited with status 3"), 1);
}

#[test]
fn a_config_that_hangs_as_it_is_read_again_blocks_nothing() {
    let site = Site::new();
    site.config(&["names: [localhost]", "store: [{files: {dir: tls}}]"]);
    let mut daemon = site.daemon("--config certwheel.yaml");
    site.sh("mv certwheel.yaml good.yaml && mkfifo certwheel.yaml")
        .ok();
    daemon.signal(Signal::HUP);
    // It opens the pipe only once certwheel reads, and then writes nothing.
    let writer = site.start("sh -c 'exec 3>certwheel.yaml; echo open; exec sleep 1000'");
    writer.wait_for_log("open");
    site.certwheel("renew --wait").ok();
    site.sh("mv good.yaml certwheel.yaml").ok();
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("read the config again");
    assert!(daemon.stop().success());
}
