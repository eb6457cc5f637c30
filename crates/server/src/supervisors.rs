//! The supervisor API.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, RawQuery};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use ogham_ingest::{Change, Supervisor};
use ogham_types::time::iso_text;
use ogham_types::{Error, ErrorKind, json, quoted};
use serde_json::{Value, json};

use crate::coordinator::has_parameter;
use crate::error::{ApiError, ApiResult, read_body};
use crate::tasks::with_warnings;
use crate::{App, Shared};

const MAX_SPEC_BYTES: usize = 16 << 20;

pub(crate) fn routes() -> Router<Arc<App>> {
    let view = |show: fn(&Supervisor) -> Value| {
        get(async move |app: Shared, Path(id): Path<String>| ApiResult::Ok(Json(show(&*app.realtime.supervisor(&id)?))))
    };
    let of_one = |change: Change| post(move |app, id| change_one(app, id, change));
    let of_all = |change: Change| post(move |app| change_all(app, change));
    let routes = Router::new()
        .route("/", get(list).post(submit))
        .route("/history", get(async |app: Shared| histories(&app).await.map(Json)))
        .route("/suspendAll", of_all(Change::Suspend))
        .route("/resumeAll", of_all(Change::Resume))
        .route("/terminateAll", of_all(Change::Terminate))
        .route("/{id}", view(Supervisor::shown_spec))
        .route("/{id}/status", view(Supervisor::status))
        .route("/{id}/stats", view(Supervisor::stats))
        .route("/{id}/health", get(health))
        .route("/{id}/history", get(history))
        .route("/{id}/suspend", of_one(Change::Suspend))
        .route("/{id}/resume", of_one(Change::Resume))
        .route("/{id}/reset", of_one(Change::Reset))
        .route("/{id}/resetOffsets", post(reset_offsets))
        .route("/{id}/terminate", of_one(Change::Terminate))
        .route("/{id}/shutdown", of_one(Change::Terminate));
    Router::new().nest("/druid/indexer/v1/supervisor", routes)
}

async fn submit(app: Shared, body: Body) -> ApiResult<Json<Value>> {
    let submitted = app.realtime.submit_supervisor(json::parse(&read_body(body, MAX_SPEC_BYTES).await?)?).await?;
    Ok(Json(with_warnings(json!({"id": submitted.id}), submitted.warnings)))
}

async fn list(app: Shared, RawQuery(query): RawQuery) -> Json<Value> {
    let asks = |key| has_parameter(query.as_deref(), key);
    let entry = |supervisor: &Arc<Supervisor>| match (asks("full") || asks("system"), asks("state")) {
        (true, _) => supervisor.summary_with_spec(),
        (_, true) => supervisor.summary(),
        _ => supervisor.id().into(),
    };
    Json(app.realtime.supervisors().iter().map(entry).collect())
}

async fn health(app: Shared, Path(id): Path<String>) -> ApiResult<(StatusCode, Json<Value>)> {
    let (.., is_healthy) = app.realtime.supervisor(&id)?.state();
    Ok((
        if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE },
        Json(json!({"healthy": is_healthy})),
    ))
}

async fn histories(app: &App) -> ApiResult<BTreeMap<String, Vec<Value>>> {
    let mut histories: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, time_ms, spec) in app.store.catalog().supervisor_history().await? {
        histories.entry(id).or_default().push(json!({"spec": spec, "version": iso_text(time_ms)}));
    }
    Ok(histories)
}

async fn history(
    app: Shared,
    Path(id): Path<String>,
    Query(parameters): Query<HashMap<String, String>>,
) -> ApiResult<Json<Vec<Value>>> {
    let mut history = histories(&app).await?.remove(&id).ok_or_else(|| ApiError::not_found("supervisor", &id))?;
    if let Some(count) = parameters.get("count") {
        let refusal = |_| Error::invalid(format!("the count {} must be a whole number above 0", quoted(count)));
        history.truncate(count.parse::<NonZeroUsize>().map_err(refusal)?.get());
    }
    Ok(Json(history))
}

/// Whether suspending or resuming would change nothing. A supervisor that has stopped itself can be resumed.
fn is_so_already(supervisor: &Supervisor, change: &Change) -> bool {
    match (change, supervisor.state()) {
        (Change::Suspend, (state, ..)) => state == "SUSPENDED",
        (Change::Resume, (state, _, is_healthy)) => is_healthy && state != "SUSPENDED",
        _ => false,
    }
}

async fn change_one(app: Shared, Path(id): Path<String>, change: Change) -> ApiResult<Json<Value>> {
    let (supervisor, shows_spec) = (app.realtime.supervisor(&id)?, matches!(change, Change::Suspend | Change::Resume));
    if is_so_already(&supervisor, &change) {
        return Err(Error::invalid(format!(
            "supervisor {} is already {}",
            quoted(&id),
            supervisor.state().0.to_lowercase()
        ))
        .into());
    }
    app.realtime.change_supervisor(&id, change).await?;
    Ok(Json(if shows_spec { app.realtime.supervisor(&id)?.shown_spec() } else { json!({"id": id}) }))
}

async fn reset_offsets(app: Shared, id: Path<String>, body: Body) -> ApiResult<Json<Value>> {
    change_one(app, id, Change::ResetOffsets(json::parse(&read_body(body, MAX_SPEC_BYTES).await?)?)).await
}

async fn change_all(app: Shared, change: Change) -> ApiResult<Json<Value>> {
    for supervisor in app.realtime.supervisors().iter().filter(|supervisor| !is_so_already(supervisor, &change)) {
        match app.realtime.change_supervisor(supervisor.id(), change.clone()).await {
            Err(error) if error.kind == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    Ok(Json(json!({"status": "success"})))
}
