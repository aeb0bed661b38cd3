//! Finding the addresses of a name.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;

const MAX_ADDRESSES: usize = 64;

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
    // With no resolv.conf, the name server is this machine.
    let mut builder = TokioResolver::builder_tokio().unwrap_or_else(|_| {
        let own = NameServerConfig::udp_and_tcp(Ipv4Addr::LOCALHOST.into());
        let config = ResolverConfig::from_parts(None, Vec::new(), vec![own]);
        TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
    });
    builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    builder.options_mut().cache_size = 0;
    let Ok(resolver) = builder.build() else {
        return Vec::new();
    };
    let found = resolver.lookup_ip(host).await;
    found.iter().flat_map(|it| it.iter()).collect()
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
