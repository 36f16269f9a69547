//! Servers as a caller may see them.

use std::sync::Arc;

use kube::api::ObjectMeta;
use mcplane_crds::server::Reason;
use mcplane_crds::{API_VERSION, Kind, McpServerSpec, McpServerStatus, origin};
use mcplane_plan::plan::Planned;
use mcplane_upstream::connection::{DryRun, Snapshot};
use schemars::JsonSchema;
use serde::Serialize;

use crate::admin::not_found;
use crate::gateway::Gateway;
use crate::identity::Caller;
use crate::problem::{Code, Result};
use crate::registry::Standing;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "McpServer")]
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
    pub registry: Option<Standing>,
}

fn is_shown(gateway: &Gateway, planned: &Planned, caller: &Caller) -> bool {
    caller.is_admin() || gateway.reaches(caller, &planned.server)
}

impl Gateway {
    pub fn servers<'a>(&self, snapshot: &'a Snapshot, caller: &Caller) -> Result<Vec<&'a Arc<Planned>>> {
        caller.require_writer()?;
        Ok(snapshot.plan.servers.values().filter(|planned| is_shown(self, planned, caller)).collect())
    }

    pub fn server(&self, caller: &Caller, name: &str) -> Result<ServerView> {
        caller.require_writer()?;
        let planned = self.planned(name)?;
        match is_shown(self, &planned, caller) {
            true => Ok(self.view(&self.connections.snapshot(), &planned, caller)),
            false => Err(not_found(Kind::McpServer, name)),
        }
    }

    pub fn view(&self, snapshot: &Snapshot, planned: &Planned, caller: &Caller) -> ServerView {
        let (server, is_admin) = (&planned.server, caller.is_admin());
        let mut metadata = ObjectMeta { managed_fields: None, ..server.metadata.clone() };
        let mut status = self.connections.status(snapshot, planned);
        if !is_admin {
            // `kubectl apply` copies the spec into an annotation, and these names are a server's unreviewed words.
            (metadata.annotations, status.new_tools, status.withheld_tools) = Default::default();
        }
        let names = server.spec.secret_references().map(|reference| &*reference.name);
        let names = names.chain(origin::is_from_api(&server.metadata).then(|| server.name()));
        let secrets = names.filter_map(|name| snapshot.plan.desired.secrets.get(&planned.key().sibling(name)));
        let keys = secrets
            .filter(|secret| secret.is_labelled() && origin::may_read(server, secret))
            .flat_map(|secret| secret.values.keys());
        let secret_keys = is_admin.then(|| std::collections::BTreeSet::from_iter(keys.cloned()).into_iter().collect());
        ServerView {
            api_version: API_VERSION,
            kind: Kind::McpServer,
            metadata,
            spec: is_admin.then(|| server.spec.clone()),
            status,
            secret_keys,
            registry: self.standing(server).filter(|_| is_admin),
        }
    }

    /// What a stdio server has printed, redacted. It checks no caller, and only admins may read it.
    pub async fn logs(&self, name: &str) -> Result<Vec<String>> {
        let link = self.connections.snapshot().links.get(name).cloned();
        let link = link.ok_or_else(|| not_found(Kind::McpServer, name))?;
        let lines = self.connections.logs(&link).await;
        lines.map_err(|failure| Code::ServerUnavailable.because(format!("The log cannot be read: {failure}.")))
    }
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tested {
    pub ok: bool,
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
}

impl From<Option<DryRun>> for Tested {
    fn from(dry_run: Option<DryRun>) -> Self {
        let Some(dry_run) = dry_run else {
            let message = "The spec is valid. It was not started, because a gateway runs no programs.".into();
            return Self { ok: true, message, ..Self::default() };
        };
        Self {
            ok: dry_run.health.is_good(),
            reason: Some(dry_run.health.reason),
            message: dry_run.health.message,
            protocol_version: dry_run.version.map(|version| version.as_str()),
            tool_count: dry_run.listed.tools.len(),
            tools: dry_run.listed.tools.into_iter().map(|tool| tool.name).collect(),
            log: dry_run.log,
        }
    }
}
