//! The coordinator's routes. A committed segment is served at once, so nothing is ever loading.

use std::sync::Arc;

use axum::extract::{Path, RawQuery};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get};
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::error::{ApiError, ApiResult};
use crate::{App, Shared};

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/druid/coordinator/v1/datasources", get(list))
        .route(
            "/druid/coordinator/v1/loadstatus",
            get(async |app: Shared, RawQuery(query): RawQuery| load_status(datasources(&app), query)),
        )
        .route("/druid/coordinator/v1/datasources/{name}/loadstatus", get(load_status_of_one))
        .route("/druid/coordinator/v1/datasources/{name}", delete(drop_datasource))
        .route("/druid/indexer/v1/datasources/{name}", delete(drop_datasource))
}

/// Whether a URL's query has this key, with any value.
pub(crate) fn has_parameter(query: Option<&str>, key: &str) -> bool {
    query.is_some_and(|query| query.split('&').any(|pair| pair.split('=').next() == Some(key)))
}

pub(crate) fn datasources(app: &App) -> Vec<String> {
    app.store
        .timelines()
        .values()
        .filter(|timeline| !timeline.segments.is_empty())
        .map(|timeline| timeline.datasource.clone())
        .collect()
}

fn refuse_parameters(query: Option<&str>, keys: &[&str]) -> ApiResult<()> {
    let given = keys.iter().find(|key| has_parameter(query, key));
    given.map_or(Ok(()), |key| Err(ApiError(ogham_types::Error::unsupported(format_args!("[?{key}] on this route")))))
}

async fn list(app: Shared, RawQuery(query): RawQuery) -> ApiResult<Json<Vec<String>>> {
    refuse_parameters(query.as_deref(), &["simple", "full"])?;
    Ok(Json(datasources(&app)))
}

/// The share that is loaded, or with `simple` or `full`, how many segments are not.
fn load_status(names: Vec<String>, query: Option<String>) -> Json<Value> {
    let each = |value: Value| names.iter().map(|name| (name.clone(), value.clone())).collect::<Value>();
    Json(match (has_parameter(query.as_deref(), "simple"), has_parameter(query.as_deref(), "full")) {
        (true, _) => each(json!(0)),
        (_, true) => json!({"_default_tier": each(json!(0))}),
        _ => each(json!(100.0)),
    })
}

async fn load_status_of_one(app: Shared, Path(name): Path<String>, RawQuery(query): RawQuery) -> Response {
    if app.store.timeline(&name).segments.is_empty() {
        StatusCode::NO_CONTENT.into_response()
    } else {
        load_status(vec![name], query).into_response()
    }
}

async fn drop_datasource(app: Shared, Path(name): Path<String>, RawQuery(query): RawQuery) -> ApiResult<Json<Value>> {
    // With these, Druid erases the unused segments of an interval, and leaves the datasource.
    refuse_parameters(query.as_deref(), &["kill", "interval"])?;
    Ok(Json(json!({"numChangedSegments": app.store.drop_datasource(&name).await?})))
}
