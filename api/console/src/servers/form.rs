//! Adding and editing a server.

use askama::Template;
use axum::response::Html;
use mcplane_crds::server::{Package, Reason, Remote, Setting, Stdio, Trust, ValueSource};
use mcplane_crds::{McpServerSpec, digest, gate};
use mcplane_gateway::admin::ApprovedBy;
use mcplane_gateway::servers::Tested;
use mcplane_gateway::{Caller, Code, Gateway, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ServerRow;
use super::draft::{Draft, blank_spec};
use super::options::{GROUPS, Kind, SpecOption};
use super::sign_in::SignIn;
use crate::{Admin, Fields, Form, Navigate, Page, filters, render};
use mcplane_http::server::{ApiResult, Path, Query};

#[derive(Template)]
#[template(path = "server_form.html")]
struct Editor {
    /// Empty for a new server.
    name: String,
    spec: McpServerSpec,
    /// The spec again, for the fields that go by their paths.
    json: Value,
    stored_keys: Vec<String>,
    stdio_allowed: bool,
    /// Whether changed definitions wait for review.
    has_changes: bool,
    /// The path of the field that the reader has come for.
    field: String,
}

impl Editor {
    fn new(spec: McpServerSpec, stdio_allowed: bool) -> Self {
        let json = json!(spec);
        Self {
            name: String::new(),
            spec,
            json,
            stored_keys: vec![],
            stdio_allowed,
            has_changes: false,
            field: String::new(),
        }
    }

    fn source(&self, option: &SpecOption) -> Option<ValueSource> {
        serde_json::from_value(option.value(&self.json).clone()).ok()
    }

    fn remote<'a, T: Default>(&'a self, part: impl FnOnce(&'a Remote) -> T) -> T {
        self.spec.remote.as_ref().map(part).unwrap_or_default()
    }

    fn stdio<'a, T: Default>(&'a self, part: impl FnOnce(&'a Stdio) -> T) -> T {
        self.spec.stdio.as_ref().map(part).unwrap_or_default()
    }

    fn kind(&self) -> &str {
        match &self.spec.stdio {
            None => "remote",
            Some(Stdio { npm: Some(_), .. }) => "npm",
            Some(Stdio { pypi: Some(_), .. }) => "pypi",
            Some(_) => "command",
        }
    }

    fn url(&self) -> &str {
        self.remote(|remote| &*remote.url)
    }

    fn token(&self) -> Option<&ValueSource> {
        self.remote(|remote| remote.bearer_token.as_ref())
    }

    fn package(&self) -> Option<&Package> {
        self.stdio(|stdio| stdio.npm.as_ref().or(stdio.pypi.as_ref()))
    }

    fn command(&self) -> String {
        self.stdio(|stdio| shell_words::join(stdio.command.iter().flatten()))
    }

    fn arguments(&self) -> String {
        self.stdio(|stdio| shell_words::join(&stdio.args))
    }

    fn settings(&self, list: &str) -> &[Setting] {
        match list {
            "headers" => self.remote(|remote| &*remote.headers),
            "variables" => self.remote(|remote| &*remote.variables),
            _ => self.stdio(|stdio| &*stdio.env),
        }
    }

    /// What an empty field says of the secret behind it.
    fn placeholder(&self, source: &ValueSource) -> &str {
        if self.stored_keys.contains(&source.secret_key_ref.key) { "Set. Type to replace it" } else { "Not set" }
    }

    /// Identifies the spec that the form was filled from.
    fn seen(&self) -> String {
        if self.name.is_empty() { String::new() } else { digest(&self.spec) }
    }
}

pub async fn add(Admin(gateway, auth): Admin) -> Page {
    let stdio_allowed = gateway.admin.instance(&auth.caller).stdio_allowed;
    Page::new("Add a server", &Editor::new(blank_spec(), stdio_allowed))
}

#[derive(Deserialize)]
pub struct FieldQuery {
    #[serde(default)]
    field: String,
}

pub async fn edit(
    Admin(gateway, auth): Admin,
    Path(name): Path<String>,
    Query(FieldQuery { field }): Query<FieldQuery>,
) -> ApiResult<Page> {
    let server = ServerRow::of(gateway.servers.get(&auth.caller, &name)?);
    if let Some(place) = server.declared_in() {
        return Err(Code::Conflict.because(format!("This server is declared in {place}. Change it there.")).into());
    }
    let has_changes = server.has_changes();
    let spec = server.view.spec.unwrap_or_else(blank_spec);
    let stdio_allowed = gateway.admin.instance(&auth.caller).stdio_allowed;
    if spec.stdio.is_some() && !stdio_allowed {
        return Err(Code::StdioForbidden.because(gate::REFUSAL).into());
    }
    let stored_keys = server.view.secret_keys.unwrap_or_default();
    Ok(Page::new(
        format!("Edit {name}"),
        &Editor { name, stored_keys, has_changes, field, ..Editor::new(spec, stdio_allowed) },
    ))
}

fn draft<'a>(gateway: &Gateway, admin: &Caller, fields: &'a Fields) -> Result<(&'a str, Draft)> {
    let name = fields.get("name");
    let seen = fields.get("seen");
    let existing = gateway.servers.get(admin, name).ok().and_then(|server| server.spec);
    if existing.as_ref().map(digest).unwrap_or_default() != seen {
        return Err(Code::Conflict.because(match seen {
            "" => "There is a server of this name already. Choose another.",
            _ => "This server has been changed since the form was opened. Reload the page, and edit it again.",
        }));
    }
    Ok((name, Draft::read(name, fields, &existing.unwrap_or_else(blank_spec))?))
}

pub async fn save(Admin(gateway, auth): Admin, Form(fields): Form<Fields>) -> ApiResult<Navigate> {
    let (name, Draft { spec, secrets }) = draft(&gateway, &auth.caller, &fields)?;
    gateway.admin.put_server(&auth.caller, name, json!(spec), secrets).await?;
    Ok(Navigate(format!("/servers/{name}")))
}

#[derive(Template)]
#[template(path = "tested.html")]
struct Outcome {
    tested: Tested,
}

pub async fn test(Admin(gateway, auth): Admin, Form(fields): Form<Fields>) -> ApiResult<Html<String>> {
    let (name, Draft { spec, secrets }) = draft(&gateway, &auth.caller, &fields)?;
    let tested = gateway.admin.test_server(&auth.caller, name, Some(json!(spec)), secrets).await?;
    Ok(render(&Outcome { tested }))
}
