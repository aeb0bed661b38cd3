//! A folder of scripts with fixed names. It is read at each use, since it may be a live volume.

use std::path::PathBuf;

use certwheel_core::Problem;
use rustix::fs::Access;

use super::command::Program;
use super::files::{self, problem, shown};

const MAX_SCRIPT: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Hooks(pub PathBuf);

#[derive(Clone, Copy)]
pub enum Moment {
    Before,
    Instead,
    After,
}

pub struct Script {
    pub name: String,
    pub program: Program,
}

impl Hooks {
    pub fn has(&self, moment: Moment, is_bootstrap: bool) -> bool {
        self.path(moment, is_bootstrap).is_some()
    }

    pub async fn script(
        &self,
        moment: Moment,
        is_bootstrap: bool,
    ) -> Result<Option<Script>, Problem> {
        files::read_apart(&self.0, move |folder| {
            Self(folder.into()).read(moment, is_bootstrap)
        })
        .await
    }

    fn read(&self, moment: Moment, is_bootstrap: bool) -> Result<Option<Script>, Problem> {
        let Some(path) = self.path(moment, is_bootstrap) else {
            return Ok(None);
        };
        let bytes = files::read(&path, MAX_SCRIPT)
            .map_err(|error| problem("read the hook", &path, &error))?;
        let text = certwheel_core::text::decode(&bytes);
        let location: String = path.to_string_lossy().into_owned();
        let is_binary = bytes.starts_with(b"\x7fELF");
        if !is_binary && !bytes.starts_with(b"#!") {
            certwheel_core::text::refuse_nul(&text).map_err(|problem| problem.at(shown(&path)))?;
        }
        let first_line = text
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("#!"))
            .map(str::trim);
        let mut words: Vec<String> = first_line
            .unwrap_or("/bin/sh")
            .splitn(2, ' ')
            .map(|word| word.trim().to_owned())
            .collect();
        if is_binary
            || (text.as_bytes() == bytes
                && first_line.is_some()
                && rustix::fs::access(&path, Access::EXEC_OK).is_ok())
        {
            words = vec![location];
        } else if text.as_bytes() != bytes
            && bytes.len() <= MAX_SCRIPT
            && words.iter().any(|word| word.ends_with("sh"))
        {
            // A shell takes a byte-order mark or a carriage return for part of a word.
            words.extend(["-c".into(), text, location]);
        } else {
            // Files in a ConfigMap volume are not executable by default.
            words.push(location);
        }
        Ok(Some(Script {
            name: shown(&path),
            program: Program::Direct(words),
        }))
    }

    fn path(&self, moment: Moment, is_bootstrap: bool) -> Option<PathBuf> {
        let prefix = match moment {
            Moment::Before => "pre-",
            Moment::Instead => "",
            Moment::After => "post-",
        };
        let name = format!(
            "{prefix}{}",
            if is_bootstrap { "bootstrap" } else { "renew" }
        );
        let alias = (name == "post-renew").then(|| "renewal.sh".to_owned());
        [format!("{name}.sh"), name]
            .into_iter()
            .rev()
            .chain(alias)
            .map(|name| self.0.join(name))
            .find(|path| path.exists())
    }
}
