//! What is known of a conversation: its taint, and when it was last active.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, query, query_as, query_scalar};

use crate::{Error, Grant, Result, Store, Transaction, time};

/// The first call that went to an untrusted server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    pub server: String,
    pub tool: String,
    pub time: Timestamp,
}

/// Begins the name under which a credential's taint is kept, across all its conversations.
pub const CARRIED: &str = "carried:";
/// For each subject. An id can come back at any time, so no taint may expire, and new ones are refused instead.
pub(crate) const MAX_TAINTED: i64 = 1_000_000;
/// How many conversations one transaction forgets, so that calls get their turn in between.
const FORGOTTEN_AT_ONCE: u64 = 2000;
const DELETE_TAINT: &str = "DELETE FROM taints WHERE subject = $1 AND conversation = $2";

impl Transaction<'_> {
    pub async fn taint(&mut self, subject: &str, conversation: &str) -> Result<Option<Taint>> {
        let select = query_as("SELECT server, tool, tainted_at FROM taints WHERE subject = $1 AND conversation = $2");
        let row = select.bind(subject).bind(conversation).fetch_optional(self.connection()).await?;
        Ok(row.map(|(server, tool, at)| Taint { server, tool, time: time::from_column(at) }))
    }

    /// In each of the conversations, the first taint stands. Past the limit nothing is added, and the transaction can go on.
    pub async fn add_taint(&mut self, subject: &str, conversations: &[&str], taint: &Taint) -> Result<()> {
        let rows = Vec::from_iter((5..).take(conversations.len()).map(|place| format!("($1, ${place}, $2, $3, $4)")));
        let sql = format!("INSERT INTO taints VALUES {} ON CONFLICT DO NOTHING RETURNING conversation", rows.join(","));
        let insert = query_scalar(AssertSqlSafe(sql)).bind(subject).bind(&taint.server).bind(&taint.tool);
        let insert = conversations.iter().fold(insert.bind(taint.time.as_millisecond()), |insert, id| insert.bind(*id));
        let added: Vec<String> = insert.fetch_all(self.connection()).await?;
        let counted = added.iter().filter(|id| !id.starts_with(CARRIED)).count();
        if counted > 0 && self.count_taints(subject, counted as i64).await? > MAX_TAINTED {
            for id in &added {
                query(DELETE_TAINT).bind(subject).bind(id).execute(self.connection()).await?;
            }
            self.count_taints(subject, -(counted as i64)).await?;
            return Err(Error::TooManyConversations);
        }
        Ok(())
    }

    pub async fn clear_taint(&mut self, subject: &str, conversation: &str) -> Result<()> {
        self.note_revocation().await?;
        let delete = query(DELETE_TAINT).bind(subject).bind(conversation);
        let removed = delete.execute(self.connection()).await?.rows_affected();
        if removed > 0 && !conversation.starts_with(CARRIED) {
            self.count_taints(subject, -1).await?;
        }
        Ok(())
    }

    /// Returns the count after the change.
    async fn count_taints(&mut self, subject: &str, change: i64) -> Result<i64> {
        let sql = "INSERT INTO taint_counts VALUES ($1, $2) ON CONFLICT (subject) \
            DO UPDATE SET conversations = taint_counts.conversations + $2 RETURNING conversations";
        Ok(query_scalar(sql).bind(subject).bind(change).fetch_one(self.connection()).await?)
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
}

/// Which conversations to list.
#[derive(Clone, Copy, Default)]
pub struct ConversationFilter<'a> {
    pub subject: Option<&'a str>,
    /// A part of the id or of the subject.
    pub text: &'a str,
    pub skip: u32,
    pub limit: u32,
}

pub struct ConversationState {
    pub subject: String,
    pub id: String,
    pub taint: Option<Taint>,
    /// Its own grants, and then the subject's standing ones.
    pub grants: Vec<Grant>,
}

/// Ends both halves of [`LIST`], so that each stops as soon as it could fill the page.
macro_rules! newest_wanted {
    () => {
        " AND ($3 = '' OR subject = $3) \
        AND ($4 = '' OR LOWER(subject || ' ' || conversation) LIKE '%' || LOWER($4) || '%' ESCAPE '!') \
        ORDER BY at DESC, subject, conversation LIMIT $5 + $6"
    };
}

