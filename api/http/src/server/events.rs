//! Server-sent events.

use std::convert::Infallible;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use mcplane_mcp::json;

/// A watcher's stream, which has an event for each list of pending approvals.
pub fn pending_stream(lists: impl Stream<Item = Vec<String>> + Send + 'static) -> Response {
    event_stream(lists.map(|ids| ("pending", serde_json::json!({"ids": ids}).to_string())))
}

/// A response of named events that each hold one JSON text.
pub fn event_stream(events: impl Stream<Item = (&'static str, String)> + Send + 'static) -> Response {
    let events = events.map(|(name, json)| Event::default().event(name).data(json::one_line(json)));
    // Some proxies and clients hold the headers back until the body begins.
    let events = stream::iter([Event::default().comment("")]).chain(events).map(Ok::<_, Infallible>);
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}
