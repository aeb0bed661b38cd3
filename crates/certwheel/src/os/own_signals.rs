//! The signals that certwheel itself receives.

use certwheel_core::Problem;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use rustix::process::Signal as Named;
use tokio::signal::unix::{SignalKind, signal};

use crate::os::signal::Signal;

const OWN: [Named; 3] = [Named::TERM, Named::INT, Named::HUP];
const PASSED_ON: [Named; 5] = [
    Named::QUIT,
    Named::USR1,
    Named::USR2,
    Named::WINCH,
    Named::ALARM,
];

pub struct Signals {
    all: SelectAll<BoxStream<'static, Signal>>,
    /// What the log calls INT and TERM.
    pub stop_names: [&'static str; 2],
}

impl Signals {
    pub fn catch(has_application: bool) -> Result<Self, Problem> {
        let catch = |named: &Named| {
            let caught: Signal = Signal::of(*named);
            let mut listener =
                signal(SignalKind::from_raw(named.as_raw())).map_err(Problem::internal)?;
            Ok(stream::poll_fn(move |context| listener.poll_recv(context))
                .map(move |()| caught)
                .boxed())
        };
        OWN.iter()
            .chain(PASSED_ON.iter().filter(|_| has_application))
            .map(catch)
            .collect::<Result<_, Problem>>()
            .map(|all| Self {
                all,
                stop_names: ["SIGINT", "SIGTERM"],
            })
    }

    pub async fn next(&mut self) -> Option<Signal> {
        self.all.next().await
    }

    /// Logs it, if so.
    pub fn is_stop(&self, signal: Signal) -> bool {
        let name = [Signal::INT, Signal::TERM]
            .into_iter()
            .zip(self.stop_names)
            .find(|(stop, _)| *stop == signal);
        name.inspect(|(_, name)| {
            tracing::info!(event = "stopping", "{name} received, shutting down")
        })
        .is_some()
    }

    pub async fn stop(&mut self) {
        while self
            .next()
            .await
            .is_some_and(|signal| !self.is_stop(signal))
        {}
    }
}
