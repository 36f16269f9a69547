//! What a gateway does between requests, in either mode.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use mcplane_mcp::Redactor;
use mcplane_plan::OwnSecrets;
use mcplane_plan::keys::Keys;
use mcplane_store::{AuditEntry, Details, Event, ServerRecords};
use mcplane_upstream::connection::Change;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};
use tokio::time::{sleep, timeout};

use crate::gateway::Gateway;

const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const MAIL_KEPT: SignedDuration = SignedDuration::from_mins(2);
/// How long an approval's link still shows how it ended.
const APPROVALS_KEPT: SignedDuration = SignedDuration::from_hours(24);
/// Well past the idle time that ends consent.
const ACTIVITY_KEPT: SignedDuration = SignedDuration::from_hours(24);
/// How many days each outlasts its server. One that comes back without its pins is believed anew, so they stay longest.
const BELONGINGS_KEPT: [(ServerRecords, i64); 3] =
    [(ServerRecords::Accounts, 7), (ServerRecords::Listings, 7), (ServerRecords::Pins, 180)];

/// Runs until it is dropped.
pub async fn run(
    gateway: Arc<Gateway>,
    keys: watch::Receiver<Keys>,
    own_secrets: OwnSecrets,
    changes: broadcast::Receiver<Change>,
) {
    tokio::join!(
        gateway.connections.run(),
        crate::replicas::follow(&gateway),
        follow_keys(&gateway, keys, own_secrets),
        report(&gateway, changes),
        gateway.watch_installed(),
        gateway.follow_rulebook(),
        gateway.follow_lapsed_accounts(),
        gateway.precedents.expire(),
        prune(&gateway)
    );
}

pub fn redact_keys(own_secrets: &OwnSecrets, keys: &Keys) {
    own_secrets.store(Redactor::new(keys.expose()).into());
}

async fn follow_keys(gateway: &Gateway, mut keys: watch::Receiver<Keys>, own_secrets: OwnSecrets) {
    while keys.changed().await.is_ok() {
        redact_keys(&own_secrets, &keys.borrow_and_update());
        while gateway.identity.tokens.reload().await.is_err() {
            sleep(Duration::from_secs(1)).await;
        }
        tracing::info!("a token was replaced");
        gateway.audit.note_change("Token".into(), "replaced").await.ok();
    }
}

/// Puts each change of status in the log and on the event stream.
async fn report(gateway: &Gateway, mut changes: broadcast::Receiver<Change>) {
    loop {
        match changes.recv().await {
            Ok(Change::Status(server, verdict)) => {
                tracing::info!("{}: {}. {}", server.name(), verdict.reason, verdict.message);
                let external = Some(server.spec.trust == mcplane_crds::server::Trust::Untrusted);
                let details = Details { reason: verdict.reason.to_string(), external, ..Default::default() };
                let (time, server) = (Timestamp::now(), server.name().into());
                gateway.audit.announce(&AuditEntry {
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

async fn prune(gateway: &Gateway) {
    let mut desired = gateway.resources.watch();
    loop {
        // With no instance, nobody has said what may go.
        let settings = desired.borrow_and_update().instance.as_ref().map(|instance| instance.spec.audit.clone());
        let pruned = async {
            if let Some(settings) = &settings {
                let before = Timestamp::now().saturating_sub(settings.retention.get()).unwrap_or_default();
                gateway.store.prune_audit(before, settings.max_entries).await?;
            }
            let declared: HashSet<_> = gateway.desired().servers.values().map(|server| server.identity()).collect();
            let is_declared = |identity: &str| declared.contains(identity);
            for (table, days) in BELONGINGS_KEPT {
                let limit = Timestamp::now() - SignedDuration::from_hours(24 * days);
                gateway.store.prune_undeclared(table, is_declared, limit).await?;
            }
            gateway.store.prune_activity(Timestamp::now() - ACTIVITY_KEPT).await?;
            gateway.store.prune_mail(Timestamp::now() - MAIL_KEPT).await?;
            gateway.store.prune_approvals(Timestamp::now() - APPROVALS_KEPT).await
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
