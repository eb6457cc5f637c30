//! Reading a file on another machine to its end, through failures that pass.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use ogham_types::{Cancel, Error, ErrorKind, Result};

/// Failures in a row, with no byte read between them.
const MAX_FAILURES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const STALL: Duration = Duration::from_secs(60);
const CANCEL_CHECK_PERIOD: Duration = Duration::from_millis(100);
const CHUNK_BYTES: usize = 128 << 10;

pub(crate) trait Remote: Send + Sync {
    /// The bytes from `offset` on. A failure that may pass has the kind [`ErrorKind::Busy`].
    fn open(&self, offset: u64) -> Result<(Box<dyn Read + Send>, Version)>;
}

#[derive(Default)]
pub(crate) struct Version {
    /// What tells this version of the file from others.
    pub tag: Option<String>,
    pub size_bytes: Option<u64>,
}

enum Arrival {
    Start(Version),
    /// Empty at the end.
    Chunk(Bytes),
}

pub(crate) struct Resuming {
    remote: Arc<dyn Remote>,
    cancel: Cancel,
    arrivals: Option<Receiver<Result<Arrival>>>,
    chunk: Bytes,
    /// Of the next chunk.
    offset: u64,
    version: Version,
    has_ended: bool,
}

pub(super) fn passing(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Busy, cause.to_string())
}

impl Resuming {
    pub fn new(remote: Arc<dyn Remote>, cancel: Cancel) -> Self {
        let version = Version::default();
        Self { remote, cancel, arrivals: None, chunk: Bytes::new(), offset: 0, version, has_ended: false }
    }

    /// On a thread of its own, so that a silent server does not keep the reader from being cancelled.
    fn transfer(&self) -> Receiver<Result<Arrival>> {
        let ((sender, arrivals), remote, offset) = (sync_channel(8), self.remote.clone(), self.offset);
        let send = move |arrival| sender.send(arrival).is_ok();
        std::thread::spawn(move || {
            let outcome = remote.open(offset).and_then(|(mut reader, version)| {
                let (mut buffer, mut goes_on) = (vec![0; CHUNK_BYTES], send(Ok(Arrival::Start(version))));
                while goes_on {
                    let count = reader.read(&mut buffer).map_err(passing)?;
                    goes_on = send(Ok(Arrival::Chunk(Bytes::copy_from_slice(&buffer[..count])))) && count > 0;
                }
                Ok(())
            });
            outcome.unwrap_or_else(|error| _ = send(Err(error)));
        });
        arrivals
    }

    fn receive(&mut self) -> Result<()> {
        let (arrivals, started) = (self.arrivals.take().unwrap_or_else(|| self.transfer()), Instant::now());
        let chunk = loop {
            self.cancel.check()?;
            let arrival = match arrivals.recv_timeout(CANCEL_CHECK_PERIOD) {
                Err(RecvTimeoutError::Timeout) if started.elapsed() < STALL => continue,
                Err(RecvTimeoutError::Timeout) => return Err(passing("the server has gone silent")),
                arrival => arrival.map_err(|_| Error::internal("a transfer met a bug in Ogham"))??,
            };
            match arrival {
                Arrival::Chunk(chunk) => break chunk,
                Arrival::Start(Version { tag, .. })
                    if self.offset > 0 && (tag.is_none() || tag != self.version.tag) =>
                {
                    return Err(Error::invalid(
                        "the transfer broke, and the file may have changed since it began; try again",
                    ));
                }
                Arrival::Start(Version { tag, size_bytes }) => {
                    self.version = Version { tag, size_bytes: size_bytes.or(self.version.size_bytes) }
                }
            }
        };
        if chunk.is_empty() && self.version.size_bytes.is_some_and(|size| self.offset < size) {
            return Err(passing(format_args!("the server stopped after {} bytes", self.offset)));
        }
        (self.offset, self.has_ended) = (self.offset + chunk.len() as u64, chunk.is_empty());
        (self.arrivals, self.chunk) = (Some(arrivals), chunk);
        Ok(())
    }
}

impl Read for Resuming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut failures = 0;
        while self.chunk.is_empty() && !self.has_ended {
            match self.receive() {
                Err(error) if error.kind == ErrorKind::Busy && failures < MAX_FAILURES => {
                    std::thread::sleep(FIRST_PAUSE * (1 << failures));
                    failures += 1;
                }
                outcome => outcome.map_err(io::Error::other)?,
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
