//! The console: pages for people, on the same functions as the REST API.
//!
//! A browser that opens any of these routes gets the login page, which holds nothing. Its script asks for the same URL
//! again, with the key that [`session`] describes, and shows what comes back.

mod approvals;
mod assets;
mod filters;
mod handles;
mod login;
mod page;
mod session;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};

use crate::gateway::Gateway;

type Shared = axum::extract::State<Arc<Gateway>>;

pub fn router(gateway: &Arc<Gateway>) -> Router<Arc<Gateway>> {
    Router::new()
        .route("/", get(approvals::inbox))
        .route("/login", post(login::by_token))
        .route("/login/link", get(login::link).post(login::by_link))
        .route("/login/provider", post(login::to_provider))
        .route("/login/callback", get(login::from_provider))
        .route("/login/terminal", get(login::terminal).post(login::confirm_terminal))
        .route("/logout", post(login::end))
        .route("/changes", get(page::changes))
        .route("/approvals", get(approvals::inbox))
        .route("/approvals/{id}", get(approvals::show).post(approvals::decide))
        .route("/secret-handles/{id}", get(handles::show).post(handles::fill))
        .route_layer(from_fn_with_state(gateway.clone(), page::frame))
        .route("/login/token", post(login::redeem))
        .route("/assets/{name}", get(assets::get))
        .route_layer(axum::middleware::map_response(assets::protect))
}
