//! A batch load: parse on every core, spill when memory is used up, then build each time chunk's segments.

use std::collections::{BTreeMap, HashMap};
use std::io::BufWriter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ogham_catalog::SegmentDescription;
use ogham_input::{Format, Problem, Records, Source};
use ogham_segment::{Segment, map_file};
use ogham_storage::NewFile;
use ogham_types::json::Node;
use ogham_types::threads::{Yielding, give_way};
use ogham_types::time::Interval;
use ogham_types::{Budget, Cancel, Column, Error, Result, Type, did_you_mean, quoted};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::build::{Builder, Purpose, Shape};
use crate::convert::{Conversion, Converted, convert};
use crate::external::{Externals, Outcome};
use crate::insert::{Query, View};
use crate::ledger::Ledger;
use crate::partition::Partitioner;
use crate::piece::{Piece, cut, row_count};
use crate::reading::Reading;
use crate::spec::{Rows, TaskSpec};

const MAX_SEGMENTS: usize = 100_000;
/// Transforms are evaluated by recursion.
const STACK_BYTES: usize = 32 << 20;
const SAVED_WARNINGS: usize = 100;
/// The bytes for each row that sorting takes, besides the columns.
const SORT_BYTES_PER_ROW: usize = 40;

/// Where a batch of records lies in the input: its split, and its place in that.
type Position = (usize, usize);
type Chunks = BTreeMap<Interval, Vec<(Position, Piece)>>;

/// What others may watch while a load runs.
#[derive(Default)]
pub(crate) struct Progress {
    pub ledger: Ledger,
    /// The first few.
    pub problems: Vec<(Position, Problem)>,
    pub warnings: Vec<String>,
}

pub(crate) struct Load<'a> {
    pub spec: &'a TaskSpec,
    pub reading: &'a Reading,
    pub progress: &'a Mutex<Progress>,
    pub cancel: &'a Cancel,
    pub memory_bytes: usize,
}

/// The rows that have been read.
#[derive(Default)]
struct Gathered {
    in_memory: Chunks,
    in_memory_bytes: usize,
    spilled: Chunks,
    /// The types that values have shown, with where each column was first seen.
    found: HashMap<String, ((Position, usize), Type)>,
    /// For each field that the spec names, whether any record had it.
    is_present: Vec<bool>,
    other_names: Vec<String>,
    /// The bytes of the widest column, added up over the batches.
    widest_column_bytes: usize,
}

pub(crate) fn check_segment_count(count: usize) -> Result<()> {
    if count > MAX_SEGMENTS {
        return Err(Error::limit(format!(
            "the task would make over {MAX_SEGMENTS} segments; use a coarser segmentGranularity or larger partitions"
        )));
    }
    Ok(())
}

