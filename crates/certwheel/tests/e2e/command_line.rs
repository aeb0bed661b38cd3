//! Flags, signals, logs, metrics and `status`.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Site, wait_for};

#[test]
fn a_bad_flag_gets_its_place_cause_and_fix_before_anything_is_written() {
    for (flags, error) in [
        ("", "<NAME>"),
        ("'a b'", "NAME: the name \"a b\" holds a space"),
        ("localhost:443", "has a port"),
        (
            "localhost --lifetime 1",
            "--lifetime: \"1\" has no unit\n  fix: ",
        ),
        (
            "localhost --key-type dsa",
            "--key-type: \"dsa\" is not a key type",
        ),
        (
            "localhost --signal HUPP --pid 1",
            "--signal: \"HUPP\" is not a signal",
        ),
        ("localhost --signal HUP", "nothing to go to"),
        ("localhost --pid 0", "--pid: \"0\" is not a process id"),
        (
            "localhost --verify 8443",
            "--verify: \"8443\" is not an address",
        ),
        ("localhost --out .", "which holds the CA's key"),
        ("localhost --out /dev/null", "a file is in its way"),
        ("localhost --hooks nowhere", "--hooks: "),
        ("localhost --metrics nonsense", "--metrics: cannot listen"),
        ("localhost --config a.yaml", "cannot be used with"),
        ("--config a.yaml", "cannot read a.yaml: it does not exist"),
    ] {
        let site = Site::new();
        site.certwheel(&format!("run {flags}")).exits(2).says(error);
        assert_eq!(site.sh("ls -A").stdout, "", "{flags}");
    }
}

