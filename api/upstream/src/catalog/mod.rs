//! What a server offers: its tools as callers see them, after validation, pinning and naming.

mod definition;
mod names;
mod pins;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use mcplane_crds::McpServer;
use mcplane_crds::server::WithheldTool;
use mcplane_mcp::headers::Mirrored;
use mcplane_mcp::json::{self, Object};

pub use self::definition::Definition;
pub use self::names::Naming;
pub use self::pins::{PinError, PinKey, PinStore, Pins, Rule, digest_of};

pub const LOGIN_TOOL: &str = "log_in";

/// What a server said when it was last asked, redacted.
#[derive(Default)]
pub struct ListedTools {
    pub tools: Vec<Definition>,
    pub instructions: Option<String>,
    pub withheld: Vec<WithheldTool>,
}

pub struct Tool {
    /// The definition that callers see.
    pub shown: Definition,
    /// Whether the tool is exempt from write review.
    pub read_only: bool,
    /// The arguments that the server, as it is now, wants in headers too.
    pub mirrored: Arc<Mirrored>,
    names: [String; 3],
}

impl Tool {
    pub fn name(&self, naming: Naming) -> &str {
        &self.names[naming as usize]
    }

    /// The definition under an exposed name.
    pub fn definition(&self, naming: Naming, modern: bool) -> Object<'_> {
        let mut fields = self.shown.fields();
        fields.set("name", json::quote(self.name(naming)));
        // Legacy clients refuse a whole list over one output schema that is not an object's.
        if !modern && fields.object("outputSchema").text("type").as_deref() != Some("object") {
            fields.take("outputSchema");
        }
        fields
    }
}

#[derive(Default)]
pub struct ToolCatalog {
    pub tools: Vec<Arc<Tool>>,
    pub instructions: Option<String>,
    /// What the server says now, and what was recorded. They differ until an admin accepts the change.
    pub live: Pins,
    pub pinned: Pins,
    pub changed: Vec<String>,
    pub new: Vec<String>,
    pub instructions_changed: bool,
    pub withheld: Vec<WithheldTool>,
    /// Whether it holds only [`LOGIN_TOOL`], in place of tools that cannot be known yet.
    pub is_stand_in: bool,
    by_name: [HashMap<String, Arc<Tool>>; 3],
    listings: [[OnceLock<String>; 2]; 3],
}

impl ToolCatalog {
    /// `pinned` is what the store holds for this server, or the survey's own pins if it follows changes.
    pub fn new(server: &McpServer, survey: ListedTools, pinned: Pins) -> Self {
        let rule = Rule::of(&server.spec);
        let live = Pins::of(&survey);
        let (instructions, instructions_changed) = rule.instructions(&live, &pinned);
        let mut offer = Self { instructions, instructions_changed, live, withheld: survey.withheld, ..Self::default() };
        for definition in survey.tools {
            let Some(approved) = rule.approved_digest(&definition.name, &pinned) else {
                offer.new.push(definition.name);
                continue;
            };
            let shown = if approved == definition.digest {
                Some(definition.clone())
            } else {
                offer.changed.push(definition.name.clone());
                let recorded = pinned.tools.get(&definition.name).and_then(|json| Definition::parse(json).ok());
                recorded.filter(|recorded| recorded.digest == approved)
            };
            if let Some(shown) = shown {
                offer.add(server, shown, definition);
            }
        }
        Self { pinned, ..offer }
    }

    /// Without a tool to call, a model would never be given the link to log in at.
    pub fn stand_in(server: &McpServer) -> Self {
        let description = format!(
            "The tools of the MCP server \"{}\" are listed once the user has logged in to it. This gives the link to show them.",
            server.name()
        );
        let tool = serde_json::json!({
            "name": LOGIN_TOOL,
            "description": description,
            "inputSchema": {"type": "object", "properties": {}},
            "annotations": {"readOnlyHint": true},
        });
        let definition = Definition::parse(&tool.to_string()).expect("the definition is valid");
        let mut offer = Self { is_stand_in: true, ..Self::default() };
        offer.add(server, definition.clone(), definition);
        offer
    }

    pub fn has_unreviewed(&self) -> bool {
        !self.changed.is_empty() || !self.new.is_empty() || self.instructions_changed
    }

    fn add(&mut self, server: &McpServer, shown: Definition, live: Definition) {
        let names = Naming::ALL.map(|naming| naming.expose(server.name(), &shown.name));
        if names.iter().zip(&self.by_name).any(|(name, taken)| taken.contains_key(name)) {
            return self.withheld.push(WithheldTool { name: shown.name, reason: "another tool has its name".into() });
        }
        let chosen = server.spec.tool_overrides.iter().find(|chosen| chosen.name == shown.name);
        let read_only = chosen.map_or(shown.read_only && live.read_only, |chosen| chosen.read_only);
        let tool = Arc::new(Tool { shown, read_only, mirrored: live.mirrored, names });
        for (name, table) in tool.names.iter().zip(&mut self.by_name) {
            table.insert(name.clone(), tool.clone());
        }
        self.tools.push(tool);
    }

    pub fn find(&self, naming: Naming, name: &str) -> Option<&Arc<Tool>> {
        self.by_name[naming as usize].get(name)
    }

    /// The definitions, separated by commas. They are serialised once, so that a listing only copies.
    pub fn listing(&self, naming: Naming, modern: bool) -> &str {
        let definitions = self.tools.iter().map(|tool| tool.definition(naming, modern).to_json());
        let serialise = || definitions.collect::<Vec<_>>().join(",");
        self.listings[naming as usize][usize::from(modern)].get_or_init(serialise)
    }
}

impl ListedTools {
    /// For a server that expects arguments in headers too, as no legacy one does.
    pub fn require_headers(&mut self) {
        for tool in self.tools.extract_if(.., |tool| tool.header_flaw.is_some()) {
            self.withheld.push(WithheldTool { name: tool.name, reason: tool.header_flaw.unwrap_or_default().into() });
        }
    }

    /// Sorts the usable definitions from the rest, so that one bad tool cannot make a client refuse the whole list.
    pub fn new(listed: &[String], instructions: Option<String>) -> Self {
        let mut survey = Self { instructions, ..Self::default() };
        let mut seen = std::collections::HashSet::new();
        for json in listed {
            match Definition::parse(json) {
                Ok(definition) if !seen.insert(definition.name.clone()) => {}
                Ok(definition) => survey.tools.push(definition),
                Err(reason) => {
                    let name = Object::of(Some(json)).text("name").unwrap_or_default().into_owned();
                    survey.withheld.push(WithheldTool { name, reason: reason.into() });
                }
            }
        }
        survey
    }
}
