//! What is known of a conversation: its taint, and when it was last active.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{query, query_as, query_scalar};

use crate::{Result, Transaction, time};

/// The first call that went to an untrusted server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    pub server: String,
    pub tool: String,
    pub time: Timestamp,
}

/// Begins the name under which a credential's taint is kept, across all its conversations.
pub const CARRIED: &str = "carried:";

impl Transaction<'_> {
    pub async fn taint(&mut self, subject: &str, conversation: &str) -> Result<Option<Taint>> {
        let select = query_as("SELECT server, tool, tainted_at FROM taints WHERE subject = $1 AND conversation = $2");
        let row = select.bind(subject).bind(conversation).fetch_optional(self.connection()).await?;
        Ok(row.map(|(server, tool, at)| Taint { server, tool, time: time::from_column(at) }))
    }

    /// The first taint stands.
    pub async fn add_taint(&mut self, subject: &str, conversation: &str, taint: &Taint) -> Result<()> {
        let insert = query("INSERT INTO taints VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING");
        let insert = insert.bind(subject).bind(conversation).bind(&taint.server).bind(&taint.tool);
        insert.bind(taint.time.as_millisecond()).execute(self.connection()).await?;
        Ok(())
    }

    pub async fn clear_taint(&mut self, subject: &str, conversation: &str) -> Result<()> {
        self.note_revocation().await?;
        let delete = query("DELETE FROM taints WHERE subject = $1 AND conversation = $2");
        delete.bind(subject).bind(conversation).execute(self.connection()).await?;
        Ok(())
    }

    pub async fn last_active(&mut self, subject: &str, conversation: &str) -> Result<Option<Timestamp>> {
        let select = query_scalar("SELECT active_at FROM activity WHERE subject = $1 AND conversation = $2");
        Ok(select.bind(subject).bind(conversation).fetch_optional(self.connection()).await?.map(time::from_column))
    }

    pub async fn mark_active(&mut self, subject: &str, conversation: &str, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO activity VALUES ($1, $2, $3) \
            ON CONFLICT (subject, conversation) DO UPDATE SET active_at = $3";
        query(sql).bind(subject).bind(conversation).bind(now.as_millisecond()).execute(self.connection()).await?;
        Ok(())
    }

    /// The subject and id of conversations that are tainted or hold a grant, most recent first.
    pub async fn conversations(
        &mut self,
        subject: Option<&str>,
        skip: u32,
        limit: u32,
    ) -> Result<Vec<(String, String)>> {
        let sql = "SELECT subject, conversation FROM (\
                SELECT subject, conversation, tainted_at AS at FROM taints \
                UNION ALL SELECT subject, conversation, granted_at FROM grants WHERE conversation <> '') AS seen \
            WHERE ($1 = '' OR subject = $1) AND conversation NOT LIKE $4 GROUP BY subject, conversation \
            ORDER BY MAX(at) DESC, subject, conversation LIMIT $2 OFFSET $3";
        let select = query_as(sql).bind(subject.unwrap_or_default()).bind(i64::from(limit)).bind(i64::from(skip));
        Ok(select.bind(format!("{CARRIED}%")).fetch_all(self.connection()).await?)
    }
}
