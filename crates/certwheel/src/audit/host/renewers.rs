//! What renews a file, as far as this machine's schedules and the file's place tell.

use std::path::{Path, PathBuf};

use certwheel_core::text::decode;

use crate::os::files::{self, names_in, shown};

/// Files, and folders of them.
const SCHEDULES: [&str; 11] = [
    "/etc/crontab",
    "/etc/cron.d",
    "/etc/cron.hourly",
    "/etc/cron.daily",
    "/etc/cron.weekly",
    "/etc/cron.monthly",
    "/var/spool/cron",
    "/var/spool/cron/crontabs",
    "/etc/systemd/system/timers.target.wants",
    "/etc/letsencrypt/renewal-hooks/deploy",
    "/var/lib/certmonger/requests",
];
/// A folder in a file's path, and the tool that has such a one.
const TOOLS: [(&str, &str); 5] = [
    ("letsencrypt", "certbot"),
    (".acme.sh", "acme.sh"),
    (".lego", "lego"),
    ("lego", "lego"),
    ("dehydrated", "dehydrated"),
];
const MAX_BYTES: usize = 1 << 20;

/// Each schedule, with its text.
pub struct Renewers(Vec<(PathBuf, String)>);

impl Renewers {
    pub fn read() -> Self {
        let mut paths: Vec<PathBuf> = Vec::new();
        for place in SCHEDULES.map(Path::new) {
            let names: Vec<String> = names_in(place).unwrap_or_default();
            paths.extend(names.iter().map(|name| place.join(name)));
            paths.push(place.into());
        }
        let read = |path: PathBuf| {
            let text: String = decode(&files::read(&path, MAX_BYTES).ok()?);
            let lines = text
                .lines()
                .filter(|line| !line.trim_start().starts_with('#'));
            Some((path, lines.collect::<Vec<&str>>().join("\n")))
        };
        Self(paths.into_iter().filter_map(read).collect())
    }

    /// A tool, or a schedule that names the file.
    pub fn of(&self, file: &Path) -> Option<String> {
        let real: PathBuf = file.canonicalize().unwrap_or_else(|_| file.into());
        if real.with_file_name(crate::store::files::STAMP).exists() {
            return Some("certwheel".into());
        }
        let is_scheduled = |tool: &str| {
            self.0
                .iter()
                .any(|(path, text)| text.contains(tool) || shown(path).contains(tool))
        };
        let is_its = |(folder, tool): &&(&str, &str)| {
            real.iter().any(|part| part == *folder) && is_scheduled(tool)
        };
        if let Some((_, tool)) = TOOLS.iter().find(is_its) {
            return Some((*tool).into());
        }
        let naming = self
            .0
            .iter()
            .find(|(_, text)| text.contains(&*file.to_string_lossy()));
        naming.map(|(path, _)| shown(path))
    }
}
