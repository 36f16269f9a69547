//! What has happened, and what is happening. A caller who is neither an auditor nor an admin sees only their own.

use axum::Json;
use axum::body::Body;
use axum::response::Response;
use futures::{StreamExt, TryStreamExt};
use mcplane_decision::audit::{AuditEntry, AuditFilter};
use mcplane_decision::summary::{Summary, SummaryQuery};
use mcplane_decision::verification::Verification;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::page::{MAX_ITEMS, Page, PageResult, Paging, checked_limit};
use super::replies::{Events, Lines};
use mcplane_http::server::{ApiResult, Bearer, Query, event_stream};

const PAGE_ENTRIES: u32 = 100;
const SUMMARY_GROUPS: u32 = 50;

#[derive(Deserialize, JsonSchema)]
pub struct Direction {
    /// Lists the entries after the one with this id, oldest first. Without it, the newest come first.
    after: Option<i64>,
}

fn line(entry: &AuditEntry) -> String {
    serde_json::to_string(entry).expect("an entry has only string keys")
}

pub async fn audit(
    Bearer(gateway, auth): Bearer,
    Query(filter): Query<AuditFilter>,
    Query(paging): Query<Paging>,
    Query(Direction { after }): Query<Direction>,
) -> PageResult<AuditEntry> {
    let limit = paging.limit(PAGE_ENTRIES)?;
    let from = paging.position()?.or(after).unwrap_or(i64::MAX);
    let mut items = gateway.activity.read(&auth.caller, filter, from, after.is_some(), limit + 1).await?;
    let has_more = items.len() > limit as usize;
    items.truncate(limit as usize);
    let last_id = items.last().and_then(|last| last.id);
    let next_cursor = if has_more { last_id.map(|id| id.to_string()) } else { None };
    Ok(Json(Page { items, total: None, next_cursor }))
}

#[derive(Deserialize, JsonSchema)]
pub struct Length {
    /// The most groups in each list. Servers are always listed in full.
    #[schemars(range(min = 1, max = MAX_ITEMS))]
    limit: Option<u32>,
}

pub async fn summary(
    Bearer(gateway, auth): Bearer,
    Query(query): Query<SummaryQuery>,
    Query(Length { limit }): Query<Length>,
) -> ApiResult<Json<Summary>> {
    let limit = checked_limit(limit.unwrap_or(SUMMARY_GROUPS))?;
    Ok(Json(gateway.activity.summary(&auth.caller, query, limit as usize).await?))
}

pub async fn export(
    Bearer(gateway, auth): Bearer,
    Query(filter): Query<AuditFilter>,
    Query(Direction { after }): Query<Direction>,
) -> ApiResult<Lines> {
    let batches = gateway.activity.export(&auth.caller, filter, after.unwrap_or(0)).await?;
    let lines = batches.map_ok(|entries| entries.iter().map(|entry| line(entry) + "\n").collect::<String>());
    Ok(Lines(Response::new(Body::from_stream(lines))))
}

#[derive(Deserialize, JsonSchema)]
pub struct Earlier {
    /// The `checkpoint` of an earlier verification. The trail must still hold what it held then.
    checkpoint: Option<String>,
}

pub async fn verify(Bearer(gateway, auth): Bearer, Query(earlier): Query<Earlier>) -> ApiResult<Json<Verification>> {
    Ok(Json(gateway.activity.verify(&auth.caller, earlier.checkpoint.as_deref()).await?))
}

pub async fn events(Bearer(gateway, auth): Bearer) -> ApiResult<Events> {
    let ended = gateway.identity.clone().ended(auth.clone());
    let events = gateway.activity.clone().events(auth)?.take_until(ended).map(|entry| match entry {
        Some(entry) => (entry.event.into(), line(&entry)),
        None => ("gap", json!({"event": "gap"}).to_string()),
    });
    Ok(Events(event_stream(events)))
}
