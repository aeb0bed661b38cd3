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
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tracing::info;

use super::registry::{StatusRegistry, Summary};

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
    listener
        .local_addr()
        .iter()
        .for_each(|address| info!(event = "listening", "serving metrics on {address}"));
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
        use MetricType::{Counter, Gauge};
        let entries = self.0.entries();
        let certificates = || entries.certificates.values().map(|summary| &**summary);
        let authorities = || {
            entries
                .authorities
                .iter()
                .filter_map(|(name, summary)| Some(((&**name, None), summary.as_ref().ok()?)))
        };
        let times = |time: fn(&Summary) -> Option<Timestamp>| {
            certificates()
                .filter_map(|one| Some((one.identity(), None, time(one)?.as_second())))
                .collect()
        };
        let families: [(&str, &str, MetricType, Vec<Sample<'_>>); 10] = [
            (
                "certificate_not_after_timestamp_seconds",
                "When the stored chain ends.",
                Gauge,
                times(|one| one.not_after),
            ),
            (
                "certificate_served_not_after_timestamp_seconds",
                "When the first of the leaves seen served ends.",
                Gauge,
                times(|one| one.served_not_after),
            ),
            (
                "certificate_renewal_timestamp_seconds",
                "When the certificate is due for renewal.",
                Gauge,
                times(|one| one.renew_at),
            ),
            (
                "certificate_proof",
                "1 for the proof that the stored leaf has reached.",
                Gauge,
                certificates()
                    .flat_map(|one| {
                        Proof::ALL.map(|proof| {
                            (
                                one.identity(),
                                Some(("proof", proof.name())),
                                (one.proof == Some(proof)).into(),
                            )
                        })
                    })
                    .collect(),
            ),
            (
                "certificate_roots_proof",
                "1 for the proof that the application trusts the stored roots.",
                Gauge,
                certificates()
                    .flat_map(|one| roots_samples(one, self.0.is_large))
                    .collect(),
            ),
            (
                "rotations",
                "Leaves that replaced an earlier one.",
                Counter,
                certificates()
                    .map(|one| (one.identity(), None, one.rotations.cast_signed()))
                    .collect(),
            ),
            (
                "failures",
                "Failed attempts, by stage.",
                Counter,
                certificates()
                    .flat_map(|one| {
                        Part::STAGES
                            .into_iter()
                            .zip(one.failures)
                            .filter(|(_, count)| *count > 0 || !self.0.is_large)
                            .map(|(stage, count)| {
                                (one.identity(), Some(("stage", stage)), count.cast_signed())
                            })
                    })
                    .collect(),
            ),
            (
                "ca_not_after_timestamp_seconds",
                "When the root that signs ends.",
                Gauge,
                authorities()
                    .map(|(name, ca)| (name, None, ca.not_after.as_second()))
                    .collect(),
            ),
            (
                "ca_stage",
                "1 for the stage that the CA is in.",
                Gauge,
                authorities()
                    .flat_map(|(name, ca)| {
                        Stage::ALL.map(|stage| {
                            (
                                name,
                                Some(("stage", stage.name())),
                                (ca.stage == stage).into(),
                            )
                        })
                    })
                    .collect(),
            ),
            (
                "ca_blockers",
                "Consumers that hold the CA in its stage.",
                Gauge,
                authorities()
                    .map(|(name, ca)| (name, None, ca.blockers as i64))
                    .collect(),
            ),
        ];
        for (metric, help, kind, samples) in families {
            let mut family = encoder.encode_descriptor(metric, help, None, kind)?;
            for ((name, namespace), other, value) in samples {
                let labels: Vec<(&str, &str)> = [("name", name)]
                    .into_iter()
                    .chain(namespace.map(|namespace| ("namespace", namespace)))
                    .chain(other)
                    .collect();
                let mut sample = family.encode_family(&labels)?;
                match kind {
                    Counter => sample.encode_counter::<Vec<(&str, &str)>, u64, u64>(
                        &value.cast_unsigned(),
                        None,
                    )?,
                    _ => sample.encode_gauge(&value)?,
                }
            }
        }
        if self.0.is_large {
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

/// The controller has very many certificates, so it leaves the zeros out.
fn roots_samples(summary: &Summary, is_large: bool) -> impl Iterator<Item = Sample<'_>> {
    let sample = |proof: RootsProof| -> Sample<'_> {
        let value: i64 = (summary.roots_proof == Some(proof)).into();
        (summary.identity(), Some(("proof", proof.name())), value)
    };
    let samples = RootsProof::ALL.into_iter().map(sample);
    samples.filter(move |(_, _, value)| *value == 1 || !is_large)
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
