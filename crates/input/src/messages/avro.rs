//! Avro messages. Times become milliseconds, and decimals numbers, as in Parquet.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{DecimalSchema, Name, RecordField, ResolvedSchema, Schema};
use apache_avro::types::Value;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogham_types::json::{Node, text_of};
use ogham_types::time::DAY_MS;
use ogham_types::{Error, Result};

use super::registry::{Registry, Texts};
use super::split_schema_id;
use crate::row_writer::RowWriter;
use crate::{Access, Cell, Records, json};

/// No message is larger, so a damaged length cannot ask for more memory.
pub(crate) const MAX_ALLOCATION_BYTES: usize = 64 << 20;

/// This is not JSON, so the cell is reported as bad.
const UNREADABLE: &str = "an Avro duration or a decimal of over 16 bytes";

pub(super) struct Avro {
    schemas: Schemas,
    reads_binary_as_text: bool,
}

enum Schemas {
    One(Arc<Compiled>),
    ById(HashMap<u32, Arc<Compiled>>),
    Registry(Registry<Compiled>),
}

pub(crate) struct Compiled {
    main: Schema,
    references: Vec<Schema>,
    /// The types that may be referred to by name.
    named: HashMap<Name, Schema>,
}

impl Avro {
    pub fn from_json(format: &Node, access: &Access) -> Result<Self> {
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        format.refuse(&["extractUnionsByType"])?;
        let decoder = format.require("avroBytesDecoder")?;
        let inline = |schema: Node| {
            let main = text_of(schema.json);
            Compiled::of(main).map(Arc::new).map_err(|error| schema.locate(error))
        };
        let schemas = match decoder.required_str("type")? {
            "schema_inline" => Schemas::One(inline(decoder.require("schema")?)?),
            "multiple_schemas_inline" => {
                let schemas = decoder.require("schemas")?;
                let entry = |id: &str| {
                    Ok((
                        id.parse().map_err(|_| schemas.error("its keys must be numbers"))?,
                        inline(schemas.require(id)?)?,
                    ))
                };
                Schemas::ById(schemas.keys().map(entry).collect::<Result<_>>()?)
            }
            "schema_registry" => Schemas::Registry(Registry::from_json(&decoder, access)?),
            other => {
                return Err(decoder.unknown(
                    "Avro decoder",
                    other,
                    &["schema_inline", "multiple_schemas_inline", "schema_registry"],
                ));
            }
        };
        Ok(Self { schemas, reads_binary_as_text: format.flag("binaryAsString")? })
    }

    pub fn decode(&self, bytes: &[u8], writer: &mut RowWriter) -> Result<()> {
        let (schema, mut datum) = match &self.schemas {
            Schemas::One(schema) => (schema.clone(), bytes),
            Schemas::ById(schemas) => {
                let (id, datum) = split_schema_id(bytes, 1)?;
                (
                    schemas.get(&id).cloned().ok_or_else(|| Error::invalid(format!("the spec has no schema {id}")))?,
                    datum,
                )
            }
            Schemas::Registry(registry) => {
                split_schema_id(bytes, 0).and_then(|(id, datum)| Ok((registry.schema(id, compile)?, datum)))?
            }
        };
        let malformed = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("the message does not fit its Avro schema: {cause}"))
        };
        let value =
            schema.reader().and_then(|reader| reader.read_value(&mut datum)).map_err(|error| malformed(&error))?;
        if !datum.is_empty() {
            return Err(malformed(&"it is not one whole record"));
        }
        schema.write_fields(&value, self.reads_binary_as_text, writer)?;
        writer.records.end_row(0);
        Ok(())
    }
}

impl Compiled {
    pub fn of(schema: String) -> Result<Self> {
        compile(Texts { main: schema, references: Vec::new() })
    }

    pub fn reader(&self) -> apache_avro::AvroResult<GenericDatumReader<'_>> {
        // A schema must come after those that it refers to.
        let all = self.references.iter().rev().chain([&self.main]).collect();
        GenericDatumReader::builder(&self.main).writer_schemata(all)?.build()
    }

    pub fn write_fields(&self, value: &Value, reads_binary_as_text: bool, writer: &mut RowWriter) -> Result<()> {
        let (Value::Record(values), Schema::Record(record)) = (value, &self.main) else {
            return Err(Error::invalid("the Avro schema is not that of a record"));
        };
        let cells = Cells { names: &self.named, reads_binary_as_text };
        let mut fields = values.iter().zip(&record.fields);
        fields.try_for_each(|((name, value), field)| {
            writer.set(name, |records| cells.cell(value, &field.schema, records))
        })
    }
}

