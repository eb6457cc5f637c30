//! Group keys as small integers that mean the same in every segment and on every thread.
//!
//! | Key | Its code |
//! |---|---|
//! | A string | Its shared id |
//! | A long in a known range, or a boolean | Its distance from the least value |
//! | A function of time buckets, or of parts with few values | Which of its distinct results it is |
//! | Any other number | Its 64 bits, and a digit for null |

mod coding;
mod composite;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use ogham_functions::{Arithmetic, Expr, Function, flatten};
use ogham_segment::{ColumnReader, NULL_ID, Numbers, Packed, Rows, Strings};
use ogham_types::time::Interval;
use ogham_types::{Result, TIME_COLUMN, Type, Value};

use self::coding::{Coding, is_narrow, non_zero, zero_at_nulls};
use self::composite::Composite;
use crate::binding::Bound;
use crate::grouping::Context;
use crate::layout::{Digit, Radix};
use crate::selection::Selection;
use crate::shared_ids::{IdMap, SharedIds};
use crate::time::Steps;

pub(crate) struct Key {
    ty: Type,
    coding: Coding,
    source: Source,
}

enum Source {
    /// A reader for each segment.
    Segments(Vec<Reader>),
    Steps {
        times: Vec<Arc<Numbers>>,
        edges: Vec<i64>,
        codes: Vec<u32>,
    },
    Composite(Composite),
}

enum Reader {
    Null,
    Ids(Arc<Strings>, IdMap),
    /// With the value whose code is 0.
    Offset(Arc<Numbers>, i64),
    Evaluated(Bound),
}

impl Key {
    pub fn new(expr: &Expr, context: &Context) -> Result<Self> {
        let ty = expr.ty();
        let (coding, source) = if let Some(steps) = steps(expr, context)? {
            steps
        } else if !is_choice_of_longs(expr)
            && !matches!(ty, Type::Boolean | Type::MultiString)
            && let Some((composite, coding)) = Composite::new(expr, context)?
        {
            (coding, Source::Composite(composite))
        } else if ty.is_string() {
            strings(expr, context)?
        } else {
            numbers(expr, context)?
        };
        Ok(Self { ty, coding, source })
    }

    pub fn is_multi_value(&self) -> bool {
        self.ty == Type::MultiString
    }

    pub fn radixes(&self) -> Vec<Radix> {
        self.coding.radixes()
    }

    /// Appends the key's digits. Where rows have several values, returns the row of each digit, counted in `rows`.
    pub fn read(&self, segment: usize, rows: &Rows, digits: &mut Vec<Digit>) -> Result<Option<Vec<u32>>> {
        let reader = match &self.source {
            Source::Segments(readers) => &readers[segment],
            Source::Steps { times, edges, codes } => {
                digits.push(read_steps(times[segment].packed(), edges, codes, rows));
                return Ok(None);
            }
            Source::Composite(composite) => {
                digits.push(composite.read(segment, rows, &self.coding)?);
                return Ok(None);
            }
        };
        match reader {
            Reader::Null => digits.push(Digit::Constant(NULL_ID)),
            Reader::Ids(strings, map) => {
                let (mut ids, offsets) = strings.read_ids(rows);
                if let Some(map) = map.as_deref() {
                    ids.iter_mut().for_each(|id| *id = map[*id as usize]);
                }
                digits.push(Digit::Each(ids));
                return Ok(offsets.map(|offsets| owners(&offsets)));
            }
            Reader::Offset(numbers, base) => {
                let codes = numbers.packed().read_above(*base, rows);
                digits.push(Digit::Each(zero_at_nulls(codes, numbers.nulls(rows).as_ref())));
            }
            Reader::Evaluated(bound) => {
                let array = bound.evaluate(rows)?;
                let (values, owners) = array.as_list_opt::<i32>().map(flatten).unzip();
                self.coding.encode(&values.unwrap_or(array), self.ty, digits)?;
                return Ok(owners.map(|owners| owners.values().to_vec()));
            }
        }
        Ok(None)
    }

    /// The key's values, from the next of the groups' digits.
    pub fn decode(&self, digits: &mut impl Iterator<Item = Vec<u64>>) -> Result<ArrayRef> {
        self.coding.decode(digits, self.ty)
    }

