//! Nothing that a person permits takes effect unless the audit trail has it.

use mcplane_tests::{Api, Reply, Upstream, resource, sqlite, standing_grant};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::puppet::{self, Puppet, question, script};
use crate::scene::*;

fn break_audit(scene: &Scene) {
    match &scene.postgres {
        Some(postgres) => postgres.execute(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no room''; END'; \
            CREATE TRIGGER broken BEFORE INSERT ON audit FOR EACH ROW EXECUTE FUNCTION fail()",
        ),
        None => sqlite::execute(
            &scene.instance,
            "CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'no room'); END",
        ),
    }
}

fn repair_audit(scene: &Scene) {
    match &scene.postgres {
        Some(postgres) => postgres.execute("DROP TRIGGER broken ON audit"),
        None => sqlite::execute(&scene.instance, "DROP TRIGGER broken"),
    }
}

/// The entries that have this reason.
async fn entries(scene: &Scene, reason: &str) -> Vec<Value> {
    let trail = scene.instance.admin.get("/v1/audit").await.ok();
    trail["items"].as_array().unwrap().iter().filter(|entry| entry["reason"] == reason).cloned().collect()
}

async fn assert_one_use_outlasts_a_crash(scene: &mut Scene, approval: &str) {
    scene.instance.restart(Signal::KILL).await;
    let uses = entries(scene, "used").await;
    assert_eq!(Vec::from_iter(uses.iter().map(|entry| &entry["approval"])), [approval]);
}

/// A gateway, and an agent whose conversation has read from `web`.
async fn tainted(database: Database, web: &Upstream) -> (Scene, Api) {
    let scene = Scene::start(database, &[web.server("web"), standing_grant(&["web"])]).await;
    let agent = scene.instance.agent.in_conversation("chat");
    read(&agent, "web").await.ok();
    web.forget();
    (scene, agent)
}

on_both_databases!(an_approved_write_is_sent_only_once_its_use_is_recorded);
async fn an_approved_write_is_sent_only_once_its_use_is_recorded(database: Database) {
    let web = Upstream::start().await;
    let (mut scene, agent) = tainted(database, &web).await;
    let approval = write(&agent, "web").await.asks(REVIEW);
    scene.instance.admin.allow(&approval).await;

    break_audit(&scene);
    write(&agent, "web").await.refused(503, "unavailable");
    assert!(web.calls().is_empty());

    repair_audit(&scene);
    write(&agent, "web").await.ok();
    assert_one_use_outlasts_a_crash(&mut scene, &approval).await;
    assert_eq!(web.calls().len(), 1);
}

on_both_databases!(an_applications_own_write_is_allowed_only_once_its_use_is_recorded);
async fn an_applications_own_write_is_allowed_only_once_its_use_is_recorded(database: Database) {
    let web = Upstream::start().await;
    let (mut scene, agent) = tainted(database, &web).await;
    let review = async || agent.post("/v1/reviews", json!({"tool": "send_mail"})).await;
    let approval = review().await.asks(REVIEW);
    scene.instance.admin.allow(&approval).await;

    break_audit(&scene);
    review().await.refused(503, "unavailable");

    repair_audit(&scene);
    review().await.ok();
    assert_one_use_outlasts_a_crash(&mut scene, &approval).await;
}

on_both_databases!(a_reviewed_call_to_the_setup_server_runs_only_once_its_use_is_recorded);
async fn a_reviewed_call_to_the_setup_server_runs_only_once_its_use_is_recorded(database: Database) {
    let web = Upstream::start().await;
    let rule = json!({"name": "look", "when": "tool == 'diagnose_server'", "action": "Review"});
    let policy = resource("McpPolicy", "guard", json!({"rules": [rule]}));
    let mut scene = Scene::start(database, &[web.server("web"), policy]).await;
    let agent = scene.instance.agent.in_conversation("chat");
    let params = json!({"name": "diagnose_server", "arguments": {"server": "web"}});
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let diagnose = async || agent.post("/mcp/setup", message.clone()).await.ok()["result"].take();
    let asked = diagnose().await;
    assert_eq!(asked["_meta"]["dev.mcplane/error"]["code"], "permission_request", "{asked}");
    let pending = scene.instance.admin.get("/v1/approvals").await.ok();
    let approval = pending["items"][0]["id"].as_str().unwrap();
    scene.instance.admin.allow(approval).await;

    break_audit(&scene);
    let refused = diagnose().await;
    assert_eq!(refused["_meta"]["dev.mcplane/error"]["code"], "unavailable", "{refused}");

    repair_audit(&scene);
    let done = diagnose().await;
    assert_eq!(done["isError"], false, "{done}");
    assert_one_use_outlasts_a_crash(&mut scene, approval).await;
}

