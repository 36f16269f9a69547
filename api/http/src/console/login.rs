//! The ways in: a person's token, a one-time link and an identity provider. Also the way out, and on to a terminal.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::HeaderMap;
use http::header::SET_COOKIE;
use jiff::{SignedDuration, Timestamp};
use mcplane_gateway::accounts::Arrival;
use mcplane_gateway::escape::escape_invisible;
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::identity::{Attempt, Kind, Login, Purpose};
use mcplane_gateway::problem::{Code, Result, excerpt};
use mcplane_gateway::signer::{Signer, derive, random_id};
use mcplane_plan::desired::Desired;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::Shared;
use super::page::{Form, Go, Page, render};
use super::session::{Browser, Session};
use crate::server::ApiResult;
use crate::server::extract::{Body, Query};

const CALLBACK: &str = "/login/callback";
/// How long a person may take at their provider.
const ATTEMPT_LIFE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    next: &'a str,
    /// Why the last session ended.
    ending: &'a str,
    /// Each provider's issuer, and its host.
    providers: Vec<(&'a str, String)>,
}

pub fn page(gateway: &Gateway, next: &str, ending: &str) -> Page {
    let desired = gateway.desired();
    let providers = desired.identity_providers().iter().filter(|provider| provider.login.is_some());
    let providers = providers.filter_map(|provider| Some((&*provider.issuer, Url::parse(&provider.issuer).ok()?)));
    let providers = providers.map(|(issuer, url)| (issuer, url.authority().to_owned())).collect();
    Page::new("Sign in", &LoginPage { next, ending, providers })
}

/// Only a page of the console will do.
fn destination(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let is_spent = [CALLBACK, "/login/link"].iter().any(|spent| next.starts_with(spent));
    if is_plain && next.starts_with('/') && !next.starts_with("//") && !is_spent { next } else { "/" }
}

async fn enter(gateway: &Gateway, browser: &Browser, login: &Login, next: &str) -> Result<Response> {
    Ok(([(SET_COOKIE, browser.sign_in(gateway, login).await?)], Go(destination(next).into())).into_response())
}

#[derive(Deserialize)]
pub struct Credential {
    token: String,
    #[serde(default)]
    next: String,
}

pub async fn by_token(
    State(gateway): Shared,
    Extension(browser): Extension<Browser>,
    Form(form): Form<Credential>,
) -> ApiResult<Response> {
    let caller = gateway.identity.authenticate(form.token.trim(), &gateway.desired()).await?;
    if caller.kind != Kind::Person {
        return Err(Code::Forbidden
            .because("This is an agent's token, and only a person can sign in. Use your own.")
            .into());
    }
    Ok(enter(&gateway, &browser, &Login::Token { id: caller.credential.clone() }, &form.next).await?)
}

#[derive(Template)]
#[template(path = "link.html")]
struct LinkPage;

/// It takes a click, so that nobody is signed in as someone else by merely following a link.
pub async fn link() -> Page {
    Page::new("Sign in", &LinkPage)
}

pub async fn by_link(
    State(gateway): Shared,
    Extension(browser): Extension<Browser>,
    Form(form): Form<Credential>,
) -> ApiResult<Response> {
    let refusal = "This link has been used or has expired. Run `mcplane login` for a new one.";
    let login = gateway.spend_ticket(Purpose::Link, &form.token).await?;
    Ok(enter(&gateway, &browser, &login.ok_or_else(|| Code::Unauthenticated.because(refusal))?, "/").await?)
}

/// Travels to the provider and back as `state`, signed for the browser that set out.
#[derive(Serialize, Deserialize)]
struct Journey {
    issuer: String,
    next: String,
    id: String,
    since: Timestamp,
}

fn journeys(gateway: &Gateway) -> Signer {
    Signer::new(&gateway.key, "console journey")
}

fn attempt<'a>(gateway: &Gateway, desired: &'a Desired, browser: &Browser, journey: &Journey) -> Result<Attempt<'a>> {
    let mut providers = desired.identity_providers().iter().filter(|provider| provider.issuer == journey.issuer);
    let found = providers.find_map(|provider| Some((desired.instance.as_ref()?, provider, provider.login.as_ref()?)));
    let (instance, provider, login) = found.ok_or_else(|| Code::NotFound.because("There is no such provider."))?;
    Ok(Attempt {
        instance: &instance.spec,
        provider,
        login,
        redirect_uri: gateway.site.base_url(browser.host.as_ref()) + CALLBACK,
        verifier: hex::encode(derive(&gateway.key, &format!("console verifier {}", journey.id))),
    })
}

