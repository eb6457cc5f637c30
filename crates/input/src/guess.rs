//! Telling a file's format from its first bytes.

use std::io::Read;
use std::path::Path;

use ogham_types::{Error, Result, quoted};
use serde_json::{Value as Json, json};

use crate::Input;
use crate::header::guess_layout;
use crate::splits::in_file;
use crate::unpack::{Opened, unreadable};

const SAMPLE_BYTES: u64 = 256 << 10;

/// The `inputFormat` that reads them all.
pub fn guess_format(inputs: &[Input], scratch: &Path) -> Result<Json> {
    let mut first: Option<(Input, Json)> = None;
    let mut see = |input: &Input, opened| {
        let Some(format) = guess(opened)? else { return Ok(()) };
        match first.get_or_insert_with(|| (input.clone(), format.clone())) {
            (_, known) if *known == format => Ok(()),
            (other, _) => Err(Error::invalid(format!(
                "{} differs from {} in its format, separator or title; load them one at a time",
                quoted(&input.name),
                quoted(&other.name)
            ))),
        }
    };
    for input in inputs {
        let seen = input.open().and_then(|opened| match opened.is_archive() {
            true => input
                .members(opened, scratch)?
                .try_for_each(|member| member.and_then(|member| see(&member, member.open()?))),
            false => see(input, opened),
        });
        seen.map_err(|error| in_file(&input.name, error))?;
    }
    first.map(|(_, format)| format).ok_or_else(|| Error::invalid("the files are empty"))
}

/// `None` if it is empty.
fn guess(opened: Opened) -> Result<Option<Json>> {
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