on_both_databases!(an_approval_is_allowed_only_if_that_is_recorded);
async fn an_approval_is_allowed_only_if_that_is_recorded(database: Database) {
    let web = Upstream::start().await;
    let (mut scene, agent) = tainted(database, &web).await;
    let admin = scene.instance.admin.clone();
    let approval = write(&agent, "web").await.asks(REVIEW);
    let path = format!("/v1/approvals/{approval}");

    break_audit(&scene);
    admin.post(&path, json!({"decision": "allow"})).await.refused(503, "unavailable");
    assert_eq!(admin.get(&path).await.ok()["state"], "pending");

    repair_audit(&scene);
    admin.allow(&approval).await;
    scene.instance.restart(Signal::KILL).await;
    assert_eq!(entries(&scene, REVIEW).await.iter().filter(|entry| entry["event"] == "approval").count(), 1);
}

on_both_databases!(a_taint_is_cleared_only_if_that_is_recorded);
async fn a_taint_is_cleared_only_if_that_is_recorded(database: Database) {
    let web = Upstream::start().await;
    let (mut scene, _) = tainted(database, &web).await;
    let admin = scene.instance.admin.clone();

    break_audit(&scene);
    admin.delete("/v1/conversations/chat/taint").await.refused(503, "unavailable");
    assert_eq!(admin.get("/v1/conversations/chat").await.ok()["tainted"], true);

    repair_audit(&scene);
    admin.delete("/v1/conversations/chat/taint").await.ok();
    scene.instance.restart(Signal::KILL).await;
    assert_eq!(entries(&scene, "taint_cleared").await.len(), 1);
}

on_both_databases!(consent_is_revoked_even_while_that_cannot_be_recorded);
async fn consent_is_revoked_even_while_that_cannot_be_recorded(database: Database) {
    let web = Upstream::start().await;
    let scene = Scene::start(database, &[web.server("web")]).await;
    let admin = &scene.instance.admin;
    let agent = scene.instance.agent.in_conversation("chat");
    admin.allow(&read(&agent, "web").await.asks(CONSENT)).await;
    read(&agent, "web").await.ok();

    break_audit(&scene);
    admin.delete("/v1/conversations/chat").await.ok();
    assert_ne!(read(&agent, "web").await.status, 200);

    repair_audit(&scene);
    read(&agent, "web").await.asks(CONSENT);
    assert_eq!(web.calls().len(), 1);
    assert_eq!(entries(&scene, "consent_revoked").await.len(), 1);
}

#[tokio::test]
async fn a_revocation_works_when_the_queue_of_the_trail_is_full_and_is_logged_instead() {
    let web = Upstream::start().await;
    let scene = Scene::start(Database::Sqlite, &[web.server("web")]).await;
    let admin = &scene.instance.admin;
    let issued = admin.post("/v1/tokens", json!({})).await.ok();
    let agent = admin.with_token(issued["token"].as_str().unwrap()).in_conversation("chat");
    admin.allow(&read(&agent, "web").await.asks(CONSENT)).await;

    break_audit(&scene);
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "mcp__none__read"}});
    let batch = || Reply::to(agent.request(Method::POST, "/mcp").json(&vec![&call; 100]));
    while !batch().await.ok().to_string().contains("The audit trail cannot keep up") {}

    admin.delete("/v1/conversations/chat").await.ok();
    assert_eq!(admin.get("/v1/conversations/chat").await.ok()["consents"], json!([]));
    admin.delete(&format!("/v1/tokens/{}", issued["id"].as_str().unwrap())).await.ok();
    agent.get("/v1/whoami").await.refused(401, "unauthenticated");
    assert!(scene.instance.log().contains("consent_revoked"), "{}", scene.instance.log());
}

#[tokio::test]
async fn a_call_that_a_shutdown_cuts_off_has_an_entry() {
    let puppet = Puppet::start(json!({"tools": [Upstream::tool("run", true).to_string()]})).await;
    let mut scene = Scene::start(Database::Sqlite, &[puppet.server(), standing_grant(&["puppet"])]).await;
    let paused = puppet::call(&scene.instance.agent, &script(json!([{"ask": question()}]))).await;
    assert_eq!(paused["result"]["resultType"], "input_required", "{paused}");

    scene.instance.restart(Signal::TERM).await;
    let calls = entries(&scene, "standing_grant").await;
    assert_eq!(Vec::from_iter(calls.iter().map(|entry| &entry["outcome"])), ["cancelled"]);
}
