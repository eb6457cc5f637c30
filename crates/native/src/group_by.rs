//! `groupBy`.

use ogham_functions::Expr;
use ogham_plan::{Output, Relation, SortKey};
use ogham_types::json::Node;
use ogham_types::json_writer::ObjectWriter;
use ogham_types::{Result, TIME_COLUMN, Type};

use crate::outputs::Outputs;
use crate::query::Query;
use crate::table::{order_keys, sort_order};

/// The outputs, then the time of the bucket.
pub(crate) fn relation(query: &Query) -> Result<Relation> {
    let (mut keys, mut outputs) = (Vec::new(), Outputs::new(&query.table.lookups));
    query.json.list("dimensions", |spec| {
        let (name, dimension) = query.table.dimension(spec)?;
        outputs.add(spec, name, Expr::column(keys.len(), dimension.ty().single()).into(), false)?;
        keys.push(dimension);
        Ok(())
    })?;
    let dimensions = outputs.shown.clone();
    let bucket = query.bucket_key().map(|_| Expr::column(keys.len(), Type::Timestamp));
    keys.extend(query.bucket_key());
    let aggregates = query.aggregations(keys.len(), &mut outputs)?;
    let subtotal = |names: &Node| {
        let key = |name: &Node| {
            outputs
                .finished
                .output(name)?
                .as_column()
                .filter(|&key| key < dimensions.len())
                .ok_or_else(|| name.error("it is not a dimension"))
        };
        names.items().iter().map(key).chain((dimensions.len()..keys.len()).map(Ok)).collect::<Result<Vec<_>>>()
    };
    let subtotals = query.json.list("subtotalsSpec", subtotal)?;
    let (time, mut tested) = (bucket.clone().unwrap_or(Expr::timestamp(query.start())), outputs.finished.clone());
    tested.names.push(TIME_COLUMN.into());
    tested.exprs.push(time.clone());
    let having = query.json.optional("having", |spec| tested.having(spec))?.unwrap_or(Expr::TRUE);

    // `orderBy` is what `limitSpec` was first called.
    let limit_spec = query.json.section(if query.json.get("limitSpec").is_some() { "limitSpec" } else { "orderBy" })?;
    limit_spec.optional("type", |ty| ty.choice("limit spec", &[("default", ()), ("NoopLimitSpec", ())]))?;
    let mut order: Vec<SortKey> =
        limit_spec.list("columns", |column| ordering(column, &outputs, &dimensions))?.concat();
    // Subtotals follow one another, unless the limit spec orders them.
    let subtotal = (!subtotals.is_empty()).then(|| Expr::column(keys.len() + aggregates.len(), Type::Long));
    let first = usize::from(subtotal.is_some() && order.is_empty());
    order.extend(subtotal.into_iter().chain(dimensions).map(|key| SortKey::new(key, false)));
    if let Some(bucket) = &bucket {
        order.insert(
            if query.settings.flag("sortByDimsFirst")? { order.len() } else { first },
            SortKey::new(bucket.clone(), false),
        );
    }
    let (offset, count) =
        (limit_spec.optional("offset", Node::count)?.unwrap_or(0), limit_spec.optional("limit", Node::positive)?);
    let columns = outputs.shown.into_iter().chain([time]).collect();
    let groups = match subtotals.is_empty() {
        true => query.rows.clone().aggregate(keys, aggregates)?,
        false => query.rows.grouping_sets(&keys, &subtotals, &aggregates, |_| Ok(Vec::new()))?,
    };
    Ok(Relation { plan: groups.filter(having)?.select(columns, order, offset, count)?, names: tested.names })
}

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    let Relation { plan, mut names } = relation(query)?;
    if query.datasource.is_none() {
        return Ok(());
    }

    names.pop();
    if query.settings.flag("resultAsArray")? {
        let (mut columns, mut is_first) = (plan.columns(), true);
        let time =
            columns.pop().filter(|_| !query.granularity.is_all()).map(|time| time.cast(Type::Long)).transpose()?;
        return query.for_each_row(&plan.project(time.into_iter().chain(columns).collect())?, out, |row, out| {
            out.separate(&mut is_first);
            row.write_array(out);
        });
    }
    let (keys, mut is_first) = (ObjectWriter::new(names.iter().map(String::as_str)), true);
    query.for_each_row(&plan, out, |row, out| {
        out.separate(&mut is_first);
        out.push("{\"version\":\"v1\",");
        query.write_timestamp(row.long(names.len()), out);
        out.push(",\"event\":");
        row.write_object(&keys, out);
        out.push("}");
    })
}

fn ordering(spec: &Node, outputs: &Outputs, dimensions: &[Expr]) -> Result<Vec<SortKey>> {
    let name = if spec.json.is_string() { spec.clone() } else { spec.require("dimension")? };
    let value = outputs.finished.output(&name)?;
    let directions = [("ascending", false), ("asc", false), ("descending", true), ("desc", true)];
    let is_descending =
        spec.optional("direction", |direction| direction.choice("direction", &directions))?.unwrap_or(false);
    let keys = if dimensions.contains(&value) {
        order_keys(value, sort_order(spec, "dimensionOrder")?)?
    } else {
        outputs.order(&name)?
    };
    Ok(keys.into_iter().map(|key| SortKey::new(key, is_descending)).collect())
}
