//! Statements that run while their client is away. A query's rows wait on disk; an `INSERT` or `REPLACE` is a task.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use ogham_catalog::{Task, TaskState};
use ogham_engine::{QuerySession, SavedRows};
use ogham_plan::{Output, QueryContext, Session};
use ogham_sql::{ResultFormat, SqlRequest};
use ogham_types::json::{self, Node};
use ogham_types::time::{iso_text, now_ms};
use ogham_types::{Cancel, Column, Error, ErrorKind, Result, quoted};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::error::{ApiError, ApiResult};
use crate::query::{execute, sql_request};
use crate::{App, Shared};

const LIFETIME: Duration = Duration::from_secs(3600);
const MAX_STATEMENTS: usize = 1000;
const DEFAULT_PAGE_ROWS: usize = 100_000;
const SAMPLE_ROWS: usize = 100;

pub(crate) type Statements = Mutex<HashMap<String, Arc<Statement>>>;

pub(crate) struct Statement {
    id: String,
    created_ms: i64,
    /// It also says how values are written.
    context: Value,
    cancel: Cancel,
    /// Set once it is planned.
    columns: OnceLock<Vec<Column>>,
    rows: OnceLock<SavedRows>,
    ended: OnceLock<Ending>,
    changed: Notify,
}

struct Ending {
    at_ms: i64,
    /// The first rows.
    sample: Result<Value>,
}

enum Found {
    Query(Arc<Statement>),
    Insert(Task),
}

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/druid/v2/sql/statements", post(submit))
        .route("/druid/v2/sql/statements/enabled", get(async || Json(json!({"enabled": true}))))
        .route("/druid/v2/sql/statements/{id}", get(status).delete(cancel))
        .route("/druid/v2/sql/statements/{id}/results", get(results))
}

async fn submit(app: Shared, headers: HeaderMap, body: Body) -> ApiResult<Json<Value>> {
    let mut request = sql_request(&headers, body).await?;
    app.queries.complete_context(&mut request, true)?;
    if request["context"]["timeout"].is_null() {
        request["context"]["timeout"] = 0.into();
    }
    let settings = Node::root(&request).section("context")?;
    if settings.optional("executionMode", Node::str)?.is_some_and(|mode| !mode.eq_ignore_ascii_case("async")) {
        return Err(settings
            .error("[executionMode] must be ASYNC; to wait for the rows, post to /druid/v2/sql")
            .into());
    }
    let page_rows = settings.optional("rowsPerPage", Node::positive)?.unwrap_or(DEFAULT_PAGE_ROWS);
    let (context, own_request) = (QueryContext::from_json(&settings, app.store.lookups())?, request.clone());
    if crate::blocking(move || SqlRequest::from_json(&Node::root(&own_request), &context)?.is_insert()).await? {
        let id = crate::sql_tasks::start(app.0.clone(), request).await?;
        return status(app, Path(id)).await;
    }

    let statement = Statement::register(&app, request["context"].clone())?;
    tokio::spawn(statement.clone().run(app.0, request, page_rows));
    statement.changed.notified().await;
    match (statement.columns.get(), statement.ended.get()) {
        (None, Some(Ending { sample: Err(error), .. })) => Err(error.clone().into()),
        _ => Ok(Json(statement.describe())),
    }
}

