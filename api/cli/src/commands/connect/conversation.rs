//! Which conversation a message belongs to.

use anyhow::Result;
use mcplane_gateway::signer::random_id;
use mcplane_mcp::json::Object;

use crate::apps::App;
use crate::chats::{Chats, Matching};
use crate::client::InstanceOptions;

pub enum ConversationSource {
    /// With no client named, each run of `connect` is one conversation.
    Run(String),
    Client(Chats),
}

impl ConversationSource {
    pub fn new(client: Option<App>, instance: &InstanceOptions) -> Result<Self> {
        Ok(match client {
            Some(app) => Self::Client(Chats::of_client(app, &instance.directory()?)),
            None => Self::Run(format!("connect-{}", random_id())),
        })
    }

    pub fn of(&self, message: &str) -> String {
        match self {
            Self::Run(id) => id.clone(),
            Self::Client(chats) if chats.matching() == Matching::NamedInCall => {
                named_chat(message).map_or_else(|| chats.current(), |chat| chats.named(&chat))
            }
            Self::Client(chats) => chats.current(),
        }
    }
}

/// A subagent of Codex has a thread of its own and its parent's session. The two pass text to each other, so they
/// share a conversation. The session is also what the hook is told.
fn named_chat(message: &str) -> Option<String> {
    let message = Object::of(Some(message));
    let params = message.object("params");
    let fields = params.object("_meta");
    fields.text("sessionId").or_else(|| fields.text("threadId")).map(String::from)
}
