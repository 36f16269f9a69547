//! Finding a server in the registries, and installing it.

use askama::Template;
use axum::response::Html;
use mcplane_crds::{Secret, digest};
use mcplane_gateway::admin::{InstallPlan, InstallRequest, invocation};
use mcplane_gateway::registry::{ConnectionView, Description, Installation, Results, Search};
use mcplane_gateway::servers::ServerView;
use mcplane_gateway::{Caller, Code, Gateway, Result};
use mcplane_registry::Status;
use mcplane_registry::recipe::{Format, Input};
use serde::Deserialize;
use serde_json::json;

use super::field::{Control, Field};
use super::{Admin, Fields, Form, Navigate, Page, Pager, Paging, Person, filters, non_empty, render, yaml};
use mcplane_http::server::{ApiResult, Query};

const PAGE_HITS: usize = 24;
/// These begin the names of the fields that hold an input. An empty secret keeps its stored value.
const PLAIN: &str = "plain:";
const SECRET: &str = "secret:";
/// Names a stored secret that is to go.
const CLEAR: &str = "clear";

#[derive(Deserialize)]
pub struct SearchQuery {
    /// With none, no registry is asked.
    q: Option<String>,
}

#[derive(Template)]
#[template(path = "registry.html")]
struct Listing {
    query: String,
    results: Option<Results>,
    is_admin: bool,
    pager: Pager,
}

/// Is shown for an entry that has no title.
fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

pub async fn search(
    Person(gateway, auth): Person,
    paging: Paging,
    Query(SearchQuery { q }): Query<SearchQuery>,
) -> ApiResult<Page> {
    auth.caller.require_writer()?;
    let query = q.clone().unwrap_or_default();
    let search = Search { query: query.clone(), skip: paging.skip, limit: PAGE_HITS, ..Search::default() };
    let results = if q.is_some() { Some(gateway.registries.search(&auth.caller, search).await?) } else { None };
    let pager = paging.pager(PAGE_HITS, results.as_ref().map_or(0, |results| results.total));
    Ok(Page::new("Registry", &Listing { query, results, is_admin: auth.caller.is_admin(), pager }))
}

pub async fn refresh(Admin(gateway, auth): Admin, Form(fields): Form<Fields>) -> ApiResult<Navigate> {
    gateway.registries.refresh(&auth.caller, fields.filled("source")).await?;
    Ok(Navigate::reload())
}

#[derive(Deserialize)]
pub struct EntryQuery {
    source: String,
    name: String,
    connection: Option<String>,
    /// A server that is installed from the entry, to upgrade it or change its inputs.
    server: Option<String>,
}

#[derive(Template)]
#[template(path = "entry.html")]
struct EntryPage {
    entry: Description,
    /// Among the entry's connections.
    chosen: usize,
    installed: Option<ServerView>,
    /// All the servers that were installed from it.
    servers: Vec<String>,
    is_admin: bool,
}

impl EntryPage {
    fn links(&self) -> impl Iterator<Item = &String> {
        [&self.entry.website, &self.entry.repository].into_iter().filter(|link| !link.is_empty())
    }

    fn installation(&self) -> Option<&Installation> {
        Some(&self.installed.as_ref()?.registry.as_ref()?.installation)
    }

    /// What the installed server runs or dials now.
    fn runs(&self) -> Option<String> {
        self.installed.as_ref()?.spec.as_ref().map(invocation)
    }

    fn edited(&self) -> &[String] {
        self.installed.as_ref().and_then(|server| server.registry.as_ref()).map_or(&[], |status| &status.edited)
    }

    fn server(&self) -> Option<&str> {
        Some(self.installed.as_ref()?.name())
    }

    fn stored_keys(&self) -> impl Iterator<Item = &String> {
        self.installed.iter().flat_map(|server| server.secret_keys.iter().flatten())
    }

    fn field(&self, input: &Input) -> Field {
        let Input { key, description, required, secret, format, default, choices } = input;
        let is_stored = self.stored_keys().any(|stored| stored == key);
        let earlier = self.installation().map(|earlier| earlier.inputs_for(&self.entry.summary.version));
        let value = earlier.and_then(|mut inputs| inputs.remove(key)).unwrap_or_default();
        let choice =
            |values: &[String]| Control::Choice(values.iter().map(|value| (value.clone(), value.clone())).collect());
        let control = match format {
            _ if *secret || is_stored => Control::Secret,
            // An earlier answer can be a list of the choices.
            _ if !choices.is_empty() && (value.is_empty() || choices.contains(&value)) => choice(choices),
            Format::Boolean => choice(&["true".into(), "false".into()]),
            Format::Number => Control::Number,
            Format::String | Format::Filepath => Control::Text,
        };
        Field {
            name: [if *secret || is_stored { SECRET } else { PLAIN }, key].concat(),
            label: key.clone(),
            hint: description.clone(),
            required: *required && default.is_none() && !is_stored,
            placeholder: if is_stored { "Set. Type to replace it".into() } else { default.clone().unwrap_or_default() },
            control,
            value,
        }
    }
}

