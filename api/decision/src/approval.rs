//! A question for a person, and their answer.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conversation::Taint;
use crate::grant::{Grant, GrantScope, Permission};
use crate::ids::{ApprovalId, ConversationId, CredentialId, Digest, GrantId, ServerIdentity, Subject};

/// How long a question waits for its answer.
pub(crate) const PENDING_FOR: SignedDuration = SignedDuration::from_mins(15);
/// How long an allowed call may take to be made.
const ALLOWED_FOR: SignedDuration = SignedDuration::from_mins(15);
/// How long the same question is refused without asking again.
const DENIED_FOR: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalKind {
    /// Consent to a server.
    ExternalTools,
    /// A write in a tainted conversation.
    WriteReview,
    /// A command or a URL that an agent wants to test or install. Only an admin decides it, and never by form.
    Install,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalState {
    Pending,
    Allowed,
    Denied,
    Expired,
}

/// How far an approval reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Call,
    Conversation,
    Always,
}

/// A person's answer.
#[derive(Clone, Copy, Debug)]
pub enum Resolution {
    /// With no scope, consent is for the conversation and a review is for the one call.
    Allow(Option<Scope>),
    Deny,
}

/// It is stored as JSON, so the names of its fields are part of the database's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: ApprovalId,
    pub kind: ApprovalKind,
    pub subject: Subject,
    /// The credential that asked first.
    pub credential: CredentialId,
    pub conversation: ConversationId,
    /// Calls that would ask the same question share one approval.
    pub question: Digest,
    /// The call that asked first. It is the only one that a scope of `call` allows.
    pub call: Digest,
    pub server: String,
    pub identity: ServerIdentity,
    /// Where the data would go: a URL or a command line.
    pub destination: String,
    pub tool: String,
    /// The tool's definition, which a grant is bound to. It is read only for the review of a write.
    pub definition: Digest,
    /// JSON text.
    pub arguments: Arc<str>,
    pub exempt_tools: Vec<String>,
    pub tainted_by: Option<Taint>,
    /// The rule that asks for this review, with its message. Such a review allows one call only.
    pub rule: Option<String>,
    pub state: ApprovalState,
    pub scope: Option<Scope>,
    pub decided_by: Option<Subject>,
    pub created_at: Timestamp,
    /// When it stops having any effect: as a question, as a denial, or as permission for one call.
    pub expires_at: Timestamp,
}

impl Approval {
    /// The approval once a person has answered it.
    pub fn resolve(self, resolution: Resolution, by: &Subject, now: Timestamp) -> Self {
        let decided_by = Some(by.clone());
        let Resolution::Allow(wanted) = resolution else {
            return Self {
                state: ApprovalState::Denied,
                scope: None,
                decided_by,
                expires_at: now + DENIED_FOR,
                ..self
            };
        };
        let scope = match self.kind {
            ApprovalKind::ExternalTools => wanted.unwrap_or(Scope::Conversation),
            ApprovalKind::WriteReview if self.rule.is_none() => wanted.unwrap_or(Scope::Call),
            ApprovalKind::WriteReview | ApprovalKind::Install => Scope::Call,
        };
        Self { state: ApprovalState::Allowed, scope: Some(scope), decided_by, expires_at: now + ALLOWED_FOR, ..self }
    }

    /// What a resolved approval grants, if it allows more than one call.
    pub fn grant(&self, id: GrantId, now: Timestamp) -> Option<Grant> {
        let scope = match self.scope? {
            Scope::Call => return None,
            Scope::Conversation => GrantScope::Conversation(self.conversation.clone()),
            Scope::Always => GrantScope::Always,
        };
        Some(Grant {
            id,
            subject: self.subject.clone(),
            scope,
            server: self.server.clone(),
            identity: self.identity.clone(),
            permission: self.permission()?,
            granted_by: self.decided_by.clone()?,
            granted_at: now,
        })
    }

    /// Whether one of the subject's grants makes this question needless.
    pub fn is_answered_by(&self, grant: &Grant) -> bool {
        grant.identity == self.identity
            && grant.scope.conversation().is_none_or(|id| *id == self.conversation)
            && self.permission().as_ref() == Some(&grant.permission)
    }

    /// No grant can answer a rule's review or an install.
    fn permission(&self) -> Option<Permission> {
        match self.kind {
            ApprovalKind::ExternalTools => Some(Permission::Consent),
            ApprovalKind::WriteReview if self.rule.is_none() => {
                Some(Permission::Write { tool: self.tool.clone(), definition: self.definition.clone() })
            }
            ApprovalKind::WriteReview | ApprovalKind::Install => None,
        }
    }

    /// Its expiry moves back to its creation and not to now, so that a replica with a slower clock agrees.
    pub(crate) fn spent(self) -> Self {
        Self { expires_at: self.created_at, ..self }
    }

    /// The rule without its message.
    pub fn rule_name(&self) -> Option<String> {
        self.rule.as_ref()?.split(' ').next().map(Into::into)
    }
}
