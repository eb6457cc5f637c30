//! Druid's native JSON queries: each becomes the same plans as SQL, and has a result shape of its own.

mod aggregator_spec;
mod aggregators;
mod buckets;
mod dimension;
mod expression;
mod filter;
mod group_by;
mod outputs;
mod post_aggregators;
mod query;
mod rows;
mod scan;
mod search;
mod segment_metadata;
mod source;
mod spatial;
mod table;
mod time_boundary;
mod timeseries;
mod top_n;
mod virtual_columns;

use ogham_plan::{Output, QueryContext, Session};
use ogham_types::json::Node;
use ogham_types::time::Interval;
use ogham_types::{Error, Result};

pub use aggregator_spec::{aggregator_of, field_name};
pub use expression::Expression;
pub use filter::{bind_filter, filter_inputs};
use query::Query;
pub use query::intervals;
use source::Sources;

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
    let sources = Sources { context, session, segment: None };
    let query = Query::from_json(json, settings, &sources)?;
    out.push("[");
    if settings.flag("bySegment")? { by_segment(&query, run, &sources, out) } else { run(&query, out) }?;
    out.push("]");
    Ok(())
}

/// Runs a query on each segment alone.
fn by_segment(query: &Query, run: Run, sources: &Sources, out: &mut Output) -> Result<()> {
    let (segments, mut is_first) = (query.datasource.as_ref().map(|datasource| datasource.segments()), true);
    if segments.as_ref().is_some_and(Vec::is_empty) {
        return Err(query.settings.locate(Error::unsupported("[bySegment] of other than a table")));
    }
    for (id, chunk, segment) in segments.into_iter().flatten() {
        let Some(interval) = chunk.within(&query.intervals).reduce(Interval::hull) else { continue };
        out.separate(&mut is_first);
        out.push("{");
        query.write_timestamp(chunk.start, out);
        out.push(",\"result\":{\"results\":[");
        run(&Query::from_json(query.json, query.settings, &Sources { segment: Some(segment), ..*sources })?, out)?;
        out.push(&format!("],\"segment\":{},\"interval\":\"{interval}\"}}}}", serde_json::Value::from(id)));
    }
    Ok(())
}
