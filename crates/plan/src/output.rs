//! Where a result's bytes go.

use ogham_types::Result;

/// A result smaller than this is never sent in parts, so its failure can still be a proper error reply.
const CHUNK_BYTES: usize = 256 << 10;

pub struct Output<'a> {
    pub bytes: Vec<u8>,
    send: &'a mut dyn FnMut(Vec<u8>) -> Result<()>,
}

impl<'a> Output<'a> {
    /// `send` gets each full chunk. The rest stays in `bytes`.
    pub fn new(send: &'a mut dyn FnMut(Vec<u8>) -> Result<()>) -> Self {
        Self { bytes: Vec::with_capacity(4096), send }
    }

    #[inline]
    pub fn send_if_full(&mut self) -> Result<()> {
        if self.bytes.len() < CHUNK_BYTES {
            return Ok(());
        }
        (self.send)(std::mem::replace(&mut self.bytes, Vec::with_capacity(CHUNK_BYTES + 4096)))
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
