//! What a person is shown of an approval, in a form, at a terminal or on a page. It leads with where the data goes.

use std::sync::Arc;

use mcplane_crds::destination::{DestinationKind, OWN_STATE};
use mcplane_crds::instance::Principals;
use mcplane_decision::{
    Access, Approval, ApprovalKind, ConversationId, Obstacle, Origin, ReviewCause, Scope, Status, Subject, Taint,
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::escape::{escape_invisible, pretty_json};

const MAX_EXEMPT_SHOWN: usize = 60;
const MAX_APPROVERS_SHOWN: usize = 20;
/// How many destinations the question names. The facts have them all.
const MAX_IN_QUESTION: usize = 3;

/// All of its text has passed through [`escape_invisible`].
pub struct Card {
    pub question: String,
    pub facts: Vec<(&'static str, String)>,
    /// Laid out on several lines.
    pub arguments: String,
    /// The choices, with the usual one first.
    pub scopes: Vec<(Scope, &'static str)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DestinationDetail {
    pub value: String,
    pub kind: DestinationKind,
    pub access: Access,
    pub origin: Origin,
    /// What held for it when the question was asked.
    pub status: Status,
}

/// Who asks, and who decides. A form shows none of this, since it appears in the agent's own client.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Parties {
    /// The agent that asks, in words: the name of its credential, and what its client calls itself.
    pub agent: String,
    /// While it is pending, whom the policies name to decide it.
    #[serde(skip_serializing_if = "Principals::is_empty")]
    pub(crate) approvers: Principals,
    /// While it is pending, all who may allow it, in words.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) who_may_allow: String,
}

/// What a card is made from. The REST API's view of an approval includes it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CardData {
    kind: ApprovalKind,
    subject: Subject,
    conversation: ConversationId,
    /// Empty for a host application's own write.
    server: String,
    /// The server's URL or command line. Empty for an agent, unless it proposed it.
    destination: String,
    /// Where the call sends data: hosts, folders and names.
    destinations: Vec<String>,
    pub(crate) destination_details: Vec<DestinationDetail>,
    /// Why the call cannot pass by its destinations.
    obstacles: Vec<String>,
    /// The scopes that it can be allowed with. The first is the default. There are none while it waits for somebody
    /// else to allow it.
    scopes: Vec<Scope>,
    #[serde(flatten)]
    parties: Parties,
    /// The server's own name for the tool, or the MCP method if it is not a tool call.
    tool: String,
    #[serde(serialize_with = "to_json", deserialize_with = "from_json")]
    #[schemars(with = "serde_json::Value")]
    arguments: Arc<str>,
    /// For consent: the server's tools that only read.
    exempt_tools: Vec<String>,
    /// For consent to a stdio server: the hosts and files that its sandbox lets it reach. Empty where `destination` is.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    reach: String,
    /// For a review that no rule asks for: why it is needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<ReviewCause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tainted_by: Option<Taint>,
    /// The first read of sensitive data.
    #[serde(skip_serializing_if = "Option::is_none")]
    sensitive_by: Option<Taint>,
    /// The rule that asks for this review. It can be allowed for one call only.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
}

fn to_json<S: serde::Serializer>(json: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serde_json::from_str::<&RawValue>(json).map_err(serde::ser::Error::custom)?.serialize(serializer)
}

fn from_json<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    Box::<RawValue>::deserialize(deserializer).map(|json| json.get().into())
}

impl From<&Approval> for CardData {
    fn from(approval: &Approval) -> Self {
        let mut destination_details = Vec::new();
        for shown in &approval.destinations {
            let found = &shown.found;
            let value = found.destination.value.clone();
            let kind = found.destination.kind;
            let detail =
                DestinationDetail { value, kind, access: found.access, origin: found.origin, status: shown.status };
            // Several files can share a folder.
            if !destination_details.contains(&detail) {
                destination_details.push(detail);
            }
        }
        let obstacle = |obstacle: &Obstacle| match obstacle {
            Obstacle::Unreadable(why) => why.clone(),
            Obstacle::Reviewed(argument) => format!("it has the argument {argument}"),
        };
        let has_cause = approval.kind == ApprovalKind::WriteReview && approval.rule.is_none();
        Self {
            kind: approval.kind,
            subject: approval.subject.clone(),
            conversation: approval.conversation.clone(),
            server: approval.server.clone(),
            destination: approval.destination.clone(),
            destinations: approval.destination_values(),
            destination_details,
            obstacles: approval.obstacles.iter().map(obstacle).collect(),
            scopes: approval.scopes(),
            parties: Parties::default(),
            tool: approval.tool.clone(),
            arguments: approval.arguments.clone(),
            exempt_tools: approval.exempt_tools.clone(),
            reach: approval.reach.clone(),
            cause: has_cause.then_some(approval.cause),
            tainted_by: approval.tainted_by.clone(),
            sensitive_by: approval.sensitive_by.clone(),
            rule: approval.rule.clone(),
        }
    }
}