    /// Passes over the key's digits, and gives nulls.
    pub fn skip(&self, digits: &mut impl Iterator<Item = Vec<u64>>, rows: usize) -> ArrayRef {
        digits.take(self.radixes().len()).for_each(drop);
        arrow::array::new_null_array(&self.ty.single().arrow(), rows)
    }

    /// Which values are not null, by the first of their digits.
    pub fn presence(&self, first_digits: &[u64]) -> Option<NullBuffer> {
        if matches!(self.coding, Coding::Bits { may_be_null: false }) { None } else { non_zero(first_digits) }
    }

    /// The memory of the strings that only this query has numbered.
    pub fn own_bytes(&self) -> usize {
        if let Coding::Strings { ids, is_own: true, .. } = &self.coding { ids.size_bytes() } else { 0 }
    }
}

/// The row of each value, from where each row starts. No row is empty.
fn owners(offsets: &[u32]) -> Vec<u32> {
    let (&values, starts) = offsets.split_last().expect("offsets have an end");
    let (mut owners, mut row) = (vec![0; values as usize], 0);
    starts.iter().skip(1).for_each(|&start| owners[start as usize] = 1);
    for owner in &mut owners {
        row += *owner;
        *owner = row;
    }
    owners
}

fn is_choice_of_longs(expr: &Expr) -> bool {
    let Expr::Call { function: Function::Case, args, ty: Type::Long } = expr else { return false };
    results_of(args).all(|result| result.as_literal().is_some())
}

fn results_of(case: &[Expr]) -> impl Iterator<Item = &Expr> {
    case.chunks(2).filter_map(<[Expr]>::last)
}

fn strings(expr: &Expr, context: &Context) -> Result<(Coding, Source)> {
    let stored = expr.as_column().map(|column| context.scan.columns[column].name.as_str());
    let ids: Arc<SharedIds> = stored.map(|column| context.grouping.vocabulary.of_column(column)).unwrap_or_default();
    let reader = |Selection { binder, segment, .. }: &Selection| {
        let expr = binder.localize(expr);
        let direct = match binder.function_of_strings(&expr) {
            _ if expr.as_literal() == Some(&Value::Null) => Some(Reader::Null),
            Some((strings, _)) if stored.is_some() => {
                Some(Reader::Ids(strings.clone(), ids.map_of(segment.name(), strings)?))
            }
            Some((strings, function)) => binder
                .evaluate_entries(strings, &function)?
                .map(|results| Reader::Ids(strings.clone(), Some(ids.intern(results.as_string()).into()))),
            None => None,
        };
        direct.map_or_else(|| binder.bind(&expr).map(Reader::Evaluated), Ok)
    };
    // Ids that are known already are only looked up.
    let is_work = stored.is_none() || context.selections.iter().any(|selection| !ids.knows(selection.segment.name()));
    let readers = context.for_each_segment(is_work, reader);
    stored.inspect(|column| context.grouping.vocabulary.settle(column, &ids));
    let readers = readers?;
    let is_open = readers.iter().any(|reader| matches!(reader, Reader::Evaluated(_)));
    let radix = if is_open { 1 << 32 } else { ids.id_count() as u64 };
    Ok((Coding::Strings { ids, radix, is_own: stored.is_none() }, Source::Segments(readers)))
}

fn numbers(expr: &Expr, context: &Context) -> Result<(Coding, Source)> {
    let stored = |selection: &Selection| match selection.binder.reader(selection.binder.localize(expr).as_column()?)? {
        ColumnReader::Numbers(numbers) => Some(numbers.clone()),
        _ => None,
    };
    let coding =
        bounds(expr, context).and_then(|(min, max)| Coding::between(min, max)).unwrap_or_else(|| Coding::Bits {
            may_be_null: context
                .selections
                .iter()
                .any(|selection| stored(selection).is_none_or(|numbers| numbers.has_nulls())),
        });
    let readers =
        context.for_each_segment(expr.as_column().is_none(), |selection| match (&coding, stored(selection)) {
            (&Coding::Offset { min, max }, Some(numbers)) if is_narrow(min, max) => {
                Ok(Reader::Offset(numbers, min.wrapping_sub(1)))
            }
            _ => selection.binder.bind(&selection.binder.localize(expr)).map(Reader::Evaluated),
        })?;
    Ok((coding, Source::Segments(readers)))
}

