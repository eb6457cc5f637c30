//! What Druid's broker tells of datasources, under `/druid/v2`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, header};
use axum::routing::{get, post};
use axum::{Json, Router};
use ogham_catalog::{SegmentDescription, Timeline};
use ogham_types::json::{self, Node};
use ogham_types::time::{DAY_MS, Interval, Zone, iso_text, now_ms};
use ogham_types::{Column, Error, Result};
use serde_json::{Value, json};

use crate::coordinator::datasources;
use crate::error::{ApiResult, read_body};
use crate::query::MAX_QUERY_BYTES;
use crate::{App, Shared};

/// Without an interval, the routes look this far back from now.
const DEFAULT_HISTORY_MS: i64 = 7 * DAY_MS;

type Parameters = Query<HashMap<String, String>>;

pub(crate) fn routes() -> Router<Arc<App>> {
    let part = |key: &'static str| {
        get(async move |app: Shared, Path(name): Path<String>, parameters: Parameters| {
            ApiResult::Ok(Json(columns(overlapping(&app.store.timeline(&name), interval(&parameters)?))[key].take()))
        })
    };
    Router::new()
        .route("/druid/v2/datasources", get(async |app: Shared| Json(datasources(&app))))
        .route("/druid/v2/datasources/{name}", get(describe))
        .route("/druid/v2/datasources/{name}/dimensions", part("dimensions"))
        .route("/druid/v2/datasources/{name}/metrics", part("metrics"))
        .route("/druid/v2/datasources/{name}/candidates", get(candidates))
        .route("/druid/v2/candidates", post(candidates_of_query))
}

fn interval(parameters: &Parameters) -> Result<Interval> {
    let recent = Interval { start: now_ms() - DEFAULT_HISTORY_MS, end: now_ms() };
    parameters
        .get("interval")
        .filter(|text| !text.is_empty())
        .map_or(Ok(recent), |text| Interval::parse(text, &Zone::UTC))
}

/// Each segment whose time chunk overlaps the interval, with that overlap.
fn overlapping(timeline: &Timeline, interval: Interval) -> impl Iterator<Item = (Interval, &SegmentDescription)> {
    let segments = timeline.segments.iter().map(|segment| &segment.description);
    segments.filter_map(move |segment| Some((segment.interval.within(&[interval]).next()?, segment)))
}

fn columns<'a>(segments: impl IntoIterator<Item = (Interval, &'a SegmentDescription)>) -> Value {
    let (dimensions, metrics): (Vec<_>, Vec<_>) =
        segments.into_iter().map(|(_, segment)| segment.dimensions_and_metrics()).unzip();
    let names = |all: Vec<&'a [Column]>| all.into_iter().flatten().map(|column| &column.name).collect::<BTreeSet<_>>();
    json!({"dimensions": names(dimensions), "metrics": names(metrics)})
}

async fn describe(app: Shared, Path(name): Path<String>, parameters: Parameters) -> ApiResult<Json<Value>> {
    let timeline = app.store.timeline(&name);
    let segments: Vec<_> = overlapping(&timeline, interval(&parameters)?).collect();
    if !parameters.contains_key("full") {
        return Ok(Json(columns(segments)));
    }
    let mut chunks: Vec<_> =
        segments.chunk_by(|a, b| a.0 == b.0).map(|chunk| (chunk[0].0, columns(chunk.to_vec()))).collect();
    chunks.dedup_by(|next, kept| {
        (next.0.start == kept.0.end && next.1 == kept.1).then(|| kept.0.end = next.0.end).is_some()
    });
    Ok(Json(chunks.into_iter().map(|(interval, columns)| (interval.to_string(), columns)).collect()))
}

async fn candidates(
    app: Shared,
    Path(name): Path<String>,
    parameters: Parameters,
    headers: HeaderMap,
) -> ApiResult<Json<Value>> {
    let intervals =
        parameters.get("intervals").ok_or_else(|| Error::invalid("give [?intervals=], with commas between them"))?;
    let intervals = intervals.split(',').map(|text| Interval::parse(text.trim(), &Zone::UTC)).collect::<Result<_>>()?;
    Ok(located(&app.store.timeline(&name), intervals, &headers))
}

async fn candidates_of_query(app: Shared, headers: HeaderMap, body: Body) -> ApiResult<Json<Value>> {
    let query = json::parse(&read_body(body, MAX_QUERY_BYTES).await?)?;
    let (source, intervals) = (Node::root(&query).require("dataSource")?, Node::root(&query).require("intervals")?);
    let name = source.str().or_else(|_| source.required_str("name"))?;
    Ok(located(&app.store.timeline(name), ogham_native::intervals(&intervals)?, &headers))
}

fn located(timeline: &Timeline, intervals: Vec<Interval>, headers: &HeaderMap) -> Json<Value> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let node = json!({"name": host, "host": host, "hostAndTlsPort": null, "maxSize": 0, "type": "historical", "tier": "_default_tier", "priority": 0});
    let segments = Interval::condense(intervals).into_iter().flat_map(|interval| overlapping(timeline, interval));
    let entry = |(interval, segment): (Interval, &SegmentDescription)| {
        json!({
            "interval": interval.to_string(), "version": iso_text(segment.version_ms), "partitionNumber": segment.partition,
            "size": segment.size_bytes, "locations": [node],
        })
    };
    Json(segments.map(entry).collect())
}
