//! Fitting an expression to one segment: its own columns and types, and its dictionaries.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array, make_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute;
use ogham_functions::{Expr, Function, combine};
use ogham_segment::{ColumnReader, NULL_ID, Numbers, Rows, Segment, Strings};
use ogham_types::{Column, Result, Type};

use crate::predicate::Predicate;

/// The query's columns as one segment has them.
pub(crate) struct Binder {
    readers: Vec<Option<ColumnReader>>,
    /// At most this many rows will be read, so a larger dictionary is not worth evaluating.
    rows: usize,
}

/// An expression that can be evaluated at rows of a segment.
pub(crate) struct Bound {
    expr: Expr,
    inputs: Vec<Input>,
}

enum Input {
    Stored(ColumnReader),
    /// A function of one string column, with its result for each dictionary entry.
    PerEntry(Arc<Strings>, ArrayRef),
    /// Whether a test is true.
    Test(Predicate),
    /// How many values each multi-value row has.
    ValueCount(Arc<Strings>),
}

impl Binder {
    pub fn new(segment: &Segment, columns: &[Column], rows: usize) -> Result<Self> {
        let readers = columns.iter().map(|column| Ok(segment.column(&column.name)?.cloned())).collect::<Result<_>>()?;
        Ok(Self { readers, rows })
    }

    pub fn expect_at_most(&mut self, rows: usize) {
        self.rows = rows;
    }

    pub fn expected_rows(&self) -> usize {
        self.rows
    }

    pub fn reader(&self, column: usize) -> Option<&ColumnReader> {
        self.readers[column].as_ref()
    }

    /// Makes null of the columns that the segment lacks, and casts those that it stores as another type.
    pub fn localize(&self, expr: &Expr) -> Expr {
        expr.substitute_reads(&mut |index, read| match (self.reader(index).map(ColumnReader::ty), read.ty()) {
            (None, ty) => Expr::null(ty),
            (Some(stored), ty) if stored.arrow() == ty.arrow() && stored.sketch() == ty.sketch() => {
                Expr::column(index, ty)
            }
            (Some(stored), ty) => Expr::Call { function: Function::Cast, args: vec![Expr::column(index, stored)], ty },
        })
    }

    /// If a localized expression is a function of each value of one string column: that column, and the function,
    /// whose one column is the value.
    pub fn function_of_strings(&self, expr: &Expr) -> Option<(&Arc<Strings>, Expr)> {
        let ColumnReader::Strings(strings) = self.reader(expr.only_column()?)? else { return None };
        let value = Expr::column(0, Type::String);
        let is_the_column = |arg: &Expr| match arg {
            Expr::Call { function: Function::Cast, args, ty: Type::MultiString } => args[0].as_column().is_some(),
            _ => arg.as_column().is_some(),
        };
        let function = match expr {
            _ if is_the_column(expr) => value,
            Expr::Call { function: Function::Each(body), args, .. } if matches!(&args[..], [arg] if is_the_column(arg)) => {
                (**body).clone()
            }
            _ if strings.is_multi_value() || expr.ty() == Type::MultiString => return None,
            _ => expr.substitute(&mut |_, _| value.clone()),
        };
        Some((strings, function))
    }

    /// `None` where that is not worth it, or fails: an entry may fail though no row that is asked for has it.
    pub fn evaluate_entries(&self, strings: &Strings, function: &Expr) -> Result<Option<ArrayRef>> {
        let dictionary = strings.dictionary();
        if dictionary.id_count() > self.rows.saturating_mul(2) {
            return Ok(None);
        }
        let evaluate = |entries| function.evaluate(&[Arc::new(entries)], dictionary.id_count());
        match function.as_hash_of_column() {
            Some(name) => dictionary.hashes(name, evaluate).map(Some),
            None => Ok(evaluate(dictionary.entries()?).ok()),
        }
    }

    /// Binds a localized expression.
    pub fn bind(&self, expr: &Expr) -> Result<Bound> {
        let mut inputs = Vec::new();
        let expr = self.of_inputs(expr, &mut inputs)?;
        Ok(Bound { expr, inputs: inputs.into_iter().map(|(_, input)| input).collect() })
    }

