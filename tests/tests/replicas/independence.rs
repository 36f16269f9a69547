//! What one user or one conversation does with the database does not hold up another.

use futures::future::join_all;
use mcplane_tests::{Api, Postgres, Setup, Upstream, eventually, manifest, resource, standing_grant};
use serde_json::json;
use tokio::task::JoinSet;

use crate::proxy::Proxy;
use crate::scene::*;
use crate::{Pair, pair};

const CONVERSATIONS: usize = 32;

#[tokio::test]
async fn a_revocation_ends_the_cached_decisions_of_its_own_subject_and_of_no_other() {
    let web = Upstream::start().await;
    let Pair { one, two, postgres } = pair(&[web.server("web"), claimed()]).await;
    let with_cached_consent = async |subject: &str| {
        let token = one.admin.issue(json!({"subject": subject, "role": "writer"})).await.token;
        let agents = [&one, &two].map(|replica| replica.agent.with_token(&token).in_conversation("chat"));
        one.admin.allow(&read(&agents[0], "web").await.asks(CONSENT)).await;
        for agent in agents.iter().cycle().take(4) {
            read(agent, "web").await.ok();
        }
        agents
    };
    let ann = with_cached_consent("ann").await;
    let bob = with_cached_consent("bob").await;

    ann[0].delete("/v1/conversations/chat").await.ok();
    read(&ann[0], "web").await.asks(CONSENT);
    let refusal = eventually(async || {
        let reply = read(&ann[1], "web").await;
        if reply.status == 200 { Err("still allowed") } else { Ok(reply) }
    });
    refusal.await.asks(CONSENT);

    // No decision can be made now, so only a cached one lets a call through.
    let _lock = postgres.lock("LOCK TABLE grants").await;
    for reply in join_all(bob.iter().map(|agent| read(agent, "web"))).await {
        reply.ok();
    }
}

/// Makes each search of the trail by subject wait for the advisory lock 5, as if it had millions of rows to read.
const SLOW_SEARCHES: &str = "\
    CREATE FUNCTION wait_for_test() RETURNS boolean LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN \
        IF current_query() LIKE '%subject%' THEN PERFORM pg_advisory_xact_lock_shared(5); END IF; \
        RETURN true; \
    END $$; \
    ALTER TABLE audit RENAME TO audit_rows; \
    CREATE VIEW audit AS SELECT * FROM audit_rows WHERE (SELECT wait_for_test())";

#[tokio::test]
async fn a_guests_slow_searches_of_the_trail_hold_up_no_call() {
    let web = Upstream::start().await;
    let scene = Scene::start(Database::Postgres, &[web.server("web"), standing_grant(&["web"]), claimed()]).await;
    let postgres = scene.postgres.as_ref().unwrap();
    let guest = scene.instance.admin.issue(json!({"subject": "visitor", "role": "guest"})).await;
    let agent = scene.instance.agent.in_conversation("cached");
    read(&agent, "web").await.ok();

    postgres.execute(SLOW_SEARCHES);
    let mut lock = postgres.lock("SELECT pg_advisory_xact_lock(5)").await;
    let mut searches = JoinSet::new();
    for guest in std::iter::repeat_n(guest, 30) {
        searches.spawn(async move { guest.get("/v1/audit").await.status });
    }
    // A gateway trusts its last poll for under a second.
    let stuck = "SELECT COUNT(*) FROM pg_stat_activity \
        WHERE wait_event = 'advisory' AND query_start < now() - interval '2 seconds'";
    eventually(async || if postgres.number(stuck) > 0 { Ok(()) } else { Err("no search is stuck") }).await;

    read(&agent, "web").await.ok();
    open_conversations(&agent, "web", "read", "new", 4).await;
    write(&agent, "web").await.asks(REVIEW);
    assert!(postgres.number(stuck) > 0);
    lock.wait().await.unwrap();
    assert!(searches.join_all().await.contains(&200));
}

