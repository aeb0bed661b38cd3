//! HTTPS, with a bound on everything that a caller can make the controller hold.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::server::NoServerSessionStorage;
use serde::Serialize;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::{Refusal, Server, Serving, malformed, unavailable};
use crate::enroll::protocol::{REPORT, SIGN, WAIT};
use crate::net;

const ADMIT: &str = "/admit";
/// Each sidecar holds one.
const MAX_CONNECTIONS: usize = 10_000;
/// Connections that wait to be accepted. The kernel may allow fewer.
const BACKLOG: u32 = 4_096;
const MAX_HEAD: usize = 32 << 10;
const MAX_QUESTION: usize = 64 << 10;
/// The API server's own limit for an object, and some more.
const MAX_REVIEW: usize = 4 << 20;
const REVIEWS_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it is the one to close it.
const IDLE: Duration = Duration::from_secs(120);

/// The default backlog overflows when many pods start at once, and each connection that is
/// dropped waits a second or more to try again. Listening again only changes the backlog.
pub(super) fn with_long_backlog(listener: TcpListener) -> io::Result<TcpListener> {
    let socket: OwnedFd = listener.into_std()?.into();
    TcpSocket::from_std_stream(socket.into()).listen(BACKLOG)
}

impl Server {
    pub(super) async fn listen(self: Arc<Self>, listener: TcpListener, serving: Arc<Serving>) {
        let Ok(builder) = ServerConfig::builder_with_provider(net::provider())
            .with_safe_default_protocol_versions()
        else {
            return;
        };
        let mut config = builder.with_no_client_auth().with_cert_resolver(serving);
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let acceptor: TlsAcceptor = TlsAcceptor::from(Arc::new(config));
        let connection = move |stream: TcpStream| {
            stream.set_nodelay(true).ok();
            let server: Arc<Self> = self.clone();
            let handshake = timeout(PATIENCE, acceptor.accept(stream));
            async move {
                let Ok(Ok(stream)) = handshake.await else {
                    return;
                };
                let service = service_fn(|request| async {
                    Ok::<_, Infallible>(Box::pin(server.handle(request)).await)
                });
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new())
                    .header_read_timeout(IDLE)
                    .max_buf_size(MAX_HEAD);
                http.serve_connection(TokioIo::new(stream), service)
                    .await
                    .ok();
            }
        };
        net::accept(listener, MAX_CONNECTIONS, connection).await;
    }

    async fn handle(&self, request: Request<Incoming>) -> Response<String> {
        // A sidecar calls again by itself, so its calls hold up no stop. The runtime has one thread,
        // so the answer is written before a drain sees that the call has ended.
        let admission = (request.uri().path() == ADMIT).then(|| self.drain.begin_call());
        let mut response = respond(self.route(request).await);
        if admission.is_some_and(|call| call.is_last_on_its_connection()) {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn route(&self, request: Request<Incoming>) -> Result<String, Refusal> {
        static LARGE_REVIEWS: Semaphore = Semaphore::const_new(REVIEWS_AT_ONCE);
        let (head, body) = request.into_parts();
        match head.uri.path() {
            ADMIT if head.method == Method::POST => {
                let is_small = hyper::body::Body::size_hint(&body)
                    .upper()
                    .is_some_and(|size| size <= MAX_QUESTION as u64);
                let _turn = if is_small {
                    None
                } else {
                    LARGE_REVIEWS.acquire().await.ok()
                };
                to_json(&self.review(&read(body, MAX_REVIEW).await?).await?)
            }
            route @ (REPORT | WAIT | SIGN) if head.method == Method::POST => {
                let question = serde_json::from_slice(&read(body, MAX_QUESTION).await?)
                    .map_err(|_| malformed("JSON question"))?;
                let token = head
                    .headers
                    .get(AUTHORIZATION)
                    .and_then(|login| login.to_str().ok()?.strip_prefix("Bearer "));
                to_json(
                    &self
                        .answer(route, token.unwrap_or_default(), question)
                        .await?,
                )
            }
            _ => Err((
                StatusCode::NOT_FOUND,
                Problem::new("there is no such route", "upgrade the controller"),
            )),
        }
    }
}

async fn read(body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
    let collected = timeout(PATIENCE, Limited::new(body, limit).collect())
        .await
        .ok()
        .and_then(Result::ok);
    let refusal = || {
        Problem::new(
            format!("the call is too slow, or larger than {} KiB", limit >> 10),
            "send less",
        )
    };
    collected
        .map(|body| body.to_bytes())
        .ok_or_else(|| (StatusCode::PAYLOAD_TOO_LARGE, refusal()))
}

fn to_json(answer: &impl Serialize) -> Result<String, Refusal> {
    serde_json::to_string(answer).map_err(|error| unavailable(Problem::internal(error)))
}

fn refusal_body(problem: &Problem) -> String {
    let whole = problem.with_its_kind(serde_json::value::Serializer);
    whole.unwrap_or_default().to_string()
}

fn respond(outcome: Result<String, Refusal>) -> Response<String> {
    let (status, body) = outcome.map_or_else(
        |(status, problem)| (status, refusal_body(&problem)),
        |body| (StatusCode::OK, body),
    );
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn a_burst_of_connections_waits_to_be_accepted() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let listener = with_long_backlog(listener).unwrap();
        let address = listener.local_addr().unwrap();
        // One that is closed stays in the queue, so this needs few file descriptors.
        for _ in 0..500 {
            let connecting = timeout(PATIENCE, TcpStream::connect(address));
            connecting.await.unwrap().unwrap();
        }
        listener.accept().await.unwrap();
    }
}
