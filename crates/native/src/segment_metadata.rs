//! `segmentMetadata`: the columns of each segment, or of all together.

use ogham_plan::{ColumnFacts, Output, SegmentFacts};
use ogham_types::json::Node;
use ogham_types::time::{DAY_MS, Interval};
use ogham_types::{Result, Type};
use serde_json::{Map, Value as Json, json};

use crate::query::Query;

/// Without intervals, the query looks this far back from the end of the last segment.
const DEFAULT_HISTORY_MS: i64 = 7 * DAY_MS;
const DEFAULT_ANALYSES: [&str; 3] = ["cardinality", "interval", "minmax"];
const ANALYSES: [&str; 9] = [
    "cardinality",
    "interval",
    "minmax",
    "size",
    "timestampSpec",
    "queryGranularity",
    "aggregators",
    "rollup",
    "projections",
];

/// What is done where segments disagree on their aggregators.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Strategy {
    Strict,
    Lenient,
    Earliest,
    Latest,
}

struct Report {
    analyses: Vec<&'static str>,
    /// `None` for all.
    columns: Option<Vec<String>>,
    strategy: Strategy,
}

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    let (json, report) = (query.json, Report::from_json(query.json)?);
    let source = json.require("dataSource")?;
    let name_of = |table: &Node| match table.optional("type", Node::str)?.unwrap_or("table") {
        "table" => table.str().or_else(|_| table.required_str("name")).map(str::to_owned),
        _ => Err(table.error("[segmentMetadata] takes a table, or a union of tables")),
    };
    let names =
        if source.json["type"] == "union" { source.list("dataSources", name_of)? } else { vec![name_of(&source)?] };
    let Some(datasource) = &query.datasource else { return Ok(()) };
    let end = datasource.spans().into_iter().map(|(chunk, _)| chunk.end).max().unwrap_or(0);
    let recent = [Interval { start: end - DEFAULT_HISTORY_MS, end }];
    let intervals = if json.get("intervals").is_some() && !json.flag("usingDefaultInterval")? {
        &query.intervals[..]
    } else {
        &recent
    };
    let segments = names.iter().map(|name| query.session.segments(name, intervals)).collect::<Result<Vec<_>>>()?;
    let segments: Vec<SegmentFacts> = segments.into_iter().flatten().collect();
    let mut is_first = true;
    for some in segments.chunks(if json.flag("merge")? { usize::MAX } else { 1 }) {
        out.separate(&mut is_first);
        out.push(&report.of(some).to_string());
        out.send_if_full()?;
    }
    Ok(())
}

impl Report {
    fn from_json(json: &Node) -> Result<Self> {
        use Strategy::*;
        let analyses =
            json.list("analysisTypes", |name| name.choice("analysis type", &ANALYSES.map(|name| (name, name))))?;
        let include = json.section("toInclude")?;
        let is_listed =
            include.optional("type", |ty| ty.choice("type", &[("all", false), ("none", true), ("list", true)]))?;
        let strategies = [("strict", Strict), ("lenient", Lenient), ("earliest", Earliest), ("latest", Latest)];
        let strategy = json.optional("aggregatorMergeStrategy", |name| name.choice("merge strategy", &strategies))?;
        Ok(Self {
            analyses: if json.get("analysisTypes").is_some() { analyses } else { DEFAULT_ANALYSES.into() },
            columns: (is_listed == Some(true)).then(|| include.strings("columns")).transpose()?,
            strategy: strategy.unwrap_or(if json.flag("lenientAggregatorMerge")? { Lenient } else { Strict }),
        })
    }

    fn asks(&self, analysis: &str) -> bool {
        self.analyses.contains(&analysis)
    }

