//! The signals that certwheel itself receives.

use certwheel_core::Problem;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use rustix::process::Signal as Named;
use tokio::signal::unix::{SignalKind, signal};

use crate::os::signal::Signal;

const OWN: [Named; 3] = [Named::TERM, Named::INT, Named::HUP];
const PASSED_ON: [Named; 5] = [Named::QUIT, Named::USR1, Named::USR2, Named::WINCH, Named::ALARM];

pub struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    pub fn catch(has_application: bool) -> Result<Self, Problem> {
        let catch = |named: &Named| {
            let (caught, mut listener) =
                (Signal::of(*named), signal(SignalKind::from_raw(named.as_raw())).map_err(Problem::internal)?);
            Ok(stream::poll_fn(move |context| listener.poll_recv(context)).map(move |()| caught).boxed())
        };
        OWN.iter()
            .chain(PASSED_ON.iter().filter(|_| has_application))
            .map(catch)
            .collect::<Result<_, Problem>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Option<Signal> {
        self.0.next().await
    }
}

/// Logs it, if so.
pub fn is_stop(signal: Signal) -> bool {
    let name = [(Signal::INT, "interrupt"), (Signal::TERM, "terminated")].into_iter().find(|(stop, _)| *stop == signal);
    name.inspect(|(_, name)| tracing::info!(event = "stopping", "{name} received, shutting down")).is_some()
}
