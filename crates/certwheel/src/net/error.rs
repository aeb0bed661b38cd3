//! Finding the cause of a failed connection, and putting it into words.

use std::error::Error as StdError;
use std::io;

use certwheel_core::Problem;
use certwheel_core::text::printable;
use rustls::{CertificateError, Error, InvalidMessage};

use super::proxy::Through;

/// An error in a few words that stay the same from try to try. It never shows a URL.
pub fn describe(error: &io::Error) -> String {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof};
    const CLOSED: &str = "it closed the connection";

    if let Some(through) = find::<Through>(error) {
        return format!("{}, {through}", describe(&through.error));
    }
    if let Some(problem) = find::<Problem>(error) {
        return problem.to_string();
    }
    if let Some(tls) = find::<Error>(error) {
        return describe_tls(tls);
    }
    match (kind_of(error), find::<hyper::Error>(error)) {
        (UnexpectedEof | ConnectionReset | BrokenPipe, _) => CLOSED.into(),
        (TimedOut, _) => "timed out".into(),
        (_, Some(http)) if http.is_incomplete_message() => CLOSED.into(),
        (_, Some(http)) if http.is_parse() => "its answer is not HTTP".into(),
        _ if find::<http_body_util::LengthLimitError>(error).is_some() => {
            "its answer is larger than the limit of 4 MiB".into()
        }
        _ => describe_root(causes(error).last().unwrap_or(error)),
    }
}

/// Whether this end refused the other's certificate.
pub fn is_certificate_refused(error: &io::Error) -> bool {
    matches!(find::<Error>(error), Some(Error::InvalidCertificate(_)))
}

fn describe_tls(error: &Error) -> String {
    use CertificateError::{ExpiredContext, NotValidYetContext};
    use InvalidMessage::{CertificatePayloadTooLarge, HandshakePayloadTooLarge};

    match error {
        Error::InvalidMessage(CertificatePayloadTooLarge | HandshakePayloadTooLarge) => {
            "its handshake is larger than the limit of 64 KiB".into()
        }
        Error::InvalidMessage(_) => "it does not speak TLS".into(),
        // rustls's own words for these two hold the time of the try.
        Error::InvalidCertificate(ExpiredContext { .. }) => "its certificate has expired".into(),
        Error::InvalidCertificate(NotValidYetContext { .. }) => {
            "its certificate is not valid yet".into()
        }
        other => printable(&other.to_string().to_lowercase()),
    }
}

/// Only the innermost cause is shown, since the outer ones may quote a URL.
fn describe_root(root: &(dyn StdError + 'static)) -> String {
    if root.is::<reqwest::Error>() {
        return "the request failed".into();
    }
    let text: String = root.to_string().to_lowercase();
    let code: Option<i32> = root.downcast_ref().and_then(io::Error::raw_os_error);
    let suffix: String = code
        .map(|code| format!(" (os error {code})"))
        .unwrap_or_default();
    printable(text.strip_suffix(&suffix).unwrap_or(&text))
}

/// The first kind among the causes that says more than `Other`.
pub(super) fn kind_of(error: &(dyn StdError + 'static)) -> io::ErrorKind {
    causes(error)
        .filter_map(|cause| cause.downcast_ref().map(io::Error::kind))
        .find(|kind| *kind != io::ErrorKind::Other)
        .unwrap_or(io::ErrorKind::Other)
}

pub fn find<'a, T: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// From the outside in. An `io::Error`'s own `source` would skip the error that it wraps.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| {
        match error.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as &dyn StdError),
            None => (*error).source(),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hyper::{Method, Uri};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::net::http;

    /// The status, or the failure in words, when a server gives `answer` to anything.
    async fn outcome(scheme: &str, answer: Vec<u8>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            assert!(socket.read(&mut [0; 8192]).await.unwrap() > 0);
            socket.write_all(&answer).await.ok();
        });
        let client = http::Client {
            is_unverified: true,
            address: Some("127.0.0.1"),
            ..http::Client::default()
        };
        let url: Uri = format!("{scheme}://me:s3cret@Server.test:{port}/s3cret")
            .parse()
            .unwrap();
        let limit = Duration::from_secs(60);
        match client.fetch(&Method::GET, &url, String::new(), limit).await {
            Ok((head, _)) => head.status.to_string(),
            Err(error) => {
                assert!(!format!("{error} {error:?}").contains("s3cret"));
                describe(&error)
            }
        }
    }

    #[tokio::test]
    async fn each_failure_has_its_words_and_no_redirect_is_followed() {
        let huge = format!("HTTP/1.1 200 OK\r\n\r\n{}", "a".repeat(5 << 20));
        for (scheme, answer, words) in [
            (
                "http",
                "HTTP/1.1 302 Found\r\nlocation: /b\r\n\r\n",
                "302 Found",
            ),
            ("http", "", "it closed the connection"),
            ("https", "", "it closed the connection"),
            ("http", "220 ready\r\n", "its answer is not HTTP"),
            ("https", "HTTP/1.1 400 Bad\r\n\r\n", "it does not speak TLS"),
            (
                "http",
                &huge,
                "its answer is larger than the limit of 4 MiB",
            ),
        ] {
            assert_eq!(outcome(scheme, answer.into()).await, words);
        }
    }
}
