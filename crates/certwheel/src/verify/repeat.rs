//! Making one handshake many times, since several processes may answer on one port.

use certwheel_core::record::HANDSHAKES_PER_ROUND;
use futures_util::{StreamExt, stream};

use super::Server;
use super::failure::Failure;
use super::handshake::{Attempt, Shown};

const AT_ONCE: usize = 4;
/// A process that drops every other connection passes for a limit once in 65,000 times.
const TO_TELL_A_LIMIT: usize = 16;

pub enum Run {
    /// Every handshake has been made.
    Whole,
    /// The first that was not as expected.
    Odd(Shown),
    /// The server began to turn connections away, as under a rate limit.
    Limited,
}

/// Handshakes of one kind with one server.
pub struct Series<'a> {
    pub server: &'a Server,
    pub attempt: Attempt<'a>,
    pub made: usize,
    pub count: usize,
}

impl Series<'_> {
    /// After an odd handshake it can be called again, for the rest.
    pub async fn go_on(&mut self, is_expected: impl Fn(&Shown) -> bool) -> Result<Run, Failure> {
        let attempt: Attempt<'_> = self.attempt;
        let server: &Server = self.server;
        let mut rest = stream::iter(self.made..self.count)
            .map(|_| attempt.make(&server.door))
            .buffer_unordered(AT_ONCE);
        let failure: Failure = loop {
            let shown: Shown = match rest.next().await {
                None => return Ok(Run::Whole),
                Some(Ok(shown)) => shown,
                Some(Err(failure)) => break failure,
            };
            self.made += 1;
            if !is_expected(&shown) {
                return Ok(Run::Odd(shown));
            }
        };
        drop(rest);
        if self.count <= HANDSHAKES_PER_ROUND {
            return Err(failure);
        }
        if self.are_all_turned_away().await {
            Ok(Run::Limited)
        } else {
            Err(failure)
        }
    }

    /// A limit turns every next connection away, and still listens. One broken process among
    /// sound ones turns away only some.
    async fn are_all_turned_away(&self) -> bool {
        let attempt: Attempt<'_> = self.attempt;
        let server: &Server = self.server;
        let mut tries = stream::iter(0..TO_TELL_A_LIMIT)
            .map(|_| attempt.make(&server.door))
            .buffer_unordered(AT_ONCE);
        while let Some(outcome) = tries.next().await {
            if !outcome.is_err_and(|failure| !failure.is_closed() && !failure.is_of_tls()) {
                return false;
            }
        }
        true
    }
}
