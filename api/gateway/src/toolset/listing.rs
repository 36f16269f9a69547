//! The tools of a toolset as one caller sees them, and their share of its budget.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use mcplane_crds::toolset::Budget;
use mcplane_mcp::json;
use mcplane_mcp::json::Object;
use mcplane_upstream::catalog::{Naming, Tool, ToolCatalog};
use mcplane_upstream::connection::Link;

use super::Toolset;
use super::index::Index;

/// A tool, and how a toolset presents it.
#[derive(Clone)]
pub struct Entry {
    pub tool: Arc<Tool>,
    pub alias: Option<String>,
    pub description: Option<String>,
}

/// What one server contributes.
pub struct ServerTools {
    /// Keeps the offer's address from being used again.
    offer: Weak<ToolCatalog>,
    pub server: String,
    pub entries: Vec<Entry>,
    pub(super) index: OnceLock<Index>,
}

pub struct ToolsByServer {
    pub servers: Vec<(Arc<Link>, Arc<ServerTools>)>,
    pub(crate) budget: Budget,
}

/// A tool, with its server.
pub type Found<'a> = (&'a Arc<Link>, &'a Entry);

/// At most so many characters, the last of them an ellipsis if any were cut.
pub fn clip(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit.saturating_sub(1)).chain(['…']).collect(),
        None => text.into(),
    }
}

impl Entry {
    pub fn plain(tool: Arc<Tool>) -> Self {
        Self { tool, alias: None, description: None }
    }

    pub fn name(&self, naming: Naming) -> &str {
        self.alias.as_deref().unwrap_or(self.tool.name(naming))
    }

    pub fn description(&self) -> String {
        let own = || self.tool.approved.fields().text("description").map(Cow::into_owned);
        self.description.clone().or_else(own).unwrap_or_default()
    }

    pub fn definition(&self, naming: Naming, is_modern: bool) -> Object<'_> {
        let mut fields = self.tool.definition(naming, is_modern);
        if let Some(alias) = &self.alias {
            fields.set("name", json::quote(alias));
        }
        if let Some(description) = &self.description {
            fields.set("description", json::quote(description));
        }
        fields
    }
}

impl Toolset {
    pub(crate) fn shelf(&self, link: &Link) -> Option<Arc<ServerTools>> {
        let (member, offer, server) = (self.member(link.server())?, link.catalog()?, link.server().name());
        let place = Arc::as_ptr(&offer).addr();
        if let Some(shelf) = member.shelves.read().get(&place) {
            return Some(shelf.clone());
        }
        let entries = offer.tools.iter().filter_map(|tool| {
            let chosen = self.presentation(server, &tool.approved.name);
            let (alias, description) =
                chosen.map(|chosen| (chosen.name.clone(), chosen.description.clone())).unwrap_or_default();
            let entry = Entry { tool: tool.clone(), alias, description };
            // What is listed is exactly what a call by that name would reach.
            let reached = self.find(link.server(), &offer, Naming::Full, entry.name(Naming::Full))?;
            Arc::ptr_eq(&reached, tool).then_some(entry)
        });
        let entries = entries.collect();
        let shelf = Arc::new(ServerTools {
            offer: Arc::downgrade(&offer),
            server: server.into(),
            entries,
            index: OnceLock::new(),
        });
        let mut shelves = member.shelves.write();
        shelves.retain(|_, shelf| shelf.offer.strong_count() > 0);
        shelves.insert(place, shelf.clone());
        Some(shelf)
    }
}

impl ToolsByServer {
    pub fn count(&self) -> usize {
        self.servers.iter().map(|(_, shelf)| shelf.entries.len()).sum()
    }

    pub fn find(&self, naming: Naming, name: &str) -> Option<&Entry> {
        self.servers.iter().flat_map(|(_, shelf)| &shelf.entries).find(|entry| entry.name(naming) == name)
    }

    /// The tools that the toolset's budget admits to a list, and how many of each server's it leaves out.
    pub fn listed(&self) -> (Vec<Found<'_>>, BTreeMap<String, usize>) {
        self.within_budget(self.budget.tools)
    }

    /// The tools that fit, and how many of each server's do not. Servers take turns, so none crowds another out.
    pub(crate) fn within_budget(&self, budget: Option<u32>) -> (Vec<Found<'_>>, BTreeMap<String, usize>) {
        let each = self.servers.iter().enumerate();
        let mut turns: Vec<_> =
            each.flat_map(|(at, (_, shelf))| (0..shelf.entries.len()).map(move |turn| (turn, at))).collect();
        let mut omitted = BTreeMap::new();
        if let Some(budget) = budget.map(|budget| budget as usize).filter(|budget| *budget < turns.len()) {
            turns.sort_unstable();
            turns
                .drain(budget..)
                .for_each(|(_, at)| *omitted.entry(self.servers[at].1.server.clone()).or_default() += 1);
            turns.sort_unstable_by_key(|(turn, at)| (*at, *turn));
        }
        (
            turns.into_iter().map(|(turn, at)| (&self.servers[at].0, &self.servers[at].1.entries[turn])).collect(),
            omitted,
        )
    }
}
