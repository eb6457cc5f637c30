//! From a logical plan to operators.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion_physical_plan::limit::GlobalLimitExec;
use futures::{StreamExt, TryStreamExt};
use ogham_functions::{Expr, flatten, true_rows};
use ogham_plan::{Plan, QueryContext, SortKey, Work};
use ogham_scan::{RowLimit, TimeOrder, Top};
use ogham_types::{Batch, Cancel, Error, Result, Type, Value};

use crate::step::{BATCH_ROWS, Operator, Step, arrow_types};
use crate::{Engine, grouping, sorting, windowing};

/// A sort in memory cannot be cancelled, so it is kept short.
const MAX_SORTED_BYTES: usize = 512 << 20;

/// How much of a plan the scan takes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fusion {
    Full,
    /// Filters and expressions, but no grouping.
    RowsOnly,
    /// It only reads columns.
    None,
}

pub(crate) struct Lowering<'a> {
    pub engine: &'a Arc<Engine>,
    pub cancel: &'a Cancel,
    pub context: &'a QueryContext,
    pub fusion: Fusion,
    pub work: &'a Cell<Work>,
}

/// What the steps above will keep: the first `count` rows, in the order of `key` if there is one.
/// A step may leave out rows that cannot be among them.
#[derive(Clone)]
pub(crate) struct Wanted {
    count: usize,
    key: Option<SortKey>,
    /// Whether later keys decide between rows that tie on this one.
    has_more_keys: bool,
}

impl Lowering<'_> {
    pub fn lower(&self, plan: &Plan) -> Result<Operator> {
        self.lower_wanted(plan, None)
    }

    fn lower_wanted(&self, plan: &Plan, wanted: Option<Wanted>) -> Result<Operator> {
        let types = || arrow_types(plan.types());
        Ok(match plan {
            Plan::Scan(scan) if self.fusion == Fusion::None => {
                let (stored, test, outputs) = self.stored_columns(scan)?;
                project(filter(stored, test), outputs)
            }
            Plan::Scan(scan) => {
                self.fused_rows(scan, wanted.map_or(RowLimit::None, |wanted| wanted.of_rows(&scan.outputs)))?
            }
            Plan::Values { types: columns, rows } => {
                let column = |(index, &ty)| Value::to_array(rows.iter().map(|row: &Vec<Value>| &row[index]), ty);
                let batch = Batch { columns: columns.iter().enumerate().map(column).collect(), rows: rows.len() };
                Step::source("values", types(), move |_| Ok(std::iter::once(Ok(batch.clone()))))
            }
            Plan::External { rows, columns } => {
                let (rows, columns, cancel) =
                    (rows.clone(), Vec::from_iter(columns.iter().map(|&(column, _)| column)), self.cancel.clone());
                Step::source("external", types(), move |_| Ok(rows.read(&columns, &cancel)))
            }
            Plan::Project { input, outputs } => {
                let wanted = wanted.map(|wanted| wanted.below(outputs));
                let groups = self.fused(input, Some(outputs), wanted.clone())?;
                project(groups.map_or_else(|| self.lower_wanted(input, wanted), Ok)?, outputs.clone())
            }
            _ if let Some(groups) = self.fused(plan, None, wanted.clone())? => groups,
            _ if self.fusion == Fusion::RowsOnly
                && let Some(plan) = plan.with_distinct_count_grouped()? =>
            {
                self.lower(&plan)?
            }
            Plan::Filter { input, test } => filter(self.lower(input)?, test.clone()),
            Plan::Aggregate { input, keys, aggregates } => {
                grouping::aggregate(self.lower(input)?, keys, aggregates, types())?
            }
            Plan::Sort { input, keys } => {
                let count = wanted.filter(|wanted| wanted.key.is_none()).map(|wanted| wanted.count);
                let below =
                    count.map(|count| Wanted { count, key: keys.first().cloned(), has_more_keys: keys.len() > 1 });
                sorting::sort(
                    self.lower_wanted(input, below)?,
                    keys,
                    count,
                    types(),
                    (self.engine.memory_bytes / 8).min(MAX_SORTED_BYTES),
                )
            }
            Plan::Limit { count: Some(0), .. } => Step::source("nothing", types(), |_| Ok(std::iter::empty())),
            Plan::Limit { input, offset, count } => {
                let wanted =
                    count.map(|count| Wanted { count: count.saturating_add(*offset), key: None, has_more_keys: false });
                Arc::new(GlobalLimitExec::new(self.lower_wanted(input, wanted)?, *offset, *count))
            }
            Plan::Join(join) => self.join(join)?,
            Plan::Unnest { input, list } => unnest(self.lower(input)?, list.clone(), types(), self.cancel.clone()),
            Plan::Window { input, window } => windowing::window(self.lower(input)?, window, types(), self.cancel),
            Plan::Union(inputs) => {
                let inputs =
                    inputs.iter().map(|input| self.lower_wanted(input, wanted.clone())).collect::<Result<_>>()?;
                Step::operator("union", types(), inputs, |inputs, _| futures::stream::iter(inputs).flatten().boxed())
            }
        })
    }
}

