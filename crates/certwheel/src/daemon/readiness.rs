//! Telling systemd that the units after certwheel's may start.

use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::os::systemd;
use crate::report::registry::StatusRegistry;
use crate::report::summary::Summary;

/// A slow issuer must not hold up the boot, or have systemd end the start as failed.
const LONGEST_START: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Once each certificate is stored or has failed. It waits for no reload or proof, since the server
/// may be one of those units.
pub async fn tell_systemd(socket: SocketAddr, registry: Arc<StatusRegistry>) {
    let is_on_its_way = |_: &str, summary: &Summary| summary.failing_stages().is_empty();
    let stored = async {
        while registry.find_unready(is_on_its_way).is_some() {
            sleep(LOOK_EVERY).await;
        }
    };
    timeout(LONGEST_START, stored).await.ok();
    if let Err(error) = systemd::tell_ready(&socket) {
        warn!(
            event = "unfinished",
            "systemd was not told of the start: {error}"
        );
    }
}
