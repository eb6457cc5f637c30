//! Running a query on a thread of its own, and sending its result.
//!
//! A small result goes out whole, so its failure is a proper error reply. A large one is streamed, and a failure
//! then aborts the transfer, so that no client takes a part for the whole.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, RawQuery};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, post};
use futures::StreamExt;
use ogham_engine::{Admit, QuerySession};
use ogham_ingest::Externals;
use ogham_plan::{Output, QueryContext};
use ogham_sql::{ResultFormat, SqlRequest};
use ogham_types::json::{self, Node};
use ogham_types::{Cancel, Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde_json::{Map, Value as Json};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::coordinator::has_parameter;
use crate::error::{ApiError, ApiResult, read_body};
use crate::lanes::{Lanes, Turn};
use crate::query_threads::QueryThreads;
use crate::{App, Shared};

pub(crate) const MAX_QUERY_BYTES: usize = 16 << 20;
/// Running, waiting, or still sending.
const MAX_OPEN_QUERIES: usize = 400;
/// While memory is short, a query over more rows than this takes none until it has a place in the heavy lane.
const LIGHT_ROWS: usize = 250_000;
const STALLED_CLIENT: Duration = Duration::from_secs(60);

pub(crate) struct Queries {
    default_context: Map<String, Json>,
    lanes: Arc<Lanes>,
    threads: QueryThreads,
    /// By a number of ours, since clients choose ids and may repeat them.
    open: Mutex<HashMap<u64, (String, Cancel)>>,
    next_number: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    Native,
    Sql,
}

pub(crate) enum Written {
    Whole(Vec<u8>),
    Streamed(Body),
}

impl From<Written> for Body {
    fn from(written: Written) -> Self {
        match written {
            Written::Whole(bytes) => bytes.into(),
            Written::Streamed(body) => body,
        }
    }
}

enum Message {
    Part(Vec<u8>),
    Last(Vec<u8>),
    Failed(Error),
}

/// Stops the query when the reply is dropped, as it is when the client goes away.
struct Open {
    app: Arc<App>,
    number: u64,
}

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/druid/v2", post(native))
        .route("/druid/v2/sql", post(sql))
        .route("/druid/v2/{id}", delete(cancel))
        .route("/druid/v2/sql/{id}", delete(cancel))
}

impl Queries {
    pub fn new(default_context: Map<String, Json>, cores: usize) -> Result<Self> {
        QueryContext::from_json(&Node::root(&Json::Object(default_context.clone())), &Default::default())
            .map_err(|error| error.within("--query-context"))?;
        Ok(Self {
            default_context,
            lanes: Lanes::new(cores),
            threads: QueryThreads::default(),
            open: Mutex::default(),
            next_number: AtomicU64::new(0),
        })
    }

    /// Adds what `SET` statements and the server's defaults give.
    pub fn complete_context(&self, request: &mut Json, is_sql: bool) -> Result<()> {
        Node::root(request).object()?.section("context")?;
        if let (true, Some(text)) = (is_sql, request["query"].as_str()) {
            ogham_sql::settings(text)?.into_iter().for_each(|(key, value)| request["context"][key] = value);
        }
        for (key, value) in &self.default_context {
            if request["context"][key].is_null() {
                request["context"][key] = value.clone();
            }
        }
        Ok(())
    }
}

impl Open {
    fn new(app: &Arc<App>, id: &str, cancel: &Cancel) -> Result<Self> {
        let (number, mut open) = (app.queries.next_number.fetch_add(1, Ordering::Relaxed), app.queries.open.lock());
        if open.len() >= MAX_OPEN_QUERIES {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("{MAX_OPEN_QUERIES} queries are running or waiting; try again shortly"),
            ));
        }
        open.insert(number, (id.to_owned(), cancel.clone()));
        Ok(Self { app: app.clone(), number })
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Some((_, cancel)) = self.app.queries.open.lock().remove(&self.number) {
            cancel.cancel();
        }
    }
}

async fn cancel(app: Shared, Path(id): Path<String>) -> ApiResult<StatusCode> {
    let open = app.queries.open.lock();
    let cancelled = open.values().filter(|(known, _)| *known == id).map(|(_, cancel)| cancel.cancel()).count();
    if cancelled > 0 { Ok(StatusCode::ACCEPTED) } else { Err(ApiError::not_found("query", &id)) }
}

async fn native(app: Shared, RawQuery(query): RawQuery, body: Body) -> ApiResult {
    let request = json::parse(&read_body(body, MAX_QUERY_BYTES).await?)?;
    answer(app.0, Language::Native, request, has_parameter(query.as_deref(), "pretty")).await
}

async fn sql(app: Shared, headers: HeaderMap, body: Body) -> ApiResult {
    answer(app.0, Language::Sql, sql_request(&headers, body).await?, false).await
}

pub(crate) async fn sql_request(headers: &HeaderMap, body: Body) -> ApiResult<Json> {
    let body = read_body(body, MAX_QUERY_BYTES).await?;
    let is_text = headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
    Ok(match std::str::from_utf8(&body) {
        Ok(text) if is_text && !text.trim_start().starts_with('{') => serde_json::json!({"query": text}),
        _ => json::parse(&body)?,
    })
}

