//! Parquet files, a row group at a time.

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use ogham_types::{Error, Result};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::reader::{ChunkReader, Length};

use super::BATCH_ROWS;
use crate::splits::in_file;
use crate::unpack::SharedFile;
use crate::{ArrayKind, Fields, Part, Records};

/// A larger row group is shared among threads.
const SPLIT_ROWS: usize = 1 << 20;
const BATCH_BYTES: usize = 8 << 20;

pub(crate) struct ParquetSplit {
    name: Arc<str>,
    file: SharedFile,
    metadata: ArrowReaderMetadata,
    group: usize,
    /// Within the group.
    rows: Range<usize>,
    rows_before_group: usize,
    reads_binary_as_text: bool,
    size_bytes: usize,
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

impl Part for ParquetSplit {
    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn parse(&self, fields: &Fields, visit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()> {
        let here = |error| in_file(&self.name, error);
        let mut records = Records::new(&self.name, "row", fields);
        let columns = records
            .wanted(self.metadata.schema().fields().iter().map(|field| field.name().as_str()), fields)
            .map_err(here)?;
        let roots = columns.iter().map(|&(root, _)| root);
        // Arrow reads an enum as bytes.
        let typed = |(&(root, column), array): (&(usize, usize), &ArrayRef)| {
            let kind =
                self.metadata.parquet_schema().root_schema().get_fields()[root].get_basic_info().converted_type();
            let is_enum = kind == parquet::basic::ConvertedType::ENUM;
            Ok((column, if is_enum { cast(array, &DataType::Utf8).map_err(malformed)? } else { array.clone() }))
        };
        let group = self.metadata.metadata().row_group(self.group);
        let row_bytes = (group.total_byte_size() / group.num_rows().max(1)).max(1) as usize + 16 * columns.len();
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
            let arrays = columns.iter().zip(batch.columns()).map(typed).collect::<Result<_>>().map_err(here)?;
            records
                .set_arrays(
                    arrays,
                    places.by_ref().take(batch.num_rows()),
                    ArrayKind::of_file(self.reads_binary_as_text),
                )
                .map_err(here)?;
            visit(records.take())?;
        }
        Ok(())
    }
}

impl ParquetSplit {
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
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    super::malformed("Parquet", cause)
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.size_bytes
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.reader_at(position))
    }

    fn get_bytes(&self, position: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.bytes_at(position, length)?)
    }
}
