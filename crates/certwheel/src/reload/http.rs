//! Reload `http`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::pki::Cert;
use hyper::{Method, StatusCode, Uri};

use crate::engine::{Change, Reload};
use crate::net;
use crate::net::http::{Client, authority, basic_login, parse_url};
use crate::settings::common::timeout;
use crate::settings::{Environment, Fields, Kind, Needs, ReloadSettings, Setting, Sharing};

#[derive(Clone, Debug, PartialEq)]
pub struct Http {
    pub url: Uri,
    pub method: Method,
    pub timeout: Duration,
}

pub const KIND: Kind<dyn ReloadSettings> = Kind::new("http", read);

fn read(setting: Setting<'_>) -> Option<Arc<dyn ReloadSettings>> {
    let fields: Fields<'_> = setting.fields(&["url", "method", "timeout"]);
    let methods = Http::METHODS.map(|method| (method.as_str(), method));
    let method: Option<&Method> = fields.get("method").and_then(|it| it.one_of(&methods));
    Some(Arc::new(Http {
        method: method.unwrap_or(&Method::POST).clone(),
        timeout: timeout(&fields).unwrap_or(Http::TIMEOUT),
        url: fields
            .require("url", "http://127.0.0.1:9090/-/reload")?
            .with(parse_url)?,
    }))
}

impl ReloadSettings for Http {
    fn identity(&self) -> String {
        format!("http {} {}", self.method, self.url)
    }

    fn sharing(&self) -> Sharing {
        Sharing::Always
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Box<dyn Reload> {
        Box::new(Self::clone(&self))
    }
}

#[async_trait]
impl Reload for Http {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        // The path and query are left out too: webhook URLs carry their token there.
        let call = format!("{} to {}", self.method, authority(&self.url));
        let timed_out = |_| Err(io::Error::other("no answer in time"));
        match tokio::time::timeout(self.timeout, self.call(change.bundle))
            .await
            .unwrap_or_else(timed_out)
        {
            Ok(status) if status.is_success() => Ok(Reloaded::Done),
            Ok(status) => Err(Problem::new(
                format!("{call} was answered with {status}"),
                "check its URL and method; only 2xx counts, and redirects are not followed",
            )),
            Err(error) => {
                let problem = Problem::new(
                    format!("{call} failed: {}", net::describe(&error)),
                    "check that the application listens there",
                );
                if error.kind() == io::ErrorKind::ConnectionRefused {
                    Ok(Reloaded::Absent(problem))
                } else {
                    Err(problem)
                }
            }
        }
    }
}

impl Http {
    pub const TIMEOUT: Duration = Duration::from_secs(10);
    pub const METHODS: [&'static Method; 6] = [
        &Method::POST,
        &Method::GET,
        &Method::PUT,
        &Method::PATCH,
        &Method::DELETE,
        &Method::HEAD,
    ];

    async fn call(&self, bundle: &[Cert]) -> io::Result<StatusCode> {
        let roots: Vec<Cert> = if self.url.scheme_str() == Some("https") {
            [&net::system_roots(), bundle].concat()
        } else {
            Vec::new()
        };
        let login: Option<String> = basic_login(&self.url);
        let headers: Vec<(&str, &str)> = [("content-length", "0")]
            .into_iter()
            .chain(login.as_deref().map(|login| ("authorization", login)))
            .collect();
        let client = Client {
            roots: &roots,
            is_direct: true,
            headers: &headers,
            ..Client::default()
        };
        Ok(client
            .send(&self.method, &self.url, String::new())
            .await?
            .status())
    }
}
