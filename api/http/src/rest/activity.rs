//! What has happened, and what is happening. A caller who is not an admin sees only their own.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures::{StreamExt, stream};
use mcplane_gateway::audit::confine;
use mcplane_gateway::problem::Problem;
use mcplane_gateway::records::{AuditEntry, AuditFilter};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::broadcast::error::RecvError;

use super::Shared;
use super::page::{Page, Paging};
use super::streamed::{Events, Lines};
use crate::server::extract::Query;
use crate::server::{ApiResult, Bearer, event_stream};

const PAGE_ENTRIES: u32 = 100;
const EXPORT_STEP: u32 = 1000;

#[derive(Deserialize, JsonSchema)]
pub struct Direction {
    /// Lists the entries after the one with this id, oldest first. Without it, the newest come first.
    after: Option<i64>,
}

fn line(entry: &AuditEntry) -> String {
    serde_json::to_string(entry).expect("an entry has only string keys")
}

pub async fn audit(
    State(gateway): Shared,
    auth: Bearer,
    Query(filter): Query<AuditFilter>,
    Query(paging): Query<Paging>,
    Query(Direction { after }): Query<Direction>,
) -> ApiResult<Json<Page<AuditEntry>>> {
    let (filter, limit) = (confine(filter, &auth.caller)?, paging.limit(PAGE_ENTRIES)?);
    let from = paging.position()?.or(after).unwrap_or(i64::MAX);
    gateway.audit.flush().await;
    let mut items = gateway.store.audit(&filter, from, after.is_some(), limit + 1).await?;
    let has_more = items.len() > limit as usize;
    items.truncate(limit as usize);
    let next_cursor = items.last().and_then(|last| last.id).filter(|_| has_more).map(|id| id.to_string());
    Ok(Json(Page { items, total: None, next_cursor }))
}

pub async fn export(
    State(gateway): Shared,
    auth: Bearer,
    Query(filter): Query<AuditFilter>,
    Query(Direction { after }): Query<Direction>,
) -> ApiResult<Lines> {
    let mut filter = confine(filter, &auth.caller)?;
    // Else a busy instance's export would never end.
    filter.until.get_or_insert_with(jiff::Timestamp::now);
    gateway.audit.flush().await;
    let lines = stream::try_unfold((gateway, filter, after.unwrap_or(0)), async |(gateway, filter, from)| {
        let entries = gateway.store.audit(&filter, from, true, EXPORT_STEP).await?;
        let lines: String = entries.iter().map(|entry| line(entry) + "\n").collect();
        Ok::<_, Problem>(entries.last().and_then(|last| last.id).map(|last| (lines, (gateway, filter, last))))
    });
    Ok(Lines(Response::new(Body::from_stream(lines))))
}

pub async fn events(State(gateway): Shared, auth: Bearer) -> ApiResult<Events> {
    let (stopping, entries) = (gateway.stopping.clone(), gateway.audit.listen());
    let events = stream::unfold((gateway, auth, entries), async |(gateway, auth, mut entries)| {
        let event = loop {
            match entries.recv().await {
                Ok(entry) if gateway.may_see(&*auth.renew(&gateway).await.ok()?, &entry) => {
                    break (entry.event.into(), line(&entry));
                }
                Ok(_) => {}
                Err(RecvError::Lagged(_)) => break ("gap", json!({"event": "gap"}).to_string()),
                Err(RecvError::Closed) => return None,
            }
        };
        Some((event, (gateway, auth, entries)))
    });
    Ok(Events(event_stream(events.take_until(stopping.cancelled_owned()))))
}