impl Statement {
    fn register(app: &App, context: Value) -> Result<Arc<Self>> {
        let mut all = app.statements.lock();
        if all.len() >= MAX_STATEMENTS {
            let message = format!("{MAX_STATEMENTS} statements are running or keep their results; try again later");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        let statement = Arc::new(Self {
            id: format!("query-{}", uuid::Uuid::new_v4()),
            created_ms: now_ms(),
            context,
            cancel: Cancel::default(),
            columns: OnceLock::new(),
            rows: OnceLock::new(),
            ended: OnceLock::new(),
            changed: Notify::new(),
        });
        all.insert(statement.id.clone(), statement.clone());
        Ok(statement)
    }

    async fn run(self: Arc<Self>, app: Arc<App>, request: Value, page_rows: usize) {
        let (this, id, folder) = (self.clone(), self.id.clone(), app.store.scratch_folder());
        let running = execute(app.clone(), request, &id, self.cancel.clone(), move |session, request, context, _| {
            let relation = SqlRequest::from_json(request, context)?.plan(session, context)?;
            // It is planned again if a file has more than its first rows showed.
            if *this.columns.get_or_init(|| relation.columns()) != relation.columns() {
                return Err(Error::invalid("a file's later rows have other columns or types; name them with EXTEND"));
            }
            this.changed.notify_one();
            drop(this.rows.set(SavedRows::save(session.run(&relation.plan)?, page_rows, &folder)?));
            Ok(())
        });
        let sample = async {
            running.await?;
            self.sample(&app).await
        };
        drop(self.ended.set(Ending { sample: sample.await, at_ms: now_ms() }));
        self.changed.notify_one();
        let is_known_to_client = self.columns.get().is_some();
        drop(self);
        if is_known_to_client {
            tokio::time::sleep(LIFETIME).await;
        }
        app.statements.lock().remove(&id);
    }

    async fn sample(self: &Arc<Self>, app: &Arc<App>) -> Result<Value> {
        let format = ResultFormat::from_json(&Node::root(&json!({"resultFormat": "array"})))?;
        let body = self.write(app, format, None, SAMPLE_ROWS).await?;
        json::parse(&axum::body::to_bytes(body, usize::MAX).await.map_err(|error| Error::internal(error.to_string()))?)
    }

    async fn write(
        self: &Arc<Self>,
        app: &Arc<App>,
        format: ResultFormat,
        page: Option<usize>,
        most_rows: usize,
    ) -> Result<Body> {
        let (this, mut request) = (self.clone(), json!({"context": self.context}));
        request["context"]["timeout"] = 0.into();
        let job = move |session: &QuerySession, _: &Node, context: &QueryContext, out: &mut Output| {
            let (columns, rows) = this.columns.get().zip(this.rows.get()).expect("it has succeeded");
            let count = rows.pages.len();
            let pages = match page {
                // Even a result with no rows has a first page.
                Some(page) if page >= count.max(1) => {
                    return Err(Error::invalid(format!("there is no page {page}; the last is {}", count.max(1) - 1)));
                }
                Some(page) => page..count.min(page + 1),
                None => 0..count,
            };
            let batches = rows.read(pages)?.scan(most_rows, |left, batch| {
                (*left > 0).then(|| {
                    batch.map(|batch| batch.slice(0..batch.rows.min(*left))).inspect(|batch| *left -= batch.rows)
                })
            });
            format.write(columns, Box::new(batches), session, context, out)
        };
        Ok(execute(app.clone(), request, &self.id, Cancel::default(), job).await?.into())
    }

    fn describe(&self) -> Value {
        let column =
            |Column { name, ty }: &Column| json!({"name": name, "type": ty.sql_name(), "nativeType": ty.native_name()});
        let ended = self.ended.get();
        let mut reply = summary(&self.id, self.created_ms, ended.map(|ended| ended.at_ms - self.created_ms));
        reply["schema"] = self.columns.get().into_iter().flatten().map(column).collect();
        match (ended.map(|ended| &ended.sample), self.rows.get()) {
            (Some(Err(error)), _) => reply = failed(reply, error.clone()),
            (Some(Ok(sample)), Some(SavedRows { pages, .. })) => {
                let listed = pages.iter().enumerate().map(
                    |(id, page)| json!({"id": id, "numRows": page.rows, "sizeInBytes": page.bytes.end - page.bytes.start}),
                );
                reply["result"] = json!({
                    "numTotalRows": pages.iter().map(|page| page.rows).sum::<usize>(),
                    "totalSizeInBytes": pages.last().map_or(0, |page| page.bytes.end),
                    "dataSource": "__query_select",
                    "sampleRecords": sample,
                    "pages": Value::from_iter(listed),
                });
            }
            _ => {}
        }
        reply
    }
}

/// It has a duration once it has ended.
fn summary(id: &str, created_ms: i64, duration_ms: Option<i64>) -> Value {
    let state = if duration_ms.is_some() { "SUCCESS" } else { "RUNNING" };
    json!({"queryId": id, "state": state, "createdAt": iso_text(created_ms), "durationMs": duration_ms.unwrap_or(-1)})
}

fn failed(mut summary: Value, error: Error) -> Value {
    (summary["state"], summary["errorDetails"]) = ("FAILED".into(), ApiError(error).status_and_body().1);
    summary
}

impl Found {
    async fn by_id(app: &App, id: &str) -> ApiResult<Self> {
        if let Some(statement) = app.statements.lock().get(id) {
            return Ok(Self::Query(statement.clone()));
        }
        let task = app.tasks.status(id).await?.filter(|task| task.kind == "query_controller");
        task.map(Self::Insert).ok_or_else(|| ApiError::not_found("query", id))
    }

