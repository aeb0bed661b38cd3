//! Ways to open a connection to one server.

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    /// This end and the server's. A tunnel has none.
    pub ends: Option<(SocketAddr, SocketAddr)>,
}

impl Connection {
    pub async fn to(address: SocketAddr) -> io::Result<Self> {
        let stream: TcpStream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self {
            ends: Some((stream.local_addr()?, address)),
            stream: Box::new(stream),
        })
    }
}

#[async_trait]
pub trait Door: Sync {
    async fn open(&self) -> io::Result<Connection>;
}

#[derive(Clone, Copy)]
pub struct Tcp {
    pub address: SocketAddr,
    /// Tried where nothing listens at `address`.
    pub fallback: Option<SocketAddr>,
}

#[async_trait]
impl Door for Tcp {
    async fn open(&self) -> io::Result<Connection> {
        match (Connection::to(self.address).await, self.fallback) {
            (Err(error), Some(fallback)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Connection::to(fallback).await
            }
            (outcome, _) => outcome,
        }
    }
}
