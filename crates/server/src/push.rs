//! `POST /v1/post/{datasource}`, in Tranquility's form: so errors are plain text.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures::TryStreamExt;
use ogham_ingest::{Push, Pushed};
use ogham_input::{Format, Input};
use ogham_types::{Budget, Claim, Error, ErrorKind, Result, quoted};
use serde_json::json;

use crate::error::ApiError;
use crate::tasks::with_warnings;
use crate::{App, Shared};

/// Also after unzipping.
const MAX_BODY_BYTES: usize = 64 << 20;
/// The memory that a byte of a body takes on its way into a segment.
const WORKING_RATIO: usize = 4;

pub(crate) fn routes() -> Router<Arc<App>> {
    Router::new().route("/v1/post/{datasource}", post(push))
}

async fn push(
    app: Shared,
    Path(datasource): Path<String>,
    Query(parameters): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    match receive(&app, datasource, &parameters, &headers, body).await {
        Ok(Pushed { received, sent, warnings }) => {
            Json(with_warnings(json!({"result": {"received": received, "sent": sent}}), warnings)).into_response()
        }
        Err(error) => {
            let text = format!("{error}\n");
            let mut response = ApiError(error).into_response().map(|_| Body::from(text));
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
            response
        }
    }
}

async fn receive(
    app: &App,
    datasource: String,
    parameters: &HashMap<String, String>,
    headers: &HeaderMap,
    body: Body,
) -> Result<Pushed> {
    let text = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let content_type = text("content-type").unwrap_or_default().to_lowercase();
    let format = match content_type.split(';').next().unwrap_or_default().trim() {
        kind if kind.contains("json") => Some(Format::Json),
        kind if kind.ends_with("csv") || kind == "text/tab-separated-values" => Some(Format::csv_with_header()),
        "" | "text/plain" | "application/x-www-form-urlencoded" | "application/octet-stream" | "application/gzip" => {
            None
        }
        other => {
            return Err(Error::invalid(format!(
                "the content type {} is not implemented; send application/json or text/csv",
                quoted(other)
            )));
        }
    };
    if let Some(encoding) = text("content-encoding")
        .filter(|encoding| !matches!(encoding.to_lowercase().as_str(), "gzip" | "x-gzip" | "identity"))
    {
        return Err(Error::invalid(format!("the content encoding {} is not implemented; use gzip", quoted(&encoding))));
    }

    let (budget, budget_bytes) = app.realtime.push_budget();
    let mut intake = Intake {
        budget: budget.clone(),
        max_bytes: MAX_BODY_BYTES.min(budget_bytes / WORKING_RATIO / 2),
        claims: Vec::new(),
        bytes: Vec::new(),
    };
    let (mut parts, mut refusal) = (body.into_data_stream(), None);
    let mut total = 0;
    while let Some(part) =
        parts.try_next().await.map_err(|error| Error::invalid(format!("the body is cut short: {error}")))?
    {
        total += part.len();
        // A refused body is still read, up to the limit, since a client that is cut off may never see the answer.
        if refusal.is_none()
            && let Err(error) = intake.add(&part)
        {
            (refusal, intake.claims, intake.bytes) = (Some(error), Vec::new(), Vec::new());
        }
        if total > 2 * MAX_BODY_BYTES {
            break;
        }
    }
    refusal.map_or(Ok(()), Err)?;
    if Input::is_packed(&intake.bytes) {
        intake = crate::blocking(|| intake.unzipped()).await?;
    }
    let parameter = |names: &[&str]| names.iter().find_map(|name| parameters.get(*name)).cloned();
    app.realtime
        .push(Push {
            datasource,
            body: intake.bytes.into(),
            claims: intake.claims,
            format,
            time_column: parameter(&["timeColumn", "timestampColumn"]),
            time_format: parameter(&["timeFormat", "timestampFormat"]),
            idempotency_key: text("idempotency-key"),
        })
        .await
}

/// A body that claims memory as it grows.
struct Intake {
    budget: Budget,
    max_bytes: usize,
    claims: Vec<Claim>,
    bytes: Vec<u8>,
}

impl Intake {
    fn add(&mut self, part: &[u8]) -> Result<()> {
        if self.bytes.len() + part.len() > self.max_bytes {
            return Err(Error::limit(format!(
                "the body is over {} KiB, zipped or not; push it in parts, as `ogham push` does",
                self.max_bytes >> 10
            )));
        }
        let busy = || Error::new(ErrorKind::Busy, "the memory for pushes is used up; try again shortly");
        self.claims.push(self.budget.claim(part.len() * WORKING_RATIO).ok_or_else(busy)?);
        self.bytes.extend_from_slice(part);
        Ok(())
    }

    fn unzipped(mut self) -> Result<Self> {
        let zipped = Input::in_memory("", std::mem::take(&mut self.bytes).into());
        let (mut decoder, mut part) = (zipped.decompressed()?, vec![0; 1 << 16]);
        loop {
            match decoder
                .read(&mut part)
                .map_err(|error| Error::invalid(format!("the body cannot be unzipped: {error}")))?
            {
                0 => return Ok(self),
                count => self.add(&part[..count])?,
            }
        }
    }
}
