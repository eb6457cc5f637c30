//! `EXPLAIN`, in the three columns of Druid's answer.

use std::collections::BTreeSet;
use std::time::Instant;

use ogham_plan::{Plan, Relation, Session};
use ogham_types::{Result, Type, Value};
use serde_json::{Value as Json, json};

/// With `started`, the query is run, and what it took since then is told too.
pub(crate) fn explain(
    relation: &Relation,
    datasources: &BTreeSet<String>,
    session: &dyn Session,
    started: Option<Instant>,
) -> Result<Relation> {
    let columns = relation.columns();
    let signature: Json =
        columns.iter().map(|column| json!({"name": column.name, "type": column.ty.native_name()})).collect();
    let mappings: Json =
        columns.iter().map(|column| json!({"queryColumn": column.name, "outputColumn": column.name})).collect();
    let mut plan = json!({"query": relation.plan.describe(), "signature": signature, "columnMappings": mappings});
    if let Some(started) = started {
        let rows = session.run(&relation.plan)?.map(|batch| Ok(batch?.rows)).sum::<Result<usize>>()?;
        let work = session.work();
        plan["analysis"] = json!({
            "segmentsRead": work.segments_read, "segmentsPruned": work.segments_pruned, "rowsRead": work.rows,
            "rowsReturned": rows, "timeMs": started.elapsed().as_secs_f64() * 1000.0,
        });
    }
    let resources: Json = datasources.iter().map(|name| json!({"name": name, "type": "DATASOURCE"})).collect();
    let row = [json!([plan]), resources, json!({"statementType": "SELECT"})].map(|cell| Value::from(cell.to_string()));
    Ok(Relation {
        names: ["PLAN", "RESOURCES", "ATTRIBUTES"].map(String::from).into(),
        plan: Plan::values(vec![Type::String; 3], vec![row.into()]),
    })
}
