//! The REST front. The OpenAPI document is generated from this route table.

mod accounts;
mod activity;
mod approvals;
mod clients;
mod config;
mod conversations;
mod page;
mod registry;
mod replies;
mod servers;
mod tokens;
mod tools;

use std::sync::{Arc, LazyLock};

use aide::axum::ApiRouter;
use aide::axum::routing::{delete_with, get_with, post_with, put_with};
use aide::openapi::OpenApi;
use aide::transform::TransformOperation;
use axum::routing::get;
use axum::{Json, Router};
use mcplane_crds::Kind;
use mcplane_gateway::Gateway;
use schemars::generate::SchemaSettings;

use mcplane_http::server::Bearer;

fn summary(text: &'static str) -> impl FnOnce(TransformOperation) -> TransformOperation {
    move |operation| operation.summary(text)
}

#[rustfmt::skip]
fn routes() -> ApiRouter<Arc<Gateway>> {
    ApiRouter::new()
        .api_route("/v1/tools", get_with(tools::list, summary("List the tools that the caller may use")))
        .api_route("/v1/tools/{name}/call", post_with(tools::call, summary("Call a tool")))
        .api_route("/v1/reviews", post_with(tools::review, summary("Put a host application's own write through review")))
        .api_route("/v1/servers", get_with(servers::list, summary("List servers with their status")))
        .api_route("/v1/servers/{name}", get_with(servers::get, summary("Read a server"))
            .put_with(servers::put, summary("Create or replace a server"))
            .delete_with(|admin, name| config::delete(admin, name, Kind::McpServer),
                summary("Delete a server and the secrets that were sent with it")))
        .api_route("/v1/servers/{name}/test", post_with(servers::test, summary("Try a spec, and change nothing")))
        .api_route("/v1/servers/{name}/connect", post_with(servers::connect, summary("Enable a server and reconnect now")))
        .api_route("/v1/servers/{name}/disconnect", post_with(servers::disconnect, summary("Disable a server")))
        .api_route("/v1/servers/{name}/logs", get_with(servers::logs, summary("Read what a stdio server printed")))
        .api_route("/v1/servers/{name}/definitions", get_with(servers::definitions, summary("Compare definitions with their pins"))
            .post_with(servers::accept, summary("Accept changed definitions")))
        .api_route("/v1/apply", post_with(config::apply, summary("Apply a YAML or JSON manifest")))
        .api_route("/v1/instance", get_with(config::instance, summary("Read the state of the instance")))
        .api_route("/v1/instance/claim", post_with(config::claim, summary("Claim the instance, for good")))
        .api_route("/v1/webhooks", get_with(config::webhooks, summary("List webhooks, and how their deliveries are going")))
        .api_route("/v1/policies", get_with(config::policies, summary("List policies")))
        .api_route("/v1/policies/{name}", delete_with(|admin, name| config::delete(admin, name, Kind::McpPolicy),
            summary("Delete a policy")))
        .api_route("/v1/toolsets", get_with(config::toolsets, summary("List toolsets")))
        .api_route("/v1/toolsets/{name}", delete_with(|admin, name| config::delete(admin, name, Kind::McpToolset),
            summary("Delete a toolset")))
        .api_route("/v1/explain", post_with(config::explain, summary("Say why a caller can or cannot see and call a tool")))
        .api_route("/v1/explain/replay", post_with(config::replay, summary("Replay recorded calls against proposed policies")))
        .api_route("/v1/secrets", get_with(config::secrets, summary("List Secrets, without their values")))
        .api_route("/v1/secrets/{name}", delete_with(|admin, name| config::delete(admin, name, Kind::Secret),
            summary("Delete a Secret")))
        .api_route("/v1/registry/servers", get_with(registry::search, summary("Search the registries")))
        .api_route("/v1/registry/servers/{source}/{name}", get_with(registry::describe, summary("Describe a registry's entry")))
        .api_route("/v1/registry/install", post_with(registry::install, summary("Install an entry, change its inputs or upgrade it")))
        .api_route("/v1/registries", get_with(registry::list, summary("List registries, without their keys")))
        .api_route("/v1/registries/{name}", put_with(registry::put, summary("Add or change a registry"))
            .delete_with(registry::delete, summary("Remove a registry and its key")))
        .api_route("/v1/secret-handles/{id}", get_with(registry::handle, summary("Read what a secret is asked for"))
            .post_with(registry::fill_handle, summary("Enter a secret that an agent has asked for")))
        .api_route("/v1/accounts", get_with(accounts::list, summary("List logins and keys at servers, without their secrets")))
        .api_route("/v1/accounts/{name}", get_with(accounts::get, summary("Read whether the caller has logged in to a server"))
            .put_with(accounts::put, summary("Enter your own key for a server"))
            .delete_with(accounts::delete, summary("Forget a login or a key, and revoke the login")))
        .api_route("/v1/approvals", get_with(approvals::list, summary("List pending approvals")))
        .api_route("/v1/approvals/watch", get_with(approvals::watch, summary("Follow pending approvals, so that calls wait for an answer")))
        .api_route("/v1/approvals/{id}", get_with(approvals::get, summary("Read an approval, or wait for its decision"))
            .post_with(approvals::decide, summary("Decide an approval")))
        .api_route("/v1/conversations", get_with(conversations::list, summary("List conversations with consent or taint"))
            .delete_with(conversations::forget, summary("Forget old conversations, with their taint and consents")))
        .api_route("/v1/conversations/{id}", get_with(conversations::get, summary("Read a conversation's taint and consents"))
            .delete_with(conversations::revoke, summary("Revoke a conversation's consents")))
        .api_route("/v1/conversations/{id}/taint", delete_with(conversations::clear_taint, summary("Clear a conversation's taint")))
        .api_route("/v1/conversations/{id}/reports", post_with(conversations::report, summary("Report what a client's hook has seen")))
        .api_route("/v1/grants", get_with(conversations::grants, summary("List what people have allowed always")))
        .api_route("/v1/grants/{id}", delete_with(conversations::revoke_grant, summary("Revoke a grant")))
        .api_route("/v1/whoami", get_with(tokens::whoami, summary("Describe the caller")))
        .api_route("/v1/tokens", get_with(tokens::list, summary("List tokens")).post_with(tokens::issue, summary("Issue a token")))
        .api_route("/v1/tokens/{id}", delete_with(tokens::revoke, summary("Revoke a token")))
        .api_route("/v1/clients", get_with(clients::list, summary("List the MCP clients that have logged in")))
        .api_route("/v1/clients", delete_with(clients::revoke_all, summary("End all logins of one person's clients")))
        .api_route("/v1/clients/{id}", delete_with(clients::revoke, summary("End a client's login")))
        .api_route("/v1/login-links", post_with(tokens::link, summary("Make a one-time link that signs a browser in")))
        .api_route("/v1/audit", get_with(activity::audit, summary("Read the audit trail")))
        .api_route("/v1/audit/summary", get_with(activity::summary, summary("Count calls by server, caller, destination and cause")))
        .api_route("/v1/audit/export", get_with(activity::export, summary("Export the audit trail as JSON lines")))
        .api_route("/v1/audit/verify", get_with(activity::verify, summary("Find changed, removed and inserted audit entries")))
        .api_route("/v1/events", get_with(activity::events, summary("Follow calls, approvals and servers as server-sent events")))
}

fn describe() -> OpenApi {
    let mut api = OpenApi::default();
    let bearer = serde_json::from_str(r#"{"type": "http", "scheme": "bearer"}"#).expect("it is a security scheme");
    aide::generate::reset_context();
    // OpenAPI 3.1 has this dialect, and aide would write an older one.
    let dialect =
        SchemaSettings::draft2020_12().with(|dialect| dialect.definitions_path = "#/components/schemas/".into());
    aide::generate::in_context(|context| context.schema = dialect.into_generator());
    let _ = routes().finish_api_with(&mut api, |api| {
        api.title("mcplane")
            .version(env!("CARGO_PKG_VERSION"))
            .security_scheme("token", bearer)
            .security_requirement("token")
    });
    api
}

pub fn router() -> Router<Arc<Gateway>> {
    static DOCUMENT: LazyLock<OpenApi> = LazyLock::new(describe);
    Router::from(routes()).route("/openapi.json", get(async |_: Bearer| Json(&*DOCUMENT)))
}
