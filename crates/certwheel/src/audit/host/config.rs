//! A config that follows the files that are served, reloads their servers, and proves each reload.

use std::collections::BTreeMap;
use std::path::Path;

use certwheel_core::spec::Hello;
use serde_json::{Value, json};

use super::chains::Anchor;
use super::file::File;
use super::judge::Service;
use crate::audit::cure::{add_opening, yaml};
use crate::os::files::shown;

const ABOUT: &str = "It follows the files that are there, and reloads and checks their servers after each change.\n\
                     Whatever writes those files goes on doing so. To have certwheel renew one, give it another source.\n\
                     Add a `preflight`, such as `nginx -t`, so that no server is reloaded with files that it would refuse.";

/// `None` if no listener serves a file whose key was found.
pub fn render(services: &[Service<'_>]) -> Option<String> {
    let mut by_file: BTreeMap<&Path, Vec<&Service<'_>>> = BTreeMap::new();
    let mut notes: Vec<String> = ABOUT.lines().map(String::from).collect();
    for service in services {
        let Some(file) = service.file else { continue };
        // certwheel begins with a reload.
        let obstacle: Option<&str> = service
            .setback
            .as_deref()
            .or(service.key.is_none().then_some("its key was not found"));
        match obstacle.map(|cause| format!("{} is left out: {cause}.", shown(&file.path))) {
            Some(note) if notes.contains(&note) => {}
            Some(note) => notes.push(note),
            None => by_file.entry(&file.path).or_default().push(service),
        }
    }
    let mut certificates = serde_json::Map::new();
    let mut uses: BTreeMap<String, usize> = BTreeMap::new();
    for users in by_file.values() {
        let name: String = next_name(users[0], &mut uses);
        for user in users {
            let note: Option<String> = match user.program {
                Some(program) if program.reload.is_some() => None,
                Some(program) => Some(format!("Add a `reload` for {} to {name}.", program.name)),
                None => Some(format!(
                    "Add a `reload` for the server on {} to {name}.",
                    user.listener.address
                )),
            };
            notes.extend(note.filter(|note| !notes.contains(note)));
        }
        if matches!(users[0].anchor, Anchor::Missing) {
            notes.push(format!(
                "Give the source of {name} its root as `ca`, in a file of roots alone. None was found here."
            ));
        }
        certificates.insert(name, certificate(users));
    }
    let whole: Value = json!({"certificates": certificates});
    (!by_file.is_empty()).then(|| {
        yaml(&whole, &notes.join("\n")).replacen(
            "\ncertificates:",
            "\nversion: 1\ncertificates:",
            1,
        )
    })
}

fn certificate(users: &[&Service<'_>]) -> Value {
    let path = |file: &File| Value::from(file.path.to_string_lossy());
    let mut files: Value = json!({"cert": users[0].file.map(path), "key": users[0].key.map(path)});
    if let Anchor::In(root) = users[0].anchor {
        files["ca"] = path(root);
    }
    let reloads = users.iter().filter_map(|it| it.program?.reload.clone());
    json!({
        "source": {"files": files},
        "reload": distinct(reloads),
        "verify": distinct(users.iter().map(|it| target(it))),
    })
}

fn target(service: &Service<'_>) -> Value {
    let hello: &Hello = &service.sight.hello;
    let mut target: Value = json!({"address": service.listener.address});
    if let Some(name) = &hello.server_name {
        target["serverName"] = name.as_str().into();
    }
    add_opening(&mut target, hello);
    target
}

fn distinct(values: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut all: Vec<Value> = Vec::new();
    for value in values {
        if !all.contains(&value) {
            all.push(value);
        }
    }
    all
}

/// `uses` counts the names that were made from each stem.
fn next_name(service: &Service<'_>, uses: &mut BTreeMap<String, usize>) -> String {
    let own: &str = service.program.map_or("", |program| &program.name);
    let mut stem: String = own.to_lowercase();
    stem.retain(|c| c.is_ascii_alphanumeric());
    // Else a numbered name could be that of a port.
    if stem.is_empty() || stem == "port" {
        stem = format!("port-{}", service.listener.address.port());
    }
    let count: &mut usize = uses.entry(stem.clone()).or_default();
    *count += 1;
    match *count {
        1 => stem,
        number => format!("{stem}-{number}"),
    }
}
