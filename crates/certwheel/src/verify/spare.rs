//! Sparing a MySQL server the handshakes that are known to fail.
//!
//! Without `starttls: mysql`, each look would be a protocol error to it. After a hundred of them
//! it blocks this host, real clients included.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Mutex;

use certwheel_core::spec::{Hello, Starttls};

use super::Server;
use super::failure::Failure;
use super::handshake::Attempt;
use super::starttls::greeter;
use crate::lock::lock;

/// Pods come and go, and their addresses with them.
const MAX_KNOWN: usize = 1024;

/// The servers that greeted a client who expected something else, with how they began.
static GREETINGS: Mutex<BTreeMap<SocketAddr, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// Does `work`, unless the server is known to want MySQL's opening instead and still does.
pub async fn sparing<T, Work: Future<Output = Result<T, Failure>>>(
    server: Server,
    work: impl FnOnce(Server) -> Work,
) -> Result<T, Failure> {
    let address: SocketAddr = server.door.address;
    if server.hello.starttls == Some(Starttls::Mysql) {
        return work(server).await;
    }
    let known: Option<Vec<u8>> = lock(&GREETINGS).get(&address).cloned();
    if let Some(greeting) = known
        && speaks_mysql(&server).await
    {
        return Err(Failure::OtherProtocol(greeting));
    }
    let outcome: Result<T, Failure> = work(server).await;
    let mut greetings = lock(&GREETINGS);
    greetings.remove(&address);
    if let Err(Failure::OtherProtocol(heard)) = &outcome
        && greeter(heard) == Some(Starttls::Mysql)
    {
        if greetings.len() >= MAX_KNOWN {
            greetings.pop_first();
        }
        greetings.insert(address, heard.clone());
    }
    outcome
}

async fn speaks_mysql(server: &Server) -> bool {
    let hello = Hello {
        starttls: Some(Starttls::Mysql),
        ..server.hello.clone()
    };
    Attempt::new(&hello).make(&server.door).await.is_ok()
}
