//! Toolsets: which tools one holds, and under which names.

mod index;
mod listing;
mod own_tools;
mod search;
mod words;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use mcplane_crds::toolset::{Presentation, ToolSelector};
use mcplane_crds::{McpServer, McpToolset, McpToolsetSpec, QualifiedName};
use mcplane_plan::desired::{Desired, Key};
use mcplane_upstream::catalog::{Naming, Tool, ToolCatalog};
use parking_lot::RwLock;
use wildmatch::WildMatch;

pub use self::listing::{Entry, ServerTools, ToolsByServer, clip};
pub use self::own_tools::{CALL_TOOL, DESCRIBE_TOOL, READ_MORE, SEARCH_TOOLS, wrapped_call};

pub const ONLY_TOOLS: &str = "A toolset has no prompts or resources, unless it sets promptsAndResources.";

pub struct Toolset {
    /// The name by which callers know it.
    pub name: String,
    /// Its overrides name their servers as callers do.
    pub spec: McpToolsetSpec,
    members: BTreeMap<String, Arc<Member>>,
}

/// A server that an entry of the toolset names.
struct Member {
    include: Vec<WildMatch>,
    exclude: Vec<WildMatch>,
    /// Its selected tools, by the address of the catalog. Each user may have their own.
    cache: RwLock<HashMap<usize, Arc<ServerTools>>>,
}

/// Whether a pattern that was written in a namespace fits the server. `*` alone fits those of every namespace.
pub(crate) fn fits(namespace: &str, pattern: &str, server: QualifiedName) -> bool {
    let wanted = QualifiedName::read_in(namespace, pattern);
    pattern == "*"
        || (WildMatch::new(wanted.name).matches(server.name)
            && WildMatch::new(wanted.namespace).matches(server.namespace))
}

/// Whether the entry adds tools, and does not only exclude some.
pub(crate) fn includes_tools(selector: &ToolSelector) -> bool {
    selector.include.as_ref().is_none_or(|tools| !tools.is_empty())
}

impl Member {
    /// `namespace` is the toolset's. With `is_default`, a server that no selector matches has all its tools selected.
    fn of(server: &McpServer, namespace: &str, selectors: &[ToolSelector], is_default: bool) -> Option<Self> {
        let has_label = |(key, value): (&String, &String)| {
            server.metadata.labels.as_ref().and_then(|labels| labels.get(key)) == Some(value)
        };
        let name = QualifiedName { namespace: server.namespace(), name: server.name() };
        let mut include = Vec::new();
        let mut exclude = Vec::new();
        let mut is_matched = false;
        for selector in selectors.iter().filter(|selector| selector.labels.iter().all(has_label)) {
            let fits_in = |namespace| selector.server.as_ref().is_none_or(|pattern| fits(namespace, pattern, name));
            // A bare name excludes from any namespace, and includes only from the toolset's own.
            if !fits_in(name.namespace) {
                continue;
            }
            is_matched = true;
            exclude.extend(selector.exclude.iter().map(|pattern| WildMatch::new(pattern)));
            if fits_in(namespace) {
                let patterns = selector.include.clone().unwrap_or_else(|| vec!["*".into()]);
                include.extend(patterns.iter().map(|pattern| WildMatch::new(pattern)));
            }
        }
        if is_default && !is_matched {
            include.push(WildMatch::new("*"));
        }
        let is_left_out = include.is_empty() || exclude.contains(&WildMatch::new("*"));
        (!is_left_out).then(|| Self { include, exclude, cache: RwLock::default() })
    }

    fn patterns(&self) -> (&[WildMatch], &[WildMatch]) {
        (&self.include, &self.exclude)
    }

    fn selects(&self, tool: &str) -> bool {
        let matches = |pattern: &WildMatch| pattern.matches(tool);
        self.include.iter().any(matches) && !self.exclude.iter().any(matches)
    }
}

