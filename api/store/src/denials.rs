//! What people have denied. It outlasts its approval, so that no later grant of the tool sends it unasked.

use jiff::Timestamp;
use mcplane_decision::{Approval, ApprovalState, ConversationId, Subject};
use sqlx::query;

use crate::Store;
use crate::error::Result;
use crate::transaction::Transaction;

impl Transaction {
    /// Keeps what a person has just denied, or removes the denials of what they have just allowed.
    pub async fn update_denials(&mut self, approval: &Approval, now: Timestamp) -> Result<()> {
        let is_denied = approval.state == ApprovalState::Denied;
        for denied in approval.deniable() {
            let on = |sql| query(sql).bind(&*approval.subject).bind(&*approval.identity).bind(&denied.0);
            let statement = if is_denied {
                let sql = "INSERT INTO denials VALUES ($1, $2, $3, $4, $5) \
                    ON CONFLICT (subject, identity, denied, conversation) DO UPDATE SET denied_at = $5";
                on(sql).bind(&*approval.conversation).bind(now.as_millisecond())
            } else {
                on("DELETE FROM denials WHERE subject = $1 AND identity = $2 AND denied = $3")
            };
            self.execute(statement).await?;
        }
        if is_denied {
            self.revoked = Some(approval.subject.clone());
        }
        Ok(())
    }

    pub async fn take_back_denials(&mut self, subject: &Subject, id: &ConversationId) -> Result<()> {
        let delete = query("DELETE FROM denials WHERE subject = $1 AND conversation = $2");
        self.execute(delete.bind(&**subject).bind(&**id)).await?;
        self.expire_approvals(subject, id, ApprovalState::Denied).await
    }
}

impl Store {
    pub async fn prune_denials(&self, before: Timestamp) -> Result<u64> {
        self.execute(query("DELETE FROM denials WHERE denied_at < $1").bind(before.as_millisecond())).await
    }
}