    fn of(&self, segments: &[SegmentFacts]) -> Json {
        let agreed = |analysis: &str, read: &dyn Fn(&SegmentFacts) -> Json| {
            let first = read(&segments[0]);
            (self.asks(analysis) && segments.iter().all(|segment| read(segment) == first)).then_some(first)
        };
        let granularity =
            |segment: &SegmentFacts| match segment.rollup.as_ref().map(|rollup| &rollup["queryGranularity"]) {
                None => Json::Null,
                Some(Json::String(name)) if !name.eq_ignore_ascii_case("none") => name.to_uppercase().into(),
                Some(Json::Null | Json::String(_)) => json!({"type": "none"}),
                Some(other) => other.clone(),
            };
        let intervals = Interval::condense(segments.iter().map(|segment| segment.interval));
        let intervals: Vec<String> = intervals.iter().map(Interval::to_string).collect();
        let columns = merged_columns(segments);
        let is_included =
            |column: &&ColumnFacts| self.columns.as_ref().is_none_or(|names| names.contains(&column.name));
        json!({
            "id": if let [only] = segments { &only.id } else { "merged" },
            "intervals": self.asks("interval").then_some(intervals),
            "columns": columns.iter().filter(is_included).map(|column| (column.name.clone(), self.of_column(column))).collect::<Json>(),
            "size": columns.iter().filter(|_| self.asks("size")).map(|column| column.flat_bytes).sum::<usize>(),
            "numRows": segments.iter().map(|segment| segment.rows).sum::<usize>(),
            "aggregators": self.aggregators(segments).filter(|_| self.asks("aggregators")),
            "projections": null,
            "timestampSpec": null,
            "queryGranularity": agreed("queryGranularity", &granularity),
            "rollup": agreed("rollup", &|segment| segment.rollup.is_some().into()),
        })
    }

    fn of_column(&self, column: &ColumnFacts) -> Json {
        let signature = column.ty.native_name();
        json!({
            "typeSignature": signature,
            "type": signature.strip_prefix("COMPLEX<").map_or(signature.as_str(), |name| name.trim_end_matches('>')),
            "hasMultipleValues": column.ty == Type::MultiString,
            "hasNulls": column.has_nulls,
            "size": if self.asks("size") { column.flat_bytes } else { 0 },
            "cardinality": column.cardinality.map(|count| if self.asks("cardinality") { count } else { 0 }),
            "minValue": column.least.as_ref().filter(|_| self.asks("minmax")),
            "maxValue": column.greatest.as_ref().filter(|_| self.asks("minmax")),
            "errorMessage": null,
        })
    }

    /// Those that combine the stored metrics. They are unknown for metrics that were not rolled up.
    fn aggregators(&self, segments: &[SegmentFacts]) -> Option<Map<String, Json>> {
        let (mut merged, is_strict) = (Map::new(), self.strategy == Strategy::Strict);
        for segment in segments {
            if is_strict && segment.has_metrics && segment.rollup.is_none() {
                return None;
            }
            for metric in segment.rollup.iter().filter_map(|rollup| rollup["metricsSpec"].as_array()).flatten() {
                let own = combining(metric);
                let known = merged.entry(own["name"].as_str()?).or_insert(own.clone());
                match self.strategy {
                    _ if *known == own => {}
                    Strategy::Strict => return None,
                    Strategy::Lenient => *known = Json::Null,
                    Strategy::Earliest => {}
                    Strategy::Latest => *known = own,
                }
            }
        }
        Some(merged)
    }
}

/// The aggregator that combines what a metric has stored.
fn combining(metric: &Json) -> Json {
    if metric["type"] == "filtered" {
        let mut inner = combining(&metric["aggregator"]);
        if let Some(name) = metric.get("name").filter(|name| name.is_string()) {
            (inner["name"], inner["fieldName"]) = (name.clone(), name.clone());
        }
        return inner;
    }
    let mut own = metric.as_object().cloned().unwrap_or_default();
    own.retain(|key, _| !matches!(key.as_str(), "expression" | "metricColumns" | "inputType" | "timeColumn"));
    own.insert("fieldName".into(), metric["name"].clone());
    own["type"] = match metric["type"].as_str() {
        Some("count") => "longSum".into(),
        Some("HLLSketchBuild") => "HLLSketchMerge".into(),
        Some("approxHistogram") => "approxHistogramFold".into(),
        Some("variance") => "varianceFold".into(),
        _ => metric["type"].clone(),
    };
    own.into()
}

/// Those of the latest segment come first.
fn merged_columns(segments: &[SegmentFacts]) -> Vec<ColumnFacts> {
    let (mut merged, mut positions) = (Vec::<ColumnFacts>::new(), std::collections::HashMap::new());
    for column in segments.iter().rev().flat_map(|segment| &segment.columns) {
        let position = *positions.entry(&column.name).or_insert(merged.len());
        let Some(known) = merged.get_mut(position) else {
            merged.push(column.clone());
            continue;
        };
        known.ty = known.ty.unify(column.ty).unwrap_or(known.ty);
        known.has_nulls |= column.has_nulls;
        known.flat_bytes += column.flat_bytes;
        known.cardinality = known.cardinality.max(column.cardinality);
        known.least = known.least.take().min(column.least.clone());
        known.greatest = known.greatest.take().max(column.greatest.clone());
    }
    merged
}
