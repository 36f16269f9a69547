//! An approval as a form in the user's client, and what its answer means.

mod arguments;
mod columns;
mod opening;

use mcplane_decision::{Approval, ApprovalKind, Digest, Resolution, Scope};
use mcplane_mcp::json::Object;
use serde_json::{Value, json};

use self::opening::Opening;
use crate::card::Card;

/// A form that cannot show the whole of a call is not used to allow that call alone.
const MAX_ARGUMENT_BYTES: usize = 8000;
const DENY: &str = "deny";
/// Claude Code cuts a choice after this many columns.
const CHOICE_COLUMNS: usize = 48;

pub struct Form {
    pub params: Value,
    scopes: Vec<Scope>,
}

impl Form {
    /// It gives nothing for a question that no form can settle. `call` is the digest of the call that the form is for.
    pub fn of(approval: &Approval, call: &Digest) -> Option<Self> {
        let mut card = Card::of(approval);
        let mut scopes = approval.scopes_by_form();
        // Several calls share one question of consent, and the form must not show another call than the one it sends.
        let shows_call = approval.call == *call && card.arguments.len() <= MAX_ARGUMENT_BYTES;
        if scopes.is_empty() || (!shows_call && approval.kind != ApprovalKind::ExternalTools) {
            return None;
        }
        let opening = if shows_call {
            Opening::of(approval)
        } else {
            let without_call = Approval { tool: String::new(), destinations: Vec::new(), ..approval.clone() };
            card = Card::of(&without_call);
            scopes.retain(|scope| *scope != Scope::Call);
            Opening::of(&without_call)
        };
        // Nobody should allow for good a destination that their client may not have shown them.
        scopes.retain(|scope| *scope != Scope::Destinations || opening.new_destinations.is_some());

        let offered = card.scopes.iter().filter(|(scope, _)| scopes.contains(scope));
        let offered =
            offered.map(|(scope, meaning)| (<&str>::from(scope), choice(approval, &opening, *scope, meaning)));
        let (values, names): (Vec<_>, Vec<_>) = offered.chain([(DENY, "Deny".into())]).unzip();
        // Claude Code shows only the chosen answer until the list is opened, and one line of description.
        let hint = if scopes.contains(&Scope::Destinations) { "The second answer is remembered. " } else { "" };
        let description = format!("{hint}All details: mcplane approve");
        let field = json!({"type": "string", "title": "Answer", "description": description,
            "enum": values, "enumNames": names, "default": values[0]});
        let schema = json!({"type": "object", "properties": {"scope": field}});

        let mut lines = opening.lines;
        lines.extend(card.facts.iter().map(|(name, value)| format!("{name}: {value}")));
        if shows_call && card.arguments != "{}" {
            lines.extend(arguments::lines(&card.arguments));
        }
        let message = Vec::from_iter(lines.iter().map(|line| columns::wrap(line))).join("\n");
        Some(Self { params: json!({"message": message, "requestedSchema": schema}), scopes })
    }

    /// Only what the form offered counts. Clients also decline by themselves, so that is nobody's denial.
    pub fn resolution(&self, answer: &Object) -> Option<Resolution> {
        if answer.text("action")? != "accept" {
            return None;
        }
        let content = answer.object("content");
        if content.text("scope").is_some_and(|choice| choice == DENY) {
            return Some(Resolution::Deny);
        }
        let chosen: Option<Scope> = serde_json::from_str(content.get("scope").unwrap_or("null")).ok()?;
        let scope = chosen.unwrap_or(self.scopes[0]);
        self.scopes.contains(&scope).then_some(Resolution::Allow(Some(scope)))
    }
}

/// A card's words for a scope, or shorter ones where those would be cut.
fn choice(approval: &Approval, opening: &Opening, scope: Scope, meaning: &str) -> String {
    match (scope, &opening.new_destinations) {
        (Scope::Destinations, Some(destinations)) => {
            let start = if approval.is_read { "Always allow reads at " } else { "Always allow writes to " };
            // Claude Code escapes a choice that has quotes, and without them only one word cannot pass for ours.
            let is_word = |label: &str| !label.contains(|it: char| it.is_whitespace() || it == '\\');
            match &destinations[..] {
                [only] if is_word(only) => {
                    format!("{start}{}", columns::shorten(only.trim_matches('"'), CHOICE_COLUMNS - start.len()))
                }
                [_] => format!("{start}this destination"),
                several => format!("{start}these {} destinations", several.len()),
            }
        }
        (Scope::Conversation, _) if approval.kind == ApprovalKind::WriteReview => {
            "Allow this tool anywhere, in this conversation".into()
        }
        _ => format!("Allow {meaning}"),
    }
}