#[tokio::test]
async fn first_reads_do_not_wait_for_their_subjects_lock() {
    let web = Upstream::start().await;
    let scene = Scene::start(Database::Postgres, &[web.server("web"), standing_grant(&["web"])]).await;
    let agent = &scene.instance.agent;
    open_conversations(agent, "web", "read", "warm-up", 1).await;

    let mut lock = scene.lock_subject().await;
    open_conversations(agent, "web", "read", "new", CONVERSATIONS).await;
    lock.wait().await.unwrap();
    for number in 0..CONVERSATIONS {
        assert_eq!(agent.get(&format!("/v1/conversations/new-{number}")).await.ok()["tainted"], true);
    }
}

#[tokio::test]
async fn untainted_writes_to_a_trusted_server_do_not_wait_for_their_subjects_lock() {
    let notes = Upstream::start().await;
    let scene = Scene::start(Database::Postgres, &[trusted(&notes, "notes"), standing_grant(&["notes"])]).await;
    let agent = &scene.instance.agent;
    open_conversations(agent, "notes", "write", "warm-up", 1).await;

    let _lock = scene.lock_subject().await;
    open_conversations(agent, "notes", "write", "new", CONVERSATIONS).await;
    assert_eq!(notes.calls().len(), 1 + CONVERSATIONS);
}

/// Waits until so many calls are under way, or have yet to reach the audit trail.
async fn await_backlog(admin: &Api, count: usize) {
    eventually(async || {
        let metrics = admin.get("/metrics").await.text;
        let line = metrics.lines().find(|line| line.starts_with("mcplane_audit_backlog")).unwrap();
        if line.ends_with(&format!(" {count}")) { Ok(()) } else { Err(line.to_owned()) }
    })
    .await;
}

#[tokio::test]
async fn first_calls_that_arrive_together_share_their_round_trips() {
    let web = Upstream::start().await;
    let postgres = Postgres::start().await;
    let proxy = Proxy::start(&postgres).await;
    let manifest = manifest(&[web.server("web"), standing_grant(&["web"])]);
    let arguments = vec!["--database-url".into(), proxy.url.clone()];
    let instance = Setup { manifest, arguments, ..Setup::default() }.start().await;
    open_conversations(&instance.agent, "web", "read", "warm-up", 1).await;

    let round_trips = async |prefix: &str, count: usize| {
        await_backlog(&instance.admin, 0).await;
        proxy.take_statements();
        // The lock stands in for a distant database: every call arrives before the first has its answer.
        let mut lock = postgres.lock("LOCK TABLE grants").await;
        let release = async {
            await_backlog(&instance.admin, count).await;
            lock.wait().await.unwrap();
        };
        tokio::join!(open_conversations(&instance.agent, "web", "read", prefix, count), release);
        // Polls and the audit trail are left out, as their number depends on how long the test takes.
        let is_for_decision = |sql: &&String| ["grants", "taint", "activity"].iter().any(|table| sql.contains(table));
        proxy.take_statements().iter().filter(is_for_decision).count()
    };
    let alone = round_trips("alone", 1).await;
    let together = round_trips("together", CONVERSATIONS).await;
    assert!(together < CONVERSATIONS * alone / 3, "one call took {alone}, and {CONVERSATIONS} took {together}");
}

on_both_databases!(of_many_first_writes_to_an_untrusted_server_exactly_one_goes_unreviewed);
async fn of_many_first_writes_to_an_untrusted_server_exactly_one_goes_unreviewed(database: Database) {
    let web = Upstream::start().await;
    // With this, each conversation starts untainted, whatever its credential has read.
    let grant = json!({"subjects": ["owner"], "servers": ["web"], "trustConversationIds": true});
    let policy = resource("McpPolicy", "standing", json!({"standingGrants": [grant]}));
    let scene = Scene::start(database, &[web.server("web"), policy]).await;
    let mut replicas = Vec::new();
    if scene.postgres.is_some() {
        replicas.push(scene.instance.replica().await);
    }
    let gateways = Vec::from_iter(replicas.iter().chain([&scene.instance]));
    for gateway in &gateways {
        gateway.admin.ready("web").await;
    }

    for round in 1..=5 {
        let agents = gateways.iter().map(|gateway| gateway.agent.in_conversation(&format!("chat-{round}")));
        let replies = join_all(agents.cycle().take(16).map(async |agent| write(&agent, "web").await)).await;
        let (sent, held): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status == 200);
        assert_eq!((sent.len(), web.calls().len()), (1, round));
        for reply in held {
            reply.asks(REVIEW);
        }
    }
}
