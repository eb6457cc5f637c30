//! The task API.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::routing::{get, post};
use axum::{Json, Router};
use ogham_catalog::{Task, TaskDetails, TaskState};
use ogham_types::time::iso_text;
use ogham_types::{Error, json};
use serde_json::{Value, json};

use crate::error::{ApiError, ApiResult, read_body};
use crate::{App, Shared};

/// Inline data travel in the spec.
const MAX_SPEC_BYTES: usize = 64 << 20;

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/druid/indexer/v1/task", post(submit))
        .route("/druid/indexer/v1/tasks", get(list))
        .route("/druid/indexer/v1/task/{id}", get(payload))
        .route("/druid/indexer/v1/task/{id}/status", get(status))
        .route("/druid/indexer/v1/task/{id}/reports", get(reports))
        .route("/druid/indexer/v1/task/{id}/log", get(log))
        .route("/druid/indexer/v1/task/{id}/shutdown", post(shut_down))
}

async fn submit(app: Shared, body: Body) -> ApiResult<Json<Value>> {
    let submitted = app.tasks.submit(json::parse(&read_body(body, MAX_SPEC_BYTES).await?)?).await?;
    Ok(Json(with_warnings(json!({"task": submitted.id}), submitted.warnings)))
}

pub(crate) fn with_warnings(mut reply: Value, warnings: Vec<String>) -> Value {
    if !warnings.is_empty() {
        reply["warnings"] = warnings.into();
    }
    reply
}

fn describe(task: &Task) -> Value {
    json!({
        "id": task.id,
        "groupId": task.id,
        "type": task.kind,
        "createdTime": iso_text(task.created_ms),
        "queueInsertionTime": iso_text(task.created_ms),
        "statusCode": task.state.name(),
        "status": task.state.name(),
        "runnerStatusCode": if task.state == TaskState::Running { "RUNNING" } else { "NONE" },
        "duration": task.duration_ms.unwrap_or(-1),
        "location": {"host": null, "port": -1, "tlsPort": -1},
        "dataSource": task.datasource,
        "errorMsg": task.error,
    })
}

async fn list(app: Shared, Query(filters): Query<HashMap<String, String>>) -> ApiResult<Json<Value>> {
    if let Some(key) = ["createdTimeInterval", "max"].into_iter().find(|key| filters.contains_key(*key)) {
        return Err(Error::unsupported(format_args!("[?{key}] on this route")).into());
    }
    let is_wanted = |task: &&Task| {
        let state = if task.state == TaskState::Running { "running" } else { "complete" };
        let values = [("datasource", task.datasource.as_str()), ("type", &task.kind), ("state", state)];
        values.into_iter().all(|(key, value)| filters.get(key).is_none_or(|wanted| wanted == value))
    };
    Ok(Json(app.tasks.list().await?.iter().filter(is_wanted).map(describe).collect()))
}

async fn status(app: Shared, Path(id): Path<String>) -> ApiResult<Json<Value>> {
    let task = app.tasks.status(&id).await?.ok_or_else(|| ApiError::not_found("task", &id))?;
    Ok(Json(json!({"task": id, "status": describe(&task)})))
}

async fn details(app: &App, id: &str) -> ApiResult<TaskDetails> {
    app.tasks.details(id).await?.ok_or_else(|| ApiError::not_found("task", id))
}

async fn payload(app: Shared, Path(id): Path<String>) -> ApiResult<Json<Value>> {
    Ok(Json(json!({"task": id, "payload": details(&app, &id).await?.spec})))
}

async fn reports(app: Shared, Path(id): Path<String>) -> ApiResult<Json<Value>> {
    details(&app, &id).await?.report.map(Json).ok_or_else(|| ApiError::not_found("the report of task", &id))
}

async fn log(app: Shared, Path(id): Path<String>) -> ApiResult<String> {
    details(&app, &id).await?.log.ok_or_else(|| ApiError::not_found("the log of task", &id))
}

async fn shut_down(app: Shared, Path(id): Path<String>) -> ApiResult<Json<Value>> {
    details(&app, &id).await?;
    app.tasks.shut_down(Some(&id));
    Ok(Json(json!({"task": id})))
}
