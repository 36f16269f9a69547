//! Toolsets: which tools one holds, and under which names.

mod index;
mod listing;
mod own_tools;
mod search;
mod words;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use mcplane_crds::toolset::{Presentation, ToolSelector};
use mcplane_crds::{McpServer, McpToolsetSpec};
use mcplane_plan::desired::Desired;
use mcplane_upstream::catalog::{Naming, Tool, ToolCatalog};
use parking_lot::RwLock;
use wildmatch::WildMatch;

pub use self::listing::{Entry, ServerTools, ToolsByServer, clip};
pub use self::own_tools::{CALL_TOOL, DESCRIBE_TOOL, SEARCH_TOOLS, wrapped_call};

pub const ONLY_TOOLS: &str = "A toolset has no prompts or resources, unless it sets promptsAndResources.";

pub struct Toolset {
    pub name: String,
    pub spec: McpToolsetSpec,
    members: BTreeMap<String, Member>,
}

/// A server that an entry of the toolset names.
struct Member {
    namespace: Option<String>,
    include: Vec<WildMatch>,
    exclude: Vec<WildMatch>,
    /// Its selected tools, by the address of the catalog. Each user may have their own.
    cache: RwLock<HashMap<usize, Arc<ServerTools>>>,
}

impl Member {
    /// With `is_default`, a server that no selector matches has all its tools selected.
    fn of(server: &McpServer, selectors: &[ToolSelector], is_default: bool) -> Option<Self> {
        let has_label = |(key, value): (&String, &String)| {
            server.metadata.labels.as_ref().and_then(|labels| labels.get(key)) == Some(value)
        };
        let mut include = Vec::new();
        let mut exclude = Vec::new();
        let mut is_matched = false;
        for selector in selectors {
            if selector.server.as_ref().is_none_or(|pattern| WildMatch::new(pattern).matches(server.name()))
                && selector.labels.iter().all(has_label)
            {
                is_matched = true;
                let patterns = selector.include.clone().unwrap_or_else(|| vec!["*".into()]);
                include.extend(patterns.iter().map(|pattern| WildMatch::new(pattern)));
                exclude.extend(selector.exclude.iter().map(|pattern| WildMatch::new(pattern)));
            }
        }
        if is_default && !is_matched {
            include.push(WildMatch::new("*"));
        }
        let is_left_out = include.is_empty() || exclude.contains(&WildMatch::new("*"));
        let namespace = server.metadata.namespace.clone();
        (!is_left_out).then(|| Self { namespace, include, exclude, cache: RwLock::default() })
    }

    fn selects(&self, tool: &str) -> bool {
        let matches = |pattern: &WildMatch| pattern.matches(tool);
        self.include.iter().any(matches) && !self.exclude.iter().any(matches)
    }
}

impl Toolset {
    /// By name. The instance's own namespace has the first claim to one, and then the oldest.
    pub fn all(
        desired: &Desired,
        servers: &[&McpServer],
        old: &BTreeMap<String, Arc<Self>>,
    ) -> BTreeMap<String, Arc<Self>> {
        let mut declared = Vec::from_iter(&desired.toolsets);
        declared
            .sort_by_key(|(key, toolset)| (key.namespace != desired.home, toolset.metadata.creation_timestamp.clone()));
        let dividing = desired.toolsets.values().filter(|toolset| toolset.spec.unassigned_servers);
        let selectors = dividing.flat_map(|toolset| &toolset.spec.tools);
        let including = selectors.filter(|selector| selector.include.as_ref().is_none_or(|tools| !tools.is_empty()));
        let assigned = HashSet::<&str>::from_iter(including.filter_map(|selector| selector.server.as_deref()));
        let mut all = BTreeMap::new();
        for (key, toolset) in declared {
            let name = &key.name;
            if all.contains_key(name) {
                continue;
            }
            let is_reached = |server: &McpServer| {
                key.reaches(&desired.home, server.metadata.namespace.as_deref().unwrap_or_default())
            };
            let reached = servers.iter().filter(|server| is_reached(server));
            let members = reached.filter_map(|server| {
                let is_default = toolset.spec.unassigned_servers && !assigned.contains(server.name());
                Some((server.name().to_owned(), Member::of(server, &toolset.spec.tools, is_default)?))
            });
            let new = Self { name: name.clone(), spec: toolset.spec.clone(), members: members.collect() };
            let unchanged = old.get(name).filter(|old| old.equals(&new)).cloned();
            all.insert(name.clone(), unchanged.unwrap_or_else(|| new.into()));
        }
        all
    }

    fn equals(&self, other: &Self) -> bool {
        self.spec == other.spec && self.selection().eq(other.selection())
    }

    fn selection(&self) -> impl Iterator<Item = impl PartialEq> {
        self.members.iter().map(|(name, member)| (name, &member.namespace, &member.include, &member.exclude))
    }

    pub fn servers(&self) -> impl Iterator<Item = &String> {
        self.members.keys()
    }

    fn member(&self, server: &McpServer) -> Option<&Member> {
        self.members.get(server.name()).filter(|member| member.namespace == server.metadata.namespace)
    }

    pub fn has(&self, server: &McpServer) -> bool {
        self.member(server).is_some()
    }

    fn presentation(&self, server: &str, tool: &str) -> Option<&Presentation> {
        self.spec.overrides.iter().find(|chosen| chosen.server == server && chosen.tool == tool)
    }

    /// The name that the toolset gives a tool, if it gives one.
    pub fn alias(&self, server: &str, tool: &str) -> Option<&str> {
        self.presentation(server, tool)?.name.as_deref()
    }

    fn renamed(&self, name: &str) -> Option<&Presentation> {
        self.spec.overrides.iter().find(|chosen| chosen.name.as_deref() == Some(name))
    }

    /// The server in whose table to look for a tool.
    pub fn server_of<'a>(&'a self, naming: Naming, name: &'a str) -> &'a str {
        self.renamed(name).map(|chosen| &*chosen.server).or(naming.server_of(name)).unwrap_or_default()
    }

    /// The tool that has this name in the toolset.
    pub fn find(&self, server: &McpServer, catalog: &ToolCatalog, naming: Naming, name: &str) -> Option<Arc<Tool>> {
        let tool = match self.renamed(name) {
            Some(chosen) if chosen.server != server.name() => None,
            Some(chosen) => catalog.find(Naming::Own, &chosen.tool),
            None => catalog.find(naming, name).filter(|tool| self.alias(server.name(), &tool.approved.name).is_none()),
        }?;
        (self.member(server)?.selects(&tool.approved.name) || catalog.is_placeholder).then(|| tool.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::compiled::declare;

    #[test]
    fn a_toolset_of_another_namespace_has_only_its_servers_and_takes_no_name_from_home() {
        let mut desired = Desired { home: "home".into(), ..Desired::default() };
        for (namespace, toolset) in [("a-team", "shared"), ("home", "shared"), ("team", "theirs")] {
            declare(&mut desired, "McpServer", namespace, namespace, json!({"remote": {"url": "https://example.com"}}));
            declare(&mut desired, "McpToolset", namespace, toolset, json!({"tools": [{"server": "*"}]}));
        }
        let all = Toolset::all(&desired, &Vec::from_iter(desired.servers.values().map(Arc::as_ref)), &BTreeMap::new());
        assert_eq!(Vec::from_iter(all["shared"].servers()), ["a-team", "home", "team"]);
        assert_eq!(Vec::from_iter(all["theirs"].servers()), ["team"]);
    }
}