impl DestinationDetail {
    /// A name is quoted, since it can hold words that would pass for ours.
    pub(crate) fn label(&self) -> String {
        match self.kind {
            DestinationKind::Host => self.value.clone(),
            DestinationKind::Name if self.value == OWN_STATE => "the server's own state".into(),
            DestinationKind::Folder | DestinationKind::Name => mcplane_mcp::json::quote(&self.value),
        }
    }

    fn news(&self) -> &'static str {
        match (self.status, self.kind) {
            (Status::Allowed, _) => "already allowed",
            (Status::New, DestinationKind::Host) => "a new host",
            (Status::New, DestinationKind::Folder) => "a new folder",
            (Status::New, DestinationKind::Name) => "new",
            (Status::ReadsOnly, _) => "so far allowed only for reads",
            (Status::Denied, _) => "denied before",
            (Status::Protected, _) => "protected, as it can run or steer something",
        }
    }

    /// Such letters can make a host or a name look like another.
    pub(crate) fn has_foreign_letters(&self) -> bool {
        self.kind != DestinationKind::Folder && (!self.value.is_ascii() || self.value.contains("xn--"))
    }

    fn describe(&self) -> String {
        let origin = match self.origin {
            Origin::Label => "",
            Origin::Link => "; a link in the arguments",
            Origin::Page => "; the page last navigated to",
        };
        let letters = if self.has_foreign_letters() { "; it has letters outside ASCII" } else { "" };
        format!("{} ({}{origin}{letters})", self.label(), self.news())
    }
}

/// Subjects and groups, in words.
pub(crate) fn people(Principals { subjects, groups }: &Principals) -> String {
    let names = Vec::from_iter(subjects.iter().cloned().chain(groups.iter().map(|group| format!("the group {group}"))));
    first_of(&names, MAX_APPROVERS_SHOWN)
}

pub(crate) fn who_may_allow(approval: &Approval, approvers: &Principals) -> String {
    let subject = &approval.subject;
    let named = if approvers.is_empty() { String::new() } else { format!("{}, ", people(approvers)) };
    match approval.kind {
        ApprovalKind::Install => "an admin".into(),
        _ if !approval.audience.excludes_caller() => format!("{subject}, {named}or an admin"),
        _ if named.is_empty() => format!("an admin, but never {subject}"),
        _ => format!("{named}or an admin, but never {subject}"),
    }
}

impl CardData {
    pub(crate) fn with_choices(self, scopes: Vec<Scope>, parties: Parties) -> Self {
        Self { scopes, parties, ..self }
    }

    pub fn question(&self) -> String {
        let Self { server, tool, .. } = self;
        escape_invisible(&match self.kind {
            ApprovalKind::Install => format!("Allow the agent to test and install the MCP server \"{server}\"?"),
            ApprovalKind::ExternalTools => format!("Allow the agent to use the MCP server \"{server}\"?"),
            ApprovalKind::WriteReview if server.is_empty() => "Allow this write by the application?".to_owned(),
            ApprovalKind::WriteReview if let Some(places) = self.places() => {
                format!("Allow data to go to {places}, by {tool} on the MCP server \"{server}\"?")
            }
            ApprovalKind::WriteReview if self.cause != Some(ReviewCause::Taint) => {
                format!("Allow this call to the MCP server \"{server}\"?")
            }
            ApprovalKind::WriteReview => format!("Allow this write on the MCP server \"{server}\"?"),
        })
    }

    /// Why a review is needed, in whole sentences.
    pub(crate) fn summary(&self) -> String {
        let places = self.places().map(|places| format!("Data would go to {places}. ")).unwrap_or_default();
        let unclear: String =
            self.obstacles.iter().map(|why| format!("No allowed destination covers it, since {why}. ")).collect();
        format!("{places}{unclear}It needs review, since {}.", self.reason())
    }

    /// The destinations for the question, those that are not yet allowed first.
    fn places(&self) -> Option<String> {
        let mut details = Vec::from_iter(&self.destination_details);
        details.sort_by_key(|detail| detail.status == Status::Allowed);
        let mut places = Vec::from_iter(details.iter().map(|detail| format!("{} ({})", detail.label(), detail.news())));
        if !self.obstacles.is_empty() {
            places.insert(0, "a place that mcplane cannot tell".into());
        }
        (!places.is_empty()).then(|| first_of(&places, MAX_IN_QUESTION))
    }

