//! The two kinds of notifier.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::pki::Cert;
use hyper::{Method, Uri};

use super::Message;
use crate::net;
use crate::net::http::{Client, authority, basic_login, parse_url};
use crate::os::command;
use crate::os::files::{read_apart, read_word, shown};
use crate::settings::common::{self, Command};
use crate::settings::{Fields, Kind, Setting};

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);

pub const KINDS: &[&Kind<Notifier>] =
    &[&Kind::new("exec", read_exec), &Kind::new("http", read_http)];

pub enum Notifier {
    /// With the folder that it runs in.
    Exec(Command, PathBuf),
    Http(Address, Duration),
}

pub enum Address {
    Url(Uri),
    /// It is read for each message.
    InFile(PathBuf),
}

fn read_exec(setting: Setting<'_>) -> Option<Arc<Notifier>> {
    let command: Command = common::command(&setting.fields(&["command", "timeout"]))?;
    Some(Arc::new(Notifier::Exec(command, setting.folder().into())))
}

fn read_http(setting: Setting<'_>) -> Option<Arc<Notifier>> {
    let fields: Fields<'_> = setting.fields(&["url", "urlFile", "timeout"]);
    let timeout: Duration = common::timeout(&fields).unwrap_or(HTTP_TIMEOUT);
    let address: Address = match (fields.get("url"), fields.get("urlFile")) {
        (Some(_), Some(file)) => return file.refuse("`url` is given too", "keep one of them"),
        (None, Some(file)) if file.text()?.contains("://") => {
            return file.refuse(
                "it holds a URL, not a path",
                "put that in a file, or give it as `url`",
            );
        }
        (None, Some(file)) => Address::InFile(file.path()?),
        (_, None) => {
            let url: Setting<'_> = fields.require("url", "https://chat.example.test/hook")?;
            Address::Url(url.with(parse_url)?)
        }
    };
    Some(Arc::new(Notifier::Http(address, timeout)))
}

impl Notifier {
    /// The same for two that lead to the same place. It may hold a token.
    pub fn identity(&self) -> String {
        match self {
            Self::Exec(command, _) => command.program.identity(),
            Self::Http(Address::Url(url), _) => format!("url {url}"),
            Self::Http(Address::InFile(path), _) => format!("file {}", path.display()),
        }
    }

    /// For messages. A URL's path is left out, since that is where a token is.
    pub fn title(&self) -> String {
        match self {
            Self::Exec(command, _) => format!("`{}`", command.program.name()),
            Self::Http(Address::Url(url), _) => authority(url).into(),
            Self::Http(Address::InFile(path), _) => format!("the URL in {}", shown(path)),
        }
    }

    pub fn uses_this_machine(&self) -> bool {
        !matches!(self, Self::Http(Address::Url(_), _))
    }

    pub async fn send(&self, message: &Message) -> Result<(), Problem> {
        let body: String = serde_json::to_string(message).map_err(Problem::internal)?;
        match self {
            Self::Exec(command, folder) => run(command, folder, message, &body).await,
            Self::Http(Address::Url(url), timeout) => post(url, body, *timeout).await,
            Self::Http(Address::InFile(path), timeout) => {
                let text: String = read_apart(path, read_word).await.map_err(|it| {
                    it.with_fix(
                        "put the URL, and nothing else, in that file, where certwheel may read it",
                    )
                })?;
                let url: Uri = parse_url(&text).map_err(|problem| problem.at(shown(path)))?;
                post(&url, body, *timeout).await
            }
        }
    }
}

async fn run(
    settings: &Command,
    folder: &Path,
    message: &Message,
    body: &str,
) -> Result<(), Problem> {
    let name: String = settings.program.name();
    let line: String = format!("{body}\n");
    let mut command = settings.program.command();
    command
        .current_dir(folder)
        .env("CERTWHEEL_EVENT", message.event)
        .env("CERTWHEEL_MESSAGE", &message.text);
    command::run_with_input(command, line.as_bytes(), &name, settings.timeout).await
}

async fn post(url: &Uri, body: String, timeout: Duration) -> Result<(), Problem> {
    let call: String = format!("POST to {}", authority(url));
    let is_https: bool = url.scheme_str() == Some("https");
    let roots: Vec<Cert> = if is_https {
        net::system_roots().to_vec()
    } else {
        Vec::new()
    };
    let login: Option<String> = basic_login(url);
    let mut headers: Vec<(&str, &str)> = vec![("content-type", "application/json")];
    headers.extend(login.as_deref().map(|login| ("authorization", login)));
    let client = Client {
        roots: &roots,
        headers: &headers,
        ..Client::default()
    };
    match client.fetch(&Method::POST, url, body, timeout).await {
        Ok((head, _)) if head.status.is_success() => Ok(()),
        Ok((head, _)) => Err(Problem::new(
            format!("{call} was answered with {}", head.status),
            "check the URL; only 2xx counts, and redirects are not followed",
        )),
        Err(error) => Err(Problem::new(
            format!("{call} failed: {}", net::describe(&error)),
            "check the URL, and that it can be reached from here",
        )),
    }
}
