//! `/metrics`, `/healthz` and `/readyz`.

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use certwheel_core::Problem;
use certwheel_core::authority::Stage;
use certwheel_core::record::Part;
use certwheel_core::spec::{Proof, RootsProof};
use certwheel_core::text::quote;
use certwheel_core::time::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tracing::info;

use super::registry::{Entries, StatusRegistry, Summary};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `:9090` listens on every address, as in Go programs.
pub async fn listen(flag: &str, address: &str) -> Result<TcpListener, Problem> {
    let bound = match address
        .strip_prefix(':')
        .and_then(|port| port.parse::<u16>().ok())
    {
        Some(port) => {
            TcpListener::bind(
                &[
                    (std::net::Ipv6Addr::UNSPECIFIED, port).into(),
                    std::net::SocketAddr::from(([0; 4], port)),
                ][..],
            )
            .await
        }
        None => TcpListener::bind(address).await,
    };
    let refuse = |error: std::io::Error| {
        format!(
            "{flag}: cannot listen on {}: {}",
            quote(address),
            crate::net::describe(&error)
        )
    };
    bound.map_err(|error| {
        Problem::new(
            refuse(error),
            "give a free HOST:PORT of this machine, such as 127.0.0.1:9090",
        )
    })
}

/// Says why the process is not ready, if it is not.
pub type Unready = Arc<dyn Fn() -> Option<String> + Send + Sync>;

pub async fn start(
    address: &str,
    registry: Arc<StatusRegistry>,
    unready: Unready,
) -> Result<(), Problem> {
    let listener = listen("--metrics", address).await?;
    if let Ok(address) = listener.local_addr() {
        info!(event = "listening", "serving metrics on {address}");
    }
    let ready = async move || match unready() {
        None => (StatusCode::OK, "ok\n".into()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause + "\n"),
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready));
    tokio::spawn(axum::serve(listener, routes.with_state(registry)).into_future());
    Ok(())
}

async fn metrics(State(statuses): State<Arc<StatusRegistry>>) -> impl IntoResponse {
    let mut registry = Registry::with_prefix("certwheel");
    registry.register_collector(Box::new(Metrics(statuses)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

struct Metrics(Arc<StatusRegistry>);

/// The labels `name` and, in a cluster, `namespace`.
type Identity<'a> = (&'a str, Option<&'a str>);

/// With at most one other label, and the value.
type Sample<'a> = (Identity<'a>, Option<(&'static str, &'static str)>, i64);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let entries = self.0.entries();
        let is_large: bool = self.0.is_large;
        encode_times(&mut encoder, &entries)?;
        encode_proofs(&mut encoder, &entries, is_large)?;
        encode_counters(&mut encoder, &entries, is_large)?;
        encode_authorities(&mut encoder, &entries)?;
        if is_large {
            encoder
                .encode_descriptor(
                    "leader",
                    "Is 1 on the replica that holds the Lease and has begun its work.",
                    None,
                    Gauge,
                )?
                .encode_gauge(&i64::from(entries.is_leading))?;
        }
        Ok(())
    }
}

fn encode_times(encoder: &mut DescriptorEncoder<'_>, entries: &Entries) -> fmt::Result {
    let times = |time: fn(&Summary) -> Option<Timestamp>| {
        let certificates = entries.certificates.values();
        certificates.filter_map(move |one| Some((one.identity(), None, time(one)?.as_second())))
    };
    encode_family(
        encoder,
        "certificate_not_after_timestamp_seconds",
        "When the stored chain ends.",
        Gauge,
        times(|one| one.not_after),
    )?;
    encode_family(
        encoder,
        "certificate_served_not_after_timestamp_seconds",
        "When the first of the leaves seen served ends.",
        Gauge,
        times(|one| one.served_not_after),
    )?;
    encode_family(
        encoder,
        "certificate_renewal_timestamp_seconds",
        "When the certificate is due for renewal.",
        Gauge,
        times(|one| one.renew_at),
    )
}

