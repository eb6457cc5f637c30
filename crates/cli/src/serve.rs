//! `ogham serve`.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use ogham_server::{Config, Listen, Server};
use ogham_types::{Error, Result, did_you_mean, quoted};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

const PORT: u16 = 8888;
/// Druid's coordinator, broker and overlord.
const DRUID_PORTS: [u16; 3] = [8081, 8082, 8090];
const MIN_MEMORY: ByteSize = ByteSize::mib(64);

#[derive(clap::Args, Default)]
pub struct Options {
    /// A TOML file whose keys are these flags. Flags and variables override it
    #[arg(long, env = "OGHAM_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This server's files
    #[arg(long, env = "OGHAM_DATA_DIR", value_name = "DIR", default_value = "ogham-data")]
    pub data_dir: PathBuf,
    /// An address or a port to serve on; may repeat [default: loopback 8888, and 8081, 8082 and 8090 where free]
    #[arg(long, env = "OGHAM_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = address)]
    pub listen: Vec<SocketAddr>,
    /// A folder that specs may read; may repeat [default: on loopback, the working directory less its hidden files]
    #[arg(long, env = "OGHAM_ALLOW_READ", value_name = "DIR", value_delimiter = ':')]
    pub allow_read: Vec<PathBuf>,
    /// A private host that specs may reach once the server is beyond loopback; may repeat
    #[arg(long, env = "OGHAM_ALLOW_FETCH", value_name = "HOST", value_delimiter = ',')]
    pub allow_fetch: Vec<String>,
    /// A URL by which clients reach the server, as behind a proxy; may repeat
    #[arg(long, env = "OGHAM_PUBLIC_URL", value_name = "URL", value_delimiter = ',')]
    pub public_url: Vec<String>,
    /// Turns logins on, with the user `admin` and the password in this file
    #[arg(long, env = "OGHAM_ADMIN_PASSWORD_FILE", value_name = "FILE")]
    pub admin_password_file: Option<PathBuf>,
    /// Serve beyond loopback with no login
    #[arg(long, env = "OGHAM_INSECURE_NO_AUTH")]
    pub insecure_no_auth: bool,
    /// A default for every query's context; may repeat
    #[arg(long, env = "OGHAM_QUERY_CONTEXT", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = key_value)]
    pub query_context: Vec<(String, String)>,
    /// For queries, ingestion and caches together, such as 4GiB [default: half of the machine's or cgroup's memory]
    #[arg(long, env = "OGHAM_MEMORY_LIMIT", value_name = "SIZE")]
    pub memory_limit: Option<ByteSize>,
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let resolved = text.parse().map(loopback).ok().or_else(|| text.to_socket_addrs().ok()?.min());
    resolved.ok_or_else(|| "give a port, or an address such as 127.0.0.1:8888".into())
}

pub fn key_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or_else(|| "write it as KEY=VALUE".into())
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}

/// The file's text, less the line end that editors add.
pub fn read_password(path: &Path) -> Result<String> {
    let password = read_text(path)?.trim_end_matches(['\r', '\n']).to_owned();
    if password.is_empty() {
        Err(Error::invalid(format!("{} is empty; put the password in it", path.display())))
    } else {
        Ok(password)
    }
}

pub fn with_defaults_from(mut command: clap::Command, path: &Path) -> Result<clap::Command> {
    let in_file = |message: String| Error::invalid(format!("{}: {message}", path.display()));
    let table: toml::Table = read_text(path)?.parse().map_err(|error: toml::de::Error| in_file(error.to_string()))?;
    for (key, value) in table {
        let flags: Vec<&str> =
            command.get_arguments().filter_map(|flag| flag.get_long()).filter(|flag| *flag != "config").collect();
        if !flags.contains(&key.replace('_', "-").as_str()) {
            return Err(in_file(format!("key {} is unknown{}", quoted(&key), did_you_mean(&key, flags))));
        }
        let text = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let values: Vec<String> = match &value {
            toml::Value::Array(items) => items.iter().map(text).collect(),
            toml::Value::Table(entries) => {
                entries.iter().map(|(key, value)| format!("{key}={}", text(value))).collect()
            }
            single => vec![text(single)],
        };
        command = command.mut_arg(key.replace('-', "_"), |flag| flag.default_values(values));
    }
    Ok(command)
}

impl Options {
    pub fn into_config(self) -> Result<Config> {
        let mut listen: Vec<Listen> =
            self.listen.iter().map(|&address| Listen { address, is_optional: false }).collect();
        if listen.is_empty() {
            listen.extend(
                [PORT]
                    .into_iter()
                    .chain(DRUID_PORTS)
                    .map(|port| Listen { address: loopback(port), is_optional: port != PORT }),
            );
        }
        if let Some(limit) = self.memory_limit.filter(|limit| *limit < MIN_MEMORY) {
            return Err(Error::invalid(format!(
                "a --memory-limit of {limit} is too small; give at least {MIN_MEMORY}"
            )));
        }
        Ok(Config {
            data_folder: self.data_dir,
            listen,
            readable_folders: self.allow_read,
            private_files: self
                .admin_password_file
                .iter()
                .chain(&self.config)
                .filter(|path| path.is_file())
                .cloned()
                .collect(),
            fetchable_hosts: self.allow_fetch,
            public_urls: self.public_url,
            admin_password: self.admin_password_file.as_deref().map(read_password).transpose()?,
            allows_no_login: self.insecure_no_auth,
            query_context: self.query_context.into_iter().map(|(key, value)| (key, value.into())).collect(),
            memory_bytes: self
                .memory_limit
                .map_or_else(ogham_server::default_memory_bytes, |limit| Ok(limit.as_u64() as usize))?,
        })
    }
}

pub fn run(options: Options) -> Result<()> {
    until_stopped(options.into_config()?, "info", |addresses| {
        println!(
            "Ogham is listening on {}",
            addresses.iter().map(|address| format!("http://{address}")).collect::<Vec<_>>().join(" ")
        );
        Ok(())
    })
}

/// Serves until Ctrl-C or SIGTERM, or until `alongside`, which runs on its own thread once the server is up, fails.
pub fn until_stopped(
    config: Config,
    log_level: &str,
    alongside: impl FnOnce(Vec<SocketAddr>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let filter =
        EnvFilter::try_from_env("OGHAM_LOG").unwrap_or_else(|_| EnvFilter::new(format!("error,ogham={log_level}")));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    let runtime = ogham_server::runtime()?;
    let outcome = runtime.block_on(async {
        let listen =
            |kind| signal(kind).map_err(|error| Error::internal(format!("cannot listen for signals: {error}")));
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let server = Server::start(config).await?;
        let addresses = server.addresses().to_vec();
        let outcome = tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            Ok(Err(error)) = tokio::task::spawn_blocking(|| alongside(addresses)) => Err(error),
        };
        server.stop().await;
        outcome
    });
    runtime.shutdown_background();
    outcome
}
