//! The HTTP endpoint, and who may use it.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use mcplane_mcp::rpc::Message;
use mcplane_mcp::{Failure, MAX_MESSAGE_BYTES, headers};
use mcplane_sidecar::{Config, REVISION, route, token_digest};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

use crate::child::{Child, Run};
use crate::{notices, relay};

struct Sidecar {
    config: Config,
    child: Child,
    stopping: CancellationToken,
}

pub fn router(config: Config, child: Child, stopping: CancellationToken) -> Router {
    let sidecar = Arc::new(Sidecar { config, child, stopping });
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

async fn authenticate(State(sidecar): State<Arc<Sidecar>>, request: Request, next: Next) -> Response {
    let token = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let is_valid = |token| token_digest(token).as_bytes().ct_eq(sidecar.config.token_digest.as_bytes()).into();
    if token.is_some_and(is_valid) { next.run(request).await } else { StatusCode::UNAUTHORIZED.into_response() }
}

impl Sidecar {
    fn has_current_revision(&self, headers: &HeaderMap) -> bool {
        headers.get(REVISION).is_some_and(|revision| *revision == *self.config.revision)
    }

    /// The current run, if the caller's revision and session match it.
    fn run(&self, headers: &HeaderMap) -> Option<Arc<Run>> {
        let has_session = |run: &Arc<Run>| headers.get(headers::SESSION).is_none_or(|session| session == run.session);
        if self.has_current_revision(headers) { self.child.run().filter(has_session) } else { None }
    }
}

async fn receive(State(sidecar): State<Arc<Sidecar>>, headers: HeaderMap, body: String) -> Response {
    let Some(message) = Message::parse(&body) else { return StatusCode::BAD_REQUEST.into_response() };
    match (message, sidecar.run(&headers)) {
        // The gateway will send the request again to the next pod.
        (Message::Request { id, .. }, _) if sidecar.stopping.is_cancelled() => relay::fail(id, Failure::NotConnected),
        (Message::Request { id, method, .. }, _)
            if matches!(&*method, "initialize" | "server/discover") && sidecar.has_current_revision(&headers) =>
        {
            match sidecar.child.started().await {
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

async fn listen(State(sidecar): State<Arc<Sidecar>>, headers: HeaderMap) -> Result<Response, StatusCode> {
    sidecar.run(&headers).map(|run| notices::all(&run)).ok_or(StatusCode::NOT_FOUND)
}

async fn logs(State(sidecar): State<Arc<Sidecar>>, headers: HeaderMap) -> Result<Json<Vec<String>>, StatusCode> {
    if sidecar.has_current_revision(&headers) { Ok(Json(sidecar.child.log.tail())) } else { Err(StatusCode::CONFLICT) }
}

async fn restart(State(sidecar): State<Arc<Sidecar>>, headers: HeaderMap) -> StatusCode {
    if !sidecar.has_current_revision(&headers) {
        return StatusCode::CONFLICT;
    }
    sidecar.child.restart().await;
    StatusCode::NO_CONTENT
}

async fn ended(State(sidecar): State<Arc<Sidecar>>, headers: HeaderMap) -> StatusCode {
    if let Some(run) = sidecar.run(&headers) {
        run.ended.cancelled().await;
    }
    StatusCode::NO_CONTENT
}
