//! A reload for an application that is held back until the first certificate is there.

use async_trait::async_trait;
use certwheel_core::Problem;
use certwheel_core::facts::Reloaded;
use certwheel_core::reason::Reason;
use certwheel_core::record::Delivery;

use crate::engine::{Change, Reload};

pub struct NotAtFirst(pub Box<dyn Reload>);

#[async_trait]
impl Reload for NotAtFirst {
    async fn reload(&self, change: Change<'_>) -> Result<Reloaded, Problem> {
        self.0.reload(change).await
    }

    fn is_needless(&self, delivery: &Delivery) -> bool {
        delivery.reason == Reason::Bootstrap
    }
}
