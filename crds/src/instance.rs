//! `McpInstance`: the settings of one mcplane.

use std::time::Duration;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::namespace::{NamespaceSettings, exact_namespace, hosts_or_ranges};
pub use crate::principals::Principals;
use crate::principals::includes_caller;
use crate::webhook::Webhook;
use crate::{Span, default_true};

/// The name of the one `McpInstance`.
pub const NAME: &str = "default";
/// The least and the most that `approvalTimeout` can be.
pub const APPROVAL_TIMEOUTS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(7 * 24);

/// The settings of one mcplane instance.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(group = "mcplane.dev", version = "v1alpha1", kind = "McpInstance", namespaced, derive = "PartialEq")]
#[kube(category = "mcplane", doc = "The settings of the mcplane instance in this namespace.")]
#[kube(printcolumn = r#"{"name": "Enabled", "type": "boolean", "jsonPath": ".spec.enabled"}"#)]
#[kube(printcolumn = r#"{"name": "Owner", "type": "string", "jsonPath": ".spec.ownerSubject"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[kube(validation = Rule::new("self.metadata.name == 'default'").message("the McpInstance must be named default"))]
#[serde(rename_all = "camelCase")]
pub struct McpInstanceSpec {
    /// False stops every server, hides every tool and refuses every call.
    #[serde(default = "default_true")]
    pub enabled: bool,
    /// Who answers for this instance. Setting it claims the instance: others can sign in, and stdio servers stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    #[x_kube(validation = Rule::new("self != ''").message("must not be empty"))]
    pub owner_subject: Option<String>,
    /// Stdio servers that may run, each in its own pod, although the instance is claimed. Kubernetes only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub allowed_stdio_servers: Vec<ServerReference>,
    /// What the team of each namespace may do, and who may use its servers. Kubernetes only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub namespaces: Vec<NamespaceSettings>,
    /// Roles for ServiceAccounts and OIDC users. Whoever is not named here is a guest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub role_bindings: Vec<RoleBinding>,
    /// The providers at which people log in, and whose access tokens are accepted, once the instance is claimed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub identity_providers: Vec<IdentityProvider>,
    /// Host names, addresses and CIDR ranges that may be dialled although they are loopback or private: for servers
    /// in other namespaces, and on a claimed instance for those registered through the API.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 253)))]
    #[x_kube(validation = hosts_or_ranges())]
    pub private_destinations: Vec<String>,
    /// `_meta` keys that name a conversation, tried in order when there is no `X-Conversation-Id` header.
    #[serde(default = "conversation_keys")]
    pub conversation_keys: Vec<String>,
    /// Where to search for servers. By default, the official MCP registry and Smithery. Nothing is fetched until
    /// someone searches. Beside others, the public Smithery is searched only by its name, or once it has a key.
    #[serde(default = "registries")]
    #[schemars(length(max = 16))]
    #[x_kube(validation = Rule::new("self.all(a, self.filter(b, b.name == a.name).size() == 1)").message("each registry needs a name of its own"))]
    pub registries: Vec<Registry>,
    /// What the audit trail keeps.
    #[serde(default)]
    pub audit: AuditSettings,
    /// How long an approval waits for a person, from `1s` to `7d`. Defaults to `15m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval_timeout: Option<Span>,
    /// Where to send word of approvals, of the audit trail's entries and of servers that fail or recover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    #[x_kube(validation = Rule::new("self.all(a, self.filter(b, b.name == a.name).size() == 1)").message("each webhook needs a name of its own"))]
    pub webhooks: Vec<Webhook>,
}

fn conversation_keys() -> Vec<String> {
    ["dev.mcplane/conversationId", "vscode.conversationId", "openai/session", "threadId"].map(String::from).into()
}

impl Default for McpInstanceSpec {
    fn default() -> Self {
        serde_json::from_str("{}").expect("every field has a default")
    }
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerReference {
    /// The name of an `McpServer`.
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new("self.matches('^[-a-z0-9]+$')")
        .message("must be the exact name of a server; to allow all of a namespace, give it stdio: true in spec.namespaces"))]
    pub name: String,
    /// Its namespace. Defaults to that of the instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    #[x_kube(validation = exact_namespace())]
    pub namespace: Option<String>,
}

