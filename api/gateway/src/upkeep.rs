//! What a gateway does between requests, in either mode.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mcplane_crds::server::Trust;
use mcplane_decision::audit::Event;
use mcplane_mcp::Redactor;
use mcplane_plan::OwnSecrets;
use mcplane_plan::desired::Resources;
use mcplane_plan::keys::Keys;
use mcplane_store::{ServerRecords, Topic};
use mcplane_upstream::connection::Change;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::time::{sleep, timeout};

use crate::access::Access;
use crate::approvals::Approvals;
use crate::audit;
use crate::backend::past_secrets::PastSecrets;
use crate::calls::Calls;
use crate::core::Core;
use crate::identity::Identity;
use crate::problem::Result;
use crate::registry::Registries;
use crate::replicas::Counters;

const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const FEED_KEPT: SignedDuration = SignedDuration::from_mins(2);
/// How long an approval's link still shows how it ended.
const APPROVALS_KEPT: SignedDuration = SignedDuration::from_hours(24);
/// Well past the idle time that ends consent.
const ACTIVITY_KEPT: SignedDuration = SignedDuration::from_hours(24);
/// How many days each outlasts its server. One that comes back without its pins is believed anew, so they stay longest.
const SERVER_RECORDS_KEPT: [(ServerRecords, i64); 3] =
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
        sweep_decisions(&upkeep),
        relay_audit(&upkeep.core),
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
                let mut entry = audit::own_entry(Event::Server, verdict.reason.to_string());
                entry.server = server.name().into();
                entry.details.external = Some(server.spec.trust == Trust::Untrusted);
                let _ = upkeep.core.store.events().send(entry.into());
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
            for (table, days) in SERVER_RECORDS_KEPT {
                let limit = Timestamp::now() - SignedDuration::from_hours(24 * days);
                upkeep.core.store.prune_undeclared(table, is_declared, limit).await?;
            }
            upkeep.core.store.prune_activity(Timestamp::now() - ACTIVITY_KEPT).await?;
            upkeep.core.store.prune_feed(Timestamp::now() - FEED_KEPT).await?;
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

async fn sweep_decisions(upkeep: &Upkeep) {
    loop {
        sleep(PRUNE_INTERVAL).await;
        upkeep.calls.cache.sweep();
    }
}

async fn follow_replicas(upkeep: &Upkeep) {
    if upkeep.core.replicas.is_shared {
        upkeep.core.replicas.follow(|known| poll(upkeep, known)).await;
    }
}

/// Puts in force what other replicas have changed. Every call depends on this, so it does nothing that can be long.
async fn poll(upkeep: &Upkeep, known: Counters) -> Result<Counters> {
    let Core { store, connections, .. } = &*upkeep.core;
    let counters = store.counters().await?;
    for (topic, &count) in &counters {
        let before = known.get(topic).copied().unwrap_or(0);
        match topic {
            _ if before == count => {}
            Topic::Revocations => store.read_revocations(before, count).await?,
            Topic::Decisions => upkeep.approvals.decided.send_replace(()),
            Topic::Tokens => upkeep.identity.tokens.reload().await?,
            Topic::Pins => connections.snapshot().links.values().for_each(|link| link.refresh()),
            Topic::Accounts => upkeep.access.credentials.reload(connections).await?,
            Topic::Resources => {
                upkeep.resources.reload().await?;
                connections.reconcile();
            }
            // Their readers follow the counters by themselves.
            Topic::Audit | Topic::Messages => {}
        }
    }
    Ok(counters)
}

/// Tells listeners of the entries that any replica has stored. With SQLite no count ever comes.
async fn relay_audit(core: &Core) {
    let mut relayed = -1;
    let mut last_id = i64::MAX;
    loop {
        let count = core.replicas.count_above(Topic::Audit, relayed).await;
        match core.store.relay_audit(&mut last_id).await {
            Ok(()) => relayed = count,
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
}
