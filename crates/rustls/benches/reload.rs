//! The time from a file swap until it is served, and the cost of a handshake beside plain rustls.

#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::Arc;
use std::time::{Duration, Instant};

use certwheel_rustls::Files;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use support::{Ca, handshake};

const SWAPS: usize = 200;
const ROUNDS: usize = 20_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (ca, folder) = (Ca::new(), tempfile::tempdir()?);
    let (client, first) = (ca.client(), ca.issue());
    first.swap_into(folder.path());
    let live: Arc<ServerConfig> = Files::dir(folder.path())
        .watch(default_provider())?
        .server_config()?
        .into();

    let mut delays: Vec<Duration> = Vec::new();
    for _ in 0..SWAPS {
        std::thread::sleep(Duration::from_millis(30));
        let (set, began) = (ca.issue(), Instant::now());
        set.swap_into(folder.path());
        while handshake(&client, &live)?.0 != set.leaf {}
        delays.push(began.elapsed());
    }
    delays.sort();
    println!(
        "swap to served, {SWAPS} swaps: median {:.1?}, worst {:.1?}",
        delays[SWAPS / 2],
        delays[SWAPS - 1]
    );

    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    let fixed: Arc<ServerConfig> = builder
        .with_no_client_auth()
        .with_single_cert(
            vec![first.leaf.into()],
            PrivateKeyDer::from_pem_slice(first.key.as_bytes())?,
        )?
        .into();
    // Taking turns gives both the same share of whatever else the machine is doing.
    let mut times: [Vec<Duration>; 2] = Default::default();
    for round in 0..2 * ROUNDS {
        let (side, began) = ((round + round / 2) % 2, Instant::now());
        handshake(&client, [&fixed, &live][side])?;
        times[side].push(began.elapsed());
    }
    let [fixed, live] =
        times.map(|mut times| 1.0 / times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64());
    println!(
        "full handshakes a second, median of {ROUNDS} each: fixed config {fixed:.0}, certwheel-rustls {live:.0} ({:+.2}%)",
        100.0 * (live / fixed - 1.0)
    );
    Ok(())
}