impl Wanted {
    fn below(self, outputs: &[Expr]) -> Self {
        let key =
            self.key.map(|key| SortKey { expr: key.expr.substitute(&mut |index, _| outputs[index].clone()), ..key });
        Self { key, ..self }
    }

    fn of_rows(self, outputs: &[Expr]) -> RowLimit {
        /// With more, finding which rows lead costs more than it saves.
        const MAX_LEADERS: usize = 100_000;
        let wanted = self.below(outputs);
        let Self { count, has_more_keys, .. } = wanted;
        match &wanted.key {
            None => RowLimit::First(count, TimeOrder::Any),
            Some(key) if key.expr.as_column() == Some(0) && !has_more_keys => {
                RowLimit::First(count, if key.is_descending { TimeOrder::Latest } else { TimeOrder::Earliest })
            }
            _ => wanted
                .into_top()
                .filter(|_| count <= MAX_LEADERS)
                .map_or(RowLimit::None, |top| RowLimit::Top { top, has_more_keys }),
        }
    }

    pub fn into_top(self) -> Option<Top> {
        let SortKey { expr: key, is_descending, has_nulls_first } = self.key?;
        let is_ranked = key.ty().is_number() || key.ty().is_time() || key.ty() == Type::String;
        is_ranked.then_some(Top { key, is_descending, has_nulls_first, count: self.count })
    }
}

pub(crate) fn filter(input: Operator, test: Expr) -> Operator {
    let types = input.schema().fields().iter().map(|field| field.data_type().clone()).collect();
    Step::map("filter", types, input, move |batch| {
        let passing = true_rows(&test.evaluate(&batch.columns, batch.rows)?);
        batch.filter(&passing)
    })
}

fn project(input: Operator, outputs: Vec<Expr>) -> Operator {
    Step::map("project", arrow_types(outputs.iter().map(Expr::ty)), input, move |Batch { columns, rows }| {
        Ok(Batch {
            columns: outputs.iter().map(|output| output.evaluate(&columns, rows)).collect::<Result<_>>()?,
            rows,
        })
    })
}

fn unnest(input: Operator, list: Expr, types: Vec<DataType>, cancel: Cancel) -> Operator {
    Step::operator("unnest", types, vec![input], move |mut inputs, _| {
        let (list, cancel) = (list.clone(), cancel.clone());
        let explode = move |batch: Result<Batch>| {
            let (batch, cancel) = (batch?, cancel.clone());
            let lists = list.evaluate(&batch.columns, batch.rows)?;
            let (elements, owners) =
                lists.as_list_opt::<i32>().map_or_else(|| flatten(lists.as_list::<i64>()), flatten);
            Ok::<_, Error>(futures::stream::iter((0..owners.len()).step_by(BATCH_ROWS).map(move |start| {
                cancel.check()?;
                let count = BATCH_ROWS.min(owners.len() - start);
                let mut rows = batch.take(&owners.slice(start, count))?;
                rows.columns.push(elements.slice(start, count));
                Ok(rows)
            })))
        };
        inputs.remove(0).map(explode).try_flatten().boxed()
    })
}
