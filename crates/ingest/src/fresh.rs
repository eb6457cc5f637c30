//! Segments from pushes and streams, and from merging those.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ogham_catalog::{Commit, MergeRule, SegmentDescription, Timeline};
use ogham_storage::{NewFile, Store};
use ogham_types::time::{Interval, now_ms};
use ogham_types::{Cancel, Column, Error, ErrorKind, Result, Type, quoted};
use serde_json::json;

use crate::build::{Builder, Purpose, Shape};
use crate::convert::Converted;
use crate::ledger::Ledger;
use crate::piece::{Piece, cut, row_count};
use crate::realtime::Realtime;
use crate::schema::DataSchema;

/// Rows that take up to this much memory go into the catalog, which costs one sync where a file costs three.
const MAX_INLINE_BYTES: usize = 4 << 20;
/// Past either of these, pushes get 429 and streams pause until merging has caught up.
const MAX_INLINE_SEGMENTS: usize = 1000;
const MAX_SEGMENTS_IN_CHUNK: usize = 500;

/// Segments that are ready to commit.
#[derive(Default)]
pub(crate) struct Written {
    segments: Vec<SegmentDescription>,
    files: Vec<NewFile>,
}

impl Written {
    pub fn rows(&self) -> usize {
        self.segments.iter().map(|segment| segment.rows).sum()
    }

    pub fn append(&mut self, other: Self) {
        self.segments.extend(other.segments);
        self.files.extend(other.files);
    }

    /// The files are deleted if the commit is sure not to land, and otherwise left for the sweep to judge.
    pub async fn commit(self, store: &Arc<Store>, datasource: &str, commit: Commit) -> Result<()> {
        let outcome = store.commit(datasource, Commit { add: self.segments, ..commit }).await.map(drop);
        if !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Conflict) {
            self.files.into_iter().for_each(NewFile::keep);
        }
        outcome
    }
}

pub(crate) struct Writer<'a> {
    pub store: &'a Store,
    pub shape: Shape,
    pub rule: Arc<MergeRule>,
    pub cancel: &'a Cancel,
    pub threads: usize,
}

impl Writer<'_> {
    /// A file for each time chunk, or several where it has many rows.
    pub fn files(&self, chunks: BTreeMap<Interval, Vec<Piece>>) -> Result<Written> {
        let mut written = Written::default();
        for (chunk, pieces) in chunks {
            for run in cut(&pieces, self.rule.max_rows) {
                let (segment, file) = self.build(|builder| builder.write_file(self.store, &run, chunk))?;
                written.segments.push(self.marked(segment));
                written.files.push(file);
            }
        }
        Ok(written)
    }

    /// One segment for all the chunks, to be stored in the catalog.
    fn inline(&self, chunks: BTreeMap<Interval, Vec<Piece>>) -> Result<Written> {
        let Some(span) = chunks.keys().copied().reduce(Interval::hull) else { return Ok(Written::default()) };
        let pieces: Vec<Piece> = chunks.into_values().flatten().collect();
        let segment = self.build(|builder| {
            let mut bytes = Vec::new();
            let (footer, size_bytes) = builder.write(&pieces, Purpose::Publish, &mut bytes)?;
            let location = format!("inline/{}", uuid::Uuid::new_v4().simple());
            Ok(SegmentDescription {
                inline: Some(bytes.into_boxed_slice().into()),
                ..builder.describe(&footer, size_bytes, location, span)
            })
        })?;
        Ok(Written { segments: vec![self.marked(segment)], files: Vec::new() })
    }

    /// Rows whose sum would overflow are stored side by side, since refusing them would stop the stream.
    fn build<T>(&self, write: impl Fn(&Builder) -> Result<T>) -> Result<T> {
        let builder = |shape| Builder { shape, cancel: self.cancel, spare_bytes: 64 << 20, threads: self.threads };
        match write(&builder(&self.shape)) {
            Err(error) if error.kind == ErrorKind::Invalid && self.shape.rollup.is_some() => {
                write(&builder(&Shape { rollup: None, ..self.shape.clone() }))
            }
            outcome => outcome,
        }
    }

    fn marked(&self, segment: SegmentDescription) -> SegmentDescription {
        // Many are written in one millisecond, and their ids must differ.
        static NEXT_PARTITION: AtomicUsize = AtomicUsize::new(0);
        let partition = NEXT_PARTITION.fetch_add(1, Ordering::Relaxed) % 1_000_000;
        let shard_spec = json!({"type": "numbered", "partitionNum": partition});
        SegmentDescription {
            version_ms: now_ms(),
            partition,
            shard_spec,
            merge_rule: Some(self.rule.clone()),
            ..segment
        }
    }
}

