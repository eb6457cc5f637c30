//! Druid's native JSON queries: each becomes the same plans as SQL, and has a result shape of its own.

mod aggregators;
mod buckets;
mod dimension;
mod expression;
mod filter;
mod group_by;
mod query;
mod rows;
mod scan;
mod search;
mod segment_metadata;
mod source;
mod table;
mod time_boundary;
mod timeseries;
mod top_n;

use ogham_plan::{Output, QueryContext, Session};
use ogham_types::Result;
use ogham_types::json::Node;

pub use aggregators::numeric_aggregator;
pub use expression::{Expression, type_named};
pub use filter::{bind_filter, filter_inputs};
use query::Query;

type Run = fn(&Query, &mut Output) -> Result<()>;

const QUERY_TYPES: [(&str, Run); 9] = [
    ("timeseries", timeseries::run),
    ("topN", top_n::run),
    ("groupBy", group_by::run),
    ("scan", scan::run),
    ("select", scan::run_select),
    ("search", search::run),
    ("segmentMetadata", segment_metadata::run),
    ("timeBoundary", time_boundary::run),
    ("dataSourceMetadata", time_boundary::run_metadata),
];

/// Runs a query, and writes its result. `settings` is its context, with the server's defaults.
pub fn run(
    json: &Node,
    settings: &Node,
    context: &QueryContext,
    session: &dyn Session,
    out: &mut Output,
) -> Result<()> {
    let run = json.require("queryType")?.choice("query type", &QUERY_TYPES)?;
    let query = Query::from_json(json, settings, context, session)?;
    out.push("[");
    run(&query, out)?;
    out.push("]");
    Ok(())
}