    fn describe(&self) -> Value {
        let task = match self {
            Self::Query(statement) => return statement.describe(),
            Self::Insert(task) => task,
        };
        let duration_ms = (task.state != TaskState::Running).then(|| task.duration_ms.unwrap_or(-1));
        let mut reply = summary(&task.id, task.created_ms, duration_ms);
        match &task.error {
            Some(error) => reply = failed(reply, Error::invalid(error)),
            None if duration_ms.is_some() => reply["result"] = json!({"dataSource": task.datasource}),
            None => {}
        }
        reply
    }
}

async fn status(app: Shared, Path(id): Path<String>) -> ApiResult<Json<Value>> {
    Ok(Json(Found::by_id(&app, &id).await?.describe()))
}

async fn cancel(app: Shared, Path(id): Path<String>) -> ApiResult<StatusCode> {
    match Found::by_id(&app, &id).await? {
        Found::Query(statement) if statement.ended.get().is_none() => statement.cancel.cancel(),
        Found::Insert(task) if task.state == TaskState::Running => app.tasks.shut_down(Some(&id)),
        _ => return Ok(StatusCode::OK),
    }
    Ok(StatusCode::ACCEPTED)
}

async fn results(app: Shared, Path(id): Path<String>, Query(parameters): Query<HashMap<String, String>>) -> ApiResult {
    let parameters = json!(parameters);
    let parameters = Node::named(&parameters, "the query string".into());
    let (format, page) = (ResultFormat::from_json(&parameters)?, parameters.optional("page", Node::count)?);
    let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(format.content_type()))]);
    let attachment = parameters.optional("filename", |name| name.parsed(attachment))?;
    headers.extend(attachment.map(|value| (header::CONTENT_DISPOSITION, value)));

    let found = Found::by_id(&app, &id).await?;
    let status = found.describe();
    match (status["state"].as_str(), found) {
        (Some("RUNNING"), _) => {
            Err(Error::invalid(format!("query {} is still running; wait for it", quoted(&id))).into())
        }
        (Some("FAILED"), _) => {
            let cause = status["errorDetails"]["errorMessage"].as_str().unwrap_or_default();
            Err(Error::new(ErrorKind::NotFound, format!("query {} has failed: {cause}", quoted(&id))).into())
        }
        (_, Found::Query(statement)) => {
            Ok((headers, statement.write(&app, format, page, usize::MAX).await?).into_response())
        }
        (_, Found::Insert(_)) => Ok(().into_response()),
    }
}

fn attachment(name: &str) -> Result<HeaderValue> {
    let is_plain =
        (1..=255).contains(&name.chars().count()) && !name.contains(|letter| r#"/\:*?"<>|"#.contains(letter));
    HeaderValue::from_str(&format!("attachment; filename=\"{name}\"")).ok().filter(|_| is_plain).ok_or_else(|| {
        Error::invalid(format!(r#"{} must have 1 to 255 characters, and none of /\:*?"<>| or line ends"#, quoted(name)))
    })
}