#[test]
fn check_accepts_every_example_and_names_the_line_of_a_fault() {
    let site = Site::from_example("nginx");
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
    site.sh(&format!("for file in $(grep -rl '^certificates:' '{examples}' | grep -v postgresql); do certwheel check $file || exit; done")).ok().says("is valid");
    site.edit("certwheel.yaml", "names:", "dnsNames:");
    site.certwheel("check certwheel.yaml")
        .exits(2)
        .says("certwheel.yaml:5:5: web: unknown key \"dnsNames\"\n  fix: use `names`");
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly_even_in_a_hanging_reload() {
    for signal in [Signal::TERM, Signal::INT] {
        let site = Site::new();
        let mut daemon = site.daemon("localhost --exec 'touch began; sleep 1000'");
        wait_for("the reload", || site.path("began").exists());
        daemon.signal(signal);
        assert!(daemon.wait().success());
        site.certwheel("run localhost --exec true --once")
            .ok()
            .says("reloaded");
    }
}

#[test]
fn sighup_rereads_the_config_and_a_bad_one_changes_nothing() {
    let site = Site::new();
    let config = |names: &[&str]| {
        let entries: String = names
            .iter()
            .map(|name| {
                format!("  {name}: {{names: [{name}.test], store: [{{files: {{dir: {name}}}}}]}}\n")
            })
            .collect();
        site.write(
            "certwheel.yaml",
            format!("version: 1\ncertificates:\n{entries}"),
        );
    };
    let names = || {
        site.certwheel("status --json").json()["certificates"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["name"].to_string())
            .collect::<String>()
    };
    config(&["a", "b"]);
    let daemon = site.daemon("--config certwheel.yaml");
    wait_for("both", || daemon.count("is valid until") == 2);
    let first = site.whole_set("a");

    site.edit("certwheel.yaml", "b.test", "b test");
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("the config stays as it was: certwheel.yaml:4:");
    site.certwheel("renew b --wait").ok();

    config(&["a", "c"]);
    site.certwheel("status --config certwheel.yaml")
        .exits(1)
        .says("missing");
    daemon.signal(Signal::HUP);
    wait_for("the new set", || names() == r#""a""c""#);
    site.wait_until_well();
    assert_eq!(site.whole_set("a"), first);
    site.certwheel("renew b")
        .exits(2)
        .says("choose from \"a\", \"c\"");
}

#[test]
fn metrics_and_probes_tell_the_state_of_nginx() {
    let (site, port) = (Site::from_example("nginx"), crate::support::free_port());
    site.write("hooks/pre-bootstrap", "test -e go");
    site.edit("certwheel.yaml", "  web:", "  'w\"b':\n    hooks: hooks");
    let daemon = site.start(&format!(
        "certwheel run --config certwheel.yaml --metrics 127.0.0.1:{port}"
    ));
    let get = |path: &str| {
        site.sh(&format!(
            "curl -sw '%{{http_code}}' 127.0.0.1:{port}/{path}"
        ))
        .stdout
    };
    daemon.wait_for_log("pre-bootstrap` exited");
    assert!(get("healthz").ends_with("200") && get("readyz").ends_with("503"));

    site.write("go", "");
    wait_for("readiness", || get("readyz").ends_with("200"));
    let _nginx = site.nginx();
    site.wait_until_well();
    site.certwheel("renew --wait").ok();
    let (end, ca_end) = (
        site.leaf().unwrap().not_after().as_second(),
        site.certificates("tls/ca.crt")[0].not_after().as_second(),
    );
    let ca = site.path("state").display().to_string();
    for line in [
        format!(r#"certificate_not_after_timestamp_seconds{{name="w\"b"}} {end}"#),
        format!(r#"certificate_served_not_after_timestamp_seconds{{name="w\"b"}} {end}"#),
        r#"certificate_renewal_timestamp_seconds{name="w\"b"} "#.into(),
        r#"certificate_proof{name="w\"b",proof="verified"} 1"#.into(),
        r#"certificate_proof{name="w\"b",proof="assumed"} 0"#.into(),
        r#"rotations_total{name="w\"b"} 1"#.into(),
        r#"failures_total{name="w\"b",stage="store"} 0"#.into(),
        format!(r#"ca_not_after_timestamp_seconds{{name="{ca}"}} {ca_end}"#),
        format!(r#"ca_stage{{name="{ca}",stage="Steady"}} 1"#),
        format!(r#"ca_blockers{{name="{ca}"}} 0"#),
    ] {
        wait_for(&line, || {
            get("metrics").contains(&format!("\ncertwheel_{line}"))
        });
    }
    assert!(!get("metrics").contains(r#"stage="source"} 0"#));
}

#[test]
fn the_json_log_has_one_object_a_line() {
    let site = Site::new();
    let log = site
        .certwheel("run localhost --exec false --once --log-format json")
        .exits(1)
        .stderr;
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        lines
            .iter()
            .map(|line| line["event"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["ca-created", "stored", "issued", "failed", "unfinished"]
    );
    assert!(
        lines[3]["stage"] == "reload"
            && lines[3]["name"] == "localhost"
            && lines[3]["level"] == "WARN"
            && lines[3]["fix"].is_string()
    );
}

#[test]
fn status_is_aligned_and_has_colour_only_on_a_terminal() {
    let site = Site::new();
    site.certwheel("status")
        .exits(1)
        .says("there are no certificates");
    site.sh("certwheel run a.test --out a --once && certwheel run a-much-longer-name.test --out b --once").ok();
    let table = site
        .certwheel("status")
        .ok()
        .says("██████████ 23h59m")
        .stdout;
    let column = |line: &str, text: &str| line[..line.find(text).unwrap()].chars().count();
    let lines: Vec<&str> = table.lines().collect();
    assert!(
        lines[1..3]
            .iter()
            .all(|line| column(line, "assumed") == column(lines[0], "PROOF"))
            && !table.contains('\x1b'),
        "{table}"
    );
    site.sh("TERM=xterm NO_COLOR= script -qec 'certwheel status' /dev/null")
        .ok()
        .says("\x1b[32mok");
    assert!(
        !site
            .sh("TERM=xterm NO_COLOR=1 script -qec 'certwheel status' /dev/null")
            .ok()
            .has("\x1b")
    );
    assert_eq!(site.sh("certwheel status | true").stderr, "");
}

#[test]
fn completions_are_valid_shell() {
    Site::new().sh("certwheel completions bash >script && bash -n script && grep -e --pid-file script && certwheel completions zsh").ok();
}