/// The servers that a toolset with `unassignedServers` includes by name.
fn assigned_servers(desired: &Desired) -> HashSet<QualifiedName<'_>> {
    let mut assigned = HashSet::new();
    for (key, toolset) in desired.toolsets.iter().filter(|(_, toolset)| toolset.spec.unassigned_servers) {
        let including = toolset.spec.tools.iter().filter(|selector| includes_tools(selector));
        let named = including.filter_map(|selector| selector.server.as_deref());
        let servers = named.map(|written| QualifiedName::read_in(&key.namespace, written));
        assigned.extend(servers.filter(|server| key.reaches(&desired.home, server.namespace)));
    }
    assigned
}

impl Toolset {
    /// By the names that callers know.
    pub fn all(desired: &Desired, old: &BTreeMap<String, Arc<Self>>) -> BTreeMap<String, Arc<Self>> {
        let assigned = assigned_servers(desired);
        let compile = |(key, toolset): (&Key, &Arc<McpToolset>)| {
            let mut new = Self::new(desired, key, &toolset.spec, &assigned);
            let earlier = old.get(&new.name);
            if let Some(earlier) = earlier {
                new.keep_members_of(earlier);
            }
            let unchanged = earlier.filter(|earlier| earlier.equals(&new)).cloned();
            (new.name.clone(), unchanged.unwrap_or_else(|| new.into()))
        };
        desired.toolsets.iter().map(compile).collect()
    }

    fn new(desired: &Desired, key: &Key, spec: &McpToolsetSpec, assigned: &HashSet<QualifiedName>) -> Self {
        let reached = desired.servers.iter().filter(|(server, _)| key.reaches(&desired.home, &server.namespace));
        let members = reached.filter_map(|(server_key, server)| {
            let is_default = spec.unassigned_servers && !assigned.contains(&server_key.qualified());
            let member = Member::of(server, &key.namespace, &spec.tools, is_default)?;
            Some((desired.name_of(server_key), member.into()))
        });
        let members = members.collect();
        let mut spec = spec.clone();
        for chosen in &mut spec.overrides {
            chosen.server = QualifiedName::read_in(&key.namespace, &chosen.server).written_in(&desired.home);
        }
        Self { name: desired.name_of(key), spec, members }
    }

    /// A member holds its server's search index, which a change of another server must not discard.
    fn keep_members_of(&mut self, earlier: &Self) {
        if self.spec.overrides != earlier.spec.overrides {
            return;
        }
        for (name, member) in &mut self.members {
            if let Some(kept) = earlier.members.get(name).filter(|kept| kept.patterns() == member.patterns()) {
                *member = kept.clone();
            }
        }
    }

    fn equals(&self, other: &Self) -> bool {
        self.spec == other.spec && self.selection().eq(other.selection())
    }

    fn selection(&self) -> impl Iterator<Item = impl PartialEq> {
        self.members.iter().map(|(name, member)| (name, member.patterns()))
    }

    pub fn servers(&self) -> impl Iterator<Item = &String> {
        self.members.keys()
    }

