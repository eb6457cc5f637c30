//! The messages of a stream, and the formats that they come in.

pub(crate) mod avro;
mod envelope;
mod protobuf;
mod registry;

use std::ops::Range;
use std::sync::Arc;

use ogham_types::json::Node;
use ogham_types::{Error, ErrorKind, Result};

use self::avro::Avro;
use self::envelope::Envelope;
use self::protobuf::Protobuf;
use crate::header::Layout;
use crate::row_writer::RowWriter;
use crate::{Access, Fields, Format, Records, delimited, json};

/// Messages in the order read, with their bytes in one buffer.
#[derive(Default)]
pub struct Messages {
    bytes: Vec<u8>,
    pub items: Vec<Message>,
}

pub struct Message {
    pub origin: Arc<Origin>,
    pub offset: Offset,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Range<usize>>,
    pub headers: Vec<(String, Option<Range<usize>>)>,
    pub value: Range<usize>,
    /// Whether it has no value, as opposed to an empty one.
    pub is_tombstone: bool,
}

/// A topic's partition, or a stream's shard.
#[derive(Debug, PartialEq, Eq)]
pub struct Origin {
    pub stream: String,
    pub partition: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offset {
    Number(i64),
    Sequence(Arc<str>),
}

impl Messages {
    pub fn store(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub fn bytes(&self, range: &Range<usize>) -> &[u8] {
        &self.bytes[range.clone()]
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + self.items.len() * size_of::<Message>()
    }
}

impl std::fmt::Display for Offset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Sequence(sequence) => sequence.fmt(f),
        }
    }
}

/// The `inputFormat` of a supervisor.
pub struct MessageFormat {
    payload: Payload,
    envelope: Option<Envelope>,
}

enum Payload {
    Text(Format),
    Avro(Avro),
    Protobuf(Protobuf),
}

impl MessageFormat {
    pub fn from_json(node: &Node, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        if !matches!(node.required_str("type")?, "kafka" | "kinesis") {
            return Ok(Self { payload: Payload::from_json(node, access, warnings)?, envelope: None });
        }
        let payload = Payload::from_json(&node.require("valueFormat")?, access, warnings)?;
        Ok(Self { payload, envelope: Some(Envelope::from_json(node, access, warnings)?) })
    }

    pub fn of_text(format: Format) -> Self {
        Self { payload: Payload::Text(format), envelope: None }
    }

    /// For a file that is one message.
    pub(crate) fn decode_file(&self, bytes: &[u8], fields: &Fields, writer: &mut RowWriter) -> Result<()> {
        self.payload.decode(bytes, fields, writer)
    }

    /// Whether keys and headers are read.
    pub fn has_envelope(&self) -> bool {
        self.envelope.is_some()
    }

    /// Hands over the records of some messages. A record's place is the position of its message.
    /// A message that cannot be read is rejected; an error means that a later try may do better.
    pub fn decode(
        &self,
        messages: &Messages,
        positions: Range<usize>,
        fields: &Fields,
        visit: &mut dyn FnMut(Records) -> Result<()>,
    ) -> Result<()> {
        let mut writer = RowWriter::new(Records::new(&"stream".into(), "message", fields), fields);
        for position in positions {
            let (message, first_row) = (&messages.items[position], writer.records.rows());
            writer.records.fixed_place = Some(position as u64);
            let mut read = || {
                match (messages.bytes(&message.value), &self.envelope) {
                    // As in Druid, a tombstone is a row only if its envelope is read.
                    ([], None) => {}
                    ([], Some(_)) => writer.records.end_row(0),
                    (value, _) => self.payload.decode(value, fields, &mut writer)?,
                }
                self.envelope
                    .as_ref()
                    .map_or(Ok(()), |envelope| envelope.add_to_rows(message, messages, first_row, &mut writer))
            };
            match read() {
                Err(error) if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Limit) => {
                    writer.records.reject_from(first_row, error.message)
                }
                other => other?,
            }
            if writer.records.is_full() {
                visit(writer.records.take())?;
            }
        }
        visit(writer.records.take())
    }
}

impl Payload {
    fn from_json(node: &Node, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        let kind = node.required_str("type")?;
        match kind {
            "json" | "csv" | "tsv" | "regex" | "lines" => {
                return Format::from_json(node, kind, warnings).map(Self::Text);
            }
            "avro_stream" | "protobuf" => {}
            _ => {
                return Err(node.unknown(
                    "input format",
                    kind,
                    &["json", "csv", "tsv", "regex", "avro_stream", "protobuf", "kafka", "kinesis"],
                ));
            }
        }
        node.warn_of_unknown_keys(
            "type flattenSpec avroBytesDecoder protoBytesDecoder binaryAsString extractUnionsByType",
            warnings,
        );
        if kind == "protobuf" {
            Protobuf::from_json(&node.require("protoBytesDecoder")?, access).map(Self::Protobuf)
        } else {
            Avro::from_json(node, access).map(Self::Avro)
        }
    }

    fn decode(&self, bytes: &[u8], fields: &Fields, writer: &mut RowWriter) -> Result<()> {
        match self {
            Self::Avro(avro) => avro.decode(bytes, writer),
            Self::Protobuf(protobuf) => protobuf.decode(bytes, writer),
            Self::Text(Format::Delimited(format)) => {
                let (layout, header_bytes, _) = Layout::find(format, fields, bytes, true)?;
                delimited::parse(&bytes[header_bytes..], &layout, 1, writer, &mut |_| Ok(()))
            }
            Self::Text(Format::Lines(pattern)) => pattern.parse(bytes, 1, writer, &mut |_| Ok(())),
            Self::Text(_) => json::parse(bytes, json::Shape::of_message(bytes), 1, writer, &mut |_| Ok(())),
        }
    }
}

/// Splits off the marker byte and the big-endian schema id that come before a datum.
fn split_schema_id(bytes: &[u8], marker: u8) -> Result<(u32, &[u8])> {
    match bytes.split_first_chunk() {
        Some((&[first, a, b, c, d], rest)) if first == marker => Ok((u32::from_be_bytes([a, b, c, d]), rest)),
        _ => Err(Error::invalid(format!("the message does not start with the byte {marker} and a schema id"))),
    }
}
