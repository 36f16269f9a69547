//! Servers as a caller may see them.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::api::ObjectMeta;
use mcplane_crds::policy::PolicyRule;
use mcplane_crds::server::Reason;
use mcplane_crds::{API_VERSION, Kind, McpServerSpec, McpServerStatus, origin};
use mcplane_mcp::process::{LogPage, LogPosition};
use mcplane_plan::plan::Planned;
use mcplane_upstream::catalog::ToolCatalog;
use mcplane_upstream::connection::{DryRun, Snapshot};
use schemars::JsonSchema;
use serde::Serialize;

use crate::access::Access;
use crate::caller::Caller;
use crate::core::Core;
use crate::problem::{Code, Problem, Result, not_found};
use crate::registry::{InstallStatus, Registries};
use crate::sandbox::{DenialView, SandboxView};
use crate::spec::invocation;

/// How long people's logins and keys outlast their server.
pub const ACCOUNTS_KEPT_DAYS: i64 = 7;
/// A server that comes back without its pins is trusted anew, so they stay longest.
pub const PINS_KEPT_DAYS: i64 = 180;

#[derive(Serialize, JsonSchema)]
#[serde(rename = "McpServer", rename_all = "camelCase")]
pub struct ServerView {
    pub api_version: &'static str,
    pub kind: Kind,
    pub metadata: ObjectMeta,
    /// For admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<McpServerSpec>,
    pub status: McpServerStatus,
    /// The keys that are set in the Secrets which the server may read. For admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_keys: Option<Vec<String>>,
    /// The entry that it was installed from, and whether that is deprecated, deleted or updated. For admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry: Option<InstallStatus>,
    /// For a stdio server, and for admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxView>,
}

impl ServerView {
    /// The name by which callers know it.
    pub fn name(&self) -> &str {
        self.status.qualified_name.as_deref().or(self.metadata.name.as_deref()).unwrap_or_default()
    }
}

pub struct Servers {
    pub(crate) core: Arc<Core>,
    pub(crate) access: Arc<Access>,
    pub(crate) registries: Arc<Registries>,
}

impl Servers {
    /// Part of those that the caller may see, and how many there are in all.
    pub fn list(&self, caller: &Caller, skip: usize, limit: usize) -> Result<(Vec<ServerView>, usize)> {
        caller.require_writer()?;
        let snapshot = self.core.connections.snapshot();
        let seen: Vec<_> = snapshot.plan.servers.values().filter(|planned| self.access.sees(caller, planned)).collect();
        let page = seen.iter().skip(skip).take(limit).map(|planned| self.view(&snapshot, planned, caller));
        Ok((page.collect(), seen.len()))
    }

    pub fn get(&self, caller: &Caller, name: &str) -> Result<ServerView> {
        caller.require_writer()?;
        let planned = self.core.planned(name).ok().filter(|planned| self.access.sees(caller, planned));
        let planned = planned.ok_or_else(|| self.missing(caller, name))?;
        Ok(self.view(&self.core.connections.snapshot(), &planned, caller))
    }

    /// Suggests those servers of other namespaces that have the name, as far as the caller may know of them.
    fn missing(&self, caller: &Caller, name: &str) -> Problem {
        let mut problem = not_found(Kind::McpServer, name);
        let snapshot = self.core.connections.snapshot();
        let alike = snapshot.plan.servers.values().filter(|planned| planned.server.name() == name);
        let seen =
            Vec::from_iter(alike.filter(|planned| self.access.sees(caller, planned)).map(|planned| &*planned.name));
        if !seen.is_empty() {
            problem.detail += &format!(" Did you mean {}?", seen.join(" or "));
        }
        problem
    }

