//! A process that listens: its name, the files that it reads, and how it is reloaded.

use std::collections::BTreeSet;
use std::path::PathBuf;

use certwheel_core::text::printable;
use serde_json::{Value, json};

use super::disk::Disk;
use super::file::File;
use super::named_files::{self, Named};
use crate::os::files::read_word;
use crate::os::processes::Process;

struct Known {
    name: &'static str,
    /// The signal on which it reads its certificates again.
    signal: &'static str,
    /// What it reads when its command line names no config.
    files: &'static [&'static str],
    /// What it reads from its working folder, whatever its config is.
    fixed_files: &'static [&'static str],
    /// With no master, the signal would end it.
    needs_master: bool,
    may_add_issuers: bool,
}

const KNOWN: [Known; 7] = [
    Known {
        may_add_issuers: false,
        ..known(
            "nginx",
            "HUP",
            &["/etc/nginx/nginx.conf", "/usr/local/nginx/conf/nginx.conf"],
        )
    },
    Known {
        needs_master: true,
        ..known("haproxy", "USR2", &[])
    },
    Known {
        fixed_files: &[
            "postgresql.auto.conf",
            "server.crt",
            "server.key",
            "postmaster.pid",
        ],
        ..known("postgres", "HUP", &["postgresql.conf"])
    },
    known("apache2", "USR1", &["/etc/apache2/apache2.conf"]),
    known("httpd", "USR1", &["/etc/httpd/conf/httpd.conf"]),
    known("dovecot", "HUP", &["/etc/dovecot/dovecot.conf"]),
    known("mosquitto", "HUP", &[]),
];

const fn known(name: &'static str, signal: &'static str, files: &'static [&'static str]) -> Known {
    Known {
        name,
        signal,
        files,
        fixed_files: &[],
        needs_master: false,
        may_add_issuers: true,
    }
}

/// How it reads a certificate's file.
pub struct Habits {
    pub needs_pem: bool,
    /// From a second file, as Apache does.
    pub may_add_issuers: bool,
}

pub struct Program {
    pub name: String,
    /// Of its master.
    pub pid: i32,
    /// Indexes of the certificates and keys that its command line and settings name.
    files: Vec<usize>,
    /// Words in its settings that may be the names of hosts.
    pub hosts: BTreeSet<String>,
    /// As a config has it. `None` if certwheel does not know how.
    pub reload: Option<Value>,
    pub habits: Habits,
}

impl Program {
    pub fn read(leader: &Process, disk: &mut Disk) -> Self {
        let name: String = leader.name();
        let known: Option<&Known> = KNOWN.iter().find(|it| it.name == name);
        let mut words: Vec<String> = leader.command_words();
        let lacks_master: bool =
            known.is_some_and(|it| it.needs_master) && !leader.has_namesake_child();
        if let Some(known) = known {
            words.extend(known.fixed_files.iter().map(ToString::to_string));
        }
        // In a container its paths mean other files.
        let named: Named = match leader.working_folder() {
            Some(folder) => named_files::find(&words, known.map_or(&[], |it| it.files), &folder),
            None => Named::default(),
        };
        for word in &named.missing {
            disk.note_missing(word, &printable(&name));
        }
        Self {
            reload: known
                .filter(|_| !lacks_master)
                .map(|it| reload(it, leader, &named.files)),
            habits: Habits {
                needs_pem: known.is_some(),
                may_add_issuers: known.is_none_or(|it| it.may_add_issuers),
            },
            name: printable(&name),
            pid: leader.pid.as_raw_pid(),
            files: disk.add_named(&named.files),
            hosts: named.hosts,
        }
    }

    pub fn files<'a>(&self, disk: &'a Disk) -> Vec<&'a File> {
        self.files.iter().map(|index| &disk.files[*index]).collect()
    }
}

fn reload(known: &Known, leader: &Process, named: &[PathBuf]) -> Value {
    if let Some(unit) = leader.service().filter(|unit| unit.starts_with(known.name)) {
        return json!({"exec": {"command": ["systemctl", "reload", unit]}});
    }
    let pid: String = leader.pid.as_raw_pid().to_string();
    let has_pid = |path: &&PathBuf| {
        path.extension().is_some_and(|ending| ending == "pid")
            && read_word(path).is_ok_and(|text| text.lines().next() == Some(&pid))
    };
    match named.iter().find(has_pid) {
        Some(path) => {
            json!({"signal": {"pidFile": path.to_string_lossy(), "signal": known.signal}})
        }
        None => json!({"signal": {"process": known.name, "signal": known.signal}}),
    }
}
