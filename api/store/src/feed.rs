//! How replicas on one database learn of each other's changes, and pass messages.

use std::collections::HashMap;

use jiff::Timestamp;
use mcplane_decision::Subject;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{query, query_as, query_scalar};

use crate::Store;
use crate::error::Result;
use crate::transaction::Topic;

/// A message can be many megabytes.
const MESSAGES_AT_ONCE: i64 = 8;
const SEAL_PLACE: &str = "mail";

impl Store {
    pub async fn counters(&self) -> Result<HashMap<Topic, i64>> {
        let rows: Vec<(String, i64)> = query_as("SELECT topic, counter FROM changes").fetch_all(&self.db.feed).await?;
        Ok(rows.into_iter().filter_map(|(topic, count)| Some((topic.parse().ok()?, count))).collect())
    }

    /// Passes what was revoked between two counts of [`Topic::Revocations`] on to [`Store::revocations`].
    pub async fn read_revocations(&self, after: i64, until: i64) -> Result<()> {
        let select = query_scalar("SELECT subject FROM revocations WHERE number > $1 AND number <= $2");
        let subjects: Vec<String> = select.bind(after).bind(until).fetch_all(&self.db.feed).await?;
        // Rows are missing if they were pruned, or if a gateway of an older release revoked.
        if subjects.len() as i64 != until - after {
            self.db.revocations.revoke_all();
        }
        for subject in subjects {
            self.db.revocations.revoke(&Subject::new(subject));
        }
        Ok(())
    }

    /// With no recipient, every replica gets the message, the sender too.
    pub async fn post_message(&self, recipient: Option<String>, message: &impl Serialize) -> Result<()> {
        let sealed = self.db.seal.close(SEAL_PLACE, message)?;
        self.write(None, async move |mut transaction| {
            let number = transaction.announce(Topic::Messages).await?;
            let insert = query("INSERT INTO mail VALUES ($1, $2, $3, $4)").bind(number);
            transaction.execute(insert.bind(Timestamp::now().as_millisecond()).bind(sealed).bind(recipient)).await?;
            transaction.commit().await
        })
        .await
    }

    /// The replica's next few messages after that number, in order and with their numbers.
    pub async fn messages<T: DeserializeOwned>(&self, replica: &str, after: i64) -> Result<Vec<(i64, Result<T>)>> {
        let sql = "SELECT number, sealed, recipient FROM mail \
            WHERE number > $1 AND (recipient IS NULL OR recipient = $2) ORDER BY number LIMIT $3";
        let select = query_as(sql).bind(after).bind(replica).bind(MESSAGES_AT_ONCE);
        let rows: Vec<(i64, String, Option<String>)> = select.fetch_all(&self.db.reader).await?;
        // Nobody else reads a message that has a recipient. If this fails, pruning removes it.
        if let Some((last, ..)) = rows.iter().rfind(|(.., recipient)| recipient.is_some()) {
            let delete = query("DELETE FROM mail WHERE number > $1 AND number <= $2 AND recipient = $3");
            let _ = self.execute(delete.bind(after).bind(last).bind(replica)).await;
        }
        Ok(rows.into_iter().map(|(number, sealed, _)| (number, self.db.seal.open(SEAL_PLACE, &sealed))).collect())
    }

    /// Removes the messages and the revocations that every replica has had time to read.
    pub async fn prune_feed(&self, before: Timestamp) -> Result<()> {
        let deletes = ["DELETE FROM mail WHERE posted_at < $1", "DELETE FROM revocations WHERE revoked_at < $1"];
        self.execute_all(deletes.map(|sql| query(sql).bind(before.as_millisecond())).into(), None).await
    }
}
