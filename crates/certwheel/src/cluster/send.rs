//! Sending a request: in its turn, within the deadline, and again if it was put off or the login
//! is out of date.

use std::time::Duration;

use certwheel_core::Problem;
use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use hyper::{Request, Response, StatusCode};
use kube::client::Body;
use serde::de::DeserializeOwned;

use super::call::{Answer, Call};
use super::outage::{silence, unreachable};
use super::{Cluster, TIMEOUT, WHOLE};

const LONGEST_RETRY_AFTER: u64 = 10;

impl Cluster {
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
    ) -> Result<Answer<T>, Problem> {
        let (status, body) = self.exchange(&call).await?;
        call.answer(status, &body)
    }

    /// Priority and fairness puts requests off as a matter of course, and says for how long.
    pub(super) async fn exchange(&self, call: &Call<'_>) -> Result<(StatusCode, Bytes), Problem> {
        let mut retries: u32 = 0;
        loop {
            let (head, body) = self.exchange_once(call).await?.into_parts();
            let seconds = head
                .headers
                .get(RETRY_AFTER)
                .and_then(|it| it.to_str().ok());
            match seconds.and_then(|it| it.parse::<u64>().ok()) {
                Some(seconds)
                    if head.status == StatusCode::TOO_MANY_REQUESTS && retries < self.retries =>
                {
                    retries += 1;
                    let pause = Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER));
                    tokio::time::sleep(pause).await;
                }
                _ => return Ok((head.status, body)),
            }
        }
    }

    pub(super) async fn exchange_once(&self, call: &Call<'_>) -> Result<Response<Bytes>, Problem> {
        // A login with a browser takes longer than a request may, so it is outside the limit.
        self.connect().await?;
        let response: Response<Bytes> = self.send_in_turn(call).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        self.reconnect().await;
        self.send_in_turn(call).await
    }

    async fn send_in_turn(&self, call: &Call<'_>) -> Result<Response<Bytes>, Problem> {
        let _turn = self.turns.acquire().await;
        let exchange = async {
            let (head, body) = self.send(call).await?.into_parts();
            let body = body.collect_bytes().await;
            let body: Bytes = body.map_err(|error| unreachable(&error))?;
            Ok(Response::from_parts(head, body))
        };
        tokio::time::timeout(TIMEOUT, exchange)
            .await
            .map_err(|_| silence())?
    }

    async fn send(&self, call: &Call<'_>) -> Result<Response<Body>, Problem> {
        let (format, body) = call.body.map_or((WHOLE, Vec::new()), |(format, body)| {
            (format, body.to_string().into())
        });
        let query = if call.body.is_some() {
            "?fieldManager=certwheel"
        } else {
            ""
        };
        let request = Request::builder()
            .method(&call.method)
            .uri(format!("{}{query}", call.path))
            .header(CONTENT_TYPE, format)
            .header(ACCEPT, call.accept)
            .body(body.into())
            .map_err(Problem::internal)?;
        self.client()
            .await?
            .send(request)
            .await
            .map_err(|error| unreachable(&error))
    }
}