/// Identifies what the page said would run.
fn fingerprint(connection: &ConnectionView) -> String {
    digest(&(&connection.runs, &connection.settings))
}

pub async fn entry(Person(gateway, auth): Person, Query(query): Query<EntryQuery>) -> ApiResult<Page> {
    let person = &auth.caller;
    let entry = gateway.registries.describe(person, Some(&query.source), &query.name, None).await?;
    let server = query.server.filter(|server| !server.is_empty());
    let installed = server.map(|server| gateway.servers.get(person, &server)).transpose()?;
    let servers = gateway.registries.installed_from(person, &entry.source, &entry.summary.name);
    let mut page = EntryPage { entry, chosen: 0, installed, servers, is_admin: person.is_admin() };
    let wanted = query.connection.as_ref().or(page.installation().map(|earlier| &earlier.connection));
    let mut connections = page.entry.connections.iter();
    let chosen = connections.clone().position(|connection| Some(&connection.id) == wanted);
    page.chosen = chosen.or_else(|| connections.position(|connection| connection.obstacle.is_none())).unwrap_or(0);
    Ok(Page::new(query.name, &page))
}

async fn plan(gateway: &Gateway, admin: &Caller, fields: &Fields) -> Result<InstallPlan> {
    let [source, name, version, connection] = ["source", "name", "version", "connection"].map(|key| fields.get(key));
    let entry = gateway.registries.describe(admin, Some(source), name, Some(version)).await?;
    if !entry.connections.iter().any(|known| known.id == connection && fingerprint(known) == fields.get("seen")) {
        return Err(Code::Conflict.because("The entry has changed since this page was opened. Reload it."));
    }
    let mut request = InstallRequest {
        source: Some(source.into()),
        name: Some(name.into()),
        version: Some(version.into()),
        connection: Some(connection.into()),
        server: Some(fields.get("server").into()),
        replace_edits: Some(fields.has("replace-edits")),
        ..Default::default()
    };
    for (field, value) in &fields.0 {
        let typed = non_empty(value.trim());
        if let Some(key) = field.strip_prefix(PLAIN) {
            request.inputs.insert(key.into(), typed.map(Into::into));
        } else if let (Some(key), Some(secret)) = (field.strip_prefix(SECRET), typed) {
            request.inputs.insert(key.into(), Some(secret.into()));
        } else if field == CLEAR {
            request.inputs.entry(value.clone()).or_default();
        }
    }
    gateway.admin.plan_install(admin, &request).await
}

/// The server's own page shows how its start goes.
pub async fn install(Admin(gateway, auth): Admin, Form(fields): Form<Fields>) -> ApiResult<Navigate> {
    let plan = plan(&gateway, &auth.caller, &fields).await?;
    if plan.existing.is_some() && !fields.has("update") {
        return Err(Code::Conflict.because("There is a server of this name already. Choose another.").into());
    }
    gateway.admin.apply_install(&auth.caller, &plan).await?;
    Ok(Navigate(format!("/servers/{}", plan.server)))
}

#[derive(Template)]
#[template(path = "manifest.html")]
struct Manifest {
    yaml: String,
}

pub async fn manifest(Admin(gateway, auth): Admin, Form(fields): Form<Fields>) -> ApiResult<Html<String>> {
    let plan = plan(&gateway, &auth.caller, &fields).await?;
    let unfilled =
        Vec::from_iter(plan.missing.iter().filter(|key| !plan.secret_keys.contains(*key)).map(String::as_str));
    if !unfilled.is_empty() {
        let advice = format!("Fill in {} first. Secrets can stay empty.", unfilled.join(", "));
        return Err(Code::InvalidRequest.because(advice).into());
    }
    let mut documents = vec![yaml(&plan.manifest)];
    if !plan.secret_keys.is_empty() {
        let metadata = json!({"name": plan.server, "labels": {Secret::LABEL: "true"}});
        let values = serde_json::Map::from_iter(plan.secret_keys.into_iter().map(|key| (key, "replace-me".into())));
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values});
        documents.push(yaml(&secret));
    }
    Ok(render(&Manifest { yaml: documents.join("---\n") }))
}
