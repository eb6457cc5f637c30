//! Getting one whole file by its address: a path, a `file:` URL or an HTTP one.

use std::path::Path;
use std::time::{Duration, SystemTime};

use ogham_types::{Error, ErrorKind, Result, quoted};
use url::Url;

use crate::policy::local_path;
use crate::source::Content;
use crate::{Access, Input};

const MAX_BODY_BYTES: u64 = 256 << 20;
const MAX_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(300);

fn is_http(address: &str) -> bool {
    address.starts_with("http://") || address.starts_with("https://")
}

impl Access {
    /// Refuses what may not be read. The file need not be there yet.
    pub fn check_address(&self, address: &str) -> Result<()> {
        if is_http(address) {
            return self.fetch.check_url(address);
        }
        match self.read.resolve(local_path(address)?.as_ref()) {
            Err(error) if error.kind == ErrorKind::Forbidden => Err(error),
            _ => Ok(()),
        }
    }

    /// A file, or of a folder the newest file whose name is wanted. For a local one, also what changes with it.
    pub fn newest(&self, address: &str, is_wanted: Option<impl Fn(&str) -> bool>) -> Result<(Input, Option<String>)> {
        if is_http(address) {
            return Ok((self.download(address)?, None));
        }
        let path = self.read.resolve(local_path(address)?.as_ref())?;
        let describe = |path: &Path| {
            let (path, metadata) =
                self.read.resolve(path).ok().zip(path.metadata().ok().filter(|metadata| metadata.is_file()))?;
            Some((metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH), path, metadata.len()))
        };
        let in_folder = path.read_dir().into_iter().flatten().flatten();
        let in_folder = in_folder
            .filter(|entry| is_wanted.as_ref().is_none_or(|is_wanted| is_wanted(&entry.file_name().to_string_lossy())));
        let found = describe(&path).or_else(|| in_folder.filter_map(|entry| describe(&entry.path())).max());
        let found = found.ok_or_else(|| Error::invalid(format!("there is no matching file at {}", quoted(address))))?;
        Ok((
            Input { name: found.1.to_string_lossy().into(), content: Content::File(found.1.clone()) },
            Some(format!("{found:?}")),
        ))
    }

    /// Each redirect is checked as the first address was. Messages leave out the login and the query.
    fn download(&self, address: &str) -> Result<Input> {
        let mut url = Url::parse(address).map_err(|error| Error::invalid(format!("the URL is malformed: {error}")))?;
        let name = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Busy, format!("cannot fetch {}: {cause}", quoted(&name)))
        };
        let config = ureq::Agent::config_builder().max_redirects(0).proxy(None).timeout_global(Some(TIMEOUT));
        let agent = config.build().new_agent();
        for _ in 0..=MAX_REDIRECTS {
            self.fetch.check_url(url.as_str())?;
            let mut response = agent.get(url.as_str()).call().map_err(|error| failed(&error))?;
            if !response.status().is_redirection() {
                let body = response.body_mut().with_config().limit(MAX_BODY_BYTES).read_to_vec();
                return Ok(Input::in_memory(&name, body.map_err(|error| failed(&error))?.into()));
            }
            let next = response.headers().get("location").and_then(|next| url.join(next.to_str().ok()?).ok());
            url = next.ok_or_else(|| failed(&"a redirect names no address"))?;
        }
        Err(failed(&format_args!("it redirects over {MAX_REDIRECTS} times")))
    }
}
