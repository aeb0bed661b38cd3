//! A hub's connections, and the routes of their calls.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::fleet::MAX_CERTIFICATES;
use certwheel_core::pki::{Fingerprint, Pair};
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::lanes::{self, LONGEST_PUSH, Lanes, Push};
use super::lobby::{Lobby, Ticket};
use super::{Hub, Peer};
use crate::enroll::http::{
    self, Refusal, Stream, no_route, read_question, to_json, too_many, unavailable,
};
use crate::enroll::pinned;
use crate::enroll::protocol::{JOIN, Question, REPORT, SIGN, WAIT};
use crate::lock::lock;
use crate::net;
use crate::os::open_files;

const LOBBY: u64 = 2_048;
/// To show a host's key, or to join.
const STAY_IN_LOBBY: Duration = Duration::from_secs(30);
/// Each certificate has one that waits, and at times another.
const CONNECTIONS_OF_HOST: usize = 2 * MAX_CERTIFICATES;

type Wait = (Box<Question>, Arc<Lanes>);

struct Listener {
    hub: Arc<Hub>,
    acceptor: TlsAcceptor,
    /// The keys that have been found to be a host's.
    known: Mutex<BTreeMap<Fingerprint, Known>>,
    lanes: Mutex<BTreeMap<String, Arc<Lanes>>>,
    /// For those in the lobby.
    strangers: Semaphore,
}

#[derive(Clone)]
struct Known {
    connections: Arc<Semaphore>,
    lanes: Arc<Lanes>,
}

enum Standing {
    InLobby(#[expect(dead_code, reason = "it leaves when this is dropped")] Ticket),
    Admitted {
        _place: OwnedSemaphorePermit,
        lanes: Arc<Lanes>,
    },
}

struct Connection {
    peer: Peer,
    standing: Mutex<Standing>,
}

impl Hub {
    /// Gives the work of serving, which runs until it is dropped.
    pub fn listen(
        self: Arc<Self>,
        socket: TcpListener,
        identity: &Pair,
    ) -> Result<impl Future<Output = ()> + use<>, Problem> {
        let socket: TcpListener = http::with_long_backlog(socket).map_err(Problem::internal)?;
        let config = pinned::server_config(identity).map_err(Problem::internal)?;
        let listener = Arc::new(Listener {
            hub: self,
            acceptor: http::acceptor(config),
            known: Mutex::default(),
            lanes: Mutex::default(),
            strangers: Semaphore::new(lanes::WIDTH),
        });
        Ok(listener.accept(socket))
    }
}

impl Listener {
    async fn accept(self: Arc<Self>, socket: TcpListener) {
        let capacity: u64 = LOBBY.min(open_files::reachable() / 4);
        let lobby: Arc<Lobby> = Lobby::new(capacity as usize);
        loop {
            let (stream, address) = net::next_connection(&socket).await;
            let address: IpAddr = address.ip().to_canonical();
            let (ticket, end) = lobby.enter(address).await;
            tokio::spawn(self.clone().serve(stream, address, ticket, end));
            // So that those who are here get on before more come in.
            tokio::task::yield_now().await;
        }
    }

    async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        address: IpAddr,
        ticket: Ticket,
        mut end: oneshot::Receiver<()>,
    ) -> Option<()> {
        let mut stream: Stream = tokio::select! {
            stream = Box::pin(http::shake_hands(&self.acceptor, stream)) => stream?,
            _ = &mut end => return None,
        };
        let key: Fingerprint = pinned::pin_of(stream.get_ref().1.peer_certificates()?.first()?)?;
        let connection = Connection {
            peer: Peer { key, address },
            standing: Mutex::new(Standing::InLobby(ticket)),
        };
        self.admit(&connection);
        let mut push: Option<Push> = None;
        loop {
            let calls = self.serve_calls(stream, &connection, &mut end, push.take());
            let (rest, (question, lanes)) = Box::pin(calls).await?;
            stream = rest;
            let outcome: Result<String, Refusal> = tokio::select! {
                outcome = self.hub.wait(connection.peer, question, &lanes) => {
                    outcome.and_then(|(answer, place)| {
                        push = place;
                        to_json(&answer)
                    })
                }
                () = http::hang_up(&mut stream) => return None,
            };
            let (response, goes_on) = self.respond(&connection, outcome);
            let answering = Box::pin(http::answer_late(&mut stream, response));
            answering.await.filter(|()| goes_on)?;
        }
    }

