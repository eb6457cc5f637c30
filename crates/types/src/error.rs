//! The error that crosses crates. Its kind tells the caller what to do; its message is for the person who must act.

use std::fmt::Display;

use arrow::error::ArrowError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request or its data is wrong, or asks for something that is not implemented.
    Invalid,
    /// The body is not JSON.
    MalformedJson,
    /// The request passes a stated limit.
    Limit,
    /// The memory pool refused.
    OutOfMemory,
    Unauthorized,
    Forbidden,
    NotFound,
    Conflict,
    /// The server is busy, and a retry may succeed.
    Busy,
    Timeout,
    Cancelled,
    /// A disk, a file or the catalog failed: for the operator.
    Storage,
    /// A bug of ours.
    Internal,
}

/// A stretch of SQL text. Lines and columns count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub line: u64,
    pub column: u64,
    pub end_line: u64,
    pub end_column: u64,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub place: Option<Place>,
    /// Whether the message starts with the JSON path of the fault.
    pub(crate) has_path: bool,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), place: None, has_path: false }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Refuses, by name, something that Druid has and Ogham lacks.
    pub fn unsupported(what: impl Display) -> Self {
        Self::invalid(format!("{what} is not implemented"))
    }

    pub fn storage(action: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorKind::Storage, format!("cannot {action}: {cause}"))
    }

    pub fn overflow(operation: &str) -> Self {
        Self::invalid(format!("{operation} overflows a 64-bit integer; cast the values to DOUBLE"))
    }

    /// Says where it happened, ahead of the message.
    pub fn within(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Points at SQL text, unless a narrower place is known already.
    pub fn at(mut self, place: Place) -> Self {
        if self.place.is_none() {
            self.message = format!("{} (line [{}], column [{}])", self.message, place.line, place.column);
            self.place = Some(place);
        }
        self
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::internal(error.to_string())
    }
}

/// A user's text as it appears in a message: in brackets, on one line, and cut to a readable length.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 200;
    let mut shown = String::from("[");
    for (index, char) in text.chars().enumerate() {
        if index == MAX_CHARS {
            shown.push('…');
            break;
        }
        if char.is_control() { shown.extend(char.escape_default()) } else { shown.push(char) }
    }
    shown + "]"
}
