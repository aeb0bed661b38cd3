//! Each kind of trouble is caused, shows in `status`, a metric and a notification, and clears.

use certwheel_core::record::Part;
use certwheel_core::standing::Trouble;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Running, Site, free_port, wait_for};

/// It makes a test of each row, and a match that does not compile while a kind has none.
macro_rules! table {
    ($($test:ident: $pattern:pat = $trouble:expr => $row:expr,)*) => {
        fn has_a_row(trouble: Trouble) -> &'static str {
            match trouble {
                $($pattern => stringify!($test),)*
                // It needs a CA, so its row is in `acme::revocation`.
                Trouble::Fault(Part::Revocation) => "revocation",
            }
        }
        $(
            #[test]
            fn $test() {
                assert_eq!(has_a_row($trouble), stringify!($test));
                check(&Site::new(), $trouble, &$row);
            }
        )*
    };
}

/// The lines are for a shell. `config` has the keys of `web` beside its store.
pub struct Row {
    pub prepare: &'static str,
    pub config: &'static [&'static str],
    pub cause: &'static str,
    pub mend: &'static str,
}

const NAMES: &str = "names: [localhost]";
const FOLLOWED: &str = "source: {files: {cert: in/tls.crt, key: in/tls.key, ca: in/ca.crt}}";
const SUPPLY: &str = "certwheel run localhost --out in --state other --once --lifetime 30d";
const BREAK_A_RENEWAL: Row = Row {
    prepare: "true",
    config: &[],
    cause: "touch broken && certwheel renew",
    mend: "rm broken",
};

table! {
    state: Trouble::Fault(Part::State) = Trouble::Fault(Part::State) => Row {
        prepare: "true",
        config: &[NAMES],
        cause: "r=$(ls state/cert.*) && cp $r record && ln -s . loop && mv -T loop $r",
        mend: "mv -T record state/cert.*",
    },
    source: Trouble::Fault(Part::Source) = Trouble::Fault(Part::Source) => Row {
        prepare: SUPPLY,
        config: &[FOLLOWED],
        cause: "mv in/tls.key key",
        mend: "mv key in/tls.key",
    },
    hook: Trouble::Fault(Part::Hook) = Trouble::Fault(Part::Hook) => Row {
        prepare: "mkdir hooks && echo 'test ! -e broken' >hooks/pre-renew",
        config: &[NAMES, "hooks: hooks"],
        ..BREAK_A_RENEWAL
    },
    issuance: Trouble::Fault(Part::Issuance) = Trouble::Fault(Part::Issuance) => Row {
        config: &["source: {exec: {command: 'test ! -e broken && openssl req -x509 -newkey ed25519 -nodes -subj /CN=a \
                   -addext subjectAltName=DNS:a.test -keyout $CERTWHEEL_KEY -out $CERTWHEEL_CERT'}}"],
        ..BREAK_A_RENEWAL
    },
    trust: Trouble::Fault(Part::Trust(_)) = Trouble::Fault(Part::Trust(0)) => Row {
        prepare: "mkdir trust",
        config: &[NAMES, "trust: [{file: {path: trust/roots.pem}}]"],
        cause: "ln -s . loop && mv -T loop trust/roots.pem",
        mend: "rm trust/roots.pem",
    },
    store: Trouble::Fault(Part::Store(_)) = Trouble::Fault(Part::Store(0)) => Row {
        prepare: "true",
        config: &[NAMES],
        cause: "cp tls/..data/.certwheel.json stamp && echo '{\"version\": 99}' >tls/..data/.certwheel.json && touch tls/x",
        mend: "cp stamp tls/..data/.certwheel.json && rm tls/x",
    },
    preflight: Trouble::Fault(Part::Preflight) = Trouble::Fault(Part::Preflight) => Row {
        config: &[NAMES, "preflight: [{exec: {command: test ! -e broken}}]"],
        ..BREAK_A_RENEWAL
    },
    reload: Trouble::Fault(Part::Reload(_)) = Trouble::Fault(Part::Reload(0)) => Row {
        config: &[NAMES, "reload: [{exec: {command: test ! -e broken}}]"],
        ..BREAK_A_RENEWAL
    },
    verify: Trouble::Fault(Part::Verify) = Trouble::Fault(Part::Verify) => Row {
        config: &[NAMES, "verify: [{exec: {command: test ! -e broken}}]", "verifyTimeout: 1s"],
        ..BREAK_A_RENEWAL
    },
    escalate: Trouble::Fault(Part::Escalate(_)) = Trouble::Fault(Part::Escalate(0)) => Row {
        config: &[NAMES, "verify: [{exec: {command: test ! -e broken}}]", "verifyTimeout: 1s", "escalate: [{exec: {command: 'false'}}]"],
        ..BREAK_A_RENEWAL
    },
    expiring: Trouble::Expiring = Trouble::Expiring => Row {
        prepare: SUPPLY,
        config: &[FOLLOWED, "warnBefore: 2d"],
        cause: "certwheel run localhost --out in --state other --once --lifetime 1d",
        mend: SUPPLY,
    },
    expired: Trouble::Expired = Trouble::Expired => Row {
        prepare: SUPPLY,
        config: &[FOLLOWED],
        cause: "certwheel run localhost --out in --state other --once --lifetime 15s",
        mend: SUPPLY,
    },
    overdue: Trouble::Overdue = Trouble::Overdue => Row {
        prepare: "mkdir hooks && echo 'while test -e broken; do sleep 0.1; done' >hooks/pre-renew",
        config: &[NAMES, "hooks: hooks", "lifetime: 80s", "renewAt: 10%"],
        cause: "touch broken",
        mend: "rm broken",
    },
    unfinished: Trouble::Unfinished = Trouble::Unfinished => Row {
        prepare: "true",
        config: &[NAMES, "verifyTimeout: 1s"],
        cause: "echo '    verify: [{exec: {command: test -e started}}]' >>certwheel.yaml",
        mend: "touch started",
    },
    ca_failed: Trouble::CaFailed = Trouble::CaFailed => Row {
        prepare: "true",
        config: &[NAMES],
        cause: "cp state/ca.json ca && echo damaged >state/ca.json",
        mend: "mv ca state/ca.json",
    },
    ca_blocked: Trouble::CaBlocked = Trouble::CaBlocked => Row {
        prepare: "certwheel run late.test --out late --min-proof assumed --once",
        config: &[NAMES, "source: {ca: {settle: 0s}}", "minProof: assumed"],
        cause: "certwheel ca rotate",
        mend: "until certwheel run late.test --out late --min-proof assumed --once && certwheel ca status | grep -q Steady; do :; done; \
               certwheel run late.test --out late --min-proof assumed --once",
    },
}

