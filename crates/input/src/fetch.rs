//! Getting one whole file by its address: a path, a `file:` URL or an HTTP one.

use std::path::Path;
use std::time::SystemTime;

use ogham_types::{Error, ErrorKind, Result, quoted};

use crate::policy::local_path;
use crate::sources::{Content, Download};
use crate::{Access, Input};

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
            return Ok((Download::input(address, Vec::new(), &self.fetch)?, None));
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
}
