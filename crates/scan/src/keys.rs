//! Group keys as small integers that mean the same in every segment and on every thread.
//!
//! | Key | Its code |
//! |---|---|
//! | A string | Its shared id |
//! | A long column with a narrow range, or a boolean | Its distance from the least value |
//! | A function of time buckets | Which of its distinct results it is |
//! | Any other number | Its 64 bits, and a second digit for null |

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute;
use arrow::datatypes::{Float64Type, Int64Type};
use hashbrown::HashMap;
use ogham_functions::{Expr, cast_array, flatten};
use ogham_segment::{ColumnReader, NULL_ID, Numbers, Packed, Rows, Strings};
use ogham_types::number::{from_order_key, order_key};
use ogham_types::time::Interval;
use ogham_types::{Result, TIME_COLUMN, Type, Value};

use crate::binding::{Binder, Bound};
use crate::shared_ids::{IdMap, SharedIds};
use crate::time::Steps;
use crate::{Scan, Vocabulary};

/// One part of the keys of a batch.
pub(crate) enum Digit {
    Constant(u32),
    Each(Vec<u32>),
    Wide(Vec<u64>),
}

impl Digit {
    /// Makes the digit of each row from that of the row that it was exploded from.
    pub fn repeat(&mut self, owners: &[u32]) {
        match self {
            Self::Constant(_) => {}
            Self::Each(codes) => *codes = owners.iter().map(|&owner| codes[owner as usize]).collect(),
            Self::Wide(codes) => *codes = owners.iter().map(|&owner| codes[owner as usize]).collect(),
        }
    }
}

/// How many values a digit can take; `None` for all of 64 bits.
pub(crate) type Radix = Option<u64>;

pub(crate) struct Key {
    expr: Expr,
    coding: Coding,
}

enum Coding {
    /// `stored` names the column if the key is nothing more, so that its ids are kept for later queries.
    Strings {
        ids: Arc<SharedIds>,
        stored: Option<String>,
    },
    /// Code 0 is null, and 1 is `min`.
    Offset {
        min: i64,
        max: i64,
    },
    Steps {
        edges: Vec<i64>,
        codes: Vec<u32>,
        values: ArrayRef,
    },
    Bits {
        may_be_null: bool,
    },
}

/// How one segment's rows yield a key.
pub(crate) enum KeyReader {
    Constant(u32),
    Ids(Arc<Strings>, IdMap),
    Offset(Arc<Numbers>),
    Steps(Arc<Numbers>),
    Evaluated(Bound),
}

impl Key {
    pub fn new(expr: &Expr, scan: &Scan, vocabulary: &Vocabulary, rows: usize) -> Result<Self> {
        let name = |column: usize| scan.columns[column].name.as_str();
        let coding = if expr.ty().is_string() && expr.as_column().is_some() {
            let stored = expr.as_column().map(name);
            Coding::Strings {
                ids: stored.map(|column| vocabulary.of_column(column)).unwrap_or_default(),
                stored: stored.map(String::from),
            }
        } else if let Some(steps) =
            expr.only_column().filter(|&column| name(column) == TIME_COLUMN).and_then(|_| steps(expr, scan, rows))
        {
            steps
        } else if expr.ty().is_string() {
            Coding::Strings { ids: Arc::default(), stored: None }
        } else if expr.ty() == Type::Boolean {
            Coding::Offset { min: 0, max: 1 }
        } else if let Some(column) = expr.as_column() {
            number_coding(name(column), expr.ty(), scan)?
        } else {
            Coding::Bits { may_be_null: true }
        };
        Ok(Self { expr: expr.clone(), coding })
    }

    pub fn is_multi_value(&self) -> bool {
        self.expr.ty() == Type::MultiString
    }