/// A range that holds every value of a long or boolean expression.
fn bounds(expr: &Expr, context: &Context) -> Option<(i64, i64)> {
    let hull = |a: (i64, i64), b: (i64, i64)| (a.0.min(b.0), a.1.max(b.1));
    match expr {
        _ if expr.ty() == Type::Boolean => Some((0, 1)),
        _ if expr.ty().arrow() != Type::Long.arrow() => None,
        Expr::Literal { value, .. } => Some(value.order_key().map_or((0, 0), |long| (long, long))),
        Expr::Column { index, .. } => {
            let readers = context.selections.iter().filter_map(|selection| selection.binder.reader(*index));
            let of_reader = |reader: &ColumnReader| match reader {
                ColumnReader::Numbers(numbers) if numbers.ty() == Type::Long => Some(numbers.bounds()?.into_inner()),
                _ => None,
            };
            readers.map(of_reader).reduce(|a, b| Some(hull(a?, b?)))?
        }
        Expr::Call { function: Function::Case, args, .. } => {
            results_of(args).map(|result| bounds(result, context)).reduce(|a, b| Some(hull(a?, b?)))?
        }
        Expr::Call { function: Function::Arithmetic(operator), args, .. } => {
            let right = bounds(&args[1], context)?;
            let apply = match operator {
                Arithmetic::Add => i64::checked_add,
                Arithmetic::Subtract => i64::checked_sub,
                Arithmetic::Multiply => i64::checked_mul,
                Arithmetic::Divide if right.0 > 0 => i64::checked_div,
                Arithmetic::Remainder if right.0 > 0 => return Some((1 - right.1, right.1 - 1)),
                _ => return None,
            };
            let left = bounds(&args[0], context)?;
            let corners = [(left.0, right.0), (left.0, right.1), (left.1, right.0), (left.1, right.1)];
            corners
                .into_iter()
                .map(|(a, b)| apply(a, b).map(|corner| (corner, corner)))
                .reduce(|a, b| Some(hull(a?, b?)))?
        }
        Expr::Call { .. } => None,
    }
}

fn steps(expr: &Expr, context: &Context) -> Result<Option<(Coding, Source)>> {
    let scan = context.scan;
    let Some(column) = expr.only_column().filter(|&column| scan.columns[column].name == TIME_COLUMN) else {
        return Ok(None);
    };
    let span = scan.segments.iter().flat_map(|slice| &slice.times).copied().reduce(Interval::hull);
    let limit = (scan.segments.iter().map(|slice| slice.segment.rows()).sum::<usize>() / 16).clamp(256, 1 << 20);
    let Some(Steps { edges, values }) = span.and_then(|span| Steps::of(expr, span, limit)) else { return Ok(None) };
    let (coding, codes) = Coding::listing(&values)?;
    let time = |selection: &Selection| match selection.binder.reader(column) {
        Some(ColumnReader::Numbers(time)) => Some(time.clone()),
        _ => None,
    };
    Ok(context
        .selections
        .iter()
        .map(time)
        .collect::<Option<_>>()
        .map(|times| (coding, Source::Steps { times, edges, codes })))
}

fn read_steps(time: &Packed, edges: &[i64], codes: &[u32], rows: &Rows) -> Digit {
    let step_of = |index: usize| {
        let instant = time.get(rows.get(index));
        edges.partition_point(|&edge| edge <= instant) - 1
    };
    let last_step = step_of(rows.len() - 1);
    let mut each = Vec::new();
    loop {
        let step = step_of(each.len());
        if step == last_step && each.is_empty() {
            return Digit::Constant(codes[step]);
        }
        let end_row = time.lower_bound(edges[step + 1]);
        let end = match rows {
            Rows::Range(range) => end_row.min(range.end) - range.start,
            Rows::At(rows) => rows.partition_point(|&row| (row as usize) < end_row),
        };
        each.resize(end, codes[step]);
        if step == last_step {
            return Digit::Each(each);
        }
    }
}
