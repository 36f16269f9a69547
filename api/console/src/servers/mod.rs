//! The list of servers, and each one's page.

mod diff;
pub mod draft;
pub mod form;
mod options;
mod sign_in;

use askama::Template;
use heck::ToTitleCase;
use kube::api::ObjectMeta;
use mcplane_crds::instance::Principals;
use mcplane_crds::policy::PolicyRule;
use mcplane_crds::server::{READY, Sharing, Trust};
use mcplane_crds::{Kind, McpServer, McpServerSpec, origin};
use mcplane_gateway::admin::{ApprovedBy, Definitions, invocation};
use mcplane_gateway::registry::InstallStatus;
use mcplane_gateway::servers::{ACCOUNTS_KEPT_DAYS, PINS_KEPT_DAYS, ServerView};
use mcplane_registry::Status;
use serde::Deserialize;

use self::diff::Diff;
use self::sign_in::SignIn;
use super::playground::ToolRow;
use super::{Admin, Form, Navigate, Page, Pager, Paging, Person, filters, yaml};
use mcplane_http::server::{ApiResult, Path, Query};

const PAGE_SERVERS: usize = 100;

/// Subjects and groups, for a person to read.
pub fn people(named: &Principals) -> String {
    let groups = named.groups.iter().map(|group| format!("the group {group}"));
    Vec::from_iter(named.subjects.iter().cloned().chain(groups)).join(", ")
}

/// A server as the person may see it.
struct ServerRow {
    view: ServerView,
    name: String,
    reason: String,
    message: String,
}

impl ServerRow {
    fn of(view: ServerView) -> Self {
        let ready = view.status.condition(READY);
        let (reason, message) = ready.map(|ready| (ready.reason.clone(), ready.message.clone())).unwrap_or_default();
        Self { name: view.name().into(), reason, message, view }
    }

    /// Its reason, in ordinary words.
    fn state(&self) -> String {
        if matches!(&*self.reason, "Connected" | "PerUser") { "Ready".into() } else { self.reason.to_title_case() }
    }

    fn tone(&self) -> &'static str {
        match &*self.reason {
            "Connected" | "Sleeping" | "PerUser" => "good",
            "LoginRequired" => "warn",
            "Starting" => "info",
            "Disabled" => "plain",
            _ => "bad",
        }
    }

    fn has_changes(&self) -> bool {
        self.view.status.has_unreviewed()
    }

    fn needs_attention(&self) -> bool {
        matches!(self.tone(), "bad" | "warn")
            || self.has_changes()
            || self.is_open_to_nobody()
            || self.withdrawn().is_some()
    }

    /// Its entry, if the registry has deprecated or deleted that.
    fn withdrawn(&self) -> Option<&InstallStatus> {
        self.view.registry.as_ref().filter(|installed| installed.entry.status != Status::Active)
    }

    /// The version of the package that it runs, if the entry has another.
    fn other_version(&self) -> Option<&str> {
        let running = self.view.spec.as_ref()?.package_version()?;
        (running != self.view.registry.as_ref()?.installation.version).then_some(running)
    }

    /// Who has one session, or one process, to themselves.
    fn shared_by(&self) -> &'static str {
        match self.view.spec.as_ref().map(McpServerSpec::sharing) {
            _ if self.view.spec.as_ref().is_some_and(McpServerSpec::is_personal) => "each user",
            Some(Sharing::Everyone) => "everyone together",
            Some(Sharing::Project) => "each project of a user",
            Some(Sharing::Conversation) => "each conversation",
            Some(Sharing::User) | None => "each user",
        }
    }

    fn is_open_to_nobody(&self) -> bool {
        self.view.status.access.as_ref().is_some_and(Principals::is_empty)
    }

    fn open_to(&self) -> String {
        match &self.view.status.access {
            None => "Every writer".into(),
            Some(access) if access.is_empty() => "Nobody".into(),
            Some(access) => people(access),
        }
    }

    fn runs(&self) -> String {
        self.view.spec.as_ref().map(invocation).unwrap_or_default()
    }

    fn is_trusted(&self) -> bool {
        self.view.spec.as_ref().is_some_and(|spec| spec.trust == Trust::Trusted)
    }

    /// Where it has to be changed, unless that is here.
    fn declared_in(&self) -> Option<&str> {
        let metadata = &self.view.metadata;
        let is_editable = origin::is_from_api(metadata) && self.view.status.qualified_name.is_none();
        origin::file(metadata).or((!is_editable).then_some("Kubernetes"))
    }

    fn source(&self) -> &str {
        match (self.declared_in(), &self.view.registry) {
            (Some(_), _) if origin::file(&self.view.metadata).is_some() => "File",
            (Some(_), _) => "kubectl",
            (None, Some(_)) => "Registry",
            (None, None) => "API",
        }
    }

    /// The manifest has only the name and the spec, so that it can be applied elsewhere.
    fn manifest(&self) -> String {
        let portable = |spec| McpServer {
            metadata: ObjectMeta { name: self.view.metadata.name.clone(), ..Default::default() },
            spec,
            status: None,
        };
        self.view.spec.clone().map(|spec| yaml(&portable(spec))).unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
    /// `ready`, `attention` or `disabled`.
    state: String,
}

#[derive(Template)]
#[template(path = "servers.html")]
struct List {
    search: Search,
    servers: Vec<ServerRow>,
    /// Each has a label, a link and a number.
    counts: [(&'static str, &'static str, usize); 4],
    is_empty: bool,
    is_admin: bool,
    switched_off: Option<&'static str>,
    pager: Pager,
}

