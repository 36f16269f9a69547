//! Stores the effects of decisions. Those that arrive together share a commit.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use mcplane_decision::{CredentialId, Decision, Digest, Effects, State, Subject, Taint};
use sqlx::{AnyConnection, AssertSqlSafe, query_as};
use tokio::sync::oneshot;

use crate::columns::taint_name;
use crate::database::Database;
use crate::error::{Result, reply_to_all};
use crate::sql::{padded, placeholders, without_nul};
use crate::state::{self, StateRequest};
use crate::transaction::Transaction;

type Decide = Box<dyn Fn(&State, Timestamp) -> (Decision, Effects) + Send + Sync>;

pub struct LockedDecision {
    pub request: StateRequest,
    pub questions: Vec<Digest>,
    pub decide: Decide,
    pub reply: oneshot::Sender<Result<(Decision, State)>>,
}

pub struct NewTaint {
    pub row: TaintRow,
    pub reply: oneshot::Sender<Result<bool>>,
}

pub struct TaintRow {
    pub subject: Subject,
    pub name: String,
    pub taint: Taint,
    pub credential: CredentialId,
}

pub async fn add_taints(db: Arc<Database>, jobs: Vec<NewTaint>) {
    let (rows, replies): (Vec<_>, Vec<_>) = jobs.into_iter().map(|job| (job.row, job.reply)).unzip();
    let outcomes = async {
        let mut added = insert_marks(&db, "taints", &mut *db.writer.acquire().await?, &rows).await?;
        // Of several calls that taint the same conversation, only the first has added its row.
        Ok(rows.into_iter().map(|row| added.remove(&(row.subject.to_string(), row.name))).collect())
    };
    reply_to_all(replies, outcomes.await);
}

/// Returns the subject and the name of each row that was not there yet.
pub async fn insert_marks(
    db: &Database,
    table: &str,
    connection: &mut AnyConnection,
    rows: &[TaintRow],
) -> Result<HashSet<(String, String)>> {
    let mut rows = padded(rows);
    // Replicas that insert the same rows in another order could deadlock.
    rows.sort_by_key(|row| (&row.subject, &row.name));
    let values = placeholders(rows.len(), 6, db.is_shared);
    let sql = format!("INSERT INTO {table} VALUES {values} ON CONFLICT DO NOTHING RETURNING subject, conversation");
    let mut insert = query_as(AssertSqlSafe(sql));
    for TaintRow { subject, name, taint, credential } in rows {
        insert = insert.bind(&**subject).bind(name).bind(&taint.server);
        insert =
            insert.bind(without_nul(&taint.tool).into_owned()).bind(taint.time.as_millisecond()).bind(&**credential);
    }
    Ok(insert.fetch_all(connection).await?.into_iter().collect())
}

/// The jobs are all of one subject.
pub async fn decide_all(db: Arc<Database>, jobs: Vec<LockedDecision>) {
    let mut requests = Vec::new();
    let mut questions = Vec::new();
    let mut deciders = Vec::new();
    let mut replies = Vec::new();
    for job in jobs {
        requests.push(job.request);
        questions.extend(job.questions);
        deciders.push(job.decide);
        replies.push(job.reply);
    }
    loop {
        if let Some(outcomes) = decide_in_order(&db, &requests, &questions, &deciders).await.transpose() {
            return reply_to_all(replies, outcomes);
        }
    }
}

/// Stores and returns nothing if a call that needs no lock has tainted one of the conversations since they were read.
async fn decide_in_order(
    db: &Arc<Database>,
    requests: &[StateRequest],
    questions: &[Digest],
    deciders: &[Decide],
) -> Result<Option<Vec<(Decision, State)>>> {
    let subject = &requests[0].key.subject;
    let mut transaction = Transaction::begin(db, &db.writer, Some(subject)).await?;
    let now = Timestamp::now();
    let mut states = state::read(db, transaction.connection(), requests).await?;
    state::add_approvals(db, transaction.connection(), requests, questions, &mut states, now).await?;

    let mut decisions = Vec::new();
    let mut all = Effects::default();
    let mut taints = Vec::new();
    let mut sensitive_reads = Vec::new();
    for (index, decide) in deciders.iter().enumerate() {
        let key = &requests[index].key;
        let (decision, effects) = decide(&states[index], now);
        for (state, request) in states.iter_mut().zip(requests) {
            state.apply(&request.key, key, &effects, now);
        }
        if let Some(activity) = effects.activity {
            transaction.store_activity(subject, &key.conversation, activity, now).await?;
        }
        if effects.voids_cache {
            transaction.revoked = Some(subject.clone());
        }
        let credential = &key.credential;
        let row = |(key, taint)| TaintRow {
            subject: subject.clone(),
            name: taint_name(&key),
            taint,
            credential: credential.clone(),
        };
        taints.extend(effects.taints.into_iter().map(row));
        sensitive_reads.extend(effects.sensitive.into_iter().map(row));
        all.approvals.extend(effects.approvals);
        all.audit.extend(effects.audit);
        decisions.push(decision);
    }

    if !taints.is_empty() && insert_marks(db, "taints", transaction.connection(), &taints).await?.len() < taints.len() {
        return Ok(None);
    }
    if !sensitive_reads.is_empty() {
        insert_marks(db, "sensitive_reads", transaction.connection(), &sensitive_reads).await?;
    }
    transaction.put_approvals(&all.approvals).await?;
    transaction.append_audit(&all.audit).await?;
    transaction.commit().await?;
    Ok(Some(decisions.into_iter().zip(states).collect()))
}