fn encode_proofs(
    encoder: &mut DescriptorEncoder<'_>,
    entries: &Entries,
    is_large: bool,
) -> fmt::Result {
    let certificates = || entries.certificates.values();
    encode_family(
        encoder,
        "certificate_proof",
        "1 for the proof that the stored leaf has reached.",
        Gauge,
        certificates().flat_map(|one| proof_samples(one)),
    )?;
    encode_family(
        encoder,
        "certificate_roots_proof",
        "1 for the proof that the application trusts the stored roots.",
        Gauge,
        certificates().flat_map(|one| roots_samples(one, is_large)),
    )
}

fn encode_counters(
    encoder: &mut DescriptorEncoder<'_>,
    entries: &Entries,
    is_large: bool,
) -> fmt::Result {
    let certificates = || entries.certificates.values();
    encode_family(
        encoder,
        "rotations",
        "Leaves that replaced an earlier one.",
        Counter,
        certificates().map(|one| (one.identity(), None, one.rotations.cast_signed())),
    )?;
    encode_family(
        encoder,
        "failures",
        "Failed attempts, by stage.",
        Counter,
        certificates().flat_map(|one| failure_samples(one, is_large)),
    )
}

fn encode_authorities(encoder: &mut DescriptorEncoder<'_>, entries: &Entries) -> fmt::Result {
    let authorities = || {
        entries
            .authorities
            .iter()
            .filter_map(|(name, summary)| Some(((&**name, None), summary.as_ref().ok()?)))
    };
    encode_family(
        encoder,
        "ca_not_after_timestamp_seconds",
        "When the root that signs ends.",
        Gauge,
        authorities().map(|(name, ca)| (name, None, ca.not_after.as_second())),
    )?;
    encode_family(
        encoder,
        "ca_stage",
        "1 for the stage that the CA is in.",
        Gauge,
        authorities().flat_map(|(name, ca)| stage_samples(name, ca.stage)),
    )?;
    encode_family(
        encoder,
        "ca_blockers",
        "Consumers that hold the CA in its stage.",
        Gauge,
        authorities().map(|(name, ca)| (name, None, ca.blockers as i64)),
    )
}

fn encode_family<'a>(
    encoder: &mut DescriptorEncoder<'_>,
    metric: &str,
    help: &str,
    kind: MetricType,
    samples: impl Iterator<Item = Sample<'a>>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(metric, help, None, kind)?;
    for ((name, namespace), other, value) in samples {
        let mut labels: Vec<(&str, &str)> = vec![("name", name)];
        if let Some(namespace) = namespace {
            labels.push(("namespace", namespace));
        }
        if let Some(label) = other {
            labels.push(label);
        }
        let mut sample = family.encode_family(&labels)?;
        match kind {
            Counter => sample
                .encode_counter::<Vec<(&str, &str)>, u64, u64>(&value.cast_unsigned(), None)?,
            _ => sample.encode_gauge(&value)?,
        }
    }
    Ok(())
}

fn proof_samples(summary: &Summary) -> impl Iterator<Item = Sample<'_>> {
    Proof::ALL.into_iter().map(|proof| {
        let value: i64 = (summary.proof == Some(proof)).into();
        (summary.identity(), Some(("proof", proof.name())), value)
    })
}

/// The controller has very many certificates, so it leaves the zeros out.
fn roots_samples(summary: &Summary, is_large: bool) -> impl Iterator<Item = Sample<'_>> {
    let sample = |proof: RootsProof| -> Sample<'_> {
        let value: i64 = (summary.roots_proof == Some(proof)).into();
        (summary.identity(), Some(("proof", proof.name())), value)
    };
    let samples = RootsProof::ALL.into_iter().map(sample);
    samples.filter(move |(_, _, value)| *value == 1 || !is_large)
}

fn failure_samples(summary: &Summary, is_large: bool) -> impl Iterator<Item = Sample<'_>> {
    Part::STAGES
        .into_iter()
        .zip(summary.failures)
        .filter(move |(_, count)| *count > 0 || !is_large)
        .map(|(stage, count)| {
            (
                summary.identity(),
                Some(("stage", stage)),
                count.cast_signed(),
            )
        })
}

fn stage_samples(ca: Identity<'_>, current: Stage) -> impl Iterator<Item = Sample<'_>> {
    Stage::ALL.into_iter().map(move |stage| {
        let value: i64 = (stage == current).into();
        (ca, Some(("stage", stage.name())), value)
    })
}

impl Summary {
    fn identity(&self) -> Identity<'_> {
        (&self.name, self.namespace.as_deref())
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}
