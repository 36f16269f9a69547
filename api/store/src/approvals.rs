//! Questions put to a person, and their answers. They hold a call's arguments, so they are sealed.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{query, query_as, query_scalar};

use crate::{Result, Store, Taint, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalKind {
    /// Consent to a server.
    ExternalTools,
    /// A write in a tainted conversation.
    WriteReview,
    /// A command or a URL that an agent wants to test or install. Only an admin decides it, and never by form.
    Install,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalState {
    Pending,
    Allowed,
    Denied,
    Expired,
}

/// How far an approval reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    Call,
    Conversation,
    Always,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub kind: ApprovalKind,
    pub subject: String,
    /// The credential that asked first.
    pub credential: String,
    pub conversation: String,
    /// A digest of what is asked. Calls that would ask the same share one approval.
    pub question: String,
    /// A digest of the call that asked first, the only one that a scope of `call` allows.
    pub call: String,
    pub server: String,
    pub identity: String,
    /// Where the data would go: a URL or a command line.
    pub destination: String,
    pub tool: String,
    pub definition: String,
    /// JSON text.
    pub arguments: String,
    pub exempt_tools: Vec<String>,
    pub tainted_by: Option<Taint>,
    /// The rule that asks for this review, with its message. Such a review allows one call only.
    pub rule: Option<String>,
    pub state: ApprovalState,
    pub scope: Option<Scope>,
    pub decided_by: Option<String>,
    pub created_at: Timestamp,
    /// When it stops having any effect: as a question, as a denial, or as leave for one call.
    pub expires_at: Timestamp,
}

impl Approval {
    /// Used up: expired for every replica, whatever its clock says.
    pub fn spent(self) -> Self {
        Self { expires_at: self.created_at, ..self }
    }

    /// The rule without its message.
    pub fn rule_name(&self) -> Option<String> {
        self.rule.as_ref()?.split(' ').next().map(Into::into)
    }
}

macro_rules! pending {
    () => {
        "approvals WHERE state = 'pending' AND ($1 = '' OR subject = $1) AND expires_at > $2"
    };
}

impl Store {
    pub async fn approval(&self, id: &str) -> Result<Option<Approval>> {
        let sealed: Option<String> = query_scalar(BY_ID).bind(id).fetch_optional(&self.reader).await?;
        sealed.map(|sealed| self.seal.open(id, &sealed)).transpose()
    }

    /// A page of one subject's pending approvals or of everybody's, oldest first.
    pub async fn pending_approvals(
        &self,
        subject: Option<&str>,
        now: Timestamp,
        skip: u32,
        limit: u32,
    ) -> Result<Vec<Approval>> {
        // Only the ids are sorted, since the arguments can be large.
        let select = query_as(concat!(
            "SELECT id, sealed FROM approvals WHERE id IN (SELECT id FROM ",
            pending!(),
            " ORDER BY created_at, id LIMIT $3 OFFSET $4) ORDER BY created_at, id"
        ));
        let select = select.bind(subject.unwrap_or_default()).bind(now.as_millisecond());
        self.open_approvals(select.bind(i64::from(limit)).bind(i64::from(skip)).fetch_all(&self.reader).await?)
    }

    fn open_approvals(&self, rows: Vec<(String, String)>) -> Result<Vec<Approval>> {
        rows.iter().map(|(id, sealed)| self.seal.open(id, sealed)).collect()
    }

    pub async fn count_pending_approvals(&self, subject: Option<&str>, now: Timestamp) -> Result<usize> {
        let select = query_scalar(concat!("SELECT COUNT(*) FROM ", pending!())).bind(subject.unwrap_or_default());
        let count: i64 = select.bind(now.as_millisecond()).fetch_one(&self.reader).await?;
        Ok(count as usize)
    }

    pub async fn prune_approvals(&self, expired_before: Timestamp) -> Result<()> {
        let delete = query("DELETE FROM approvals WHERE expires_at < $1");
        delete.bind(expired_before.as_millisecond()).execute(&self.writer).await?;
        Ok(())
    }
}

const BY_ID: &str = "SELECT sealed FROM approvals WHERE id = $1";

impl Transaction<'_> {
    pub async fn approval(&mut self, id: &str) -> Result<Option<Approval>> {
        let sealed: Option<String> = query_scalar(BY_ID).bind(id).fetch_optional(self.connection()).await?;
        sealed.map(|sealed| self.store.seal.open(id, &sealed)).transpose()
    }

    /// The approvals of one question that still have an effect.
    pub async fn live_approvals(&mut self, question: &str, now: Timestamp) -> Result<Vec<Approval>> {
        let select = query_as("SELECT id, sealed FROM approvals WHERE question = $1 AND expires_at > $2");
        self.store.open_approvals(select.bind(question).bind(now.as_millisecond()).fetch_all(self.connection()).await?)
    }

    /// The ids of what is pending in one conversation, or with an empty one in all. Each approval can be large.
    pub async fn pending_in(&mut self, subject: &str, conversation: &str, now: Timestamp) -> Result<Vec<String>> {
        let sql = "SELECT id FROM approvals \
            WHERE state = 'pending' AND subject = $1 AND expires_at > $2 AND ($3 = '' OR conversation = $3)";
        let select = query_scalar(sql).bind(subject).bind(now.as_millisecond()).bind(conversation);
        Ok(select.fetch_all(self.connection()).await?)
    }

    /// How many approvals are pending for the subject, and how many of those the credential asked for.
    pub async fn count_pending(&mut self, subject: &str, credential: &str, now: Timestamp) -> Result<(i64, i64)> {
        let sql = "SELECT COUNT(*), COUNT(CASE WHEN credential = $3 THEN 1 END) FROM approvals \
            WHERE state = 'pending' AND subject = $1 AND expires_at > $2";
        let select = query_as(sql).bind(subject).bind(now.as_millisecond()).bind(credential);
        Ok(select.fetch_one(self.connection()).await?)
    }

    pub async fn put_approval(&mut self, approval: &Approval) -> Result<()> {
        let Approval { id, subject, conversation, question, state, created_at, expires_at, .. } = approval;
        let sql = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) \
            ON CONFLICT (id) DO UPDATE SET state = $5, expires_at = $7, sealed = $9";
        let insert = query(sql).bind(id).bind(subject).bind(conversation).bind(question).bind(<&str>::from(state));
        let insert =
            insert.bind(created_at.as_millisecond()).bind(expires_at.as_millisecond()).bind(&approval.credential);
        insert.bind(self.store.seal.close(id, approval)?).execute(self.connection()).await?;
        Ok(())
    }

    /// Ends the effect of a conversation's approvals that are in this state.
    pub async fn lapse_approvals(&mut self, subject: &str, conversation: &str, state: ApprovalState) -> Result<()> {
        let sql =
            "UPDATE approvals SET expires_at = created_at WHERE state = $1 AND subject = $2 AND conversation = $3";
        query(sql).bind(<&str>::from(state)).bind(subject).bind(conversation).execute(self.connection()).await?;
        Ok(())
    }
}
