//! Applying an expression to the elements of arrays.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute;
use ogham_types::{Error, Result};

use crate::nested::gather;
use crate::{Expr, Kernel, cast_array, flatten, position_or_push, true_rows};

const MAX_COMBINATIONS: usize = 10_000_000;

/// An expression of some parameters, and of the columns around it.
pub struct Lambda {
    /// Its columns are the parameters, then `captured`.
    body: Expr,
    captured: Vec<Expr>,
}

/// Each combination of one element from each of a row's arrays.
struct Combinations {
    elements: Vec<ArrayRef>,
    owners: UInt32Array,
    nulls: Option<NullBuffer>,
}

impl Lambda {
    /// `parameters` are the columns that stand for them in `body`.
    pub fn new(parameters: &[Expr], body: &Expr) -> Self {
        let mut columns = parameters.to_vec();
        let body =
            body.substitute(&mut |index, ty| Expr::column(position_or_push(&mut columns, Expr::column(index, ty)), ty));
        Self { body, captured: columns.split_off(parameters.len()) }
    }

    fn call(
        self,
        name: &'static str,
        args: Vec<Expr>,
        ty: ogham_types::Type,
        run: impl Fn(&Expr, &[ArrayRef], &[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Expr {
        let (Self { body, captured }, count) = (self, args.len());
        let settings = format!("{body:?}");
        let kernel = Kernel::new(name, move |columns| run(&body, &columns[..count], &columns[count..]));
        kernel.with_settings(settings).call([args, captured].concat(), ty)
    }

    /// An array of the results for each combination.
    pub fn map(self, arrays: Vec<Expr>) -> Expr {
        let (own, ty) = (self.body.ty(), self.body.ty().array_of());
        self.call("map", arrays, ty, move |body, arrays, captured| {
            let found = Combinations::of(arrays)?;
            let results = cast_array(&found.evaluate(body, captured)?, own, ty.element().expect("it is an array"))?;
            Ok(gather(results, found.owners.values(), arrays[0].len(), found.nulls))
        })
    }

    /// The elements for which the body, which is a test, holds.
    pub fn filter(self, array: Expr) -> Expr {
        let ty = array.ty();
        self.call("filter", vec![array], ty, |body, arrays, captured| {
            let found = Combinations::of(arrays)?;
            let keep = BooleanArray::from(true_rows(&found.evaluate(body, captured)?));
            let owners = compute::filter(&found.owners, &keep)?;
            let owners = owners.as_primitive::<arrow::datatypes::UInt32Type>().values();
            Ok(gather(compute::filter(&found.elements[0], &keep)?, owners, arrays[0].len(), found.nulls))
        })
    }

    /// The last parameter is the result so far, which has the body's type and begins as `start`.
    pub fn fold(self, arrays: Vec<Expr>, start: Expr) -> Expr {
        let ty = start.ty();
        self.call("fold", [arrays, vec![start]].concat(), ty, |body, args, captured| {
            let (start, arrays) = args.split_last().expect("there is a start");
            let (found, mut results) = (Combinations::of(arrays)?, start.clone());
            let owners = found.owners.values();
            // Each round takes the next combination of every row that has one left.
            let mut next: Vec<u32> =
                (0..owners.len()).filter(|&at| at == 0 || owners[at - 1] != owners[at]).map(|at| at as u32).collect();
            while !next.is_empty() {
                let rows = UInt32Array::from_iter_values(next.iter().map(|&at| owners[at as usize]));
                let mut columns = compute::take_arrays(&found.elements, &UInt32Array::from(next.clone()), None)?;
                columns.extend(compute::take_arrays(&[&[results.clone()], captured].concat(), &rows, None)?);
                let mut choices: Vec<(usize, usize)> = (0..results.len()).map(|row| (0, row)).collect();
                rows.values().iter().enumerate().for_each(|(place, &row)| choices[row as usize] = (1, place));
                results = compute::interleave(&[&results, &body.evaluate(&columns, rows.len())?], &choices)?;
                next.retain(|&at| owners.get(at as usize + 1) == Some(&owners[at as usize]));
                next.iter_mut().for_each(|at| *at += 1);
            }
            Ok(match found.nulls {
                Some(nulls) => compute::nullif(&results, &BooleanArray::from(!nulls.inner()))?,
                None => results,
            })
        })
    }
}

impl Combinations {
    fn of(arrays: &[ArrayRef]) -> Result<Self> {
        let mut found = Self {
            elements: Vec::new(),
            owners: UInt32Array::from_iter_values(0..arrays[0].len() as u32),
            nulls: None,
        };
        for array in arrays {
            let length = |&row: &u32| array.as_list::<i64>().value_length(row as usize) as usize;
            if !found.elements.is_empty() && found.owners.values().iter().map(length).sum::<usize>() > MAX_COMBINATIONS
            {
                return Err(Error::limit(format!("the arrays have over {MAX_COMBINATIONS} combinations")));
            }
            let (values, parents) = flatten(compute::take(array, &found.owners, None)?.as_list::<i64>());
            found.elements = compute::take_arrays(&found.elements, &parents, None)?;
            found.elements.push(values);
            found.owners = compute::take(&found.owners, &parents, None)?.as_primitive().clone();
            found.nulls = NullBuffer::union(found.nulls.as_ref(), array.nulls());
        }
        Ok(found)
    }

    fn evaluate(&self, body: &Expr, captured: &[ArrayRef]) -> Result<ArrayRef> {
        let columns = [self.elements.clone(), compute::take_arrays(captured, &self.owners, None)?].concat();
        body.evaluate(&columns, self.owners.len())
    }
}
