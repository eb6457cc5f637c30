//! `topN`: the first values of one dimension in each time bucket. Unlike Druid's, it is exact.

use ogham_functions::library::text::SortOrder;
use ogham_functions::{Comparison, Expr};
use ogham_plan::{Output, Relation, SortKey};
use ogham_types::json::Node;
use ogham_types::{Result, Type};

use crate::query::Query;
use crate::table::{Table, order_keys, sort_order};

/// With a granularity there is no limit yet, and the bucket follows the named columns.
pub(crate) fn relation(query: &Query) -> Result<Relation> {
    let spec = query.json.require("dimension")?;
    let (name, dimension) = query.table.dimension(&spec)?;
    let value = Expr::column(0, dimension.ty().single());
    let keys: Vec<Expr> = [dimension].into_iter().chain(query.bucket_key()).collect();
    let bucket = query.bucket_key().map(|_| Expr::column(1, Type::Timestamp));
    let mut outputs = Table::default();
    outputs.add(&spec, name, value.clone())?;
    let aggregates = query.aggregations(keys.len(), &mut outputs)?;
    let threshold = query.json.require("threshold")?.positive()?;

    let (ranking, test) = ranking(&query.json.require("metric")?, &outputs, false)?;
    let ascending = |expr| SortKey::new(expr, false);
    let order = bucket.clone().map(ascending).into_iter().chain(ranking).chain([ascending(value)]).collect();
    let count = bucket.is_none().then_some(threshold);
    let columns = outputs.exprs.iter().cloned().chain(bucket).collect();
    let plan = query.rows.clone().aggregate(keys, aggregates)?.filter(test)?.select(columns, order, 0, count)?;
    Ok(Relation { plan, names: outputs.names })
}

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    let (Relation { plan, names }, threshold) = (relation(query)?, query.json.require("threshold")?.positive()?);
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
fn ranking(spec: &Node, outputs: &Table, is_inverted: bool) -> Result<(Vec<SortKey>, Expr)> {
    // Druid puts a null metric last either way.
    let by_metric = |name: &Node| {
        Ok((
            vec![SortKey { expr: outputs.output(name)?, is_descending: !is_inverted, has_nulls_first: false }],
            Expr::TRUE,
        ))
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
    let value = &outputs.exprs[0];
    let after = if is_inverted { Comparison::Less } else { Comparison::Greater };
    let test = spec.optional("previousStop", |stop| order.compare(value.clone(), after, stop.str()?))?;
    let keys = order_keys(value.clone(), order)?.into_iter().map(|key| SortKey::new(key, is_inverted)).collect();
    Ok((keys, test.unwrap_or(Expr::TRUE)))
}