async fn answer(app: Arc<App>, language: Language, mut request: Json, is_pretty: bool) -> ApiResult {
    app.queries.complete_context(&mut request, language == Language::Sql)?;
    let (root, settings) = (Node::root(&request), Node::root(&request).section("context")?);
    let id = settings.get("sqlQueryId").filter(|_| language == Language::Sql).or(settings.get("queryId"));
    let id = id.map_or_else(|| uuid::Uuid::new_v4().to_string(), |id| json::text_of(id.json));
    let headers = reply_headers(&id, (language == Language::Sql).then(|| ResultFormat::from_json(&root)).transpose()?)?;
    let job = move |session: &QuerySession, request: &Node, context: &QueryContext, out: &mut Output| match language {
        Language::Native => ogham_native::run(request, &request.section("context")?, context, session, out),
        Language::Sql => SqlRequest::from_json(request, context)?.run(session, context, out),
    };
    let body = match execute(app, request, &id, Cancel::default(), job).await {
        Err(error) => return Ok((id_headers(headers), ApiError(error)).into_response()),
        Ok(Written::Whole(whole)) if is_pretty => Body::from(format!("{:#}\n", json::parse(&whole)?)),
        Ok(written) => written.into(),
    };
    Ok((headers, Response::new(body)).into_response())
}

/// Gives a job a thread, a turn and a session, under the request's context, which must be complete.
pub(crate) async fn execute(
    app: Arc<App>,
    request: Json,
    id: &str,
    mut cancel: Cancel,
    job: impl Fn(&QuerySession, &Node, &QueryContext, &mut Output) -> Result<()> + Send + 'static,
) -> Result<Written> {
    let settings = Node::root(&request).section("context")?;
    let context = QueryContext::from_json(&settings, app.store.lookups())?;
    if let Some(timeout) = context.timeout {
        cancel = cancel.with_timeout(Instant::now(), timeout);
    }
    let open = Open::new(&app, id, &cancel)?;
    let (sender, mut messages) = mpsc::channel(2);
    let priority = settings.optional("priority", Node::long)?.unwrap_or(0);
    let is_low = priority < 0 || settings.json["lane"] == "low";
    let reading = app.tasks.reading();
    let (timelines, externals) = (reading.timelines.clone(), Externals::new(reading, &settings)?);
    let (permit, owner) = (app.queries.lanes.enter(context.timeout).await, app.clone());
    owner.queries.threads.run(Box::new(move |offer_thread| {
        let turn = Turn::new(app.queries.lanes.clone(), permit, priority, cancel.clone());
        let admit = || -> Admit {
            let (turn, engine) = (turn.clone(), app.engine.clone());
            Box::new(move |work| {
                if is_low || work.rows > LIGHT_ROWS && engine.is_memory_short() { turn.become_heavy() } else { Ok(()) }
            })
        };
        let mut send = |part| {
            // From here on the client sets the pace, so the query no longer holds up others.
            turn.leave();
            let sent = Handle::current().block_on(sender.send_timeout(Message::Part(part), STALLED_CLIENT));
            sent.map_err(|_| Error::new(ErrorKind::Cancelled, "the client stopped reading"))
        };
        let paced = turn.clone();
        let (mut out, cancel) = (Output::new(&mut send), cancel.with_pace(move || paced.pace()));
        let outcome = loop {
            let session = app.engine.session(&context, timelines.clone(), externals.clone(), cancel.clone(), admit());
            match cancel.check().and_then(|()| job(&session, &Node::root(&request), &context, &mut out)) {
                Err(_) if externals.may_try_again() && out.start_again() => {}
                outcome => break outcome,
            }
        };
        turn.leave();
        // Sending a last part after others may wait for the client, and the next query must not.
        if !turn.has_given_way() && sender.capacity() > 0 {
            offer_thread();
        }
        drop(sender.blocking_send(outcome.map_or_else(Message::Failed, |()| Message::Last(out.bytes))));
    }))?;

    match messages.recv().await.unwrap_or_else(|| Message::Failed(ApiError::bug().0)) {
        Message::Failed(error) => Err(error),
        Message::Last(whole) => Ok(Written::Whole(whole)),
        Message::Part(first) => Ok(Written::Streamed(streamed(first, messages, open))),
    }
}

fn streamed(first: Vec<u8>, messages: mpsc::Receiver<Message>, open: Open) -> Body {
    let rest = futures::stream::unfold(Some((messages, open)), async |state| {
        let (mut messages, open) = state?;
        Some(match messages.recv().await.unwrap_or_else(|| Message::Failed(ApiError::bug().0)) {
            Message::Part(bytes) => (Ok(bytes), Some((messages, open))),
            Message::Last(bytes) => (Ok(bytes), None),
            Message::Failed(error) => {
                tracing::warn!(%error, "a query failed after its first rows were sent");
                (Err(error), None)
            }
        })
    });
    Body::from_stream(futures::stream::iter([Ok(first)]).chain(rest))
}

/// `format` is given for SQL.
fn reply_headers(id: &str, format: Option<ResultFormat>) -> Result<HeaderMap> {
    let unusable = |_| {
        Error::invalid(format!(
            "the query id {} cannot go in a header; leave out control characters",
            ogham_types::quoted(id)
        ))
    };
    let id = HeaderValue::from_str(id).map_err(unusable)?;
    let mut headers = HeaderMap::new();
    headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static(format.map_or("application/json", ResultFormat::content_type)),
    );
    headers.extend(format.map(|_| (HeaderName::from_static("x-druid-sql-query-id"), id.clone())));
    headers
        .extend(format.filter(|format| format.has_header).map(|_| (HEADER_INCLUDED, HeaderValue::from_static("yes"))));
    headers.insert("x-druid-query-id", id);
    Ok(headers)
}

const HEADER_INCLUDED: HeaderName = HeaderName::from_static("x-druid-sql-header-included");

fn id_headers(mut headers: HeaderMap) -> HeaderMap {
    headers.remove(header::CONTENT_TYPE);
    headers.remove(HEADER_INCLUDED);
    headers
}
