//! The API of lookups: their specs, their state and their contents.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use ogham_lookups::{DEFAULT_TIER, Shown, not_found};
use ogham_types::json::{self, Node};
use ogham_types::{Error, LookupTable};
use serde_json::{Value, json};

use crate::error::{ApiError, ApiResult, read_body};
use crate::tasks::with_warnings;
use crate::{App, Shared};

const MAX_SPEC_BYTES: usize = 64 << 20;

type Parameters = Query<HashMap<String, String>>;
/// Nothing, a tier, or a tier and one more name.
type Place = Path<Vec<String>>;

pub(crate) fn routes() -> Router<Arc<App>> {
    let mut coordinator = Router::new();
    for place in ["", "/{tier}", "/{tier}/{name}"] {
        coordinator = coordinator
            .route(&format!("/config{place}"), get(specs).post(put).delete(delete))
            .route(&format!("/status{place}"), get(status))
            .route(&format!("/nodeStatus{place}"), get(node_status));
    }
    let contents = |show: fn(&LookupTable) -> Value| get(move |app, name| introspect(app, name, show));
    Router::new()
        .nest("/druid/coordinator/v1/lookups", coordinator)
        .route("/druid/listen/v1/lookups", get(async |app: Shared| Json(node_state(&app.lookups.all().await, true))))
        .route(
            "/druid/listen/v1/lookups/{name}",
            get(async |app: Shared, Path(name): Path<String>| {
                served(&app, &name).await.map(|lookup| Json(lookup.spec))
            }),
        )
        .route("/druid/v1/lookups/introspect/{name}", contents(|table| sorted(table).into_iter().collect()))
        .route("/druid/v1/lookups/introspect/{name}/keys", contents(|table| sorted(table).into_keys().collect()))
        .route("/druid/v1/lookups/introspect/{name}/values", contents(|table| sorted(table).into_values().collect()))
        .route("/druid/v1/lookups/introspect/{name}/version", get(version))
}

fn sorted(table: &LookupTable) -> BTreeMap<&str, &str> {
    table.iter().map(|(key, value)| (&**key, &**value)).collect()
}

async fn served(app: &App, name: &str) -> ApiResult<Shown> {
    let found = app.lookups.all().await.into_iter().find(|lookup| lookup.key.1 == name && lookup.status.is_some());
    found.ok_or_else(|| ApiError::not_found("lookup", name))
}

async fn introspect(app: Shared, Path(name): Path<String>, show: fn(&LookupTable) -> Value) -> ApiResult<Json<Value>> {
    served(&app, &name).await?;
    Ok(Json(show(&*app.store.lookups().get(&name)?)))
}

async fn version(app: Shared, Path(name): Path<String>) -> ApiResult<Json<Value>> {
    let loaded_ms = served(&app, &name).await?.status.and_then(|status| status.loaded_ms);
    Ok(Json(json!({"version": loaded_ms.map(|ms| ms.to_string())})))
}

/// Something of each lookup, by tier and then by name.
fn by_tier(lookups: &[Shown], show: impl Fn(&Shown) -> Value) -> Value {
    let tiers = lookups.chunk_by(|a, b| a.key.0 == b.key.0);
    tiers
        .map(|tier| (&tier[0].key.0, tier.iter().map(|lookup| (&lookup.key.1, show(lookup))).collect::<Value>()))
        .collect()
}

fn part_at(mut all: Value, place: &[String]) -> ApiResult<Value> {
    let found = place.iter().try_fold(&mut all, |json, key| json.get_mut(key));
    Ok(found.ok_or_else(|| not_found(&place[0], place.get(1).map(String::as_str)))?.take())
}

fn is_set(parameters: &Parameters, key: &str) -> Option<bool> {
    parameters.get(key).map(|value| value != "false")
}

async fn specs(app: Shared, Path(place): Place, parameters: Parameters) -> ApiResult<Json<Value>> {
    let mut all = by_tier(&app.lookups.all().await, |lookup| lookup.spec.clone());
    if place == ["all"] {
        return Ok(Json(all));
    }
    if is_set(&parameters, "discover") == Some(true) && all.get(DEFAULT_TIER).is_none() {
        all[DEFAULT_TIER] = json!({});
    }
    let (part, is_whole) = (part_at(all, &place)?, place.len() == 2 || is_set(&parameters, "detailed") == Some(true));
    Ok(Json(if is_whole { part } else { Node::root(&part).keys().collect() }))
}

async fn put(app: Shared, Path(place): Place, body: Body) -> ApiResult {
    let body = json::parse(&read_body(body, MAX_SPEC_BYTES).await?)?;
    let (root, mut lookups) = (Node::root(&body), Vec::new());
    match &place[..] {
        [tier, name] => lookups.push(((tier.clone(), name.clone()), root)),
        [_] => return Err(Error::invalid("post to the tier and a lookup's name, or post all tiers to /config").into()),
        _ => {
            for tier in root.object()?.keys() {
                let named = root.section(tier)?;
                for name in named.keys() {
                    lookups.push(((tier.to_owned(), name.to_owned()), named.require(name)?));
                }
            }
        }
    }
    Ok((StatusCode::ACCEPTED, Json(with_warnings(json!({}), app.lookups.put(lookups).await?))).into_response())
}

async fn delete(app: Shared, Path(place): Place) -> ApiResult<StatusCode> {
    let tier = place.first().ok_or_else(|| Error::invalid("name the tier, or the tier and the lookup, to delete"))?;
    app.lookups.delete(tier, place.get(1).map(String::as_str)).await?;
    Ok(StatusCode::ACCEPTED)
}

fn is_loaded(lookup: &Shown) -> bool {
    lookup.status.as_ref().is_none_or(|status| status.loaded_ms.is_some())
}

fn node_name(headers: &HeaderMap) -> &str {
    headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost")
}

async fn status(app: Shared, Path(place): Place, parameters: Parameters, headers: HeaderMap) -> ApiResult<Json<Value>> {
    let show = |lookup: &Shown| {
        let mut shown = json!({"loaded": is_loaded(lookup)});
        if is_set(&parameters, "detailed") == Some(true) && !is_loaded(lookup) {
            shown["pendingNodes"] = json!([node_name(&headers)]);
        }
        if let Some(error) = lookup.status.as_ref().and_then(|status| status.error.as_deref()) {
            shown["error"] = error.into();
        }
        shown
    };
    part_at(by_tier(&app.lookups.all().await, show), &place).map(Json)
}

fn node_state(lookups: &[Shown], is_detailed: bool) -> Value {
    let those = |are_loaded: bool| {
        let served = lookups.iter().filter(|lookup| lookup.status.is_some() && is_loaded(lookup) == are_loaded);
        served
            .map(|lookup| (&lookup.key.1, if is_detailed { &lookup.spec } else { &lookup.spec["version"] }.clone()))
            .collect::<Value>()
    };
    json!({"current": those(true), "toLoad": those(false), "toDrop": []})
}

async fn node_status(
    app: Shared,
    Path(place): Place,
    parameters: Parameters,
    headers: HeaderMap,
) -> ApiResult<Json<Value>> {
    let (lookups, is_detailed) = (app.lookups.all().await, is_set(&parameters, "detailed") != Some(false));
    let of_tier = |tier: &[Shown]| (tier[0].key.0.clone(), json!({node_name(&headers): node_state(tier, is_detailed)}));
    part_at(lookups.chunk_by(|a, b| a.key.0 == b.key.0).map(of_tier).collect(), &place).map(Json)
}
