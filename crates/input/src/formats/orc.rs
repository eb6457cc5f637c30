//! ORC files, a stripe at a time.

use std::io::{self, BufReader};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ogham_types::{Error, Result};
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::schema::TimestampPrecision;

use super::BATCH_ROWS;
use crate::splits::in_file;
use crate::unpack::SharedFile;
use crate::{ArrayKind, Fields, Part, Records};

pub(crate) struct Stripe {
    name: Arc<str>,
    file: SharedFile,
    bytes: Range<usize>,
    rows_before: u64,
    reads_binary_as_text: bool,
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    super::malformed("ORC", cause)
}

pub(crate) fn stripes(name: &Arc<str>, file: SharedFile, reads_binary_as_text: bool) -> Result<Vec<Stripe>> {
    let (builder, mut rows) = (ArrowReaderBuilder::try_new(file.clone()).map_err(malformed)?, 0);
    let stripes = builder.file_metadata().stripe_metadatas().iter().map(|stripe| {
        let (bytes, rows_before) = (stripe.offset() as usize..stripe.footer_offset() as usize + 1, rows);
        rows += stripe.number_of_rows();
        Stripe { name: name.clone(), file: file.clone(), bytes, rows_before, reads_binary_as_text }
    });
    Ok(stripes.collect())
}

impl Part for Stripe {
    fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn parse(&self, fields: &Fields, visit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()> {
        let here = |error| in_file(&self.name, error);
        let builder = ArrowReaderBuilder::try_new(self.file.clone()).map_err(malformed).map_err(here)?;
        let (mut records, root) = (Records::new(&self.name, "row", fields), builder.file_metadata().root_data_type());
        let names: Vec<&str> = root.children().iter().map(|column| column.name()).collect();
        let wanted = records.wanted(names.iter().copied(), fields).map_err(here)?;
        let projection =
            ProjectionMask::named_roots(root, &Vec::from_iter(wanted.iter().map(|&(position, _)| names[position])));
        let builder =
            builder.with_projection(projection).with_file_byte_range(self.bytes.clone()).with_batch_size(BATCH_ROWS);
        let mut places = self.rows_before + 1..;
        // Nanoseconds would reach only from the year 1677 to 2262.
        for batch in builder.with_timestamp_precision(TimestampPrecision::Microsecond).build() {
            let batch = batch.map_err(malformed).map_err(here)?;
            let columns = wanted.iter().map(|&(_, column)| column).zip(batch.columns().iter().cloned()).collect();
            records
                .set_arrays(
                    columns,
                    places.by_ref().take(batch.num_rows()),
                    ArrayKind::of_file(self.reads_binary_as_text),
                )
                .map_err(here)?;
            visit(records.take())?;
        }
        Ok(())
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn len(&self) -> u64 {
        self.size_bytes
    }

    fn get_read(&self, position: u64) -> io::Result<Self::T> {
        Ok(self.reader_at(position))
    }

    fn get_bytes(&self, position: u64, length: u64) -> io::Result<Bytes> {
        self.bytes_at(position, length as usize)
    }
}
