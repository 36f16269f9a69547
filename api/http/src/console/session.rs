//! Who is at the browser.
//!
//! A browser sends a cookie to every port of a host. On a laptop that includes any server which an agent has started,
//! so the cookie is only half of a session. The other half is a random key in the browser's storage, which is the
//! origin's alone, port included. The page's script sends it in a header, and the cookie is signed for it. Since no
//! other page can send that header, it also stops forged requests.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::HeaderMap;
use http::header::COOKIE;
use http::request::Parts;
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::identity::{self, Browser};
use mcplane_gateway::problem::{Code, Problem, Result};

use crate::server::{ApiError, ApiResult, Usage};

pub const KEY_HEADER: &str = "x-console-key";
const MIN_KEY_BYTES: usize = 32;

/// A signed-in person's request.
#[derive(Clone)]
pub struct Session(pub identity::Session);

impl std::ops::Deref for Session {
    type Target = identity::Session;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The session of an admin. It refuses before a body is read.
pub struct AdminSession(pub Session);

fn is_https(gateway: &Gateway) -> bool {
    gateway.site.public_url.as_ref().is_some_and(|url| url.scheme() == "https")
}

/// Two instances on one host must not overwrite each other's.
fn cookie_name(gateway: &Gateway) -> String {
    let prefix = if is_https(gateway) { "__Host-" } else { "" };
    format!("{prefix}mcplane-{}", gateway.identity.cookie_suffix())
}

/// The value of `Set-Cookie`.
pub fn cookie(gateway: &Gateway, value: &str, seconds: i64) -> String {
    let secure = if is_https(gateway) { "; Secure" } else { "" };
    format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}", cookie_name(gateway))
}

fn signed_out() -> Problem {
    Code::Unauthenticated.because("You are not signed in. Reload the page to sign in.")
}

/// Nothing for a request that does not come from the script.
pub fn browser(gateway: &Gateway, headers: &HeaderMap) -> Result<Option<Browser>> {
    let host = gateway.site.check(headers)?.cloned();
    let key = headers.get(KEY_HEADER).and_then(|key| key.to_str().ok()).filter(|key| key.len() >= MIN_KEY_BYTES);
    Ok(key.map(|key| Browser { key: key.into(), host }))
}

/// Nothing if there is no cookie for this browser's key, and an error if there is one whose login has ended.
pub async fn find(gateway: &Gateway, browser: &Browser, headers: &HeaderMap, usage: &Usage) -> Result<Option<Session>> {
    let start = cookie_name(gateway) + "=";
    // Other servers on this host can add cookies of any name and content.
    let cookies = headers.get_all(COOKIE).iter().flat_map(|header| header.as_bytes().split(|byte| *byte == b';'));
    let values: Vec<_> = cookies.filter_map(|cookie| cookie.trim_ascii().strip_prefix(start.as_bytes())).collect();
    let Some(session) = gateway.identity.session(browser, &values).await? else { return Ok(None) };
    usage.count_connection(&gateway.quotas, &session.auth.caller.credential)?;
    Ok(Some(Session(session)))
}

impl FromRequestParts<Arc<Gateway>> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Gateway>) -> ApiResult<Self> {
        Ok(parts.extensions.get::<Self>().cloned().ok_or_else(signed_out)?)
    }
}

impl FromRequestParts<Arc<Gateway>> for AdminSession {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> ApiResult<Self> {
        let session = Session::from_request_parts(parts, gateway).await?;
        if !session.caller().is_admin() {
            return Err(Code::Forbidden.because("This is for admins only.").into());
        }
        Ok(Self(session))
    }
}