    fn view(&self, snapshot: &Snapshot, planned: &Planned, caller: &Caller) -> ServerView {
        let server = &planned.server;
        let is_admin = caller.is_admin();
        let mut metadata = ObjectMeta { managed_fields: None, ..server.metadata.clone() };
        let mut status = self.core.connections.status(snapshot, planned);
        if !is_admin {
            // `kubectl apply` copies the spec into an annotation, and these names are a server's unreviewed words.
            metadata.annotations = None;
            status.new_tools = Default::default();
            status.changed_prompts = Default::default();
            status.changed_templates = Default::default();
            status.changed_pages = Default::default();
            status.withheld_tools = Default::default();
            // These quote the spec.
            status.override_problems = Default::default();
            status.access = None;
        }
        let names = server.spec.secret_references().map(|reference| &*reference.name);
        let names = names.chain(origin::is_from_api(&server.metadata).then(|| server.name()));
        let secrets = names.filter_map(|name| snapshot.plan.desired.secrets.get(&planned.key().sibling(name)));
        let readable = secrets.filter(|secret| secret.is_labelled() && origin::may_read(server, secret));
        let keys: BTreeSet<_> = readable.flat_map(|secret| secret.values.keys()).collect();
        ServerView {
            api_version: API_VERSION,
            kind: Kind::McpServer,
            metadata,
            spec: is_admin.then(|| server.spec.clone()),
            status,
            secret_keys: is_admin.then(|| keys.into_iter().cloned().collect()),
            registry: if is_admin { self.registries.install_status(server) } else { None },
            sandbox: is_admin
                .then(|| SandboxView::of(planned, self.core.connections.sandbox(planned).as_deref()))
                .flatten(),
        }
    }

    /// The server's tools. An admin sees them without being one of its users.
    pub fn catalog(&self, caller: &Caller, name: &str) -> Option<Arc<ToolCatalog>> {
        match self.access.link(caller, name) {
            Ok(link) => link.catalog(),
            Err(_) if caller.is_admin() => self.core.link(name).ok()?.catalog(),
            Err(_) => None,
        }
    }

    /// The rules that are about the server, each with its full name.
    pub fn rules(&self, caller: &Caller, name: &str) -> Result<Vec<(String, PolicyRule)>> {
        caller.require_admin()?;
        let policy = self.core.config().policies.for_server(name);
        Ok(policy.rules.iter().map(|rule| (rule.name.clone(), rule.spec.clone())).collect())
    }

    /// What a stdio server has printed, redacted.
    pub async fn logs(&self, caller: &Caller, name: &str, after: Option<&LogPosition>) -> Result<LogPage> {
        caller.require_admin()?;
        let link = self.core.link(name)?;
        let page = self.core.connections.logs(&link, after).await;
        page.map_err(|failure| Code::ServerUnavailable.because(format!("The log cannot be read: {failure}.")))
    }
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tested {
    pub ok: bool,
    /// The command line or the URL that this is about. A secret shows as its reference.
    pub tried: String,
    /// Absent where the spec was only validated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol_version: Option<&'static str>,
    pub tool_count: usize,
    pub tools: Vec<String>,
    /// What a stdio server printed, redacted.
    pub log: Vec<String>,
    /// The hosts that a stdio server was seen to try, in this test or since it was declared with this spec.
    pub hosts_tried: Vec<String>,
    /// What its sandbox has stopped in that time.
    pub denials: Vec<DenialView>,
}

impl Tested {
    /// There is no dry run where a stdio spec is valid but this process may not run it.
    pub(crate) fn of(spec: &McpServerSpec, dry_run: Option<DryRun>) -> Self {
        let tried = invocation(spec);
        let Some(dry_run) = dry_run else {
            let message = "The spec is valid. It was not started, because a gateway runs no programs.".into();
            return Self { ok: true, tried, message, ..Self::default() };
        };
        Self {
            ok: dry_run.health.is_good(),
            tried,
            reason: Some(dry_run.health.reason),
            message: dry_run.health.message,
            protocol_version: dry_run.version.map(|version| version.as_str()),
            tool_count: dry_run.listed.tools.len(),
            tools: dry_run.listed.tools.into_iter().map(|tool| tool.name).collect(),
            log: dry_run.log,
            hosts_tried: dry_run.sandbox.iter().flat_map(|sandbox| sandbox.denials.hosts()).collect(),
            denials: dry_run.sandbox.iter().flat_map(|sandbox| DenialView::all(sandbox)).collect(),
        }
    }
}
