//! The check that every protected route begins with.

use std::ops::Deref;
use std::sync::Arc;

use aide::OperationInput;
use axum::extract::FromRequestParts;
use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::identity::Auth;
use mcplane_gateway::problem::{Code, Extra, Problem, Result};

use super::{ApiError, ApiResult, Usage, metadata};

/// A request with a valid bearer token.
pub struct Bearer(pub Auth);

impl Deref for Bearer {
    type Target = Auth;

    fn deref(&self) -> &Auth {
        &self.0
    }
}

/// The same, for routes that are an admin's alone. It refuses before a body is read.
pub struct Admin(pub Auth);

/// Checks the request's host and token, and counts its connection against the caller.
pub async fn authenticate(gateway: &Gateway, Parts { headers, extensions, .. }: &Parts) -> Result<Auth> {
    let auth = gateway.identity.authenticate(headers).await.map_err(|problem| challenge(gateway, headers, problem))?;
    Usage::of(extensions).count_connection(&gateway.quotas, &auth.caller.credential)?;
    Ok(auth)
}

fn challenge(gateway: &Gateway, headers: &HeaderMap, problem: Problem) -> Problem {
    if problem.code != Code::Unauthenticated {
        return problem;
    }
    let pointer = metadata::pointer(gateway, headers.get(HOST));
    let error = if headers.contains_key(AUTHORIZATION) { r#", error="invalid_token""# } else { "" };
    problem.with(Extra::Challenge(format!(r#"Bearer realm="mcplane"{error}{pointer}"#)))
}

/// What calling tools takes. The other routes would show a confined token what its subject does elsewhere.
fn serves_confined(parts: &Parts) -> bool {
    let segments: Vec<_> = parts.uri.path().split('/').skip(1).collect();
    match segments[..] {
        ["v1", "tools", ..] | ["v1", "reviews"] => true,
        ["v1", "servers", ..] | ["v1", "whoami" | "instance"] | ["v1", "approvals", _] | ["openapi.json"] => {
            parts.method == http::Method::GET
        }
        _ => false,
    }
}

impl FromRequestParts<Arc<Gateway>> for Bearer {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> ApiResult<Self> {
        let auth = authenticate(gateway, parts).await?;
        if auth.caller.toolset.is_some() && !serves_confined(parts) {
            auth.caller.require_unconfined()?;
        }
        Ok(Self(auth))
    }
}

impl FromRequestParts<Arc<Gateway>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> ApiResult<Self> {
        let auth = authenticate(gateway, parts).await?;
        if parts.method == http::Method::GET {
            auth.caller.require_admin()?;
        } else {
            gateway.admin.authorize_change(&auth.caller).await?;
        }
        Ok(Self(auth))
    }
}

impl OperationInput for Bearer {}

impl OperationInput for Admin {
    fn operation_input(_: &mut aide::generate::GenContext, operation: &mut aide::openapi::Operation) {
        operation.tags.push("admin".into());
    }
}
