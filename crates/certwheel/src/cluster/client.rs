//! Putting the client together. kube's own would resolve names through glibc, refuse a version 1
//! client certificate, and run a login plugin three times.

use std::sync::Arc;
use std::time::Duration;

use certwheel_core::pki::{Cert, Pair};
use certwheel_core::{Problem, ProblemKind};
use hyper::header::{AUTHORIZATION, HeaderValue, USER_AGENT};
use hyper::{Request, StatusCode, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use super::connect::Destination;
use super::login::{Grant, Login};
use crate::net::{self, dial::dial};

/// For the connection, a proxy's tunnel and the TLS handshake together.
const TO_CONNECT: Duration = Duration::from_secs(30);

/// Its `valid_until` says when to build another.
pub(super) async fn build(destination: Destination) -> Result<kube::Client, Problem> {
    let Destination { mut config, proxy } = destination;
    let agent = HeaderValue::from_static(concat!("certwheel/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));
    let login: Arc<Login> = Arc::new(Login::take_from(&mut config.auth_info).await?);

    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls(&config, login.identity())?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = ServerName::try_from(name)
            .map_err(|_| unusable("tls-server-name", "it is no host name"))?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let tcp = service_fn(move |url: Uri| dial(url, proxy.clone()));
    let https = https.enable_http1().wrap_connector(tcp);
    let connector = service_fn(move |url: Uri| {
        let connecting = tokio::time::timeout(TO_CONNECT, https.clone().oneshot(url));
        Box::pin(async { connecting.await.map_err(std::io::Error::from)? })
    });
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(connector);

    let valid_until = login.ends();
    let send = service_fn(move |mut request: Request<Body>| {
        let (http, login) = (http.clone(), login.clone());
        async move {
            let grant: Arc<Grant> = login.grant().await?;
            if let Some(header) = &grant.authorization {
                request.headers_mut().insert(AUTHORIZATION, header.clone());
            }
            let response = http.request(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                login.note_refusal(&grant).await;
            }
            Ok::<_, BoxError>(response)
        }
    });
    // Its errors may quote a token, or what a provider's command printed.
    let other_login = config
        .auth_layer()
        .map_err(|_| unusable("auth-provider", "it gave no token"))?;
    let headers = config
        .extra_headers_layer()
        .map_err(|_| unusable("as", "it cannot stand in a header"))?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(other_login)
        .layer(headers)
        .service(send);
    Ok(kube::Client::new(service, config.default_namespace).with_valid_until(valid_until))
}

fn tls(config: &kube::Config, identity: Option<&Pair>) -> Result<ClientConfig, Problem> {
    const FIELD: &str = "certificate-authority";
    // A pod's roots are read again as they change, which kube does.
    let is_left_to_kube: bool = config.root_cert_file.is_some() || config.accept_invalid_certs;
    let mut tls: ClientConfig = match &config.root_cert {
        Some(roots) if !is_left_to_kube => {
            let roots: Vec<Cert> = roots.iter().flat_map(|der| Cert::from_der(der)).collect();
            if roots.is_empty() {
                return Err(unusable(FIELD, "it holds no certificate in PEM"));
            }
            net::verified_by(&roots).map_err(Problem::internal)?
        }
        None if !is_left_to_kube => {
            net::verified_by(&net::system_roots()).map_err(Problem::internal)?
        }
        _ if config.accept_invalid_certs => net::unverified().map_err(Problem::internal)?,
        _ => {
            // kube asks for the process's provider.
            Arc::unwrap_or_clone(net::provider()).install_default().ok();
            let loaded = config.rustls_client_config();
            loaded.map_err(|_| unusable(FIELD, "it holds no certificate that can be used"))?
        }
    };
    if let Some(pair) = identity {
        let key = net::certified(pair).map_err(|_| unusable("client-key", "it cannot sign"))?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
    }
    Ok(tls)
}

pub(super) fn unusable(field: &str, cause: &str) -> Problem {
    Problem::new(
        format!("the kubeconfig's `{field}` cannot be used: {cause}"),
        "check that kubectl works with it",
    )
    .of_kind(ProblemKind::Unauthenticated)
}
