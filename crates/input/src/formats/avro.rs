//! Avro's container files. The library reads one on one thread, so its blocks are found here and decoded side by side.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::{Codec, Schema};
use ogham_types::{Error, Result, quoted};

use crate::messages::avro::{Compiled, MAX_ALLOCATION_BYTES};
use crate::row_writer::RowWriter;
use crate::splits::in_file;
use crate::unpack::Reader;
use crate::{Fields, Part, Records};

const SPLIT_BYTES: usize = 1 << 20;
type Marker = [u8; 16];

pub(crate) struct Container {
    reader: BufReader<Reader>,
    header: Arc<Header>,
    marker: Marker,
    rows: u64,
}

struct Header {
    name: Arc<str>,
    schema: Compiled,
    codec: Codec,
    reads_binary_as_text: bool,
}

pub(crate) struct Blocks {
    header: Arc<Header>,
    rows_before: u64,
    /// Each with its count of records.
    blocks: Vec<(u64, Vec<u8>)>,
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    super::malformed("Avro", cause)
}

fn read_value(schema: &Schema, reader: &mut impl Read) -> Result<Value> {
    GenericDatumReader::builder(schema).build().and_then(|datum| datum.read_value(reader)).map_err(malformed)
}

fn read_exactly<const N: usize>(reader: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    reader
        .read_exact(&mut bytes)
        .map_err(|error| malformed(format_args!("{error}; is the file cut short?")))
        .map(|()| bytes)
}

impl Container {
    pub fn open(name: &Arc<str>, reader: Reader, reads_binary_as_text: bool) -> Result<Self> {
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        let mut reader = BufReader::new(reader);
        if read_exactly(&mut reader)? != *b"Obj\x01" {
            return Err(malformed("it does not start as a container file does"));
        }
        let schema = Schema::parse_str(r#"{"type": "map", "values": "bytes"}"#).expect("this is a schema");
        let Value::Map(metadata) = read_value(&schema, &mut reader)? else { unreachable!("a map was read") };
        let text = |key: &str| match metadata.get(key) {
            Some(Value::Bytes(bytes)) => Some(String::from_utf8_lossy(bytes).into_owned()),
            _ => None,
        };
        let codec = text("avro.codec").unwrap_or("null".into());
        let header = Header {
            name: name.clone(),
            schema: Compiled::of(text("avro.schema").ok_or_else(|| malformed("it has no schema"))?)?,
            codec: codec.parse().map_err(|_| Error::unsupported(format_args!("the Avro codec {}", quoted(&codec))))?,
            reads_binary_as_text,
        };
        Ok(Self { marker: read_exactly(&mut reader)?, reader, header: Arc::new(header), rows: 0 })
    }

    fn next_blocks(&mut self) -> Result<Option<Blocks>> {
        let mut split = Blocks { header: self.header.clone(), rows_before: self.rows, blocks: Vec::new() };
        let mut size_bytes = 0;
        while size_bytes < SPLIT_BYTES && !self.reader.fill_buf().map_err(malformed)?.is_empty() {
            let block = (read_value(&Schema::Long, &mut self.reader)?, read_value(&Schema::Bytes, &mut self.reader)?);
            let ((Value::Long(count @ 0..), Value::Bytes(bytes)), true) =
                (block, read_exactly(&mut self.reader)? == self.marker)
            else {
                return Err(malformed(format_args!("the block after record {} is damaged", self.rows)));
            };
            (self.rows, size_bytes) =
                (self.rows.saturating_add(count as u64), size_bytes + bytes.len() + size_of::<Marker>());
            split.blocks.push((count as u64, bytes));
        }
        Ok((!split.blocks.is_empty()).then_some(split))
    }
}

impl Iterator for Container {
    type Item = Result<Blocks>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_blocks().map_err(|error| in_file(&self.header.name, error)).transpose()
    }
}

impl Part for Blocks {
    fn size_bytes(&self) -> usize {
        self.blocks.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    fn parse(&self, fields: &Fields, visit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()> {
        let Header { name, schema, codec, reads_binary_as_text } = &*self.header;
        let (mut writer, mut place) = (RowWriter::new(Records::new(name, "record", fields), fields), self.rows_before);
        let reader = schema.reader().map_err(|error| in_file(name, malformed(error)))?;
        for (count, bytes) in &self.blocks {
            let mut bytes = bytes.clone();
            codec.decompress(&mut bytes).map_err(|error| in_file(name, malformed(error)))?;
            let mut rest = &bytes[..];
            for _ in 0..*count {
                place += 1;
                let here = |error: Error| in_file(name, error.within(format_args!("record {place}")));
                let value = (!rest.is_empty())
                    .then(|| reader.read_value(&mut rest))
                    .ok_or_else(|| here(malformed("its block ends before it")))?;
                schema
                    .write_fields(&value.map_err(malformed).map_err(here)?, *reads_binary_as_text, &mut writer)
                    .map_err(here)?;
                writer.records.end_row(place);
                if writer.records.is_full() {
                    visit(writer.records.take())?;
                }
            }
        }
        visit(writer.records.take())
    }
}
