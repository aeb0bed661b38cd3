//! The values of single annotations.

use std::path::{Component, Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::text::{one_of, quote};
use hyper::Method;

use super::folders;
use crate::cluster::parse_name;
use crate::net::http::parse_url;
use crate::os::command::Program;
use crate::os::users::Owner;
use crate::reload::http::Http;

const MAX_PORTS: usize = 16;

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|word| !word.is_empty())
}

pub(super) fn parse_switch(text: &str) -> Result<bool, Problem> {
    one_of(text, &[("true", true), ("false", false)])
}

pub(super) fn parse_ports(text: &str) -> Result<Vec<u16>, Problem> {
    if !(1..=MAX_PORTS).contains(&words(text).count()) {
        return Err(Problem::new(
            format!("it lists no port, or more than {MAX_PORTS}"),
            "give the container's ports as numbers, with commas between them",
        ));
    }
    words(text).map(parse_port).collect()
}

fn parse_port(text: &str) -> Result<u16, Problem> {
    let refusal = || {
        Problem::new(
            format!("{} is not a port", quote(text)),
            "give the container's port as a number",
        )
    };
    text.parse()
        .ok()
        .filter(|port| *port > 0)
        .ok_or_else(refusal)
}

/// A name would be looked up in the controller's own files.
pub(super) fn parse_owner(text: &str) -> Result<Owner, Problem> {
    let is_numeric = text
        .split(':')
        .all(|id| id.is_empty() || id.parse::<i32>().is_ok_and(|id| id >= 0));
    if is_numeric {
        text.parse()
    } else {
        Err(Problem::new(
            format!("{} is not numeric", quote(text)),
            "write UID or UID:GID",
        ))
    }
}

pub(super) fn parse_absolute(text: &str) -> Result<PathBuf, Problem> {
    let path = Path::new(text);
    if path.is_absolute()
        && path.file_name().is_some()
        && path.components().all(|part| part != Component::ParentDir)
    {
        return Ok(path.components().collect());
    }
    Err(Problem::new(
        format!("{} is not a plain absolute path", quote(text)),
        "start it with /, and leave out ..",
    ))
}

pub(super) fn parse_mount_path(text: &str) -> Result<PathBuf, Problem> {
    let taken = || {
        Problem::new(
            format!("{} is the sidecar's own", folders::ALL),
            "choose another path",
        )
    };
    Some(parse_absolute(text)?)
        .filter(|path| !path.starts_with(folders::ALL))
        .ok_or_else(taken)
}

/// `NAME` or `NAME/KEY`.
pub(super) fn parse_secret_key(text: &str) -> Result<(String, String), Problem> {
    let (name, key) = text.split_once('/').unwrap_or((text, "password"));
    Ok((parse_name(name)?, key.into()))
}

/// A JSON list runs with no shell.
pub(super) fn parse_command(text: &str) -> Result<Program, Problem> {
    if !text
        .strip_prefix('[')
        .is_some_and(|rest| rest.trim_start().starts_with(['"', ']']))
    {
        return Ok(Program::Shell(text.into()));
    }
    let words = serde_json::from_str::<Vec<String>>(text)
        .ok()
        .filter(|words| !words.is_empty());
    words.map(Program::Direct).ok_or_else(|| {
        Problem::new(
            "it is no JSON list of words",
            r#"write it like ["nginx", "-s", "reload"]"#,
        )
    })
}

/// `URL` or `METHOD URL`.
pub(super) fn parse_call(text: &str) -> Result<Http, Problem> {
    let (method, url) = text
        .split_once(' ')
        .unwrap_or((Method::POST.as_str(), text));
    let url = parse_url(url)?;
    Ok(Http {
        method: one_of(
            method,
            &Http::METHODS.map(|method| (method.as_str(), method)),
        )?
        .clone(),
        url,
        timeout: Http::TIMEOUT,
    })
}
