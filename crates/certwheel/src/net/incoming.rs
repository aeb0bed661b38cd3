//! Listening, and taking connections.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::text::quote;
use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::{describe, resolve};

/// `flag` is the one that gave the address.
pub async fn listen(flag: &str, address: &str) -> Result<TcpListener, Problem> {
    bind(address).await.map_err(|error| {
        Problem::new(
            format!(
                "{flag}: cannot listen on {}: {}",
                quote(address),
                describe(&error)
            ),
            "give a free HOST:PORT of this machine, such as 127.0.0.1:9090",
        )
    })
}

/// `:9090` listens on every address, as in Go programs.
async fn bind(address: &str) -> io::Result<TcpListener> {
    let parts = address.rsplit_once(':');
    let Some((host, Ok(port))) = parts.map(|(host, port)| (host, port.parse::<u16>())) else {
        return Err(io::Error::other("it is not HOST:PORT"));
    };
    if host.is_empty() {
        let every: [SocketAddr; 2] = [
            (Ipv6Addr::UNSPECIFIED, port).into(),
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ];
        return TcpListener::bind(&every[..]).await;
    }
    if let Ok(address) = address.parse::<SocketAddr>() {
        return TcpListener::bind(address).await;
    }
    TcpListener::bind(&resolve(host, port).await?[..]).await
}

/// Does `work` with each connection in a task of its own, for at most `most` at once.
pub async fn accept<Work>(socket: TcpListener, most: usize, work: impl Fn(TcpStream) -> Work)
where
    Work: Future<Output: Send> + Send + 'static,
{
    let places: Arc<Semaphore> = Arc::new(Semaphore::new(most));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (stream, _) = next_connection(&socket).await;
        tokio::spawn(work(stream).map(move |_| drop(place)));
    }
}

/// A failure, as for lack of file descriptors, is waited out.
pub async fn next_connection(socket: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match socket.accept().await {
            Ok(connection) => return connection,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
