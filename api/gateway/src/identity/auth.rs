//! The check that every protected request begins with.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use mcplane_plan::keys::TOKEN_PREFIX;

use super::Caller;
use crate::gateway::Gateway;
use crate::problem::{Code, Problem, Result};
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

impl Auth {
    pub async fn of(gateway: &Gateway, headers: &HeaderMap) -> Result<Self> {
        let host = gateway.site.check(headers)?.cloned();
        let authorization = headers.get(AUTHORIZATION).ok_or_else(no_token)?.clone();
        let caller = authenticate(gateway, &authorization).await?;
        let traceparent = gateway.traces.as_ref().and_then(|_| headers.get(TRACEPARENT)).cloned();
        Ok(Self { caller, authorization, host, traceparent })
    }

    /// The caller as things stand now.
    pub async fn renew(&self, gateway: &Gateway) -> Result<Arc<Caller>> {
        authenticate(gateway, &self.authorization).await
    }
}

fn no_token() -> Problem {
    Code::Unauthenticated.because("Send a token in the header `Authorization: Bearer`.")
}

async fn authenticate(gateway: &Gateway, authorization: &HeaderValue) -> Result<Arc<Caller>> {
    let parts = authorization.to_str().ok().and_then(|value| value.split_once(' '));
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
