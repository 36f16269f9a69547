//! The instance as a whole: its switch, its claim and its registries.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use mcplane_crds::instance::RegistryType;
use mcplane_crds::{McpInstanceSpec, origin};
use mcplane_gateway::admin::RegistryChange;
use mcplane_gateway::problem::Code;
use mcplane_gateway::registry::{KeyOrigin, Source};
use serde::Deserialize;

use super::page::{Form, Go, Page, render};
use super::session::AdminSession;
use super::{Shared, filters};
use crate::server::ApiResult;

#[derive(Template)]
#[template(path = "settings.html")]
struct Settings<'a> {
    spec: &'a McpInstanceSpec,
    /// The file that declares the instance. It cannot be changed here then.
    file: Option<&'a str>,
    is_off_by_environment: bool,
    url: String,
    registries: Vec<Source>,
}

pub async fn show(State(gateway): Shared, AdminSession(session): AdminSession) -> ApiResult<Page> {
    let desired = gateway.desired();
    let absent = || Code::NotFound.because("There is no McpInstance. Create it with kubectl.");
    let instance = desired.instance.as_ref().ok_or_else(absent)?;
    let settings = Settings {
        spec: &instance.spec,
        file: origin::file(&instance.metadata),
        is_off_by_environment: gateway.connections.planner.host.switched_off,
        url: gateway.site.base_url(session.auth.host.as_ref()),
        registries: gateway.sources()?,
    };
    Ok(Page::new("Settings", &settings))
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Action {
    SwitchOn {},
    SwitchOff {},
    WeighClaim { owner: String },
    Claim { owner: String },
    AddRegistry { name: String, url: String, r#type: RegistryType },
    SetKey { name: String, key: String },
    ClearKey { name: String },
    RemoveRegistry { name: String },
}

#[derive(Template)]
#[template(path = "claim.html")]
struct Consequences<'a> {
    owner: &'a str,
    stopped: Vec<String>,
}

pub async fn act(
    State(gateway): Shared,
    AdminSession(session): AdminSession,
    Form(action): Form<Action>,
) -> ApiResult<Response> {
    let admin = session.caller();
    let keyed = |key: Option<String>| RegistryChange { key: Some(key.map(Into::into)), ..Default::default() };
    match action {
        Action::SwitchOn {} => gateway.switch(admin, true).await?,
        Action::SwitchOff {} => gateway.switch(admin, false).await?,
        Action::WeighClaim { owner } => {
            let stopped = gateway.claim(admin, owner.trim(), true).await?;
            return Ok(render(&Consequences { owner: owner.trim(), stopped }).into_response());
        }
        Action::Claim { owner } => drop(gateway.claim(admin, owner.trim(), false).await?),
        Action::AddRegistry { name, .. } if gateway.sources()?.iter().any(|source| source.name == name) => {
            return Err(Code::Conflict.because("There is a registry of this name already.").into());
        }
        Action::AddRegistry { name, url, r#type } => {
            let change = RegistryChange { r#type: Some(r#type), url: Some(Some(url)), ..Default::default() };
            gateway.put_registry(admin, &name, change).await?;
        }
        Action::SetKey { name, key } => gateway.put_registry(admin, &name, keyed(Some(key))).await?,
        Action::ClearKey { name } => gateway.put_registry(admin, &name, keyed(None)).await?,
        Action::RemoveRegistry { name } => gateway.remove_registry(admin, &name).await?,
    }
    Ok(Go::again().into_response())
}