/// Turns converted rows into segments, and completes their ledger.
pub(crate) fn write(
    store: &Store,
    schema: &DataSchema,
    max_rows: usize,
    batches: Vec<Converted>,
    threads: usize,
) -> Result<(Written, Ledger)> {
    let (mut ledger, mut found, mut chunks, mut bytes) =
        (Ledger::default(), Vec::<Column>::new(), BTreeMap::<_, Vec<_>>::new(), 0);
    let mut positions = HashMap::new();
    for batch in batches {
        ledger.add(&batch.ledger);
        bytes += batch.column_bytes().iter().sum::<usize>();
        for (name, ty) in batch.found {
            let position = *positions.entry(name.clone()).or_insert_with(|| {
                found.push(Column::new(name, ty));
                found.len() - 1
            });
            found[position].ty = found[position].ty.unify(ty).expect("values are numbers or strings");
        }
        batch.pieces.into_iter().for_each(|(chunk, piece)| chunks.entry(chunk).or_default().push(piece));
    }
    // A column with only nulls so far must not fix its type.
    let shape = Shape::new(schema, &found, |_, is_typed| is_typed);
    let columns: Vec<Column> =
        shape.dimensions.iter().chain(shape.metrics.iter().map(|(column, _)| column)).cloned().collect();
    check_columns(&store.timeline(&schema.datasource).columns, &columns)?;
    let mut unindexed: Vec<String> = shape.unindexed.iter().cloned().collect();
    unindexed.sort_unstable();
    let rule =
        MergeRule { segment_granularity: schema.chunking.clone(), rollup: schema.rollup.clone(), max_rows, unindexed };
    let writer = Writer { store, shape, rule: Arc::new(rule), cancel: &Cancel::default(), threads };
    let rows: usize = chunks.values().map(|pieces| row_count(pieces)).sum();
    let written = if bytes <= MAX_INLINE_BYTES { writer.inline(chunks)? } else { writer.files(chunks)? };
    (ledger.stored, ledger.rolled_up) = (written.rows(), rows - written.rows());
    Ok((written, ledger))
}

/// Refuses columns that could not be read beside those that the datasource has.
pub(crate) fn check_columns(known: &[Column], columns: &[Column]) -> Result<()> {
    let known: HashMap<&String, Type> = known.iter().map(|column| (&column.name, column.ty)).collect();
    ogham_input::check_column_count(
        known.len() + columns.iter().filter(|column| !known.contains_key(&column.name)).count(),
    )?;
    for Column { name, ty } in columns {
        if let Some(known) = known.get(name).filter(|known| known.unify(*ty).is_none()) {
            return Err(Error::invalid(format!(
                "column {} is {known} in the datasource, so it cannot take {ty}; use another name",
                quoted(name)
            )));
        }
    }
    Ok(())
}

impl Realtime {
    /// Fails if merging has fallen behind.
    pub(crate) fn check_backlog(&self, timeline: &Timeline) -> Result<()> {
        let descriptions = || timeline.segments.iter().map(|segment| &segment.description);
        let (count, bytes) = descriptions()
            .filter_map(|segment| segment.inline.as_ref())
            .fold((0, 0), |(count, bytes), inline| (count + 1, bytes + inline.len()));
        let in_files: Vec<Interval> = descriptions()
            .filter(|segment| crate::merge::is_small_file(segment, self.max_merge_rows()))
            .map(|segment| segment.interval)
            .collect();
        if count >= MAX_INLINE_SEGMENTS
            || bytes >= self.max_inline_bytes
            || in_files.chunk_by(Interval::eq).any(|chunk| chunk.len() >= MAX_SEGMENTS_IN_CHUNK)
        {
            return Err(Error::new(
                ErrorKind::Busy,
                format!(
                    "{} is taking rows faster than they can be merged; try again shortly",
                    quoted(&timeline.datasource)
                ),
            ));
        }
        Ok(())
    }
}
