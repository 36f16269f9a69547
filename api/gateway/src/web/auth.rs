//! The check that every protected route begins with.

use std::sync::Arc;

use aide::OperationInput;
use axum::extract::FromRequestParts;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::{count_connection, metadata};
use mcplane_plan::keys::TOKEN_PREFIX;

use crate::gateway::Gateway;
use crate::identity::Caller;
use crate::problem::{Code, Extra, Problem, Result};
use crate::traces::TRACEPARENT;

#[derive(Clone)]
pub struct Auth {
    pub caller: Arc<Caller>,
    /// Kept so that a response which stays open can check that the token still holds.
    pub authorization: HeaderValue,
    pub host: Option<HeaderValue>,
    /// Only where traces are exported.
    pub traceparent: Option<HeaderValue>,
}

/// The same, for routes that are an admin's alone. It refuses before a body is read.
pub struct Admin(pub Auth);

impl Auth {
    pub async fn of(gateway: &Gateway, headers: &HeaderMap) -> Result<Self> {
        let host = gateway.site.check(headers)?;
        let authorization = headers.get(AUTHORIZATION);
        match (authorization, authenticate(gateway, authorization).await) {
            (Some(authorization), Ok(caller)) => {
                count_connection(&gateway.quotas, &caller)?;
                let traceparent = gateway.traces.as_ref().and_then(|_| headers.get(TRACEPARENT)).cloned();
                Ok(Self { caller, authorization: authorization.clone(), host: host.cloned(), traceparent })
            }
            (_, outcome) => {
                let problem = outcome.err().unwrap_or_else(no_token);
                Err(challenge(problem, authorization.is_some(), &metadata::pointer(gateway, host)))
            }
        }
    }

    /// The caller as things stand now.
    pub async fn renew(&self, gateway: &Gateway) -> Result<Arc<Caller>> {
        authenticate(gateway, Some(&self.authorization)).await
    }
}

fn no_token() -> Problem {
    Code::Unauthenticated.because("Send a token in the header `Authorization: Bearer`.")
}

async fn authenticate(gateway: &Gateway, authorization: Option<&HeaderValue>) -> Result<Arc<Caller>> {
    let parts = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    let (_, token) = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(no_token)?;
    // A token may have been issued by another replica a moment ago.
    let is_new = || {
        gateway.replicas.is_shared && token.starts_with(TOKEN_PREFIX) && gateway.identity.tokens.find(token).is_none()
    };
    if !gateway.replicas.is_current() || is_new() {
        Box::pin(gateway.replicas.catch_up()).await?;
    }
    gateway.identity.authenticate(token.trim(), &gateway.desired()).await
}

fn challenge(problem: Problem, had_token: bool, pointer: &str) -> Problem {
    if problem.code != Code::Unauthenticated {
        return problem;
    }
    let error = if had_token { r#", error="invalid_token""# } else { "" };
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

impl FromRequestParts<Arc<Gateway>> for Auth {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self> {
        let auth = Self::of(gateway, &parts.headers).await?;
        if auth.caller.toolset.is_some() && !serves_confined(parts) {
            auth.caller.require_unconfined()?;
        }
        Ok(auth)
    }
}

impl FromRequestParts<Arc<Gateway>> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self> {
        let auth = Auth::of(gateway, &parts.headers).await?;
        match auth.caller.require_admin() {
            Ok(()) => Ok(Self(auth)),
            Err(problem) if parts.method == http::Method::GET => Err(problem),
            Err(problem) => Err(gateway.note_refusal(mcplane_store::Event::Config, &auth.caller, problem).await),
        }
    }
}

impl OperationInput for Auth {}

impl OperationInput for Admin {
    fn operation_input(_: &mut aide::generate::GenContext, operation: &mut aide::openapi::Operation) {
        operation.tags.push("admin".into());
    }
}