    /// The expression in terms of inputs, each of which is listed with the part that it stands for.
    fn of_inputs(&self, part: &Expr, inputs: &mut Vec<(Expr, Input)>) -> Result<Expr> {
        let known = inputs.iter().position(|(source, _)| source == part);
        if known.is_none()
            && let Some(input) = self.input(part)?
        {
            inputs.push((part.clone(), input));
            return Ok(Expr::column(inputs.len() - 1, part.ty()));
        }
        let (None, Expr::Call { function, args, ty }) = (known, part) else {
            return Ok(known.map_or_else(|| part.clone(), |known| Expr::column(known, part.ty())));
        };
        // All that matters of a condition is whether it is true, which the packed values can tell.
        let has_conditions = *function == Function::Case && part.as_filter() == part;
        let bind =
            |(position, arg): (usize, &Expr)| match has_conditions && position % 2 == 0 && position + 1 < args.len() {
                true => self.of_inputs(&arg.clone().is_true(), inputs),
                false => self.of_inputs(arg, inputs),
            };
        Ok(Expr::Call {
            function: function.clone(),
            args: args.iter().enumerate().map(bind).collect::<Result<_>>()?,
            ty: *ty,
        })
    }

    fn input(&self, part: &Expr) -> Result<Option<Input>> {
        if part.as_filter() != part {
            return Predicate::compile(self, part.as_filter(), true)
                .map(|predicate| (!predicate.may_fail()).then_some(Input::Test(predicate)));
        }
        if let Some(ColumnReader::Strings(strings)) = part.as_value_count().and_then(|column| self.reader(column))
            && strings.is_multi_value()
        {
            return Ok(Some(Input::ValueCount(strings.clone())));
        }
        Ok(match (part.as_column(), self.function_of_strings(part)) {
            (Some(column), _) => self.reader(column).cloned().map(Input::Stored),
            (None, Some((strings, function))) if strings.is_multi_value() || part.ty() != Type::MultiString => {
                self.evaluate_entries(strings, &function)?.map(|results| Input::per_entry(strings, results))
            }
            _ => None,
        })
    }
}

impl Bound {
    /// The stored column, if the expression is just that and it holds numbers.
    pub fn as_numbers(&self) -> Option<&Numbers> {
        match (&self.expr, &self.inputs[..]) {
            (Expr::Column { .. }, [Input::Stored(ColumnReader::Numbers(numbers))]) => Some(numbers),
            _ => None,
        }
    }

    /// Any of its columns, if it reads only stored numbers.
    pub fn plain_numbers(&self) -> Option<&Numbers> {
        let numbers = self.inputs.iter().map(|input| {
            if let Input::Stored(ColumnReader::Numbers(numbers)) = input { Some(&**numbers) } else { None }
        });
        numbers.reduce(Option::and)?
    }

    pub fn evaluate(&self, rows: &Rows) -> Result<ArrayRef> {
        self.evaluate_where(rows, None)
    }

    /// With `needed`, a failure at any other row does not count.
    pub fn evaluate_where(&self, rows: &Rows, needed: Option<&NullBuffer>) -> Result<ArrayRef> {
        if let (Expr::Column { .. }, [input]) = (&self.expr, &self.inputs[..]) {
            return input.read(rows);
        }
        let columns = self.inputs.iter().map(|input| input.read(rows)).collect::<Result<Vec<_>>>()?;
        match needed {
            Some(needed) => self.expr.evaluate_where(needed.inner(), &columns),
            None => self.expr.evaluate(&columns, rows.len()),
        }
    }
}

impl Input {
    fn per_entry(strings: &Arc<Strings>, results: ArrayRef) -> Self {
        // Without the null that no row has, no row needs a bit for it.
        let is_unused_null = results.data_type().is_primitive()
            && !strings.has_nulls()
            && results.null_count() == 1
            && results.is_null(NULL_ID as usize);
        let plain = is_unused_null.then(|| results.to_data().into_builder().nulls(None).build().ok()).flatten();
        Self::PerEntry(strings.clone(), plain.map_or(results, make_array))
    }

    fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let (strings, results) = match self {
            Self::Stored(reader) => return reader.read(rows),
            Self::Test(predicate) => return Ok(Arc::new(BooleanArray::new(predicate.holds_at(rows)?, None))),
            Self::ValueCount(strings) => return Ok(Arc::new(strings.value_counts(rows))),
            Self::PerEntry(strings, results) => (strings, results),
        };
        let (ids, offsets) = strings.read_ids(rows);
        let values = compute::take(results, &UInt32Array::from(ids), None)?;
        Ok(match offsets {
            Some(offsets) => {
                combine(values, OffsetBuffer::new(offsets.into_iter().map(|offset| offset as i32).collect()))?
            }
            None => values,
        })
    }
}
