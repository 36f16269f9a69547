//! What a person is shown of an approval, in a form, at a terminal or on a page.

use std::sync::Arc;

use mcplane_decision::{Approval, ApprovalKind, ConversationId, Scope, Subject, Taint};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::escape::{escape_invisible, pretty_json};

const MAX_EXEMPT_SHOWN: usize = 60;

/// All of its text has passed through [`escape_invisible`].
pub struct Card {
    pub question: String,
    pub facts: Vec<(&'static str, String)>,
    /// Laid out on several lines.
    pub arguments: String,
    /// The choices, with the usual one first.
    pub scopes: Vec<(Scope, &'static str)>,
}

/// What a card is made from: a stored approval, or the REST API's view of one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CardData {
    kind: ApprovalKind,
    subject: Subject,
    conversation: ConversationId,
    server: String,
    destination: String,
    tool: String,
    #[serde(deserialize_with = "json_text")]
    arguments: Arc<str>,
    exempt_tools: Vec<String>,
    tainted_by: Option<Taint>,
    rule: Option<String>,
}

fn json_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    Box::<RawValue>::deserialize(deserializer).map(|json| json.get().into())
}

impl From<&Approval> for CardData {
    fn from(approval: &Approval) -> Self {
        let approval = approval.clone();
        Self {
            kind: approval.kind,
            subject: approval.subject,
            conversation: approval.conversation,
            server: approval.server,
            destination: approval.destination,
            tool: approval.tool,
            arguments: approval.arguments,
            exempt_tools: approval.exempt_tools,
            tainted_by: approval.tainted_by,
            rule: approval.rule,
        }
    }
}

pub fn question(kind: ApprovalKind, server: &str, is_by_rule: bool) -> String {
    escape_invisible(&match kind {
        ApprovalKind::Install => format!("Allow the agent to test and install the MCP server \"{server}\"?"),
        ApprovalKind::ExternalTools => format!("Allow the agent to use the MCP server \"{server}\"?"),
        ApprovalKind::WriteReview if server.is_empty() => "Allow this write by the application?".to_owned(),
        ApprovalKind::WriteReview if is_by_rule => format!("Allow this call to the MCP server \"{server}\"?"),
        ApprovalKind::WriteReview => format!("Allow this write on the MCP server \"{server}\"?"),
    })
}

impl Card {
    pub fn of(approval: impl Into<CardData>) -> Self {
        let approval = &approval.into();
        let CardData { server, tool, destination, conversation, exempt_tools, .. } = approval;
        let conversation = match conversation.credential() {
            Some(_) => "all that use this token, until it is idle for 30 minutes",
            None => conversation,
        };
        let mut facts = vec![("Data goes to", destination.clone()), ("For", approval.subject.to_string())];
        facts.extend([("Conversation", conversation.into()), ("Tool", tool.clone())]);
        facts.extend(approval.rule.clone().map(|rule| ("Required by the rule", rule)));
        if let Some(taint) = &approval.tainted_by {
            let why = format!("the agent has read untrusted content, first from {} on {}", taint.tool, taint.server);
            facts.push(("Why you are asked", why));
        }
        if approval.kind == ApprovalKind::Install {
            let warning = if destination.starts_with("https://") || destination.starts_with("http://") {
                "this host gets its secrets and what is sent to its tools, and every writer can ask to use it"
            } else {
                "a program runs with all the rights of mcplane's user, and every writer can ask to use it"
            };
            facts = vec![("Runs or dials", destination.clone()), ("Entry", tool.clone())];
            facts.extend([("For", approval.subject.to_string()), ("Bear in mind", warning.into())]);
        } else if approval.kind == ApprovalKind::ExternalTools {
            let mut exempt = exempt_tools[..exempt_tools.len().min(MAX_EXEMPT_SHOWN)].join(", ");
            if exempt_tools.len() > MAX_EXEMPT_SHOWN {
                exempt += &format!(" and {} more", exempt_tools.len() - MAX_EXEMPT_SHOWN);
            }
            facts.push(("Tools that never need review", if exempt.is_empty() { "none".into() } else { exempt }));
        }
        let once = (Scope::Call, "this one call");
        let scopes = match approval.kind {
            ApprovalKind::WriteReview if approval.rule.is_some() => vec![once],
            ApprovalKind::WriteReview => vec![
                once,
                (Scope::Conversation, "this tool, in this conversation"),
                (Scope::Always, "this tool, always"),
            ],
            ApprovalKind::Install => vec![(Scope::Call, "to test it, and to install it once")],
            ApprovalKind::ExternalTools => {
                vec![(Scope::Conversation, "in this conversation"), once, (Scope::Always, "always")]
            }
        };
        facts.retain(|(_, value)| !value.is_empty());
        let facts = facts.into_iter().map(|(name, value)| (name, escape_invisible(&value))).collect();
        let question = question(approval.kind, server, approval.rule.is_some());
        Self { question, facts, arguments: pretty_json(&approval.arguments), scopes }
    }
}
