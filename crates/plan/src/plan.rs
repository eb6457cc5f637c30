//! The plan tree. Columns are known by position.
//!
//! There is no separate optimizer: each method folds its step into the one below where it can, so that filters and
//! expressions end up inside the scan.

use std::sync::Arc;

use ogham_functions::aggregate::Aggregate;
use ogham_functions::window::WindowFunction;
use ogham_functions::{Expr, Function};
use ogham_types::{Result, Type, Value};

use crate::{Datasource, ExternalRows, Join};

/// An expression is not folded into another if that would give it more nodes than this.
const MAX_FOLDED_NODES: usize = 2000;

#[derive(Clone)]
pub enum Plan {
    Scan(TableScan),
    Values {
        types: Vec<Type>,
        rows: Arc<[Vec<Value>]>,
    },
    /// Some columns of files, each with its position among those declared.
    External {
        rows: Arc<dyn ExternalRows>,
        columns: Vec<(usize, Type)>,
    },
    Filter {
        input: Box<Plan>,
        test: Expr,
    },
    Project {
        input: Box<Plan>,
        outputs: Vec<Expr>,
    },
    /// The keys, then the aggregates. A row counts once for each value of a multi-value key.
    Aggregate {
        input: Box<Plan>,
        keys: Vec<Expr>,
        aggregates: Vec<Aggregate>,
    },
    /// Rows that tie keep their order.
    Sort {
        input: Box<Plan>,
        keys: Vec<SortKey>,
    },
    Limit {
        input: Box<Plan>,
        offset: usize,
        count: Option<usize>,
    },
    /// The rows of each input in turn. All have the same types.
    Union(Vec<Plan>),
    Join(Box<Join>),
    /// A row for each element of an array or multi-value string, with that as a last column.
    Unnest {
        input: Box<Plan>,
        list: Expr,
    },
    /// Adds a column for each function. The input is sorted by the partition and then by the order.
    Window {
        input: Box<Plan>,
        window: Window,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub functions: Vec<WindowFunction>,
}

/// One row of no columns: what a query without `FROM` reads.
impl Default for Plan {
    fn default() -> Self {
        Self::values(Vec::new(), vec![Vec::new()])
    }
}

/// Its expressions refer to the datasource's columns.
#[derive(Clone)]
pub struct TableScan {
    pub datasource: Arc<dyn Datasource>,
    pub filter: Expr,
    pub outputs: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub expr: Expr,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

impl Window {
    pub fn map_exprs(&self, mut map: impl FnMut(&Expr) -> Expr) -> Self {
        Self {
            partition: self.partition.iter().map(&mut map).collect(),
            order: self.order.iter().map(|key| SortKey { expr: map(&key.expr), ..*key }).collect(),
            functions: self.functions.iter().map(|function| function.map_exprs(&mut map)).collect(),
        }
    }

    pub fn try_map_exprs(&self, mut map: impl FnMut(&Expr) -> Result<Expr>) -> Result<Self> {
        let mut outcome = Ok(());
        let mapped = self.map_exprs(|expr| {
            map(expr).unwrap_or_else(|error| {
                outcome = Err(error);
                Expr::NULL
            })
        });
        outcome.map(|()| mapped)
    }
}

impl SortKey {
    /// In Druid, null is the lowest value.
    pub fn new(expr: Expr, is_descending: bool) -> Self {
        Self { expr, is_descending, has_nulls_first: !is_descending }
    }
}

impl Plan {
    pub fn scan(datasource: Arc<dyn Datasource>) -> Self {
        let outputs =
            datasource.columns().iter().enumerate().map(|(index, column)| Expr::column(index, column.ty)).collect();
        Self::Scan(TableScan { datasource, filter: Expr::TRUE, outputs })
    }

    pub fn values(types: Vec<Type>, rows: Vec<Vec<Value>>) -> Self {
        Self::Values { types, rows: rows.into() }
    }

    pub fn types(&self) -> Vec<Type> {
        match self {
            Self::Scan(TableScan { outputs, .. }) | Self::Project { outputs, .. } => {
                outputs.iter().map(Expr::ty).collect()
            }
            Self::Values { types, .. } => types.clone(),
            Self::External { columns, .. } => columns.iter().map(|&(_, ty)| ty).collect(),
            Self::Aggregate { keys, aggregates, .. } => keys
                .iter()
                .map(|key| key.ty().single())
                .chain(aggregates.iter().map(|aggregate| aggregate.ty))
                .collect(),
            Self::Filter { input, .. } | Self::Sort { input, .. } | Self::Limit { input, .. } => input.types(),
            Self::Union(inputs) => inputs[0].types(),
            Self::Join(join) => [join.left.types(), join.right.types()].concat(),
            Self::Unnest { input, list } => [input.types(), vec![list.ty().element().unwrap_or(Type::String)]].concat(),
            Self::Window { input, window } => {
                input.types().into_iter().chain(window.functions.iter().map(WindowFunction::ty)).collect()
            }
        }
    }

