//! What consent and taint attach to. MCP has no conversations, and a transport session is not one.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::grant::Grant;
use crate::ids::{ConversationId, CredentialId, Subject};

/// How long a credential's own conversation may be idle before its consent ends.
pub const IDLE_LIMIT: SignedDuration = SignedDuration::from_mins(30);
/// The time of the last activity is stored at most this often.
pub(crate) const ACTIVITY_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

/// A conversation as a person sees it.
pub struct Conversation {
    pub subject: Subject,
    pub id: ConversationId,
    pub taint: Option<Taint>,
    /// Its own grants, and then those that hold in all of the subject's conversations.
    pub grants: Vec<Grant>,
}

/// The first call that went to an untrusted server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    pub server: String,
    pub tool: String,
    pub time: Timestamp,
}

/// What a taint is stored for, among a subject's records.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TaintKey {
    Conversation(ConversationId),
    /// Any call of the credential.
    Credential(CredentialId),
    /// A call of the credential that only a standing grant allowed.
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
