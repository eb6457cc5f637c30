//! `search`: the values of dimensions that match, with how many rows have each.

use ogham_functions::Expr;
use ogham_functions::aggregate::Aggregate;
use ogham_plan::{Output, Plan, SortKey};
use ogham_types::json::Node;
use ogham_types::{Result, Type};

use crate::filter;
use crate::query::Query;
use crate::table::{order_keys, sort_order};

const DEFAULT_LIMIT: usize = 1000;

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    let mut dimensions = query.json.list("searchDimensions", |spec| query.table.dimension(spec))?;
    let (order, limit) =
        (sort_order(query.json, "sort")?, query.json.optional("limit", Node::positive)?.unwrap_or(DEFAULT_LIMIT));
    let Some(datasource) = &query.datasource else { return Ok(()) };
    if dimensions.is_empty() {
        let stored = datasource.columns()[1..].iter().filter(|column| !datasource.metrics().contains(&column.name));
        dimensions = stored.map(|column| (column.name.as_str(), query.table.column(&column.name))).collect();
    }
    let matches = |value: &Expr| {
        let test = query.json.optional("query", |spec| filter::search(value.clone(), spec))?;
        Ok::<_, ogham_types::Error>(Expr::and(test.into_iter().chain([value.clone().is_null().negated()])))
    };
    let hits_of = |(name, dimension): (&str, Expr)| {
        let dimension = dimension.cast(Type::String)?;
        // A multi-value row may hold values that do not match, so only its groups can be tested.
        let rows = if dimension.ty() == Type::MultiString {
            query.rows.clone()
        } else {
            query.rows.clone().filter(matches(&dimension)?)?
        };
        let groups =
            rows.aggregate([dimension].into_iter().chain(query.bucket_key()).collect(), vec![Aggregate::count()])?;
        let mut columns = groups.columns();
        let test = matches(&columns[0])?;
        columns[1..].rotate_right(1);
        groups.filter(test)?.project([Expr::literal(name)].into_iter().chain(columns).collect())
    };
    let hits = dimensions.into_iter().map(hits_of).collect::<Result<Vec<_>>>()?;
    if hits.is_empty() {
        return Ok(());
    }

    let hits = Plan::Union(hits);
    let columns = hits.columns();
    let keys =
        columns.get(3).cloned().into_iter().chain(order_keys(columns[1].clone(), order)?).chain([columns[0].clone()]);
    let count = query.granularity.is_all().then_some(limit);
    let plan = hits.select(columns.clone(), keys.map(|key| SortKey::new(key, false)).collect(), 0, count)?;
    // For `all`, Druid gives the start of the first time chunk searched.
    let searched = datasource
        .spans()
        .into_iter()
        .map(|(chunk, _)| chunk)
        .filter(|chunk| chunk.within(&query.intervals).next().is_some());
    let buckets = searched.map(|chunk| chunk.start).min().filter(|_| query.granularity.is_all()).into_iter().collect();
    query.write_lists(&plan, &["dimension", "value", "count"].map(String::from), buckets, limit, out)
}
