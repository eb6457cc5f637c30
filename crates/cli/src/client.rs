//! Talking to a server.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogham_types::{Error, ErrorKind, Result};
use serde_json::Value as Json;
use ureq::http::{Method, Request};

#[derive(clap::Args)]
pub struct Connection {
    /// The server's address
    #[arg(long, env = "OGHAM_URL", default_value = "http://127.0.0.1:8888")]
    url: String,
    /// The user to log in as
    #[arg(long, env = "OGHAM_USER", default_value = "admin")]
    user: String,
    /// A file that holds the password, if the server needs a login
    #[arg(long, env = "OGHAM_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
}

pub struct Client {
    agent: ureq::Agent,
    url: String,
    authorization: Option<String>,
}

impl Connection {
    pub fn open(self) -> Result<Client> {
        let password = self.password_file.as_deref().map(crate::serve::read_password).transpose()?;
        let authorization =
            password.map(|password| format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{password}", self.user))));
        Ok(Client { authorization, ..Client::new(&self.url) })
    }
}

impl Client {
    pub fn new(url: &str) -> Self {
        let url = if url.contains("://") { url.trim_end_matches('/').to_owned() } else { format!("http://{url}") };
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(10)));
        if ["//127.", "//localhost", "//[::1]"].iter().any(|loopback| url.contains(loopback)) {
            config = config.proxy(None);
        }
        Self { agent: config.build().new_agent(), url, authorization: None }
    }

    /// Returns the reply's body. A failure that a retry may get past has the kind [`ErrorKind::Busy`].
    pub fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: impl ureq::AsSendBody,
    ) -> Result<ureq::BodyReader<'static>> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        for (name, value) in
            headers.iter().copied().chain(self.authorization.as_deref().map(|value| ("Authorization", value)))
        {
            request = request.header(name, value);
        }
        let request = request
            .body(body)
            .map_err(|error| Error::invalid(format!("{} is not a usable --url: {error}", self.url)))?;
        let unreachable = |error| {
            Error::new(ErrorKind::Busy, format!("cannot reach {}: {error}; is `ogham serve` running?", self.url))
        };
        let mut response = self.agent.run(request).map_err(unreachable)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body().into_reader());
        }
        let text = response.body_mut().read_to_string().unwrap_or_default();
        let reply: Json = serde_json::from_str(&text).unwrap_or_default();
        let message = reply["errorMessage"]
            .as_str()
            .or(Some(text.trim()).filter(|text| !text.is_empty() && !text.starts_with('<')));
        let kind = if status.is_server_error() || status == 429 { ErrorKind::Busy } else { ErrorKind::Invalid };
        Err(Error::new(kind, message.map_or_else(|| format!("the server answered {status}"), str::to_owned)))
    }

    pub fn get(&self, path: &str) -> Result<Json> {
        read_json(self.send(Method::GET, path, &[], &[])?)
    }

    pub fn post(&self, path: &str, json: &[u8]) -> Result<impl Read + use<>> {
        self.send(Method::POST, path, &[("Content-Type", "application/json")], json)
    }
}

pub fn read_json(body: impl Read) -> Result<Json> {
    serde_json::from_reader(std::io::BufReader::new(body)).map_err(cut_short)
}

pub fn cut_short(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Busy, format!("the server's reply is cut short or malformed ({error}); its log says why"))
}
