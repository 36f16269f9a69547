//! What consent and taint attach to. MCP has no such thing, and a transport session is not one.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use http::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use mcplane_crds::McpInstanceSpec;
use mcplane_mcp::client::Owner;
use mcplane_mcp::json;
use mcplane_mcp::json::Object;
use mcplane_plan::desired::Desired;
use mcplane_store::{ApprovalState, CARRIED, Result as Stored, Transaction};

use crate::caller::Caller;
use crate::problem::{Code, Result};

pub const CONVERSATION_HEADER: &str = "x-conversation-id";
const MAX_ID_BYTES: usize = 256;
/// Begins the id of the conversation that a credential stands for when a request names none.
const IMPLICIT: &str = "credential:";

/// How long such a conversation may be idle before its consent ends.
pub const IDLE_LIMIT: SignedDuration = SignedDuration::from_mins(30);
/// How far the stored time of its last activity may lag.
pub const ACTIVITY_GRAIN: SignedDuration = SignedDuration::from_mins(1);

/// An id. It means something only together with a subject.
#[derive(Clone, Debug)]
pub struct Conversation(String);

impl Conversation {
    pub(crate) fn of(caller: &Caller, headers: &HeaderMap, meta: &Object, desired: &Desired) -> Result<Self> {
        let mut given = headers.get_all(CONVERSATION_HEADER).iter();
        if let Some(header) = given.next() {
            let text = str::from_utf8(header.as_bytes()).ok().filter(|_| given.next().is_none());
            return Self::named(
                text.ok_or_else(|| Code::InvalidRequest.because("Send one X-Conversation-Id, in UTF-8."))?,
            );
        }
        let find = |keys: &[String]| keys.iter().find_map(|key| meta.get(key).filter(|value| *value != "null"));
        let value = match &desired.instance {
            Some(instance) => find(&instance.spec.conversation_keys),
            None => find(&McpInstanceSpec::default().conversation_keys),
        };
        match value {
            Some(value) => Self::named(&json::text(value).unwrap_or(value.into())),
            None => Ok(Self::implicit(caller)),
        }
    }

    pub fn implicit(caller: &Caller) -> Self {
        Self([IMPLICIT, &caller.credential].concat())
    }

    fn named(id: &str) -> Result<Self> {
        if id.starts_with(IMPLICIT) {
            return Err(
                Code::InvalidRequest.because(format!("Conversation ids that begin {IMPLICIT} are mcplane's own."))
            );
        }
        if mcplane_plan::keys::holds_token(id) {
            return Err(
                Code::InvalidRequest.because("A conversation id is stored and shown, so it must not hold a token.")
            );
        }
        Self::existing(id)
    }

    /// Any conversation that can be looked at, a credential's own included.
    pub fn existing(id: &str) -> Result<Self> {
        let fault = if id.is_empty() || id.len() > MAX_ID_BYTES {
            format!("A conversation id has 1 to {MAX_ID_BYTES} bytes, and this one has {}.", id.len())
        } else if id.contains(char::is_control) {
            "A conversation id has no control characters.".into()
        } else if id.starts_with(CARRIED) {
            format!("Conversation ids that begin {CARRIED} are mcplane's own.")
        } else {
            return Ok(Self(id.to_owned()));
        };
        Err(Code::InvalidRequest.because(fault))
    }

    pub fn id(&self) -> &str {
        &self.0
    }

    /// Tells this caller's requests from all others on a connection that they share.
    pub fn owner(&self, caller: &Caller, session: Option<u128>) -> Owner {
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        // With only a token to go by, any two calls may come from two applications.
        let is_anonymous = session.is_none() && self.credential().is_some();
        let which = if is_anonymous { rand::random() } else { KEYS.hash_one((&caller.credential, &self.0, session)) };
        Owner::new(KEYS.hash_one(&caller.subject), which)
    }

    /// The credential, if this is the conversation that one stands for.
    pub fn credential(&self) -> Option<&str> {
        self.0.strip_prefix(IMPLICIT)
    }
}

/// The names under which a credential's taint is kept, across all its conversations.
pub struct Carried {
    /// From any of its calls. It counts for a write that is made under a standing grant.
    pub any: String,
    /// From a call that it made under a standing grant. It counts for every write.
    pub unasked: String,
}

impl Carried {
    pub fn by(credential: &str) -> Self {
        Self { any: format!("{CARRIED}any:{credential}"), unasked: format!("{CARRIED}unasked:{credential}") }
    }
}

/// Ends what was granted in a credential's own conversation if it has been idle. Returns when it was last active.
pub async fn end_if_idle(
    store: &mut Transaction<'_>,
    subject: &str,
    id: &str,
    now: Timestamp,
) -> Stored<Option<Timestamp>> {
    let last = store.last_active(subject, id).await?;
    if last.is_some_and(|last| now.duration_since(last) >= IDLE_LIMIT) {
        store.remove_grants_in(subject, id).await?;
        store.lapse_approvals(subject, id, ApprovalState::Allowed).await?;
    }
    Ok(last)
}

pub async fn note_activity(store: &mut Transaction<'_>, subject: &str, id: &str, now: Timestamp) -> Stored<()> {
    if id.starts_with(IMPLICIT)
        && end_if_idle(store, subject, id, now)
            .await?
            .is_none_or(|last| now.duration_since(last).abs() >= ACTIVITY_GRAIN)
    {
        store.mark_active(subject, id, now).await?;
    }
    Ok(())
}
