//! `topN`: the first values of one dimension in each time bucket. Unlike Druid's, it is exact.

use ogham_functions::library::SortOrder;
use ogham_functions::{Comparison, Expr};
use ogham_plan::{Output, Relation, SortKey};
use ogham_types::json::Node;
use ogham_types::{Result, TIME_COLUMN, Type};

use crate::outputs::Outputs;
use crate::query::Query;
use crate::table::{order_keys, sort_order};

/// With a granularity there is no limit yet, and the bucket follows the named columns.
fn ranked(query: &Query) -> Result<Relation> {
    let spec = query.json.require("dimension")?;
    let (name, dimension) = query.table.dimension(&spec)?;
    let value = Expr::column(0, dimension.ty().single());
    let keys: Vec<Expr> = [dimension].into_iter().chain(query.bucket_key()).collect();
    let bucket = query.bucket_key().map(|_| Expr::column(1, Type::Timestamp));
    let mut outputs = Outputs::new(&query.table.lookups);
    outputs.add(&spec, name, value.clone().into(), false)?;
    let aggregates = query.aggregations(keys.len(), &mut outputs)?;
    let threshold = query.json.require("threshold")?.positive()?;

    let (ranking, test) = ranking(&query.json.require("metric")?, &outputs, false)?;
    let ascending = |expr| SortKey::new(expr, false);
    let order = bucket.clone().map(ascending).into_iter().chain(ranking).chain([ascending(value)]).collect();
    let count = bucket.is_none().then_some(threshold);
    let columns = outputs.shown.into_iter().chain(bucket).collect();
    let plan = query.rows.clone().aggregate(keys, aggregates)?.filter(test)?.select(columns, order, 0, count)?;
    Ok(Relation { plan, names: outputs.finished.names })
}

/// The outputs, then the time of the bucket.
pub(crate) fn relation(query: &Query) -> Result<Relation> {
    let Relation { mut plan, mut names } = ranked(query)?;
    let mut columns = plan.columns();
    if query.granularity.is_all() {
        columns.push(Expr::timestamp(query.covered_buckets()?.pop().unwrap_or(query.start())));
    } else {
        let threshold = Expr::literal(query.json.require("threshold")?.long()?);
        let is_kept = Expr::column(columns.len(), Type::Long).compare(Comparison::LessOrEqual, threshold)?;
        plan = plan.numbered(vec![columns[names.len()].clone()], Vec::new())?.filter(is_kept)?;
    }
    names.push(TIME_COLUMN.into());
    Ok(Relation { plan: plan.project(columns)?, names })
}

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    let (Relation { plan, names }, threshold) = (ranked(query)?, query.json.require("threshold")?.positive()?);
    // Empty buckets are listed, as in Druid, unless they are too many.
    let is_sparse = !query.granularity.is_all() && query.settings.flag("skipEmptyBuckets")?;
    query.write_lists(
        &plan,
        &names,
        query.covered_buckets().ok().filter(|_| !is_sparse).unwrap_or_default(),
        threshold,
        out,
    )
}

/// How a metric spec orders the groups, and which of them it keeps.
fn ranking(spec: &Node, outputs: &Outputs, is_inverted: bool) -> Result<(Vec<SortKey>, Expr)> {
    // Druid puts a null metric last either way.
    let by_metric = |name: &Node| {
        let key = |expr| SortKey { expr, is_descending: !is_inverted, has_nulls_first: false };
        Ok((outputs.order(name)?.into_iter().map(key).collect(), Expr::TRUE))
    };
    if spec.json.is_string() {
        return by_metric(spec);
    }
    let order = match spec.required_str("type")? {
        "numeric" => return by_metric(&spec.require("metric")?),
        "inverted" => return ranking(&spec.require("metric")?, outputs, !is_inverted),
        "dimension" => sort_order(spec, "ordering")?,
        "lexicographic" => SortOrder::Lexicographic,
        "alphaNumeric" => SortOrder::Alphanumeric,
        other => {
            return Err(spec.unknown(
                "metric type",
                other,
                &["numeric", "inverted", "dimension", "lexicographic", "alphaNumeric"],
            ));
        }
    };
    let value = &outputs.shown[0];
    let after = if is_inverted { Comparison::Less } else { Comparison::Greater };
    let test = spec.optional("previousStop", |stop| order.compare(value.clone(), after, stop.str()?))?;
    let keys = order_keys(value.clone(), order)?.into_iter().map(|key| SortKey::new(key, is_inverted)).collect();
    Ok((keys, test.unwrap_or(Expr::TRUE)))
}
