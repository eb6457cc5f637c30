//! Sending files to the server, and asking what it makes of them.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::{delete, post};
use axum::{Json, Router};
use futures::StreamExt;
use ogham_ingest::Reading;
use ogham_input::Input;
use ogham_types::json::{self, Node};
use ogham_types::{Error, Result};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::error::{ApiError, ApiResult, read_body};
use crate::tasks::MAX_SPEC_BYTES;
use crate::{App, Shared, blocking};

const MAX_UPLOAD_BYTES: usize = 64 << 30;
static PREVIEWS: Semaphore = Semaphore::const_new(4);

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/druid/indexer/v1/sampler", post(|app, body| preview(app, body, Reading::sample)))
        .route("/v1/detect", post(|app, body| preview(app, body, Reading::detect)))
        .route("/v1/uploads", post(upload))
        .route("/v1/uploads/{id}", delete(forget))
}

async fn preview(app: Shared, body: Body, answer: fn(&Reading, &Node) -> Result<Value>) -> ApiResult<Json<Value>> {
    let (request, turn) = (json::parse(&read_body(body, MAX_SPEC_BYTES).await?)?, PREVIEWS.acquire().await);
    Ok(Json(blocking(move || answer(&app.tasks.reading(), &Node::root(&request)).inspect(|_| drop(turn))).await?))
}

async fn upload(app: Shared, Query(parameters): Query<HashMap<String, String>>, body: Body) -> ApiResult<Json<Value>> {
    let failed = |error| Error::storage("keep an upload", error);
    let mut file = tempfile::tempfile_in(app.store.scratch_folder()).map_err(failed)?;
    let (mut chunks, mut size_bytes) = (body.into_data_stream(), 0);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| Error::invalid(format!("the upload was cut short: {error}")))?;
        size_bytes += chunk.len();
        if size_bytes > MAX_UPLOAD_BYTES {
            return Err(Error::limit(format!(
                "an upload may have at most {} GiB; compress the file, or split it",
                MAX_UPLOAD_BYTES >> 30
            ))
            .into());
        }
        tokio::task::block_in_place(|| file.write_all(&chunk)).map_err(failed)?;
    }
    let (id, name) =
        (uuid::Uuid::new_v4().simple().to_string(), parameters.get("name").map_or("upload", String::as_str));
    app.tasks.reading().access.uploads.add(id.clone(), Input::in_scratch_file(name, file))?;
    Ok(Json(json!({"id": id})))
}

async fn forget(app: Shared, Path(id): Path<String>) -> ApiResult<StatusCode> {
    if app.tasks.reading().access.uploads.remove(&id) {
        Ok(StatusCode::OK)
    } else {
        Err(ApiError::not_found("upload", &id))
    }
}
