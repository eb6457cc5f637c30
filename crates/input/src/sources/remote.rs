//! Reading a file on another machine to its end, through failures that pass.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use ogham_types::{Error, ErrorKind, Result};

/// Failures in a row, with no byte read between them.
const MAX_FAILURES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub(crate) trait Remote: Send + Sync {
    /// The bytes from `offset` on, and what tells this version of the file from others, if anything does.
    /// A failure that may pass has the kind [`ErrorKind::Busy`].
    fn open(&self, offset: u64) -> Result<(Box<dyn Read + Send>, Option<String>)>;
}

pub(crate) struct Resuming {
    remote: Arc<dyn Remote>,
    reader: Option<Box<dyn Read + Send>>,
    offset: u64,
    version: Option<String>,
}

impl Resuming {
    pub fn new(remote: Arc<dyn Remote>) -> Self {
        Self { remote, reader: None, offset: 0, version: None }
    }

    fn try_read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                let (reader, version) = self.remote.open(self.offset)?;
                if self.offset > 0 && (version.is_none() || version != self.version) {
                    return Err(Error::invalid(
                        "the transfer broke, and the file may have changed since it began; try again",
                    ));
                }
                self.version = version;
                reader
            }
        };
        let count = reader.read(buffer).map_err(|error| Error::new(ErrorKind::Busy, error.to_string()))?;
        (self.reader, self.offset) = (Some(reader), self.offset + count as u64);
        Ok(count)
    }
}

impl Read for Resuming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut failures = 0;
        loop {
            match self.try_read(buffer) {
                Err(error) if error.kind == ErrorKind::Busy && failures < MAX_FAILURES => {
                    std::thread::sleep(FIRST_PAUSE * (1 << failures));
                    failures += 1;
                }
                outcome => return outcome.map_err(|error| io::Error::other(error.message)),
            }
        }
    }
}
