//! What every native query has: a datasource, intervals, a filter and a granularity.

use std::sync::Arc;

use ogham_functions::Expr;
use ogham_functions::library::time;
use ogham_plan::{Batches, Datasource, Plan, Session};
use ogham_types::json::Node;
use ogham_types::time::{Granularity, Interval, Zone};
use ogham_types::{Error, Result};

use crate::source::{Source, Sources};
use crate::table::Table;

pub(crate) struct Query<'a> {
    pub json: &'a Node<'a>,
    pub settings: &'a Node<'a>,
    pub session: &'a dyn Session,
    /// `None` if there is no such datasource.
    pub datasource: Option<Arc<dyn Datasource>>,
    pub table: Table,
    /// The rows within the intervals that pass the filter.
    pub rows: Plan,
    /// Condensed.
    pub intervals: Vec<Interval>,
    pub granularity: Granularity,
    /// Whether aggregators show their finished values.
    pub finalizes: bool,
    /// Whether sketches stay as they are all the same, for an outer query to merge.
    pub keeps_sketches: bool,
    pub writes_millis: bool,
}

impl<'a> Query<'a> {
    pub fn from_json(json: &'a Node, settings: &'a Node, sources: &Sources<'a>) -> Result<Self> {
        if settings.flag("realtimeSegmentsOnly")? || settings.json["realtimeSegmentsMode"] == "exclusive" {
            return Err(settings.locate(Error::unsupported("reading only real-time segments")));
        }
        let Source { relation, datasource } =
            sources.read(&json.require("dataSource")?, json.json["queryType"] == "groupBy")?;
        let table = sources.table(&relation).with_virtual_columns(json)?;

        let needs_no_intervals =
            matches!(json.required_str("queryType")?, "timeBoundary" | "dataSourceMetadata" | "segmentMetadata");
        let intervals = match json.get("intervals") {
            None if needs_no_intervals => vec![Interval::ETERNITY],
            _ => Interval::condense(intervals(&json.require("intervals")?)?),
        };
        let filter = json.optional("filter", |filter| table.filter(filter))?.unwrap_or(Expr::TRUE);
        let rows = relation.plan.filter(Expr::and([table.time().is_within(&intervals)?, filter]))?;
        let granularity = json.optional("granularity", Granularity::from_json)?.unwrap_or(Granularity::ALL);
        let (finalizes, writes_millis) =
            (settings.optional("finalize", Node::bool)?.unwrap_or(true), settings.flag("serializeDateTimeAsLong")?);
        Ok(Self {
            json,
            settings,
            session: sources.session,
            datasource,
            table,
            rows,
            intervals,
            granularity,
            finalizes,
            keeps_sketches: false,
            writes_millis,
        })
    }

    /// The key that groups rows by time bucket; none for granularity `all`.
    pub fn bucket_key(&self) -> Option<Expr> {
        (!self.granularity.is_all()).then(|| time::floor(self.table.time(), self.granularity.clone()))
    }

    pub fn run(&self, plan: &Plan) -> Result<Batches> {
        self.session.run(&plan.clone().pruned()?)
    }

    pub fn zone(&self) -> &Zone {
        self.granularity.zone()
    }
}

/// Reads one interval, a list, or an object that holds a list.
pub fn intervals(node: &Node) -> Result<Vec<Interval>> {
    if node.json.is_object() && !matches!(node.required_str("type")?, "intervals" | "LegacySegmentSpec") {
        return Err(node.locate(Error::unsupported("this type of [intervals]")));
    }
    let list = if node.json.is_object() { node.require("intervals")? } else { node.clone() };
    list.items().iter().map(|interval| interval.parsed(|text| Interval::parse(text, &Zone::UTC))).collect()
}
