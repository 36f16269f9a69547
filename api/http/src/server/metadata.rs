//! OAuth metadata: how an MCP client with no token finds out where to get one (RFC 9728), and how a server's provider
//! finds out who mcplane is.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use http::{HeaderMap, HeaderValue};
use mcplane_gateway::{Code, Gateway, accounts};
use serde_json::{Value, json};

use super::{ApiResult, Shared};

const PATH: &str = "/.well-known/oauth-protected-resource";

pub fn router() -> Router<Arc<Gateway>> {
    let paths = ["", "/mcp", "/mcp/{*endpoint}"];
    let router = Router::new().route(accounts::CLIENT_PATH, get(client_metadata));
    paths.into_iter().fold(router, |router, path| router.route(&[PATH, path].concat(), get(resource_metadata)))
}

async fn client_metadata(State(gateway): Shared, headers: HeaderMap) -> ApiResult<Json<Value>> {
    Ok(Json(accounts::client_document(&gateway.site.base_url(gateway.site.check(&headers)?))))
}

/// All MCP endpoints are one resource, so that one audience serves them all.
async fn resource_metadata(State(gateway): Shared, headers: HeaderMap) -> ApiResult<Json<Value>> {
    let base = gateway.site.base_url(gateway.site.check(&headers)?);
    let providers = &gateway.identity.public_providers();
    if providers.is_empty() {
        let advice = "This instance has no identity provider. Use a token that it issued.";
        return Err(Code::NotFound.because(advice).into());
    }
    let mut issuers: Vec<_> = providers.iter().map(|provider| &provider.issuer).collect();
    issuers.dedup();
    let mut document = json!({
        "resource": format!("{base}/mcp"),
        "resource_name": "mcplane",
        "authorization_servers": issuers,
        "bearer_methods_supported": ["header"],
    });
    let scopes: BTreeSet<_> = providers.iter().flat_map(|provider| &provider.scopes).collect();
    if !scopes.is_empty() {
        document["scopes_supported"] = json!(scopes);
    }
    Ok(Json(document))
}

/// What `WWW-Authenticate` adds where there is a provider to log in at.
pub fn challenge_parameters(gateway: &Gateway, host: Option<&HeaderValue>) -> String {
    let Some(first) = gateway.identity.public_providers().into_iter().next() else { return String::new() };
    let mut parameters = format!(r#", resource_metadata="{}{PATH}/mcp""#, gateway.site.base_url(host));
    // Clients log in at the first provider. RFC 6749 forbids the characters that would break this header.
    let is_scope = |scope: &&str| scope.bytes().all(|byte| byte.is_ascii_graphic() && !br#""\"#.contains(&byte));
    let scopes: Vec<_> = first.scopes.iter().map(String::as_str).filter(is_scope).collect();
    if !scopes.is_empty() {
        parameters += &format!(r#", scope="{}""#, scopes.join(" "));
    }
    parameters
}