/// A conversation is as recent as its taint or its latest grant. The newest of each are read off their indexes.
const LIST: &str = concat!(
    "WITH by_taint AS (\
        SELECT subject, conversation, tainted_at AS at FROM taints WHERE conversation NOT LIKE $2",
    newest_wanted!(),
    "), by_grant AS (\
        SELECT subject, conversation, granted_at AS at FROM grants g WHERE conversation <> '' \
        AND NOT EXISTS (SELECT 1 FROM activity a \
            WHERE a.subject = g.subject AND a.conversation = g.conversation AND a.active_at <= $1) \
        AND NOT EXISTS (SELECT 1 FROM grants later WHERE later.subject = g.subject \
            AND later.conversation = g.conversation AND (later.granted_at, later.id) > (g.granted_at, g.id))",
    newest_wanted!(),
    "), latest AS (\
        SELECT subject, conversation, MAX(at) AS at \
        FROM (SELECT * FROM by_taint UNION ALL SELECT * FROM by_grant) AS seen GROUP BY subject, conversation) \
    SELECT subject, conversation, server, tool, tainted_at, active_at FROM latest \
    LEFT JOIN taints USING (subject, conversation) LEFT JOIN activity USING (subject, conversation) \
    ORDER BY at DESC, subject, conversation LIMIT $5 OFFSET $6"
);

type Row = (String, String, Option<String>, Option<String>, Option<i64>, Option<i64>);

impl Store {
    /// Removes the subject's conversations that were tainted before that time, each with its grants, so that none is
    /// left clean and allowed. The taint that follows a credential stays.
    pub async fn forget_conversations(&self, subject: &str, before: Timestamp) -> Result<()> {
        let old = format!(
            "subject = $1 AND conversation IN (SELECT conversation FROM taints WHERE subject = $1 AND tainted_at < $2 \
            AND conversation NOT LIKE '{CARRIED}%' ORDER BY conversation LIMIT {FORGOTTEN_AT_ONCE})"
        );
        let delete = |table| {
            query(AssertSqlSafe(format!("DELETE FROM {table} WHERE {old}"))).bind(subject).bind(before.as_millisecond())
        };
        loop {
            let mut transaction = self.begin_for(subject).await?;
            transaction.note_revocation().await?;
            delete("grants").execute(transaction.connection()).await?;
            let removed = delete("taints").execute(transaction.connection()).await?.rows_affected();
            transaction.count_taints(subject, -(removed as i64)).await?;
            transaction.commit().await?;
            if removed < FORGOTTEN_AT_ONCE {
                return Ok(());
            }
        }
    }

    /// Removes the activity from before that time, and the grants that ended with it. Taint stays.
    pub async fn prune_activity(&self, before: Timestamp) -> Result<()> {
        let grants = "DELETE FROM grants \
            WHERE (conversation, subject) IN (SELECT conversation, subject FROM activity WHERE active_at < $1)";
        let mut transaction = self.begin().await?;
        for sql in [grants, "DELETE FROM activity WHERE active_at < $1"] {
            query(sql).bind(before.as_millisecond()).execute(transaction.connection()).await?;
        }
        transaction.commit().await
    }

    /// The conversations that are tainted or hold a grant, most recent first. One that was last active at `idle` or
    /// before holds no grant of its own. This takes no lock, so no call waits for it.
    pub async fn conversations(
        &self,
        filter: ConversationFilter<'_>,
        idle: Timestamp,
    ) -> Result<Vec<ConversationState>> {
        let ConversationFilter { subject, text, skip, limit } = filter;
        let literal = text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let select = query_as(LIST).bind(idle.as_millisecond()).bind(format!("{CARRIED}%"));
        let select = select.bind(subject.unwrap_or_default()).bind(literal).bind(i64::from(limit));
        let rows: Vec<Row> = select.bind(i64::from(skip)).fetch_all(&self.reader).await?;

        let active = rows.iter().filter(|(.., active_at)| active_at.is_none_or(|at| at > idle.as_millisecond()));
        let own = active.map(|(subject, id, ..)| (&**subject, &**id));
        let grants = self.grants_of(own.chain(rows.iter().map(|(subject, ..)| (&**subject, ""))).collect()).await?;
        let state = |(subject, id, server, tool, at, _): Row| {
            let taint = server.zip(tool).zip(at).map(|((server, tool), at)| Taint {
                server,
                tool,
                time: time::from_column(at),
            });
            let held_in = |id: &str| grants.get(&(subject.clone(), id.to_owned())).cloned().unwrap_or_default();
            let grants = [held_in(&id), held_in("")].concat();
            ConversationState { subject, id, taint, grants }
        };
        Ok(rows.into_iter().map(state).collect())
    }
}
