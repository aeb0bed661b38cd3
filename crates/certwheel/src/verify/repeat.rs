//! Making one handshake many times, since several processes may answer on one port.

use certwheel_core::record::HANDSHAKES_PER_ROUND;
use futures_util::{StreamExt, stream};

use super::Server;
use super::failure::Failure;
use super::handshake::{Attempt, Shown};

const AT_ONCE: usize = 4;

pub enum Run {
    Same,
    /// The first that showed something else.
    Odd(Shown),
    /// The server began to turn connections away, as under a rate limit.
    Limited,
}

/// Goes on from the `first` handshake until there have been `count`.
pub async fn repeat(
    server: &Server,
    attempt: Attempt<'_>,
    first: &Shown,
    count: usize,
) -> Result<Run, Failure> {
    let mut others = stream::iter(1..count)
        .map(|_| attempt.make(&server.door))
        .buffer_unordered(AT_ONCE);
    let failure: Failure = loop {
        match others.next().await {
            None => return Ok(Run::Same),
            Some(Ok(shown)) if shown == *first => {}
            Some(Ok(odd)) => return Ok(Run::Odd(odd)),
            Some(Err(failure)) => break failure,
        }
    };
    drop(others);
    if count <= HANDSHAKES_PER_ROUND {
        return Err(failure);
    }
    // A limit also turns the next one away, and still listens.
    match attempt.make(&server.door).await {
        Err(next) if !next.is_closed() && !next.is_of_tls() => Ok(Run::Limited),
        _ => Err(failure),
    }
}
