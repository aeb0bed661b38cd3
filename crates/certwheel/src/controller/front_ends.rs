//! Which of other people's objects the controller serves: cert-manager's, Ingresses and Gateways.

use certwheel_core::Problem;
use certwheel_core::spec::{Hello, Service};
use certwheel_core::time::{SignedDuration, parse_duration};
use serde::Deserialize;

use crate::cluster::route::Route;
use crate::cluster::{Kind, parse_name};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum CertManager {
    /// It issues, and certwheel delivers and proves
    Follow,
    /// certwheel fulfils its Certificates
    Replace,
}

#[derive(Clone, clap::Args)]
#[group(id = "front-ends")]
#[command(next_help_heading = "cert-manager, Ingress and Gateway")]
pub struct Options {
    /// What to do with cert-manager's Certificates
    #[arg(long, value_enum, value_name = "MODE")]
    pub cert_manager: Option<CertManager>,
    /// How long a stage waits in a rotation of an Issuer's CA
    #[arg(long, default_value = "2m", value_parser = parse_duration, value_name = "DURATION")]
    pub issuer_settle: SignedDuration,
    /// Keep the Secrets of annotated Ingresses and Gateways. A JSON list names their controllers
    #[arg(long, value_parser = parse_controllers, value_name = "JSON")]
    ingress: Option<Controllers>,
}

#[derive(Clone)]
struct Controllers(Vec<IngressController>);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct IngressController {
    class: Option<String>,
    /// `NAMESPACE/NAME`, for a Gateway that has a Service of its own.
    gateway: Option<String>,
    /// `NAMESPACE/NAME`.
    service: String,
    port: Option<u16>,
    #[serde(default)]
    proxy_protocol: bool,
}

impl Options {
    pub fn replaces(&self) -> bool {
        self.cert_manager == Some(CertManager::Replace)
    }

    pub fn follows(&self) -> bool {
        self.cert_manager == Some(CertManager::Follow)
    }

    pub fn has_routes(&self) -> bool {
        self.ingress.is_some() || self.replaces()
    }

    /// Whether it knows what uses each Secret.
    pub fn discovers(&self) -> bool {
        self.ingress.is_some() || self.cert_manager.is_some()
    }

    /// That of the first controller that serves `route`. `port` is a Gateway's listener's.
    pub fn service_of(&self, route: &Route, port: Option<u16>) -> Option<Service> {
        let serves = |it: &&IngressController| {
            let is_its_gateway = |id: &String| Kind::GATEWAY.with_id(id) == route.object;
            it.class.iter().all(|class| *class == route.class)
                && it.gateway.iter().all(is_its_gateway)
        };
        let found: &IngressController = self.ingress.as_ref()?.0.iter().find(serves)?;
        let service = Kind::SERVICE.with_id(&found.service);
        Some(Service {
            namespace: service.namespace,
            name: service.name,
            port: Some(found.port.or(port).unwrap_or(443).to_string()),
            hello: Hello {
                proxy_protocol: found.proxy_protocol,
                skips_roots: true,
                ..Hello::default()
            },
        })
    }
}

fn parse_controllers(text: &str) -> Result<Controllers, Problem> {
    let fix: &str = r#"write it like [{"class": "traefik", "service": "traefik/traefik"}]"#;
    let all: Vec<IngressController> =
        serde_json::from_str(text).map_err(|error| Problem::new(error.to_string(), fix))?;
    for id in all
        .iter()
        .flat_map(|it| it.gateway.iter().chain([&it.service]))
    {
        let lacks_namespace = || Problem::new("a name lacks its namespace", fix);
        let (namespace, name) = id.split_once('/').ok_or_else(lacks_namespace)?;
        parse_name(namespace).and(parse_name(name))?;
    }
    Ok(Controllers(all))
}
