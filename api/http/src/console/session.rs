//! Who is at the browser.
//!
//! A browser sends a cookie to every port of a host. On a laptop that includes any server which an agent has started,
//! so the cookie is only half of a session. The other half is a random key in the browser's storage, which is the
//! origin's alone, port included. The page's script sends it in a header, and the cookie is signed for it. Since no
//! other page can send that header, it also stops forged requests.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::header::COOKIE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use mcplane_gateway::audit;
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::identity::{Auth, Caller, LOGIN_LIFE, Login, Purpose};
use mcplane_gateway::problem::{Code, Problem, Result};
use mcplane_gateway::records::Event;
use mcplane_gateway::signer::{Signer, derive};

use crate::server::{ApiError, ApiResult, count_connection};

pub const KEY_HEADER: &str = "x-console-key";
const MIN_KEY_BYTES: usize = 32;

/// A request from the console's own script, signed in or not.
#[derive(Clone)]
pub struct Browser {
    pub key: String,
    pub host: Option<HeaderValue>,
}

#[derive(Clone)]
pub struct Session {
    pub auth: Auth,
    pub login: Login,
    ticket: String,
}

/// The session of an admin. It refuses before a body is read.
pub struct AdminSession(pub Session);

fn is_https(gateway: &Gateway) -> bool {
    gateway.site.public_url.as_ref().is_some_and(|url| url.scheme() == "https")
}

/// Two instances on one host must not overwrite each other's.
fn cookie_name(gateway: &Gateway) -> String {
    let prefix = if is_https(gateway) { "__Host-" } else { "" };
    format!("{prefix}mcplane-{}", hex::encode(&derive(&gateway.key, "console cookie name")[..4]))
}

fn cookie(gateway: &Gateway, value: &str, seconds: i64) -> String {
    let secure = if is_https(gateway) { "; Secure" } else { "" };
    format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}", cookie_name(gateway))
}

fn signer(gateway: &Gateway) -> Signer {
    Signer::new(&gateway.key, "console session")
}

fn signed_out() -> Problem {
    Code::Unauthenticated.because("You are not signed in. Reload the page to sign in.")
}

impl Browser {
    /// Nothing for a request that does not come from the script.
    pub fn of(gateway: &Gateway, headers: &HeaderMap) -> Result<Option<Self>> {
        let host = gateway.site.check(headers)?.cloned();
        let key = headers.get(KEY_HEADER).and_then(|key| key.to_str().ok()).filter(|key| key.len() >= MIN_KEY_BYTES);
        Ok(key.map(|key| Self { key: key.into(), host }))
    }

    /// Nothing if there is no cookie for this browser's key, and an error if there is one whose login has ended.
    pub async fn session(&self, gateway: &Gateway, headers: &HeaderMap) -> Result<Option<Session>> {
        let (start, signer) = (cookie_name(gateway) + "=", signer(gateway));
        // Other servers on this host can add cookies of any name and content.
        let cookies = headers.get_all(COOKIE).iter().flat_map(|header| header.as_bytes().split(|byte| *byte == b';'));
        let mut values = cookies.filter_map(|cookie| cookie.trim_ascii().strip_prefix(start.as_bytes()));
        let ticket = values.find_map(|value| String::from_utf8(signer.open(&self.key, value)?).ok());
        let Some(ticket) = ticket else { return Ok(None) };
        Session::open(gateway, ticket, self.host.clone()).await.map(Some)
    }

    /// Returns the value of `Set-Cookie`.
    pub async fn sign_in(&self, gateway: &Gateway, login: &Login) -> Result<String> {
        let (person, slot) = (gateway.person(login)?, gateway.audit.reserve().await?);
        let ticket = gateway.issue_ticket(Purpose::Session, login).await?;
        slot.fill(audit::entry(Event::Config, &person, "signed_in").into());
        Ok(cookie(gateway, &signer(gateway).sign(&self.key, ticket.as_bytes()), LOGIN_LIFE.as_secs()))
    }
}

impl Session {
    async fn open(gateway: &Gateway, ticket: String, host: Option<HeaderValue>) -> Result<Self> {
        let login = gateway.read_ticket(Purpose::Session, &ticket).await?;
        let login = login.ok_or_else(|| Code::Unauthenticated.because("Your session has ended."))?;
        // There is no bearer token, so nothing that has to renew one can be done with this.
        let auth = Auth {
            caller: gateway.person(&login)?,
            authorization: HeaderValue::from_static(""),
            host,
            traceparent: None,
        };
        count_connection(&gateway.quotas, &auth.caller)?;
        Ok(Self { auth, login, ticket })
    }

    pub fn caller(&self) -> &Caller {
        &self.auth.caller
    }

    /// The session as things stand now.
    pub async fn renew(self, gateway: &Gateway) -> Result<Self> {
        Self::open(gateway, self.ticket, self.auth.host).await
    }

    /// Returns the value of `Set-Cookie`.
    pub async fn end(&self, gateway: &Gateway) -> Result<String> {
        gateway.spend_ticket(Purpose::Session, &self.ticket).await?;
        Ok(cookie(gateway, "", 0))
    }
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
