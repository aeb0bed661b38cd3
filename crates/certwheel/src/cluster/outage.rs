//! The problems that say the API server is away, and will pass without anyone's help.

use std::io;

use certwheel_core::{Problem, ProblemKind};
use rustls::AlertDescription;

use crate::net;

const CHECK: &str = "check the cluster, and that kubectl works from here";

/// A refused certificate counts, since a server may show a wrong one while it is being replaced.
pub fn is_outage(problem: &Problem) -> bool {
    matches!(
        problem.kind,
        ProblemKind::Unavailable | ProblemKind::CertificateRefused
    )
}

pub(super) fn outage(cause: impl Into<String>) -> Problem {
    Problem::new(cause, CHECK).of_kind(ProblemKind::Unavailable)
}

pub(super) fn silence() -> Problem {
    outage("the API server gave no answer within 15s")
}

/// Names only the root cause: the outer ones may quote a login plugin's output.
pub(super) fn unreachable(error: &kube::Error) -> Problem {
    if let Some(of_login) = net::find::<Problem>(error) {
        return of_login.clone();
    }
    let root: Option<&io::Error> = net::find(error);
    let cause: String = match root {
        Some(error) => net::describe(error),
        None => "the connection or the login failed".into(),
    };
    let problem: Problem = outage(format!("the API server cannot be reached: {cause}"));
    if net::find(error).is_some_and(is_about_a_certificate) {
        return problem.of_kind(ProblemKind::CertificateRefused);
    }
    problem
}

fn is_about_a_certificate(error: &rustls::Error) -> bool {
    matches!(
        error,
        rustls::Error::InvalidCertificate(_)
            | rustls::Error::AlertReceived(
                AlertDescription::BadCertificate
                    | AlertDescription::CertificateExpired
                    | AlertDescription::CertificateRequired
                    | AlertDescription::CertificateRevoked
                    | AlertDescription::CertificateUnknown
                    | AlertDescription::UnknownCA
                    | AlertDescription::UnsupportedCertificate
            )
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use certwheel_core::authority::{Authority, Policy};
    use certwheel_core::pki::{KeyType, PrivateKey};
    use certwheel_core::time::Timestamp;
    use rustls::pki_types::PrivatePkcs8KeyDer;
    use serde_json::json;

    use super::*;
    use crate::cluster::{Access, Cluster};

    #[tokio::test]
    async fn a_server_under_another_ca_is_told_from_one_that_is_away() {
        let keys = [(); 2].map(|()| PrivateKey::generate(KeyType::default()).unwrap());
        let [served, trusted] = keys.clone().map(|key| {
            let policy = Policy {
                lifetime: None,
                settle: None,
                has_signer: false,
            };
            Authority::found(key, policy, Timestamp::now())
                .unwrap()
                .current
                .certificate
        });
        let key = PrivatePkcs8KeyDer::from(keys[0].pkcs8().to_vec());
        let config = rustls::ServerConfig::builder_with_provider(crate::net::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![served.der().to_vec().into()], key.into())
            .unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (stream, _) = listener.accept().await.unwrap();
            tokio_rustls::TlsAcceptor::from(Arc::new(config))
                .accept(stream)
                .await
                .ok();
            // The second caller is hung up on.
            listener.accept().await.ok();
        });
        let roots = STANDARD.encode(trusted.to_pem());
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": server, "certificate-authority-data": roots}}],
            "users": [{"name": "u", "user": {}}],
        });
        let cluster = Cluster::new(Access {
            given: Some(serde_json::from_value(kubeconfig).unwrap()),
            ..Access::default()
        });
        for kind in [ProblemKind::CertificateRefused, ProblemKind::Unavailable] {
            let problem = cluster.user().await.unwrap_err();
            assert_eq!(problem.kind, kind, "{problem}");
            assert!(is_outage(&problem));
        }
    }
}
