//! Copies of what registries have said: whole mirrors, and single answers. A mirror goes by its registry's URL.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{query, query_as, query_scalar};

use crate::Store;
use crate::error::Result;
use crate::sql::time;

const SUMMARIES_AT_ONCE: i64 = 1000;
/// An old answer is still of use while its registry is down.
const ANSWERS_KEPT_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);
const ANSWERS_KEPT: i64 = 1000;

impl Store {
    pub async fn mirror_progress<T: DeserializeOwned>(&self, registry: &str) -> Result<Option<T>> {
        let select = query_scalar("SELECT progress FROM registry_mirrors WHERE registry = $1").bind(registry);
        let json: Option<String> = select.fetch_optional(&self.db.reader).await?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// The next names after this one, with their summaries. None means that there are no more.
    pub async fn mirrored_after<S: DeserializeOwned>(&self, registry: &str, name: &str) -> Result<Vec<(String, S)>> {
        let sql = "SELECT name, summary FROM registry_entries WHERE registry = $1 AND name > $2 ORDER BY name LIMIT $3";
        let select = query_as(sql).bind(registry).bind(name).bind(SUMMARIES_AT_ONCE);
        let rows: Vec<(String, String)> = select.fetch_all(&self.db.reader).await?;
        rows.into_iter().map(|(name, summary)| Ok((name, serde_json::from_str(&summary)?))).collect()
    }

    pub async fn mirrored_document(&self, registry: &str, name: &str) -> Result<Option<String>> {
        let select = query_scalar("SELECT document FROM registry_entries WHERE registry = $1 AND name = $2");
        Ok(select.bind(registry).bind(name).fetch_optional(&self.db.reader).await?)
    }

    pub async fn mirrors(&self) -> Result<Vec<String>> {
        Ok(query_scalar("SELECT registry FROM registry_mirrors").fetch_all(&self.db.reader).await?)
    }

    /// An answer, and when it was given.
    pub async fn registry_answer(&self, request: &str) -> Result<Option<(String, Timestamp)>> {
        let select = query_as("SELECT answer, answered_at FROM registry_answers WHERE request = $1").bind(request);
        Ok(select.fetch_optional(&self.db.reader).await?.map(|(answer, at)| (answer, time(at))))
    }

    /// Stores a page of a mirror: each entry's name, summary and document, and how far the sync has got.
    pub async fn put_mirror_page<'a, S: Serialize + 'a>(
        &self,
        registry: &str,
        entries: impl IntoIterator<Item = (&'a str, &'a S, &'a str)>,
        progress: &impl Serialize,
    ) -> Result<()> {
        let mut statements = Vec::new();
        for (name, summary, document) in entries {
            let sql = "INSERT INTO registry_entries VALUES ($1, $2, $3, $4) \
                ON CONFLICT (registry, name) DO UPDATE SET summary = $3, document = $4";
            statements.push(query(sql).bind(registry).bind(name).bind(serde_json::to_string(summary)?).bind(document));
        }
        let sql = "INSERT INTO registry_mirrors VALUES ($1, $2) ON CONFLICT (registry) DO UPDATE SET progress = $2";
        statements.push(query(sql).bind(registry).bind(serde_json::to_string(progress)?));
        self.execute_all(statements, None).await
    }

    pub async fn remove_mirror(&self, registry: &str) -> Result<()> {
        let deletes =
            ["DELETE FROM registry_entries WHERE registry = $1", "DELETE FROM registry_mirrors WHERE registry = $1"];
        self.execute_all(deletes.map(|sql| query(sql).bind(registry)).into(), None).await
    }

    /// Also removes the oldest answers.
    pub async fn put_registry_answer(&self, request: &str, answer: &str, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO registry_answers VALUES ($1, $2, $3) \
            ON CONFLICT (request) DO UPDATE SET answered_at = $2, answer = $3";
        let insert = query(sql).bind(request).bind(now.as_millisecond()).bind(answer);
        let sql = "DELETE FROM registry_answers WHERE answered_at < $1 \
            OR answered_at < (SELECT answered_at FROM registry_answers ORDER BY answered_at DESC LIMIT 1 OFFSET $2)";
        let prune = query(sql).bind((now - ANSWERS_KEPT_FOR).as_millisecond()).bind(ANSWERS_KEPT);
        self.execute_all(vec![insert, prune], None).await
    }
}
