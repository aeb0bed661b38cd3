//! Answering challenges on a port of certwheel's own, which it holds only while an order needs it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::pki::{Pair, make_challenge};
use certwheel_core::time::Timestamp;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustix::io::Errno;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, JoinHandle};
use tokio_rustls::TlsAcceptor;

use super::{Challenge, Method, WELL_KNOWN};
use crate::lock::lock;
use crate::net;

pub const ALPN: &[u8] = b"acme-tls/1";
/// Anyone on the internet can connect.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

/// One order's share of a port. The port is closed when the last share is dropped.
pub struct Listening {
    port: Arc<Port>,
    method: Method,
    own: Vec<Arc<Answer>>,
}

struct Port {
    answers: Arc<Answers>,
    tasks: Vec<AbortHandle>,
}

#[derive(Debug, Default)]
struct Answers(Mutex<Vec<Weak<Answer>>>);

#[derive(Debug)]
enum Answer {
    /// A token and its key authorization.
    Page(String, String),
    /// With its server name.
    Certificate(String, Arc<CertifiedKey>),
}

/// With the tasks that have its sockets.
type Known = (Weak<Port>, Vec<JoinHandle<()>>);

impl Listening {
    pub async fn open(method: Method, address: SocketAddr) -> Result<Self, Problem> {
        static ALL: tokio::sync::Mutex<BTreeMap<(Method, SocketAddr), Known>> =
            tokio::sync::Mutex::const_new(BTreeMap::new());
        let share = |port: Arc<Port>| Self {
            port,
            method,
            own: Vec::new(),
        };
        let mut all = ALL.lock().await;
        let (known, tasks): &mut Known = all.entry((method, address)).or_default();
        if let Some(port) = known.upgrade() {
            return Ok(share(port));
        }
        // Their sockets are closed only once they have ended.
        for task in tasks.drain(..) {
            task.await.ok();
        }
        let answers: Arc<Answers> = Arc::default();
        for socket in bind_all(address, method)? {
            tasks.push(answers.clone().serve(method, socket)?);
        }
        let port: Arc<Port> = Arc::new(Port {
            answers,
            tasks: tasks.iter().map(JoinHandle::abort_handle).collect(),
        });
        *known = Arc::downgrade(&port);
        Ok(share(port))
    }

    pub fn answer(&mut self, challenges: &[Challenge]) -> Result<(), Problem> {
        self.own.clear();
        for challenge in challenges {
            let text: &str = &challenge.key_authorization;
            self.own.push(Arc::new(if self.method == Method::TlsAlpn {
                let pair: Pair = make_challenge(&challenge.name.parse()?, text, Timestamp::now())?;
                let certified: CertifiedKey = net::certified(&pair).map_err(Problem::internal)?;
                Answer::Certificate(challenge.server_name(), Arc::new(certified))
            } else {
                Answer::Page(challenge.token.clone(), text.into())
            }));
        }
        let mut all = lock(&self.port.answers.0);
        all.retain(|answer| answer.strong_count() > 0);
        all.extend(self.own.iter().map(Arc::downgrade));
        Ok(())
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}

/// "Every address" means both families. The CA tries IPv6 first, so nobody else may answer there.
fn bind_all(address: SocketAddr, method: Method) -> Result<Vec<TcpListener>, Problem> {
    let refuse = |address: SocketAddr, error: io::Error| {
        let fix: &str = match (error.kind(), method) {
            (ErrorKind::PermissionDenied, _) => {
                "run as root, or with the capability CAP_NET_BIND_SERVICE"
            }
            (ErrorKind::AddrInUse, Method::Http) => {
                "stop what listens there, or have that serve the challenges: give its folder as `webroot` (--webroot)"
            }
            (ErrorKind::AddrInUse, _) => {
                "give another `listen`, and have the server on port 443 pass acme-tls/1 on to it"
            }
            _ => "give an address of this machine as `listen`",
        };
        let cause: String = format!(
            "cannot listen on {address} for {}: {}",
            method.name(),
            net::describe(&error)
        );
        Problem::new(cause, fix)
    };
    if !address.ip().is_unspecified() {
        return Ok(vec![bind(address).map_err(|it| refuse(address, it))?]);
    }
    let v4: SocketAddr = (Ipv4Addr::UNSPECIFIED, address.port()).into();
    let v6: SocketAddr = (Ipv6Addr::UNSPECIFIED, address.port()).into();
    let mut all: Vec<TcpListener> = vec![bind(v4).map_err(|it| refuse(v4, it))?];
    match bind(v6) {
        Ok(socket) => all.push(socket),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {}
        Err(error) => return Err(refuse(v6, error)),
    }
    Ok(all)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket: TcpSocket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        let socket: TcpSocket = TcpSocket::new_v6()?;
        rustix::net::sockopt::set_ipv6_v6only(&socket, true)?;
        socket
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1_024)
}

