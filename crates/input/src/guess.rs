//! Telling a file's format from its first bytes.

use std::io::Read;
use std::path::Path;

use ogham_types::{Error, Result};
use serde_json::{Value as Json, json};

use crate::Input;
use crate::header::guess_layout;
use crate::splits::in_file;
use crate::unpack::unreadable;

const SAMPLE_BYTES: u64 = 256 << 10;

impl Input {
    /// An `inputFormat` that reads it. `None` if it is empty.
    pub fn guess_format(&self, scratch: &Path) -> Result<Option<Json>> {
        self.guess(scratch, true).map_err(|error| in_file(&self.name, error))
    }

    fn guess(&self, scratch: &Path, may_be_archive: bool) -> Result<Option<Json>> {
        let opened = self.open()?;
        if opened.is_archive() && may_be_archive {
            return self
                .members(opened, scratch)?
                .find_map(|member| member.and_then(|member| member.guess(scratch, false)).transpose())
                .transpose();
        }
        if let Some(kind) = opened.binary_format() {
            return Ok(Some(json!({"type": kind})));
        }
        let mut start = Vec::new();
        opened.into_text().take(SAMPLE_BYTES).read_to_end(&mut start).map_err(unreadable)?;
        if start.contains(&0) {
            return Err(Error::invalid("it is not UTF-8 text, Parquet, ORC or Avro; save it as one of those"));
        }
        Ok(match start.trim_ascii_start() {
            [] => None,
            [b'{', ..] => Some(json!({"type": "json"})),
            [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [b'{' | b']', ..]) => Some(json!({"type": "json"})),
            _ => {
                let (delimiter, title_lines) = guess_layout(&String::from_utf8_lossy(&start));
                Some(
                    json!({"type": "csv", "delimiter": delimiter, "findColumnsFromHeader": true, "skipHeaderRows": title_lines}),
                )
            }
        })
    }
}
