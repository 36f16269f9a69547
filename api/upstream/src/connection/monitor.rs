//! The task behind a link: it follows a supervised connection, and keeps the server's offer current.

use std::sync::Arc;
use std::time::Duration;

use mcplane_crds::server::Reason;
use mcplane_mcp::client::{Hello, List, Notice};
use mcplane_mcp::supervisor::{State, Supervisor, delays};
use mcplane_mcp::transport::Remote;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep, sleep_until};

use super::link::Phase;
use super::{CachedListing, Link, Session};
use crate::catalog::{ListedTools, PinError, PinKey, Pins, Rule, ToolCatalog};
use mcplane_plan::Health;

/// How often tools are listed again, for servers that change without saying so.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// Gathers a burst of change notifications into one listing.
const REFRESH_GAP: Duration = Duration::from_millis(100);

pub async fn run(link: &Link) {
    // A process can be stopped and started again between two plans that this link saw as equal.
    loop {
        follow(link).await;
    }
}

/// Returns when the supervisor has stopped.
async fn follow(link: &Link) {
    let (handle, _owned) = match link.endpoint() {
        Some(endpoint) => {
            let remote = Remote { endpoint, pool: link.shared.pool.clone() };
            let supervisor = Supervisor::start(remote, link.planned.settings(), None);
            (supervisor.handle.clone(), Some(supervisor))
        }
        None => link.shared.workloads.attach(&link.planned).await,
    };
    let mut state = link.handle.lock().insert(handle).state.clone();
    let mut failures = 0;
    loop {
        let current = state.borrow_and_update().clone();
        let verdict_of = |failure| Health::of_failure(failure, link.server());
        let work = async {
            match current {
                State::Running(client) => serve(link, Arc::new(Session::new(client)), &mut failures).await,
                State::Starting(None) => link.publish(Health::starting(link.server()), Phase::Trying, None),
                // The cause stays in the status while the next attempt runs.
                State::Starting(Some(failure)) => link.publish(verdict_of(failure), Phase::Trying, None),
                State::Down(failure) => {
                    failures += 1;
                    link.publish(verdict_of(failure), Phase::Failed(failures), None);
                }
            }
            std::future::pending::<()>().await
        };
        let changed = tokio::select! {
            biased;
            () = work => continue,
            changed = state.changed() => changed,
        };
        if changed.is_err() {
            return;
        }
    }
}

async fn serve(link: &Link, session: Arc<Session>, failures: &mut u64) {
    let mut notices = session.client.notices();
    let (mut backoff, mut is_ready) = (delays(), false);
    loop {
        let pause = match survey(link, &session).await {
            Ok((offer, memory)) => {
                let (phase, hello) = (Phase::Ready(session.clone()), session.client.hello.clone());
                publish(link, Health::connected(), phase, (offer, hello), !is_ready);
                link.report_to_host().await;
                if let Some(memory) = memory {
                    memory.keep(link, &session).await;
                }
                (backoff, is_ready) = (delays(), true);
                REFRESH_INTERVAL
            }
            // The supervisor is about to say what happened.
            Err(_) if !session.client.is_open() => return,
            Err(verdict) => {
                if !is_ready {
                    *failures += 1;
                    link.publish(verdict, Phase::Failed(*failures), None);
                }
                backoff.next().unwrap_or(REFRESH_INTERVAL)
            }
        };
        let due = Instant::now() + pause;
        sleep(REFRESH_GAP).await;
        let mut is_stale = false;
        while !is_stale || !notices.is_empty() {
            let lists = tokio::select! {
                biased;
                notice = notices.recv() => match notice {
                    Ok(Notice::Changed(list)) => vec![list],
                    Ok(Notice::Updated(_)) => continue,
                    Err(RecvError::Lagged(_)) => List::ALL.to_vec(),
                    Err(RecvError::Closed) => return,
                },
                () = link.refresh.notified() => break,
                () = sleep_until(due) => break,
            };
            for list in lists {
                is_stale |= list == List::Tools || link.server().spec.idle().is_some();
                if list != List::Tools && session.client.hello.offers(list.name()) {
                    session.forget(list);
                    link.announce_list(list);
                }
            }
        }
    }
}

/// `is_fresh` says that the offer is the first over a new connection.
pub(super) fn publish(
    link: &Link,
    verdict: Health,
    phase: Phase,
    (offer, hello): (ToolCatalog, Hello),
    is_fresh: bool,
) {
    let known = link.catalog().filter(|known| !known.is_stand_in);
    let is_same = |known: &Arc<ToolCatalog>| {
        (&known.live, &known.pinned, &known.withheld) == (&offer.live, &offer.pinned, &offer.withheld)
    };
    if !is_fresh && known.as_ref().is_some_and(is_same) {
        return;
    }
    let shown = |offer: &ToolCatalog| offer.tools.iter().map(|tool| tool.shown.digest.clone()).collect::<Vec<_>>();
    let tools_changed = known.as_deref().map(shown) != Some(shown(&offer));
    link.publish(verdict, phase, Some((Arc::new(offer), hello.clone())));
    if is_fresh || known.is_none() {
        link.announce_lists(&hello);
    } else if tools_changed {
        link.announce_list(List::Tools);
    }
}

async fn survey(link: &Link, session: &Session) -> Result<(ToolCatalog, Option<CachedListing>), Health> {
    let survey = session.survey(&link.planned, &|| link.redactor()).await?;
    let memory = link.server().spec.idle().map(|_| CachedListing::of(link, &session.client.hello, &survey));
    Ok((offer(link, survey).await?, memory))
}

pub(super) async fn offer(link: &Link, survey: ListedTools) -> Result<ToolCatalog, Health> {
    let pinned = pin(link, Pins::of(&survey)).await.map_err(|error| {
        tracing::error!(server = link.server().name(), error, "cannot read or record pins");
        Health::new(Reason::StoreUnavailable, "The tool definitions could not be checked. Check the database.")
    })?;
    Ok(ToolCatalog::new(link.server(), survey, pinned))
}

async fn pin(link: &Link, live: Pins) -> Result<Pins, PinError> {
    let (server, pins) = (link.server(), &link.shared.pins);
    let rule = Rule::of(&server.spec);
    if rule == Rule::Follow {
        return Ok(live);
    }
    let key = link.subject().map_or_else(|| PinKey::of(server), |subject| PinKey::personal(server, subject));
    let recorded = pins.record_first(&key, &live).await?;
    let mut updated = rule.update(&recorded, &live);
    if link.subject().is_some() && rule == Rule::Recorded && updated != live {
        // The server's own record holds what an admin last accepted for any user.
        updated = updated.adopt(&live, &pins.record_first(&PinKey::of(server), &Pins::default()).await?);
    }
    if updated != recorded {
        pins.replace(&key, &updated).await?;
    }
    Ok(updated)
}
