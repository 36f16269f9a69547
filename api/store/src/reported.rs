//! Marks that come from a client's report, and not from a call.

use mcplane_decision::{ConversationId, CredentialId, Subject, Taint};

use crate::error::Result;
use crate::group_commit::{TaintRow, insert_marks};
use crate::transaction::Transaction;

impl Transaction {
    /// Taints the conversation too, since only a tainted one is reviewed. Returns whether the mark is new.
    pub async fn mark_sensitive(&mut self, subject: &Subject, id: &ConversationId, source: Taint) -> Result<bool> {
        let credential = CredentialId::new("");
        let rows = [TaintRow { subject: subject.clone(), name: id.to_string(), taint: source, credential }];
        let db = self.db.clone();
        insert_marks(&db, "taints", self.connection(), &rows).await?;
        let is_new = !insert_marks(&db, "sensitive_reads", self.connection(), &rows).await?.is_empty();
        if is_new {
            self.revoked = Some(subject.clone());
        }
        Ok(is_new)
    }
}
