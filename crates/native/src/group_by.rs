//! `groupBy`.

use ogham_functions::Expr;
use ogham_plan::{Output, SortKey};
use ogham_types::json::Node;
use ogham_types::json_writer::ObjectWriter;
use ogham_types::{Result, Type};

use crate::query::Query;
use crate::table::{Table, order_keys, sort_order};

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    query.json.refuse(&["subtotalsSpec"])?;
    let (mut keys, mut outputs) = (Vec::new(), Table::default());
    query.json.list("dimensions", |spec| {
        let (name, dimension) = query.table.dimension(spec)?;
        outputs.add(spec, name, Expr::column(keys.len(), dimension.ty().single()))?;
        keys.push(dimension);
        Ok(())
    })?;
    let dimensions = outputs.exprs.clone();
    let bucket = query.bucket_key().map(|_| Expr::column(keys.len(), Type::Timestamp));
    keys.extend(query.bucket_key());
    let aggregates = query.aggregations(keys.len(), &mut outputs)?;
    let having = query.json.optional("having", |spec| outputs.having(spec))?.unwrap_or(Expr::TRUE);

    // `orderBy` is what `limitSpec` was first called.
    let limit_spec = query.json.section(if query.json.get("limitSpec").is_some() { "limitSpec" } else { "orderBy" })?;
    limit_spec.optional("type", |ty| ty.choice("limit spec", &[("default", ()), ("NoopLimitSpec", ())]))?;
    let mut order: Vec<SortKey> =
        limit_spec.list("columns", |column| ordering(column, &outputs, &dimensions))?.concat();
    order.extend(dimensions.into_iter().map(|dimension| SortKey::new(dimension, false)));
    if let Some(bucket) = &bucket {
        order.insert(
            if query.settings.flag("sortByDimsFirst")? { order.len() } else { 0 },
            SortKey::new(bucket.clone(), false),
        );
    }
    let (offset, count) =
        (limit_spec.optional("offset", Node::count)?.unwrap_or(0), limit_spec.optional("limit", Node::positive)?);
    let columns = outputs.exprs.iter().cloned().chain(bucket.clone()).collect();
    let plan = query.rows.clone().aggregate(keys, aggregates)?.filter(having)?.select(columns, order, offset, count)?;
    if query.datasource.is_none() {
        return Ok(());
    }

    let (names, mut is_first) = (ObjectWriter::new(outputs.names.iter().map(String::as_str)), true);
    query.for_each_row(&plan, out, |row, out| {
        out.separate(&mut is_first);
        out.push("{\"version\":\"v1\",");
        query.write_timestamp(if bucket.is_some() { row.long(outputs.names.len()) } else { query.start() }, out);
        out.push(",\"event\":");
        row.write_object(&names, out);
        out.push("}");
    })
}

fn ordering(spec: &Node, outputs: &Table, dimensions: &[Expr]) -> Result<Vec<SortKey>> {
    let value = outputs.output(&if spec.json.is_string() { spec.clone() } else { spec.require("dimension")? })?;
    let directions = [("ascending", false), ("asc", false), ("descending", true), ("desc", true)];
    let is_descending =
        spec.optional("direction", |direction| direction.choice("direction", &directions))?.unwrap_or(false);
    let keys =
        if dimensions.contains(&value) { order_keys(value, sort_order(spec, "dimensionOrder")?)? } else { vec![value] };
    Ok(keys.into_iter().map(|key| SortKey::new(key, is_descending)).collect())
}
