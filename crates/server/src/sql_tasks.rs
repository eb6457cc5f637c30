//! `INSERT` and `REPLACE`, which run as tasks.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use ogham_ingest::{Externals, RunQuery, View};
use ogham_input::secrets::masked;
use ogham_plan::{Insert, QueryContext, Session};
use ogham_sql::SqlRequest;
use ogham_types::json::Node;
use ogham_types::{Cancel, Column, Error, Result};
use serde_json::{Value, json};

use crate::error::ApiResult;
use crate::query::sql_request;
use crate::{App, Shared};

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/druid/v2/sql/task", post(submit))
        .route("/druid/v2/sql/task/enabled", get(async || Json(json!({"enabled": true}))))
}

/// Plans the statement, and hands it to `then` with the session that can run it.
fn with_plan<T>(
    app: &App,
    request: &Value,
    view: View,
    then: impl FnOnce(Insert, &dyn Session) -> Result<T>,
) -> Result<T> {
    let request = Node::root(request);
    let context = QueryContext::from_json(&request.section("context")?, app.store.lookups())?;
    let session = app.engine.session(&context, view.timelines, view.externals, view.cancel, Box::new(|_| Ok(())));
    then(SqlRequest::from_json(&request, &context)?.insert(&session, &context)?, &session)
}

fn stored_columns(insert: &Insert) -> Vec<Column> {
    insert.relation.columns().into_iter().map(|column| Column::new(column.name, column.ty.single())).collect()
}

async fn submit(app: Shared, headers: HeaderMap, body: Body) -> ApiResult<(StatusCode, Json<Value>)> {
    let mut request = sql_request(&headers, body).await?;
    app.queries.complete_context(&mut request, true)?;
    Ok((StatusCode::ACCEPTED, Json(json!({"taskId": start(app.0, request).await?, "state": "RUNNING"}))))
}

/// Returns the task's id.
pub(crate) async fn start(app: Arc<App>, mut request: Value) -> Result<String> {
    // Each time that it is planned, it is as of now.
    if request["context"]["sqlCurrentTimestamp"].is_null() {
        request["context"]["sqlCurrentTimestamp"] = ogham_types::time::iso_text(ogham_types::time::now_ms()).into();
    }
    let request = Arc::new(request);
    let (own_request, own_app) = (request.clone(), app.clone());
    let insert = crate::blocking(move || {
        let reading = own_app.tasks.reading();
        let (timelines, externals) =
            (reading.timelines.clone(), Externals::new(reading, &Node::root(&own_request).section("context")?)?);
        with_plan(&own_app, &own_request, View { timelines, externals, cancel: Cancel::default() }, |insert, _| {
            Ok(insert)
        })
    })
    .await?;

    let (columns, own_request, own_app) = (stored_columns(&insert), request.clone(), app.clone());
    let run: Arc<RunQuery> = Arc::new(move |view, send| {
        with_plan(&own_app, &own_request, view, |insert, session| {
            if stored_columns(&insert) != columns {
                return Err(Error::invalid(
                    "the columns of a table that the query reads changed while it waited; submit it again",
                ));
            }
            session.run(&insert.relation.plan)?.try_for_each(|batch| send(batch?))
        })
    });
    let text = ogham_sql::masked(Node::root(&request).required_str("query")?, masked);
    let payload = json!({"type": "query_controller", "dataSource": insert.datasource, "sqlQuery": text, "sqlQueryContext": masked(&request["context"])});
    Ok(app.tasks.submit_insert(&insert, &Node::root(&request).section("context")?, run, payload).await?.id)
}
