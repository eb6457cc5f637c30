//! Whether the server is up, and what it is.

use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::{App, Shared};

/// The release of Druid whose behaviour Ogham matches. Clients compare this with the versions that they need.
const DRUID_VERSION: &str = "39.0.0";

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/status", get(status))
        .route("/status/health", get(Json(true)))
        .route("/druid/broker/v1/loadstatus", get(Json(json!({"inventoryInitialized": true}))))
}

async fn status(app: Shared) -> Json<Value> {
    let (limit, used) = (app.memory_bytes, app.engine.reserved_bytes());
    let memory = json!({"maxMemory": limit, "totalMemory": limit, "freeMemory": limit.saturating_sub(used), "usedMemory": used, "directMemory": 0});
    Json(json!({"version": DRUID_VERSION, "oghamVersion": env!("CARGO_PKG_VERSION"), "modules": [], "memory": memory}))
}
