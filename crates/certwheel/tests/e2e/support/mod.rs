mod booted;
mod guide;
mod inbox;
mod network;
mod openssl;
mod pebble;
mod pinned;
mod process;
mod proxies;
pub mod seats;
mod site;
mod traffic;
mod vault;

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use self::booted::Booted;
pub use self::guide::Guide;
pub use self::network::{Machine, Network};
pub use self::pebble::{Bind, Pebble};
pub use self::pinned::{assert_pinned, pinned, shape};
pub use self::process::{Ran, Running};
pub use self::site::Site;
pub use self::traffic::{Client, Traffic};
pub use self::vault::Vault;

pub const CERTWHEEL: &str = env!("CARGO_BIN_EXE_certwheel");

/// A path in the checkout.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if condition() {
            return;
        }
        assert!(
            began.elapsed() < Duration::from_secs(120),
            "gave up waiting for {what}"
        );
        // The longer the wait and the dearer the question, the more of the cores go to the others.
        let pause = (asked.elapsed() * 2).max(began.elapsed() / 20);
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

/// Runs certwheel until it says `text`, and gives that run. On a busy machine, a server may miss
/// the short time that it gets for a probe or a guess, so one run alone proves nothing.
#[track_caller]
pub fn wait_to_hear(site: &Site, arguments: &str, text: &str) -> Ran {
    let mut heard: Option<Ran> = None;
    wait_for(text, || {
        heard = Some(site.certwheel(arguments)).filter(|ran| ran.has(text));
        heard.is_some()
    });
    heard.unwrap()
}

/// From below the ephemeral range, so that no client takes it before the server does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 20) as u16 * 300;
    std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed))
        // Not by listening: a fork in another thread would hold the port until its `exec`.
        .find(|port| TcpStream::connect(("127.0.0.1", *port)).is_err())
        .unwrap()
}
