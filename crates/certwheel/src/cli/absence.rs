//! What `status` and `ca status` say when the keeper of a certificate or a CA is gone.

use certwheel_core::Problem;
use certwheel_core::spec::About;
use certwheel_core::time::Timestamp;

use crate::cli::output::moment;

pub fn of_keeper(about: &About, seen: Option<Timestamp>, now: Timestamp) -> Problem {
    if let Some((remote, seen)) = about.remote.as_ref().zip(seen) {
        return remote.silence(seen);
    } else if about.is_sidecar() {
        return Problem::new(
            "its sidecar is not running, or its node is silent, so this is only its last report",
            "read the log of its container certwheel, or create the pod anew",
        );
    }
    Problem::new(
        format!(
            "its `certwheel run` has ended or is stuck; {}",
            age(seen, now)
        ),
        "start it again. If cron is to keep it now, run it with --once; if nothing is, use `certwheel forget`",
    )
}

pub fn of_controller(seen: Option<Timestamp>, now: Timestamp) -> Problem {
    Problem::new(
        format!("no controller is running; {}", age(seen, now)),
        "start the Deployment certwheel, and read its log",
    )
}

pub fn of_hub() -> Problem {
    Problem::new(
        "its hub is not running, so this is only its last report",
        "start `certwheel serve`",
    )
}

fn age(seen: Option<Timestamp>, now: Timestamp) -> String {
    match seen {
        Some(seen) => format!(
            "nothing has been checked or renewed since {}",
            moment(seen, now)
        ),
        None => "this is only what it last recorded".into(),
    }
}
