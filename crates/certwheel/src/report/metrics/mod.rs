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
use certwheel_core::text::quote;
use certwheel_core::time::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{Counter, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tracing::info;

use super::registry::StatusRegistry;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

async fn bind(address: &str) -> std::io::Result<TcpListener> {
    let parts = address.rsplit_once(':');
    let Some((host, Ok(port))) = parts.map(|(host, port)| (host, port.parse::<u16>())) else {
        return Err(std::io::Error::other("it is not HOST:PORT"));
    };
    if let Ok(address) = address.parse::<std::net::SocketAddr>() {
        return TcpListener::bind(address).await;
    }
    TcpListener::bind(&crate::net::resolve(host, port).await?[..]).await
}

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
        None => bind(address).await,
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
