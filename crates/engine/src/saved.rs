//! A result in a scratch file, in pages that can be read again and again.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use ogham_plan::Batches;
use ogham_types::{Batch, Error, Result};
use tempfile::{NamedTempFile, TempPath};

use crate::step::{from_batch, schema_of, to_batch};

const MAX_PAGES: usize = 100_000;
const MAX_BYTES: u64 = 16 << 30;

pub struct SavedRows {
    path: TempPath,
    pub pages: Vec<Page>,
}

pub struct Page {
    pub rows: usize,
    pub bytes: Range<u64>,
}

impl SavedRows {
    pub fn save(batches: Batches, page_rows: usize, folder: &Path) -> Result<Self> {
        let (file, path) = NamedTempFile::new_in(folder).map_err(failed)?.into_parts();
        let mut batches = batches.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.rows == 0));
        let (mut pages, mut next, position) = (Vec::new(), batches.next().transpose()?, || (&file).stream_position());
        while let Some(Batch { columns, .. }) = &next {
            let schema = schema_of(columns.iter().map(|column| column.data_type().clone()).collect());
            let (start, mut rows) = (position().map_err(failed)?, 0);
            let mut writer = StreamWriter::try_new_buffered(&file, &schema).map_err(failed)?;
            while let Some(batch) = next.take_if(|_| rows < page_rows) {
                if pages.len() >= MAX_PAGES || position().map_err(failed)? > MAX_BYTES {
                    return Err(Error::limit(format!(
                        "the result has over {MAX_PAGES} pages or {} GiB; raise rowsPerPage, or ask for fewer rows",
                        MAX_BYTES >> 30
                    )));
                }
                let count = batch.rows.min(page_rows - rows);
                writer.write(&from_batch(batch.slice(0..count), &schema)?).map_err(failed)?;
                rows += count;
                next = match count < batch.rows {
                    true => Some(batch.slice(count..batch.rows)),
                    false => batches.next().transpose()?,
                };
            }
            writer.finish().and_then(|()| writer.flush()).map_err(failed)?;
            pages.push(Page { rows, bytes: start..position().map_err(failed)? });
        }
        Ok(Self { path, pages })
    }

    pub fn read(&self, pages: Range<usize>) -> Result<Batches> {
        let file = File::open(&self.path).map_err(failed)?;
        let open = move |start| -> Result<Batches> {
            (&file).seek(SeekFrom::Start(start)).map_err(failed)?;
            let batches = StreamReader::try_new_buffered(file.try_clone().map_err(failed)?, None).map_err(failed)?;
            Ok(Box::new(batches.map(|batch| batch.map(to_batch).map_err(failed))))
        };
        let starts = Vec::from_iter(self.pages[pages].iter().map(|page| page.bytes.start));
        let page = move |start| open(start).unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
        Ok(Box::new(starts.into_iter().flat_map(page)))
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::storage("keep a result on disk", cause)
}
