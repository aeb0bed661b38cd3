//! Reaching one of etcd's endpoints.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Pair, pem};
use certwheel_core::redact::first_words;
use hyper::body::Bytes;
use hyper::http::response::Parts;
use hyper::{Method, Uri};
use reqwest::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

use super::Settings;
use crate::net::{self, http};
use crate::os::files::{read_apart, read_pem, read_word};

const TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Client {
    pub settings: Settings,
    /// The endpoint that answered last.
    current: AtomicUsize,
    /// Of API v3. To log in takes etcd a tenth of a second.
    pub token: Mutex<Option<String>>,
}

pub(super) struct Call<'a> {
    pub path: &'a str,
    /// With one it is a POST.
    pub body: Option<&'a Value>,
    pub authorization: Option<&'a str>,
}

pub(super) struct Answer {
    pub head: Parts,
    body: Bytes,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            current: 0.into(),
            token: Mutex::new(None),
        }
    }

    pub async fn login(&self) -> Result<Option<(&str, String)>, Problem> {
        let Some((user, path)) = &self.settings.login else {
            return Ok(None);
        };
        Ok(Some((user, read_apart(path, read_word).await?)))
    }

    /// Goes on to the next endpoint while one is away or has no leader.
    pub async fn fetch(&self, call: &Call<'_>) -> Result<Answer, Problem> {
        let (roots, identity) = self.tls().await?;
        let endpoints = &self.settings.endpoints;
        let headers = call.headers();
        let first: usize = self.current.load(Ordering::Relaxed);
        let mut causes: Vec<String> = Vec::new();
        let client: http::Client<'_> = direct(&roots, identity.as_ref(), &headers);
        for index in (0..endpoints.len()).map(|step| (first + step) % endpoints.len()) {
            let (method, url, body) = call.to(&endpoints[index])?;
            let cause = match client.fetch(&method, &url, body, TIMEOUT).await {
                Ok((head, _)) if head.status.is_server_error() => head.status.to_string(),
                Ok((head, body)) => {
                    self.current.store(index, Ordering::Relaxed);
                    return Ok(Answer { head, body });
                }
                Err(error) => net::describe(&error),
            };
            causes.push(format!("{} ({cause})", http::authority(&url)));
        }
        causes.sort();
        Err(Problem::new(
            format!("etcd cannot be reached at {}", causes.join(", ")),
            "check that it runs, and its `endpoints` and `tls`",
        ))
    }

    /// For a watch, whose body comes later.
    pub async fn open(&self, call: &Call<'_>) -> io::Result<Body> {
        let (roots, identity) = self.tls().await.map_err(io::Error::other)?;
        let headers = call.headers();
        let (method, url, body) = call
            .to(&self.settings.endpoints[self.current.load(Ordering::Relaxed)])
            .map_err(io::Error::other)?;
        let client: http::Client<'_> = direct(&roots, identity.as_ref(), &headers);
        let response = client.send(&method, &url, body).await?;
        if response.status().is_success() {
            Ok(response.into_body())
        } else {
            Err(io::Error::other("refused"))
        }
    }

    /// Read for each call, since these files may be rotated too.
    async fn tls(&self) -> Result<(Vec<Cert>, Option<Pair>), Problem> {
        let Settings {
            endpoints,
            ca,
            identity,
            ..
        } = &self.settings;
        let roots = match ca {
            Some(path) => read_apart(path, |path| read_pem(path, pem::certificates)).await?,
            None if endpoints
                .iter()
                .any(|url| url.scheme_str() == Some("https")) =>
            {
                net::system_roots().to_vec()
            }
            None => Vec::new(),
        };
        let Some((cert, key)) = identity else {
            return Ok((roots, None));
        };
        let chain = read_apart(cert, |path| read_pem(path, pem::certificates)).await?;
        let key = read_apart(key, |path| read_pem(path, pem::private_key)).await?;
        Ok((roots, Some(Pair::assemble(key, &chain)?)))
    }
}

impl Call<'_> {
    fn headers(&self) -> Vec<(&str, &str)> {
        self.authorization
            .map(|login| ("authorization", login))
            .into_iter()
            .collect()
    }

    fn to(&self, endpoint: &Uri) -> Result<(Method, Uri, String), Problem> {
        let url = format!(
            "{}://{}{}",
            endpoint.scheme_str().unwrap_or_default(),
            http::authority(endpoint),
            self.path
        );
        let (method, body) = self.body.map_or((Method::GET, String::new()), |body| {
            (Method::POST, body.to_string())
        });
        Ok((method, url.parse().map_err(Problem::internal)?, body))
    }
}

impl Answer {
    /// The default for a body of another shape, such as a proxy's error page.
    pub fn read<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn refusal(&self) -> Problem {
        #[derive(Default, Deserialize)]
        struct Failure {
            message: String,
        }

        let failure: Failure = self.read();
        let fix: &str = match self.head.status.as_u16() {
            404 => {
                "check `api`: v2 needs etcd's --enable-v2, and is gone from 3.6; v3 needs 3.4 or later"
            }
            _ => "check `username` and `passwordFile`, and that user's right to read the keys",
        };
        let words: String = first_words(failure.message.as_bytes());
        Problem::new(format!("etcd answered {}{words}", self.head.status), fix)
    }
}

fn direct<'a>(
    roots: &'a [Cert],
    identity: Option<&'a Pair>,
    headers: &'a [(&'a str, &'a str)],
) -> http::Client<'a> {
    http::Client {
        roots,
        identity,
        headers,
        is_direct: true,
        ..http::Client::default()
    }
}
