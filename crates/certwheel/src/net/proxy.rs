//! Which proxy a URL is reached through, by the variables that Go programs such as kubectl obey.

use std::io;
use std::net::IpAddr;

use certwheel_core::Problem;
use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::http::{authority, parse_url};

/// It holds a login, and so has no `Debug`.
#[derive(Clone)]
pub struct Proxy(pub(super) Intercept);

/// Says in a failure's words that a proxy was in the way.
#[derive(Debug)]
pub(super) struct Through {
    pub proxy: String,
    pub error: io::Error,
}

impl Proxy {
    /// By `HTTPS_PROXY` or `HTTP_PROXY`, unless `NO_PROXY` names the host or it is this machine.
    pub fn for_url(url: &Uri) -> Result<Option<Self>, Problem> {
        let name: &str = match url.scheme_str() {
            Some("https") => "HTTPS_PROXY",
            _ => "HTTP_PROXY",
        };
        match variable(name) {
            Some(text) if !is_exempt(url, &variable("NO_PROXY").unwrap_or_default()) => {
                Self::parse(&text).map(Some).map_err(|it| it.at(name))
            }
            _ => Ok(None),
        }
    }

    /// The text is never quoted back, since it may hold a password.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let matcher: Matcher = Matcher::builder()
            .all(with_login_escaped(text.trim()))
            .build();
        let found: Option<Intercept> = matcher.intercept(&Uri::from_static("https://any.test"));
        let is_known = |proxy: &Intercept| {
            matches!(
                proxy.uri().scheme_str(),
                Some("http" | "https" | "socks5" | "socks5h")
            )
        };
        // What is left of a login with no host must not be shown as one.
        let is_whole =
            |proxy: &Intercept| parse_url(&format!("http://{}", authority(proxy.uri()))).is_ok();
        found
            .filter(is_known)
            .filter(is_whole)
            .map(Self)
            .ok_or_else(|| {
                Problem::new(
                    "it is not the URL of an HTTP or SOCKS5 proxy",
                    "write http://HOST:PORT or socks5://HOST:PORT",
                )
            })
    }

    pub(super) fn is_socks(&self) -> bool {
        matches!(self.0.uri().scheme_str(), Some("socks5" | "socks5h"))
    }

    /// The proxy resolves the names, as it does for Go.
    pub(super) fn for_reqwest(&self) -> reqwest::Result<reqwest::Proxy> {
        if self.is_socks() {
            let proxy = reqwest::Proxy::all(format!("socks5h://{}", authority(self.0.uri())))?;
            return Ok(match self.0.raw_auth() {
                Some((user, password)) => proxy.basic_auth(user, password),
                None => proxy,
            });
        }
        let proxy = reqwest::Proxy::all(self.0.uri().to_string())?;
        Ok(match self.0.basic_auth() {
            Some(login) => proxy.custom_http_auth(login.clone()),
            None => proxy,
        })
    }

    pub(super) fn blame(&self, error: io::Error) -> io::Error {
        let proxy: String = authority(self.0.uri()).into();
        io::Error::new(error.kind(), Through { proxy, error })
    }
}

impl std::fmt::Display for Through {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "through the proxy {}", self.proxy)
    }
}

impl std::error::Error for Through {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.error)
    }
}

/// A login ends at the last `@`. Else a part of it might be taken for the host, and be shown.
fn with_login_escaped(url: &str) -> String {
    const IN_LOGIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'%').remove(b':');
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    match rest.rsplit_once('@') {
        Some((login, host)) => {
            format!("{scheme}://{}@{host}", utf8_percent_encode(login, IN_LOGIN))
        }
        None => format!("{scheme}://{rest}"),
    }
}

fn variable(name: &str) -> Option<String> {
    let read = |name: &str| std::env::var(name).ok().filter(|it| !it.trim().is_empty());
    read(name).or_else(|| read(&name.to_lowercase()))
}

fn is_exempt(url: &Uri, no_proxy: &str) -> bool {
    let host: &str = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback: bool = host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
    let usual_port: u16 = if url.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    let own_port: String = format!(":{}", url.port_u16().unwrap_or(usual_port));
    // Go also takes HOST:PORT and *.DOMAIN, and the library does not.
    let entries = no_proxy.split(',').map(|entry| {
        let entry: &str = entry.trim();
        let entry: &str = entry.strip_suffix(&own_port).unwrap_or(entry);
        entry.trim_matches(['[', ']']).replace("*.", ".")
    });
    let entries: Vec<String> = entries.collect();
    let matcher: Matcher = Matcher::builder()
        .all("http://proxy.test")
        .no(entries.join(","))
        .build();
    is_loopback
        || host.eq_ignore_ascii_case("localhost")
        || entries.iter().any(|entry| entry == "*")
        || matcher.intercept(url).is_none()
}

#[test]
fn no_proxy_is_read_as_go_reads_it() {
    for (url, list, is_direct) in [
        ("https://ca.corp.test", "", false),
        ("https://ca.corp.test", "other.test, .corp.test", true),
        ("https://ca.corp.test", "*.corp.test", true),
        ("https://CA.corp.test", "corp.test", true),
        ("https://ca.notcorp.test", "corp.test", false),
        ("https://ca.corp.test", "ca.corp.test:443", true),
        ("https://ca.corp.test:8200", "ca.corp.test:443", false),
        ("https://10.1.2.3:6443", "10.0.0.0/8", true),
        ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
        ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
        ("https://10.1.2.3", "*", true),
        ("https://11.1.2.3", "10.0.0.0/8", false),
        ("https://127.0.0.9", "", true),
        ("http://localhost:8200", "", true),
    ] {
        let url: Uri = url.parse().unwrap();
        assert_eq!(is_exempt(&url, list), is_direct, "{url} with {list}");
    }
}

#[test]
fn a_login_is_sent_whole_and_no_part_of_it_is_taken_for_the_host() {
    for (login, user, password) in [
        ("me@corp.test:s3cret", "me@corp.test", "s3cret"),
        ("me:s3@c:r#e/t", "me", "s3@c:r#e/t"),
        ("me:s3%40cret", "me", "s3@cret"),
    ] {
        let proxy = Proxy::parse(&format!("socks5://{login}@proxy.test:1080/")).unwrap();
        assert_eq!(proxy.0.raw_auth(), Some((user, password)));
        assert_eq!(authority(proxy.0.uri()), "proxy.test:1080");
    }
    assert!(Proxy::parse("http://me:s3cret").is_err());
}
