//! Files as tables of a query.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arrow::array::{ArrayRef, AsArray};
use ogham_functions::{Expr, cast_array, position_or_push};
use ogham_input::{Fields, Format, Problem, Records, Source, Split};
use ogham_plan::{ExternalRows, ExternalTables, Plan, Relation, SentBatches};
use ogham_types::json::Node;
use ogham_types::{Batch, Cancel, Column, Error, Result, Type, quoted};
use parking_lot::Mutex;
use serde_json::Value as Json;

use crate::cells;
use crate::convert::bad_value;
use crate::reading::Reading;
use crate::schema::ListHandling;
use crate::transform::Transforms;

const SAVED_PROBLEMS: usize = 100;

/// The files of one query.
pub struct Externals {
    reading: Reading,
    max_bad_rows: usize,
    /// The strings that have turned out to have several values in some row.
    multi_value: Mutex<HashSet<String>>,
    has_learnt: AtomicBool,
    pub(crate) outcome: Mutex<Outcome>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub rejected: usize,
    pub with_bad_cell: usize,
    pub bytes_read: usize,
    /// The first few.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
struct Table {
    query: Arc<Externals>,
    source: Source,
    format: Format,
    flattening: Transforms,
    columns: Vec<Column>,
}

/// What a channel carries: items, and then `None` or a failure.
type Next<T> = Result<Option<T>>;

impl Externals {
    /// As in Druid, `maxParseExceptions` may be -1 for any number.
    pub fn new(reading: Reading, context: &Node) -> Result<Arc<Self>> {
        let max_bad_rows = context
            .optional("maxParseExceptions", Node::long)?
            .map_or(0, |count| count.try_into().unwrap_or(usize::MAX));
        Ok(Arc::new(Self {
            reading,
            max_bad_rows,
            multi_value: Mutex::default(),
            has_learnt: AtomicBool::new(false),
            outcome: Mutex::default(),
        }))
    }

    /// After a failure: whether it came of a column's turning out to be multi-value, so that a new plan will do better.
    pub fn may_try_again(&self) -> bool {
        self.has_learnt.swap(false, Relaxed) && {
            *self.outcome.lock() = Outcome::default();
            true
        }
    }

