//! Which names an Authority grants to whom.
//!
//! A pattern has the form of a name. In it `*` is one DNS label or path segment, `**` is one or
//! more, and a placeholder stands for something of the holder's. An address may be a CIDR range.

use std::net::IpAddr;

use crate::Problem;
use crate::pki::Name;
use crate::text::quote;

pub const DEFAULT_PATTERNS: [&str; 4] = [
    "**.{namespace}.svc",
    "**.{namespace}.svc.{clusterDomain}",
    "{podIP}",
    "spiffe://{clusterDomain}/ns/{namespace}/sa/{serviceAccount}",
];
const PLACEHOLDERS: [&str; 5] = [
    "{namespace}",
    "{clusterDomain}",
    "{serviceAccount}",
    "{pod}",
    "{podIP}",
];

/// Who asks. A pattern with a placeholder that the holder lacks grants nothing.
#[derive(Clone, Copy, Default)]
pub struct Holder<'a> {
    pub namespace: &'a str,
    pub cluster_domain: &'a str,
    pub service_account: Option<&'a str>,
    pub pod: Option<&'a str>,
    pub pod_ip: Option<&'a str>,
    /// The address of the API server's Service.
    pub api_server: Option<IpAddr>,
}

impl Holder<'_> {
    /// `None` if `text` has a placeholder with no value.
    pub fn expand(&self, text: &str) -> Option<String> {
        let values = [
            Some(self.namespace),
            Some(self.cluster_domain),
            self.service_account,
            self.pod,
            self.pod_ip,
        ];
        PLACEHOLDERS.into_iter().zip(values).try_fold(
            text.trim().to_owned(),
            |text, (placeholder, value)| {
                if text.contains(placeholder) {
                    Some(text.replace(placeholder, value?))
                } else {
                    Some(text)
                }
            },
        )
    }

    pub fn may_have(&self, name: &Name, patterns: &[String]) -> Result<(), Problem> {
        let shown = quote(&name.to_string());
        self.refuse_api_server(name)?;
        let granted: Vec<String> = patterns
            .iter()
            .filter_map(|pattern| self.expand(pattern))
            .collect();
        if granted.iter().any(|pattern| matches(pattern, name)) {
            return Ok(());
        }
        let choices = if granted.is_empty() {
            "(nothing)".into()
        } else {
            granted[..granted.len().min(8)].join(", ")
        };
        Err(Problem::new(
            format!("the name {shown} is not allowed"),
            format!(
                "use a name like {choices}, or have it added to the Authority's `allowedNames`"
            ),
        ))
    }

    pub fn refuse_api_server(&self, name: &Name) -> Result<(), Problem> {
        if self.is_api_server(name) {
            let cause: String = format!("{} is a name of the API server", quote(&name.to_string()));
            return Err(Problem::new(cause, "leave it out"));
        }
        Ok(())
    }

    fn is_api_server(&self, name: &Name) -> bool {
        let full = format!("kubernetes.default.svc.{}", self.cluster_domain);
        [
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
            &full,
        ]
        .iter()
        .any(|host| name.covers(host))
            || matches!(name, Name::Ip(address) if Some(address.to_canonical()) == self.api_server)
    }
}

/// A pattern that could match nothing is a typing error.
pub fn check_pattern(pattern: &str) -> Result<(), Problem> {
    let some = Some("a");
    let anyone = Holder {
        namespace: "a",
        cluster_domain: "a",
        service_account: some,
        pod: some,
        pod_ip: Some("192.0.2.1"),
        api_server: None,
    };
    let text = anyone.expand(pattern).unwrap_or_default();
    let example = match range(&text) {
        Some((address, _)) => Ok(Name::Ip(address)),
        None => text.replace('*', "a").parse(),
    };
    if example.is_ok_and(|name| matches(&text, &name)) {
        return Ok(());
    }
    Err(Problem::new(
        format!("the pattern {} can match no name", quote(pattern)),
        format!(
            "write a name in ASCII or a CIDR range, with * and ** as whole labels, and only {}",
            PLACEHOLDERS.join(", ")
        ),
    ))
}

pub(crate) fn matches(pattern: &str, name: &Name) -> bool {
    let is_uri = pattern.contains("://");
    match name {
        Name::Ip(address) => {
            range(pattern).is_some_and(|(network, bits)| is_within(*address, network, bits))
        }
        Name::Dns(host) => {
            !pattern.contains([':', '/', '@']) && matches_parts(&pattern.to_lowercase(), host, '.')
        }
        Name::Email(address) => pattern
            .split_once('@')
            .zip(address.split_once('@'))
            .is_some_and(|((wanted, domain), (mailbox, host))| {
                !is_uri
                    && (wanted == "*" || wanted == mailbox)
                    && matches_parts(&domain.to_lowercase(), host, '.')
            }),
        // Readers that normalise these would see another path than the one that was checked.
        Name::Uri(uri)
            if uri.contains(['?', '#', '%', '@'])
                || uri.split('/').any(|part| matches!(part, "." | "..")) =>
        {
            pattern == uri
        }
        Name::Uri(uri) => pattern == uri || (is_uri && matches_parts(pattern, uri, '/')),
    }
}

