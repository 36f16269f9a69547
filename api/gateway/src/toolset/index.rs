//! What search knows of one server's tools.

use std::collections::{BTreeSet, HashMap};

use mcplane_mcp::json::Object;

use super::words::{Term, terms, weigh};
use crate::toolset::{Entry, clip};

/// What a description says after this is mostly instructions for use.
const MAX_TEXT_CHARS: usize = 1500;
const MAX_SCHEMA_DEPTH: usize = 4;

pub struct Index {
    postings: HashMap<Term, Vec<Posting>>,
    /// The words of the server's name.
    pub of_server: BTreeSet<Term>,
}

/// A term in one tool.
pub struct Posting {
    pub tool: usize,
    pub weight: f32,
    /// How much of the tool's name it is, from 0 to 1.
    pub share_of_name: f32,
}

/// The names and descriptions of the parameters, nested ones included.
fn parameters(schema: &Object, depth: usize, text: &mut String) {
    if depth == MAX_SCHEMA_DEPTH {
        return;
    }
    for (name, parameter) in schema.object("properties").members() {
        let parameter = Object::of(Some(parameter));
        text.extend([&name, " ", &parameter.text("description").unwrap_or_default(), " "]);
        parameters(&parameter, depth + 1, text);
        parameters(&parameter.object("items"), depth + 1, text);
    }
}

fn weights(server: &str, name: &str, entry: &Entry) -> HashMap<Term, f32> {
    let fields = entry.tool.approved.fields();
    let description = entry.description();
    let mut inputs = String::new();
    parameters(&fields.object("inputSchema"), 0, &mut inputs);
    let heading = format!("{server} {name} {}", fields.text("title").unwrap_or_default());
    // The first sentence says what the tool is for.
    let summary =
        [". ", ".\n", "\n\n"].iter().fold(description.trim(), |text, end| text.split(end).next().unwrap_or(text));
    let mut weights = HashMap::new();
    for (text, weight, usual_words) in
        [(&*heading, 1.0, 5.0), (summary, 0.5, 8.0), (&description, 1.0, 25.0), (&inputs, 0.3, 25.0)]
    {
        for (term, value) in weigh(&clip(text, MAX_TEXT_CHARS), usual_words) {
            *weights.entry(term).or_default() += weight * value;
        }
    }
    weights
}

impl Index {
    pub fn of(server: &str, entries: &[Entry]) -> Self {
        let mut postings: HashMap<Term, Vec<_>> = HashMap::new();
        let of_server = terms(server);
        for (tool, entry) in entries.iter().enumerate() {
            let name = entry.alias.as_ref().unwrap_or(&entry.tool.approved.name);
            // In `git_commit` on the server `git`, only the second word tells the tool from its siblings.
            let in_name = Some(&terms(name) - &of_server).filter(|own| !own.is_empty()).unwrap_or_else(|| terms(name));
            for (term, weight) in weights(server, name, entry) {
                let share_of_name = if in_name.contains(&term) { 1.0 / in_name.len() as f32 } else { 0.0 };
                postings.entry(term).or_default().push(Posting { tool, weight, share_of_name });
            }
        }
        Self { postings, of_server }
    }

    pub fn postings(&self, term: Term) -> &[Posting] {
        self.postings.get(&term).map_or(&[], Vec::as_slice)
    }
}
