//! The stored records that services hand to their callers.

pub use mcplane_store::{
    Approval, ApprovalKind, ApprovalState, AuditEntry, AuditFilter, ConversationFilter, ConversationState, Decision,
    Details, Event, Grant, Scope, Taint,
};
