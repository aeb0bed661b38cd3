//! What programs may be written against. The audit's JSON is pinned in `cluster/audit.rs`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Site, assert_pinned, free_port, project, shape, wait_for};

/// Without the tests that are in them.
fn sources(path: &Path) -> Vec<String> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|name| name == "tests") => Vec::new(),
        Ok(entries) => entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![
            fs::read_to_string(path)
                .unwrap()
                .split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .into(),
        ],
    }
}

/// The word that follows each `prefix`.
fn words_after(texts: &[String], prefix: &str) -> Vec<String> {
    let word = |rest: &str| {
        rest.chars()
            .take_while(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
            .collect()
    };
    texts
        .iter()
        .flat_map(|text| text.split(prefix).skip(1).map(word))
        .filter(|word: &String| !word.is_empty())
        .collect()
}

fn flags(site: &Site, command: &str) -> Vec<String> {
    let (help, mut found) = (
        site.sh(&format!("{command} -h")).ok().stdout,
        vec![command.to_owned()],
    );
    let mut section = "";
    for line in help.replace("\n          ", "  ").lines() {
        let term = line.trim().split("  ").next().unwrap();
        match section {
            _ if line.ends_with(':') && !line.starts_with(' ') => {
                // The commands of `certwheel` itself stand under a heading for each job.
                let is_job = command == "certwheel" && line != "Options:";
                section = if line == "Commands:" || is_job {
                    "commands"
                } else {
                    "flags"
                }
            }
            // An example, or the closing remark.
            _ if ["$ ", "certwheel ", "`"]
                .iter()
                .any(|it| term.starts_with(it)) => {}
            "commands" if !["", "help", "webhook-cert-manager"].contains(&term) => {
                found.extend(flags(site, &format!("{command} {term}")))
            }
            "flags" if !term.is_empty() => {
                let notes = line
                    .split('[')
                    .skip(1)
                    .filter(|note| note.starts_with("default: ") || note.starts_with("possible "));
                found.push(notes.fold(format!("{command} {term}"), |all, note| {
                    format!("{all} [{}", note.trim_end())
                }));
            }
            _ => {}
        }
    }
    found
}

#[test]
fn commands_and_flags() {
    let site = Site::new();
    let consul = words_after(&[site.certwheel("webhook-cert-manager -h").stdout], "  -");
    let mut flags = flags(&site, "certwheel");
    // One folder is still among what it takes, as the tests of certbot's import show.
    if flags
        .iter()
        .any(|it| it.starts_with("certwheel import [FILE]..."))
    {
        flags.push("certwheel import <FOLDER>".into());
    }
    assert_pinned(
        "flags",
        flags.into_iter().chain(
            consul
                .iter()
                .map(|flag| format!("certwheel webhook-cert-manager -{flag}")),
        ),
    );
}

/// An unknown key makes `check` list the known ones, and an unknown word the known words.
fn config_keys(site: &Site, path: &[&str]) -> Vec<String> {
    let choices = |probe: Value, cause: &str| -> Vec<String> {
        let mut entry = json!({"names": ["a.test"], "store": {"files": {"dir": "tls"}}});
        let with_needs = |inner: Value, depth: usize| {
            let mut needs = match path[..depth] {
                ["verify"] if ["service", "pods", "exec"].contains(&path[depth]) => json!({}),
                ["verify"] => json!({"address": "a.test:1"}),
                ["events"] => json!({"object": {"kind": "Deployment", "name": "a"}}),
                ["store", "files"] => json!({"dir": "tls"}),
                [_, "secret" | "configMap" | "caBundle" | "restart"] => json!({"name": "a"}),
                ["source", "etcd"] => json!({"endpoints": ["http://a"], "cert": "a", "key": "b"}),
                _ => json!({}),
            };
            needs[path[depth]] = inner;
            needs
        };
        let nested = (0..path.len()).rev().fold(probe, with_needs);
        if path.starts_with(&["source", "csr"]) && path.len() > 2 {
            entry["store"] = json!({"kubeconfig": {"path": "a"}});
        } else if path.starts_with(&["store", "kubeconfig"]) {
            entry["source"] = json!({"csr": {}});
        }
        entry
            .as_object_mut()
            .unwrap()
            .extend(nested.as_object().cloned().unwrap_or_default());
        site.write(
            "probe.yaml",
            json!({"version": 1, "certificates": {"a": entry}}).to_string(),
        );
        let faults = site.certwheel("check probe.yaml").stderr;
        let listed = faults
            .split(cause)
            .nth(1)
            .and_then(|rest| rest.lines().nth(1)?.split_once("use one of: "));
        listed
            .into_iter()
            .flat_map(|(_, list)| list.split(", "))
            .map(Into::into)
            .collect()
    };
    let (name, keys) = (
        path.join("."),
        choices(json!({"zzzzzzzz": 1}), "unknown key \"zzzzzzzz\""),
    );
    if keys.is_empty() {
        let words = choices("zzzzzzzz".into(), "\"zzzzzzzz\" is not")
            .into_iter()
            .map(|word| format!("{name}: {word}"));
        return words.chain([name.clone()]).collect();
    }
    keys.iter()
        .flat_map(|key| config_keys(site, &[path, &[key]].concat()))
        .collect()
}

#[test]
fn config_keys_and_their_words() {
    assert_pinned("config", config_keys(&Site::new(), &[]));
}

fn schema_paths(path: &str, schema: &Value) -> Vec<String> {
    let each = |key: &str| schema[key].as_array().cloned().unwrap_or_default();
    let mut found: Vec<String> = vec![format!(
        "{path}: {}",
        schema["type"].to_string().replace('"', "")
    )];
    found.extend(each("enum").iter().map(|word| format!("{path} = {word}")));
    found.extend(
        each("required")
            .iter()
            .map(|key| format!("{path} requires {key}")),
    );
    found.extend(
        schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .flat_map(|(key, inner)| schema_paths(&format!("{path}.{key}"), inner)),
    );
    found.extend(
        schema
            .get("items")
            .into_iter()
            .flat_map(|inner| schema_paths(&format!("{path}[]"), inner)),
    );
    found
}

#[test]
fn custom_resources_and_the_chart() {
    let read = |name: &str| fs::read_to_string(project("charts/certwheel").join(name)).unwrap();
    let fields = |name: &str| {
        let spec =
            serde_saphyr::from_str::<Value>(&read(&format!("crds/{name}.yaml"))).unwrap()["spec"]
                .take();
        let version = &spec["versions"][0];
        schema_paths(
            &format!(
                "{} {}",
                version["name"].as_str().unwrap(),
                spec["names"]["kind"].as_str().unwrap()
            ),
            &version["schema"]["openAPIV3Schema"],
        )
    };
    assert_pinned(
        "resources",
        ["authorities", "hosts", "rotatingcertificates"]
            .into_iter()
            .flat_map(fields),
    );
    let alerts = words_after(&[read("alerts.yaml")], "alert: ")
        .into_iter()
        .map(|name| format!("alert {name}"));
    assert_pinned(
        "chart",
        schema_paths(
            "values",
            &serde_json::from_str(&read("values.schema.json")).unwrap(),
        )
        .into_iter()
        .chain(alerts),
    );
}

/// No one run brings them all about, so these are read from the source.
#[test]
fn annotations_variables_events_and_reasons() {
    let (all, file) = (sources(&project("crates/certwheel/src")), |path: &str| {
        sources(&project("crates").join(path))
    });
    let labelled = |label: &str, words: Vec<String>| {
        words
            .iter()
            .map(|word| format!("{label}{word}"))
            .collect::<Vec<_>>()
    };
    let between = |path: &str, from: &str, to: &str| {
        [file(path)[0]
            .split(from)
            .nth(1)
            .unwrap()
            .split(to)
            .next()
            .unwrap()
            .to_owned()]
    };
    let reasons = ["controller/leader", "report/events.rs"]
        .iter()
        .flat_map(|path| file(&format!("certwheel/src/{path}")));
    let is_name = |word: &&str| {
        word.starts_with(char::is_uppercase)
            && word.chars().all(|c| c.is_ascii_alphabetic())
            && word.contains(char::is_lowercase)
    };
    let reasons = reasons.flat_map(|text| {
        text.split('"')
            .filter(is_name)
            .map(Into::into)
            .collect::<Vec<String>>()
    });
    let names = [
        labelled("key certwheel.dev/", words_after(&all, "\"certwheel.dev/")),
        labelled(
            "key certwheel.dev/",
            words_after(
                &between("certwheel/src/inject/settings.rs", "const KEYS", "];"),
                "\"",
            ),
        ),
        labelled(
            "key internal.certwheel.dev/",
            words_after(&all, "\"internal.certwheel.dev/"),
        ),
        labelled("variable CERTWHEEL_", words_after(&all, "\"CERTWHEEL_")),
        labelled(
            "CERTWHEEL_REASON ",
            words_after(
                &between("core/src/reason.rs", "fn code", "impl fmt"),
                "=> \"",
            ),
        ),
        labelled("log event ", words_after(&all, "event = \"")),
        labelled("condition or reason ", reasons.collect()),
    ];
    assert_pinned("names", names.concat());
}

/// A record whose id changed would be taken for another certificate's.
#[test]
fn record_ids() {
    let site = Site::new();
    let files = "{names: [a.test], store: [{files: {dir: /nonexistent/tls}}]}";
    let kubeconfig = "{source: {csr: {}}, store: [{kubeconfig: {path: /nonexistent/kubeconfig, context: robot}}]}";
    site.write(
        "certwheel.yaml",
        format!("version: 1\ncertificates: {{a: {files}, b: {kubeconfig}}}"),
    );
    let status = site
        .certwheel("status --json --config certwheel.yaml")
        .json();
    assert_pinned(
        "ids",
        status["certificates"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["id"].as_str().unwrap().into()),
    );
}

#[test]
fn json_and_metrics_beside_nginx() {
    let (site, port) = (Site::from_example("nginx"), free_port());
    site.config(&[
        "names: [localhost]",
        "source: {ca: {settle: 0s, lifetime: 20h}}",
        "store: [{files: {dir: tls}}]",
        "reload: [{signal: {pidFile: nginx.pid}}]",
        &format!("verify: [{{address: '{}'}}]", site.address()),
    ]);
    let mut daemon = site.daemon(&format!(
        "--config certwheel.yaml --log-format json --metrics 127.0.0.1:{port}"
    ));
    let mut seen: Vec<String> = Vec::new();
    let mut note = |command: &str, more: &str| {
        let mut output = site.certwheel(&format!("{command} {more} --json")).json();
        output
            .as_object_mut()
            .unwrap()
            .remove("causes")
            .inspect(|causes| {
                seen.push(format!(
                    "{command} .causes: {}",
                    if causes.is_object() { "map" } else { "?" }
                ))
            });
        seen.extend(shape(&format!("{command} "), &output));
    };
    site.certwheel("run other.test --out other --state other-state --once")
        .ok();
    note("status", "--state other-state");
    note("ca rotate", "--plan --state other-state");
    site.write("followed.yaml", "version: 1\ncertificates: {a: {source: {files: {cert: other/tls.crt, key: other/tls.key}}}}");
    site.certwheel("run --config followed.yaml --state followed --once")
        .ok();
    note("status", "--state followed");
    site.wait_for_status("state", "waiting");
    note("status", "");
    let _nginx = site.nginx();
    site.wait_for_status("proof", "verified");
    note("status", "");
    note("ca status", "");
    note("drill", "--ca");
    note("drill", "--timeout 1ms");
    note("inspect", "tls/tls.crt");
    note("inspect", "tls/tls.crt --server-name other.test");
    site.wait_until_well();

    let metrics = site
        .sh(&format!("curl -fsS 127.0.0.1:{port}/metrics"))
        .ok()
        .stdout;
    let series = |line: &str| {
        let (series, _value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let labels: Vec<&str> = labels
            .trim_end_matches('}')
            .split(',')
            .map(|label| {
                if label.starts_with("name=") {
                    "name"
                } else if label.starts_with("state=") {
                    "state"
                } else {
                    label
                }
            })
            .collect();
        format!("{name} {}", labels.join(" ")).trim_end().to_owned()
    };
    let is_type = |line: &&str| line.starts_with("# TYPE");
    assert_pinned(
        "metrics",
        metrics
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(series)
            .chain(metrics.lines().filter(is_type).map(Into::into)),
    );

    site.sh("mv nginx.pid elsewhere.pid && certwheel ca rotate")
        .ok();
    wait_for("the failed reload", || {
        daemon.count("\"failed\"") > 0 && daemon.count("ca-blocked") > 0
    });
    daemon.stop();
    note("status", "");
    note("ca status", "");
    note("ca rotate", "--plan");
    site.write("state/ca.json", "damaged");
    note("status", "");
    note("ca status", "");
    seen.extend(
        daemon
            .log()
            .lines()
            .flat_map(|line| shape("log ", &serde_json::from_str(line).unwrap())),
    );
    assert_pinned("json", seen);
}
