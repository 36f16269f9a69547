//! `McpServer`: one MCP server that mcplane runs or dials.

mod credentials;
mod hosts;
mod openapi;
mod pod;
pub mod runner;
mod sandbox;
mod sharing;
mod status;
mod templates;
mod transport;

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::credentials::{Flow, OAuth, StdioUserKey, UserKey};
pub use self::hosts::{HostPattern, HostRule, WEB_PORTS};
pub use self::openapi::OpenApi;
pub use self::pod::{Pod, Resources};
pub use self::sandbox::{Network, Sandbox};
pub use self::sharing::Sharing;
pub use self::status::{McpServerStatus, READY, Reason, SANDBOXED, WORKLOAD_READY, WithheldTool};
pub use self::templates::{MAX_FILLED_BYTES, TooLong, Variables, escape_for_url, fill};
pub use self::transport::{Package, RESERVED_HEADERS, Remote, RemoteTls, SecretKeyRef, Setting, Stdio, ValueSource};
use crate::principals::Principals;
use crate::{Span, default_true, digest};

/// How to reach a server and how far to trust it.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(group = "mcplane.dev", version = "v1alpha1", kind = "McpServer", namespaced, derive = "PartialEq")]
#[kube(shortname = "mcps", category = "mcplane", status = "McpServerStatus")]
#[kube(doc = "An MCP server that mcplane runs or dials, and whose tools it serves.")]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].reason"}"#
)]
#[kube(printcolumn = r#"{"name": "Tools", "type": "integer", "jsonPath": ".status.toolCount"}"#)]
#[kube(printcolumn = r#"{"name": "Protocol", "type": "string", "jsonPath": ".status.protocolVersion"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type=='Ready')].message"}"#
)]
#[kube(validation = Rule::new("size(self.metadata.name) <= 32 && self.metadata.name.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')")
    .message("metadata.name must have at most 32 lowercase letters, digits and inner hyphens"))]
