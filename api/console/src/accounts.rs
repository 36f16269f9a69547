//! The pages on which a person logs in to a server, or enters a key or a secret that an agent has asked for.

use askama::Template;
use axum::response::{IntoResponse, Response};
use mcplane_gateway::accounts::{AccountHealth, AccountKind, AccountState, AccountView, ClientChoice, LoginTerms};
use mcplane_gateway::identity::OAuthCallback;
use mcplane_gateway::setup::Handle;
use mcplane_gateway::{Auth, Code, Gateway, Problem, Result};
use secrecy::SecretString;
use serde::Deserialize;

use super::{Fields, Form, Navigate, Page, Pager, Paging, Person, filters};
use mcplane_http::server::{ApiResult, Path, Query, status_of};

const PAGE_ACCOUNTS: usize = 50;

#[derive(Template)]
#[template(path = "accounts.html")]
struct List<'a> {
    accounts: Vec<AccountView>,
    subject: &'a str,
    pager: Pager,
}

pub async fn list(Person(gateway, auth): Person, paging: Paging) -> ApiResult<Page> {
    let subject = &*auth.caller.subject;
    let mut all = gateway.accounts.list(&auth)?;
    all.sort_by_key(|account| account.subject.as_ref().is_some_and(|holder| holder != subject));
    let (accounts, pager) = paging.page(PAGE_ACCOUNTS, all);
    Ok(Page::new("Accounts", &List { accounts, subject, pager }))
}

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage {
    account: AccountView,
    /// For a login: its terms, or why there can be none.
    terms: Option<Result<LoginTerms>>,
    health: Option<AccountHealth>,
    may_remove: bool,
    /// Why the login that was just tried did not work.
    failure: Option<Problem>,
}

impl AccountPage {
    fn missing_scopes(&self) -> &[String] {
        self.terms.iter().flatten().next().map_or(&[], |terms| &terms.missing)
    }
}

pub async fn show(Person(gateway, auth): Person, Path(name): Path<String>) -> ApiResult<Page> {
    Ok(page(&gateway, &auth, name, None).await?)
}

async fn page(gateway: &Gateway, auth: &Auth, name: String, failure: Option<Problem>) -> Result<Page> {
    let caller = &auth.caller;
    let account = gateway.accounts.get(auth, &name)?;
    let terms = match account.kind {
        AccountKind::Login => Some(gateway.accounts.login_terms(auth, &name).await),
        AccountKind::Key => None,
    };
    let health = gateway.accounts.health(caller, &name).await?;
    let may_remove = account.since.is_some() && (account.subject.is_some() || caller.is_admin());
    Ok(Page::new(format!("Log in to {name}"), &AccountPage { account, terms, health, may_remove, failure }))
}

pub async fn act(
    Person(gateway, auth): Person,
    Path(name): Path<String>,
    Form(fields): Form<Fields>,
) -> ApiResult<Navigate> {
    let identity = fields.get("identity");
    let subject = fields.has("subject").then(|| fields.get("subject"));
    match fields.get("do") {
        action @ ("login" | "register") => {
            let choice = if action == "login" { ClientChoice::Preferred } else { ClientChoice::Registered };
            let url = gateway.accounts.begin_login(&auth, &name, (identity, fields.get("provider")), choice).await?;
            return Ok(Navigate(url));
        }
        "key" => gateway.accounts.enter_key(&auth.caller, &name, fields.get("key").into(), Some(identity)).await?,
        "remove" => gateway.accounts.remove(&auth.caller, &name, subject).await?,
        _ => return Err(Code::InvalidRequest.because("The form does not say what to do.").into()),
    }
    Ok(Navigate::reload())
}

pub async fn finish_login(Person(gateway, auth): Person, Query(callback): Query<OAuthCallback>) -> ApiResult<Response> {
    Ok(match gateway.accounts.finish_login(&auth.caller, callback).await? {
        (server, Ok(())) => Navigate(format!("/accounts/{server}")).into_response(),
        (server, Err(problem)) => {
            (status_of(problem.code), page(&gateway, &auth, server, Some(problem)).await?).into_response()
        }
    })
}

#[derive(Template)]
#[template(path = "handle.html")]
struct HandlePage {
    handle: Handle,
}

pub async fn show_handle(Person(gateway, auth): Person, Path(id): Path<String>) -> ApiResult<Page> {
    Ok(Page::new("Enter a secret", &HandlePage { handle: gateway.setup.handle(&auth.caller, &id).await? }))
}

#[derive(Deserialize)]
pub struct SecretForm {
    value: SecretString,
}

pub async fn fill_handle(
    Person(gateway, auth): Person,
    Path(id): Path<String>,
    Form(form): Form<SecretForm>,
) -> ApiResult<Navigate> {
    gateway.setup.fill_handle(&auth.caller, &id, form.value).await?;
    Ok(Navigate::reload())
}
