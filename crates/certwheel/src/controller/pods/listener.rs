//! The routes of admission and of the sidecars' calls.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::{Method, Request, Response};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::drain::Call;
use super::{Server, Serving};
use crate::enroll::http::{self, MAX_QUESTION, Refusal, no_route, read, read_question, to_json};
use crate::enroll::protocol::{REPORT, SIGN, WAIT};
use crate::net;

const ADMIT: &str = "/admit";
/// Each sidecar holds one.
const MAX_CONNECTIONS: usize = 10_000;
/// The API server's own limit for an object, and some more.
const MAX_REVIEW: usize = 4 << 20;
const REVIEWS_AT_ONCE: usize = 16;

impl Server {
    pub(super) async fn listen(self: Arc<Self>, listener: TcpListener, serving: Arc<Serving>) {
        let Ok(builder) = ServerConfig::builder_with_provider(net::provider())
            .with_safe_default_protocol_versions()
        else {
            return;
        };
        let config: ServerConfig = builder.with_no_client_auth().with_cert_resolver(serving);
        let acceptor: TlsAcceptor = http::acceptor(config);
        let connection = move |stream: TcpStream| {
            let (server, acceptor) = (self.clone(), acceptor.clone());
            async move {
                // It may be an admission call.
                let call: Call = server.drain.begin_call();
                let stream: Option<http::Stream> = http::shake_hands(&acceptor, stream).await;
                drop(call);
                if let Some(stream) = stream {
                    http::serve(
                        stream,
                        |request| server.handle(request),
                        std::future::pending::<()>(),
                    )
                    .await;
                }
            }
        };
        net::accept(listener, MAX_CONNECTIONS, connection).await;
    }

    async fn handle(&self, request: Request<Incoming>) -> Response<String> {
        // A sidecar calls again by itself, so its calls hold up no stop.
        let admission = (request.uri().path() == ADMIT).then(|| self.drain.begin_call());
        let mut response = http::respond(self.route(request).await);
        if admission.is_some() && self.drain.has_begun() {
            http::close_after(&mut response);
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
                let question = read_question(body).await?;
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
            _ => Err(no_route("the controller")),
        }
    }
}
