//! Which credentials' marks can hold in a conversation, and clearing them with the conversation's own.

use std::collections::HashMap;

use jiff::Timestamp;
use mcplane_decision::{ConversationId, CredentialId, Subject, TaintKey};
use sqlx::{AnyConnection, AssertSqlSafe, query, query_as, query_scalar};

use crate::Store;
use crate::columns::{CREDENTIAL_PREFIX, taint_name};
use crate::error::Result;
use crate::sql::placeholders;
use crate::transaction::Transaction;

/// The credentials that are known to have been used in each of one subject's conversations. For a conversation that
/// none is known of, it gives all that have a mark, since any of them could be the next to use it.
async fn credentials(
    connection: &mut AnyConnection,
    subject: &Subject,
    ids: &[&ConversationId],
) -> Result<Vec<Vec<CredentialId>>> {
    let wanted = format!(
        "conversation IN {} AND subject = ${} AND credential <> ''",
        placeholders(1, ids.len(), true),
        ids.len() + 1
    );
    let from = |table| format!("SELECT conversation, credential FROM {table} WHERE {wanted}");
    let sql = ["taints", "sensitive_reads", "cleared", "approvals"].map(from).join(" UNION ");
    // The index of the approvals begins with their state.
    let sql = sql + " AND state IN ('pending', 'allowed', 'denied')";
    let select = ids.iter().fold(query_as(AssertSqlSafe(sql)), |select, id| select.bind(&***id));
    let rows: Vec<(String, String)> = select.bind(&**subject).persistent(false).fetch_all(&mut *connection).await?;
    let mut used = HashMap::<_, Vec<_>>::new();
    for (conversation, credential) in rows {
        used.entry(conversation).or_default().push(CredentialId::new(credential));
    }

    let mut marked = Vec::new();
    if ids.iter().any(|id| id.credential().is_none() && !used.contains_key(&***id)) {
        let from = |table| {
            format!("SELECT conversation FROM {table} WHERE subject = $1 AND conversation LIKE '{CREDENTIAL_PREFIX}%'")
        };
        let select = query_scalar(AssertSqlSafe(["taints", "sensitive_reads"].map(from).join(" UNION ")));
        let names: Vec<String> = select.bind(&**subject).fetch_all(connection).await?;
        marked.extend(names.iter().filter_map(|name| name.strip_prefix(CREDENTIAL_PREFIX)).map(CredentialId::new));
    }
    let of = |id: &&ConversationId| match id.credential() {
        Some(own) => vec![CredentialId::new(own)],
        None => used.get(&***id).unwrap_or(&marked).clone(),
    };
    Ok(ids.iter().map(of).collect())
}

impl Store {
    /// For each of one subject's conversations, the credentials whose marks may hold in it.
    pub async fn credentials_in(&self, subject: &Subject, ids: &[&ConversationId]) -> Result<Vec<Vec<CredentialId>>> {
        credentials(&mut *self.db.reader.acquire().await?, subject, ids).await
    }

    /// Whether anything is stored of the conversation: a mark, a grant or an approval.
    pub async fn knows_conversation(&self, subject: &Subject, id: &ConversationId) -> Result<bool> {
        let from = |table| format!("SELECT CAST(1 AS BIGINT) FROM {table} WHERE subject = $1 AND conversation = $2");
        let tables = ["taints", "sensitive_reads", "cleared", "grants", "approvals"];
        let select = query(AssertSqlSafe(tables.map(from).join(" UNION "))).bind(&**subject).bind(&**id);
        Ok(select.fetch_optional(&self.db.reader).await?.is_some())
    }

    /// Without its row, a cleared conversation may show and have an older mark again. It never has less.
    pub async fn prune_cleared(&self, before: Timestamp) -> Result<u64> {
        self.execute(query("DELETE FROM cleared WHERE cleared_at < $1").bind(before.as_millisecond())).await
    }
}

impl Transaction {
    /// Clears the conversation's taint and sensitive reads, and those of the credentials that reach it.
    pub async fn clear_marks(
        &mut self,
        subject: &Subject,
        id: &ConversationId,
        credentials: Vec<CredentialId>,
        now: Timestamp,
    ) -> Result<()> {
        let mut keys = vec![TaintKey::Conversation(id.clone())];
        for credential in &credentials {
            keys.extend([TaintKey::Credential(credential.clone()), TaintKey::UnaskedCredential(credential.clone())]);
        }
        // The row outlasts the taint, to say who used the conversation and that the filters do not apply to it.
        let sql = "INSERT INTO cleared SELECT $1, $2, \
            COALESCE((SELECT credential FROM taints WHERE subject = $1 AND conversation = $2), ''), $3 WHERE TRUE \
            ON CONFLICT (subject, conversation, credential) DO UPDATE SET cleared_at = $3";
        self.execute(query(sql).bind(&**subject).bind(&**id).bind(now.as_millisecond())).await?;
        for key in &keys {
            for table in ["taints", "sensitive_reads"] {
                let delete =
                    query(AssertSqlSafe(format!("DELETE FROM {table} WHERE subject = $1 AND conversation = $2")));
                self.execute(delete.bind(&**subject).bind(taint_name(key))).await?;
            }
        }
        self.revoked = Some(subject.clone());
        Ok(())
    }
}
