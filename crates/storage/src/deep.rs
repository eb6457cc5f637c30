//! Deep storage in a local folder.
//!
//! A file has a new name each time, is synced with its folder before any commit names it, and is never rewritten.
//! No part of its path comes from a user.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use ogham_types::{Error, Result};

pub struct DeepStorage {
    root: PathBuf,
    /// The catalog's id and this server's lease.
    prefix: String,
    next_file: AtomicU64,
}

/// A file that is deleted when dropped, unless it was kept for a commit.
pub struct NewFile {
    location: String,
    path: PathBuf,
    writer: Option<BufWriter<File>>,
    is_kept: bool,
}

impl DeepStorage {
    pub(crate) fn new(root: PathBuf, prefix: String) -> Self {
        Self { root, prefix, next_file: AtomicU64::new(0) }
    }

    pub fn create(&self) -> Result<NewFile> {
        let location = format!("{}/{}.ogh", self.prefix, self.next_file.fetch_add(1, Ordering::Relaxed));
        let path = self.root.join(&location);
        let file = create_folder(&self.root.join(&self.prefix)).and_then(|()| File::create_new(&path));
        let file = file.map_err(|error| Error::storage(format_args!("create {}", path.display()), error))?;
        Ok(NewFile { location, path, writer: Some(BufWriter::with_capacity(1 << 16, file)), is_kept: false })
    }

    pub(crate) fn map(&self, location: &str) -> Result<Bytes> {
        let path = self.root.join(location);
        let bytes = File::open(&path).and_then(|file| ogham_segment::map_file(&file));
        bytes.map_err(|error| Error::storage(format_args!("open {}", path.display()), error))
    }
}

impl NewFile {
    pub fn location(&self) -> &str {
        &self.location
    }

    pub fn writer(&mut self) -> &mut impl Write {
        self.writer.as_mut().expect("the file is not closed yet")
    }

    /// Closes the file, and makes it and its name durable.
    pub fn sync(&mut self) -> Result<()> {
        let writer = self.writer.take().expect("the file is not closed yet");
        let synced = writer
            .into_inner()
            .map_err(io::Error::from)
            .and_then(|file| file.sync_all())
            .and_then(|()| sync_parent(&self.path));
        synced.map_err(|error| Error::storage(format_args!("write {}", self.path.display()), error))
    }

    /// Called before the commit is tried, since a commit that reports a failure may still have landed.
    pub fn keep(mut self) {
        assert!(self.writer.is_none(), "a file is synced before it is committed");
        self.is_kept = true;
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if !self.is_kept
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!(path = %self.path.display(), %error, "cannot remove an unused segment");
        }
    }
}

/// Creates a folder and its parents, durably.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_folder)?;
    fs::create_dir_all(path)?;
    sync_parent(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}