    /// An expression for each column.
    pub fn columns(&self) -> Vec<Expr> {
        self.types().into_iter().enumerate().map(|(index, ty)| Expr::column(index, ty)).collect()
    }

    /// The number of steps and expression nodes, which the time to build and run a plan grows with.
    pub fn size(&self) -> usize {
        let nodes = |exprs: &[Expr]| exprs.iter().map(Expr::size).sum::<usize>();
        1 + match self {
            Self::Scan(scan) => scan.filter.size() + nodes(&scan.outputs),
            Self::Values { .. } | Self::External { .. } => 0,
            Self::Filter { input, test } => input.size() + test.size(),
            Self::Project { input, outputs } => input.size() + nodes(outputs),
            Self::Aggregate { input, keys, aggregates } => input.size() + nodes(keys) + aggregates.len(),
            Self::Sort { input, .. } | Self::Limit { input, .. } => input.size(),
            Self::Union(inputs) => inputs.iter().map(Self::size).sum(),
            Self::Join(join) => join.left.size() + join.right.size() + join.keys.len() + join.test.size(),
            Self::Unnest { input, list } => input.size() + list.size(),
            Self::Window { input, window } => input.size() + window.functions.len(),
        }
    }

    pub fn filter(self, test: Expr) -> Result<Self> {
        let test = test.into_condition()?.over_values()?;
        let test = Expr::and(test.conjuncts().iter().map(|part| part.as_filter().clone()));
        Ok(match self {
            _ if test == Expr::TRUE => self,
            Self::Scan(scan) if can_fold([&test], &scan.outputs) => {
                Self::Scan(TableScan { filter: Expr::and([scan.filter, folded(&test, &scan.outputs)]), ..scan })
            }
            Self::Union(inputs) => {
                Self::Union(inputs.into_iter().map(|input| input.filter(test.clone())).collect::<Result<_>>()?)
            }
            Self::Project { input, outputs } if can_fold([&test], &outputs) => {
                Self::Project { input: Box::new(input.filter(folded(&test, &outputs))?), outputs }
            }
            Self::Filter { input, test: earlier } => input.filter(Expr::and([earlier, test]))?,
            Self::Join(join) => {
                let (join, rest) = join.absorb(&test)?;
                Self::Join(Box::new(join)).tested(rest)
            }
            Self::Unnest { input, list } => {
                let (element, mut rest) = (input.types().len(), test.conjuncts().to_vec());
                let below = Expr::and(rest.extract_if(.., |part| !part.reads(element)).collect::<Vec<_>>());
                Self::Unnest { input: Box::new(input.filter(below)?), list }.tested(rest)
            }
            _ => self.tested(vec![test]),
        })
    }

    fn tested(self, tests: Vec<Expr>) -> Self {
        if tests.is_empty() { self } else { Self::Filter { input: Box::new(self), test: Expr::and(tests) } }
    }

    /// Rows that tie in the window's order are taken in the order of `tie_breakers`.
    pub fn window(self, window: Window, tie_breakers: &[Expr]) -> Result<Self> {
        let window = window.try_map_exprs(|expr| expr.clone().over_values())?;
        let ascending = |exprs: &[Expr]| exprs.iter().map(|expr| SortKey::new(expr.clone(), false)).collect();
        let mut keys: Vec<SortKey> = Vec::new();
        for key in [ascending(&window.partition), window.order.clone(), ascending(tie_breakers)].concat() {
            if !key.expr.is_constant() && keys.iter().all(|known| known.expr != key.expr) {
                keys.push(key);
            }
        }
        let sorted = if keys.is_empty() { self } else { Self::Sort { input: Box::new(self), keys } };
        Ok(Self::Window { input: Box::new(sorted), window })
    }

    /// Adds each row's number within its partition, from 1.
    pub fn numbered(self, partition: Vec<Expr>, order: Vec<SortKey>) -> Result<Self> {
        self.window(Window { partition, order, functions: vec![WindowFunction::RowNumber] }, &[])
    }

    pub fn project(self, outputs: Vec<Expr>) -> Result<Self> {
        let outputs = over_values(outputs)?;
        let fold = |below: &[Expr]| outputs.iter().map(|output| folded(output, below)).collect();
        Ok(match self {
            _ if outputs == self.columns() => self,
            Self::Scan(scan) if can_fold(&outputs, &scan.outputs) => {
                Self::Scan(TableScan { outputs: fold(&scan.outputs), ..scan })
            }
            Self::Project { input, outputs: below } if can_fold(&outputs, &below) => {
                Self::Project { input, outputs: fold(&below) }
            }
            Self::Union(inputs) => {
                Self::Union(inputs.into_iter().map(|input| input.project(outputs.clone())).collect::<Result<_>>()?)
            }
            _ => Self::Project { input: Box::new(self), outputs },
        })
    }

