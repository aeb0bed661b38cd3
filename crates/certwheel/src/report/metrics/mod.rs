//! `/metrics`, `/healthz` and `/readyz`.

mod authorities;
mod certificates;
mod workloads;

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use certwheel_core::Problem;
use certwheel_core::expiry::End;
use certwheel_core::time::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{Counter, Gauge};
use prometheus_client::registry::Registry;
use tracing::info;

use super::registry::StatusRegistry;
use crate::net;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Says why the process is not ready, if it is not.
pub type Unready = Arc<dyn Fn() -> Option<String> + Send + Sync>;

pub async fn start(
    address: &str,
    registry: Arc<StatusRegistry>,
    unready: Unready,
) -> Result<(), Problem> {
    let listener = net::listen("--metrics", address).await?;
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

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let entries = self.0.entries();
        let mut page = Page {
            encoder,
            now: Timestamp::now(),
            is_large: self.0.is_large,
        };
        certificates::write(&mut page, &entries)?;
        authorities::write(&mut page, &entries)?;
        page.gauge(
            "notifications_failing",
            "Notifiers whose last attempt failed.",
            [(Vec::new(), entries.failing_notifiers.len() as i64)],
        )?;
        if page.is_large {
            workloads::write(&mut page, &entries)?;
            page.gauge(
                "leader",
                "Is 1 on the replica that holds the Lease and has begun its work.",
                [(Vec::new(), entries.is_leading.into())],
            )?;
        }
        Ok(())
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// One answer to a scrape.
struct Page<'a> {
    encoder: DescriptorEncoder<'a>,
    now: Timestamp,
    /// The controller has very many certificates, so it leaves most zeros out.
    is_large: bool,
}

impl Page<'_> {
    fn gauge<'s>(
        &mut self,
        metric: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'s>, i64)>,
    ) -> fmt::Result {
        let mut family = self.encoder.encode_descriptor(metric, help, None, Gauge)?;
        for (labels, value) in samples {
            if labels.is_empty() {
                family.encode_gauge(&value)?;
            } else {
                family.encode_family(&labels)?.encode_gauge(&value)?;
            }
        }
        Ok(())
    }

    fn counter<'s>(
        &mut self,
        metric: &str,
        help: &str,
        samples: impl Iterator<Item = (Labels<'s>, u64)>,
    ) -> fmt::Result {
        let mut family = self
            .encoder
            .encode_descriptor(metric, help, None, Counter)?;
        for (labels, value) in samples {
            let mut sample = family.encode_family(&labels)?;
            sample.encode_counter::<Labels<'_>, u64, u64>(&value, None)?;
        }
        Ok(())
    }

    /// `prefix` is the start of both metrics' names.
    fn ends<'s>(
        &mut self,
        prefix: &str,
        ends: impl Iterator<Item = (Labels<'s>, &'s End)> + Clone,
    ) -> fmt::Result {
        let now: Timestamp = self.now;
        let labelled = ends.map(|(labels, end)| {
            let labels: Labels<'s> = with(labels, "role", end.role.name());
            (with(labels, "subject", &end.subject), end)
        });
        self.gauge(
            &format!("{prefix}_chain_not_after_timestamp_seconds"),
            "When a certificate in the chain ends that certwheel cannot renew.",
            labelled
                .clone()
                .map(|(labels, end)| (labels, end.not_after.as_second())),
        )?;
        self.gauge(
            &format!("{prefix}_chain_expiring"),
            "1 from warnBefore ahead of that end.",
            labelled.map(|(labels, end)| (labels, end.is_near(now).into())),
        )
    }
}

fn with<'a>(mut labels: Labels<'a>, name: &'static str, value: &'a str) -> Labels<'a> {
    labels.push((name, value));
    labels
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}
