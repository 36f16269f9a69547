//! A conversation's first call takes no lock on PostgreSQL. These tests put other work between its read and its write.

use mcplane_tests::{Api, Postgres, Reply, Upstream, eventually, resource};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::scene::*;

const LOCK_OWNERS_COUNT: &str = "SELECT 1 FROM conversation_counts WHERE subject = 'owner' FOR UPDATE";

/// Starts a call, and returns once one of its statements waits for a lock.
async fn start_blocked(postgres: &Postgres, agent: Api, tool: &'static str) -> JoinHandle<Reply> {
    let call = tokio::spawn(async move { agent.call("web", tool, json!({})).await });
    let waiting =
        "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'INSERT INTO taints%'";
    eventually(async || if postgres.number(waiting) > 0 { Ok(()) } else { Err("no statement waits") }).await;
    call
}

#[tokio::test]
async fn a_first_call_that_waits_holds_up_no_other_subject() {
    let web = Upstream::start().await;
    let grant = json!({"standingGrants": [{"subjects": ["owner", "bob"], "servers": ["web"]}]});
    let resources = [web.server("web"), resource("McpPolicy", "standing", grant), claimed()];
    let scene = Scene::start(Database::Postgres, &resources).await;
    let postgres = scene.postgres.as_ref().unwrap();
    let owner = &scene.instance.agent;
    let bob = scene.instance.admin.issue(json!({"subject": "bob", "role": "writer"})).await;
    for agent in [owner, &bob] {
        read(agent, "web").await.ok();
    }

    let mut lock = postgres.lock(LOCK_OWNERS_COUNT).await;
    let blocked = start_blocked(postgres, owner.in_conversation("new"), "read").await;
    read(&bob.in_conversation("new"), "web").await.ok();
    lock.wait().await.unwrap();
    // It would have met its lock timeout, had the other call been behind it.
    blocked.await.unwrap().ok();
}

#[tokio::test]
async fn a_first_call_does_not_leave_once_its_consent_has_been_revoked() {
    let web = Upstream::start().await;
    let scene = Scene::start(Database::Postgres, &[web.server("web"), claimed()]).await;
    let postgres = scene.postgres.as_ref().unwrap();
    let [earlier, agent] = ["earlier", "chat"].map(|id| scene.instance.agent.in_conversation(id));
    for agent in [&earlier, &agent] {
        scene.instance.admin.allow(&read(agent, "web").await.asks(CONSENT)).await;
    }
    read(&earlier, "web").await.ok();

    let mut lock = postgres.lock(LOCK_OWNERS_COUNT).await;
    let blocked = start_blocked(postgres, agent.clone(), "read").await;
    agent.delete("/v1/conversations/chat").await.ok();
    lock.wait().await.unwrap();
    blocked.await.unwrap().asks(CONSENT);
    assert_eq!(web.calls().len(), 1);
}

#[tokio::test]
async fn a_first_write_under_the_lock_is_reviewed_if_another_call_taints_its_conversation_first() {
    let web = Upstream::start().await;
    let scene = Scene::start(Database::Postgres, &[web.server("web"), claimed()]).await;
    let postgres = scene.postgres.as_ref().unwrap();
    // The credential has no taint yet, so its call is decided under the subject's lock.
    let agent = scene.instance.agent.in_conversation("chat");
    scene.instance.admin.allow(&read(&agent, "web").await.asks(CONSENT)).await;

    // The other call's taint is committed once the gateway's own insert is waiting for it.
    let taint = "INSERT INTO taints VALUES ('owner', 'chat', 'web', 'read', 0)";
    let mut other_call = postgres.lock(taint).await;
    let blocked = start_blocked(postgres, agent, "write").await;
    tokio::io::AsyncWriteExt::write_all(other_call.stdin.as_mut().unwrap(), b"COMMIT;\n").await.unwrap();
    blocked.await.unwrap().asks(REVIEW);
    assert!(web.calls().is_empty());
}

#[tokio::test]
async fn forgetting_leaves_no_conversation_clean_and_allowed_that_is_tainted_meanwhile() {
    let web = Upstream::start().await;
    let scene = Scene::start(Database::Postgres, &[web.server("web"), claimed()]).await;
    let [old, new] = ["old", "new"].map(|id| scene.instance.agent.in_conversation(id));
    for agent in [&old, &new] {
        scene.instance.admin.allow(&read(agent, "web").await.asks(CONSENT)).await;
    }
    read(&old, "web").await.ok();

    scene.postgres.as_ref().unwrap().execute(
        "CREATE FUNCTION first_call() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
            INSERT INTO taints VALUES ('owner', 'new', 'web', 'read', 0) ON CONFLICT DO NOTHING; RETURN NULL; \
        END $$; \
        CREATE TRIGGER first_call AFTER DELETE ON grants FOR EACH STATEMENT EXECUTE FUNCTION first_call()",
    );
    scene.instance.admin.delete("/v1/conversations?before=2100-01-01T00:00:00Z").await.ok();
    read(&old, "web").await.asks(CONSENT);
    write(&new, "web").await.asks(REVIEW);
}