fn matches_parts(pattern: &str, text: &str, separator: char) -> bool {
    let parts: Vec<&str> = text.split(separator).collect();
    // Whether the pattern so far matches the first N parts.
    let mut reached: Vec<bool> = (0..=parts.len()).map(|count| count == 0).collect();
    for wanted in pattern.split(separator) {
        let mut next: Vec<bool> = vec![false];
        for (index, part) in parts.iter().enumerate() {
            next.push(match wanted {
                "**" => !part.is_empty() && (reached[index] || next[index]),
                "*" => !part.is_empty() && reached[index],
                _ => wanted == *part && reached[index],
            });
        }
        reached = next;
    }
    reached[parts.len()]
}

fn range(pattern: &str) -> Option<(IpAddr, u32)> {
    let (address, bits) = pattern
        .split_once('/')
        .map_or((pattern, None), |(address, bits)| (address, Some(bits)));
    let address: IpAddr = address.parse().ok()?;
    let width: u32 = if address.is_ipv4() { 32 } else { 128 };
    Some((
        address,
        bits.map_or(Some(width), |bits| bits.parse().ok())
            .filter(|bits| *bits <= width)?,
    ))
}

fn is_within(address: IpAddr, network: IpAddr, bits: u32) -> bool {
    match (address, network) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants(holder: Holder<'_>, patterns: &[&str], name: &str) -> bool {
        for pattern in patterns {
            check_pattern(pattern).unwrap();
        }
        holder
            .may_have(
                &name.parse().unwrap(),
                &patterns.iter().map(ToString::to_string).collect::<Vec<_>>(),
            )
            .is_ok()
    }

    fn tenant(namespace: &str) -> Holder<'_> {
        Holder {
            namespace,
            cluster_domain: "cluster.local",
            api_server: "10.96.0.1".parse().ok(),
            ..Holder::default()
        }
    }

    #[test]
    fn the_default_grants_a_namespace_its_own_names_only() {
        let pod = Holder {
            service_account: Some("web"),
            pod_ip: Some("10.0.0.7"),
            ..tenant("a")
        };
        for name in ["web.a.svc", "WEB-0.web.a.svc.cluster.local", "*.a.svc"] {
            assert!(grants(tenant("a"), &DEFAULT_PATTERNS, name), "{name}");
        }
        for name in ["10.0.0.7", "spiffe://cluster.local/ns/a/sa/web"] {
            assert!(
                grants(pod, &DEFAULT_PATTERNS, name)
                    && !grants(tenant("a"), &DEFAULT_PATTERNS, name),
                "{name}"
            );
        }
        let others = "a.svc *.svc web.b.svc web.ba.svc web.a.svc.b.svc web.a web 10.0.0.8 x@web.a.svc \
                      https://web.a.svc spiffe://cluster.local/ns/a/sa/db spiffe://cluster.local/ns/a/sa/web/x";
        for name in others.split_whitespace() {
            assert!(!grants(pod, &DEFAULT_PATTERNS, name), "{name}");
        }
    }

    #[test]
    fn no_pattern_grants_a_name_of_the_api_server() {
        let everything = ["**", "0.0.0.0/0", "::/0"];
        let names = "kubernetes kubernetes.default *.default *.default.svc Kubernetes.default.svc. \
                     *.default.svc.cluster.local 10.96.0.1 ::ffff:10.96.0.1";
        for name in names.split_whitespace() {
            assert!(!grants(tenant("default"), &everything, name), "{name}");
        }
        assert!(["web.default.svc", "10.96.0.2"].iter().all(|name| grants(
            tenant("default"),
            &everything,
            name
        )));
    }

    #[test]
    fn wildcards_take_whole_parts_and_ranges_whole_bits() {
        for (pattern, yes, no) in [
            ("*.example.test", "a.example.test", "a.b.example.test"),
            ("**.example.test", "a.b.example.test", "example.test"),
            ("10.1.0.0/17", "10.1.127.1", "10.1.128.1"),
            ("*@example.test", "ops@example.test", "ops@a.example.test"),
            (
                "spiffe://td/ns/{namespace}/**",
                "spiffe://td/ns/a/x/y",
                "spiffe://td/ns/a/../b/x",
            ),
        ] {
            assert!(
                grants(tenant("a"), &[pattern], yes) && !grants(tenant("a"), &[pattern], no),
                "{pattern}"
            );
        }
        for pattern in [
            "",
            "web-*.test",
            "{namspace}.svc",
            "10.0.0.0/33",
            "a b",
            "bücher.test",
        ] {
            assert!(check_pattern(pattern).is_err(), "{pattern}");
        }
    }
}
