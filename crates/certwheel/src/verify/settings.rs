//! The keys of a `verify` target.

use std::sync::Arc;

use certwheel_core::pki::Name;
use certwheel_core::spec::{Endpoint, Hello, Pods, Service, Starttls, Target};

use super::failure::Wording;
use super::pods::{secret_object, service_object};
use super::{Probe, address, exec};
use crate::cluster::{Kind, Object, parse_name};
use crate::engine::Verify;
use crate::settings::common::{self, Command};
use crate::settings::{Environment, Fields, Mode, Needs, Setting, VerifySettings};

const KINDS: [&str; 4] = ["exec", "pods", "service", "address"];
const HELLO_KEYS: [&str; 4] = ["serverName", "starttls", "proxyProtocol", "checkRoots"];

/// `secret` is the one that the certificate is stored in, or supplied by.
pub fn read(setting: Setting<'_>, secret: Option<&Object>) -> Option<Arc<dyn VerifySettings>> {
    let fields = setting.fields(&[&KINDS[..], &HELLO_KEYS].concat());
    let given: Option<usize> = KINDS.iter().position(|kind| fields.get(kind).is_some());
    if let Some(index) = given {
        let cause: String = format!("`{}` is given too", KINDS[index]);
        fields.forbid(&KINDS[index + 1..], &cause);
    }
    if let Some(exec) = fields.get("exec") {
        fields.forbid(&HELLO_KEYS, "the command makes its own connection");
        let command: Command = common::command(&exec.fields(&["command", "timeout"]))?;
        return Some(Arc::new(exec::Settings(command)));
    }
    let hello: Hello = hello(&fields);
    let target: Target = if let Some(setting) = fields.get("pods") {
        Target::Pods(pods(setting, secret, hello)?)
    } else if let Some(setting) = fields.get("service") {
        Target::Service(service(setting, hello)?)
    } else {
        let setting: Setting<'_> = fields.require("address", "\"127.0.0.1:8443\"")?;
        let endpoint: Endpoint = setting.with(address::parse)?;
        Target::Address(Endpoint { hello, ..endpoint })
    };
    Some(Arc::new(target))
}

impl VerifySettings for Target {
    fn needs(&self) -> Needs {
        let list_pods = |beside: &Object| beside.all(&Kind::POD).rights(&["list"]);
        match self {
            Self::Service(service) => {
                let service: Object = service_object(service);
                Needs::rights([service.rights(&["get"]), list_pods(&service)].concat())
            }
            Self::Pods(pods) => Needs::rights(list_pods(&secret_object(pods))),
            Self::Address(_) | Self::Exec(_) => Needs::default(),
        }
    }

    fn build(self: Arc<Self>, environment: Environment<'_>) -> Box<dyn Verify> {
        Box::new(Probe::of(self.target(), environment))
    }

    fn target(&self) -> Target {
        self.clone()
    }
}

impl Probe {
    pub(super) fn of(target: Target, environment: Environment<'_>) -> Self {
        let mut probe = Self::new(target, environment.cluster.clone());
        match environment.mode {
            Mode::Config => {}
            Mode::Pod(address) => {
                probe.wording = Wording::Annotations;
                probe.own_address = address;
            }
            Mode::Tenant => {
                probe.wording = Wording::Object;
                probe.spares_host_network = true;
            }
        }
        probe
    }
}

fn hello(fields: &Fields<'_>) -> Hello {
    let server_name = |setting: Setting<'_>| match setting.parse()? {
        Name::Dns(name) if !name.contains('*') => Some(name),
        _ => setting.refuse(
            "it is not a host name",
            "give the DNS name that clients ask for",
        ),
    };
    Hello {
        server_name: fields.get("serverName").and_then(server_name),
        starttls: fields
            .get("starttls")
            .and_then(|protocol| protocol.with(Starttls::parse)),
        proxy_protocol: fields
            .get("proxyProtocol")
            .and_then(Setting::boolean)
            .unwrap_or_default(),
        skips_roots: fields.get("checkRoots").and_then(Setting::boolean) == Some(false),
    }
}

fn service(setting: Setting<'_>, hello: Hello) -> Option<Service> {
    let fields = setting.fields(&["namespace", "name", "port"]);
    let port: Option<String> = fields.get("port").and_then(|port| port.with(parse_name));
    let object: Object = common::named(&fields, &Kind::SERVICE)?;
    Some(Service {
        namespace: object.namespace,
        name: object.name,
        port,
        hello,
    })
}

fn pods(setting: Setting<'_>, secret: Option<&Object>, hello: Hello) -> Option<Pods> {
    let fields = setting.fields(&["port"]);
    let port: Option<String> = fields.get("port").and_then(|port| port.with(parse_name));
    let secret: &Object = secret.or_else(|| {
        setting.refuse(
            "it stands for the pods that mount this certificate's Secret, and there is none",
            "store it in a `secret`, or verify by `service` or `address`",
        )
    })?;
    Some(Pods {
        namespace: secret.namespace.clone(),
        secret: secret.name.clone(),
        port,
        hello,
    })
}
