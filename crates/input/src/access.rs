//! What a spec may reach beyond itself: files, hosts, and secrets in the server's environment.

use std::net::{IpAddr, ToSocketAddrs};

use ogham_types::json::{Node, text_of};
use ogham_types::{Error, ErrorKind, Result, quoted};
use ureq::http::Uri;

use crate::ReadPolicy;

#[derive(Clone)]
pub struct Access {
    pub read: ReadPolicy,
    pub fetch: FetchPolicy,
    pub uploads: crate::Uploads,
}

#[derive(Clone, Debug)]
pub struct FetchPolicy {
    /// The private hosts that may be reached; `None` for all of them, as on a server that only loopback can reach.
    pub private_hosts: Option<Vec<String>>,
}

impl FetchPolicy {
    pub fn check_url(&self, url: &str) -> Result<()> {
        let parsed = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let host = parsed
            .as_ref()
            .and_then(Uri::host)
            .ok_or_else(|| Error::invalid("the URL must start with http:// or https:// and name a host"))?;
        self.check_host(host.trim_matches(['[', ']']))
    }

    /// A host that cannot be resolved passes, since connecting to it will fail with a better message.
    pub fn check_host(&self, host: &str) -> Result<()> {
        (host, 0).to_socket_addrs().into_iter().flatten().try_for_each(|address| self.check(host, address.ip()))
    }

    fn check(&self, host: &str, address: IpAddr) -> Result<()> {
        let address = address.to_canonical();
        let (is_link_local, is_private) = match address {
            IpAddr::V4(address) => {
                (address.is_link_local(), address.is_private() || matches!(address.octets(), [100, 64..128, ..]))
            }
            IpAddr::V6(address) => (address.is_unicast_link_local(), address.is_unique_local()),
        };
        let is_listed = self
            .private_hosts
            .as_ref()
            .is_none_or(|hosts| hosts.iter().any(|listed| listed.eq_ignore_ascii_case(host)));
        let refusal = match is_private || address.is_loopback() || address.is_unspecified() {
            _ if is_link_local => "is link-local, which specs may never reach",
            true if !is_listed => "is private; start the server with --allow-fetch and its name",
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Forbidden, format!("the host {} {refusal}", quoted(host))))
    }
}

fn variable(name: &Node) -> Result<String> {
    std::env::var(name.str()?)
        .map_err(|_| name.error(format_args!("the server's environment has no variable {}", name.json)))
}

/// Reads a value, or one of Druid's password providers.
pub fn secret(value: &Node) -> Result<String> {
    match value.get("type") {
        Some(kind) if kind.choice("password provider", &[("environment", true), ("default", false)])? => {
            variable(&value.require("variable")?)
        }
        Some(_) => value.required_str("password").map(str::to_owned),
        None => Ok(text_of(value.json)),
    }
}

/// Reads a map of settings, with Druid's providers for the whole map and for single passwords.
pub fn dynamic_config(map: &Node) -> Result<Vec<(String, String)>> {
    const PROVIDER: &str = "druid.dynamic.config.provider";
    let entries = |map: &Node, read: &dyn Fn(&Node) -> Result<String>| {
        let present = map.keys().filter(|key| *key != PROVIDER).filter_map(|key| Some((key, map.get(key)?)));
        present.map(|(key, value)| Ok((key.to_owned(), read(&value)?))).collect::<Result<Vec<_>>>()
    };
    let mut settings = entries(map, &secret)?;
    if let Some(provider) = map.get(PROVIDER) {
        let provided = match provider
            .require("type")?
            .choice("config provider", &[("environment", true), ("mapString", false)])?
        {
            true => entries(&provider.require("variables")?, &variable)?,
            false => entries(&provider.require("config")?, &secret)?,
        };
        settings.retain(|(key, _)| provided.iter().all(|(overriding, _)| overriding != key));
        settings.extend(provided);
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_hosts_are_never_allowed_and_private_ones_only_when_listed() {
        let allows = |hosts: Option<&[&str]>, host: &str| {
            let policy =
                FetchPolicy { private_hosts: hosts.map(|hosts| hosts.iter().map(|host| host.to_string()).collect()) };
            policy.check(host, host.parse().unwrap()).is_ok()
        };
        for host in ["169.254.0.7", "::ffff:169.254.0.7", "fe80::1"] {
            assert!(!allows(None, host) && !allows(Some(&[host]), host), "{host}");
        }
        for host in ["10.1.2.3", "127.0.0.1", "fd00::1", "0.0.0.0"] {
            assert!(allows(None, host) && allows(Some(&[host]), host) && !allows(Some(&[]), host), "{host}");
        }
        assert!(allows(Some(&[]), "203.0.113.9"));
    }
}
