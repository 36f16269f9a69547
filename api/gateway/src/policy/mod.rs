//! What the policies say of a call: their rules and their rate limits.

mod facts;
mod limits;
mod rules;
mod shortlist;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use mcplane_crds::condition::{Language, VARIABLES};
use mcplane_crds::{McpPolicy, McpServer};
use mcplane_plan::desired::{Desired, Key};

pub use self::facts::Facts;
pub use self::limits::Admission;
use self::limits::Limit;
pub use self::rules::{Failure, Finding, Findings, Rule};
use self::shortlist::Shortlists;

struct Policy {
    source: Arc<McpPolicy>,
    language: Language,
    rules: Vec<Arc<Rule>>,
    limits: Vec<Arc<Limit>>,
}

#[derive(Default)]
pub struct Policies {
    home: String,
    all: BTreeMap<Key, Arc<Policy>>,
    /// Worked out ahead, so that a call pays nothing for rules about other servers.
    by_server: Arc<HashMap<String, (String, Arc<Provisions>)>>,
}

/// The rules and limits that reach one server.
#[derive(Default)]
pub struct Provisions {
    sections: Vec<Section>,
    limits: Vec<Arc<Limit>>,
    shortlists: OnceLock<Shortlists>,
}

/// Those of one policy's rules.
struct Section {
    policy: Arc<Policy>,
    rules: Vec<Arc<Rule>>,
    /// Only what one of them reads is worked out for a call.
    variables: Vec<&'static str>,
}

impl Section {
    /// Nothing if there are no rules.
    fn of<'a>(policy: &Arc<Policy>, rules: impl Iterator<Item = &'a Arc<Rule>>) -> Option<Self> {
        let rules: Vec<_> = rules.cloned().collect();
        let variables = VARIABLES.into_iter().filter(|name| rules.iter().any(|rule| rule.reads(name))).collect();
        (!rules.is_empty()).then(|| Self { policy: policy.clone(), rules, variables })
    }
}

impl Policy {
    /// A limit that has not changed keeps its counts.
    fn new(key: &Key, source: &Arc<McpPolicy>, home: &str, old: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(old) = old.filter(|old| old.source.spec == source.spec) {
            return old.clone();
        }
        let name = if key.namespace == home { key.name.clone() } else { format!("{}/{}", key.namespace, key.name) };
        let mut language = Language::default();
        let rules = source.spec.rules.iter().map(|rule| Rule::new(&name, rule, &mut language).into()).collect();
        let mut counted = old.map(|old| old.limits.clone()).unwrap_or_default();
        let limits =
            source.spec.rate_limits.iter().map(|spec| match counted.iter().position(|old| old.spec == *spec) {
                Some(index) => counted.swap_remove(index),
                None => Arc::new(Limit::new(&name, spec)),
            });
        Arc::new(Self { source: source.clone(), limits: limits.collect(), language, rules })
    }
}

impl Policies {
    pub fn new(desired: &Desired, old: &Self) -> Self {
        let compile =
            |(key, source): (&Key, _)| (key.clone(), Policy::new(key, source, &desired.home, old.all.get(key)));
        let all = desired.policies.iter().map(compile).collect();
        let mut policies = Self { home: desired.home.clone(), all, by_server: old.by_server.clone() };
        let is_provided = |key: &Key| old.by_server.get(&key.name).is_some_and(|(known, _)| *known == key.namespace);
        if policies.all.values().map(Arc::as_ptr).eq(old.all.values().map(Arc::as_ptr))
            && desired.servers.len() == old.by_server.len()
            && desired.servers.keys().all(is_provided)
        {
            return policies;
        }
        let provided = desired
            .servers
            .keys()
            .map(|key| (key.name.clone(), (key.namespace.clone(), policies.gather(&key.namespace, &key.name))));
        policies.by_server = Arc::new(provided.collect());
        policies
    }

    /// With no server, the name is one of mcplane's own.
    pub fn reaching(&self, server: Option<&McpServer>, name: &str) -> Arc<Provisions> {
        let namespace = server.map_or(&*self.home, |server| server.metadata.namespace.as_deref().unwrap_or_default());
        match self.by_server.get(name).filter(|(known, _)| known == namespace) {
            Some((_, provisions)) => provisions.clone(),
            None => self.gather(namespace, name),
        }
    }

    fn gather(&self, namespace: &str, server: &str) -> Arc<Provisions> {
        let covers = |servers: &[String]| servers.is_empty() || servers.iter().any(|named| named == server);
        let mut provisions = Provisions::default();
        for (_, policy) in self.all.iter().filter(|(key, _)| key.reaches(&self.home, namespace)) {
            let rules = policy.rules.iter().filter(|rule| covers(&rule.spec.servers));
            provisions.sections.extend(Section::of(policy, rules));
            provisions.limits.extend(policy.limits.iter().filter(|limit| covers(&limit.spec.servers)).cloned());
        }
        provisions.into()
    }
}

impl Provisions {
    pub fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.sections.iter().flat_map(|section| &section.rules)
    }

    pub fn is_empty(&self) -> bool {
        self.sections.is_empty() && self.limits.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rulebook::declare;

    #[test]
    fn a_rule_that_does_not_compile_denies_within_its_namespace_alone() {
        let mut desired = Desired { home: "home".into(), ..Desired::default() };
        for namespace in ["home", "team", "other"] {
            declare(&mut desired, "McpServer", namespace, namespace, json!({"remote": {"url": "https://example.com"}}));
        }
        let rule = |when, action| json!({"rules": [{"name": "r", "when": when, "action": action}]});
        declare(&mut desired, "McpPolicy", "team", "broken", rule("tool ==", "Review"));
        declare(&mut desired, "McpPolicy", "home", "wide", rule("true", "Review"));
        let policies = Policies::new(&desired, &Policies::default());
        let found = desired.servers.values().map(|server| {
            match policies.reaching(Some(server), server.name()).findings(&Facts::default()).clean {
                Finding::Deny(rule, Some(Failure::Uncompiled(_))) => format!("deny {}", rule.name),
                Finding::Review(rule) => format!("review {}", rule.name),
                _ => "neither".into(),
            }
        });
        assert_eq!(Vec::from_iter(found), ["review wide/r", "review wide/r", "deny team/broken/r"]);
    }
}
