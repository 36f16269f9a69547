//! How grants, taints and approvals are written in columns.
//!
//! No key may be NULL. So a grant's conversation is empty if it holds always, and its tool is empty if it is consent.

use mcplane_decision::{
    Approval, ConversationId, Digest, Grant, GrantId, GrantScope, Permission, ServerIdentity, Subject, Taint, TaintKey,
};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::database::Database;
use crate::error::Result;
use crate::sql::time;

/// Reads the columns of `grants`, from the column `first` on.
pub fn grant_at(row: &AnyRow, first: usize) -> Result<Grant> {
    let text = |column: usize| row.try_get::<String, _>(first + column);
    let conversation = text(2)?;
    let definition = text(6)?;
    Ok(Grant {
        id: GrantId::new(text(0)?),
        subject: Subject::new(text(1)?),
        scope: match &*conversation {
            "" => GrantScope::Always,
            id => GrantScope::Conversation(ConversationId::new(id)),
        },
        server: text(3)?,
        identity: ServerIdentity::new(text(4)?),
        permission: match &*definition {
            "" => Permission::Consent,
            digest => Permission::Write { tool: text(5)?, definition: Digest::new(digest) },
        },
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
        TaintKey::Credential(id) => [ConversationId::RESERVED_PREFIX, "any:", id].concat(),
        TaintKey::UnaskedCredential(id) => [ConversationId::RESERVED_PREFIX, "unasked:", id].concat(),
    }
}

/// Reads a server, a tool and a time, which an outer join may have left NULL.
pub fn taint_at(row: &AnyRow, first: usize) -> Result<Option<Taint>> {
    let Some(server) = row.try_get(first)? else { return Ok(None) };
    Ok(Some(Taint { server, tool: row.try_get(first + 1)?, time: time(row.try_get(first + 2)?) }))
}

pub fn open_approvals(db: &Database, rows: Vec<(String, String)>) -> Result<Vec<Approval>> {
    rows.iter().map(|(id, sealed)| db.seal.open(id, sealed)).collect()
}