    pub fn reader(&self, segment: &ogham_segment::Segment, binder: &Binder) -> Result<KeyReader> {
        let expr = binder.localize(&self.expr);
        let stored_numbers = |column: Option<usize>| match binder.reader(column?)? {
            ColumnReader::Numbers(numbers) => Some(numbers.clone()),
            _ => None,
        };
        let direct = match (&self.coding, binder.function_of_strings(&expr)) {
            (Coding::Strings { .. } | Coding::Offset { .. }, _) if expr.as_literal() == Some(&Value::Null) => {
                Some(KeyReader::Constant(NULL_ID))
            }
            (Coding::Strings { ids, stored: Some(_) }, Some((strings, _))) => {
                Some(KeyReader::Ids(strings.clone(), ids.map_of(segment.name(), strings)?))
            }
            (Coding::Strings { ids, stored: None }, Some((strings, function))) => {
                let results = binder.evaluate_entries(strings, &function)?;
                results.map(|results| KeyReader::Ids(strings.clone(), Some(ids.intern(results.as_string()).into())))
            }
            (Coding::Offset { .. }, _) => stored_numbers(expr.as_column()).map(KeyReader::Offset),
            (Coding::Steps { .. }, _) => stored_numbers(expr.only_column()).map(KeyReader::Steps),
            _ => None,
        };
        direct.map_or_else(|| binder.bind(&expr).map(KeyReader::Evaluated), Ok)
    }

    /// The radix of each of the key's digits, once every segment has its reader.
    pub fn radixes<'a>(&self, mut readers: impl Iterator<Item = &'a KeyReader>) -> Vec<Radix> {
        match &self.coding {
            Coding::Strings { .. } if readers.any(|reader| matches!(reader, KeyReader::Evaluated(_))) => {
                vec![Some(1 << 32)]
            }
            Coding::Strings { ids, .. } => vec![Some(ids.id_count() as u64)],
            Coding::Offset { min, max } => vec![Some(max.abs_diff(*min) + 2)],
            Coding::Steps { values, .. } => vec![Some(values.len() as u64)],
            Coding::Bits { may_be_null: false } => vec![None],
            Coding::Bits { may_be_null: true } => vec![None, Some(2)],
        }
    }

    /// Appends the key's digits. Where rows have several values, returns the row of each digit, counted in `rows`.
    pub fn read(&self, reader: &KeyReader, rows: &Rows, digits: &mut Vec<Digit>) -> Result<Option<Vec<u32>>> {
        match (reader, &self.coding) {
            (KeyReader::Constant(code), _) => digits.push(Digit::Constant(*code)),
            (KeyReader::Ids(strings, map), _) => {
                let (mut ids, offsets) = strings.read_ids(rows);
                if let Some(map) = map {
                    ids.iter_mut().for_each(|id| *id = map[*id as usize]);
                }
                digits.push(Digit::Each(ids));
                let owners = |offsets: Vec<u32>| {
                    (0..).zip(offsets.windows(2)).flat_map(|(row, ends)| (ends[0]..ends[1]).map(move |_| row)).collect()
                };
                return Ok(offsets.map(owners));
            }
            (KeyReader::Offset(numbers), Coding::Offset { min, .. }) => {
                let codes = numbers.packed().read_above(min.wrapping_sub(1), rows);
                digits.push(Digit::Each(zero_at_nulls(codes, numbers.nulls(rows).as_ref())));
            }
            (KeyReader::Steps(time), Coding::Steps { edges, codes, .. }) => {
                digits.push(read_steps(time.packed(), edges, codes, rows))
            }
            (KeyReader::Evaluated(bound), _) => {
                let array = bound.evaluate(rows)?;
                let Some((values, owners)) = array.as_list_opt::<i32>().map(flatten) else {
                    return self.encode(&array, digits).map(|()| None);
                };
                return self.encode(&values, digits).map(|()| Some(owners.values().to_vec()));
            }
            _ => unreachable!("a reader is made for its key's coding"),
        }
        Ok(None)
    }

    fn encode(&self, array: &ArrayRef, digits: &mut Vec<Digit>) -> Result<()> {
        let (ty, nulls) = (self.expr.ty(), array.nulls());
        match &self.coding {
            Coding::Strings { ids, .. } => digits.push(Digit::Each(ids.intern(array.as_string()))),
            Coding::Offset { min, .. } => {
                let longs = cast_array(array, ty, Type::Long)?;
                let codes = longs
                    .as_primitive::<Int64Type>()
                    .values()
                    .iter()
                    .map(|value| (value.wrapping_sub(*min) as u32).wrapping_add(1));
                digits.push(Digit::Each(zero_at_nulls(codes.collect(), nulls)));
            }
            Coding::Bits { may_be_null } => {
                let bits = match array.as_primitive_opt::<Int64Type>() {
                    Some(longs) => longs.values().iter().map(|&value| value as u64).collect(),
                    None => cast_array(array, ty, Type::Double)?
                        .as_primitive::<Float64Type>()
                        .values()
                        .iter()
                        .map(|&value| order_key(value) as u64)
                        .collect(),
                };
                digits.push(Digit::Wide(zero_at_nulls(bits, nulls)));
                if *may_be_null {
                    digits.push(
                        nulls.map_or(Digit::Constant(1), |nulls| Digit::Each(nulls.iter().map(u32::from).collect())),
                    );
                }
            }
            Coding::Steps { .. } => unreachable!("every segment stores its times"),
        }
        Ok(())
    }

    /// The key's values, from the next of the groups' digits.
    pub fn decode(&self, digits: &mut impl Iterator<Item = Vec<u64>>) -> Result<ArrayRef> {
        let (codes, ty) = (digits.next().expect("each key has a digit"), self.expr.ty());
        match &self.coding {
            Coding::Strings { ids, .. } => Ok(Arc::new(ids.texts(codes.into_iter()))),
            Coding::Offset { min, .. } => {
                let longs =
                    Int64Array::from_iter(codes.into_iter().map(|code| Some(min + code.checked_sub(1)? as i64)));
                cast_array(&(Arc::new(longs) as ArrayRef), Type::Long, ty)
            }
            Coding::Steps { values, .. } => Ok(compute::take(values, &arrow::array::UInt64Array::from(codes), None)?),
            Coding::Bits { may_be_null } => {
                let nulls = may_be_null
                    .then(|| digits.next())
                    .flatten()
                    .map(|flags| flags.into_iter().map(|flag| flag == 1).collect());
                if !matches!(ty, Type::Float | Type::Double) {
                    return Ok(Arc::new(Int64Array::new(codes.into_iter().map(|bits| bits as i64).collect(), nulls)));
                }
                let doubles =
                    Float64Array::new(codes.into_iter().map(|bits| from_order_key(bits as i64)).collect(), nulls);
                cast_array(&(Arc::new(doubles) as ArrayRef), Type::Double, ty)
            }
        }
    }

    /// The memory of the strings that only this query has numbered.
    pub fn own_bytes(&self) -> usize {
        if let Coding::Strings { ids, stored: None } = &self.coding { ids.size_bytes() } else { 0 }
    }

    pub fn settle(&self, vocabulary: &Vocabulary) {
        if let Coding::Strings { ids, stored: Some(column) } = &self.coding {
            vocabulary.settle(column, ids);
        }
    }
}

