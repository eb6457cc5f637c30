//! Deep storage in a local folder.
//!
//! A file has a new name each time, is synced with its folder before any commit names it, and is never rewritten.
//! No part of its path comes from a user.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use ogham_types::{Error, Result, fail_point};
use walkdir::WalkDir;

pub struct DeepStorage {
    root: PathBuf,
    catalog_id: String,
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
    pub(crate) fn new(root: PathBuf, catalog_id: &str, lease: i64) -> Self {
        Self {
            root,
            catalog_id: catalog_id.to_owned(),
            prefix: format!("{catalog_id}/{lease}"),
            next_file: AtomicU64::new(0),
        }
    }

    pub fn create(&self) -> Result<NewFile> {
        let location = format!("{}/{}.ogh", self.prefix, self.next_file.fetch_add(1, Ordering::Relaxed));
        let path = self.root.join(&location);
        let file = create_folder(&self.root.join(&self.prefix)).and_then(|()| File::create_new(&path));
        let file = file.map_err(|error| Error::storage(format_args!("create {}", path.display()), error))?;
        Ok(NewFile { location, path, writer: Some(BufWriter::with_capacity(1 << 16, file)), is_kept: false })
    }

    /// The locations of the files that were written for this catalog under its earlier leases.
    pub(crate) fn earlier_files(&self) -> impl Iterator<Item = String> {
        let files = WalkDir::new(self.root.join(&self.catalog_id)).min_depth(2).max_depth(2).into_iter().flatten();
        let locations = files.filter_map(|file| Some(file.path().strip_prefix(&self.root).ok()?.to_str()?.to_owned()));
        locations.filter(|location| location.ends_with(".ogh") && !Path::new(location).starts_with(&self.prefix))
    }

    pub(crate) fn delete(&self, location: &str) {
        remove_unused(&self.root.join(location));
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
        fail_point("before-sync");
        let synced = writer
            .into_inner()
            .map_err(io::Error::from)
            .and_then(|file| file.sync_all())
            .and_then(|()| sync_parent(&self.path));
        fail_point("after-sync");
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
        if !self.is_kept {
            remove_unused(&self.path);
        }
    }
}

/// A file that stays does no harm, and the next start sweeps it.
fn remove_unused(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::warn!(path = %path.display(), %error, "cannot remove an unused segment");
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
