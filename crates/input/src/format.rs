//! The `inputFormat` of a spec, and the `parseSpec` that came before it.

use std::sync::Arc;

use ogham_types::json::Node;
use ogham_types::{Result, quoted};

use crate::formats::lines::LinePattern;
use crate::{Access, MessageFormat};

#[derive(Clone)]
pub enum Format {
    Json,
    Delimited(Delimited),
    Lines(Arc<LinePattern>),
    Binary {
        kind: Binary,
        reads_binary_as_text: bool,
    },
    /// Each file is one message.
    Message(Arc<MessageFormat>),
}

#[derive(Clone, Copy)]
pub enum Binary {
    Parquet,
    Orc,
    Avro,
}

#[derive(Clone, Debug)]
pub struct Delimited {
    pub delimiter: String,
    /// In CSV a field may be quoted; in Druid's TSV a quote is an ordinary character.
    pub has_quotes: bool,
    /// Whether a space follows each delimiter.
    pub skips_space: bool,
    pub list_delimiter: String,
    /// `None` if they come from the header.
    pub columns: Option<Vec<String>>,
    pub skipped_lines: usize,
    pub parses_numbers: bool,
}

const KEYS: &str = "type format flattenSpec featureSpec keepNullColumns assumeNewlineDelimited useJsonNodeReader \
                    delimiter listDelimiter columns findColumnsFromHeader hasHeaderRow skipHeaderRows tryParseNumbers \
                    binaryAsString pattern timestampSpec dimensionsSpec";

impl Format {
    /// CSV of which nothing more is said: it has a header, and may turn out to have another separator.
    pub fn csv_with_header() -> Self {
        let list_delimiter = "\u{1}".into();
        Self::Delimited(Delimited {
            delimiter: ",".into(),
            has_quotes: true,
            skips_space: false,
            list_delimiter,
            columns: None,
            skipped_lines: 0,
            parses_numbers: false,
        })
    }

    /// Reads an `inputFormat` for files.
    pub fn of_files(node: &Node, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        match node.required_str("type")? {
            "protobuf" | "avro_stream" => Ok(Self::Message(MessageFormat::from_json(node, access, warnings)?.into())),
            kind => Self::from_json(node, kind, warnings),
        }
    }

    pub fn is_text(&self) -> bool {
        !matches!(self, Self::Binary { .. } | Self::Message(_))
    }

    pub fn from_json(node: &Node, kind: &str, warnings: &mut Vec<String>) -> Result<Self> {
        node.warn_of_unknown_keys(KEYS, warnings);
        node.refuse(&["featureSpec", "schema", "extractUnionsByType"])?;
        let binary = |kind| Ok(Self::Binary { kind, reads_binary_as_text: node.flag("binaryAsString")? });
        match kind {
            "json" => Ok(Self::Json),
            "csv" => Delimited::from_json(node, ",", true).map(Self::Delimited),
            "tsv" => Delimited::from_json(node, "\t", false).map(Self::Delimited),
            "regex" => Ok(Self::Lines(LinePattern::from_json(node)?.into())),
            "lines" => Ok(Self::Lines(LinePattern::whole().into())),
            "parquet" => binary(Binary::Parquet),
            "orc" => binary(Binary::Orc),
            "avro_ocf" => binary(Binary::Avro),
            other => Err(node.unknown(
                "input format",
                other,
                &["json", "csv", "tsv", "regex", "lines", "parquet", "orc", "avro_ocf", "protobuf"],
            )),
        }
    }
}

impl Delimited {
    fn from_json(node: &Node, default_delimiter: &str, has_quotes: bool) -> Result<Self> {
        let mark = |key, default| {
            Ok::<_, ogham_types::Error>(
                node.optional(key, Node::str)?.filter(|mark| !mark.is_empty()).unwrap_or(default),
            )
        };
        let (delimiter, list_delimiter) = (mark("delimiter", default_delimiter)?, mark("listDelimiter", "\u{1}")?);
        if delimiter == list_delimiter || delimiter.contains(['\n', '\r']) {
            return Err(node.error(format_args!(
                "the delimiter {} must differ from [listDelimiter] and line ends",
                quoted(delimiter)
            )));
        }
        let columns = node.strings("columns")?;
        let has_header = node.flag("findColumnsFromHeader")? || node.flag("hasHeaderRow")?;
        if columns.is_empty() && !has_header {
            return Err(node.error("give [columns], or set [findColumnsFromHeader] to true"));
        }
        Ok(Self {
            delimiter: delimiter.into(),
            has_quotes,
            skips_space: false,
            list_delimiter: list_delimiter.into(),
            columns: (!has_header).then_some(columns),
            skipped_lines: node.optional("skipHeaderRows", Node::count)?.unwrap_or(0),
            parses_numbers: node.flag("tryParseNumbers")?,
        })
    }
}
