//! Where a result's bytes go.

use ogham_types::{Batch, Result};

use crate::{Batches, Session};

/// A result smaller than this is never sent in parts, so its failure can still be a proper error reply.
const CHUNK_BYTES: usize = 256 << 10;

pub struct Output<'a> {
    pub bytes: Vec<u8>,
    has_sent: bool,
    send: &'a mut dyn FnMut(Vec<u8>) -> Result<()>,
}

impl<'a> Output<'a> {
    /// `send` gets each full chunk. The rest stays in `bytes`.
    pub fn new(send: &'a mut dyn FnMut(Vec<u8>) -> Result<()>) -> Self {
        Self { bytes: Vec::with_capacity(4096), has_sent: false, send }
    }

    #[inline]
    pub fn send_if_full(&mut self) -> Result<()> {
        if self.bytes.len() < CHUNK_BYTES {
            return Ok(());
        }
        self.has_sent = true;
        (self.send)(std::mem::replace(&mut self.bytes, Vec::with_capacity(CHUNK_BYTES + 4096)))
    }

    /// Writes batches side by side. `write` is told whether a batch has the first rows.
    pub fn write_batches(
        &mut self,
        mut batches: Batches,
        session: &dyn Session,
        write: impl Fn(&Batch, bool) -> Vec<u8> + Sync,
    ) -> Result<()> {
        const WAVE_CELLS: usize = 1 << 18;
        const WAVE_BYTES: usize = 8 << 20;
        const SHARED_CELLS: usize = 1 << 14;
        let mut is_first = true;
        loop {
            let (mut wave, mut cells, mut bytes) = (Vec::new(), 0, 0);
            while cells < WAVE_CELLS
                && bytes < WAVE_BYTES
                && let Some(batch) = batches.next().transpose()?
            {
                (cells, bytes) = (cells + batch.rows * batch.columns.len(), bytes + batch.size_bytes());
                wave.extend((batch.rows > 0).then_some(batch));
            }
            if wave.is_empty() {
                return Ok(());
            }
            let write = |index: usize| write(&wave[index], is_first && index == 0);
            for text in if cells < SHARED_CELLS {
                (0..wave.len()).map(write).collect()
            } else {
                session.write_each(wave.len(), &write)?
            } {
                if self.bytes.is_empty() {
                    self.bytes = text
                } else {
                    self.bytes.extend_from_slice(&text)
                }
                self.send_if_full()?;
            }
            is_first = false;
        }
    }

    /// Forgets what has been written. False if some of it has gone already.
    pub fn start_again(&mut self) -> bool {
        self.bytes.clear();
        !self.has_sent
    }

    pub fn push(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
    }

    /// Writes a comma before every item of a list but the first.
    #[inline]
    pub fn separate(&mut self, is_first: &mut bool) {
        if !std::mem::take(is_first) {
            self.bytes.push(b',');
        }
    }
}
