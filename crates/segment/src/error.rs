use ogham_types::{Error, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum SegmentError {
    #[error("it is not an Ogham segment")]
    NotASegment,
    #[error("it has format version {found}, but this build reads up to {newest}; use a newer Ogham")]
    FormatTooNew { found: u32, newest: u32 },
    #[error("the checksum of {part} is wrong; restore the file from a backup, or load its interval again")]
    Checksum { part: String },
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
}

impl From<SegmentError> for Error {
    fn from(error: SegmentError) -> Self {
        Self::new(ErrorKind::Storage, error.to_string())
    }
}

pub(crate) fn ensure(holds: bool, complaint: &'static str) -> Result<(), SegmentError> {
    if holds { Ok(()) } else { Err(SegmentError::Damaged(complaint)) }
}
