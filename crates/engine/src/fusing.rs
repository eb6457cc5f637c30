//! Which groupings the scan can do itself, and how much of what lies above them it can take on.

use ogham_functions::Expr;
use ogham_functions::aggregate::Aggregate;
use ogham_plan::{Plan, TableScan};
use ogham_scan::Top;
use ogham_types::{Error, Result, Type};

use crate::lower::{Fusion, Lowering, Wanted, filter};
use crate::step::{Operator, arrow_types};

/// As [`ogham_scan::Grouping`] has them.
pub(crate) struct FusedGrouping {
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
    pub having: Expr,
    pub top: Option<Top>,
    pub unread_keys: Vec<usize>,
}

impl Lowering<'_> {
    /// For a plan that groups a scan, with or without a test of the groups. If given, only `outputs` are read of it.
    pub fn fused(&self, plan: &Plan, outputs: Option<&[Expr]>, wanted: Option<Wanted>) -> Result<Option<Operator>> {
        let (grouping, test) =
            if let Plan::Filter { input, test } = plan { (&**input, test) } else { (plan, &Expr::TRUE) };
        let Plan::Aggregate { input, keys, aggregates } = grouping else { return Ok(None) };
        if !self.context.groups_multi_values && keys.iter().any(|key| key.ty() == Type::MultiString) {
            return Err(Error::invalid(
                "the query groups by a multi-value column, but [groupByEnableMultiValueUnnesting] is false",
            ));
        }
        let is_fusable = self.fusion == Fusion::Full && !keys.iter().any(|key| key.ty().is_nested());
        let Some(scan) = is_fusable.then(|| as_scan(input, keys, aggregates)).flatten() else { return Ok(None) };
        let of_results = |expr: &Expr| {
            let reads_keys = (0..keys.len()).any(|key| expr.reads(key));
            (!reads_keys).then(|| expr.substitute(&mut |index, ty| Expr::column(index - keys.len(), ty)))
        };
        let having = of_results(test);
        let top = wanted.and_then(Wanted::into_top).filter(|top| having.is_some() && top.key.ty() != Type::String);
        let is_unread =
            |&key: &usize| outputs.is_some_and(|outputs| !outputs.iter().chain([test]).any(|expr| expr.reads(key)));
        let mut of_stored = |expr: &Expr| expr.substitute(&mut |index, _| scan.outputs[index].clone());
        let fused = FusedGrouping {
            keys: keys.iter().map(&mut of_stored).collect(),
            aggregates: aggregates.iter().map(|aggregate| aggregate.map_exprs(&mut of_stored)).collect(),
            having: having.clone().unwrap_or(Expr::TRUE),
            top: top.and_then(|top| Some(Top { key: of_results(&top.key)?, ..top })),
            unread_keys: (0..keys.len()).filter(is_unread).collect(),
        };
        let groups = self.fused_groups(&scan, fused, arrow_types(plan.types()))?;
        Ok(Some(if having.is_some() { groups } else { filter(groups, test.clone()) }))
    }
}

/// Grouping by the unnested values of a multi-value string is grouping by the string.
fn as_scan(input: &Plan, keys: &[Expr], aggregates: &[Aggregate]) -> Option<TableScan> {
    let (unnest, outputs) = match input {
        Plan::Scan(scan) => return Some(scan.clone()),
        Plan::Project { input, outputs } => (&**input, outputs.clone()),
        other => (other, other.columns()),
    };
    let Plan::Unnest { input: base, list } = unnest else { return None };
    let Plan::Scan(scan) = &**base else { return None };
    let element = scan.outputs.len();
    let reads_element =
        |expr: &&Expr| (0..outputs.len()).any(|output| expr.reads(output) && outputs[output].reads(element));
    let is_element = |key: &Expr| key.as_column().is_some_and(|output| outputs[output].as_column() == Some(element));
    let is_one_key = matches!(keys.iter().filter(reads_element).collect::<Vec<_>>()[..], [key] if is_element(key));
    if list.ty() != Type::MultiString
        || !is_one_key
        || aggregates.iter().flat_map(Aggregate::exprs).any(|expr| reads_element(&expr))
    {
        return None;
    }
    let of_scan = |expr: &Expr| expr.substitute(&mut |index, _| scan.outputs[index].clone());
    let columns: Vec<Expr> = scan.outputs.iter().cloned().chain([of_scan(list)]).collect();
    let outputs = outputs.iter().map(|output| output.substitute(&mut |index, _| columns[index].clone())).collect();
    Some(TableScan { outputs, ..scan.clone() })
}
