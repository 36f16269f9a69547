//! The page on which a person enters a secret that an agent has asked for.

use askama::Template;
use axum::extract::State;
use mcplane_gateway::setup::Handle;
use secrecy::SecretString;
use serde::Deserialize;

use super::filters;
use super::page::{Form, Go, Page};
use super::session::Session;
use crate::server::ApiResult;
use crate::server::extract::{Id, Path, Shared};

#[derive(Template)]
#[template(path = "handle.html")]
struct HandlePage {
    handle: Handle,
}

pub async fn show(State(gateway): Shared, session: Session, Path(Id { id }): Path<Id>) -> ApiResult<Page> {
    Ok(Page::new("Enter a secret", &HandlePage { handle: gateway.setup.handle(session.caller(), &id).await? }))
}

#[derive(Deserialize)]
pub struct Entered {
    value: SecretString,
}

pub async fn fill(
    State(gateway): Shared,
    session: Session,
    Path(Id { id }): Path<Id>,
    Form(Entered { value }): Form<Entered>,
) -> ApiResult<Go> {
    gateway.setup.fill_handle(session.caller(), &id, value).await?;
    Ok(Go::again())
}
