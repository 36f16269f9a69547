//! An approval as a form in the user's client, and what its answer means.

use mcplane_decision::{Approval, ApprovalKind, Digest, Resolution, Scope};
use mcplane_mcp::json::Object;
use serde_json::{Value, json};

use crate::card::Card;

/// A form that cannot show the whole of a call is not used to allow that call alone.
const MAX_ARGUMENT_BYTES: usize = 8000;
const DENY: &str = "deny";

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
        if shows_call {
            card.facts.push(("Arguments", card.arguments.clone()));
        } else {
            card = Card::of(&Approval { tool: String::new(), destinations: Vec::new(), ..approval.clone() });
            scopes.retain(|scope| *scope != Scope::Call);
        }

        let offered = card.scopes.iter().filter(|(scope, _)| scopes.contains(scope));
        let offered = offered.map(|(scope, meaning)| (<&str>::from(scope), format!("Allow {meaning}")));
        let (values, names): (Vec<_>, Vec<_>) = offered.chain([(DENY, "Deny".into())]).unzip();
        let choice =
            json!({"type": "string", "title": "Answer", "enum": values, "enumNames": names, "default": values[0]});
        let facts: String = card.facts.iter().map(|(name, value)| format!("\n{name}: {value}")).collect();
        let schema = json!({"type": "object", "properties": {"scope": choice}});
        let params = json!({"message": format!("mcplane: {}{facts}", card.question), "requestedSchema": schema});
        Some(Self { params, scopes })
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
