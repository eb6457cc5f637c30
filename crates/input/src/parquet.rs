//! Parquet files. As in Druid, times become milliseconds and decimals become numbers.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Int32Type, Int64Type, Schema, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use ogham_types::{Error, Result, quoted};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::reader::{ChunkReader, Length};

use crate::splits::in_file;
use crate::{Cell, Fields, Records, json};

/// A larger row group is shared among threads.
const SPLIT_ROWS: usize = 1 << 20;
const BATCH_BYTES: usize = 8 << 20;
const BATCH_ROWS: usize = 1 << 13;

pub(crate) struct ParquetSplit {
    name: Arc<str>,
    file: SharedFile,
    metadata: ArrowReaderMetadata,
    group: usize,
    /// Within the group.
    rows: Range<usize>,
    rows_before_group: usize,
    reads_binary_as_text: bool,
    pub size_bytes: usize,
}

pub(crate) fn splits(name: &Arc<str>, file: SharedFile, reads_binary_as_text: bool) -> Result<Vec<ParquetSplit>> {
    let metadata = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))
        .map_err(malformed)?;
    let (mut splits, mut rows_before_group) = (Vec::new(), 0);
    for (group, description) in metadata.metadata().row_groups().iter().enumerate() {
        let rows = usize::try_from(description.num_rows()).map_err(malformed)?;
        for start in (0..rows).step_by(SPLIT_ROWS) {
            let size_bytes = description.compressed_size() as usize / rows.div_ceil(SPLIT_ROWS);
            let (name, file, metadata, rows) =
                (name.clone(), file.clone(), metadata.clone(), start..rows.min(start + SPLIT_ROWS));
            splits.push(ParquetSplit {
                name,
                file,
                metadata,
                group,
                rows,
                rows_before_group,
                reads_binary_as_text,
                size_bytes,
            });
        }
        rows_before_group += rows;
    }
    Ok(splits)
}

