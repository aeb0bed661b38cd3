//! The real clock and key generator.

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::pki::{KeyType, PrivateKey};
use certwheel_core::time::{SignedDuration, Timestamp};

use tokio::sync::Semaphore;

use super::Host;

pub struct System;

#[async_trait]
impl Host for System {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn sleep(&self, duration: SignedDuration) {
        tokio::time::sleep(duration.try_into().unwrap_or_default()).await;
    }

    async fn generate_key(&self, key_type: KeyType) -> Result<PrivateKey, Problem> {
        /// Each takes a core for up to seconds.
        static RSA_AT_ONCE: Semaphore = Semaphore::const_new(2);
        if !key_type.name().starts_with("rsa") {
            return PrivateKey::generate(key_type);
        }
        let _turn = RSA_AT_ONCE.acquire().await;
        tokio::task::spawn_blocking(move || PrivateKey::generate(key_type))
            .await
            .map_err(Problem::internal)?
    }
}
