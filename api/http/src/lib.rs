//! The gateway's HTTP server, and the MCP front. A front translates requests, and the services decide.

pub mod mcp;
pub mod server;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use mcplane_gateway::gateway::OPENMETRICS;
use mcplane_gateway::{Code, Gateway};

pub use self::server::serve;
use self::server::{Admin, ApiError, ApiResult, metadata, oauth, prefix};

/// All routes. `other_fronts` has those of REST and the console.
pub fn router(gateway: &Arc<Gateway>, other_fronts: Router<Arc<Gateway>>) -> Router {
    let health = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    let routes = health
        .route("/metrics", get(async |Admin(gateway, _)| scrape(State(gateway)).await))
        .merge(metadata::router())
        .merge(oauth::router())
        .merge(other_fronts)
        .with_state(gateway.clone())
        .merge(mcp::router(gateway.clone()))
        .fallback(async || ApiError(Code::NotFound.because("There is no such route. MCP is served at /mcp.")))
        .method_not_allowed_fallback(async || {
            ApiError(Code::MethodNotAllowed.because("This route does not take that method."))
        });
    prefix::under(gateway.site.prefix(), routes)
}

/// Serves the metrics on a port of their own, which asks for no token.
pub fn metrics_router(gateway: Arc<Gateway>) -> Router {
    Router::new().route("/metrics", get(scrape)).with_state(gateway)
}

async fn scrape(State(gateway): State<Arc<Gateway>>) -> Response {
    match gateway.metrics() {
        Ok(text) => ([(CONTENT_TYPE, OPENMETRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// Nothing listens until the resources are in force. The health of upstream servers does not count here.
async fn ready(State(gateway): State<Arc<Gateway>>) -> ApiResult<&'static str> {
    if gateway.stopping.is_cancelled() {
        return Err(Code::Unavailable.because("mcplane is shutting down.").into());
    }
    Ok("ok\n")
}
