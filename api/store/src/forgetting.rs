//! Removes old conversations, on a person's word or by itself.
//!
//! An id can come back at any time. So one that is removed by itself goes into a Bloom filter of bounded size, and
//! counts as marked when it returns. The filter's errors can only mark a new conversation, never clear an old one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcplane_decision::Subject;
use sqlx::{AssertSqlSafe, query, query_as};

use crate::Store;
use crate::error::Result;
use crate::filter::FilterPlace;
use crate::sql::placeholders;
use crate::transaction::Transaction;

/// How many rows one transaction removes, so that calls get their turn in between.
const AT_ONCE: i64 = 2000;
const IS_CONVERSATION: &str = "substr(conversation, 1, 8) <> 'carried:'";

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Table {
    Taints,
    SensitiveReads,
}

impl Transaction {
    /// Removes some of the oldest rows from before that time. Their grants go too, so that none is left clean and
    /// allowed. The rows go first and name the grants, since a first call can add a taint between the two statements.
    async fn remove_oldest(
        &mut self,
        table: Table,
        subject: &Subject,
        before: i64,
        limit: i64,
    ) -> Result<Vec<(String, i64)>> {
        let sql = format!(
            "DELETE FROM {table} WHERE subject = $1 AND conversation IN (SELECT conversation FROM {table} \
            WHERE subject = $1 AND tainted_at < $2 AND {IS_CONVERSATION} ORDER BY tainted_at LIMIT $3) \
            RETURNING conversation, tainted_at"
        );
        let delete = query_as(AssertSqlSafe(sql)).bind(&**subject).bind(before).bind(limit);
        let removed: Vec<(String, i64)> = delete.fetch_all(self.connection()).await?;
        if removed.is_empty() {
            return Ok(removed);
        }
        let list = placeholders(1, removed.len(), true);
        for other in ["grants", "cleared"] {
            let sql = format!("DELETE FROM {other} WHERE conversation IN {list} AND subject = ${}", removed.len() + 1);
            let delete = removed.iter().fold(query(AssertSqlSafe(sql)), |delete, (id, _)| delete.bind(id));
            self.execute(delete.bind(&**subject).persistent(false)).await?;
        }
        self.revoked = Some(subject.clone());
        Ok(removed)
    }

    async fn add_to_filter(&mut self, table: Table, subject: &Subject, rows: &[(String, i64)]) -> Result<()> {
        // One statement may change a row only once.
        let mut words = BTreeMap::<i64, (i64, i64)>::new();
        for (id, time) in rows {
            let place = FilterPlace::of(id);
            let (bits, latest) = words.entry(place.bucket).or_default();
            *bits |= place.bits;
            *latest = (*latest).max(*time);
        }
        if words.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "INSERT INTO forgotten VALUES {} ON CONFLICT (subject, bucket) DO UPDATE SET \
            taint_bits = forgotten.taint_bits | excluded.taint_bits, \
            sensitive_bits = forgotten.sensitive_bits | excluded.sensitive_bits, \
            latest_at = CASE WHEN excluded.latest_at > forgotten.latest_at THEN excluded.latest_at ELSE forgotten.latest_at END",
            placeholders(words.len(), 5, self.db.is_shared)
        );
        let mut insert = query(AssertSqlSafe(sql)).persistent(false);
        for (bucket, (bits, latest)) in words {
            let (taint_bits, sensitive_bits) = if table == Table::Taints { (bits, 0) } else { (0, bits) };
            insert = insert.bind(&**subject).bind(bucket).bind(taint_bits).bind(sensitive_bits).bind(latest);
        }
        self.execute(insert).await.map(drop)
    }
}

impl Store {
    /// Removes the subject's conversations that were marked before that time, and keeps nothing of them. The marks that
    /// follow a credential stay.
    pub async fn forget_conversations(&self, subject: &Subject, before: Timestamp) -> Result<()> {
        let before = before.as_millisecond();
        for table in [Table::Taints, Table::SensitiveReads] {
            while self.remove_some(table, subject, before, AT_ONCE, false).await? >= AT_ONCE {}
        }
        let delete = query("DELETE FROM forgotten WHERE subject = $1 AND latest_at < $2").bind(&**subject).bind(before);
        let owner = subject.clone();
        let forget = self.write(Some(subject.clone()), async move |mut transaction| {
            transaction.execute(delete).await?;
            transaction.revoked = Some(owner);
            transaction.commit().await
        });
        forget.await
    }

    /// Moves the oldest conversations of each subject who has more than `kept` into the filters.
    pub async fn forget_beyond(&self, kept: i64) -> Result<()> {
        let sensitive = "SELECT subject, COUNT(*) FROM sensitive_reads GROUP BY subject HAVING COUNT(*) > $1";
        let tainted = "SELECT subject, conversations FROM conversation_counts WHERE conversations > $1";
        for (table, counts) in [(Table::Taints, tainted), (Table::SensitiveReads, sensitive)] {
            let counts: Vec<(String, i64)> = query_as(counts).bind(kept).fetch_all(&self.db.reader).await?;
            for (subject, count) in counts {
                let subject = Subject::new(subject);
                let mut excess = count - kept;
                while excess > 0 && self.remove_some(table, &subject, i64::MAX, excess.min(AT_ONCE), true).await? > 0 {
                    excess -= AT_ONCE;
                }
            }
        }
        Ok(())
    }

    async fn remove_some(
        &self,
        table: Table,
        subject: &Subject,
        before: i64,
        limit: i64,
        keeps_marks: bool,
    ) -> Result<i64> {
        let owner = subject.clone();
        let remove = self.write(Some(subject.clone()), async move |mut transaction| {
            let removed = transaction.remove_oldest(table, &owner, before, limit).await?;
            if keeps_marks {
                transaction.add_to_filter(table, &owner, &removed).await?;
            }
            transaction.commit().await.map(|()| removed.len() as i64)
        });
        remove.await
    }
}