    pub fn has(&self, server: &str) -> bool {
        self.members.contains_key(server)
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

    /// The server of the tool that the toolset has given this name, if there is one.
    pub fn server_of_alias(&self, name: &str) -> Option<&str> {
        Some(&self.renamed(name)?.server)
    }

    /// The tool that has this name in the toolset.
    pub fn find(&self, server: &str, catalog: &ToolCatalog, naming: Naming, name: &str) -> Option<Arc<Tool>> {
        let tool = match self.renamed(name) {
            Some(chosen) if chosen.server != server => None,
            Some(chosen) => catalog.find(Naming::Own, &chosen.tool),
            None => catalog.find(naming, name).filter(|tool| self.alias(server, &tool.approved.name).is_none()),
        }?;
        (self.members.get(server)?.selects(&tool.approved.name) || catalog.is_placeholder).then(|| tool.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::compiled::declare;

    const SERVERS: [&str; 3] = ["a_github", "b_github", "github"];

    fn compile(toolsets: &[(&str, Value)]) -> BTreeMap<String, Arc<Toolset>> {
        let mut desired = Desired { home: "home".into(), ..Desired::default() };
        for namespace in ["home", "a", "b"] {
            declare(&mut desired, "McpServer", namespace, "github", json!({"remote": {"url": "https://example.com"}}));
        }
        for (namespace, spec) in toolsets {
            declare(&mut desired, "McpToolset", namespace, "shared", spec.clone());
        }
        Toolset::all(&desired, &BTreeMap::new())
    }

    #[test]
    fn a_toolset_of_another_namespace_has_only_its_servers_and_takes_no_name_from_home() {
        let overrides = json!([{"server": "github", "tool": "get", "name": "read"}]);
        let spec = json!({"tools": [{"server": "*"}], "overrides": overrides});
        let all = compile(&[("a", spec.clone()), ("home", spec)]);
        assert_eq!(Vec::from_iter(all["shared"].servers()), SERVERS);
        assert_eq!(Vec::from_iter(all["a_shared"].servers()), ["a_github"]);
        assert_eq!(all["shared"].server_of_alias("read"), Some("github"));
        assert_eq!(all["a_shared"].server_of_alias("read"), Some("a_github"));
    }

    #[test]
    fn a_bare_name_includes_from_one_namespace_and_excludes_from_all() {
        for (namespace, pattern, included, excluded) in [
            ("home", "github", &["github"][..], &SERVERS[..]),
            ("home", "git*", &["github"], &SERVERS),
            ("home", "a*", &[], &[]),
            ("home", "a_*", &["a_github"], &["a_github"]),
            ("home", "*_github", &SERVERS, &SERVERS),
            ("home", "home_github", &["github"], &["github"]),
            ("a", "github", &["a_github"], &["a_github"]),
            ("a", "b_github", &[], &[]),
        ] {
            let of = |tools| compile(&[(namespace, json!({"tools": tools}))]).into_values().next().unwrap();
            assert_eq!(Vec::from_iter(of(json!([{"server": pattern}])).servers()), included, "{pattern}");
            let toolset = of(json!([{"server": "*"}, {"server": pattern, "include": [], "exclude": ["delete"]}]));
            let lacking = toolset.members.iter().filter(|(_, member)| !member.selects("delete"));
            assert_eq!(Vec::from_iter(lacking.map(|(name, _)| name)), excluded, "{pattern}");
        }
    }

    #[test]
    fn a_server_keeps_its_index_until_its_own_tools_are_chosen_or_named_otherwise() {
        let mut desired = Desired { home: "home".into(), ..Desired::default() };
        let remote = json!({"remote": {"url": "https://example.com"}});
        declare(&mut desired, "McpServer", "home", "github", remote.clone());
        declare(&mut desired, "McpToolset", "home", "all", json!({"tools": [{"server": "*"}]}));
        let first = Toolset::all(&desired, &BTreeMap::new());
        declare(&mut desired, "McpServer", "home", "mail", remote);
        let renaming = json!([{"server": "github", "tool": "get", "name": "read"}]);
        for (spec, is_kept) in [
            (json!({"tools": [{"server": "*"}]}), true),
            (json!({"tools": [{"server": "*"}, {"server": "mail", "exclude": ["send"]}]}), true),
            (json!({"tools": [{"server": "*", "exclude": ["send"]}]}), false),
            (json!({"tools": [{"server": "*"}], "overrides": renaming}), false),
        ] {
            declare(&mut desired, "McpToolset", "home", "all", spec.clone());
            let later = &Toolset::all(&desired, &first)["all"];
            assert!(later.has("mail"));
            assert_eq!(Arc::ptr_eq(&later.members["github"], &first["all"].members["github"]), is_kept, "{spec}");
        }
    }

    #[test]
    fn a_team_assigns_only_its_own_servers() {
        let named = json!([{"server": "github"}, {"server": "b_github"}]);
        let dividing = |tools| json!({"tools": tools, "unassignedServers": true});
        let all = compile(&[("a", dividing(named)), ("home", dividing(json!([])))]);
        assert_eq!(Vec::from_iter(all["shared"].servers()), ["b_github", "github"]);
    }
}
