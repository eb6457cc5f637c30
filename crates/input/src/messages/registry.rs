//! A Confluent schema registry.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogham_types::json::Node;
use ogham_types::{Error, ErrorKind, Result, quoted};
use parking_lot::Mutex;
use serde_json::Value as Json;

use crate::{Access, dynamic_config};

const MAX_CACHED_SCHEMAS: usize = 10_000;
/// An id that is unknown now may be registered later.
const FAILURE_LIFE: Duration = Duration::from_secs(1);
const MAX_REFERENCES: usize = 200;

/// Keeps each schema in its compiled form `T`.
pub(super) struct Registry<T> {
    urls: Vec<String>,
    headers: Vec<(String, String)>,
    agent: ureq::Agent,
    access: Access,
    cache: Mutex<HashMap<u32, Fetched<T>>>,
}

struct Fetched<T> {
    at: Instant,
    schema: Result<Arc<T>>,
}

/// A schema's text, and that of each schema that it refers to, by name.
pub(super) struct Texts {
    pub main: String,
    pub references: Vec<(String, String)>,
}

impl<T> Registry<T> {
    pub fn from_json(node: &Node, access: &Access) -> Result<Self> {
        let urls = [node.strings("url")?, node.strings("urls")?].concat();
        let urls: Vec<String> = urls
            .iter()
            .flat_map(|urls| urls.split(','))
            .map(|url| url.trim().trim_end_matches('/').to_owned())
            .collect();
        if urls.is_empty() {
            return Err(node.error("give [url] or [urls]"));
        }
        urls.iter().try_for_each(|url| access.fetch.check_url(url)).map_err(|error| node.locate(error))?;
        let mut headers = dynamic_config(&node.section("headers")?)?;
        for (key, value) in dynamic_config(&node.section("config")?)? {
            match key.trim_start_matches("schema.registry.") {
                "basic.auth.user.info" => {
                    headers.push(("Authorization".into(), format!("Basic {}", BASE64_STANDARD.encode(value))))
                }
                "bearer.auth.token" => headers.push(("Authorization".into(), format!("Bearer {value}"))),
                "basic.auth.credentials.source" | "bearer.auth.credentials.source" => {}
                _ => return Err(node.locate(Error::unsupported(format_args!("the registry setting {}", quoted(&key))))),
            }
        }
        let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(10))).build().new_agent();
        Ok(Self { urls, headers, agent, access: access.clone(), cache: Mutex::default() })
    }

    /// An id that the registry does not know is the message's fault. Any other failure is the registry's, so the
    /// message waits for it and is not rejected.
    pub fn schema(&self, id: u32, compile: impl FnOnce(Texts) -> Result<T>) -> Result<Arc<T>> {
        let mut cache = self.cache.lock();
        if let Some(known) = cache.get(&id).filter(|known| known.schema.is_ok() || known.at.elapsed() < FAILURE_LIFE) {
            return known.schema.clone();
        }
        let compiled =
            self.texts(id).and_then(compile).map(Arc::new).map_err(|error| error.within(format_args!("schema {id}")));
        if cache.len() == MAX_CACHED_SCHEMAS {
            cache.clear();
        }
        cache.insert(id, Fetched { at: Instant::now(), schema: compiled.clone() });
        compiled
    }

    fn texts(&self, id: u32) -> Result<Texts> {
        let text = |schema: &Json| {
            schema["schema"].as_str().map(str::to_owned).ok_or_else(|| unavailable("its reply holds no schema"))
        };
        let main = self.get(&format!("/schemas/ids/{id}"))?;
        let mut texts = Texts { main: text(&main)?, references: Vec::new() };
        let mut pending: Vec<Json> = main["references"].as_array().cloned().unwrap_or_default();
        while let Some(reference) = pending.pop() {
            let name = reference["name"].as_str().unwrap_or_default();
            if texts.references.len() == MAX_REFERENCES {
                return Err(Error::limit(format!("it refers to over {MAX_REFERENCES} other schemas")));
            }
            if texts.references.iter().all(|(known, _)| known != name) {
                let subject = ogham_types::path_segment(reference["subject"].as_str().unwrap_or_default());
                let schema =
                    self.get(&format!("/subjects/{subject}/versions/{}", reference["version"].as_i64().unwrap_or(-1)))?;
                texts.references.push((name.to_owned(), text(&schema)?));
                pending.extend(schema["references"].as_array().into_iter().flatten().cloned());
            }
        }
        Ok(texts)
    }

    fn get(&self, path: &str) -> Result<Json> {
        let mut outcome = Err(unavailable("it has no URL"));
        for url in &self.urls {
            outcome = self.get_from(url, path);
            if !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Busy) {
                break;
            }
        }
        outcome
    }

    fn get_from(&self, url: &str, path: &str) -> Result<Json> {
        self.access.fetch.check_url(url).map_err(unavailable)?;
        let request = self
            .headers
            .iter()
            .fold(self.agent.get(format!("{url}{path}")), |request, (name, value)| request.header(name, value));
        let mut response = request.call().map_err(unavailable)?;
        let reply = response.body_mut().read_to_vec().map_err(unavailable)?;
        match (response.status().as_u16(), serde_json::from_slice::<Json>(&reply)) {
            (200, Ok(reply)) => Ok(reply),
            // A wrong URL gives 404 too, but without the registry's own code.
            (404, Ok(reply)) if reply["error_code"] == 40403 => {
                Err(Error::invalid("the schema registry does not know it"))
            }
            (status, _) => Err(unavailable(format_args!("it answered {status} for {path}"))),
        }
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Busy, format!("cannot use the schema registry: {cause}"))
}