    /// Until a call comes that waits.
    async fn serve_calls(
        &self,
        stream: Stream,
        connection: &Connection,
        end: &mut oneshot::Receiver<()>,
        push: Option<Push>,
    ) -> Option<(Stream, Wait)> {
        let (waits, mut next_wait) = mpsc::channel::<Wait>(1);
        let handle = async |request: Request<Incoming>| {
            let outcome: Result<String, Refusal> = self.route(connection, request, &waits).await;
            let (mut response, goes_on) = self.respond(connection, outcome);
            if !goes_on {
                http::close_after(&mut response);
            }
            response
        };
        let pushed_out = async {
            if let Some(_push) = push {
                sleep(LONGEST_PUSH).await;
            }
            if connection.lanes().is_none() {
                timeout(STAY_IN_LOBBY, end).await.ok();
            }
            if connection.lanes().is_some() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            served = http::serve(stream, &handle, next_wait.recv()) => {
                let (stream, wait) = served?;
                Some((stream, wait?))
            }
            () = pushed_out => None,
        }
    }

    /// Out of the lobby, if its key is a host's that has room for another connection.
    fn admit(&self, connection: &Connection) -> Option<Arc<Lanes>> {
        let Known { connections, lanes } = lock(&self.known).get(&connection.peer.key)?.clone();
        *lock(&connection.standing) = Standing::Admitted {
            _place: connections.try_acquire_owned().ok()?,
            lanes: lanes.clone(),
        };
        Some(lanes)
    }

    /// Also says whether the connection may go on.
    fn respond(
        &self,
        connection: &Connection,
        outcome: Result<String, Refusal>,
    ) -> (Response<String>, bool) {
        let is_stranger: bool = matches!(outcome, Err((StatusCode::UNAUTHORIZED, _)));
        if is_stranger {
            lock(&self.known).remove(&connection.peer.key);
        }
        let goes_on: bool = !is_stranger && connection.lanes().is_some();
        (http::respond(outcome), goes_on)
    }

    /// A call that waits goes to `waits`, and is not answered here.
    async fn route(
        &self,
        connection: &Connection,
        request: Request<Incoming>,
        waits: &mpsc::Sender<Wait>,
    ) -> Result<String, Refusal> {
        let peer: Peer = connection.peer;
        let (route, body) = route_of(request)?;
        if route == JOIN {
            let knock = read_question(body).await?;
            let _place = self.strangers.acquire().await;
            return to_json(&Box::pin(self.hub.join(peer, knock)).await?);
        }
        let question: Box<Question> = read_question(body).await?;
        let lanes: Arc<Lanes> = match connection.lanes() {
            Some(lanes) => lanes,
            None => Box::pin(self.recognise(connection, &question)).await?,
        };
        to_json(&match route {
            WAIT => {
                waits.send((question, lanes)).await.ok();
                std::future::pending().await
            }
            SIGN => {
                let hub: Arc<Hub> = self.hub.clone();
                // A task of its own, so that an order is finished even if the caller leaves.
                let (wanted, answer) = oneshot::channel();
                tokio::spawn(async move {
                    let _place = lanes.signatures.acquire().await;
                    if !wanted.is_closed() {
                        wanted.send(Box::pin(hub.sign(peer, *question)).await).ok();
                    }
                });
                answer
                    .await
                    .map_err(|error| unavailable(Problem::internal(error)))??
            }
            _ => {
                let _place = lanes.calls.acquire().await;
                Box::pin(self.hub.report(peer, *question)).await?
            }
        })
    }

    /// For the first call with a key.
    async fn recognise(
        &self,
        connection: &Connection,
        question: &Question,
    ) -> Result<Arc<Lanes>, Refusal> {
        let _place = self.strangers.acquire().await;
        let key: Fingerprint = connection.peer.key;
        let (_, host) = self.hub.host_of(connection.peer, question).await?;
        let lanes: Arc<Lanes> = lock(&self.lanes).entry(host.authority).or_default().clone();
        lock(&self.known).entry(key).or_insert_with(|| Known {
            connections: Arc::new(Semaphore::new(CONNECTIONS_OF_HOST)),
            lanes,
        });
        let admitted: Option<Arc<Lanes>> = self.admit(connection);
        admitted.ok_or_else(|| too_many("this host has too many connections"))
    }
}

impl Connection {
    fn lanes(&self) -> Option<Arc<Lanes>> {
        match &*lock(&self.standing) {
            Standing::InLobby(_) => None,
            Standing::Admitted { lanes, .. } => Some(lanes.clone()),
        }
    }
}

/// The head is dropped, since it would pin the connection's buffer.
fn route_of(request: Request<Incoming>) -> Result<(&'static str, Incoming), Refusal> {
    let is_it = |route: &&str| request.method() == Method::POST && request.uri().path() == *route;
    let route: Option<&str> = [JOIN, REPORT, SIGN, WAIT].into_iter().find(is_it);
    Ok((
        route.ok_or_else(|| no_route("the hub"))?,
        request.into_body(),
    ))
}
