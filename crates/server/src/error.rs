//! Errors in Druid's JSON shape, and reading a request's body within a limit.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use ogham_types::{Error, ErrorKind};
use serde_json::{Value, json};

pub(crate) struct ApiError(pub Error);

pub(crate) type ApiResult<T = Response> = Result<T, ApiError>;

impl ApiError {
    pub fn bug() -> Self {
        Self(Error::internal("the request met a bug in Ogham; the server's log has the details"))
    }

    pub fn not_found(what: &str, name: &str) -> Self {
        Self(Error::new(ErrorKind::NotFound, format!("{what} {} not found", ogham_types::quoted(name))))
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl ApiError {
    pub fn status_and_body(&self) -> (StatusCode, Value) {
        use ErrorKind::*;
        let Error { kind, ref message, ref place, .. } = self.0;
        // Druid keeps a phrase in `error` for its older failures, and clients decide by it whether to retry.
        let (status, category, persona, phrase) = match kind {
            Invalid => (400, "INVALID_INPUT", "USER", None),
            MalformedJson => (400, "INVALID_INPUT", "USER", Some("Json parse failed")),
            Limit | OutOfMemory => (400, "INVALID_INPUT", "USER", Some("Resource limit exceeded")),
            Unauthorized => (401, "UNAUTHORIZED", "USER", Some("Unauthorized request")),
            Forbidden => (403, "FORBIDDEN", "USER", None),
            NotFound => (404, "NOT_FOUND", "USER", None),
            Conflict => (409, "CONFLICT", "USER", None),
            Busy => (429, "CAPACITY_EXCEEDED", "OPERATOR", Some("Query capacity exceeded")),
            Timeout => (504, "TIMEOUT", "OPERATOR", Some("Query timeout")),
            Cancelled => (500, "CANCELED", "USER", Some("Query cancelled")),
            Storage => (500, "RUNTIME_FAILURE", "OPERATOR", None),
            Internal => (500, "DEFENSIVE", "DEVELOPER", None),
        };
        let code = match (phrase, kind) {
            (Some(_), _) => "legacyQueryException",
            (_, Invalid) => "invalidInput",
            (_, NotFound) => "notFound",
            _ => "general",
        };
        let context = place.as_ref().map_or(json!({}), |place| {
            let [line, column, end_line, end_column] =
                [place.line, place.column, place.end_line, place.end_column].map(|n| n.to_string());
            json!({"sourceType": "sql", "line": line, "column": column, "endLine": end_line, "endColumn": end_column})
        });
        let body = json!({
            "error": phrase.unwrap_or("druidException"),
            "errorCode": code,
            "persona": persona,
            "category": category,
            "errorMessage": message,
            "errorClass": null,
            "host": null,
            "context": context,
        });
        (StatusCode::from_u16(status).expect("these are statuses"), body)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        use ErrorKind::*;
        if matches!(self.0.kind, Storage | Internal) {
            tracing::error!(error = self.0.message, "request failed");
        }
        let (status, body) = self.status_and_body();
        let mut response = (status, Json(body)).into_response();
        let extra = match self.0.kind {
            Unauthorized => Some((header::WWW_AUTHENTICATE, "Basic realm=\"Ogham\", charset=\"UTF-8\"")),
            Busy => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(extra.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
        response
    }
}

pub(crate) async fn read_body(body: Body, limit_bytes: usize) -> Result<Bytes, Error> {
    axum::body::to_bytes(body, limit_bytes).await.map_err(|error| {
        Error::limit(format!(
            "the body is cut short, or over the limit of {} MiB for this route ({error})",
            limit_bytes >> 20
        ))
    })
}