/// `guest` sees no tools, `auditor` also reads the whole audit trail, `writer` calls tools, and `admin` does all and
/// configures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Guest,
    Auditor,
    Writer,
    Admin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoleBinding {
    /// The role to give. An agent never gets more than `writer`.
    pub role: Role,
    /// Subjects, matched exactly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<String>,
    /// Groups, matched exactly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

impl McpInstanceSpec {
    /// Kubernetes cannot check the range, so a value outside it counts as the nearest one inside.
    pub fn approval_timeout(&self) -> Option<Duration> {
        Some(self.approval_timeout.as_ref()?.get().clamp(*APPROVAL_TIMEOUTS.start(), *APPROVAL_TIMEOUTS.end()))
    }

    pub fn namespace(&self, name: &str) -> Option<&NamespaceSettings> {
        self.namespaces.iter().find(|namespace| namespace.name == name)
    }

    /// The roles that the bindings give this caller.
    pub fn roles_of(&self, subject: &str, groups: &[String]) -> impl Iterator<Item = Role> {
        let bindings = self.role_bindings.iter();
        bindings
            .filter(move |bound| includes_caller(&bound.subjects, &bound.groups, subject, groups))
            .map(|bound| bound.role)
    }

    /// The highest of them.
    pub fn role_of(&self, subject: &str, groups: &[String]) -> Role {
        self.roles_of(subject, groups).max().unwrap_or(Role::Guest)
    }
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("has(self.audience) || has(self.login)").message("needs an audience, a login or both"))]
#[serde(rename_all = "camelCase")]
pub struct IdentityProvider {
    /// `OpenId` by default. `GitHub` serves only for logins, and its issuer is the site, such as `https://github.com`.
    #[serde(default, skip_serializing_if = "ProviderType::is_default")]
    pub r#type: ProviderType,
    /// The issuer URL, exactly as it appears in tokens. Its discovery document names the signing keys.
    #[schemars(length(max = 512))]
    #[x_kube(validation = Rule::new(r"self.matches('^(https://[^/]+|http://(127[.]0[.]0[.]1|localhost)(:[0-9]+)?)(/.*)?$')")
        .message("must be an https URL (http only on loopback)"))]
    pub issuer: String,
    /// The audience that tokens must carry, usually this instance's public URL followed by `/mcp`. Without it, the
    /// provider's own access tokens are not accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    #[x_kube(validation = Rule::new("self != ''").message("must not be empty"))]
    pub audience: Option<String>,
    /// The claim of an access token that holds the audience. Defaults to `aud`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audience_claim: Option<String>,
    /// The claim that holds the subject. With `email`, `email_verified` or `xms_edov` must also be true.
    #[serde(default = "subject_claim")]
    pub subject_claim: String,
    /// The claim that holds the groups.
    #[serde(default = "groups_claim")]
    pub groups_claim: String,
    /// Put before this provider's subjects and groups, so that two providers cannot name each other's users.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// Scopes that MCP clients are told to ask for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// Lets people sign in to the console through this provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<ProviderLogin>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProviderType {
    #[default]
    OpenId,
    GitHub,
}

impl ProviderType {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl IdentityProvider {
    /// The claim that holds the subject when a person logs in.
    pub fn login_subject_claim(&self) -> &str {
        self.login.as_ref().and_then(|login| login.subject_claim.as_deref()).unwrap_or(&self.subject_claim)
    }

    /// Whether mcplane is the authorization server for the MCP clients of this provider's users.
    pub fn logs_clients_in(&self) -> bool {
        self.login.as_ref().is_some_and(|login| login.authorization_server)
    }
}

/// mcplane as a client of a provider. Its redirect URI is the public URL followed by `/login/callback`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderLogin {
    /// The id under which the provider knows mcplane. Use it for no other client.
    pub client_id: String,
    /// Where the client's secret is kept, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<ClientSecret>,
    /// The scopes to ask for, besides `openid`. For GitHub, mcplane chooses them itself.
    #[serde(default = "login_scopes")]
    pub scopes: Vec<String>,
    /// The claim that holds the subject at a login, if access tokens have it in another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject_claim: Option<String>,
    /// Makes mcplane the authorization server of MCP clients, so that the provider need not know them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub authorization_server: bool,
    /// False makes clients register, in place of naming a metadata document that mcplane has to fetch. Set it where
    /// mcplane cannot reach the internet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_documents: Option<bool>,
}

/// A key of a labelled Secret whose annotation `mcplane.dev/issuer` is this provider's issuer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClientSecret {
    /// The Secret's name.
    pub name: String,
    /// The key within it.
    pub key: String,
}

impl ClientSecret {
    pub const ISSUER_ANNOTATION: &str = "mcplane.dev/issuer";
}

fn login_scopes() -> Vec<String> {
    vec!["email".into(), "profile".into()]
}

fn subject_claim() -> String {
    "sub".into()
}

fn groups_claim() -> String {
    "groups".into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AuditSettings {
    /// How long entries are kept.
    pub retention: Span,
    /// The most entries to keep. The oldest go first.
    pub max_entries: u32,
    /// Whether entries hold the arguments of calls.
    pub record_arguments: bool,
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { retention: Span::of("30d"), max_entries: 1_000_000, record_arguments: false }
    }
}

/// A registry of MCP servers. Its key, if it needs one, is in the Secret `registry.<name>`, under `key` and beside the
/// `url` that it is for.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    /// Marks its entries in search results.
    #[schemars(length(max = 32))]
    #[x_kube(validation = Rule::new("self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')")
        .message("must have only lowercase letters, digits and inner hyphens"))]
    pub name: String,
    /// The API that it speaks. An `Official` one is mirrored, and a `Smithery` one is searched live.
    pub r#type: RegistryType,
    /// Its base URL. Defaults to the variable `MCPLANE_REGISTRY_<NAME>_URL`, and then to the public service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    #[x_kube(validation = Rule::new("self.matches('^https?://[^/?#@ ]+(/[^?# ]*)?$')")
        .message("must be an http or https URL, with no credentials and no query"))]
    pub url: Option<String>,
    /// The most requests that it is sent in a minute. Defaults to 150; the official registry allows 180.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self >= 10").message("must be at least 10"))]
    pub requests_per_minute: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RegistryType {
    Official,
    Smithery,
}

fn registries() -> Vec<Registry> {
    let public =
        |(name, r#type): (&str, _)| Registry { name: name.into(), r#type, url: None, requests_per_minute: None };
    [("official", RegistryType::Official), ("smithery", RegistryType::Smithery)].map(public).into()
}
