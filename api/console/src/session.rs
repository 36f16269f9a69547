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
use mcplane_gateway::identity::{Browser, Session};
use mcplane_gateway::{Auth, Code, Gateway, Result};

use mcplane_http::server::{ApiError, ApiResult, Usage};

pub const KEY_HEADER: &str = "x-console-key";
const REQUEST_HEADER: &str = "x-console-request";
const MIN_KEY_BYTES: usize = 32;

/// The gateway, for a request from the console's script, signed in or not.
pub struct Visitor(pub Arc<Gateway>, pub Browser);

/// The gateway, for a signed-in person's request.
pub struct Person(pub Arc<Gateway>, pub Auth);

/// The gateway, for an admin's request. The services check too, but only after the body has been read.
pub struct Admin(pub Arc<Gateway>, pub Auth);

fn is_https(gateway: &Gateway) -> bool {
    gateway.site.public_url.as_ref().is_some_and(|url| url.scheme() == "https")
}

/// The name differs between instances, so that two on one host do not overwrite each other's cookies.
fn cookie_name(gateway: &Gateway) -> String {
    // A browser takes the stricter prefix only for the path `/`.
    let prefix = match gateway.site.prefix() {
        _ if !is_https(gateway) => "",
        "" => "__Host-",
        _ => "__Secure-",
    };
    format!("{prefix}mcplane-{}", gateway.identity.cookie_suffix())
}

/// The value of `Set-Cookie`.
pub fn cookie(gateway: &Gateway, value: &str, seconds: i64) -> String {
    let secure = if is_https(gateway) { "; Secure" } else { "" };
    let path = gateway.site.prefix();
    format!("{}={value}; Path={path}/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}", cookie_name(gateway))
}

/// Returns `None` for a request that does not come from the script.
pub fn browser(gateway: &Gateway, headers: &HeaderMap) -> Result<Option<Browser>> {
    let host = gateway.site.check(headers)?.cloned();
    let key = headers.get(KEY_HEADER).and_then(|key| key.to_str().ok()).filter(|key| key.len() >= MIN_KEY_BYTES);
    Ok(key.map(|key| Browser { key: key.into(), host, cookies: cookies(gateway, headers) }))
}

/// Other servers on this host can add cookies of any name and content, so there may be several.
fn cookies(gateway: &Gateway, headers: &HeaderMap) -> Vec<Vec<u8>> {
    let start = cookie_name(gateway) + "=";
    let all = headers.get_all(COOKIE).iter().flat_map(|header| header.as_bytes().split(|byte| *byte == b';'));
    all.filter_map(|cookie| cookie.trim_ascii().strip_prefix(start.as_bytes())).map(Vec::from).collect()
}

/// The id that the script gives to each form that it sends.
pub fn request_id(headers: &HeaderMap) -> Option<&str> {
    headers.get(REQUEST_HEADER)?.to_str().ok()
}

/// Returns `None` if there is no cookie for this browser's key, and an error if there is one whose login has ended.
pub async fn find(gateway: &Gateway, browser: &Browser, usage: &Usage) -> Result<Option<Session>> {
    let Some(session) = gateway.identity.session(browser).await? else { return Ok(None) };
    usage.count_connection(&gateway.quotas, &session.auth.caller.credential)?;
    Ok(Some(session))
}

/// Reads what the middleware in `frame` has found out about the request.
fn found<T: Send + Sync + 'static>(parts: &Parts) -> Result<&T> {
    let signed_out = || Code::Unauthenticated.because("You are not signed in, so nothing was done.");
    parts.extensions.get().ok_or_else(signed_out)
}

impl FromRequestParts<Arc<Gateway>> for Visitor {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> ApiResult<Self> {
        Ok(Self(gateway.clone(), found::<Browser>(parts)?.clone()))
    }
}

impl FromRequestParts<Arc<Gateway>> for Person {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> ApiResult<Self> {
        Ok(Self(gateway.clone(), found::<Session>(parts)?.auth.clone()))
    }
}

impl FromRequestParts<Arc<Gateway>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> ApiResult<Self> {
        let auth = &found::<Session>(parts)?.auth;
        // An attempt at a change is recorded, as it is over REST.
        let is_change = !parts.method.is_safe();
        let checked =
            if is_change { gateway.admin.authorize_change(&auth.caller).await } else { auth.caller.require_admin() };
        checked.map_err(|_| Code::Forbidden.because("This is for admins only."))?;
        Ok(Self(gateway.clone(), auth.clone()))
    }
}
