//! What a gateway does between requests, in either mode.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mcplane_mcp::Redactor;
use mcplane_plan::OwnSecrets;
use mcplane_plan::desired::Resources;
use mcplane_plan::keys::Keys;
use mcplane_store::{AuditEntry, Details, Event, ServerRecords, Topic};
use mcplane_upstream::connection::Change;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::access::Access;
use crate::approvals::Approvals;
use crate::backend::past_secrets::PastSecrets;
use crate::core::Core;
use crate::identity::Identity;
use crate::pipeline::Calls;
use crate::problem::Result;
use crate::registry::Registries;
use crate::replicas;

const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const MAIL_KEPT: SignedDuration = SignedDuration::from_mins(2);
/// How long an approval's link still shows how it ended.
const APPROVALS_KEPT: SignedDuration = SignedDuration::from_hours(24);
/// Well past the idle time that ends consent.
const ACTIVITY_KEPT: SignedDuration = SignedDuration::from_hours(24);
/// How many days each outlasts its server. One that comes back without its pins is believed anew, so they stay longest.
const BELONGINGS_KEPT: [(ServerRecords, i64); 3] =
    [(ServerRecords::Accounts, 7), (ServerRecords::Listings, 7), (ServerRecords::Pins, 180)];

/// The services that have work to do in the background.
pub struct Upkeep {
    pub core: Arc<Core>,
    pub resources: Arc<dyn Resources>,
    pub identity: Arc<Identity>,
    pub access: Arc<Access>,
    pub calls: Arc<Calls>,
    pub approvals: Arc<Approvals>,
    pub registries: Arc<Registries>,
    pub past_secrets: PastSecrets,
    pub keys: watch::Receiver<Keys>,
    pub own_secrets: OwnSecrets,
}

/// Runs until it is dropped.
pub async fn run(upkeep: Arc<Upkeep>, changes: broadcast::Receiver<Change>) {
    tokio::join!(
        upkeep.core.connections.run(),
        follow_replicas(&upkeep),
        follow_keys(&upkeep),
        report(&upkeep, changes),
        upkeep.registries.watch_installed(),
        upkeep.access.rulebooks.follow(upkeep.resources.watch()),
        upkeep.access.credentials.follow_lapsed(&upkeep.core),
        upkeep.calls.precedents.expire(),
        upkeep.past_secrets.follow(),
        prune(&upkeep)
    );
}

pub fn redact_keys(own_secrets: &OwnSecrets, keys: &Keys) {
    own_secrets.store(Redactor::new(keys.expose()).into());
}

async fn follow_keys(upkeep: &Upkeep) {
    let mut keys = upkeep.keys.clone();
    while keys.changed().await.is_ok() {
        redact_keys(&upkeep.own_secrets, &keys.borrow_and_update());
        while upkeep.identity.tokens.reload().await.is_err() {
            sleep(Duration::from_secs(1)).await;
        }
        tracing::info!("a token was replaced");
        upkeep.core.audit.note_change("Token".into(), "replaced").await.ok();
    }
}

/// Puts each change of status in the log and on the event stream.
async fn report(upkeep: &Upkeep, mut changes: broadcast::Receiver<Change>) {
    loop {
        match changes.recv().await {
            Ok(Change::Status(server, verdict)) => {
                tracing::info!("{}: {}. {}", server.name(), verdict.reason, verdict.message);
                let external = Some(server.spec.trust == mcplane_crds::server::Trust::Untrusted);
                let details = Details { reason: verdict.reason.to_string(), external, ..Default::default() };
                let (time, server) = (Timestamp::now(), server.name().into());
                upkeep.core.audit.announce(&AuditEntry {
                    time,
                    event: Event::Server,
                    server,
                    details,
                    ..Default::default()
                });
            }
            Ok(Change::List(..)) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return,
        }
    }
}

async fn prune(upkeep: &Upkeep) {
    let mut desired = upkeep.resources.watch();
    loop {
        // With no instance, nobody has said what may go.
        let settings = desired.borrow_and_update().instance.as_ref().map(|instance| instance.spec.audit.clone());
        let pruned = async {
            if let Some(settings) = &settings {
                let before = Timestamp::now().saturating_sub(settings.retention.get()).unwrap_or_default();
                upkeep.core.store.prune_audit(before, settings.max_entries).await?;
            }
            let declared: HashSet<_> = upkeep.core.desired().servers.values().map(|server| server.identity()).collect();
            let is_declared = |identity: &str| declared.contains(identity);
            for (table, days) in BELONGINGS_KEPT {
                let limit = Timestamp::now() - SignedDuration::from_hours(24 * days);
                upkeep.core.store.prune_undeclared(table, is_declared, limit).await?;
            }
            upkeep.core.store.prune_activity(Timestamp::now() - ACTIVITY_KEPT).await?;
            upkeep.core.store.prune_mail(Timestamp::now() - MAIL_KEPT).await?;
            upkeep.core.store.prune_approvals(Timestamp::now() - APPROVALS_KEPT).await
        };
        if let Err(error) = pruned.await {
            tracing::warn!(error = &error as &dyn std::error::Error, "cannot remove old records");
        }
        let changed = desired
            .wait_for(|desired| desired.instance.as_ref().map(|instance| &instance.spec.audit) != settings.as_ref());
        if timeout(PRUNE_INTERVAL, async { changed.await.is_err() }).await == Ok(true) {
            return;
        }
    }
}

/// Puts in force what other replicas have changed.
async fn follow_replicas(upkeep: &Upkeep) {
    let mut known = None;
    let mut last_entry = None;
    while upkeep.core.replicas.is_shared() {
        let began = Instant::now();
        match timeout(replicas::PATIENCE, poll(upkeep, &mut known, &mut last_entry)).await {
            Ok(Ok(())) => upkeep.core.replicas.finish_poll(began).await,
            // The cause has been logged.
            Ok(Err(_)) => sleep(replicas::POLL_INTERVAL).await,
            Err(_) => tracing::error!("the database does not answer"),
        }
    }
}

async fn poll(upkeep: &Upkeep, known: &mut Option<HashMap<Topic, i64>>, last_entry: &mut Option<i64>) -> Result<()> {
    let counters = upkeep.core.store.counters().await?;
    // At first, all but the mail counts as changed: it may have, since this replica read it.
    let known = known
        .get_or_insert_with(|| counters.get(&Topic::Mail).map(|count| (Topic::Mail, *count)).into_iter().collect());
    if !counters.contains_key(&Topic::Audit) {
        upkeep.core.audit.relay(&upkeep.core.store, last_entry).await?;
    }
    for (topic, count) in counters {
        let before = known.get(&topic).copied().unwrap_or(0);
        match topic {
            _ if before == count => continue,
            Topic::Revocations => upkeep.core.store.advance_epoch(),
            Topic::Decisions => upkeep.approvals.decided.send_replace(()),
            Topic::Tokens => upkeep.identity.tokens.reload().await?,
            Topic::Pins => upkeep.core.connections.snapshot().links.values().for_each(|link| link.refresh()),
            Topic::Accounts => upkeep.access.credentials.reload(&upkeep.core.connections).await?,
            Topic::Resources => {
                upkeep.resources.reload().await?;
                upkeep.core.connections.reconcile();
            }
            Topic::Audit => upkeep.core.audit.relay(&upkeep.core.store, last_entry).await?,
            Topic::Mail => upkeep.core.replicas.deliver(before, count).await?,
        }
        known.insert(topic, count);
    }
    Ok(())
}
