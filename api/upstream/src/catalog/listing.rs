//! A server's lists other than its tools.

use mcplane_mcp::client::List;
use mcplane_mcp::json::{self, Object};
use serde_json::Value;

use super::pins::Entries;

/// A list that is read on demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Prompts,
    Resources,
    Templates,
}

impl Listing {
    pub const ALL: [Self; 3] = [Self::Prompts, Self::Resources, Self::Templates];
    /// Resources come and go with a server's data, so they cannot be pinned.
    pub const PINNED: [Self; 2] = [Self::Prompts, Self::Templates];

    pub fn method(self) -> &'static str {
        ["prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The member of the result that holds the items.
    pub fn key(self) -> &'static str {
        ["prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The member of an item that identifies it.
    pub fn identifier(self) -> &'static str {
        ["name", "uri", "uriTemplate"][self as usize]
    }

    pub fn list(self) -> List {
        if self == Self::Prompts { List::Prompts } else { List::Resources }
    }

    pub fn identifier_of(self, item: &str) -> Option<String> {
        Some(Object::parse(item)?.text(self.identifier())?.into_owned())
    }

    /// The items that can be pinned. Of two with one identifier, the first counts.
    pub fn entries(self, items: &[String]) -> Entries {
        let entry = |item: &String| {
            // With a repeated key, an admin could approve one value and a model be given the other.
            json::check(item).ok()?;
            let item = json::well_formed(item);
            // What cannot be parsed has no digest of its own.
            serde_json::from_str::<Value>(&item).ok()?;
            Some((self.identifier_of(&item)?, item))
        };
        let mut entries = Entries::new();
        for (identifier, item) in items.iter().filter_map(entry) {
            entries.entry(identifier).or_insert(item);
        }
        entries
    }
}