impl Load<'_> {
    /// Writes the segments and makes them durable. They are deleted again unless the caller keeps them.
    pub fn run(&self) -> Result<Vec<(SegmentDescription, NewFile)>> {
        let runtime = Handle::current();
        // The thread that is spare works while another waits for the disk.
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.reading.threads + 1)
            .stack_size(STACK_BYTES)
            .start_handler(|_| give_way(Yielding::BatchLoad));
        pool.build().map_err(|error| Error::internal(error.to_string()))?.install(|| self.read_and_write(&runtime))
    }

    fn read_and_write(&self, runtime: &Handle) -> Result<Vec<(SegmentDescription, NewFile)>> {
        let mut gathered = match &self.spec.rows {
            Rows::Files(source, format) => self.read(source, format)?,
            Rows::Query(query) => self.query(query, runtime)?,
        };
        let (shape, max_rows) = (self.shape(&gathered), self.max_rows(&gathered));
        for (chunk, pieces) in std::mem::take(&mut gathered.in_memory) {
            gathered.spilled.entry(chunk).or_default().extend(pieces);
        }
        let (scratch, mut partitions) = (self.reading.store.scratch_folder(), Vec::new());
        let partitioner = Partitioner { shape: &shape, max_rows, scratch: &scratch };
        for (chunk, pieces) in gathered.spilled {
            let pieces = self.roll_up_to_count(in_input_order(pieces), &shape, max_rows)?;
            let divided = partitioner.divide(pieces, &self.spec.partitioning)?;
            partitions.extend(divided.into_iter().enumerate().map(|(number, partition)| (chunk, number, partition)));
            check_segment_count(partitions.len())?;
        }

        let largest = partitions.iter().map(|(_, _, partition)| row_count(&partition.pieces)).max().unwrap_or(1);
        let at_once = (max_rows / largest).clamp(1, self.reading.threads + 1);
        let (version_ms, partitions) = (self.reading.store.new_version_ms(), Mutex::new(partitions.into_iter()));
        let builder = Builder {
            shape: &shape,
            cancel: self.cancel,
            spare_bytes: self.memory_bytes / 8 / at_once,
            threads: self.reading.threads,
        };
        let written = Mutex::new(Vec::new());
        on_threads(at_once, || {
            let Some((chunk, number, partition)) = partitions.lock().next() else { return Ok(false) };
            let ((segment, file), mut shard_spec) =
                (builder.write_file(&self.reading.store, &partition.pieces, chunk)?, partition.shard_spec);
            shard_spec["partitionNum"] = number.into();
            written.lock().push((SegmentDescription { version_ms, partition: number, shard_spec, ..segment }, file));
            Ok(true)
        })?;
        let mut written = written.into_inner();
        written.sort_by_key(|(segment, _)| (segment.interval, segment.partition));
        let ledger = &mut self.progress.lock().ledger;
        ledger.stored = written.iter().map(|(segment, _)| segment.rows).sum();
        ledger.rolled_up = ledger.accepted() - ledger.stored;
        Ok(written)
    }

    fn read(&self, source: &Source, format: &Format) -> Result<Gathered> {
        let fields = self.spec.schema.fields();
        let splits = Mutex::new(self.reading.splits(source, format, &fields, self.cancel)?);
        let gathered = Mutex::new(Gathered { is_present: vec![false; fields.named.len()], ..Gathered::default() });
        let (next_split, spilling) = (AtomicUsize::new(0), Mutex::new(()));
        let outcome = on_threads(self.reading.threads, || {
            let mut splits = splits.lock();
            let Some(split) = splits.next_split()? else { return Ok(false) };
            let mut position = (next_split.fetch_add(1, Relaxed), 0);
            drop(splits);
            self.progress.lock().ledger.bytes_read += split.size_bytes();
            split.parse(&fields, &mut |records| {
                position.1 += 1;
                self.gather(records, position, &gathered)?;
                self.spill_if_full(&gathered, &spilling)
            })?;
            Ok(true)
        });
        let (gathered, mut progress) = (gathered.into_inner(), self.progress.lock());
        progress.warnings.extend(splits.into_inner().warnings.into_iter().take(SAVED_WARNINGS));
        // Threads meet bad rows in any order, so the one to name is chosen once they have all stopped.
        self.check_bad_rows(&progress).and(outcome)?;
        for (name, _) in fields
            .named
            .iter()
            .zip(&gathered.is_present)
            .filter(|(name, is_present)| !**is_present && !self.spec.schema.transforms.makes(name))
            .filter(|(name, _)| *name != ogham_types::TIME_COLUMN || self.spec.schema.timestamp.missing_value.is_none())
        {
            let others = gathered.other_names.iter().chain(gathered.found.keys()).filter(|other| *other != name);
            let hint = did_you_mean(name, others.map(String::as_str));
            progress.warnings.push(format!("no row has the field {}{hint}", quoted(name)));
        }
        Ok(gathered)
    }

    fn query(&self, query: &Query, runtime: &Handle) -> Result<Gathered> {
        let externals = Externals::new(self.reading.clone(), &Node::root(&query.context))?;
        let gathered = loop {
            self.progress.lock().ledger = Ledger::default();
            match self.try_query(query, externals.clone(), runtime) {
                Err(_) if externals.may_try_again() => {}
                outcome => break outcome?,
            }
        };
        let Outcome { rejected, with_bad_cell, bytes_read, problems, mut warnings } =
            std::mem::take(&mut *externals.outcome.lock());
        let mut progress = self.progress.lock();
        let stored_with_bad_cell = with_bad_cell.min(progress.ledger.read);
        progress.ledger.add(&Ledger {
            read: rejected,
            rejected,
            stored_with_bad_cell,
            bytes_read,
            ..Ledger::default()
        });
        progress.problems.extend(problems.into_iter().map(|problem| (Position::default(), problem)));
        progress.warnings.append(&mut warnings);
        Ok(gathered)
    }

    /// The query runs on a thread of its own, while the pool's take in its batches.
    fn try_query(&self, query: &Query, externals: Arc<Externals>, runtime: &Handle) -> Result<Gathered> {
        let view = View { timelines: self.reading.timelines.clone(), externals, cancel: self.cancel.clone() };
        let ((sender, batches), gathered, spilling) =
            (std::sync::mpsc::sync_channel(4), Mutex::default(), Mutex::new(()));
        std::thread::scope(|scope| {
            let running = std::thread::Builder::new().stack_size(2 * STACK_BYTES).spawn_scoped(scope, move || {
                let _within = runtime.enter();
                (query.run)(view, &mut |batch| sender.send(batch).map_err(|_| Error::internal("the task has ended")))
            });
            let running = running.map_err(|error| Error::internal(error.to_string()))?;
            let batches = Mutex::new(batches.into_iter().enumerate());
            let taken = on_threads(self.reading.threads, || {
                let Some((number, batch)) = batches.lock().next() else { return Ok(false) };
                self.keep(query.convert(batch, &self.spec.schema)?, (number, 0), &gathered)?;
                self.spill_if_full(&gathered, &spilling).map(|()| true)
            });
            drop(batches);
            taken.and(running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        Ok(gathered.into_inner())
    }

    fn gather(&self, records: Records, position: Position, gathered: &Mutex<Gathered>) -> Result<()> {
        self.cancel.check()?;
        let (is_present, other_names) = (records.is_present.clone(), records.other_names.clone());
        let converted = convert(
            records,
            &Conversion::new(&self.spec.schema, &[], Interval::ETERNITY, self.reading.store.lookups()),
        )?;
        {
            let mut gathered = gathered.lock();
            gathered.is_present.iter_mut().zip(is_present).for_each(|(ever, now)| *ever |= now);
            gathered.other_names = other_names;
        }
        self.keep(converted, position, gathered)
    }

    fn keep(&self, converted: Converted, position: Position, gathered: &Mutex<Gathered>) -> Result<()> {
        let (column_bytes, saved_problems) = (converted.column_bytes(), self.spec.saved_problems);
        {
            let mut progress = self.progress.lock();
            progress.ledger.add(&converted.ledger);
            for warning in converted.warnings {
                if progress.warnings.len() < SAVED_WARNINGS && !progress.warnings.contains(&warning) {
                    progress.warnings.push(warning);
                }
            }
            progress
                .problems
                .extend(converted.problems.into_iter().take(saved_problems).map(|problem| (position, problem)));
            progress.problems.sort_by_key(|(position, _)| *position);
            progress.problems.truncate(saved_problems);
            self.check_bad_rows(&progress)?;
        }
        let mut gathered = gathered.lock();
        for (index, (name, ty)) in converted.found.into_iter().enumerate() {
            let (first_seen, known) = gathered.found.entry(name).or_insert(((position, index), ty));
            (*first_seen, *known) =
                ((*first_seen).min((position, index)), known.unify(ty).expect("values are numbers or strings"));
        }
        ogham_input::check_column_count(gathered.found.len())?;

        gathered.in_memory_bytes +=
            column_bytes.iter().sum::<usize>() + 4 * converted.ledger.accepted() + 64 * converted.pieces.len();
        gathered.widest_column_bytes += column_bytes.into_iter().max().unwrap_or(0);
        for (chunk, piece) in converted.pieces {
            gathered.in_memory.entry(chunk).or_default().push((position, piece));
        }
        check_segment_count(gathered.in_memory.len().max(gathered.spilled.len()))
    }

    fn check_bad_rows(&self, Progress { ledger, problems, .. }: &Progress) -> Result<()> {
        let Some((_, first)) =
            problems.first().filter(|_| ledger.rejected + ledger.stored_with_bad_cell > self.spec.max_bad_rows)
        else {
            return Ok(());
        };
        Err(Error::invalid(match self.spec.max_bad_rows {
            0 => format!("{first} (to skip bad rows, set maxParseExceptions in the tuningConfig)"),
            allowed => {
                format!("over {allowed} rows are bad, which maxParseExceptions does not allow. The first is in {first}")
            }
        }))
    }

    fn shape(&self, gathered: &Gathered) -> Shape {
        if let Rows::Query(query) = &self.spec.rows {
            return query.shape();
        }
        let mut found: Vec<_> = gathered.found.iter().collect();
        found.sort_by_key(|(_, (first_seen, _))| *first_seen);
        let found: Vec<Column> = found.into_iter().map(|(name, (_, ty))| Column::new(name, *ty)).collect();
        let schema = &self.spec.schema;
        Shape::new(schema, &found, |is_declared, _| {
            self.spec.stores_empty_columns && (is_declared || schema.stores_empty_discovered)
        })
    }

    /// How many rows can be built at once, in the share of memory that the rows themselves leave.
    fn max_rows(&self, gathered: &Gathered) -> usize {
        const MAX_COLUMN_BYTES: usize = 1 << 30;
        let column_bytes = gathered.widest_column_bytes.div_ceil(self.progress.lock().ledger.accepted().max(1)).max(8);
        (self.memory_bytes / 2 / (SORT_BYTES_PER_ROW + 2 * column_bytes * self.reading.threads))
            .min(MAX_COLUMN_BYTES / column_bytes)
            .max(1000)
    }

    /// One thread spills at a time, and another that fills memory meanwhile waits for it.
    fn spill_if_full(&self, gathered: &Mutex<Gathered>, spilling: &Mutex<()>) -> Result<()> {
        let is_full = || gathered.lock().in_memory_bytes > self.memory_bytes / 4;
        if !is_full() {
            return Ok(());
        }
        let _alone = spilling.lock();
        if !is_full() {
            return Ok(());
        }
        let (chunks, shape, max_rows) = {
            let mut gathered = gathered.lock();
            gathered.in_memory_bytes = 0;
            (std::mem::take(&mut gathered.in_memory), self.shape(&gathered), self.max_rows(&gathered))
        };
        let (mut places, mut runs) = (Vec::new(), Vec::new());
        for (chunk, pieces) in chunks {
            let position = pieces.iter().map(|(position, _)| *position).min().unwrap_or_default();
            for run in cut(&in_input_order(pieces), max_rows) {
                places.push((chunk, position));
                runs.push(run);
            }
        }
        let spilled = self.write_scratch(runs, &shape)?;
        let mut gathered = gathered.lock();
        places
            .into_iter()
            .zip(spilled)
            .for_each(|((chunk, position), piece)| gathered.spilled.entry(chunk).or_default().push((position, piece)));
        Ok(())
    }

    /// Builds a segment of each run, all in one scratch file, which goes when its pieces do.
    fn write_scratch(&self, runs: Vec<Vec<Piece>>, shape: &Shape) -> Result<Vec<Piece>> {
        let failed = |error: std::io::Error| Error::storage("write a scratch file", error);
        let mut out = BufWriter::new(tempfile::tempfile_in(self.reading.store.scratch_folder()).map_err(failed)?);
        let builder =
            Builder { shape, cancel: self.cancel, spare_bytes: self.memory_bytes / 8, threads: self.reading.threads };
        let sizes = runs
            .into_iter()
            .map(|run| Ok(builder.write(&run, Purpose::Scratch, &mut out)?.1))
            .collect::<Result<Vec<_>>>()?;
        let mut bytes =
            out.into_inner().map_err(std::io::Error::from).and_then(|file| map_file(&file)).map_err(failed)?;
        let piece = |size| {
            let segment = Arc::new(Segment::open("scratch", bytes.split_to(size), Budget::default())?);
            Ok(Piece::stored(segment.clone(), 0..segment.rows()))
        };
        sizes.into_iter().map(piece).collect()
    }

    /// Partitions are sized by their rows after roll-up, so rows that might need several are rolled up first.
    fn roll_up_to_count(&self, mut pieces: Vec<Piece>, shape: &Shape, max_rows: usize) -> Result<Vec<Piece>> {
        while shape.rollup.is_some() && row_count(&pieces) > self.spec.partitioning.target_rows().min(max_rows) {
            let before = row_count(&pieces);
            pieces = self.write_scratch(cut(&pieces, max_rows), shape)?;
            if pieces.len() == 1 || row_count(&pieces) > before / 2 {
                break;
            }
        }
        Ok(pieces)
    }
}

fn in_input_order(mut pieces: Vec<(Position, Piece)>) -> Vec<Piece> {
    pieces.sort_by_key(|(position, _)| *position);
    pieces.into_iter().map(|(_, piece)| piece).collect()
}

/// Repeats `step` on several threads of the pool until it returns false, or fails on any of them.
fn on_threads(threads: usize, step: impl Fn() -> Result<bool> + Sync) -> Result<()> {
    let has_failed = AtomicBool::new(false);
    let repeat = || {
        let mut has_more = true;
        while has_more && !has_failed.load(Relaxed) {
            has_more = step().inspect_err(|_| has_failed.store(true, Relaxed))?;
        }
        Ok(())
    };
    rayon::broadcast(|thread| if thread.index() < threads { repeat() } else { Ok(()) }).into_iter().collect()
}
