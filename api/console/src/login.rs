//! Signing in with a person's token, a one-time link or an identity provider, signing out, and logging a terminal in.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::HeaderMap;
use http::header::SET_COOKIE;
use mcplane_gateway::Gateway;
use mcplane_gateway::authorization::LoginOutcome;
use mcplane_gateway::identity::{LOGIN_CALLBACK, LOGIN_LIFE, OAuthCallback, Session};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::session::cookie;
use super::{Form, Navigate, Page, Person, Visitor, render};
use mcplane_http::server::{ApiResult, Body, Query, Shared, status_of};

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    prefix: &'a str,
    next: &'a str,
    /// Why the last session ended.
    sign_out_reason: &'a str,
    /// Each provider's issuer, and its host.
    providers: Vec<(&'a str, String)>,
}

pub fn page(gateway: &Gateway, next: &str, sign_out_reason: &str) -> Page {
    let providers = gateway.identity.public_providers();
    let providers = providers.iter().filter(|provider| provider.has_login);
    let providers = providers.filter_map(|provider| with_host(&provider.issuer)).collect();
    Page::new("Sign in", &LoginPage { prefix: gateway.site.prefix(), next, sign_out_reason, providers })
}

/// An issuer, and what a button calls it.
pub fn with_host(issuer: &str) -> Option<(&str, String)> {
    Some((issuer, Url::parse(issuer).ok()?.authority().to_owned()))
}

/// Where to go after signing in. It is always a page of the console.
fn destination(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let is_one_time = [LOGIN_CALLBACK, "/login/link"].iter().any(|path| next.starts_with(path));
    if is_plain && next.starts_with('/') && !next.starts_with("//") && !is_one_time { next } else { "/" }
}

fn start_session(gateway: &Gateway, value: &str, next: &str) -> Response {
    ([(SET_COOKIE, cookie(gateway, value, LOGIN_LIFE.as_secs()))], Navigate(destination(next).into())).into_response()
}

#[derive(Deserialize)]
pub struct Credential {
    token: String,
    #[serde(default)]
    next: String,
}

pub async fn by_token(Visitor(gateway, browser): Visitor, Form(form): Form<Credential>) -> ApiResult<Response> {
    Ok(start_session(&gateway, &gateway.identity.sign_in_with_token(&browser, form.token.trim()).await?, &form.next))
}

#[derive(Template)]
#[template(path = "link.html")]
struct LinkPage<'a> {
    prefix: &'a str,
}

/// It takes a click, so that nobody is signed in as someone else by merely following a link.
pub async fn link(State(gateway): Shared) -> Page {
    Page::new("Sign in", &LinkPage { prefix: gateway.site.prefix() })
}

pub async fn by_link(Visitor(gateway, browser): Visitor, Form(form): Form<Credential>) -> ApiResult<Response> {
    Ok(start_session(&gateway, &gateway.identity.sign_in_with_link(&browser, &form.token).await?, &form.next))
}

#[derive(Deserialize)]
pub struct ProviderChoice {
    issuer: String,
    next: String,
}

pub async fn to_provider(Visitor(gateway, browser): Visitor, Form(form): Form<ProviderChoice>) -> ApiResult<Navigate> {
    Ok(Navigate(gateway.identity.begin_login(&browser, form.issuer, form.next).await?))
}

#[derive(Template)]
#[template(path = "client_refused.html")]
struct ClientRefused<'a> {
    detail: &'a str,
    client_url: String,
}

/// The provider knows one redirect URI, for the console and for clients.
pub async fn from_provider(
    Visitor(gateway, browser): Visitor,
    Query(callback): Query<OAuthCallback>,
) -> ApiResult<Response> {
    if let Some(LoginOutcome { client_url, refusal }) = gateway.authorization.finish(&browser, &callback).await {
        let Some(problem) = refusal else { return Ok(Navigate(client_url).into_response()) };
        let page = Page::new("The client is not logged in", &ClientRefused { detail: &problem.detail, client_url });
        return Ok((status_of(problem.code), page).into_response());
    }
    Ok(match gateway.identity.finish_login(&browser, &callback).await {
        (next, Ok(value)) => start_session(&gateway, &value, &next),
        (next, Err(problem)) => page(&gateway, &next, &problem.detail).into_response(),
    })
}

pub async fn sign_out(Person(gateway, _): Person, Extension(session): Extension<Session>) -> ApiResult<Response> {
    gateway.identity.sign_out(&session).await?;
    Ok(([(SET_COOKIE, cookie(&gateway, "", 0))], Navigate("/".into())).into_response())
}

#[derive(Template, Deserialize)]
#[template(path = "terminal.html")]
pub struct Terminal {
    challenge: String,
    /// Where on this computer the terminal listens. With none, the person carries the code to it.
    port: Option<u16>,
}

#[derive(Template)]
#[template(path = "secret.html")]
pub struct ShownOnce<'a> {
    pub advice: &'a str,
    pub secret: &'a str,
}

pub async fn terminal(_: Person, session: Extension<Session>, Query(terminal): Query<Terminal>) -> ApiResult<Page> {
    session.require_provider()?;
    Ok(Page::new("Log a terminal in", &terminal))
}

pub async fn confirm_terminal(
    Person(gateway, _): Person,
    Extension(session): Extension<Session>,
    Form(Terminal { challenge, port }): Form<Terminal>,
) -> ApiResult<Response> {
    let code = gateway.identity.terminal_code(&session, &challenge).await?;
    let advice = "Paste this into your own terminal within two minutes. Give it to nobody else.";
    Ok(match port {
        Some(port) => Navigate(format!("http://127.0.0.1:{port}/?code={code}")).into_response(),
        None => render(&ShownOnce { advice, secret: &code }).into_response(),
    })
}

#[derive(Deserialize)]
pub struct CodeExchange {
    code: String,
    verifier: String,
}

/// The terminal's own request, which comes with no browser and no token.
pub async fn exchange_code(
    State(gateway): Shared,
    headers: HeaderMap,
    Body(sent): Body<CodeExchange>,
) -> ApiResult<Json<Value>> {
    gateway.site.check(&headers)?;
    let (token, record) = gateway.identity.log_terminal_in(sent.code.trim(), &sent.verifier).await?;
    Ok(Json(json!({"token": token, "subject": record.caller.subject, "expiresAt": record.expires_at})))
}

#[cfg(test)]
mod tests {
    use super::destination;

    #[test]
    fn a_login_leads_only_to_a_page_of_the_console() {
        assert_eq!(destination("/approvals/1?a=b"), "/approvals/1?a=b");
        for next in ["//a.example", "/\\a.example", "/\t/a.example", "https://a.example", "javascript:x", ""] {
            assert_eq!(destination(next), "/", "{next:?}");
        }
    }
}
