//! Protobuf messages. As in Druid, fields go by their JSON names, and one that is not set is null.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogham_types::document::java_print;
use ogham_types::json::Node;
use ogham_types::{Error, Result, quoted};
use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::{DescriptorPool, DynamicMessage, FileDescriptor, Kind, MessageDescriptor, ReflectMessage, Value};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::registry::{Registry, Texts};
use super::split_schema_id;
use crate::row_writer::RowWriter;
use crate::{Access, Cell, Records};

const MAIN_FILE: &str = "registry-schema.proto";

pub(super) enum Protobuf {
    One(MessageDescriptor),
    Registry(Box<Registry<FileDescriptor>>),
}

impl Protobuf {
    pub fn from_json(decoder: &Node, access: &Access) -> Result<Self> {
        let descriptors = match decoder.required_str("type")? {
            "schema_registry" => {
                return Registry::from_json(decoder, access).map(|registry| Self::Registry(Box::new(registry)));
            }
            "inline" => decoder
                .require("descriptorString")?
                .parsed(|text| BASE64_STANDARD.decode(text).map_err(|_| Error::invalid("it is not base64")))?,
            "file" => decoder.require("descriptor")?.parsed(|path| access.read.read_small_file(path))?,
            other => return Err(decoder.unknown("Protobuf decoder", other, &["inline", "file", "schema_registry"])),
        };
        // A descriptor set need not hold the well-known types that it imports.
        let mut pool = DescriptorPool::global();
        let known: Vec<String> = pool.files().map(|file| file.name().to_owned()).collect();
        pool.decode_file_descriptor_set(&descriptors[..])
            .map_err(|error| decoder.error(format_args!("it is not a Protobuf descriptor set: {error}")))?;
        let name = decoder.optional("protoMessageType", Node::str)?;
        let is_named =
            |message: &MessageDescriptor| name.is_none_or(|name| message.name() == name || message.full_name() == name);
        let found = pool
            .all_messages()
            .filter(|message| !known.iter().any(|file| file == message.parent_file().name()))
            .find(is_named);
        found.map(Self::One).ok_or_else(|| {
            decoder.error(format_args!("the descriptor has no message type {}", quoted(name.unwrap_or_default())))
        })
    }

    pub fn decode(&self, bytes: &[u8], writer: &mut RowWriter) -> Result<()> {
        let (descriptor, datum) = match self {
            Self::One(descriptor) => (descriptor.clone(), bytes),
            Self::Registry(registry) => {
                let (id, mut datum) = split_schema_id(bytes, 0)?;
                let found = message_by_indexes(&*registry.schema(id, compile)?, &mut datum);
                (
                    found
                        .ok_or_else(|| Error::invalid(format!("schema {id} has no message type with these indexes")))?,
                    datum,
                )
            }
        };
        let message = DynamicMessage::decode(descriptor, datum)
            .map_err(|error| Error::invalid(format!("the message does not fit its Protobuf type: {error}")))?;
        for (field, value) in message.fields() {
            writer.set(field.json_name(), |records| cell(value, &field.kind(), records))?;
        }
        writer.records.end_row(0);
        Ok(())
    }
}

/// Reads Confluent's path to a message type: a count and that many indexes as zigzag varints, or 0 for the first.
fn message_by_indexes(file: &FileDescriptor, datum: &mut &[u8]) -> Option<MessageDescriptor> {
    let mut next = || decode_varint(datum).ok().map(|zigzag| (zigzag >> 1) as usize);
    let count = next()?;
    let outermost = file.messages().nth(if count == 0 { 0 } else { next()? })?;
    (1..count).try_fold(outermost, |outer, _| outer.child_messages().nth(next()?))
}

fn cell(value: &Value, kind: &Kind, records: &mut Records) -> Cell {
    match value {
        Value::Bool(value) => Cell::Boolean(*value),
        Value::I32(value) => Cell::Long((*value).into()),
        Value::U32(value) => Cell::Long((*value).into()),
        Value::I64(value) => Cell::Long(*value),
        Value::U64(value) => i64::try_from(*value).map_or_else(|_| records.add_text(&value.to_string()), Cell::Long),
        Value::F32(value) => Cell::Float(*value),
        Value::F64(value) => Cell::Double(*value),
        Value::String(text) => records.add_text(text),
        Value::Bytes(bytes) => records.add_text(&BASE64_STANDARD.encode(bytes)),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|values| values.get_value(*number)) {
            Some(value) => records.add_text(value.name()),
            None => records.add_text(&number.to_string()),
        },
        Value::List(items) => {
            let items: Vec<Cell> = items.iter().map(|item| cell(item, kind, records)).collect();
            records.add_list(&items)
        }
        Value::Message(message) => well_known(message, records).unwrap_or_else(|| {
            let entries: Vec<_> = message
                .fields()
                .map(|(field, value)| (field.json_name().to_owned(), cell(value, &field.kind(), records)))
                .collect();
            records.add_object(entries)
        }),
        Value::Map(values) => {
            let kind = kind.as_message().map_or(kind.clone(), |entry| entry.map_entry_value_field().kind());
            let mut entries = std::collections::BTreeMap::new();
            for (key, value) in values {
                let key = cell(&key.clone().into(), &Kind::String, records);
                entries.insert(java_print(&records.json(key).unwrap_or_default()), cell(value, &kind, records));
            }
            records.add_object(entries)
        }
    }
}

/// A timestamp is a time, and a wrapper such as `Int64Value` is what it wraps.
fn well_known(message: &DynamicMessage, records: &mut Records) -> Option<Cell> {
    let descriptor = message.descriptor();
    let name = descriptor.full_name().strip_prefix("google.protobuf.")?;
    if name == "Timestamp" {
        let (seconds, nanos) =
            (message.get_field_by_name("seconds")?.as_i64()?, message.get_field_by_name("nanos")?.as_i32()?);
        return Some(Cell::Time(seconds.saturating_mul(1000).saturating_add(i64::from(nanos) / 1_000_000)));
    }
    let field = descriptor.get_field_by_name("value").filter(|_| name.ends_with("Value"))?;
    Some(cell(&message.get_field(&field), &field.kind(), records))
}

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let reference = self.references.iter().find(|(known, _)| known == name).map(|(_, text)| text);
        match reference.or((name == MAIN_FILE).then_some(&self.main)) {
            Some(text) => File::from_source(name, text),
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}

fn compile(texts: Texts) -> Result<FileDescriptor> {
    let mut compiler = protox::Compiler::with_file_resolver(texts);
    compiler.open_file(MAIN_FILE).map_err(|error| Error::invalid(format!("it is not a Protobuf schema: {error}")))?;
    Ok(compiler.descriptor_pool().get_file_by_name(MAIN_FILE).expect("it was just compiled"))
}
