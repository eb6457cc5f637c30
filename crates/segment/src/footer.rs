//! What a segment says of itself.

use ogham_types::time::Interval;
use ogham_types::{Column, Type};
use serde::{Deserialize, Serialize};

pub const FORMAT_VERSION: u32 = 1;
pub(crate) const MAGIC: &[u8; 4] = b"OGHM";
/// The footer's length, its checksum, the version and the magic.
pub(crate) const TRAILER_BYTES: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Footer {
    pub rows: usize,
    /// From the first row's time to just past the last's.
    pub time: Interval,
    pub columns: Vec<ColumnMeta>,
    /// The typed columns of the paths inside JSON columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<ColumnMeta>,
    /// How the rows were rolled up, for merges to compare.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollup: Option<serde_json::Value>,
}

impl Footer {
    pub fn schema(&self) -> Vec<Column> {
        self.columns.iter().map(|column| Column::new(&column.name, column.ty)).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnMeta {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    #[serde(flatten)]
    pub encoding: Encoding,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "encoding", rename_all = "camelCase")]
pub enum Encoding {
    Numbers {
        values: Part,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        validity: Option<Part>,
    },
    Strings {
        dictionary: Part,
        ids: Part,
        /// With this, `ids` is an earlier column's part.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        translation: Option<Part>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lengths: Option<Part>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        index: Option<Part>,
    },
    Blobs {
        offsets: Part,
        bytes: Part,
    },
    #[serde(rename_all = "camelCase")]
    Arrays {
        offsets: Part,
        present: Part,
        element_count: usize,
        elements: Box<ColumnMeta>,
    },
    #[serde(rename_all = "camelCase")]
    Json {
        texts: Box<ColumnMeta>,
        /// Those whose values differ in type, and so have no column.
        mixed_paths: Vec<String>,
        has_more_paths: bool,
    },
}

impl Encoding {
    /// Each part of its own, with its role.
    pub fn parts(&self) -> Vec<(&'static str, Part)> {
        let parts = match *self {
            Self::Numbers { values, validity } => vec![("values", Some(values)), ("validity", validity)],
            Self::Strings { dictionary, ids, translation, lengths, index } => {
                let ids = translation.map_or(("ids", Some(ids)), |own| ("translation", Some(own)));
                vec![("dictionary", Some(dictionary)), ids, ("lengths", lengths), ("index", index)]
            }
            Self::Blobs { offsets, bytes } => vec![("offsets", Some(offsets)), ("bytes", Some(bytes))],
            Self::Arrays { offsets, present, ref elements, .. } => {
                return [vec![("offsets", offsets), ("present", present)], elements.encoding.parts()].concat();
            }
            Self::Json { ref texts, .. } => return texts.encoding.parts(),
        };
        parts.into_iter().filter_map(|(role, part)| Some((role, part?))).collect()
    }
}

/// A run of bytes in the file, with its CRC-32.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(usize, usize, u32)", into = "(usize, usize, u32)")]
pub struct Part {
    pub offset: usize,
    pub size_bytes: usize,
    pub checksum: u32,
}

impl From<(usize, usize, u32)> for Part {
    fn from((offset, size_bytes, checksum): (usize, usize, u32)) -> Self {
        Self { offset, size_bytes, checksum }
    }
}

impl From<Part> for (usize, usize, u32) {
    fn from(part: Part) -> Self {
        (part.offset, part.size_bytes, part.checksum)
    }
}
