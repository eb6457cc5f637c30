//! The task API.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::routing::{get, post};
use axum::{Json, Router};
use ogham_catalog::{Task, TaskDetails, TaskState};
use ogham_ingest::Stage;
use ogham_types::json::Node;
use ogham_types::time::{Interval, Zone, iso_text};
use ogham_types::{Error, json};
use serde_json::{Value, json};

use crate::error::{ApiError, ApiResult, read_body};
use crate::{App, Shared};

/// Inline data travel in the spec.
pub(crate) const MAX_SPEC_BYTES: usize = 64 << 20;

const STATES: [&str; 4] = ["waiting", "pending", "running", "complete"];

type Filters = Query<HashMap<String, String>>;

pub(crate) fn routes() -> Router<Arc<App>> {
    let of_state = |state: &'static str| {
        get(move |app: Shared, Query(mut filters): Filters| {
            filters.insert("state".into(), state.into());
            list(app, Query(filters))
        })
    };
    let lists = STATES
        .into_iter()
        .fold(Router::new(), |router, state| router.route(&format!("/druid/indexer/v1/{state}Tasks"), of_state(state)));
    lists
        .route("/druid/indexer/v1/task", post(submit))
        .route("/druid/indexer/v1/tasks", get(list))
        .route("/druid/indexer/v1/taskStatus", post(statuses))
        .route("/druid/indexer/v1/datasources/{name}/shutdownAllTasks", post(shut_down_all))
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

fn state_of(app: &App, task: &Task) -> &'static str {
    match app.tasks.stage(&task.id) {
        _ if task.state != TaskState::Running => "complete",
        Some(Stage::Waiting) => "waiting",
        Some(Stage::Pending) => "pending",
        _ => "running",
    }
}

fn describe(app: &App, task: &Task) -> Value {
    json!({
        "id": task.id,
        "groupId": task.id,
        "type": task.kind,
        "createdTime": iso_text(task.created_ms),
        "queueInsertionTime": iso_text(task.created_ms),
        "statusCode": task.state.name(),
        "status": task.state.name(),
        "runnerStatusCode": state_of(app, task).replace("complete", "none").to_uppercase(),
        "duration": task.duration_ms.unwrap_or(-1),
        "location": {"host": null, "port": -1, "tlsPort": -1},
        "dataSource": task.datasource,
        "errorMsg": task.error,
    })
}

async fn list(app: Shared, Query(filters): Filters) -> ApiResult<Json<Value>> {
    let filters = json!(filters);
    let filters = Node::named(&filters, "the query string".into());
    let state = filters.optional("state", |state| state.choice("state", &STATES.map(|name| (name, name))))?;
    let created = filters.optional("createdTimeInterval", |text| {
        text.parsed(|text| Interval::parse(&text.replace('_', "/"), &Zone::UTC))
    })?;
    let (mut tasks, mut complete_left) =
        (app.tasks.list().await?, filters.optional("max", Node::count)?.unwrap_or(usize::MAX));
    tasks.sort_by_key(|task| std::cmp::Reverse(task.created_ms));
    tasks.retain(|task| {
        let is_named = [("datasource", &task.datasource), ("type", &task.kind)]
            .into_iter()
            .all(|(key, own)| filters.get(key).is_none_or(|wanted| wanted.json == own));
        let is_wanted = is_named && state.is_none_or(|state| state == state_of(&app, task));
        // As in Druid, only the complete tasks are limited.
        if !is_wanted || task.state == TaskState::Running {
            return is_wanted;
        }
        created.is_none_or(|created| created.contains(task.created_ms))
            && complete_left.checked_sub(1).inspect(|&left| complete_left = left).is_some()
    });
    Ok(Json(tasks.iter().map(|task| describe(&app, task)).collect()))
}

async fn statuses(app: Shared, body: Body) -> ApiResult<Json<Value>> {
    let (ids, mut found) = (json::parse(&read_body(body, 1 << 20).await?)?, json!({}));
    let ids = ids
        .as_array()
        .and_then(|ids| ids.iter().map(Value::as_str).collect::<Option<Vec<_>>>())
        .filter(|ids| !ids.is_empty());
    for id in ids.ok_or_else(|| Error::invalid("post a list of task ids"))? {
        if let Some(task) = app.tasks.status(id).await? {
            found[id] = describe(&app, &task);
        }
    }
    Ok(Json(found))
}

async fn shut_down_all(app: Shared, Path(name): Path<String>) -> ApiResult<Json<Value>> {
    let mut tasks = app.tasks.list().await?;
    tasks.retain(|task| task.datasource == name && task.state == TaskState::Running);
    tasks.iter().for_each(|task| app.tasks.shut_down(Some(&task.id)));
    if tasks.is_empty() {
        Err(ApiError::not_found("a running task of datasource", &name))
    } else {
        Ok(Json(json!({"dataSource": name})))
    }
}

async fn status(app: Shared, Path(id): Path<String>) -> ApiResult<Json<Value>> {
    let task = app.tasks.status(&id).await?.ok_or_else(|| ApiError::not_found("task", &id))?;
    Ok(Json(json!({"task": id, "status": describe(&app, &task)})))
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

/// A negative `offset` counts from the end.
async fn log(app: Shared, Path(id): Path<String>, Query(parameters): Filters) -> ApiResult<String> {
    let log = details(&app, &id).await?.log.ok_or_else(|| ApiError::not_found("the log of task", &id))?;
    let offset =
        Node::named(&json!(parameters), "the query string".into()).optional("offset", Node::long)?.unwrap_or(0);
    let start = usize::try_from(offset).unwrap_or_else(|_| log.len().saturating_sub(offset.unsigned_abs() as usize));
    Ok(log[log.floor_char_boundary(start)..].to_owned())
}

async fn shut_down(app: Shared, Path(id): Path<String>) -> ApiResult<Json<Value>> {
    details(&app, &id).await?;
    app.tasks.shut_down(Some(&id));
    Ok(Json(json!({"task": id})))
}
