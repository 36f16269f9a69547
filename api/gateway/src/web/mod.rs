//! HTTP as all fronts use it: the route table, who is asking, bodies and problem documents.

mod auth;
mod body;
mod connection;
mod document;
mod events;
mod metadata;
mod site;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;

pub use self::auth::{Admin, Auth};
pub use self::body::{check_json, in_time, read_text};
pub use self::connection::{count_connection, hold_until_sent, serve};
pub use self::events::event_stream;
pub use self::site::Site;
use crate::gateway::Gateway;
use crate::problem::{Code, Result};
use crate::{console, mcp, rest};

pub fn router(gateway: &Arc<Gateway>) -> Router {
    let health = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    health
        .route("/metrics", get(async |State(gateway), _: Admin| crate::metrics::scrape(gateway)))
        .merge(rest::router())
        .merge(metadata::router())
        .merge(console::router(gateway))
        .with_state(gateway.clone())
        .merge(mcp::router(gateway.clone()))
        .fallback(async || Code::NotFound.because("There is no such route. MCP is served at /mcp."))
        .method_not_allowed_fallback(async || Code::MethodNotAllowed.because("This route does not take that method."))
}

/// Nothing listens until the resources are in force, and no server's trouble counts here.
async fn ready(State(gateway): State<Arc<Gateway>>) -> Result<&'static str> {
    match gateway.stopping.is_cancelled() {
        true => Err(Code::Unavailable.because("mcplane is shutting down.")),
        false => Ok("ok\n"),
    }
}
