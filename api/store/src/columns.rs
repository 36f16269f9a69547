//! How grants, taints and approvals are written in columns.
//!
//! No key may be NULL. So a grant's conversation is empty if it holds always, and its tool is empty if it is consent.
//! An allowed destination has its value for a tool, and `to:ACCESS:KIND:VALUE` for a definition.

use mcplane_crds::destination::Destination;
use mcplane_decision::{
    Approval, ConversationId, CredentialId, Digest, Grant, GrantId, GrantScope, Permission, ServerIdentity, Subject,
    Taint, TaintKey,
};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::database::Database;
use crate::error::Result;
use crate::sql::time;

pub const DESTINATION_PREFIX: &str = "to:";
/// Begins the name of the marks of all of a credential's calls.
pub const CREDENTIAL_PREFIX: &str = "carried:any:";
pub const UNASKED_PREFIX: &str = "carried:unasked:";

/// The columns `tool` and `definition`.
pub fn permission_columns(permission: &Permission) -> (&str, String) {
    match permission {
        Permission::Consent => ("", String::new()),
        Permission::Write { tool, definition } => (tool, definition.to_string()),
        Permission::Destination(Destination { kind, value }, access) => {
            (value, [DESTINATION_PREFIX, access.into(), ":", kind.into(), ":", value].concat())
        }
    }
}

fn permission(tool: String, definition: &str) -> Permission {
    let destination = || {
        let (access, rest) = definition.strip_prefix(DESTINATION_PREFIX)?.split_once(':')?;
        let (kind, value) = rest.split_once(':').filter(|(_, value)| *value == tool)?;
        Some(Permission::Destination(
            Destination { kind: kind.parse().ok()?, value: value.into() },
            access.parse().ok()?,
        ))
    };
    if definition.is_empty() {
        return Permission::Consent;
    }
    // An application's write has its name for both columns, so no name can be taken for a destination.
    destination().unwrap_or(Permission::Write { tool, definition: Digest::new(definition) })
}

/// Reads the columns of `grants`, from the column `first` on.
pub fn grant_at(row: &AnyRow, first: usize) -> Result<Grant> {
    let text = |column: usize| row.try_get::<String, _>(first + column);
    let conversation = text(2)?;
    Ok(Grant {
        id: GrantId::new(text(0)?),
        subject: Subject::new(text(1)?),
        scope: match &*conversation {
            "" => GrantScope::Always,
            id => GrantScope::Conversation(ConversationId::new(id)),
        },
        server: text(3)?,
        identity: ServerIdentity::new(text(4)?),
        permission: permission(text(5)?, &text(6)?),
        granted_by: Subject::new(text(7)?),
        granted_at: time(row.try_get(first + 8)?),
    })
}

pub fn scope_column(scope: &GrantScope) -> &str {
    scope.conversation().map_or("", |id| id)
}

/// What the column `conversation` of `taints` holds for this key.
pub fn taint_name(key: &TaintKey) -> String {
    match key {
        TaintKey::Conversation(id) => id.to_string(),
        TaintKey::Credential(id) => [CREDENTIAL_PREFIX, id].concat(),
        TaintKey::UnaskedCredential(id) => [UNASKED_PREFIX, id].concat(),
    }
}

/// A row of `taints` or `sensitive_reads`.
pub fn mark(name: &str, server: String, tool: String, milliseconds: i64) -> Taint {
    let credential = name.strip_prefix(CREDENTIAL_PREFIX).map(CredentialId::new);
    Taint { server, tool, time: time(milliseconds), credential }
}

pub fn open_approvals(db: &Database, rows: Vec<(String, String)>) -> Result<Vec<Approval>> {
    rows.iter().map(|(id, sealed)| db.seal.open(id, sealed)).collect()
}
