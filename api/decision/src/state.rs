//! The stored records that a decision reads, and the changes that it makes to them.

use jiff::Timestamp;

use crate::approval::{Approval, ApprovalState};
use crate::audit::AuditEntry;
use crate::conversation::{Activity, Taint, TaintKey};
use crate::grant::{Grant, GrantScope};
use crate::input::StateKey;

/// The records under one [`StateKey`].
#[derive(Clone, Default)]
pub struct State {
    /// The grants for the server that hold in the conversation, including those that hold in all.
    pub grants: Vec<Grant>,
    pub taint: Option<Taint>,
    pub credential_taint: CredentialTaint,
    /// How many of the subject's conversations are tainted.
    pub tainted_conversations: i64,
    pub last_active: Option<Timestamp>,
    /// An approval never turns an allowed call into a refused one. So a decision that allows a call without these
    /// and `pending` would also allow it with them.
    pub approvals: Vec<Approval>,
    pub pending: PendingCounts,
}

/// The taint that follows a credential across its conversations.
#[derive(Clone, Default)]
pub struct CredentialTaint {
    /// From any of its calls. It counts for a write that is made under standing consent.
    pub any: Option<Taint>,
    /// From a call that only standing consent allowed. It counts for every write.
    pub unasked: Option<Taint>,
}

/// How many approvals are waiting for a person.
#[derive(Clone, Copy, Default)]
pub struct PendingCounts {
    pub of_subject: i64,
    pub of_credential: i64,
}

/// What one decision changes. It is stored in one transaction, before the call leaves.
#[derive(Default)]
pub struct Effects {
    pub activity: Option<Activity>,
    /// Only those that were missing from the state. The first taint stands.
    pub taints: Vec<(TaintKey, Taint)>,
    /// The approval that was opened, or those that were spent.
    pub approvals: Vec<Approval>,
    /// These are also the events that listeners are told of.
    pub audit: Vec<AuditEntry>,
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.taints.is_empty() && !self.has_more_than_taints()
    }

    /// The taint, if all that changes is that the conversation becomes tainted.
    pub fn sole_taint(&self) -> Option<&Taint> {
        match &self.taints[..] {
            [(TaintKey::Conversation(_), taint)] if !self.has_more_than_taints() => Some(taint),
            _ => None,
        }
    }

    fn has_more_than_taints(&self) -> bool {
        self.activity.is_some() || !self.approvals.is_empty() || !self.audit.is_empty()
    }
}

impl State {
    /// Takes in an earlier decision of the same subject, whose effects were not yet stored when this state was read.
    pub fn apply(&mut self, own: &StateKey, earlier: &StateKey, effects: &Effects, now: Timestamp) {
        if let Some(activity) = effects.activity
            && earlier.conversation == own.conversation
        {
            self.last_active = Some(now);
            if activity == Activity::ResumedAfterIdle {
                self.end_consent(own);
            }
        }
        for (key, taint) in &effects.taints {
            self.tainted_conversations += i64::from(matches!(key, TaintKey::Conversation(_)));
            let slot = match key {
                TaintKey::Conversation(id) if *id == own.conversation => &mut self.taint,
                TaintKey::Credential(id) if *id == own.credential => &mut self.credential_taint.any,
                TaintKey::UnaskedCredential(id) if *id == own.credential => &mut self.credential_taint.unasked,
                _ => continue,
            };
            slot.get_or_insert_with(|| taint.clone());
        }
        for approval in &effects.approvals {
            self.approvals.retain(|known| known.id != approval.id);
            self.approvals.push(approval.clone());
            if approval.state == ApprovalState::Pending {
                self.pending.of_subject += 1;
                self.pending.of_credential += i64::from(approval.credential == own.credential);
            }
        }
    }

    /// Removes what ends when the conversation has been idle.
    pub(crate) fn end_consent(&mut self, key: &StateKey) {
        self.grants.retain(|grant| grant.scope == GrantScope::Always);
        self.approvals
            .retain(|approval| approval.state != ApprovalState::Allowed || approval.conversation != key.conversation);
    }
}