    fn reason(&self) -> String {
        let taint = self.tainted_by.as_ref().map(why_tainted);
        match (self.cause, taint, &self.sensitive_by) {
            (Some(ReviewCause::Denial), ..) => "this call, or one to the same place, was recently denied".into(),
            (Some(ReviewCause::Sensitive), Some(taint), Some(sensitive)) => format!(
                "the agent has read sensitive data, from {}, and {taint}. No grant passes such a call until the \
                 conversation's taint is cleared",
                sensitive.source()
            ),
            (_, Some(taint), _) => taint,
            (_, None, _) => String::new(),
        }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { tool, destination, .. } = self;
        let subject = ("For", self.subject.to_string());
        if self.kind == ApprovalKind::Install {
            let warning = if destination.starts_with("https://") || destination.starts_with("http://") {
                "this host gets its secrets and what is sent to its tools, and every writer can ask to use it"
            } else {
                "a program runs that can read most files and reach any host, or do anything if it is run by Docker. \
                 Every writer can ask to use it"
            };
            return vec![
                ("Runs or dials", destination.clone()),
                ("Entry", tool.clone()),
                subject,
                ("Bear in mind", warning.into()),
            ];
        }
        let conversation = match self.conversation.credential() {
            Some(_) => "all that use this token, until it is idle for 30 minutes",
            None => &self.conversation,
        };
        let conversation = ("Conversation", conversation.to_owned());
        let places = Vec::from_iter(self.destination_details.iter().map(DestinationDetail::describe)).join(", ");
        if self.kind == ApprovalKind::ExternalTools {
            let covers = "the whole server: all its tools, with any arguments, and not only one call";
            let readers = if self.exempt_tools.is_empty() {
                "none".into()
            } else {
                first_of(&self.exempt_tools, MAX_EXEMPT_SHOWN)
            };
            let mut facts = vec![("Covers", covers.into()), ("Through", destination.clone()), subject, conversation];
            facts.extend([
                ("It can reach", self.reach.clone()),
                ("First call", tool.clone()),
                ("It sends data to", places),
                ("Tools that only read", readers),
            ]);
            return facts;
        }
        let mut facts = if places.is_empty() && self.obstacles.is_empty() {
            vec![("Data goes to", destination.clone())]
        } else {
            vec![("Data goes to", places), ("Unclear", self.obstacles.join("; ")), ("Through", destination.clone())]
        };
        facts.extend([subject, conversation, ("Tool", tool.clone())]);
        facts.extend([
            ("Required by the rule", self.rule.clone().unwrap_or_default()),
            (if self.rule.is_some() { "Also" } else { "Why you are asked" }, self.reason()),
        ]);
        if self.destination_details.iter().any(|detail| detail.origin == Origin::Page) {
            let warning = "a click or a redirect can have taken the browser to another host. Only a network that is \
                limited to Hosts makes this exact";
            facts.push(("Bear in mind", warning.into()));
        }
        facts
    }

    fn meaning(&self, scope: Scope) -> &'static str {
        match (self.kind, scope) {
            (ApprovalKind::Install, _) => "to test it, and to install it once",
            (_, Scope::Call) => "this one call",
            (_, Scope::Destinations) if self.destination_details.iter().all(|it| it.access == Access::Read) => {
                "reads at these destinations by this server, from now on"
            }
            (_, Scope::Destinations) => "these destinations for this server, from now on",
            (ApprovalKind::ExternalTools, Scope::Conversation) => "the whole server, in this conversation",
            (ApprovalKind::ExternalTools, Scope::Always) => "the whole server, always",
            (_, Scope::Conversation) => "this tool, to any destination, in this conversation",
            (_, Scope::Always) => "this tool, to any destination, always",
        }
    }
}

fn why_tainted(taint: &Taint) -> String {
    if taint.is_assumed() {
        "mcplane cannot see what this client reads with its own tools, so it treats every chat as having read untrusted \
         content"
            .into()
    } else {
        format!("the agent has read untrusted content, first from {}", taint.source())
    }
}

pub(crate) fn first_of(items: &[String], limit: usize) -> String {
    let shown = items[..items.len().min(limit)].join(", ");
    if items.len() > limit { format!("{shown} and {} more", items.len() - limit) } else { shown }
}

impl Card {
    pub fn of(approval: impl Into<CardData>) -> Self {
        let data = approval.into();
        let Parties { agent, who_may_allow, .. } = data.parties.clone();
        let facts = [("Agent", agent)].into_iter().chain(data.facts()).chain([("Who may allow", who_may_allow)]);
        let facts = facts.filter(|(_, value)| !value.is_empty());
        Self {
            question: data.question(),
            facts: facts.map(|(name, value)| (name, escape_invisible(&value))).collect(),
            arguments: pretty_json(&data.arguments),
            scopes: data.scopes.iter().map(|scope| (*scope, data.meaning(*scope))).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_quoted_and_a_servers_own_state_is_not() {
        let described = |value: &str| {
            let detail = DestinationDetail {
                value: value.into(),
                kind: DestinationKind::Name,
                access: Access::Write,
                origin: Origin::Label,
                status: Status::New,
            };
            detail.describe()
        };
        assert_eq!(described(OWN_STATE), "the server's own state (new)");
        assert_eq!(described("its own state"), "\"its own state\" (new)");
    }
}