impl ParquetSplit {
    pub fn parse(&self, fields: &Fields, visit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()> {
        let here = |error| in_file(&self.name, error);
        let mut records = Records::new(&self.name, "row", fields);
        let (mut roots, mut columns) = (Vec::new(), Vec::new());
        for (root, field) in self.metadata.schema().fields().iter().enumerate() {
            if let Some(column) = records
                .column_for(field.name(), fields.named.iter().position(|name| name == field.name()), fields)
                .map_err(here)?
            {
                roots.push(root);
                // Arrow reads an enum as bytes.
                let kind =
                    self.metadata.parquet_schema().root_schema().get_fields()[root].get_basic_info().converted_type();
                columns.push((column, kind == parquet::basic::ConvertedType::ENUM));
            }
        }
        let group = self.metadata.metadata().row_group(self.group);
        let row_bytes = (group.total_byte_size() / group.num_rows()).max(1) as usize + 16 * columns.len();
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.file.clone(),
            self.keeping_dictionaries().map_err(here)?,
        )
        .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), roots))
        .with_row_groups(vec![self.group])
        .with_offset(self.rows.start)
        .with_limit(self.rows.len())
        .with_batch_size((BATCH_BYTES * 4 / row_bytes).clamp(1, BATCH_ROWS));
        let mut places = (self.rows_before_group + self.rows.start) as u64 + 1..;
        for batch in reader.build().map_err(malformed).map_err(here)? {
            let batch = batch.map_err(malformed).map_err(here)?;
            records.expect_text(batch.get_array_memory_size());
            for (array, &(column, is_enum)) in batch.columns().iter().zip(&columns) {
                let array = if is_enum {
                    cast(array, &DataType::Utf8).map_err(malformed).map_err(here)?
                } else {
                    array.clone()
                };
                let cells = self.cells(&array, &mut records);
                records.columns[column] = cells
                    .map_err(|error| here(error.within(format_args!("column {}", quoted(&records.names[column])))))?;
            }
            places.by_ref().take(batch.num_rows()).for_each(|place| records.end_row(place));
            visit(records.take())?;
        }
        Ok(())
    }

    /// Has the strings that the file stores in a small dictionary read as one, so that rows need no copies of them.
    fn keeping_dictionaries(&self) -> Result<ArrowReaderMetadata> {
        const SMALL_BYTES: i64 = 64 << 10;
        let (chunks, mut fields) =
            (self.metadata.metadata().row_group(self.group).columns(), self.metadata.schema().fields().to_vec());
        for (leaf, chunk) in chunks.iter().enumerate() {
            let field = &mut fields[self.metadata.parquet_schema().get_column_root_idx(leaf)];
            let is_small = chunk
                .dictionary_page_offset()
                .is_some_and(|start| chunk.data_page_offset().saturating_sub(start) < SMALL_BYTES);
            if is_small && *field.data_type() == DataType::Utf8 {
                *field = Arc::new(
                    Field::clone(field)
                        .with_data_type(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())),
                );
            }
        }
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_schema(Schema::new(fields).into());
        ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options).map_err(malformed)
    }

    fn cells(&self, array: &ArrayRef, records: &mut Records) -> Result<Vec<Cell>> {
        use DataType::*;
        let as_type = |ty| cast(array, &ty).map_err(malformed);
        let longs = |array: ArrayRef, cell: &dyn Fn(i64) -> Cell| {
            array.as_primitive::<Int64Type>().values().iter().map(|&value| cell(value)).collect()
        };
        let mut cells: Vec<Cell> = match array.data_type() {
            Null => return Ok(vec![Cell::Null; array.len()]),
            Boolean => array.as_boolean().values().iter().map(Cell::Boolean).collect(),
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | Time64(_) | Duration(_) => {
                as_type(Int64)?.as_primitive::<Int64Type>().values().iter().map(|&value| Cell::Long(value)).collect()
            }
            Time32(_) => return self.cells(&as_type(Int32)?, records),
            Float16 | Float32 => as_type(Float32)?
                .as_primitive::<Float32Type>()
                .values()
                .iter()
                .map(|&value| Cell::Float(value))
                .collect(),
            Float64 => array.as_primitive::<Float64Type>().values().iter().map(|&value| Cell::Double(value)).collect(),
            Date32 | Date64 => longs(cast(&as_type(Date64)?, &Int64)?, &Cell::Time),
            Timestamp(unit, _) => longs(as_type(Int64)?, &|value| {
                Cell::Time(match unit {
                    TimeUnit::Second => value.saturating_mul(1000),
                    TimeUnit::Millisecond => value,
                    TimeUnit::Microsecond => value.div_euclid(1000),
                    TimeUnit::Nanosecond => value.div_euclid(1_000_000),
                })
            }),
            // Through their digits, so that the nearest double is found and a long integer stays whole.
            UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => {
                let number = |digits: Option<&str>| {
                    digits.map_or(Cell::Null, |digits| json::number(digits).unwrap_or_else(|| records.add_text(digits)))
                };
                as_type(Utf8)?.as_string::<i32>().iter().map(number).collect()
            }
            Utf8 => {
                let (offsets, bytes) =
                    (array.as_string::<i32>().value_offsets(), array.as_string::<i32>().value_data());
                let source = records.adopt(simdutf8::basic::from_utf8(bytes).map_err(malformed)?);
                offsets
                    .windows(2)
                    .map(|ends| records.add_part(source, &source.text[ends[0] as usize..ends[1] as usize]))
                    .collect()
            }
            Dictionary(..) => {
                let (keys, entries) = (
                    array.as_dictionary::<Int32Type>().keys(),
                    self.cells(array.as_any_dictionary().values(), records)?,
                );
                keys.values().iter().map(|&key| entries.get(key as usize).copied().unwrap_or(Cell::Null)).collect()
            }
            Binary | FixedSizeBinary(_) => {
                let text = |bytes: &[u8]| {
                    if self.reads_binary_as_text {
                        String::from_utf8_lossy(bytes).into_owned()
                    } else {
                        BASE64_STANDARD.encode(bytes)
                    }
                };
                as_type(Binary)?
                    .as_binary::<i32>()
                    .iter()
                    .map(|bytes| records.add_text(&text(bytes.unwrap_or_default())))
                    .collect()
            }
            List(_) => {
                let lists = array.as_list::<i32>();
                let items = self.cells(lists.values(), records)?;
                lists
                    .offsets()
                    .windows(2)
                    .map(|row| records.add_list(&items[row[0] as usize..row[1] as usize]))
                    .collect()
            }
            Struct(fields) => {
                let columns = array
                    .as_struct()
                    .columns()
                    .iter()
                    .map(|column| self.cells(column, records))
                    .collect::<Result<Vec<_>>>()?;
                let object = |row| {
                    records.add_object(
                        fields
                            .iter()
                            .zip(&columns)
                            .map(|(field, cells): (_, &Vec<Cell>)| (field.name().clone(), cells[row])),
                    )
                };
                (0..array.len()).map(object).collect()
            }
            Map(..) => {
                let maps = array.as_map();
                let (keys, values) = (cast(maps.keys(), &Utf8)?, self.cells(maps.values(), records)?);
                let entry =
                    |entry: i32| (keys.as_string::<i32>().value(entry as usize).to_owned(), values[entry as usize]);
                maps.offsets().windows(2).map(|row| records.add_object((row[0]..row[1]).map(entry))).collect()
            }
            other => return Err(Error::unsupported(format_args!("the Parquet type {other}"))),
        };
        if let Some(nulls) = array.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| cells[row] = Cell::Null);
        }
        Ok(cells)
    }
}

fn malformed(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it cannot be read as Parquet: {error}"))
}

/// A file that threads read at once. The library's own reader for files shares one position among its clones.
#[derive(Clone)]
pub(crate) struct SharedFile {
    file: Arc<File>,
    size_bytes: u64,
    position: u64,
}

impl SharedFile {
    pub fn open(file: File) -> io::Result<Self> {
        Ok(Self { size_bytes: file.metadata()?.len(), file: Arc::new(file), position: 0 })
    }
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&count| self.position += count as u64)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.size_bytes
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, position: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // A damaged length must not size the buffer.
        let mut bytes = vec![0; length.min(self.size_bytes as usize + 1)];
        self.file.read_exact_at(&mut bytes, position)?;
        Ok(bytes.into())
    }
}