    pub fn aggregate(self, keys: Vec<Expr>, aggregates: Vec<Aggregate>) -> Result<Self> {
        let keys = over_values(keys)?;
        if let Some(key) = keys.iter().find(|key| key.ty().sketch().is_some()) {
            return Err(ogham_types::Error::invalid(format!("a column of type {} cannot be grouped by", key.ty())));
        }
        // The input gives just what is aggregated, so that a scan reads no other column.
        let mut inputs = Vec::new();
        let mut input =
            |expr: &Expr| Expr::column(ogham_functions::position_or_push(&mut inputs, expr.clone()), expr.ty());
        let keys = keys.iter().map(&mut input).collect();
        let by_column = |aggregate: &Aggregate, input: &mut dyn FnMut(&Expr) -> Expr| {
            // An argument must not be evaluated at rows that its filter leaves out.
            if aggregate.filter.is_none() {
                aggregate.map_exprs(input)
            } else {
                aggregate.map_exprs(|expr| expr.substitute_reads(&mut |_, read| input(read)))
            }
        };
        let aggregates = aggregates.iter().map(|aggregate| by_column(aggregate, &mut input)).collect();
        Ok(Self::Aggregate { input: Box::new(self.project(inputs)?), keys, aggregates })
    }

    /// Groups by each set of keys in turn. The columns are the keys, which are null outside the set, the aggregates,
    /// the set's `extra` literals, and its number.
    pub fn grouping_sets(
        &self,
        keys: &[Expr],
        sets: &[Vec<usize>],
        aggregates: &[Aggregate],
        extra: impl Fn(&[usize]) -> Result<Vec<Expr>>,
    ) -> Result<Self> {
        let part = |(number, set): (i64, &Vec<usize>)| {
            let present = (0..keys.len()).filter(|key| set.contains(key)).map(|key| keys[key].clone());
            let groups = self.clone().aggregate(present.collect(), aggregates.to_vec())?;
            let mut columns = groups.columns().into_iter();
            let key = |(key, expr): (usize, &Expr)| {
                if set.contains(&key) { columns.next() } else { Some(Expr::null(expr.ty().single())) }
            };
            let outputs: Vec<Expr> = keys.iter().enumerate().filter_map(key).collect();
            groups
                .project(outputs.into_iter().chain(columns).chain(extra(set)?).chain([Expr::literal(number)]).collect())
        };
        (0..).zip(sets).map(part).collect::<Result<_>>().map(Self::Union)
    }

    pub fn unnest(self, list: Expr) -> Result<Self> {
        let list = match list.into_array()? {
            // A multi-value string is unnested as it is, so that a null gives a row.
            Expr::Call { function: Function::Cast, mut args, .. } if args[0].ty().is_string() => {
                args.remove(0).into_multi_value()
            }
            array => array,
        };
        Ok(Self::Unnest { input: Box::new(self), list })
    }

    /// Sorts, keeps `count` rows after `offset`, and gives `outputs`. Only what those need is carried through the sort.
    pub fn select(
        self,
        outputs: Vec<Expr>,
        mut order: Vec<SortKey>,
        offset: usize,
        count: Option<usize>,
    ) -> Result<Self> {
        order.retain(|key| !key.expr.is_constant());
        if order.is_empty() {
            return Ok(self.project(outputs)?.limit(offset, count));
        }
        let (width, mut carried) = (outputs.len(), over_values(outputs)?);
        let mut keys: Vec<SortKey> = Vec::new();
        for key in order {
            let expr = key.expr.over_values()?;
            let expr = Expr::column(ogham_functions::position_or_push(&mut carried, expr.clone()), expr.ty());
            if keys.iter().all(|known| known.expr != expr) {
                keys.push(SortKey { expr, ..key });
            }
        }
        let sorted = Self::Sort { input: Box::new(self.project(carried)?), keys }.limit(offset, count);
        let outputs = sorted.columns()[..width].to_vec();
        sorted.project(outputs)
    }

    pub fn limit(self, offset: usize, count: Option<usize>) -> Self {
        match self {
            _ if offset == 0 && count.is_none() => self,
            Self::Project { input, outputs } => Self::Project { input: Box::new(input.limit(offset, count)), outputs },
            Self::Limit { input, offset: inner_offset, count: inner_count } => {
                let left = inner_count.map(|inner_count| inner_count.saturating_sub(offset));
                Self::Limit {
                    input,
                    offset: inner_offset.saturating_add(offset),
                    count: left.into_iter().chain(count).min(),
                }
            }
            _ => Self::Limit { input: Box::new(self), offset, count },
        }
    }
}

fn over_values(exprs: Vec<Expr>) -> Result<Vec<Expr>> {
    exprs.into_iter().map(Expr::over_values).collect()
}

fn can_fold<'a>(exprs: impl IntoIterator<Item = &'a Expr>, below: &[Expr]) -> bool {
    let sizes: Vec<usize> = below.iter().map(Expr::size).collect();
    exprs.into_iter().all(|expr| {
        let mut growth = 0;
        expr.for_each_column(&mut |index| growth += sizes[index] - 1);
        growth <= MAX_FOLDED_NODES
    })
}

fn folded(expr: &Expr, below: &[Expr]) -> Expr {
    expr.substitute(&mut |index, _| below[index].clone())
}
