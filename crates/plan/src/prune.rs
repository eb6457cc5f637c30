//! Dropping the columns that nothing above needs, so that scans under joins and windows read no others.

use ogham_functions::{Expr, position_or_push};
use ogham_types::Result;

use crate::{Join, JoinKey, Plan, SortKey, TableScan};

impl Plan {
    pub fn pruned(self) -> Result<Self> {
        let all: Vec<usize> = (0..self.types().len()).collect();
        self.keep(&all)
    }

    /// The plan with just these columns, which are distinct, in this order.
    fn keep(self, wanted: &[usize]) -> Result<Self> {
        let picked = |exprs: &[Expr]| wanted.iter().map(|&index| exprs[index].clone()).collect::<Vec<_>>();
        let mut used = Vec::new();
        // For a step that adds columns after `width` of its input's: where each wanted one ends up, from either end.
        let place = |used: &mut Vec<usize>, width: usize| -> Vec<(bool, usize)> {
            let one = |&index: &usize| {
                if index < width { (false, position_or_push(used, index)) } else { (true, index - width) }
            };
            wanted.iter().map(one).collect()
        };
        let (plan, places) = match self {
            Self::Scan(scan) => return Ok(Self::Scan(TableScan { outputs: picked(&scan.outputs), ..scan })),
            Self::External { rows, columns } => {
                return Ok(Self::External { rows, columns: wanted.iter().map(|&index| columns[index]).collect() });
            }
            Self::Values { .. } => (self, wanted.iter().map(|&index| (false, index)).collect()),
            Self::Union(inputs) => {
                return inputs.into_iter().map(|input| input.keep(wanted)).collect::<Result<_>>().map(Self::Union);
            }
            Self::Limit { input, offset, count } => return Ok(input.keep(wanted)?.limit(offset, count)),
            Self::Project { input, outputs } => {
                let outputs = picked(&outputs).iter().map(|output| output.gather_columns(&mut used)).collect();
                return input.keep(&used)?.project(outputs);
            }
            Self::Filter { input, test } => {
                let (places, test) = (place(&mut used, usize::MAX), test.gather_columns(&mut used));
                (Self::Filter { input: Box::new(input.keep(&used)?), test }, places)
            }
            Self::Sort { input, keys } => {
                let (places, keys) = (place(&mut used, usize::MAX), gather_keys(keys, &mut used));
                (Self::Sort { input: Box::new(input.keep(&used)?), keys }, places)
            }
            Self::Aggregate { input, keys, aggregates } => {
                let keys: Vec<Expr> = keys.iter().map(|key| key.gather_columns(&mut used)).collect();
                let mut kept = Vec::new();
                let place = |&index: &usize| match index.checked_sub(keys.len()) {
                    None => (false, index),
                    Some(aggregate) => {
                        kept.push(aggregates[aggregate].map_exprs(|expr| expr.gather_columns(&mut used)));
                        (false, keys.len() + kept.len() - 1)
                    }
                };
                let places = wanted.iter().map(place).collect();
                (Self::Aggregate { input: Box::new(input.keep(&used)?), keys, aggregates: kept }, places)
            }
            Self::Unnest { input, list } => {
                let (places, list) = (place(&mut used, input.types().len()), list.gather_columns(&mut used));
                (Self::Unnest { input: Box::new(input.keep(&used)?), list }, places)
            }
            Self::Window { input, window } => {
                let places = place(&mut used, input.types().len());
                let window = window.map_exprs(|expr| expr.gather_columns(&mut used));
                (Self::Window { input: Box::new(input.keep(&used)?), window }, places)
            }
            Self::Join(join) => {
                let (Join { left, right, kind, keys, test }, mut right_used) = (*join, Vec::new());
                let width = left.types().len();
                let mut places = place(&mut used, width);
                places
                    .iter_mut()
                    .filter(|place| place.0)
                    .for_each(|place| place.1 = position_or_push(&mut right_used, place.1));
                let gather = |key: JoinKey| JoinKey {
                    left: key.left.gather_columns(&mut used),
                    right: key.right.gather_columns(&mut right_used),
                    ..key
                };
                let keys = keys.into_iter().map(gather).collect();
                test.for_each_column(&mut |index| {
                    used.extend((index < width && !used.contains(&index)).then_some(index))
                });
                let test = test.substitute(&mut |index, ty| match index.checked_sub(width) {
                    None => Expr::column(position_or_push(&mut used, index), ty),
                    Some(index) => Expr::column(used.len() + position_or_push(&mut right_used, index), ty),
                });
                let (left, right) = (left.keep(&used)?, right.keep(&right_used)?);
                (Self::Join(Box::new(Join { left, right, kind, keys, test })), places)
            }
        };
        let columns = plan.columns();
        let column =
            |(is_added, index): (bool, usize)| columns[if is_added { used.len() + index } else { index }].clone();
        plan.project(places.into_iter().map(column).collect())
    }
}

fn gather_keys(keys: Vec<SortKey>, used: &mut Vec<usize>) -> Vec<SortKey> {
    keys.into_iter().map(|key| SortKey { expr: key.expr.gather_columns(used), ..key }).collect()
}