pub fn check(site: &Site, trouble: Trouble, row: &Row) {
    let port = free_port();
    site.sh(row.prepare).ok();
    let own = [
        "store: [{files: {dir: tls}}]",
        "notify: [{exec: {command: cat >>told}}]",
    ];
    site.config(&[&own, row.config].concat());
    let daemon: Running = site.daemon(&format!(
        "--config certwheel.yaml --metrics 127.0.0.1:{port}"
    ));
    let status = || site.certwheel("status --json --config certwheel.yaml");
    let is_in_metrics = || {
        let (start, end) = metric(trouble);
        let page = site.metrics(port);
        assert!(page.contains("certwheel_"), "no metrics");
        page.lines()
            .any(|it| it.starts_with(start) && it.ends_with(&end))
    };
    let is_clear = || status().code == Some(0) && !is_in_metrics();
    wait_for("all to be well", is_clear);

    let config = site.read("certwheel.yaml");
    site.sh(row.cause).ok();
    if site.read("certwheel.yaml") != config {
        daemon.signal(Signal::HUP);
    }
    wait_for("status to show it", || {
        let status = status();
        status.code == Some(1) && shows(trouble, &status.json())
    });
    wait_for("the metric", is_in_metrics);
    let told = site.inbox("told").wait_for("problems", "", trouble.name());
    assert!(told["cause"] != "" && told["fix"] != "", "{told}");

    site.sh(row.mend).ok();
    wait_for("it to clear", is_clear);
    site.inbox("told").wait_for("recovered", "", trouble.name());
    assert_eq!(
        site.inbox("told")
            .entries("problems", "", trouble.name())
            .len(),
        1
    );
}

fn shows(trouble: Trouble, status: &Value) -> bool {
    let (web, ca) = (&status["certificates"][0], &status["authorities"][0]);
    let mut faults = web["faults"].as_array().into_iter().flatten();
    match trouble {
        Trouble::Fault(part) => faults.any(|fault| fault["stage"] == part.stage()),
        Trouble::Expiring | Trouble::Expired | Trouble::Overdue => web["state"] == trouble.name(),
        Trouble::Unfinished => web["state"] == "waiting" && faults.count() > 0,
        Trouble::CaFailed => ca["faults"][0].is_object(),
        Trouble::CaBlocked => ca["blockers"][0].is_object(),
    }
}

/// How its line starts and ends.
fn metric(trouble: Trouble) -> (&'static str, String) {
    let state = |name: &str| {
        (
            "certwheel_certificate_state{",
            format!("state=\"{name}\"}} 1"),
        )
    };
    match trouble {
        Trouble::Fault(part) => (
            "certwheel_certificate_fault{",
            format!("stage=\"{}\"}} 1", part.stage()),
        ),
        Trouble::Expiring | Trouble::Expired | Trouble::Overdue => state(trouble.name()),
        Trouble::Unfinished => state("waiting"),
        Trouble::CaFailed => ("certwheel_ca_fault{", "} 1".into()),
        Trouble::CaBlocked => ("certwheel_ca_blockers{", "} 1".into()),
    }
}
