//! MCP clients: the page on which a person lets one in, and the list of those that are in.

use askama::Template;
use mcplane_gateway::authorization::{AuthorizationRequest, ClientView, Consent};
use mcplane_gateway::protected_resource::ProtectedResource;
use serde::Deserialize;

use super::login::with_host;
use super::{Form, Navigate, Page, Pager, Paging, Person, Visitor, filters};
use mcplane_http::server::{ApiResult, Path, Query};

const PAGE_CLIENTS: usize = 50;

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    consent: &'a Consent,
    /// Each provider's issuer, and its host.
    providers: Vec<(&'a str, String)>,
}

pub async fn ask(Visitor(gateway, browser): Visitor, Query(request): Query<AuthorizationRequest>) -> ApiResult<Page> {
    let consent = &gateway.authorization.consent(&browser, request).await?;
    let providers = consent.issuers.iter().filter_map(|issuer| with_host(issuer)).collect();
    Ok(Page::new("Let a client in", &ConsentPage { consent, providers }))
}

#[derive(Deserialize)]
pub struct Choice {
    /// With none, the person has refused.
    issuer: Option<String>,
}

pub async fn answer(
    Visitor(gateway, browser): Visitor,
    Query(request): Query<AuthorizationRequest>,
    Form(choice): Form<Choice>,
) -> ApiResult<Navigate> {
    Ok(Navigate(match choice.issuer {
        Some(issuer) => gateway.authorization.allow(&browser, request, issuer).await?,
        None => gateway.authorization.deny(&browser, request).await?,
    }))
}

#[derive(Template)]
#[template(path = "clients.html")]
struct List {
    clients: Vec<ClientView>,
    pager: Pager,
}

pub async fn list(Person(gateway, auth): Person, paging: Paging) -> ApiResult<Page> {
    let mut all = gateway.authorization.clients(&auth.caller, None).await?;
    all.sort_by_key(|client| client.subject != *auth.caller.subject);
    let (clients, pager) = paging.page(PAGE_CLIENTS, all);
    Ok(Page::new("Clients", &List { clients, pager }))
}

pub async fn revoke(Person(gateway, auth): Person, Path(id): Path<String>) -> ApiResult<Navigate> {
    gateway.authorization.revoke_client(&auth.caller, &id).await?;
    Ok(Navigate::reload())
}
