//! One story of the audit trail, as Activity and a conversation's page show it.

use askama::Template;
use http::Uri;
use mcplane_decision::audit::Event;
use mcplane_gateway::activity::{Outcome, Story};

use super::filters;
use super::page::with_parameter;

/// Enough to find a token's id in the list of tokens.
const SHOWN_ID_CHARS: usize = 16;

#[derive(Template)]
#[template(path = "story.html")]
pub struct StoryRow<'a> {
    pub story: &'a Story,
    /// The page of Activity that a click on a name narrows.
    pub uri: &'a Uri,
    /// What the conversation is called, unless the whole page is about it.
    pub conversation: Option<String>,
}

impl StoryRow<'_> {
    fn only(&self, filter: &str, value: &str) -> String {
        with_parameter(self.uri, filter, Some(value.into()))
    }

    /// What an entry with no server or resource is about.
    fn topic(&self) -> &'static str {
        let entry = &self.story.entry;
        match entry.event {
            Event::Config if entry.details.reason.starts_with("signed_") => "Console",
            Event::Config | Event::Server => "Configuration",
            Event::Approval | Event::Call if entry.conversation.is_empty() => "Approval",
            Event::Approval | Event::Call => "Conversation",
        }
    }

    fn tone(&self) -> &'static str {
        match self.story.outcome {
            Outcome::Succeeded => "good",
            Outcome::Failed | Outcome::Denied => "bad",
            Outcome::Asked | Outcome::Expired => "warn",
            Outcome::Allowed => "info",
            Outcome::Revoked | Outcome::Withdrawn | Outcome::Done => "plain",
        }
    }

    /// The credential of any other entry is not that of its subject's agent.
    fn agent(&self) -> Option<String> {
        let entry = &self.story.entry;
        (entry.event == Event::Call).then(|| agent(&entry.agent, &entry.details.client, &entry.details.credential))
    }
}

/// Names an agent by its credential, and by its client where that is known.
pub fn agent(name: &str, client: &str, credential: &str) -> String {
    let name = if name.is_empty() { format!("{credential:.SHOWN_ID_CHARS$}") } else { name.into() };
    if client.is_empty() { name } else { format!("{client} ({name})") }
}
