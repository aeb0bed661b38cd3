//! The example of CONTRIBUTING.md: `source: {signer: {url: ..., tokenFile: ...}}` posts the request
//! to a URL, which answers with a chain. Only the tests compile it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use certwheel_core::authority::SourceId;
use certwheel_core::facts::{Issuing, Offer};
use certwheel_core::order::Answer;
use certwheel_core::pki::{Cert, Fingerprint, pem};
use certwheel_core::record::Record;
use certwheel_core::time::Timestamp;
use certwheel_core::{Problem, ProblemKind};
use hyper::{Method, StatusCode, Uri};

use crate::engine::{Issuer, Order, Reply, Source};
use crate::net;
use crate::net::http::{Client, authority, parse_url};
use crate::settings::{
    Environment, Fields, Input, Key, Kind, Needs, Schema, Setting, Shape, SourceSettings,
};

/// With a schema, an Authority may use it too.
pub const KIND: Kind<dyn SourceSettings> = Kind::new("signer", read).with_schema(Schema {
    about: "A service that signs what is posted to it.",
    keys: KEYS,
});
const KEYS: &[Key] = &[
    Key::required("url", Shape::Url, "Its address."),
    Key::required(
        "token",
        Shape::Credential,
        "A Secret with its bearer token.",
    ),
    Key::config_only("settle"),
];
const TIMEOUT: Duration = Duration::from_secs(15);

struct Signer {
    url: Uri,
    token: Input,
}

/// Both keys are read before either `?`, so that one run reports both faults.
fn read(setting: Setting<'_>) -> Option<Arc<dyn SourceSettings>> {
    let fields: Fields<'_> = setting.declared(KEYS);
    let url = fields.require("url", "https://signer.example.test/sign");
    let url: Option<Uri> = url.and_then(|url| url.with(parse_url));
    let token: Option<Input> = Input::credential(&fields, "token");
    Some(Arc::new(Signer {
        url: url?,
        token: token?,
    }))
}

impl SourceSettings for Signer {
    fn name(&self) -> &'static str {
        KIND.name
    }

    fn needs(&self) -> Needs {
        Needs::server(authority(&self.url)).and(self.token.needs())
    }

    fn build(self: Arc<Self>, _: Environment<'_>) -> Result<Source, Problem> {
        Ok(Source {
            issuer: Some(self),
            ..Source::default()
        })
    }

    /// With this, a new root goes through the stages.
    fn ca(&self) -> Option<SourceId> {
        Some(SourceId::Given(self.id()))
    }

    /// They come only with a chain, so an Authority cannot keep them in a ConfigMap.
    fn tells_roots(&self) -> bool {
        false
    }
}

impl Signer {
    fn id(&self) -> Fingerprint {
        Fingerprint::of(self.url.to_string().as_bytes())
    }
}

#[async_trait]
impl Issuer for Signer {
    async fn describe(&self, _: &Record, _: Timestamp) -> Result<Offer, Problem> {
        Ok(Offer::Issuer(Issuing {
            credentials: self.token.revision().await,
            ..Issuing::new(self.id(), Vec::new())
        }))
    }

    async fn submit(&self, order: Order<'_>) -> Result<Reply, Problem> {
        let login: String = format!("Bearer {}", self.token.word().await?);
        let client = Client {
            roots: &net::system_roots(),
            headers: &[("authorization", &login)],
            ..Client::default()
        };
        let call = client.fetch(&Method::POST, &self.url, order.csr.to_pem(), TIMEOUT);
        let (head, body) = call.await.map_err(|error| {
            let cause: String = format!("the signer cannot be reached: {}", net::describe(&error));
            Problem::new(cause, "check its `url`").of_kind(ProblemKind::Unavailable)
        })?;
        if !head.status.is_success() {
            let cause: String = format!("the signer answered {}", head.status);
            let problem = Problem::new(cause, "read its log");
            // A refusal fails a CertificateSigningRequest for good, and an error may pass.
            return match head.status {
                StatusCode::BAD_REQUEST => Ok(Reply::Refused(problem)),
                _ => Err(problem),
            };
        }
        let chain: Vec<Cert> = pem::certificates(&body)?;
        Ok(Reply::Issued(Answer {
            chain,
            roots: Vec::new(),
        }))
    }
}

#[test]
fn its_keys_serve_a_config_and_an_authority() {
    use serde_json::json;

    use crate::cluster::{Access, Cached, Cluster, secret};
    use crate::settings::Reader;
    use crate::settings::node::Node;

    let cluster = Arc::new(Cluster::new(Access::default()));
    let node = Node::from_json(&json!({"signer": {"url": "https://a.test", "tokenFile": "token"}}));
    let config = Reader::new("/etc".as_ref(), &cluster);
    let needs = config.root(&node).read_kind(&[&KIND]).unwrap().needs();
    assert_eq!(needs.reads, [std::path::Path::new("/etc/token")]);

    let shared = cluster.clone();
    let own = move |name: &str| Arc::new(Cached::new(shared.clone(), secret::object("own", name)));
    let on_authority = Reader::for_authority(&cluster, &own);
    assert!(on_authority.root(&node).read_kind(&[&KIND]).is_none());
    assert_eq!(
        KIND.schema.unwrap().open_api()["required"],
        json!(["url", "tokenSecret"])
    );
}