    fn tolerate(&self, problems: Vec<Problem>) -> Result<()> {
        let mut outcome = self.outcome.lock();
        for problem in problems {
            *(if problem.is_stored { &mut outcome.with_bad_cell } else { &mut outcome.rejected }) += 1;
            if outcome.rejected + outcome.with_bad_cell > self.max_bad_rows {
                return Err(Error::invalid(format!(
                    "{problem} (to skip bad rows, set or raise maxParseExceptions in the context)"
                )));
            }
            if outcome.problems.len() < SAVED_PROBLEMS {
                outcome.problems.push(problem);
            }
        }
        Ok(())
    }
}

impl ExternalTables for Externals {
    fn table(self: Arc<Self>, source: &Json, format: &Json, declared: &[Column]) -> Result<Relation> {
        let (format, mut warnings) = (Node::named(format, "inputFormat".into()), Vec::new());
        let read_as = |column: &Column| match column.ty {
            Type::String if self.multi_value.lock().contains(&column.name) => Type::MultiString,
            Type::Sketch(_) => Type::String,
            ty => ty,
        };
        let table = Table {
            source: Source::from_json(&Node::named(source, "inputSource".into()), &self.reading.access, &mut warnings)?,
            format: Format::of_files(&format, &self.reading.access, &mut warnings)?,
            flattening: Transforms::from_json(
                &format.section("flattenSpec")?,
                &Node::root(&Json::Null),
                &mut warnings,
            )?,
            columns: declared.iter().map(|column| Column::new(&column.name, read_as(column))).collect(),
            query: self.clone(),
        };
        self.outcome.lock().warnings.append(&mut warnings);
        let plan = Plan::External {
            columns: table.columns.iter().map(|column| column.ty).enumerate().collect(),
            rows: Arc::new(table),
        };
        let typed = |(read, column): (Expr, &Column)| {
            column.ty.sketch().map_or(Ok(read.clone()), |kind| read.into_sketch(kind))
        };
        let outputs = plan.columns().into_iter().zip(declared).map(typed).collect::<Result<_>>()?;
        Ok(Relation {
            plan: plan.project(outputs)?,
            names: declared.iter().map(|column| column.name.clone()).collect(),
        })
    }
}

impl ExternalRows for Table {
    /// Threads parse splits side by side, and their batches come out in the order of the input.
    fn read(&self, columns: &[usize], cancel: &Cancel) -> SentBatches {
        let table =
            Self { columns: columns.iter().map(|&column| self.columns[column].clone()).collect(), ..self.clone() };
        let ((order, splits), cancel) = (sync_channel(table.query.reading.threads), cancel.clone());
        std::thread::spawn(move || drop(order.send(table.parse_all(&order, &cancel).map(|()| None))));
        Box::new(until_ended(splits).flat_map(|split| {
            let (batches, failure) =
                split.map_or_else(|error| (None, Some(Err(error))), |batches| (Some(until_ended(batches)), None));
            batches.into_iter().flatten().chain(failure)
        }))
    }
}

/// A channel that closes before its end is marked has lost rows.
fn until_ended<T>(channel: Receiver<Next<T>>) -> impl Iterator<Item = Result<T>> {
    let mut channel = Some(channel);
    std::iter::from_fn(move || {
        let next =
            channel.as_ref()?.recv().unwrap_or_else(|_| Err(Error::internal("a thread that read a file has stopped")));
        channel.take_if(|_| !matches!(next, Ok(Some(_))));
        next.transpose()
    })
}

impl Table {
    fn parse_all(&self, order: &SyncSender<Next<Receiver<Next<Batch>>>>, cancel: &Cancel) -> Result<()> {
        let mut named = Vec::new();
        for name in self.columns.iter().map(|column| column.name.clone()).chain(self.flattening.inputs()) {
            position_or_push(&mut named, name);
        }
        let fields = Fields { named, ..Fields::default() };
        let (splits, is_met) = (
            Mutex::new(self.query.reading.splits(&self.source, &self.format, &fields, cancel)?),
            Mutex::new(HashSet::new()),
        );
        let next = || -> Next<(Split, _)> {
            let mut splits = splits.lock();
            let (sender, batches) = sync_channel(2);
            Ok(splits.next_split()?.filter(|_| order.send(Ok(Some(batches))).is_ok()).map(|split| (split, sender)))
        };
        let work = || {
            while let Some((split, sender)) = next()? {
                self.query.outcome.lock().bytes_read += split.size_bytes();
                let parsed = split.parse(&fields, &mut |records| {
                    cancel.check()?;
                    is_met.lock().extend((0..fields.named.len()).filter(|&field| records.is_present[field]));
                    sender.send(Ok(Some(self.batch(records)?))).map_err(|_| Error::internal("the query has ended"))
                });
                drop(sender.send(parsed.map(|()| None)));
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.query.reading.threads).map(|_| scope.spawn(work)).collect();
            threads.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|_| Err(Error::internal("reading a file met a bug in Ogham")))
            })
        })?;
        let (is_met, mut warnings) = (is_met.into_inner(), splits.into_inner().warnings);
        let absent = fields
            .named
            .iter()
            .enumerate()
            .filter(|(field, name)| !is_met.contains(field) && !self.flattening.makes(name));
        warnings.extend(absent.map(|(_, name)| format!("no row has the field {}", quoted(name))));
        self.query.outcome.lock().warnings.extend(warnings.into_iter().take(SAVED_PROBLEMS));
        Ok(())
    }

    fn batch(&self, mut records: Records) -> Result<Batch> {
        self.flattening.flatten(&mut records);
        let (mut problems, mut bad_rows, mut unexpected_lists) =
            (std::mem::take(&mut records.rejected), HashSet::new(), Vec::new());
        let column = |Column { name, ty }: &Column| -> Result<ArrayRef> {
            let cells = records.cells_of(name);
            let on_bad = &mut |row: usize, fault: &'static str| {
                let problem = || Problem {
                    is_stored: true,
                    ..records.problem(row, bad_value(name, cells[row], &records, fault))
                };
                problems.extend(bad_rows.insert(row).then(problem));
            };
            let array = match cells::to_texts(cells, &records).filter(|_| ty.is_string()) {
                Some(texts) => texts,
                None => cells::to_column(cells, &records, ty.single(), ListHandling::AsGiven, on_bad)?.to_array()?,
            };
            let has_lists = array.as_list_opt::<i32>().is_some();
            unexpected_lists.extend((has_lists && *ty == Type::String).then(|| name.clone()));
            if has_lists { Ok(array) } else { cast_array(&array, ty.single(), *ty) }
        };
        let columns = self.columns.iter().map(column).collect::<Result<_>>()?;
        if let Some(name) = unexpected_lists.first().map(|name| quoted(name)) {
            self.query.multi_value.lock().extend(unexpected_lists);
            self.query.has_learnt.store(true, Relaxed);
            return Err(Error::invalid(format!(
                "column {name} has lists after rows without any; declare it as VARCHAR ARRAY"
            )));
        }
        problems.sort_by_key(|problem| problem.place);
        self.query.tolerate(problems)?;
        Ok(Batch { columns, rows: records.rows() })
    }
}
