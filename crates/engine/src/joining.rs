//! A hash join. If the right side does not fit in memory, both sides go to disk in parts, which are joined in turn.

use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use foldhash::fast::FixedState;
use futures::{StreamExt, TryStreamExt};
use hashbrown::HashTable;
use ogham_functions::{Expr, comparable, true_rows};
use ogham_plan::{Join, JoinKey, JoinKind};
use ogham_types::{Batch, Cancel, Error, ErrorKind, Result};

use crate::lower::Lowering;
use crate::spill::SpillFile;
use crate::step::{BATCH_ROWS, Operator, Step, Stream, arrow_types, keyed_bytes};

const PARTS: u64 = 32;
const MAX_SPILL_DEPTH: u64 = 3;
const NO_ROW: u32 = u32::MAX;

struct Spec {
    kind: JoinKind,
    keys: Vec<JoinKey>,
    test: Expr,
    types: [Vec<DataType>; 2],
    converter: RowConverter,
    /// The steps around the join need memory too.
    max_bytes: usize,
    scratch: PathBuf,
    cancel: Cancel,
}

struct Joiner {
    spec: Arc<Spec>,
    reservation: MemoryReservation,
    /// Left and right rows that are still to be joined, and how often they have been split.
    waiting: Vec<(Stream, Stream, u64)>,
    current: Option<Probe>,
}

/// The right rows, and the left rows that are passing them.
struct Probe {
    right: Batch,
    keys: Option<Rows>,
    /// The first row with each key. `next` leads on to the others.
    firsts: HashTable<u32>,
    next: Vec<u32>,
    is_right_matched: Vec<bool>,
    left: Stream,
    passing: Option<Passing>,
    is_left_done: bool,
}

struct Passing {
    batch: Batch,
    /// For each row, the next right row to pair it with.
    candidates: Vec<u32>,
    row: usize,
    is_matched: Vec<bool>,
}

impl Lowering<'_> {
    pub fn join(&self, Join { left, right, kind, keys, test }: &Join) -> Result<Operator> {
        let key_type =
            |key: &JoinKey| SortField::new(comparable(&new_null_array(&key.left.ty().arrow(), 0)).data_type().clone());
        let spec = Arc::new(Spec {
            kind: *kind,
            keys: keys.clone(),
            test: test.clone(),
            types: [left, right].map(|side| arrow_types(side.types())),
            converter: RowConverter::new(keys.iter().map(key_type).collect())?,
            max_bytes: self.engine.memory_bytes / 2,
            scratch: self.engine.store.scratch_folder(),
            cancel: self.cancel.clone(),
        });
        let inputs = vec![self.lower(left)?, self.lower(right)?];
        Ok(Step::operator("join", spec.types.concat(), inputs, move |mut inputs, task| {
            let reservation = MemoryConsumer::new("join").register(task.memory_pool());
            let waiting = vec![(inputs.remove(0), inputs.remove(0), 0)];
            let joiner = Joiner { spec: spec.clone(), reservation, waiting, current: None };
            futures::stream::try_unfold(joiner, async |mut joiner| {
                Ok(joiner.next().await?.map(|batch| (batch, joiner)))
            })
            .boxed()
        }))
    }
}

impl Spec {
    /// The keys of a side's rows, if the join has any, and which rows can match.
    fn keys_of(&self, batch: &Batch, is_right: bool) -> Result<(Option<Rows>, Option<NullBuffer>)> {
        let (mut columns, mut can_match) = (Vec::new(), None);
        for key in &self.keys {
            let column = if is_right { &key.right } else { &key.left }.evaluate(&batch.columns, batch.rows)?;
            can_match = NullBuffer::union(can_match.as_ref(), column.nulls().filter(|_| !key.matches_null));
            columns.push(comparable(&column));
        }
        Ok(((!columns.is_empty()).then(|| self.converter.convert_columns(&columns)).transpose()?, can_match))
    }

    async fn split(&self, mut rows: Stream, is_right: bool, depth: u64) -> Result<Vec<Stream>> {
        let new_file = |_| SpillFile::new(&self.scratch, &self.types[usize::from(is_right)]);
        let mut files = (0..PARTS).map(new_file).collect::<Result<Vec<_>>>()?;
        let mut turn = 0;
        while let Some(batch) = rows.try_next().await? {
            self.cancel.check()?;
            let ((keys, can_match), mut parts) = (self.keys_of(&batch, is_right)?, vec![Vec::new(); PARTS as usize]);
            for (row, key) in (0..).zip(keys.iter().flatten()) {
                // Rows that match nothing may go anywhere, and must not pile up in one part.
                turn += 1;
                let is_loose = can_match.as_ref().is_some_and(|can_match| can_match.is_null(row as usize));
                parts[(if is_loose { turn } else { hash(depth + 1, key.data()) } % PARTS) as usize].push(row);
            }
            for (file, rows) in files.iter_mut().zip(parts).filter(|(_, rows)| !rows.is_empty()) {
                file.write(batch.take(&rows.into())?)?;
            }
        }
        files.into_iter().map(SpillFile::read).collect()
    }
}

fn hash(seed: u64, key: &[u8]) -> u64 {
    FixedState::with_seed(seed).hash_one(key)
}

