//! Serving the protocol, with a bound on everything that a caller can make a server hold.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::{Problem, ProblemKind};
use futures_util::FutureExt;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::server::NoServerSessionStorage;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub const MAX_QUESTION: usize = 64 << 10;
/// For a handshake, and again for a body.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Connections that wait to be accepted. The kernel may allow fewer.
const BACKLOG: u32 = 4_096;
const MAX_HEAD: usize = 32 << 10;
/// Longer than the API server keeps an idle connection, so that it is the one to close it.
const IDLE: Duration = Duration::from_secs(120);

pub type Stream = Box<TlsStream<TcpStream>>;
pub type Refusal = (StatusCode, Problem);

pub fn unavailable(problem: Problem) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, problem)
}

pub fn forbidden(problem: Problem) -> Refusal {
    (StatusCode::FORBIDDEN, problem)
}

pub fn malformed(what: &str) -> Refusal {
    let cause: String = format!("the call holds no {what}");
    let problem = Problem::new(cause, "send what this route takes");
    (StatusCode::BAD_REQUEST, problem)
}

pub fn too_many(cause: &str) -> Refusal {
    let problem = Problem::new(cause, "wait, and try again");
    (
        StatusCode::TOO_MANY_REQUESTS,
        problem.of_kind(ProblemKind::Unavailable),
    )
}

/// `server` is what the caller should have upgraded.
pub fn no_route(server: &str) -> Refusal {
    let problem = Problem::new("there is no such route", format!("upgrade {server}"));
    (StatusCode::NOT_FOUND, problem)
}

/// The default backlog overflows when many callers start at once, and each connection that is
/// dropped waits a second or more to try again. Listening again only changes the backlog.
pub fn with_long_backlog(listener: TcpListener) -> io::Result<TcpListener> {
    let socket: OwnedFd = listener.into_std()?.into();
    TcpSocket::from_std_stream(socket.into()).listen(BACKLOG)
}

/// It keeps nothing of a session.
pub fn acceptor(mut config: ServerConfig) -> TlsAcceptor {
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    TlsAcceptor::from(Arc::new(config))
}

pub async fn shake_hands(acceptor: &TlsAcceptor, stream: TcpStream) -> Option<Stream> {
    stream.set_nodelay(true).ok();
    let handshake = timeout(PATIENCE, acceptor.accept(stream));
    Some(Box::new(handshake.await.ok()?.ok()?))
}

/// Until the connection ends. A caller that hangs up drops the work on its call.
///
/// Once `interruption` has come, it gives the stream back with its call unanswered. A call that
/// waits for minutes then holds none of HTTP's buffers, and gets its answer by [`answer_late`].
pub async fn serve<Work, T>(
    stream: Stream,
    handle: impl Fn(Request<Incoming>) -> Work,
    interruption: impl Future<Output = T>,
) -> Option<(Stream, T)>
where
    Work: Future<Output = Response<String>>,
{
    let service = service_fn(|request| Box::pin(handle(request)).map(Ok::<_, Infallible>));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .max_buf_size(MAX_HEAD);
    let mut connection = http.serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        _ = &mut connection => None,
        cause = interruption => Some((connection.into_parts().io.into_inner(), cause)),
    }
}

/// Returns once the caller has hung up, or has sent more before its answer.
pub async fn hang_up(stream: &mut Stream) {
    stream.read_u8().await.ok();
}

pub async fn answer_late(stream: &mut Stream, response: Response<String>) -> Option<()> {
    let (status, body): (StatusCode, String) = (response.status(), response.into_body());
    let length: usize = body.len();
    let text: String = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
    );
    let send = async {
        stream.write_all(text.as_bytes()).await?;
        stream.flush().await
    };
    timeout(PATIENCE, send).await.ok()?.ok()
}

pub async fn read(body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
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

pub async fn read_question<T: DeserializeOwned>(body: Incoming) -> Result<T, Refusal> {
    parse_question(&read(body, MAX_QUESTION).await?)
}

/// serde's own message is dropped, since it may quote a secret.
pub fn parse_question<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(bytes).map_err(|_| malformed("JSON question"))
}

pub fn to_json(answer: &impl Serialize) -> Result<String, Refusal> {
    serde_json::to_string(answer).map_err(|error| unavailable(Problem::internal(error)))
}

pub fn respond(outcome: Result<String, Refusal>) -> Response<String> {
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

pub fn close_after(response: &mut Response<String>) {
    let close = HeaderValue::from_static("close");
    response.headers_mut().insert(CONNECTION, close);
}

fn refusal_body(problem: &Problem) -> String {
    let whole = problem.with_its_kind(serde_json::value::Serializer);
    whole.unwrap_or_default().to_string()
}

#[cfg(test)]
mod tests {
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
