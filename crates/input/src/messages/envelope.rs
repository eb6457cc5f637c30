//! The `kafka` and `kinesis` input formats, which add a message's key, headers and the like to its rows.

use ogham_types::json::Node;
use ogham_types::{Error, Result};

use super::{Message, Messages, Offset, Payload};
use crate::row_writer::RowWriter;
use crate::{Access, Cell, Fields, Records};

pub(super) struct Envelope {
    timestamp_column: String,
    key_column: String,
    /// For Kafka. A Kinesis key is always text.
    kafka: Option<Kafka>,
}

struct Kafka {
    topic_column: String,
    partition_column: String,
    offset_column: String,
    key_format: Option<Payload>,
    /// The prefix of their columns, if headers are read.
    header_prefix: Option<String>,
}

impl Envelope {
    pub fn from_json(node: &Node, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        let keys = "type valueFormat keyFormat headerFormat headerColumnPrefix keyColumnName timestampColumnName topicColumnName \
                    partitionColumnName offsetColumnName partitionKeyColumnName";
        node.warn_of_unknown_keys(keys, warnings);
        let name = |key, default: &str| Ok::<_, Error>(node.optional(key, Node::str)?.unwrap_or(default).to_owned());
        if node.required_str("type")? == "kinesis" {
            let (timestamp_column, key_column) = (
                name("timestampColumnName", "kinesis.timestamp")?,
                name("partitionKeyColumnName", "kinesis.partitionKey")?,
            );
            return Ok(Self { timestamp_column, key_column, kafka: None });
        }
        let header_prefix = node.optional("headerFormat", |format| {
            format.optional("encoding", |encoding| {
                encoding.choice("header encoding", &[("UTF-8", ()), ("US-ASCII", ())])
            })?;
            name("headerColumnPrefix", "kafka.header.")
        })?;
        let kafka = Kafka {
            topic_column: name("topicColumnName", "kafka.topic")?,
            partition_column: name("partitionColumnName", "kafka.partition")?,
            offset_column: name("offsetColumnName", "kafka.offset")?,
            key_format: node.optional("keyFormat", |format| Payload::from_json(format, access, warnings))?,
            header_prefix,
        };
        Ok(Self {
            timestamp_column: name("timestampColumnName", "kafka.timestamp")?,
            key_column: name("keyColumnName", "kafka.key")?,
            kafka: Some(kafka),
        })
    }

    /// A field that the payload has too keeps the payload's value.
    pub fn add_to_rows(
        &self,
        message: &Message,
        messages: &Messages,
        first_row: usize,
        writer: &mut RowWriter,
    ) -> Result<()> {
        let mut add = |name: &str, cell: &dyn Fn(&mut Records) -> Cell| {
            if let Some(column) = writer.column(name)? {
                let cell = cell(&mut writer.records);
                writer.records.fill_nulls(column, first_row, cell);
            }
            Ok::<_, Error>(())
        };
        let text = |range, records: &mut Records| records.add_text(&String::from_utf8_lossy(messages.bytes(range)));
        add(&self.timestamp_column, &|_| message.timestamp_ms.map_or(Cell::Null, Cell::Time))?;
        let Some(kafka) = &self.kafka else {
            return add(&self.key_column, &|records| message.key.as_ref().map_or(Cell::Null, |key| text(key, records)));
        };
        add(&kafka.topic_column, &|records| records.add_text(&message.origin.stream))?;
        add(&kafka.partition_column, &|_| message.origin.partition.parse().map_or(Cell::Null, Cell::Long))?;
        add(&kafka.offset_column, &|_| {
            if let Offset::Number(offset) = message.offset { Cell::Long(offset) } else { Cell::Null }
        })?;
        if let Some(prefix) = &kafka.header_prefix {
            // Of headers with one name, the last counts.
            for (name, value) in message.headers.iter().rev() {
                add(&format!("{prefix}{name}"), &|records| {
                    value.as_ref().map_or(Cell::Null, |value| text(value, records))
                })?;
            }
        }
        if let (Some(format), Some(key)) = (&kafka.key_format, &message.key) {
            let key = read_key(format, messages.bytes(key))?;
            add(&self.key_column, &|records| match key.columns.first().and_then(|cells| cells.first()) {
                Some(&cell @ (Cell::Text(_) | Cell::List(_) | Cell::Nested(_))) => {
                    records.add_json(&key.json(cell).unwrap_or_default())
                }
                other => other.copied().unwrap_or(Cell::Null),
            })?;
        }
        Ok(())
    }
}

/// The key is the first field of the first record.
fn read_key(format: &Payload, bytes: &[u8]) -> Result<Records> {
    let fields = Fields { discovers: true, ..Fields::default() };
    let mut writer = RowWriter::new(Records::new(&"key".into(), "message", &fields), &fields);
    format.decode(bytes, &fields, &mut writer).map_err(|error| error.within("the key"))?;
    match writer.records.rejected.pop() {
        Some(problem) => Err(Error::invalid(problem.message).within("the key")),
        None => Ok(writer.records.take()),
    }
}