fn steps(expr: &Expr, scan: &Scan, rows: usize) -> Option<Coding> {
    let times = scan.segments.iter().flat_map(|slice| &slice.times);
    let span = Interval { start: times.clone().map(|time| time.start).min()?, end: times.map(|time| time.end).max()? };
    let Steps { edges, values } = Steps::of(expr, span, (rows / 16).clamp(256, 1 << 20))?;
    let (mut known, mut firsts) = (HashMap::new(), Vec::new());
    let code = |step: usize| {
        let value = Value::from_array(&values, step);
        *known.entry(value.order_key().map_or(value, Value::Long)).or_insert_with(|| {
            firsts.push(step as u32);
            firsts.len() as u32 - 1
        })
    };
    let codes = (0..values.len()).map(code).collect();
    Some(Coding::Steps { edges, codes, values: compute::take(&values, &UInt32Array::from(firsts), None).ok()? })
}

fn number_coding(column: &str, ty: Type, scan: &Scan) -> Result<Coding> {
    let (mut min, mut max, mut may_be_null) = (i64::MAX, i64::MIN, false);
    for slice in &scan.segments {
        match slice.segment.column(column)? {
            Some(ColumnReader::Numbers(numbers)) => {
                let bounds = numbers.bounds().filter(|_| numbers.ty() == Type::Long).unwrap_or(i64::MIN..=i64::MAX);
                (min, max) = (min.min(*bounds.start()), max.max(*bounds.end()));
                may_be_null |= numbers.has_nulls();
            }
            Some(_) => return Ok(Coding::Bits { may_be_null: true }),
            None => may_be_null = true,
        }
    }
    let is_narrow = ty.arrow() == Type::Long.arrow() && min <= max && max.abs_diff(min) < u64::from(u32::MAX) - 1;
    Ok(if is_narrow { Coding::Offset { min, max } } else { Coding::Bits { may_be_null } })
}

fn zero_at_nulls<T: Default>(mut values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    if let Some(nulls) = nulls {
        (!nulls.inner()).set_indices().for_each(|row| values[row] = T::default());
    }
    values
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
