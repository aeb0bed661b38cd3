//! The objects whose annotation asks for a caBundle, and whose roots each of them means.

use std::collections::BTreeMap;

use tracing::warn;

use super::front::generated::Origin;
use crate::cert_manager::{INJECT_API_SERVER, INJECT_FROM, INJECT_FROM_SECRET};
use crate::cluster::Object;

pub const INJECT: &str = "certwheel.dev/inject-ca-from";

/// An annotation's key, and its value.
pub type OptIn = (&'static str, String);

#[derive(Clone, PartialEq)]
pub enum Meant {
    /// The first of these RotatingCertificates that exists.
    Certificate(Vec<String>),
    /// By its id. With none, it is the API server's CA.
    Secret(String),
    Nothing,
}

#[derive(Default)]
pub struct Targets(BTreeMap<Object, (OptIn, Meant)>);

impl Targets {
    /// Returns what it meant before, and what it means now.
    pub fn note(&mut self, target: Object, opt_in: Option<OptIn>) -> [Meant; 2] {
        let before: Option<(OptIn, Meant)> = self.0.remove(&target);
        let now: Meant = opt_in.as_ref().map_or(Meant::Nothing, meant);
        if let Some(opt_in) = opt_in {
            let is_news: bool = before.as_ref().is_none_or(|(known, _)| *known != opt_in);
            if is_news && now == Meant::Nothing && opt_in.0 != INJECT_API_SERVER {
                let key: &str = opt_in.0;
                warn!(
                    event = "warning",
                    fix = "write NAMESPACE/NAME",
                    "{target}: {key} names no RotatingCertificate"
                );
            }
            self.0.insert(target, (opt_in, now.clone()));
        }
        [before.map_or(Meant::Nothing, |(_, meant)| meant), now]
    }

    pub fn meanings(&self) -> impl Iterator<Item = &Meant> {
        self.0.values().map(|(_, meant)| meant)
    }

    pub fn select(&self, is_wanted: impl Fn(&Meant) -> bool) -> Vec<(Object, OptIn)> {
        let wanted = self.0.iter().filter(|(_, (_, meant))| is_wanted(meant));
        wanted
            .map(|(target, (opt_in, _))| (target.clone(), opt_in.clone()))
            .collect()
    }
}

fn meant((key, value): &OptIn) -> Meant {
    match *key {
        INJECT_API_SERVER if value == "true" => Meant::Secret(String::new()),
        _ if *key == INJECT_API_SERVER || !value.contains('/') => Meant::Nothing,
        INJECT_FROM_SECRET => Meant::Secret(value.clone()),
        INJECT_FROM => Meant::Certificate(vec![Origin::Certificate.name(value), value.clone()]),
        _ => Meant::Certificate(vec![value.clone()]),
    }
}
