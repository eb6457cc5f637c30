//! Batches in a scratch file, which is gone once it is closed.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::path::Path;

use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::StreamExt;
use ogham_types::{Batch, Error, Result};

use crate::step::{Stream, from_batch, schema_of, to_batch};

pub(crate) struct SpillFile {
    schema: SchemaRef,
    writer: StreamWriter<BufWriter<File>>,
}

impl SpillFile {
    pub fn new(folder: &Path, types: &[DataType]) -> Result<Self> {
        let (schema, file) = (schema_of(types.to_vec()), tempfile::tempfile_in(folder).map_err(failed)?);
        Ok(Self { writer: StreamWriter::try_new_buffered(file, &schema).map_err(failed)?, schema })
    }

    pub fn write(&mut self, batch: Batch) -> Result<()> {
        self.writer.write(&from_batch(batch, &self.schema)?).map_err(failed)
    }

    pub fn read(self) -> Result<Stream> {
        let mut file = self.writer.into_inner().map_err(failed)?.into_inner().map_err(failed)?;
        file.rewind().map_err(failed)?;
        let batches = StreamReader::try_new_buffered(file, None).map_err(failed)?;
        Ok(futures::stream::iter(batches.map(|batch| batch.map(to_batch).map_err(failed))).boxed())
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::storage("spill to disk", cause)
}
