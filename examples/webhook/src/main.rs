//! An admission webhook that refuses objects labelled `forbidden`. Its one argument is the folder
//! where its Secret is mounted, and it never needs a restart for a new certificate.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::post;
use axum_server::tls_rustls::RustlsConfig;
use certwheel_rustls::Files;
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder: String = std::env::args().nth(1).unwrap_or_else(|| "/tls".into());
    let tls = Files::dir(folder).watch(rustls::crypto::aws_lc_rs::default_provider())?;
    let config = RustlsConfig::from_config(Arc::new(tls.server_config()?));
    let app = Router::new().route("/", post(review));
    Ok(
        axum_server::bind_rustls(SocketAddr::from(([0; 4], 8443)), config)
            .serve(app.into_make_service())
            .await?,
    )
}

async fn review(body: String) -> impl IntoResponse {
    let request: Value =
        serde_json::from_str::<Value>(&body).unwrap_or_default()["request"].clone();
    let allowed: bool = request["object"]["metadata"]["labels"]["forbidden"].is_null();
    let response = json!({"uid": request["uid"], "allowed": allowed});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    // With a handshake for each call, a wrong certificate shows at once. A busy webhook would keep its connections.
    (
        [(CONTENT_TYPE, "application/json"), (CONNECTION, "close")],
        review.to_string(),
    )
}
