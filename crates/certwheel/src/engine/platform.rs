//! The clock and the key generator, which tests replace.

use std::time::Instant;

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::pki::{KeyType, PrivateKey};
use certwheel_core::time::{SignedDuration, Timestamp};
use tokio::sync::Semaphore;

#[async_trait]
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
    async fn sleep(&self, duration: SignedDuration);

    /// For rates, which a clock that is set must not upset.
    fn instant(&self) -> Instant {
        Instant::now()
    }
}

#[async_trait]
pub trait KeyGenerator: Send + Sync {
    async fn generate_key(&self, key_type: KeyType) -> Result<PrivateKey, Problem>;
}

pub trait Platform: Clock + KeyGenerator {}

impl<T: Clock + KeyGenerator> Platform for T {}

pub struct System;

#[async_trait]
impl Clock for System {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn sleep(&self, duration: SignedDuration) {
        tokio::time::sleep(duration.try_into().unwrap_or_default()).await;
    }
}

#[async_trait]
impl KeyGenerator for System {
    async fn generate_key(&self, key_type: KeyType) -> Result<PrivateKey, Problem> {
        static SLOW_AT_ONCE: Semaphore = Semaphore::const_new(2);
        if !is_slow_to_generate(key_type) {
            return PrivateKey::generate(key_type);
        }
        let _turn = SLOW_AT_ONCE.acquire().await;
        let thread = tokio::task::spawn_blocking(move || PrivateKey::generate(key_type));
        thread.await.map_err(Problem::internal)?
    }
}

/// Such a key takes a core for up to seconds.
pub(super) fn is_slow_to_generate(key_type: KeyType) -> bool {
    matches!(
        key_type,
        KeyType::Rsa2048 | KeyType::Rsa3072 | KeyType::Rsa4096
    )
}
