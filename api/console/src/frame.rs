//! What is around every page: the session, the sections and the stream of changes.

use askama::Template;
use axum::Extension;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use futures::StreamExt;
use http::header::ACCEPT;
use http::{Method, StatusCode};
use mcplane_crds::instance::Role;
use mcplane_gateway::identity::Session;
use mcplane_gateway::{Caller, Code, Gateway, Result};
use serde::Deserialize;

use super::session::KEY_HEADER;
use super::{Navigate, Page, Person, filters, login, render, session};
use mcplane_http::server::{ApiError, ApiResult, Shared, Usage, event_stream};

const MAX_PROBLEM_BYTES: usize = 1 << 20;

/// The sections, with the least role that may use each.
const SECTIONS: &[(&str, &str, Role)] = &[
    ("servers", "Servers", Role::Writer),
    ("approvals", "Approvals", Role::Writer),
    ("registry", "Registry", Role::Writer),
    ("playground", "Playground", Role::Writer),
    ("accounts", "Accounts", Role::Writer),
    ("clients", "Clients", Role::Auditor),
    ("activity", "Activity", Role::Auditor),
    ("conversations", "Conversations", Role::Writer),
    ("policies", "Policies", Role::Admin),
    ("tokens", "Tokens", Role::Admin),
    ("settings", "Settings", Role::Admin),
];

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    /// The path of the public URL. The script puts it before links, but cannot do so for what a page loads.
    prefix: &'a str,
    page: &'a Page,
    person: Option<&'a Caller>,
    sections: Vec<(&'a str, &'a str)>,
    current: &'a str,
    pending: usize,
    /// Whether the script has yet to ask for the real page.
    is_placeholder: bool,
}

#[derive(Template, Deserialize)]
#[template(path = "problem.html")]
struct ProblemPage {
    title: String,
    detail: String,
}

impl ProblemPage {
    async fn of(response: Response) -> Self {
        let body = axum::body::to_bytes(response.into_body(), MAX_PROBLEM_BYTES).await.unwrap_or_default();
        let unknown = |_| Self { title: "Error".into(), detail: "This page cannot be shown.".into() };
        serde_json::from_slice(&body).unwrap_or_else(unknown)
    }
}

pub async fn middleware(State(gateway): Shared, request: Request, next: Next) -> ApiResult<Response> {
    Ok(framed(&gateway, request, |request| next.run(request)).await?)
}

/// Finds the session before a handler runs, and afterwards makes a whole page of its part or its refusal.
async fn framed<F>(gateway: &Gateway, mut request: Request, handler: impl FnOnce(Request) -> F) -> Result<Response>
where
    F: Future<Output = Response>,
{
    let is_page = matches!(*request.method(), Method::GET | Method::HEAD);
    let uri = request.uri().clone();
    let here = uri.path_and_query().map_or("/", |here| here.as_str());
    let Some(browser) = session::browser(gateway, request.headers())? else {
        if !is_page {
            return Err(Code::Forbidden.because("Only the console's own pages can send this."));
        }
        let page = &login::page(gateway, here, "");
        let prefix = gateway.site.prefix();
        let frame =
            Frame { prefix, page, person: None, sections: vec![], current: "", pending: 0, is_placeholder: true };
        return Ok(render(&frame).into_response());
    };
    let found = session::find(gateway, &browser, Usage::of(request.extensions())).await;
    let (session, sign_out_reason) = match found {
        Ok(session) => (session, String::new()),
        Err(problem) if problem.code == Code::Unauthenticated => (None, problem.detail),
        Err(problem) => return Err(problem),
    };
    request.extensions_mut().insert(browser);
    if let Some(session) = &session {
        if let Some(id) = session::request_id(request.headers()) {
            gateway.identity.accept_once(session, id).await?;
        }
        request.extensions_mut().insert(session.clone());
    }

    let mut response = handler(request).await;
    let status = response.status();
    let page = match response.extensions_mut().remove::<Page>() {
        Some(page) => page,
        None if !is_page || status.is_success() => return Ok(response),
        None if status == StatusCode::UNAUTHORIZED => login::page(gateway, here, &sign_out_reason),
        None => {
            let problem = ProblemPage::of(response).await;
            Page::new(&problem.title, &problem)
        }
    };
    let frame = render_frame(gateway, &page, session.as_ref().map(Session::caller), uri.path()).await?;
    Ok((status, frame).into_response())
}

/// Answers a URL that no route has: a browser with a page, and any other client with a problem document.
pub async fn unknown(State(gateway): Shared, request: Request) -> Response {
    let headers = request.headers();
    let takes_pages = headers.get(ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"));
    if request.method() != Method::GET || !(takes_pages || headers.contains_key(KEY_HEADER)) {
        return ApiError(Code::NotFound.because("There is no such route. MCP is served at /mcp.")).into_response();
    }
    let missing = ApiError(Code::NotFound.because("There is no such page.")).into_response();
    let mut page = framed(&gateway, request, |_| async { missing }).await.map_err(ApiError).into_response();
    // The placeholder page has the status 200.
    if page.status().is_success() {
        *page.status_mut() = StatusCode::NOT_FOUND;
    }
    page
}

async fn render_frame(gateway: &Gateway, page: &Page, caller: Option<&Caller>, path: &str) -> Result<Html<String>> {
    let usable = SECTIONS.iter().filter(|(.., least)| caller.is_some_and(|caller| caller.role >= *least));
    let usable = usable.filter(|(path, ..)| *path != "clients" || gateway.authorization.is_enabled());
    let sections = usable.map(|(path, name, _)| (*path, *name)).collect();
    let pending = match caller {
        Some(caller) => gateway.approvals.count_pending(caller).await?,
        None => 0,
    };
    let current = path.split('/').nth(1).unwrap_or_default();
    let prefix = gateway.site.prefix();
    Ok(render(&Frame { prefix, page, person: caller, sections, current, pending, is_placeholder: false }))
}

#[derive(Template)]
#[template(path = "guest.html")]
struct Guest<'a> {
    subject: &'a str,
}

pub async fn home(Person(_, auth): Person) -> Response {
    match auth.caller.role {
        Role::Guest => Page::new("Guest", &Guest { subject: &auth.caller.subject }).into_response(),
        Role::Auditor => Navigate("/activity".into()).into_response(),
        Role::Writer | Role::Admin => Navigate("/servers".into()).into_response(),
    }
}

/// The frame alone, for a page that has nothing else to keep up to date.
pub async fn idle(_: Person) -> Page {
    Page::default()
}

/// Says that something has happened, and not what: the script reads its page again.
pub async fn changes(Person(gateway, _): Person, Extension(session): Extension<Session>) -> Response {
    let ended = gateway.identity.clone().ended(session.auth.clone());
    event_stream(gateway.activity.clone().changes(session).take_until(ended).map(|()| ("change", "{}".to_owned())))
}
