//! No member restarts while another is down. `etcd.rs` has the turns of a real cluster.

use super::Hub;
use crate::support::{Running, Site, wait_for};

/// It loads its leaf only as it starts.
const SERVE: &str = "while :; do echo started
    sh -c \"echo \\$\\$ >pid; exec openssl s_server -quiet -www -cert tls/tls.crt -key tls/tls.key -accept $1\"
done";

pub struct Member {
    pub server: Running,
    _daemon: Running,
    pub site: Site,
}

impl Member {
    /// `site` has joined, for `localhost`. It is well while it has a file `healthy`.
    pub fn start(site: Site, patience: &str) -> Self {
        site.write("healthy", "");
        site.write("serve", SERVE);
        site.config(&[
            "names: [localhost]",
            "store: [{files: {dir: tls}}]",
            &format!(
                "verify: [{{address: '{}'}}, {{exec: {{command: test -e healthy}}}}]",
                site.address()
            ),
            &format!("verifyTimeout: {patience}"),
            "escalate: [{exec: {command: 'kill $(cat pid)'}}]",
            "turns: group",
        ]);
        let daemon = site.daemon("--config certwheel.yaml");
        let server = site.start(&format!("sh serve {}", site.address()));
        site.wait_for_status("proof", "verified");
        Self {
            server,
            _daemon: daemon,
            site,
        }
    }
}

/// The first member fails its own check from now on, and `renew` has these arguments.
fn no_turn_is_given_until_it_is_back(renew: &str) {
    let hub = Hub::new();
    let (sick, well) = (
        Member::start(hub.host("a", "localhost"), "1h"),
        Member::start(hub.host("b", "localhost"), "1s"),
    );
    hub.wait_until_well();
    sick.site.sh("rm healthy").ok();
    hub.certwheel(&format!("renew {renew}")).ok();
    wait_for("the hub to know of both", || {
        let status = hub.certwheel("status");
        assert_eq!(well.server.count("started"), 1);
        status.has("command failed") && status.has("waits for its turn")
    });
    // By the time that the hub has seen a later change, it has passed this turn over.
    let _later = hub.idle_host("later");
    hub.wait_for_metric("name=\"later/later\"");
    assert_eq!(hub.process().count("turn to escalate"), 0);

    sick.site.write("healthy", "");
    wait_for("the turn", || well.server.count("started") == 2);
}

#[test]
fn a_member_that_has_failed_since_its_last_check_keeps_the_others_from_restarting() {
    no_turn_is_given_until_it_is_back("host/b");
}

#[test]
fn a_member_that_is_both_stale_and_unhealthy_keeps_the_others_from_restarting() {
    no_turn_is_given_until_it_is_back("");
}
