//! The console: pages for people, on the same functions as the REST API.
//!
//! A browser that opens any of these routes gets the login page, which holds nothing. Its script asks for the same URL
//! again, with the key that [`session`] describes, and shows what comes back.

mod accounts;
mod activity;
mod approvals;
mod arguments;
mod assets;
mod clients;
mod conversations;
mod field;
mod filters;
mod frame;
mod login;
mod page;
mod playground;
mod policies;
mod registry;
mod servers;
mod session;
mod settings;
mod story;
mod tokens;
mod traffic;
mod trail;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{any, get, post};
use mcplane_gateway::Gateway;

use self::page::{Fields, Form, Navigate, Page, Pager, Paging, non_empty, render, yaml};
use self::session::{Admin, Person, Visitor};

pub fn router(gateway: &Arc<Gateway>) -> Router<Arc<Gateway>> {
    Router::new()
        .route("/", get(frame::home))
        .route("/login", get(frame::home).post(login::by_token))
        .route("/login/link", get(login::link).post(login::by_link))
        .route("/login/provider", post(login::to_provider))
        .route("/login/callback", get(login::from_provider))
        .route("/login/terminal", get(login::terminal).post(login::confirm_terminal))
        .route(mcplane_gateway::authorization::AUTHORIZE_PATH, get(clients::ask).post(clients::answer))
        .route("/logout", post(login::sign_out))
        .route("/changes", get(frame::changes))
        .route("/idle", get(frame::idle))
        .route("/approvals", get(approvals::inbox))
        .route("/approvals/watch", get(approvals::watch))
        .route("/approvals/{id}", get(approvals::show).post(approvals::decide))
        .route("/secret-handles/{id}", get(accounts::show_handle).post(accounts::fill_handle))
        .route("/accounts", get(accounts::list))
        .route("/accounts/{name}", get(accounts::show).post(accounts::act))
        .route(mcplane_gateway::accounts::CALLBACK_PATH, get(accounts::finish_login))
        .route("/servers", get(servers::list).post(servers::form::save))
        // No server's name has an underscore.
        .route("/servers/_new", get(servers::form::add))
        .route("/servers/_test", post(servers::form::test))
        .route("/servers/{name}", get(servers::show).post(servers::act))
        .route("/servers/{name}/edit", get(servers::form::edit))
        .route("/registry", get(registry::search))
        .route("/registry/entry", get(registry::entry))
        .route("/registry/refresh", post(registry::refresh))
        .route("/registry/install", post(registry::install))
        .route("/registry/manifest", post(registry::manifest))
        .route("/playground", get(playground::show).post(playground::call))
        .route("/activity", get(activity::trail))
        .route("/activity/verify", post(activity::verify))
        .route("/conversations", get(conversations::list).post(conversations::act))
        .route("/conversations/story", get(story::show))
        .route("/policies", get(policies::list).post(policies::explain))
        .route("/clients", get(clients::list))
        .route("/clients/{id}", post(clients::revoke))
        .route("/tokens", get(tokens::list).post(tokens::issue))
        .route("/tokens/{id}", post(tokens::revoke))
        .route("/settings", get(settings::show).post(settings::act))
        .route_layer(from_fn_with_state(gateway.clone(), frame::middleware))
        .route("/login/token", post(login::exchange_code))
        .route("/assets/{name}", get(assets::get))
        .route("/{*path}", any(frame::unknown))
        .route_layer(axum::middleware::map_response(assets::add_security_headers))
}
