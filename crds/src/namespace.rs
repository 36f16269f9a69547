//! What the platform allows the team of one namespace.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use crate::principals::Principals;

// The chart's ownership policy compares these fields one by one, so a new one has to be added there too.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceSettings {
    /// The namespace. It must also be in the chart's `watchNamespaces`.
    #[schemars(length(max = 63))]
    #[x_kube(validation = exact_namespace())]
    pub name: String,
    /// Whether its stdio servers may run, each in its own pod, although the instance is claimed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stdio: bool,
    /// Who may see and call those of its servers that have no `access` of their own.
    #[serde(default, skip_serializing_if = "Principals::is_empty")]
    pub access: Principals,
    /// True keeps all its servers to those whom `access` names, so that a server's own list can only narrow that. False
    /// lets that list name any writer. Defaults to true if `access` names anybody.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members_only: Option<bool>,
    /// Host names, addresses and CIDR ranges that its remote servers may reach, besides those of the instance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    // With larger limits, Kubernetes finds the rule too costly.
    #[schemars(length(max = 16), inner(length(max = 128)))]
    #[x_kube(validation = hosts_or_ranges())]
    pub private_destinations: Vec<String>,
}

impl NamespaceSettings {
    pub fn is_for_members_only(&self) -> bool {
        self.members_only.unwrap_or(!self.access.is_empty())
    }
}

pub(crate) fn exact_namespace() -> kube::core::Rule {
    kube::core::Rule::new("self.matches('^[-a-z0-9]+$')")
        .message("must be the exact name of a namespace, not a pattern")
}

pub(crate) fn hosts_or_ranges() -> kube::core::Rule {
    let rule = "self.all(d, d.matches('^([-a-zA-Z0-9_.]+|[0-9.]+/([12]?[0-9]|3[0-2])|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(/([0-9]?[0-9]|1[01][0-9]|12[0-8]))?)$'))";
    kube::core::Rule::new(rule)
        .message("each must be a host name, an address or a CIDR range, with no port or wildcard")
}