struct Cells<'a> {
    names: &'a HashMap<Name, Schema>,
    reads_binary_as_text: bool,
}

impl Cells<'_> {
    fn cell(&self, value: &Value, schema: &Schema, records: &mut Records) -> Cell {
        match (value, schema) {
            (Value::Null, _) => Cell::Null,
            (Value::Boolean(value), _) => Cell::Boolean(*value),
            (Value::Int(value) | Value::TimeMillis(value), _) => Cell::Long((*value).into()),
            (Value::Long(value) | Value::TimeMicros(value), _) => Cell::Long(*value),
            (Value::Float(value), _) => Cell::Float(*value),
            (Value::Double(value), _) => Cell::Double(*value),
            (Value::String(text) | Value::Enum(_, text), _) => records.add_text(text),
            (Value::Uuid(id), _) => records.add_text(&id.to_string()),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) if self.reads_binary_as_text => {
                records.add_text(&String::from_utf8_lossy(bytes))
            }
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => records.add_text(&BASE64_STANDARD.encode(bytes)),
            (Value::Date(days), _) => Cell::Time(i64::from(*days) * DAY_MS),
            (Value::TimestampMillis(ms) | Value::LocalTimestampMillis(ms), _) => Cell::Time(*ms),
            (Value::TimestampMicros(micros) | Value::LocalTimestampMicros(micros), _) => {
                Cell::Time(micros.div_euclid(1000))
            }
            (Value::TimestampNanos(nanos) | Value::LocalTimestampNanos(nanos), _) => {
                Cell::Time(nanos.div_euclid(1_000_000))
            }
            (Value::Decimal(decimal), Schema::Decimal(DecimalSchema { scale, .. })) => {
                let bytes = Vec::<u8>::try_from(decimal).ok().filter(|bytes| (1..=16).contains(&bytes.len()));
                let whole = bytes.map(|bytes| {
                    bytes[1..].iter().fold(i128::from(bytes[0] as i8), |whole, &byte| whole << 8 | i128::from(byte))
                });
                let digits =
                    whole.map(|whole| if *scale == 0 { whole.to_string() } else { format!("{whole}e-{scale}") });
                match digits {
                    Some(digits) => json::number(&digits).unwrap_or_else(|| records.add_text(&digits)),
                    None => records.add_nested(UNREADABLE),
                }
            }
            (Value::Union(index, inner), Schema::Union(union)) => {
                self.cell(inner, union.variants().get(*index as usize).unwrap_or(schema), records)
            }
            (Value::Array(items), Schema::Array(array)) => {
                let items: Vec<Cell> = items.iter().map(|item| self.cell(item, &array.items, records)).collect();
                records.add_list(&items)
            }
            (Value::Record(values), Schema::Record(record)) => {
                let entry = |((name, value), field): (&(String, Value), &RecordField)| {
                    (name.clone(), self.cell(value, &field.schema, records))
                };
                let entries: Vec<_> = values.iter().zip(&record.fields).map(entry).collect();
                records.add_object(entries)
            }
            (Value::Map(values), Schema::Map(map)) => {
                let entries: BTreeMap<_, _> =
                    values.iter().map(|(key, value)| (key.clone(), self.cell(value, &map.types, records))).collect();
                records.add_object(entries)
            }
            (_, Schema::Ref { name }) if let Some(schema) = self.names.get(name) => self.cell(value, schema, records),
            _ => records.add_nested(UNREADABLE),
        }
    }
}

fn compile(Texts { main, references }: Texts) -> Result<Compiled> {
    let parsed = Schema::parse_str_with_list(&main, references.iter().map(|(_, text)| text));
    let unusable = |error| Error::invalid(format!("it is not an Avro schema: {error}"));
    let (main, references) = parsed.map_err(unusable)?;
    let resolved =
        ResolvedSchema::try_from(references.iter().rev().chain([&main]).collect::<Vec<_>>()).map_err(unusable)?;
    let named = resolved.get_names().iter().map(|(name, schema)| (name.clone(), Schema::clone(schema))).collect();
    Ok(Compiled { main, references, named })
}