impl Joiner {
    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(probe) = &mut self.current
                && let Some(batch) = probe.next(&self.spec).await?
            {
                return Ok(Some(batch));
            }
            self.current = None;
            self.reservation.free();
            let Some((left, right, depth)) = self.waiting.pop() else { return Ok(None) };
            self.start(left, right, depth).await?;
        }
    }

    async fn start(&mut self, left: Stream, mut right: Stream, depth: u64) -> Result<()> {
        let (spec, mut batches) = (&self.spec, Vec::new());
        while let Some(batch) = right.try_next().await? {
            let bytes = keyed_bytes(&batch);
            batches.push(batch);
            if self.reservation.size() + bytes <= spec.max_bytes && self.reservation.try_grow(bytes).is_ok() {
                continue;
            }
            if spec.keys.is_empty() || depth == MAX_SPILL_DEPTH {
                return Err(Error::new(
                    ErrorKind::OutOfMemory,
                    "too many rows on the right of a join have one key, or it has no equality; swap its sides, or raise --memory-limit",
                ));
            }
            let rights = spec.split(futures::stream::iter(batches).map(Ok).chain(right).boxed(), true, depth).await?;
            self.reservation.free();
            let lefts = spec.split(left, false, depth).await?;
            self.waiting.extend(lefts.into_iter().zip(rights).map(|(left, right)| (left, right, depth + 1)));
            return Ok(());
        }
        let right = Batch::concat(&batches, &spec.types[1])?;
        if right.rows > 0 || spec.kind.keeps_left() {
            self.current = Some(Probe::new(spec, left, right)?);
        }
        Ok(())
    }
}

impl Probe {
    fn new(spec: &Spec, left: Stream, right: Batch) -> Result<Self> {
        let ((keys, can_match), mut firsts) = (spec.keys_of(&right, true)?, HashTable::new());
        let mut next = vec![NO_ROW; right.rows];
        let key = |row: u32| keys.as_ref().map_or(&[][..], |keys| keys.row(row as usize).data());
        for row in
            (0..right.rows as u32).rev().filter(|&row| can_match.as_ref().is_none_or(|can| can.is_valid(row as usize)))
        {
            let first = firsts.entry(hash(0, key(row)), |&other| key(other) == key(row), |&other| hash(0, key(other)));
            next[row as usize] = std::mem::replace(first.or_insert(NO_ROW).get_mut(), row);
        }
        let is_right_matched = vec![false; right.rows];
        Ok(Self { right, keys, firsts, next, is_right_matched, left, passing: None, is_left_done: false })
    }

    async fn next(&mut self, spec: &Spec) -> Result<Option<Batch>> {
        spec.cancel.check()?;
        if self.passing.is_none() && !self.is_left_done {
            self.passing = self.left.try_next().await?.map(|batch| self.look_up(spec, batch)).transpose()?;
            self.is_left_done = self.passing.is_none();
        }
        let Some(mut passing) = self.passing.take() else {
            let is_matched = std::mem::take(&mut self.is_right_matched);
            let is_due = spec.kind.keeps_right() && !is_matched.is_empty();
            return is_due.then(|| alone(self.right.clone(), &is_matched, &spec.types[0], true)).transpose();
        };
        if passing.row == passing.batch.rows {
            return alone(passing.batch, &passing.is_matched, &spec.types[1], false).map(Some);
        }
        let pairs = self.pair(spec, &mut passing)?;
        self.passing = Some(passing).filter(|passing| passing.row < passing.batch.rows || spec.kind.keeps_left());
        Ok(Some(pairs))
    }

    fn look_up(&self, spec: &Spec, batch: Batch) -> Result<Passing> {
        let (keys, can_match) = spec.keys_of(&batch, false)?;
        let first = |row: usize| {
            let key = keys.as_ref().map_or(&[][..], |keys| keys.row(row).data());
            let is_same = |&other: &u32| self.keys.as_ref().is_none_or(|own| own.row(other as usize).data() == key);
            let found = self
                .firsts
                .find(hash(0, key), is_same)
                .filter(|_| can_match.as_ref().is_none_or(|can| can.is_valid(row)));
            found.copied().unwrap_or(NO_ROW)
        };
        Ok(Passing {
            candidates: (0..batch.rows).map(first).collect(),
            row: 0,
            is_matched: vec![false; batch.rows],
            batch,
        })
    }

    /// The next pairs that pass the test.
    fn pair(&mut self, spec: &Spec, passing: &mut Passing) -> Result<Batch> {
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        while lefts.len() < BATCH_ROWS
            && let Some(candidate) = passing.candidates.get_mut(passing.row)
        {
            if *candidate == NO_ROW {
                passing.row += 1;
            } else {
                lefts.push(passing.row as u32);
                rights.push(std::mem::replace(candidate, self.next[*candidate as usize]));
            }
        }
        let (lefts, rights) = (UInt32Array::from(lefts), UInt32Array::from(rights));
        let mut pairs = passing.batch.take(&lefts)?;
        pairs.columns.extend(self.right.take(&rights)?.columns);
        let passed = match spec.test == Expr::TRUE {
            true => BooleanBuffer::new_set(pairs.rows),
            false => true_rows(&spec.test.evaluate(&pairs.columns, pairs.rows)?),
        };
        for pair in passed.set_indices().take_while(|_| spec.kind != JoinKind::Inner) {
            passing.is_matched[lefts.value(pair) as usize] = true;
            self.is_right_matched[rights.value(pair) as usize] = true;
        }
        pairs.filter(&passed)
    }
}

/// The rows that found no partner, with nulls for the other side.
fn alone(batch: Batch, is_matched: &[bool], others: &[DataType], is_right: bool) -> Result<Batch> {
    let Batch { columns, rows } =
        batch.filter(&BooleanBuffer::collect_bool(is_matched.len(), |row| !is_matched[row]))?;
    let null = |ty: &DataType| match ty {
        DataType::List(_) => ogham_types::Value::Null.repeat(ogham_types::Type::MultiString, rows),
        _ => new_null_array(ty, rows),
    };
    let nulls: Vec<ArrayRef> = others.iter().map(null).collect();
    Ok(Batch { columns: if is_right { [nulls, columns] } else { [columns, nulls] }.concat(), rows })
}
