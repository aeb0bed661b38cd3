//! The keys of `solver`.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::text::quote;

use super::{Method, Publisher, Solver, cloudflare, exec, rfc2136, route, webroot};
use crate::settings::{Fields, Key, Setting, Shape};

pub const KEYS: &[Key] = &[
    Key::optional(
        "http",
        Shape::OneOf(HTTP),
        "http-01. The controller answers, behind a route that it makes for each challenge.",
    ),
    Key::config_only("tlsAlpn"),
    Key::optional("dns", Shape::OneOf(DNS), "dns-01, which wildcards need."),
];
const HTTP: &[Key] = &[
    Key::config_only("listen"),
    Key::config_only("webroot"),
    Key::optional("ingressClass", Shape::Name, "The class of the Ingress."),
    Key::optional(
        "gateway",
        Shape::Map(route::GATEWAY),
        "The Gateway for an HTTPRoute. It must allow routes from the controller's namespace.",
    ),
];
const DNS: &[Key] = &[
    Key::optional(
        "rfc2136",
        Shape::Map(rfc2136::KEYS),
        "Dynamic updates, signed with a TSIG key.",
    ),
    Key::optional(
        "cloudflare",
        Shape::Map(cloudflare::KEYS),
        "Cloudflare's API.",
    ),
    Key::config_only("exec"),
];

pub fn read(setting: Setting<'_>) -> Option<Solver> {
    let chosen: Setting<'_> = setting.choice(KEYS)?;
    match chosen.key() {
        "http" => http(&chosen.declared(HTTP)),
        "dns" => dns(chosen.choice(DNS)?),
        _ => Some(Solver {
            method: Method::TlsAlpn,
            listen: Some(listen(&chosen.fields(&["listen"]), 443)?),
            publisher: None,
            spreads_slowly: false,
            advice: "have port 443 of the name pass connections for the protocol acme-tls/1 on to `listen`, unopened",
        }),
    }
}

fn http(fields: &Fields<'_>) -> Option<Solver> {
    if fields.whole.is_on_authority() {
        return Some(Solver {
            method: Method::Http,
            listen: None,
            publisher: Some(route::read(fields)?),
            spreads_slowly: true,
            advice: "check that the name leads to that Ingress class or Gateway, and that this takes routes from the controller's namespace",
        });
    }
    fields.forbid(&["ingressClass", "gateway"], "only an Authority has this");
    let listen: Option<SocketAddr> = listen(fields, 80);
    let (publisher, advice): (Option<Arc<dyn Publisher>>, &str) = match fields.get("webroot") {
        Some(folders) => (
            Some(webroot::read(folders)?),
            "check that the name leads to this machine, and that its server on port 80 runs and serves /.well-known/acme-challenge/ from the webroot",
        ),
        None => (None, "check that port 80 of the name leads to `listen`"),
    };
    Some(Solver {
        method: Method::Http,
        listen: Some(listen?),
        publisher,
        spreads_slowly: false,
        advice,
    })
}

fn dns(chosen: Setting<'_>) -> Option<Solver> {
    let publisher: Arc<dyn Publisher> = match chosen.key() {
        "rfc2136" => rfc2136::read(chosen)?,
        "cloudflare" => cloudflare::read(chosen)?,
        _ => exec::read(chosen)?,
    };
    Some(Solver {
        method: Method::Dns,
        listen: None,
        publisher: Some(publisher),
        spreads_slowly: true,
        advice: "check that the solver writes to the zone that the public sees, and that all its servers follow; if they are slow, raise `checkTimeout` or `wait`",
    })
}

fn listen(fields: &Fields<'_>, default_port: u16) -> Option<SocketAddr> {
    match fields.get("listen") {
        Some(address) => address.with(parse_listen),
        None => Some((Ipv6Addr::UNSPECIFIED, default_port).into()),
    }
}

fn parse_listen(text: &str) -> Result<SocketAddr, Problem> {
    let whole: String = match text.trim().strip_prefix(':') {
        Some(port) => format!("[::]:{port}"),
        None => text.trim().into(),
    };
    let address: Option<SocketAddr> = whole.parse().ok();
    address.filter(|it| it.port() != 0).ok_or_else(|| {
        Problem::new(
            format!("{} is no address to listen on", quote(text)),
            "write :PORT for every address of this machine, or IP:PORT",
        )
    })
}
