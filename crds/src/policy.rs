//! `McpPolicy`: decisions that an administrator makes in advance.

use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use crate::instance::names;

/// Decisions made in advance. Outside the instance's namespace a policy reaches only the servers of its own.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "mcplane.dev", version = "v1alpha1", kind = "McpPolicy", namespaced, derive = "PartialEq")]
#[kube(category = "mcplane", doc = "Decisions about tool calls that an administrator makes in advance.")]
#[serde(rename_all = "camelCase")]
pub struct McpPolicySpec {
    /// Consent in advance, for agents that run with nobody to ask.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub standing_grants: Vec<StandingGrant>,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("(has(self.subjects) && size(self.subjects) > 0) || (has(self.groups) && size(self.groups) > 0)")
    .message("name at least one subject or group"))]
#[serde(rename_all = "camelCase")]
pub struct StandingGrant {
    /// Subjects, matched exactly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<String>,
    /// Groups, matched exactly.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// The servers that they may call without being asked.
    pub servers: Vec<String>,
    /// Tools of those servers, under the servers' own names, that need no review in a tainted conversation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<String>,
    /// Whether a new conversation id starts untainted. Set it only where code, never the model, picks the ids.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trust_conversation_ids: bool,
}

impl StandingGrant {
    pub fn covers(&self, server: &str, subject: &str, groups: &[String]) -> bool {
        self.servers.iter().any(|named| named == server) && names(&self.subjects, &self.groups, subject, groups)
    }
}
