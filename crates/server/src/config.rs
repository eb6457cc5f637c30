//! How a server is set up.

use std::net::SocketAddr;
use std::path::PathBuf;

use ogham_types::{Error, Result};
use serde_json::{Map, Value as Json};

#[derive(Clone, Debug)]
pub struct Config {
    pub data_folder: PathBuf,
    pub listen: Vec<Listen>,
    /// With none: on loopback the working directory less its hidden files, and otherwise nothing.
    pub readable_folders: Vec<PathBuf>,
    /// Files that hold secrets, which no spec may read.
    pub private_files: Vec<PathBuf>,
    /// The private hosts that specs may reach once the server is beyond loopback.
    pub fetchable_hosts: Vec<String>,
    pub public_urls: Vec<String>,
    pub admin_password: Option<String>,
    pub allows_no_login: bool,
    pub query_context: Map<String, Json>,
    pub memory_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Listen {
    pub address: SocketAddr,
    /// Whether the server goes on without it if it is taken.
    pub is_optional: bool,
}

impl Config {
    pub(crate) fn is_loopback(&self) -> bool {
        self.listen.iter().all(|listen| listen.address.ip().is_loopback())
    }
}

/// Half of the machine's or the cgroup's memory. The rest is left to the page cache, which holds the segments.
pub fn default_memory_bytes() -> Result<usize> {
    let unknown =
        |error| Error::invalid(format!("cannot tell how much memory there is ({error}); give --memory-limit"));
    let mut system = sysinfo::System::new().map_err(unknown)?;
    system.refresh_memory();
    let total = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory());
    Ok((total / 2) as usize)
}
