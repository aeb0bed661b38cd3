//! Reading objects as any type that serde can make.

use certwheel_core::Problem;
use hyper::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, Status};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::call::{Answer, Call, not_installed};
use super::outage::outage;
use super::{Cluster, Kind, METADATA_LIST, NOT_ENDED, Object, Query, WHOLE, page};
use crate::net::http::escape;

impl Cluster {
    /// `None` if the object is not there.
    pub async fn read<T: DeserializeOwned>(&self, object: &Object) -> Result<Option<T>, Problem> {
        match self.call(Call::get(object)).await? {
            Answer::Done(found) => Ok(Some(found)),
            Answer::NotFound | Answer::Conflict => Ok(None),
        }
    }

    /// It is an error if the object is not there.
    pub async fn read_existing<T: DeserializeOwned>(&self, object: &Object) -> Result<T, Problem> {
        self.read(object).await?.ok_or_else(|| object.missing())
    }

    /// Only one page is held at a time. Gives the resource version of the list.
    ///
    /// An item that is no `T` fails the list, since a gate must not open for want of it. To go on
    /// past such items, list [`JsonText`](super::JsonText) and parse each.
    pub async fn list<T: DeserializeOwned>(
        &self,
        query: &Query,
        mut visit: impl FnMut(T),
    ) -> Result<String, Problem> {
        let accept: &str = if query.is_metadata_only {
            METADATA_LIST
        } else {
            WHOLE
        };
        let limit: u32 = query.page_size();
        let mut next = String::new();
        let mut version: Option<String> = None;
        loop {
            let call = Call {
                verb: "list",
                path: query.path(&format!("limit={limit}&continue={}", escape(&next))),
                accept,
                ..Call::get(&query.all)
            };
            let (status, body) = self.exchange(&call).await?;
            if status == StatusCode::GONE {
                next = token_after_expiry(&body, &next).ok_or_else(|| {
                    outage(format!(
                        "the list of {} took too long",
                        query.all.kind.resource
                    ))
                })?;
                continue;
            }
            if !status.is_success() {
                call.answer::<IgnoredAny>(status, &body)?;
                return Err(not_installed(query.all.kind));
            }
            let page: ListMeta =
                page::read(&body, &mut visit).map_err(|error| call.bad_answer(status, &error))?;
            // Later pages may be newer, and a watch must begin before whatever the first ones lack.
            version = version.or(page.resource_version);
            next = page.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(version.unwrap_or_default());
            }
        }
    }

    /// What `pick` makes of each pod in the namespace of `beside` that `labels` selects and that
    /// has not ended.
    pub async fn list_live_pods<P: DeserializeOwned, T>(
        &self,
        beside: &Object,
        labels: &str,
        pick: impl Fn(&P) -> Option<T>,
    ) -> Result<Vec<T>, Problem> {
        let query = Query {
            fields: NOT_ENDED.into(),
            ..Query::whole(beside.all(&Kind::POD)).labelled(labels)
        };
        let mut picked: Vec<T> = Vec::new();
        self.list(&query, |pod: P| picked.extend(pick(&pod)))
            .await?;
        Ok(picked)
    }
}

/// A list's snapshot ends when etcd is compacted. The server then offers the rest from a newer
/// one, which begins after the last item that was sent.
fn token_after_expiry(answer: &[u8], expired: &str) -> Option<String> {
    let status: Status = serde_json::from_slice(answer).ok()?;
    let token: String = status.metadata.continue_?;
    (!token.is_empty() && token != expired).then_some(token)
}