#[x_kube(validation = Rule::new("has(self.stdio) != has(self.remote)").message("set exactly one of stdio and remote"))]
#[x_kube(validation = Rule::new("has(self.stdio) || !has(self.timeouts) || !has(self.timeouts.idle)").message("timeouts.idle is for stdio servers"))]
#[x_kube(validation = Rule::new("!has(self.sharing) || self.sharing in ['Everyone', 'User'] || !has(self.stdio) || !has(self.stdio.http)").message("a program that listens on a port runs once, so its sharing must be Everyone or User"))]
#[x_kube(validation = Rule::new("!has(self.sharing) || self.sharing == 'User' || !has(self.stdio) || !has(self.stdio.userKey)").message("with stdio.userKey each user has one process, so sharing must be User"))]
#[serde(rename_all = "camelCase")]
pub struct McpServerSpec {
    /// A program that mcplane runs: as a child process on a laptop, in its own pod in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdio: Option<Stdio>,
    /// A Streamable HTTP or HTTP+SSE endpoint that mcplane dials, or a REST API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Remote>,
    /// False stops the server, hides its tools and refuses calls to them.
    #[serde(default = "default_true")]
    pub enabled: bool,
    /// Output of an `Untrusted` server is wrapped and taints the conversation. That of a `Trusted` one is not.
    #[serde(default)]
    pub trust: Trust,
    /// How long to wait for the server.
    #[serde(default)]
    pub timeouts: Timeouts,
    /// Who may see and call the server. By default those whom the McpInstance names for its namespace, or else every
    /// writer in the instance's namespace and nobody in another.
    #[serde(default, skip_serializing_if = "Principals::is_empty")]
    pub access: Principals,
    /// Who shares one session, and for stdio one process: `Everyone`, each `User` (the default), each user's `Project`,
    /// or each `Conversation`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sharing: Option<Sharing>,
    /// Confines the server to agents that work in one of these folders, or beneath one. By default it serves all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 1024), regex(pattern = "^/")))]
    pub projects: Vec<String>,
    /// Labels for the server's tools. An entry replaces the whole label that a profile gives the tool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_overrides: Vec<ToolOverride>,
    /// What happens when the server changes a tool, a prompt, a resource template, a page or its instructions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinning: Option<Pinning>,
    /// What the server may ask of its callers. By default `Elicitation`, `Apps`, `Sampling` only if it is `Trusted`, and
    /// `Roots` only if it speaks 2026-07-28 or later: an older server remembers one caller's roots and applies them to all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_features: Option<Vec<ClientFeature>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClientFeature {
    Elicitation,
    Sampling,
    Roots,
    Apps,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Trust {
    #[default]
    Untrusted,
    Trusted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Timeouts {
    /// How long a call may stay silent. Each progress notification restarts it.
    pub call: Span,
    /// How long progress can keep a call going. It never cuts a call shorter than `call`.
    pub max: Span,
    /// How long the server may take to start and list its tools, package download included.
    pub startup: Span,
    /// How long a stdio server may go unused before it is stopped. Its tools stay listed, and a call starts it again.
    /// By default it always runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Span>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { call: Span::of("30s"), max: Span::of("10m"), startup: Span::of("2m"), idle: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolOverride {
    /// The server's own name for the tool.
    pub name: String,
    /// Whether the tool is exempt from write review. By default, what its `readOnlyHint` says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_only: Option<bool>,
    /// The arguments that say where a call sends data or what it changes: names, or dotted paths such as `message.to`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 256), regex(pattern = r"^[^.]+([.][^.]+)*$")))]
    pub destinations: Vec<String>,
    /// Whether the tool returns credentials or the like. After a call to it, calls that leave the machine are reviewed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("!(has(self.follow) && self.follow && has(self.tools))").message("set follow or tools, not both"))]
#[x_kube(validation = Rule::new("has(self.tools) || !has(self.instructions)").message("instructions needs tools"))]
#[x_kube(validation = Rule::new("has(self.tools) || !has(self.pages)").message("pages needs tools"))]
#[x_kube(validation = Rule::new("has(self.tools) || !(has(self.prompts) || has(self.templates))").message("prompts and templates need tools"))]
pub struct Pinning {
    /// Take every change without review, as for a `Trusted` server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follow: bool,
    /// The digest of each approved tool definition, by tool name. Any other is withheld. `mcplane lock` writes this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<BTreeMap<String, String>>,
    /// The digest of the approved instructions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The digest of each approved prompt, by name. Any other is withheld. Without this field, a locked server's list
    /// of prompts is wrapped and taints the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompts: Option<BTreeMap<String, String>>,
    /// The same for resource templates, by URI template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub templates: Option<BTreeMap<String, String>>,
    /// The digest of each approved page of an MCP App, by URI. Any other is refused to a client that would show it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pages: Option<BTreeMap<String, String>>,
}

impl McpServerSpec {
    /// What the server is: its URL and whose tokens it gets, or its program and arguments. A package's version is not part of it.
    pub fn program(&self) -> Value {
        match self.openapi() {
            // The document decides which requests are made with the server's credentials.
            Some(openapi) => json!([self.target(), "OpenApi", openapi.document_url]),
            None => self.target(),
        }
    }

    fn target(&self) -> Value {
        let name = |package: &Option<Package>| package.as_ref().map(|package| package.package.clone());
        match (&self.stdio, &self.remote) {
            (Some(stdio), _) => {
                let program = json!([
                    name(&stdio.npm),
                    name(&stdio.pypi),
                    stdio.command.as_ref().map(|command| stdio.spell_out(command)),
                    stdio.image,
                    stdio.spell_out(&stdio.args)
                ]);
                match &stdio.user_key {
                    Some(key) => json!([program, "UserKey", key.env]),
                    None => program,
                }
            }
            (None, Some(remote @ Remote { oauth: Some(oauth), .. })) => {
                let program = json!([remote.spelled_out(), oauth.flow, oauth.issuer, oauth.client_id, oauth.audience]);
                // With no person to see it, a parameter could ask for a token that is meant for something else.
                if oauth.takes_login() || oauth.parameters.is_empty() {
                    program
                } else {
                    json!([program, oauth.parameters])
                }
            }
            (None, Some(remote @ Remote { user_key: Some(_), .. })) => json!([remote.spelled_out(), "UserKey"]),
            (None, remote) => json!(remote.as_ref().map(Remote::spelled_out)),
        }
    }

    pub fn package_version(&self) -> Option<&str> {
        let stdio = self.stdio.as_ref()?;
        Some(&stdio.npm.as_ref().or(stdio.pypi.as_ref())?.version)
    }

    pub fn secret_references(&self) -> impl Iterator<Item = &SecretKeyRef> {
        let environment = self.stdio.iter().flat_map(|stdio| &stdio.env);
        let request = self.remote.iter().flat_map(|remote| remote.headers.iter().chain(&remote.variables));
        let bearer = self.remote.iter().flat_map(|remote| &remote.bearer_token);
        let client = self.oauth().into_iter().flat_map(|oauth| &oauth.client_secret);
        let sources = environment.chain(request).flat_map(|setting| &setting.value_from).chain(bearer).chain(client);
        let files = self.pod().into_iter().flat_map(|pod| &pod.files).map(|file| &file.value_from);
        let tls = self.remote.iter().flat_map(|remote| &remote.tls);
        let tls = tls.flat_map(|tls| [&tls.ca, &tls.certificate, &tls.key]).flatten();
        sources.chain(files).chain(tls).map(|source| &source.secret_key_ref)
    }

    pub fn pod(&self) -> Option<&Pod> {
        self.stdio.as_ref()?.pod.as_ref()
    }

    /// How long the server may go unused, if it is one that sleeps. One with users' keys has no process of its own.
    pub fn idle(&self) -> Option<std::time::Duration> {
        let own_process = self.stdio.as_ref().filter(|stdio| stdio.user_key.is_none());
        own_process.and(self.timeouts.idle.as_ref()).map(Span::get)
    }
}

impl McpServer {
    /// Its name within its namespace. Callers may know it by a [qualified](crate::qualified) one.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Empty on a laptop.
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// What pins are bound to. It outlasts edits, since definitions reach a model without consent. Only a change to or
    /// from a connection for each user replaces it, so that one user's definitions are never shown to the others.
    pub fn pins_id(&self) -> String {
        digest(&("pins", &self.metadata.uid, self.spec.is_personal()))[..32].to_owned()
    }

    /// What consent is bound to. It changes when the server is recreated or points somewhere else.
    pub fn identity(&self) -> String {
        digest(&(&self.metadata.uid, self.spec.program()))[..32].to_owned()
    }
}