#[derive(Deserialize)]
pub struct Departure {
    issuer: String,
    next: String,
}

pub async fn to_provider(
    State(gateway): Shared,
    Extension(browser): Extension<Browser>,
    Form(Departure { issuer, next }): Form<Departure>,
) -> ApiResult<Go> {
    let (desired, journey) = (gateway.desired(), Journey { issuer, next, id: random_id(), since: Timestamp::now() });
    let state = journeys(&gateway).sign(&browser.key, &serde_json::to_vec(&journey).expect("a journey is plain data"));
    let attempt = attempt(&gateway, &desired, &browser, &journey)?;
    Ok(Go(gateway.identity.providers.begin_login(&attempt, &state).await?.into()))
}

pub async fn from_provider(
    State(gateway): Shared,
    Extension(browser): Extension<Browser>,
    Query(arrival): Query<Arrival>,
) -> Response {
    let journey = journeys(&gateway).open(&browser.key, arrival.state.as_bytes());
    let journey = journey.and_then(|json| serde_json::from_slice::<Journey>(&json).ok()).filter(|journey| {
        let is_from_there = arrival.iss.as_ref().is_none_or(|issuer| *issuer == journey.issuer);
        is_from_there && Timestamp::now() < journey.since + ATTEMPT_LIFE
    });
    let Some(journey) = journey else {
        return page(&gateway, "/", "That login took too long, or was begun in another browser.").into_response();
    };
    let entered = async {
        let refused = || format!("The provider did not sign you in ({}).", escape_invisible(&excerpt(&arrival.error)));
        let code = arrival.code.as_ref().ok_or_else(|| Code::Unauthenticated.because(refused()))?;
        let desired = gateway.desired();
        let attempt = attempt(&gateway, &desired, &browser, &journey)?;
        let verified = gateway.identity.providers.finish_login(&attempt, code, &desired).await?;
        enter(&gateway, &browser, &Login::at(attempt.provider, verified), &journey.next).await
    };
    entered.await.unwrap_or_else(|problem| page(&gateway, &journey.next, &problem.detail).into_response())
}

pub async fn end(State(gateway): Shared, session: Session) -> ApiResult<Response> {
    Ok(([(SET_COOKIE, session.end(&gateway).await?)], Go("/".into())).into_response())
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

/// A token that was made from another would outlive its revocation.
fn require_provider(session: &Session) -> Result<()> {
    let refusal =
        "You signed in with a token. Give the terminal that token, or sign out and sign in with your provider.";
    matches!(session.login, Login::Provider { .. }).then_some(()).ok_or_else(|| Code::Forbidden.because(refusal))
}

pub async fn terminal(session: Session, Query(terminal): Query<Terminal>) -> ApiResult<Page> {
    require_provider(&session)?;
    Ok(Page::new("Log a terminal in", &terminal))
}

pub async fn confirm_terminal(
    State(gateway): Shared,
    session: Session,
    Form(Terminal { challenge, port }): Form<Terminal>,
) -> ApiResult<Response> {
    require_provider(&session)?;
    let code = gateway.issue_ticket(Purpose::Terminal(&challenge), &session.login).await?;
    let advice = "Paste this into your own terminal within two minutes. Give it to nobody else.";
    Ok(match port {
        Some(port) => Go(format!("http://127.0.0.1:{port}/?code={code}")).into_response(),
        None => render(&ShownOnce { advice, secret: &code }).into_response(),
    })
}

#[derive(Deserialize)]
pub struct Redemption {
    code: String,
    verifier: String,
}

/// The terminal's own request, which comes with no browser and no token.
pub async fn redeem(
    State(gateway): Shared,
    headers: HeaderMap,
    Body(sent): Body<Redemption>,
) -> ApiResult<Json<Value>> {
    gateway.site.check(&headers)?;
    let (token, record) = gateway.log_terminal_in(sent.code.trim(), &sent.verifier).await?;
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
