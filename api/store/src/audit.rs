//! The audit trail.

use std::sync::LazyLock;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::{query, query_as, query_scalar};

use crate::{Result, Scope, Store, Topic, placeholders, time};

const COLUMNS: usize = 8;
/// Rows go in by statements of these sizes alone, so that each is prepared once.
const BATCH_SIZES: [usize; 3] = [64, 8, 1];
/// How many rows one statement removes. A decision may have to wait for it.
const PRUNE_STEP: i64 = 5000;

/// For SQLite, then for PostgreSQL.
static INSERTS: LazyLock<[[String; 3]; 2]> = LazyLock::new(|| {
    let head = "INSERT INTO audit (at, event, subject, conversation, server, tool, decision, details) VALUES ";
    [false, true].map(|numbered| BATCH_SIZES.map(|rows| head.to_owned() + &placeholders(rows, COLUMNS, numbered)))
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    /// A tool call, or another request that carries a caller's data to a server.
    #[default]
    Call,
    /// A person's decision, or the end of a grant or a taint.
    Approval,
    /// A change of resources, tokens or pins.
    Config,
    /// A change of a server's status. These are streamed and not stored.
    Server,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Decision {
    #[default]
    Allow,
    Deny,
    /// Refused until a person approves.
    Ask,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct AuditEntry {
    /// Rises with each entry. Absent until the entry is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<i64>,
    pub time: Timestamp,
    pub event: Event,
    /// Whose call or approval it is, or who made the change.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub subject: String,
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub conversation: String,
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub server: String,
    /// The server's own name for the tool or prompt.
    #[serde(skip_serializing_if = "String::is_empty", default)]
    pub tool: String,
    pub decision: Decision,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Details {
    /// Why it was allowed or refused, or what was done.
    pub reason: String,
    /// Which of the subject's credentials was used.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub credential: String,
    /// The MCP method, if it is not `tools/call`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The rule that denied the call or had it reviewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// What a change of tokens or of the instance amounts to, or why a request was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// What was changed, as `Kind/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// Whether the server is untrusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<bool>,
    /// `ok`, `tool_error`, `cancelled` or the code of a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    /// Only where the instance is set to record them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub arguments: Option<Box<RawValue>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct AuditFilter {
    pub event: Option<Event>,
    pub subject: Option<String>,
    pub conversation: Option<String>,
    pub server: Option<String>,
    pub tool: Option<String>,
    pub decision: Option<Decision>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

type Row = (i64, i64, String, String, String, String, String, String, String);

impl Store {
    /// Appends all of the entries or none.
    pub async fn append_audit(&self, mut entries: &[AuditEntry]) -> Result<()> {
        let mut transaction = self.appender.begin_with(self.opening()).await?;
        // First, so that ids become visible in order and a reader who follows them misses none.
        self.count(&mut transaction, Topic::Audit).await?;
        for (size, sql) in BATCH_SIZES.into_iter().zip(&INSERTS[usize::from(self.is_shared)]) {
            while let Some((batch, rest)) = entries.split_at_checked(size) {
                let mut insert = query(sql.as_str());
                for AuditEntry { time, event, subject, conversation, server, tool, decision, details, .. } in batch {
                    insert = insert.bind(time.as_millisecond());
                    for text in [event.into(), &**subject, conversation, server, tool, decision.into()] {
                        // PostgreSQL takes no NUL, and one entry that it refuses would hold up all the others.
                        insert = if text.contains('\0') {
                            insert.bind(text.replace('\0', "\u{fffd}"))
                        } else {
                            insert.bind(text)
                        };
                    }
                    insert = insert.bind(serde_json::to_string(details)?);
                }
                insert.execute(&mut *transaction).await?;
                entries = rest;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// Entries beyond the one with the id `from`: older ones, newest first, or if `forward` newer ones, oldest first.
    pub async fn audit(&self, filter: &AuditFilter, from: i64, forward: bool, limit: u32) -> Result<Vec<AuditEntry>> {
        macro_rules! select {
            ($beyond:literal, $order:literal) => {
                concat!(
                    "SELECT * FROM audit WHERE ($1 = '' OR event = $1) AND ($2 = '' OR subject = $2) \
                    AND ($3 = '' OR conversation = $3) AND ($4 = '' OR server = $4) AND ($5 = '' OR tool = $5) \
                    AND ($6 = '' OR decision = $6) AND at >= $7 AND at <= $8 AND id ",
                    $beyond,
                    " $9 ORDER BY id ",
                    $order,
                    " LIMIT $10"
                )
            };
        }
        let AuditFilter { event, subject, conversation, server, tool, decision, since, until } = filter;
        let [subject, conversation, server, tool] = [subject, conversation, server, tool].map(Option::as_deref);
        let texts = [event.map(Into::into), subject, conversation, server, tool, decision.map(Into::into)];
        let select = query_as(if forward { select!(">", "ASC") } else { select!("<", "DESC") });
        let select = texts.into_iter().fold(select, |select, text| select.bind(text.unwrap_or_default()));
        let select = select.bind(since.map_or(0, Timestamp::as_millisecond));
        let select = select.bind(until.map_or(i64::MAX, Timestamp::as_millisecond)).bind(from).bind(i64::from(limit));
        select.fetch_all(&self.reader).await?.into_iter().map(from_row).collect()
    }

    pub async fn newest_audit_id(&self) -> Result<i64> {
        Ok(query_scalar("SELECT COALESCE(MAX(id), 0) FROM audit").fetch_one(&self.reader).await?)
    }

    /// Removes entries that are older than `before`, or not among the newest `keep`.
    pub async fn prune_audit(&self, before: Timestamp, keep: u32) -> Result<()> {
        let newest = self.newest_audit_id().await?;
        let sql = "DELETE FROM audit WHERE id < (SELECT MIN(id) FROM audit) + $1 AND (id <= $2 OR at < $3)";
        loop {
            let delete = query(sql).bind(PRUNE_STEP).bind(newest - i64::from(keep)).bind(before.as_millisecond());
            if delete.execute(&self.appender).await?.rows_affected() == 0 {
                return Ok(());
            }
        }
    }
}

fn from_row((id, at, event, subject, conversation, server, tool, decision, details): Row) -> Result<AuditEntry> {
    fn parse<T: DeserializeOwned>(word: String) -> serde_json::Result<T> {
        T::deserialize(word.into_deserializer())
    }
    let (event, decision, details) = (parse(event)?, parse(decision)?, serde_json::from_str(&details)?);
    Ok(AuditEntry {
        id: Some(id),
        time: time::from_column(at),
        event,
        subject,
        conversation,
        server,
        tool,
        decision,
        details,
    })
}
