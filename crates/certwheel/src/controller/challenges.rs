//! Every replica answers http-01, from the journals in the Secrets of the Authorities.

use std::sync::Arc;

use certwheel_core::Problem;
use tokio::net::TcpListener;

use super::cache::ClusterCache;
use crate::issuer::acme::{answer_in, serve_http};
use crate::net;

pub async fn start(cache: &Arc<ClusterCache>) -> Result<(), Problem> {
    let Some(address) = &cache.options.acme_listen else {
        return Ok(());
    };
    let socket: TcpListener = net::listen("--acme-listen", address).await?;
    let cache: Arc<ClusterCache> = cache.clone();
    tokio::spawn(serve_http(socket, move |token| {
        answer(cache.clone(), token)
    }));
    Ok(())
}

/// A watch keeps each Secret's copy fresh, so a stranger's requests cost the API server nothing.
async fn answer(cache: Arc<ClusterCache>, token: String) -> Option<String> {
    for authority in cache.authorities().iter().filter(|it| it.is_outside()) {
        let Ok(Some(secret)) = authority.secret.get().await else {
            continue;
        };
        if let Some(answer) = answer_in(|name| secret.value(name), &token) {
            return Some(answer);
        }
    }
    None
}
