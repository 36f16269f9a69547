//! Requests to a server's provider, under that server's own egress rules.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Response, StatusCode};
use mcplane_mcp::Failure;
use mcplane_mcp::transport::{Endpoint, Pool, body, classify, is_loopback};
use parking_lot::Mutex;
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};
use serde_json::{Map, Value, json};
use url::Url;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CODE_BYTES: usize = 40;

pub struct Http {
    pool: Arc<Pool>,
    server: Endpoint,
    /// How the last request went wrong. rmcp's errors only carry text, which may be the provider's own.
    fault: Mutex<Option<Fault>>,
}

pub struct Fault {
    pub failure: Failure,
    /// OAuth's `error`, if it has the form of one.
    code: Option<String>,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self.code.as_ref().map(|code| format!(" with {code}")).unwrap_or_default();
        write!(formatter, "{}{code}", self.failure)
    }
}

impl Fault {
    fn of(response: &Response<Vec<u8>>) -> Option<Self> {
        let failure = match response.status() {
            status if status.is_success() => return None,
            status if status.is_client_error() => Failure::ProviderRefused(status.as_u16()),
            _ => Failure::NoProvider,
        };
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let is_code =
            |code: &&str| code.len() <= MAX_CODE_BYTES && code.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
        Some(Self { failure, code: answer["error"].as_str().filter(is_code).map(Into::into) })
    }
}

/// Brings what well-known providers answer into the form that the RFCs ask for, and rmcp insists on.
fn normalize(response: &mut Response<Vec<u8>>) {
    let Ok(mut answer) = serde_json::from_slice::<Map<String, Value>>(response.body()) else { return };
    if answer.contains_key("access_token") {
        answer.entry("token_type").or_insert("bearer".into());
        let life = answer.get("expires_in").and_then(|life| life.as_f64().or_else(|| life.as_str()?.parse().ok()));
        answer.insert("expires_in".into(), json!(life.map(|seconds| seconds as u64)));
    } else if answer.contains_key("client_id") {
        answer.entry("redirect_uris").or_insert(json!([]));
    } else if let Some(error) = answer.get_mut("error") {
        if error == "bad_refresh_token" {
            *error = "invalid_grant".into();
        }
        if response.status().is_success() {
            *response.status_mut() = StatusCode::BAD_REQUEST;
        }
    }
    *response.body_mut() = Value::Object(answer).to_string().into_bytes();
}

impl Http {
    pub fn new(pool: Arc<Pool>, server: Endpoint) -> Self {
        Self { pool, server, fault: Mutex::default() }
    }

    pub fn take_fault(&self) -> Option<Fault> {
        self.fault.lock().take()
    }

    /// A code or a token never travels less safely than the server's own traffic.
    pub fn client_for(&self, url: &Url) -> Result<reqwest::Client, Failure> {
        let may_be_plain = is_loopback(url) || self.server.url.scheme() == "http";
        let is_safe = url.scheme() == "https" || (url.scheme() == "http" && may_be_plain);
        if is_safe { self.pool.client(url, &self.server.egress, false) } else { Err(Failure::NoProvider) }
    }

    pub async fn send(&self, request: reqwest::Request) -> Result<Response<Vec<u8>>, Failure> {
        let outcome = self.exchange(request).await;
        let mut fault = self.fault.lock();
        // Discovery tries other places afterwards, and this is what an admin needs to know.
        if fault.as_ref().is_none_or(|fault| fault.failure != Failure::EgressForbidden) {
            *fault = outcome.as_ref().map_or_else(|failure| Some(Fault { failure: *failure, code: None }), Fault::of);
        }
        outcome
    }

    async fn exchange(&self, mut request: reqwest::Request) -> Result<Response<Vec<u8>>, Failure> {
        *request.timeout_mut() = Some(REQUEST_TIMEOUT);
        let is_post = request.method() == Method::POST;
        let sent = self.client_for(request.url())?.execute(request).await;
        let response = sent.map_err(|error| match classify(&error) {
            Failure::EgressForbidden => Failure::EgressForbidden,
            _ => Failure::NoProvider,
        })?;
        let mut copy = Response::new(Vec::new());
        *copy.status_mut() = response.status();
        *copy.headers_mut() = response.headers().clone();
        // rmcp asks the server itself for a challenge, and one that needs no login may answer with an endless stream.
        if copy.headers().get(CONTENT_TYPE).is_none_or(|kind| !kind.as_bytes().starts_with(b"text/event")) {
            *copy.body_mut() = body(response).await.map_err(|_| Failure::NoProvider)?.into_bytes();
        }
        if is_post {
            normalize(&mut copy);
        }
        Ok(copy)
    }
}

impl OAuthHttpClient for Http {
    fn execute(&self, OAuthHttpRequest { request, .. }: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move { Ok(self.send(request.try_into()?).await?) })
    }
}
