//! `scan`, and the older `select`, which pages through the same rows.

use ogham_functions::Expr;
use ogham_plan::{Output, Relation, SortKey};
use ogham_types::json::Node;
use ogham_types::json_writer::ObjectWriter;
use ogham_types::{Error, Result, TIME_COLUMN, Type};
use serde_json::json;

use crate::query::Query;

const DEFAULT_BATCH_ROWS: usize = 20_480;

pub(crate) fn relation(query: &Query) -> Result<Relation> {
    let json = query.json;
    let mut names = json.strings("columns")?;
    if names.is_empty() {
        names = query.table.names.clone();
    }
    let as_stored = |column: Expr| if column.ty().is_time() { column.cast(Type::Long) } else { Ok(column) };
    let types = json.list("columnTypes", |ty| ty.json.as_str().map(|_| ty.parsed(Type::named)).transpose())?;
    let column = |(index, name): (usize, &String)| {
        let absent = Expr::null(types.get(index).copied().flatten().unwrap_or(Type::String));
        as_stored(query.table.find(name).unwrap_or(absent))
    };
    let columns = names.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    let directions = [("none", None), ("ascending", Some(false)), ("descending", Some(true))];
    let direction =
        |parent: &Node| parent.optional("order", |order| order.choice("order", &directions)).map(Option::flatten);
    let mut order = json.list("orderBy", |key| {
        Ok(SortKey::new(query.table.column(key.required_str("columnName")?), direction(key)? == Some(true)))
    })?;
    order.extend(direction(json)?.map(|is_descending| SortKey::new(query.table.time(), is_descending)));
    let count = json.optional("limit", Node::count)?.filter(|&limit| limit > 0);
    let plan = query.rows.clone().select(columns, order, json.optional("offset", Node::count)?.unwrap_or(0), count)?;

    Ok(Relation { plan, names })
}

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    let json = query.json;
    let is_compact = json
        .optional("resultFormat", |name| name.choice("result format", &[("list", false), ("compactedList", true)]))?;
    let batch_rows = json.optional("batchSize", Node::count)?.filter(|&rows| rows > 0).unwrap_or(DEFAULT_BATCH_ROWS);
    let Relation { plan, names } = relation(query)?;
    let signature = names
        .iter()
        .map(|name| json!({"name": name, "type": query.table.find(name).map(|column| column.ty().native_name())}));
    let head = format!("{{\"segmentId\":null,\"columns\":{},\"events\":[", json!(names));
    let tail = format!("],\"rowSignature\":{}}}", serde_json::Value::from_iter(signature));

    let (keys, mut rows) = (ObjectWriter::new(names.iter().map(String::as_str)), 0);
    query.for_each_row(&plan, out, |row, out| {
        if rows > 0 {
            out.push(if rows % batch_rows == 0 { &tail } else { "" });
            out.push(",");
        }
        out.push(if rows % batch_rows == 0 { &head } else { "" });
        if is_compact == Some(true) {
            row.write_array(out)
        } else {
            row.write_object(&keys, out)
        }
        rows += 1;
    })?;
    out.push(if rows > 0 { &tail } else { "" });
    Ok(())
}

/// Druid pages by segment. Here the whole datasource is one, under its own name, so offsets run through it.
pub(crate) fn run_select(query: &Query, out: &mut Output) -> Result<()> {
    if !query.granularity.is_all() {
        return Err(query.json.locate(Error::unsupported("[select] with a granularity other than [all]")));
    }
    let (paging, is_descending) = (query.json.require("pagingSpec")?, query.json.flag("descending")?);
    let threshold = paging.require("threshold")?.positive()?;
    let Some(datasource) = &query.datasource else { return Ok(()) };
    let mut dimensions = query.json.list("dimensions", |spec| query.table.dimension(spec))?;
    let mut metrics = query.json.strings("metrics")?;
    if dimensions.is_empty() {
        let stored =
            query.table.names.iter().filter(|name| *name != TIME_COLUMN && !datasource.metrics().contains(name));
        dimensions = stored.map(|name| (name.as_str(), query.table.column(name))).collect();
    }
    if metrics.is_empty() {
        metrics = datasource.metrics().to_vec();
    }
    let dimension_names: Vec<&str> = dimensions.iter().map(|(name, _)| *name).collect();
    let names =
        ["timestamp"].into_iter().chain(dimension_names.iter().copied()).chain(metrics.iter().map(String::as_str));
    let values =
        dimensions.iter().map(|(_, value)| value.clone()).chain(metrics.iter().map(|name| query.table.column(name)));

    // Descending offsets count down from -1.
    let flip = |offset: i64| if is_descending { !offset } else { offset };
    let last = paging.section("pagingIdentifiers")?.optional(datasource.name(), Node::long)?;
    let from_next = paging.optional("fromNext", Node::bool)?.unwrap_or(true);
    let first = last.map_or(0, |last| flip(last).saturating_add(from_next.into()).max(0));
    let order = vec![SortKey::new(query.table.time(), is_descending)];
    let plan = query.rows.clone().select(
        [query.table.time()].into_iter().chain(values).collect(),
        order,
        first as usize,
        Some(threshold),
    )?;
    let Some(start) = query.covered_buckets()?.pop() else { return Ok(()) };

    out.push("{");
    query.write_timestamp(start, out);
    out.push(&format!(
        ",\"result\":{{\"dimensions\":{},\"metrics\":{},\"events\":[",
        json!(dimension_names),
        json!(metrics)
    ));
    let (keys, identifier, mut next) = (ObjectWriter::new(names), json!(datasource.name()), first);
    query.for_each_row(&plan, out, |row, out| {
        out.push(&format!(
            "{}{{\"segmentId\":{identifier},\"offset\":{},\"event\":",
            if next == first { "" } else { "," },
            flip(next)
        ));
        row.write_object(&keys, out);
        out.push("}");
        next += 1;
    })?;
    let identifiers = if next == first { json!({}) } else { json!({datasource.name(): flip(next - 1)}) };
    out.push(&format!("],\"pagingIdentifiers\":{identifiers}}}}}"));
    Ok(())
}
