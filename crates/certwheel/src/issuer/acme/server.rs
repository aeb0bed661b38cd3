//! One HTTP exchange with an ACME server.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use certwheel_core::pki::Cert;
use certwheel_core::redact::first_words;
use certwheel_core::text::quote;
use certwheel_core::time::SignedDuration;
use certwheel_core::{Problem, ProblemKind};
use hyper::body::Bytes;
use hyper::header::{HeaderMap, LINK, RETRY_AFTER};
use hyper::{Method, StatusCode, Uri};
use serde::de::DeserializeOwned;

use super::objects::ProblemDocument;
use crate::net;
use crate::net::http::{Client, authority, parse_url};
use crate::settings::Input;

/// It covers the longest limit of Let's Encrypt.
pub const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(8 * 24);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Server {
    pub directory: Uri,
    /// `None` stands for the system's roots.
    pub ca: Option<Input>,
}

pub struct Response {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: Bytes,
}

/// Why a step of an order failed.
#[derive(Clone)]
pub enum Failure {
    /// The CA is away or overloaded, or the state cannot be written. An order goes on afterwards.
    Outage(Problem, Option<SignedDuration>),
    /// It cost nothing at the CA, so the next try may come soon.
    Early(Problem),
    /// The CA said no, in a way that the caller may know a cure for.
    Refused(StatusCode, Box<ProblemDocument>),
    /// A try that the CA counts.
    Counted(Problem),
}

impl Failure {
    pub fn outage(problem: Problem) -> Self {
        Self::Outage(problem, None)
    }
}

impl Server {
    pub async fn send(&self, method: Method, url: &str, body: String) -> Result<Response, Failure> {
        let url: Uri = self.parse(url).map_err(Failure::Counted)?;
        let roots: Arc<[Cert]> = Input::roots_or_system(self.ca.as_ref())
            .await
            .map_err(Failure::outage)?;
        let client = Client {
            roots: &roots,
            headers: if body.is_empty() {
                &[]
            } else {
                &[("content-type", "application/jose+json")]
            },
            ..Client::default()
        };
        let unreachable = |error: std::io::Error| {
            let cause: String = format!("cannot be reached: {}", net::describe(&error));
            let fix: &str = "check the network and `directory`. For a private CA, `ca` must have the roots of its own certificate";
            Failure::outage(self.problem(&cause, fix))
        };
        let (head, body) = client
            .fetch(&method, &url, body, TIMEOUT)
            .await
            .map_err(unreachable)?;
        Ok(Response {
            status: head.status,
            headers: head.headers,
            body,
        })
    }

    /// No URL that the CA names may lead out of TLS.
    fn parse(&self, url: &str) -> Result<Uri, Problem> {
        let is_safe =
            |url: &Uri| [Some("https"), self.directory.scheme_str()].contains(&url.scheme_str());
        parse_url(url).ok().filter(is_safe).ok_or_else(|| {
            let cause: String = format!("names {}, which is no HTTPS URL", quote(url));
            self.problem(&cause, "correct the CA's own address in its settings")
        })
    }

    /// `cause` follows the CA's name.
    pub fn problem(&self, cause: &str, fix: &str) -> Problem {
        Problem::new(
            format!("the CA at {} {cause}", authority(&self.directory)),
            fix,
        )
    }

    pub fn read<T: DeserializeOwned>(&self, response: &Response) -> Result<T, Failure> {
        serde_json::from_slice(&response.body).map_err(|_| self.foreign())
    }

    pub fn foreign(&self) -> Failure {
        Failure::Counted(self.problem(
            "sent an answer that is not ACME's",
            "check that `directory` is the URL of its ACME directory",
        ))
    }

    /// With the kind that has the engine try again soon, where that is right.
    pub fn explain(&self, failure: Failure) -> Problem {
        match failure {
            Failure::Outage(problem, _) | Failure::Early(problem) => {
                problem.of_kind(ProblemKind::Unavailable)
            }
            Failure::Refused(status, document) => {
                let cause: String = format!("answered {status}{}", document.words());
                self.problem(&cause, document.fix())
            }
            Failure::Counted(problem) => problem.of_kind(ProblemKind::Other),
        }
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn retry_after(&self) -> Option<SignedDuration> {
        let text: &str = self.header(RETRY_AFTER.as_str())?.trim();
        let pause: Duration = match text.parse::<u64>() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => {
                let until: SystemTime = httpdate::parse_http_date(text).ok()?;
                until.duration_since(SystemTime::now()).unwrap_or_default()
            }
        };
        pause.min(LONGEST_PAUSE.unsigned_abs()).try_into().ok()
    }

    /// The URLs of a certificate's other chains.
    pub fn alternates(&self) -> Vec<String> {
        let values = self.headers.get_all(LINK).iter();
        let links = values
            .filter_map(|it| it.to_str().ok())
            .flat_map(|it| it.split('<'));
        let alternate = |link: &str| {
            let (url, parameters): (&str, &str) = link.split_once('>')?;
            let plain: String = parameters.replace(['"', ' '], "");
            plain.contains("rel=alternate").then(|| url.to_owned())
        };
        links.filter_map(alternate).collect()
    }

    /// A proxy in front of the CA may answer with anything.
    pub fn problem_document(&self) -> ProblemDocument {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| {
            ProblemDocument::saying(first_words(&self.body).trim_start_matches(": "))
        })
    }
}
