//! The pages on which a person logs in to a server, or enters their key for one.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::Uri;
use mcplane_gateway::accounts::{AccountKind, AccountView};
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::identity::Arrival;
use mcplane_gateway::problem::{Code, Problem, Result};

use super::filters;
use super::page::{Fields, Form, Go, Page, Pager, Position};
use super::session::Session;
use crate::server::extract::{Name, Path, Query, Shared};
use crate::server::{ApiResult, status_of};

const PAGE_ACCOUNTS: usize = 50;

#[derive(Template)]
#[template(path = "accounts.html")]
struct List<'a> {
    accounts: &'a [AccountView],
    subject: &'a str,
    pager: Pager,
}

pub async fn list(
    State(gateway): Shared,
    session: Session,
    uri: Uri,
    Query(Position { skip }): Query<Position>,
) -> ApiResult<Page> {
    let (mut all, subject) = (gateway.accounts.list(&session.auth)?, &*session.caller().subject);
    all.sort_by_key(|account| account.subject.as_ref().is_some_and(|holder| holder != subject));
    let accounts = &all[skip.min(all.len())..skip.saturating_add(PAGE_ACCOUNTS).min(all.len())];
    Ok(Page::new("Accounts", &List { accounts, subject, pager: Pager::over(&uri, skip, PAGE_ACCOUNTS, all.len()) }))
}

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage {
    account: AccountView,
    /// For a login: the provider's origin and the scopes, or why there can be none.
    terms: Option<Result<(String, Vec<String>)>>,
    /// How the connection under the account is doing, if not well.
    trouble: Option<String>,
    may_remove: bool,
    /// Why the login that was just tried did not work.
    failure: Option<Problem>,
}

pub async fn show(State(gateway): Shared, session: Session, Path(Name { name }): Path<Name>) -> ApiResult<Page> {
    Ok(page(&gateway, &session, name, None).await?)
}

async fn page(gateway: &Gateway, session: &Session, name: String, failure: Option<Problem>) -> Result<Page> {
    let (account, caller) = (gateway.accounts.get(&session.auth, &name)?, session.caller());
    let terms = match account.kind {
        AccountKind::Login => Some(gateway.accounts.login_terms(caller, &name).await),
        AccountKind::Key => None,
    };
    let links = if account.since.is_some() { gateway.access.visible(caller, Some(&name)).await } else { Vec::new() };
    let trouble = links.iter().find(|link| link.has_failed()).map(|link| match link.needs_login() {
        true => "The server no longer accepts it.".into(),
        false => link.health().message,
    });
    let may_remove = account.since.is_some() && (account.subject.is_some() || caller.is_admin());
    Ok(Page::new(format!("Log in to {name}"), &AccountPage { account, terms, trouble, may_remove, failure }))
}

pub async fn act(
    State(gateway): Shared,
    session: Session,
    Path(Name { name }): Path<Name>,
    Form(fields): Form<Fields>,
) -> ApiResult<Go> {
    let (caller, identity) = (session.caller(), fields.get("identity"));
    match fields.get("do") {
        "login" => {
            return Ok(Go(gateway
                .accounts
                .begin_login(&session.auth, &name, (identity, fields.get("provider")))
                .await?));
        }
        "key" => gateway.accounts.enter_key(caller, &name, fields.get("key").into(), Some(identity)).await?,
        "remove" => {
            gateway.accounts.remove(caller, &name, fields.has("subject").then(|| fields.get("subject"))).await?
        }
        _ => return Err(Code::InvalidRequest.because("The form does not say what to do.").into()),
    }
    Ok(Go::again())
}

pub async fn arrive(State(gateway): Shared, session: Session, Query(arrival): Query<Arrival>) -> ApiResult<Response> {
    Ok(match gateway.accounts.finish_login(session.caller(), arrival).await? {
        (server, Ok(())) => Go(format!("/accounts/{server}")).into_response(),
        (server, Err(problem)) => {
            (status_of(problem.code), page(&gateway, &session, server, Some(problem)).await?).into_response()
        }
    })
}
