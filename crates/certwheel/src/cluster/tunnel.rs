//! Reaching a pod's port through the API server.

use certwheel_core::Problem;
use hyper::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite};

use super::outage::unreachable;
use super::{Cluster, Object};

pub struct Tunnel(kube::api::Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Cluster {
    /// A connection to a pod's port through the API server, which lasts as long as the first value.
    pub async fn forward(
        &self,
        pod: &Object,
        port: u16,
    ) -> Result<(Tunnel, impl AsyncRead + AsyncWrite + Unpin + use<>), Problem> {
        let pods: kube::Api<k8s_openapi::api::core::v1::Pod> =
            kube::Api::namespaced(self.client().await?, &pod.namespace);
        let mut forwarder =
            pods.portforward(&pod.name, &[port])
                .await
                .map_err(|error| match error {
                    kube::Error::Api(status) if status.code == StatusCode::FORBIDDEN => {
                        Problem::new(
                            "this account may not forward a port",
                            "grant `get` and `create` on `pods/portforward`",
                        )
                    }
                    other => unreachable(&other),
                })?;
        let stream = forwarder
            .take_stream(port)
            .ok_or_else(|| Problem::internal("the port was not forwarded"))?;
        Ok((Tunnel(forwarder), stream))
    }
}
