//! Finding the addresses of a name.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::rr::{Name, RecordType};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::system_conf::read_system_conf;
use tokio::time::timeout;

const MAX_ADDRESSES: usize = 64;
/// For a name server that has another after it. Callers allow a few seconds in all.
const BEFORE_NEXT_SERVER: Duration = Duration::from_millis(1500);
/// Some firewalls drop questions for IPv6 addresses.
const FOR_SECOND_FAMILY: Duration = Duration::from_secs(1);

/// Sorted, and never empty.
pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let found: Vec<IpAddr> = match host.parse::<IpAddr>() {
        Ok(address) => vec![address],
        // A static glibc still loads the machine's NSS modules, and crashes on those of another version.
        Err(_) if cfg!(target_feature = "crt-static") => by_hosts_and_dns(host).await,
        Err(_) => by_libc(host).await,
    };
    if found.is_empty() {
        return Err(io::Error::other("its name does not resolve"));
    }
    let mut addresses: Vec<SocketAddr> = found.iter().map(|it| (*it, port).into()).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses.truncate(MAX_ADDRESSES);
    Ok(addresses)
}

/// With every source that nsswitch.conf names.
async fn by_libc(host: &str) -> Vec<IpAddr> {
    let found = tokio::net::lookup_host((host, 0)).await;
    found.into_iter().flatten().map(|it| it.ip()).collect()
}

/// Reads /etc/hosts and /etc/resolv.conf each time, as glibc does.
async fn by_hosts_and_dns(host: &str) -> Vec<IpAddr> {
    let listed: Vec<IpAddr> = in_hosts_file(host);
    if !listed.is_empty() {
        return listed;
    }
    let Ok(name) = Name::from_str_relaxed(host) else {
        return Vec::new();
    };
    // With no resolv.conf, the name server is this machine.
    let (config, mut options): (ResolverConfig, ResolverOpts) =
        read_system_conf().unwrap_or_else(|_| {
            let own = NameServerConfig::udp_and_tcp(Ipv4Addr::LOCALHOST.into());
            (
                ResolverConfig::from_parts(None, Vec::new(), vec![own]),
                ResolverOpts::default(),
            )
        });
    options.cache_size = 0;
    // In their order. The library would ask two at once, and believe a public one's quicker denial.
    let mut servers = config.name_servers().iter().peekable();
    while let Some(server) = servers.next() {
        let alone = ResolverConfig::from_parts(
            config.domain().cloned(),
            config.search().into(),
            vec![server.clone()],
        );
        let builder = TokioResolver::builder_with_config(alone, TokioRuntimeProvider::default());
        let Ok(resolver) = builder.with_options(options.clone()).build() else {
            continue;
        };
        let limit: Duration = servers
            .peek()
            .map_or(options.timeout * 2, |_| BEFORE_NEXT_SERVER);
        if let Some(found) = ask(&resolver, &name, limit).await {
            return found;
        }
    }
    Vec::new()
}

/// `None` if the server gave no answer.
async fn ask(resolver: &TokioResolver, name: &Name, limit: Duration) -> Option<Vec<IpAddr>> {
    let addresses = |lookup: &Lookup| -> Vec<IpAddr> {
        lookup
            .answers()
            .iter()
            .filter_map(|record| record.data.ip_addr())
            .collect()
    };
    let first = timeout(limit, resolver.lookup(name.clone(), RecordType::A))
        .await
        .ok()?;
    // The second question is for the same name, whichever search domain completed it.
    let (mut found, name, limit): (Vec<IpAddr>, Name, Duration) = match first {
        Ok(lookup) => (
            addresses(&lookup),
            lookup.query().name().clone(),
            FOR_SECOND_FAMILY,
        ),
        Err(error) if error.is_no_records_found() => (Vec::new(), name.clone(), limit),
        Err(_) => return None,
    };
    if let Ok(Ok(lookup)) = timeout(limit, resolver.lookup(name, RecordType::AAAA)).await {
        found.extend(addresses(&lookup));
    }
    Some(found)
}

/// The resolver would go on to ask DNS for a family that the file lacks, and glibc does not.
fn in_hosts_file(host: &str) -> Vec<IpAddr> {
    let bytes: Vec<u8> = std::fs::read("/etc/hosts").unwrap_or_default();
    let host: &str = host.trim_end_matches('.');
    let address_of = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address: IpAddr = words.next()?.parse().ok()?;
        words
            .any(|name| name.eq_ignore_ascii_case(host))
            .then_some(address)
    };
    String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(address_of)
        .collect()
}

/// [`resolve`], for reqwest.
pub struct Resolver;

impl reqwest::dns::Resolve for Resolver {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = resolve(name.as_str(), 0).await?;
            Ok(Box::new(addresses.into_iter()) as reqwest::dns::Addrs)
        })
    }
}
