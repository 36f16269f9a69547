//! Reads the state that a decision needs. Reads that wait together share one statement, and take no lock.

use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc;
use jiff::Timestamp;
use mcplane_decision::{CredentialTaint, Digest, State, StateKey, TaintKey};
use sqlx::{AnyConnection, AssertSqlSafe, Row, query, query_as};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::columns::{grant_at, open_approvals, taint_at, taint_name};
use crate::database::{DECISION_TIMEOUT, Database};
use crate::error::{Error, Result, reply_to_all};
use crate::sql::{padded, placeholders, time};

const MAX_BATCH: usize = 64;

pub struct StateReader(mpsc::UnboundedSender<(StateKey, oneshot::Sender<Result<State>>)>);

impl StateReader {
    pub fn start(db: Arc<Database>) -> Self {
        let (sender, receiver) = mpsc::unbounded();
        let concurrency = db.state.options().get_max_connections() as usize;
        tokio::spawn(receiver.ready_chunks(MAX_BATCH).for_each_concurrent(concurrency, move |requests| {
            let db = db.clone();
            async move {
                let (keys, replies): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
                let states = async { read(&db, &mut *db.state.acquire().await?, &keys).await };
                reply_to_all(replies, timeout(DECISION_TIMEOUT, states).await.unwrap_or(Err(Error::Busy)));
            }
        }));
        Self(sender)
    }

    pub async fn read(&self, key: &StateKey) -> Result<State> {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.unbounded_send((key.clone(), reply));
        replied.await.map_err(|_| Error::Busy)?
    }
}

/// Each key has one row for each of its grants, or a single row if it has none.
const JOINS: &str = "AS wanted \
    LEFT JOIN grants ON grants.subject = column2 AND grants.conversation IN ('', column3) AND identity = column4 \
    LEFT JOIN taints own ON own.subject = column2 AND own.conversation = column3 \
    LEFT JOIN taints any_call ON any_call.subject = column2 AND any_call.conversation = column5 \
    LEFT JOIN taints unasked ON unasked.subject = column2 AND unasked.conversation = column6 \
    LEFT JOIN activity ON activity.subject = column2 AND activity.conversation = column3 \
    LEFT JOIN conversation_counts ON conversation_counts.subject = column2";
const COLUMNS: &str = "column1, active_at, conversations, own.server, own.tool, own.tainted_at, \
    any_call.server, any_call.tool, any_call.tainted_at, unasked.server, unasked.tool, unasked.tainted_at, grants.*";
const FIRST_GRANT_COLUMN: usize = 12;

/// One state for each key, without approvals.
pub async fn read(db: &Database, connection: &mut AnyConnection, keys: &[StateKey]) -> Result<Vec<State>> {
    let rows = padded(keys);
    let values = placeholders(rows.len(), 6, db.is_shared);
    let mut select = query(AssertSqlSafe(format!("SELECT {COLUMNS} FROM (VALUES {values}) {JOINS}")));
    for (index, StateKey { subject, credential, conversation, identity }) in (0_i64..).zip(rows) {
        select = select.bind(index).bind(&**subject).bind(&**conversation).bind(&**identity);
        select = select.bind(taint_name(&TaintKey::Credential(credential.clone())));
        select = select.bind(taint_name(&TaintKey::UnaskedCredential(credential.clone())));
    }
    let mut states = vec![State::default(); keys.len()];
    for row in select.fetch_all(connection).await? {
        // The rows of the padding have no state.
        let Some(state) = states.get_mut(row.try_get::<i64, _>(0)? as usize) else { continue };
        state.last_active = row.try_get::<Option<i64>, _>(1)?.map(time);
        state.tainted_conversations = row.try_get::<Option<i64>, _>(2)?.unwrap_or(0);
        state.taint = taint_at(&row, 3)?;
        state.credential_taint = CredentialTaint { any: taint_at(&row, 6)?, unasked: taint_at(&row, 9)? };
        if row.try_get::<Option<String>, _>(FIRST_GRANT_COLUMN)?.is_some() {
            state.grants.push(grant_at(&row, FIRST_GRANT_COLUMN)?);
        }
    }
    Ok(states)
}

/// Completes one subject's states with the approvals of these questions, and with the counts of what is pending.
pub async fn add_approvals(
    db: &Database,
    connection: &mut AnyConnection,
    keys: &[StateKey],
    questions: &[Digest],
    states: &mut [State],
    now: Timestamp,
) -> Result<()> {
    let questions = padded(questions);
    let list = placeholders(1, questions.len(), true);
    let time = questions.len() + 1;
    let sql = format!("SELECT id, sealed FROM approvals WHERE question IN {list} AND expires_at > ${time}");
    let select = questions.into_iter().fold(query_as(AssertSqlSafe(sql)), |select, question| select.bind(&**question));
    let approvals = open_approvals(db, select.bind(now.as_millisecond()).fetch_all(&mut *connection).await?)?;

    let sql = "SELECT credential, COUNT(*) FROM approvals \
        WHERE state = 'pending' AND subject = $1 AND expires_at > $2 GROUP BY credential";
    let select = query_as(sql).bind(&*keys[0].subject).bind(now.as_millisecond());
    let counts: Vec<(String, i64)> = select.fetch_all(connection).await?;
    for (state, key) in states.iter_mut().zip(keys) {
        state.approvals.clone_from(&approvals);
        for (credential, count) in &counts {
            state.pending.of_subject += count;
            if *credential == *key.credential {
                state.pending.of_credential = *count;
            }
        }
    }
    Ok(())
}
