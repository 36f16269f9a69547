//! The instance as a whole: its switch, its claim, its webhooks and its registries.

use askama::Template;
use axum::response::{IntoResponse, Response};
use mcplane_crds::instance::RegistryType;
use mcplane_crds::{McpInstanceSpec, digest};
use mcplane_gateway::Code;
use mcplane_gateway::admin::{Claim, ClaimEffects, RegistryChange};
use mcplane_gateway::registry::{KeyOrigin, Source};
use mcplane_gateway::webhooks::WebhookView;
use serde::Deserialize;

use super::servers::people;
use super::{Admin, Form, Navigate, Page, filters, render};
use mcplane_http::server::ApiResult;

#[derive(Template)]
#[template(path = "settings.html")]
struct Settings<'a> {
    spec: &'a McpInstanceSpec,
    /// The file that declares the instance. It cannot be changed here then.
    file: Option<&'a str>,
    is_off_by_environment: bool,
    url: String,
    registries: Vec<Source>,
    webhooks: Vec<WebhookView>,
}

pub async fn show(Admin(gateway, auth): Admin) -> ApiResult<Page> {
    let instance = gateway.admin.instance(&auth.caller);
    let absent = || Code::NotFound.because("There is no McpInstance. Create it with kubectl.");
    let settings = Settings {
        spec: instance.spec.as_ref().ok_or_else(absent)?,
        file: instance.file.as_deref(),
        is_off_by_environment: instance.is_off_by_environment,
        url: gateway.site.base_url(auth.host.as_ref()),
        registries: gateway.registries.list(&auth.caller)?,
        webhooks: gateway.webhooks.list(&auth.caller).await?,
    };
    Ok(Page::new("Settings", &settings))
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Action {
    SwitchOn {},
    SwitchOff {},
    #[serde(rename = "weigh-claim")]
    PreviewClaim {
        owner: String,
    },
    Claim {
        owner: String,
        /// Identifies the effects that were shown.
        seen: String,
    },
    SetPrivateDestinations {
        destinations: String,
        seen: String,
    },
    AddRegistry {
        name: String,
        url: String,
        r#type: RegistryType,
    },
    SetKey {
        name: String,
        key: String,
    },
    ClearKey {
        name: String,
    },
    RemoveRegistry {
        name: String,
    },
}

#[derive(Template)]
#[template(path = "claim.html")]
struct ClaimPreview<'a> {
    owner: &'a str,
    effects: ClaimEffects,
}

impl ClaimPreview<'_> {
    fn stops_nothing(&self) -> bool {
        let ClaimEffects { stopped, stopped_registries, stopped_webhooks, stopped_guards, uncertain, .. } =
            &self.effects;
        [stopped, stopped_registries, stopped_webhooks, stopped_guards, uncertain].iter().all(|names| names.is_empty())
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}

pub async fn act(Admin(gateway, auth): Admin, Form(action): Form<Action>) -> ApiResult<Response> {
    let admin = &auth.caller;
    let set_key = |key: Option<String>| RegistryChange { key: Some(key.map(Into::into)), ..Default::default() };
    let claim_for = |owner: &str| Claim { owner_subject: owner.into(), private_destinations: Vec::new() };
    match action {
        Action::SwitchOn {} => gateway.admin.switch(admin, true).await?,
        Action::SwitchOff {} => gateway.admin.switch(admin, false).await?,
        Action::PreviewClaim { owner } => {
            let effects = gateway.admin.claim(admin, &claim_for(&owner), true).await?;
            return Ok(render(&ClaimPreview { owner: owner.trim(), effects }).into_response());
        }
        Action::Claim { owner, seen } => {
            if digest(&gateway.admin.claim(admin, &claim_for(&owner), true).await?) != seen {
                return Err(Code::Conflict
                    .because("What would stop has changed. Press Claim… again to see it.")
                    .into());
            }
            gateway.admin.claim(admin, &claim_for(&owner), false).await?;
        }
        Action::SetPrivateDestinations { destinations, seen } => {
            gateway.admin.set_private_destinations(admin, &words(&seen), words(&destinations)).await?;
        }
        Action::AddRegistry { name, url, r#type } => gateway.admin.add_registry(admin, &name, r#type, url).await?,
        Action::SetKey { name, key } => gateway.admin.put_registry(admin, &name, set_key(Some(key))).await?,
        Action::ClearKey { name } => gateway.admin.put_registry(admin, &name, set_key(None)).await?,
        Action::RemoveRegistry { name } => gateway.admin.remove_registry(admin, &name).await?,
    }
    Ok(Navigate::reload().into_response())
}