pub async fn list(Person(gateway, auth): Person, paging: Paging, Query(search): Query<Search>) -> ApiResult<Page> {
    let caller = &auth.caller;
    let mut servers: Vec<_> = gateway.servers.list(caller, 0, usize::MAX)?.0.into_iter().map(ServerRow::of).collect();
    let is_in = |server: &ServerRow, state: &str| match state {
        "ready" => server.tone() == "good",
        "attention" => server.needs_attention(),
        "disabled" => server.tone() == "plain",
        _ => true,
    };
    let count = |state| servers.iter().filter(|server| is_in(server, state)).count();
    let tools = servers.iter().filter_map(|server| server.view.status.tool_count).sum::<i32>() as usize;
    // A server at which each user has their own tools has no count.
    let has_own_tools = servers.iter().any(|server| matches!(&*server.reason, "PerUser" | "LoginRequired"));
    let counts = [
        ("Ready", "/servers?state=ready", count("ready")),
        ("Need attention", "/servers?state=attention", count("attention")),
        ("Disabled", "/servers?state=disabled", count("disabled")),
        (if has_own_tools { "Shared tools" } else { "Tools" }, "/playground", tools),
    ];
    let is_empty = servers.is_empty();
    let words = search.q.trim().to_lowercase();
    servers.retain(|server| {
        is_in(server, &search.state) && (server.name.contains(&words) || server.runs().to_lowercase().contains(&words))
    });
    let (servers, pager) = paging.page(PAGE_SERVERS, servers);
    let switched_off = gateway.admin.instance(caller).switched_off;
    let is_admin = caller.is_admin();
    Ok(Page::new("Servers", &List { search, servers, counts, is_empty, is_admin, switched_off, pager }))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tab {
    #[default]
    Tools,
    Changes,
    Logs,
    Manifest,
}

#[derive(Deserialize)]
pub struct TabQuery {
    #[serde(default)]
    tab: Tab,
}

enum Content {
    Tools(Vec<ToolRow>),
    Changes(Definitions),
    Logs(Vec<String>),
    Manifest,
    Unavailable(String),
}

#[derive(Template)]
#[template(path = "server.html")]
struct Detail {
    server: ServerRow,
    tab: Tab,
    content: Content,
    /// False for a stdio server once the instance is claimed.
    may_run: bool,
    may_call: bool,
    takes_login: bool,
    /// The rules that are about it, by their names. Only an admin is told them.
    rules: Vec<(String, PolicyRule)>,
    /// Where agents reach mcplane.
    url: String,
}

impl Detail {
    fn is_editable(&self) -> bool {
        self.server.view.spec.is_some() && self.server.declared_in().is_none() && self.may_run
    }

    /// The fields of the form that a message names, if the reader can edit them.
    fn fields(&self, message: &str) -> Vec<(&'static str, &'static str)> {
        if self.is_editable() { options::named_in(message) } else { Vec::new() }
    }
}

pub async fn show(
    Person(gateway, auth): Person,
    Path(name): Path<String>,
    Query(TabQuery { tab }): Query<TabQuery>,
) -> ApiResult<Page> {
    let server = ServerRow::of(gateway.servers.get(&auth.caller, &name)?);
    if tab != Tab::Tools {
        auth.caller.require_admin()?;
    }
    let content = match tab {
        Tab::Tools => Ok(Content::Tools(ToolRow::all(&name, gateway.servers.catalog(&auth.caller, &name)))),
        Tab::Changes => gateway.admin.definitions(&auth.caller, &name).await.map(Content::Changes),
        Tab::Logs => gateway.servers.logs(&auth.caller, &name, None).await.map(|page| Content::Logs(page.lines)),
        Tab::Manifest => Ok(Content::Manifest),
    };
    let is_stdio = server.view.spec.as_ref().is_some_and(|spec| spec.stdio.is_some());
    let detail = Detail {
        content: content.unwrap_or_else(|problem| Content::Unavailable(problem.detail)),
        may_run: !is_stdio || gateway.admin.instance(&auth.caller).stdio_allowed,
        takes_login: gateway.accounts.get(&auth, &name).is_ok(),
        rules: gateway.servers.rules(&auth.caller, &name).unwrap_or_default(),
        may_call: gateway.access.link(&auth.caller, &name).is_ok(),
        url: gateway.site.base_url(auth.host.as_ref()),
        server,
        tab,
    };
    Ok(Page::new(name, &detail))
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
pub enum Action {
    Enable {},
    Disable {},
    Reconnect {},
    Uninstall {},
    Accept { digest: String },
}

pub async fn act(
    Admin(gateway, auth): Admin,
    Path(name): Path<String>,
    Form(action): Form<Action>,
) -> ApiResult<Navigate> {
    let admin = &auth.caller;
    let next = match action {
        Action::Enable {} => gateway.admin.set_enabled(admin, &name, true).await.map(|_| Navigate::reload()),
        Action::Disable {} => gateway.admin.set_enabled(admin, &name, false).await.map(|_| Navigate::reload()),
        Action::Reconnect {} => gateway.admin.reconnect(admin, &name).await.map(|()| Navigate::reload()),
        Action::Uninstall {} => {
            gateway.admin.delete(admin, Kind::McpServer, &name).await.map(|()| Navigate("/servers".into()))
        }
        Action::Accept { digest } => {
            gateway.admin.accept_definitions(admin, &name, &digest).await.map(|()| Navigate(format!("/servers/{name}")))
        }
    };
    Ok(next?)
}