impl Answers {
    fn serve(
        self: Arc<Self>,
        method: Method,
        socket: TcpListener,
    ) -> Result<JoinHandle<()>, Problem> {
        if method == Method::Http {
            let page = move |token: String| std::future::ready(self.page(&token));
            return Ok(tokio::spawn(serve_http(socket, page)));
        }
        let mut config: ServerConfig = ServerConfig::builder_with_provider(net::provider())
            .with_safe_default_protocol_versions()
            .map_err(Problem::internal)?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![ALPN.into()];
        let acceptor: TlsAcceptor = TlsAcceptor::from(Arc::new(config));
        Ok(tokio::spawn(accept(socket, move |stream: TcpStream| {
            let handshake = acceptor.accept(stream);
            async {
                if let Ok(mut stream) = handshake.await {
                    stream.shutdown().await.ok();
                }
            }
        })))
    }

    fn find<T>(&self, take: impl Fn(&Answer) -> Option<T>) -> Option<T> {
        let all = lock(&self.0);
        all.iter()
            .filter_map(Weak::upgrade)
            .find_map(|it| take(&it))
    }

    fn page(&self, asked: &str) -> Option<String> {
        self.find(|answer| match answer {
            Answer::Page(token, text) if token == asked => Some(text.clone()),
            _ => None,
        })
    }
}

impl ResolvesServerCert for Answers {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        hello.alpn()?.find(|protocol| *protocol == ALPN)?;
        self.find(|answer| match answer {
            Answer::Certificate(name, key) if hello.server_name() == Some(name) => {
                Some(key.clone())
            }
            _ => None,
        })
    }
}

/// Answers http-01 until it is dropped. `page` gives the key authorization for a token.
pub async fn serve_http<Page>(
    socket: TcpListener,
    page: impl Fn(String) -> Page + Clone + Send + Sync + 'static,
) where
    Page: Future<Output = Option<String>> + Send + 'static,
{
    let connection = move |stream: TcpStream| {
        let page = page.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let token: Option<&str> = request.uri().path().strip_prefix(WELL_KNOWN);
            let found: Option<Page> = token.map(|token| page(token.into()));
            async { Ok::<_, Infallible>(respond(found).await) }
        });
        async {
            let mut http = http1::Builder::new();
            http.keep_alive(false).max_buf_size(MAX_HEAD);
            http.serve_connection(TokioIo::new(stream), service)
                .await
                .ok();
        }
    };
    accept(socket, connection).await;
}

async fn respond(page: Option<impl Future<Output = Option<String>>>) -> Response<String> {
    if let Some(page) = page
        && let Some(text) = page.await
    {
        return Response::new(text);
    }
    let mut response: Response<String> = Response::default();
    *response.status_mut() = StatusCode::NOT_FOUND;
    response
}

async fn accept<Work>(socket: TcpListener, work: impl Fn(TcpStream) -> Work)
where
    Work: Future<Output = ()> + Send + 'static,
{
    let connection = move |stream: TcpStream| tokio::time::timeout(PATIENCE, work(stream));
    net::accept(socket, MAX_CONNECTIONS, connection).await;
}
