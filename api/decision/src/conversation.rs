//! What consent and taint attach to. MCP has no conversations, and a transport session is not one.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::grant::{Grant, GrantScope, Permission};
use crate::ids::{ConversationId, CredentialId, Subject};

/// How long a credential's own conversation may be idle before its consent ends.
pub const IDLE_LIMIT: SignedDuration = SignedDuration::from_mins(30);
/// The time of the last activity is stored at most this often.
pub(crate) const ACTIVITY_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

/// A conversation as a person sees it.
pub struct Conversation {
    pub subject: Subject,
    pub id: ConversationId,
    /// The taint that holds in it, which may come from a credential.
    pub taint: Option<Taint>,
    pub sensitive: Option<Taint>,
    /// Its own grants, and then those that hold in all of the subject's conversations.
    pub grants: Vec<Grant>,
    /// The servers that a policy lets it use.
    pub policy_consents: Vec<String>,
    pub details: Option<ConversationDetails>,
}

impl Conversation {
    /// The grants that hold only here.
    pub fn own_grants(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| grant.scope != GrantScope::Always)
    }

    pub fn has_own_grants(&self) -> bool {
        self.own_grants().next().is_some()
    }

    /// Says which servers it can use with no consent of its own, and so even after that is revoked.
    pub fn lasting_consent(&self) -> String {
        let is_lasting = |grant: &&Grant| grant.scope == GrantScope::Always && grant.permission == Permission::Consent;
        let always = BTreeSet::from_iter(self.grants.iter().filter(is_lasting).map(|grant| &*grant.server));
        let mut sentences = Vec::new();
        if !always.is_empty() {
            sentences.push(format!("Always allowed, and so still open to it: {}.", Vec::from_iter(always).join(", ")));
        }
        if !self.policy_consents.is_empty() {
            sentences
                .push(format!("Granted by a policy, and so still open to it: {}.", self.policy_consents.join(", ")));
        }
        sentences.join(" ")
    }
}

/// What is known of a conversation that came through `mcplane connect`.
#[derive(Clone, Debug)]
pub struct ConversationDetails {
    /// What the client calls itself. It may be empty.
    pub client: String,
    pub project: Option<String>,
    /// When it last made a call, to a minute.
    pub active_at: Timestamp,
}

/// The first call that went to an untrusted server, or that read sensitive data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// This and `tool` are empty if the conversation was forgotten, and only the fact was kept.
    pub server: String,
    pub tool: String,
    pub time: Timestamp,
    /// Set if the call was made in another conversation, and counts in all that use this credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<CredentialId>,
}

impl Taint {
    /// No server can have this name.
    pub const CLIENT: &str = "mcplane:client";
    const HIDDEN: &str = "mcplane:hidden";

    /// What a coding agent has read without mcplane.
    pub(crate) fn of_own_tools(time: Timestamp) -> Self {
        Self { server: Self::CLIENT.into(), tool: String::new(), time, credential: None }
    }

    /// Whether no read was seen, and the conversation is tainted because its client has tools of its own.
    pub fn is_assumed(&self) -> bool {
        self.server == Self::CLIENT && self.tool.is_empty()
    }

    /// Leaves only the time, for a reader who may not know of the server.
    pub fn hide_source(&mut self) {
        *self = Self { server: Self::HIDDEN.into(), tool: String::new(), time: self.time, credential: None };
    }

    /// Says where it came from, to end a sentence.
    pub fn source(&self) -> String {
        match &self.credential {
            _ if self.server == Self::HIDDEN => "a source that you may not see".into(),
            _ if self.server.is_empty() => "a call that is too old to be named".into(),
            _ if self.is_assumed() => "the agent's own tools, which mcplane cannot see".into(),
            _ if self.server == Self::CLIENT => format!("{}, which the agent read by itself", self.tool),
            None => format!("{} on {}", self.tool, self.server),
            Some(_) => format!("{} on {}, in a conversation that uses the same token", self.tool, self.server),
        }
    }
}

/// What a taint is stored for, among a subject's records.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TaintKey {
    Conversation(ConversationId),
    /// Any call of the credential.
    Credential(CredentialId),
    /// A call of the credential that was made while a new conversation id needed no consent.
    UnaskedCredential(CredentialId),
}

/// What a use of a credential's own conversation changes in the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// The time of the last activity moves on.
    Continued,
    /// The conversation had been idle, so its grants and its allowed calls end as well.
    ResumedAfterIdle,
}

impl ConversationId {
    /// Gives nothing if the store is recent enough, or if a client named the conversation. Those never go idle.
    pub fn activity(&self, last_active: Option<Timestamp>, now: Timestamp) -> Option<Activity> {
        self.credential()?;
        match last_active.map(|last| now.duration_since(last)) {
            Some(idle) if idle >= IDLE_LIMIT => Some(Activity::ResumedAfterIdle),
            Some(idle) if idle.abs() < ACTIVITY_INTERVAL => None,
            _ => Some(Activity::Continued),
        }
    }
}
