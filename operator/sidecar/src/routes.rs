//! The HTTP endpoint, and who may use it.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, RawQuery, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use mcplane_mcp::process::LogPage;
use mcplane_mcp::rpc::Message;
use mcplane_mcp::{Failure, MAX_MESSAGE_BYTES, headers};
use mcplane_sidecar::{COPY, CopyRequest, REVISION, route, token_digest};
use subtle::ConstantTimeEq;

use crate::child::Run;
use crate::children::Children;
use crate::{notices, relay};

#[derive(Clone)]
struct Sidecar(Arc<Children>);

pub fn router(children: Arc<Children>) -> Router {
    let sidecar = Sidecar(children);
    Router::new()
        // The session is shared, so one gateway's DELETE ends nothing.
        .route(route::MCP, post(receive).get(listen).delete(StatusCode::NO_CONTENT))
        .route(route::LOGS, get(logs))
        .route(route::RESTART, post(restart))
        .route(route::ENDED, get(ended))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .layer(from_fn_with_state(sidecar.clone(), authenticate))
        .route(route::HEALTH, get(StatusCode::OK))
        .with_state(sidecar)
}

async fn authenticate(State(sidecar): State<Sidecar>, request: Request, next: Next) -> Response {
    let token = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let is_valid = |token| token_digest(token).as_bytes().ct_eq(sidecar.0.config.token_digest.as_bytes()).into();
    if token.is_some_and(is_valid) { next.run(request).await } else { StatusCode::UNAUTHORIZED.into_response() }
}

/// A header that cannot be read must not pass for a request to the server's own process.
fn wanted_copy(headers: &HeaderMap) -> Result<Option<CopyRequest>, Failure> {
    headers.get(COPY).map(|header| CopyRequest::parse(header).ok_or(Failure::Malformed)).transpose()
}

impl Sidecar {
    fn has_current_revision(&self, headers: &HeaderMap) -> bool {
        headers.get(REVISION).is_some_and(|revision| *revision == *self.0.config.revision)
    }

    /// The current run of the wanted process, if the caller's revision and session match it.
    fn run(&self, headers: &HeaderMap) -> Option<Arc<Run>> {
        if !self.has_current_revision(headers) {
            return None;
        }
        let has_session = |run: &Arc<Run>| headers.get(headers::SESSION).is_none_or(|session| session == run.session);
        self.0.find(wanted_copy(headers).ok()?.as_ref())?.run().filter(has_session)
    }

    async fn started(&self, headers: &HeaderMap) -> Result<Arc<Run>, Failure> {
        self.0.find_or_start(wanted_copy(headers)?.as_ref())?.started().await
    }
}

async fn receive(State(sidecar): State<Sidecar>, headers: HeaderMap, body: String) -> Response {
    let Some(message) = Message::parse(&body) else { return StatusCode::BAD_REQUEST.into_response() };
    match (message, sidecar.run(&headers)) {
        // The gateway will send the request again to the next pod.
        (Message::Request { id, .. }, _) if sidecar.0.stopping.is_cancelled() => relay::fail(id, Failure::NotConnected),
        (Message::Request { id, method, .. }, _)
            if matches!(&*method, "initialize" | "server/discover") && sidecar.has_current_revision(&headers) =>
        {
            match sidecar.started(&headers).await {
                Ok(run) => relay::handshake(&run, id, &method),
                Err(failure) => relay::fail(id, failure),
            }
        }
        (Message::Request { id, method, params }, Some(run)) => {
            relay::request(run, id, &method, params, &headers).await
        }
        // This tells the gateway that the request never ran, and may be sent again on a new connection.
        (Message::Request { id, .. }, None) => relay::fail(id, Failure::NotConnected),
        (Message::Response { id, reply }, Some(run)) => {
            let sent = run.client.answer(id, &reply.map(String::from).map_err(String::from)).await;
            sent.map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::ACCEPTED).into_response()
        }
        // The handshake is ours, and gateways' ids collide: a request is cancelled by closing its response.
        (Message::Notification { .. }, Some(_)) => StatusCode::ACCEPTED.into_response(),
        (_, None) => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn listen(State(sidecar): State<Sidecar>, headers: HeaderMap) -> Result<Response, StatusCode> {
    sidecar.run(&headers).map(|run| notices::all(&run)).ok_or(StatusCode::NOT_FOUND)
}

async fn logs(
    State(sidecar): State<Sidecar>,
    RawQuery(after): RawQuery,
    headers: HeaderMap,
) -> Result<Json<LogPage>, StatusCode> {
    if !sidecar.has_current_revision(&headers) {
        return Err(StatusCode::CONFLICT);
    }
    let after = after.map(|after| after.parse()).transpose().map_err(|_| StatusCode::BAD_REQUEST)?;
    Ok(Json(sidecar.0.logs(after.as_ref())))
}

async fn restart(State(sidecar): State<Sidecar>, headers: HeaderMap) -> StatusCode {
    if !sidecar.has_current_revision(&headers) {
        return StatusCode::CONFLICT;
    }
    sidecar.0.restart().await;
    StatusCode::NO_CONTENT
}

async fn ended(State(sidecar): State<Sidecar>, headers: HeaderMap) -> StatusCode {
    if let Some(run) = sidecar.run(&headers) {
        run.ended.cancelled().await;
    }
    StatusCode::NO_CONTENT
}
