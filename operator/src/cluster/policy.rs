//! Policies from Kubernetes. One that cannot be read must not count as absent, since its rules would lapse.

use kube::api::ObjectMeta;
use mcplane_crds::policy::{Action, PolicyRule};
use mcplane_crds::{McpPolicy, McpPolicySpec};
use serde::Deserialize;

#[derive(kube::Resource, Clone, Debug, Deserialize)]
#[resource(inherit = McpPolicy)]
pub struct AnyPolicy {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: serde_json::Value,
}

impl From<AnyPolicy> for McpPolicy {
    fn from(AnyPolicy { metadata, spec }: AnyPolicy) -> Self {
        let spec = serde_json::from_value(spec).unwrap_or_else(|error| {
            tracing::error!(name = metadata.name, %error, "a policy cannot be read, so it denies all that it reaches");
            let (name, when) = ("unreadable".into(), "true".into());
            let message = Some("The policy cannot be read. An admin has to correct it.".into());
            let rule = PolicyRule { name, when, action: Action::Deny, servers: Vec::new(), message };
            McpPolicySpec { rules: vec![rule], ..Default::default() }
        });
        Self { metadata, spec }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_that_cannot_be_read_grants_nothing_and_denies_all() {
        let read = |action| {
            let grants = json!([{"subjects": ["ann"], "servers": ["db"]}]);
            let spec = json!({"standingGrants": grants, "rules": [{"name": "r", "when": "false", "action": action}]});
            McpPolicy::from(AnyPolicy { metadata: ObjectMeta::default(), spec }).spec
        };
        let (sound, unreadable) = (read("Review"), read("Quarantine"));
        assert_eq!((sound.standing_grants.len(), &*sound.rules[0].when), (1, "false"));
        let rule = &unreadable.rules[0];
        assert_eq!((unreadable.standing_grants.len(), &*rule.when, rule.action), (0, "true", Action::Deny));
    }
}
