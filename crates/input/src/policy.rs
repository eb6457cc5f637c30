//! Which of the server's files a spec may read.

use std::path::{Component, Path, PathBuf};

use ogham_types::{Error, ErrorKind, Result, quoted};

#[derive(Clone, Debug)]
pub struct ReadPolicy {
    folders: Vec<PathBuf>,
    allows_hidden_files: bool,
    private: Vec<PathBuf>,
}

impl ReadPolicy {
    /// Allows everything below `folders` but the server's `private` files and folders.
    pub fn new(folders: &[PathBuf], allows_hidden_files: bool, private: &[PathBuf]) -> Result<Self> {
        let resolve = |paths: &[PathBuf]| {
            let unusable = |path: &Path, error| Error::invalid(format!("cannot find {}: {error}", path.display()));
            paths.iter().map(|path| path.canonicalize().map_err(|error| unusable(path, error))).collect::<Result<_>>()
        };
        Ok(Self { folders: resolve(folders)?, allows_hidden_files, private: resolve(private)? })
    }

    pub(crate) fn allows(&self, resolved: &Path) -> bool {
        let is_hidden = |part: Component| part.as_os_str().as_encoded_bytes().starts_with(b".");
        let mut insides = self.folders.iter().filter_map(|folder| resolved.strip_prefix(folder).ok());
        !self.private.iter().any(|private| resolved.starts_with(private))
            && insides.any(|inside| self.allows_hidden_files || !inside.components().any(is_hidden))
    }

    /// Reads a file that a spec names by path or by `file:` URL, such as a descriptor.
    pub(crate) fn read_small_file(&self, name: &str) -> Result<Vec<u8>> {
        const MAX_BYTES: u64 = 16 << 20;
        let path = self.resolve(local_path(name)?.as_ref())?;
        if !path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_BYTES) {
            return Err(Error::invalid(format!(
                "{} is not a regular file of at most {} MiB",
                quoted(name),
                MAX_BYTES >> 20
            )));
        }
        std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", quoted(name))))
    }

    /// Resolves links, and checks where the path leads. Of a path outside, it does not tell whether it exists.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let name = quoted(&path.to_string_lossy());
        let unreadable = |error| {
            Error::invalid(format!(
                "cannot read {name}: {error}; a relative path starts at the server's working directory"
            ))
        };
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let nearest = absolute
            .ancestors()
            .find_map(|ancestor| Some(ancestor.canonicalize().ok()?.join(absolute.strip_prefix(ancestor).ok()?)));
        if !nearest.is_some_and(|nearest| self.allows(&nearest)) {
            let message =
                format!("the server may not read {name}; start it with --allow-read and a folder that holds the file");
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        absolute.canonicalize().map_err(unreadable)
    }
}

/// The path in a `file:` URL, or a path as it is.
pub(crate) fn local_path(name: &str) -> Result<&str> {
    let path = name.strip_prefix("file://").or(name.strip_prefix("file:")).unwrap_or(name);
    path.split_once("://")
        .map_or(Ok(path), |(scheme, _)| Err(Error::unsupported(format_args!("reading from {}", quoted(scheme)))))
}
