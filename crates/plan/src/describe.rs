//! A plan as JSON, for `EXPLAIN`.

use ogham_functions::Expr;
use ogham_functions::aggregate::Aggregate;
use serde_json::{Value as Json, json};

use crate::{Plan, SortKey};

impl Plan {
    /// A scan's expressions name the datasource's columns. Those of other steps number their input's, as `$0`.
    pub fn describe(&self) -> Json {
        let text = |expr: &Expr| expr.describe(&|index| format!("${index}"));
        let texts = |exprs: &[Expr]| exprs.iter().map(text).collect::<Vec<_>>();
        let order = |keys: &[SortKey]| {
            keys.iter()
                .map(|key| format!("{}{}", text(&key.expr), if key.is_descending { " DESC" } else { "" }))
                .collect::<Vec<_>>()
        };
        match self {
            Self::Scan(scan) => {
                let text = |expr: &Expr| expr.describe(&|index| format!("{:?}", scan.datasource.columns()[index].name));
                let outputs: Vec<String> = scan.outputs.iter().map(text).collect();
                json!({"step": "scan", "dataSource": scan.datasource.name(), "filter": text(&scan.filter), "outputs": outputs})
            }
            Self::External { columns, .. } => json!({"step": "external", "columns": columns.len()}),
            Self::Values { rows, .. } => json!({"step": "values", "rows": rows.len()}),
            Self::Filter { input, test } => json!({"step": "filter", "test": text(test), "input": input.describe()}),
            Self::Project { input, outputs } => {
                json!({"step": "project", "outputs": texts(outputs), "input": input.describe()})
            }
            Self::Aggregate { input, keys, aggregates } => {
                let one = |Aggregate { aggregator, args, filter, .. }: &Aggregate| json!({"type": format!("{aggregator:?}"), "args": texts(args), "filter": filter.as_ref().map(text)});
                let aggregates: Json = aggregates.iter().map(one).collect();
                json!({"step": "aggregate", "keys": texts(keys), "aggregates": aggregates, "input": input.describe()})
            }
            Self::Sort { input, keys } => json!({"step": "sort", "keys": order(keys), "input": input.describe()}),
            Self::Limit { input, offset, count } => {
                json!({"step": "limit", "offset": offset, "count": count, "input": input.describe()})
            }
            Self::Union(inputs) => {
                json!({"step": "union", "inputs": inputs.iter().map(Self::describe).collect::<Json>()})
            }
            Self::Unnest { input, list } => json!({"step": "unnest", "list": text(list), "input": input.describe()}),
            Self::Window { input, window } => json!({
                "step": "window", "partition": texts(&window.partition), "order": order(&window.order),
                "functions": window.functions.len(), "input": input.describe(),
            }),
            Self::Join(join) => json!({
                "step": "join", "type": format!("{:?}", join.kind).to_uppercase(),
                "keys": join.keys.iter().map(|key| [text(&key.left), text(&key.right)]).collect::<Vec<_>>(),
                "test": text(&join.test), "left": join.left.describe(), "right": join.right.describe(),
            }),
        }
    }
}
