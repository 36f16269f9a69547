//! Once a conversation has read untrusted content, its writes need review.

use futures::future::join_all;
use mcplane_tests::{Api, Instance, Reply, Upstream, resource, standing_grant};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::scene::*;

fn policy(grant: Value) -> Value {
    resource("McpPolicy", "standing", json!({"standingGrants": [grant]}))
}

async fn review(agent: &Api, to: &str) -> Reply {
    agent.post("/v1/reviews", json!({"tool": "send_mail", "arguments": {"to": to}})).await
}

#[tokio::test]
async fn a_write_is_free_until_untrusted_content_is_read_and_then_needs_its_exact_arguments_approved() {
    let Scene { instance, notes, web: _web } = Scene::start().await;
    let agent = instance.agent.in_conversation("one");
    consent(&instance, &agent, "notes").await;
    consent(&instance, &agent, "web").await;
    write(&agent, "notes", "same").await.ok();
    assert_eq!(agent.get("/v1/conversations/one").await.ok()["tainted"], false);

    read(&agent, "web").await.ok();
    let id = write(&agent, "notes", "same").await.asks(REVIEW);
    let card = instance.admin.get(&format!("/v1/approvals/{id}")).await.ok();
    assert_eq!((&card["arguments"], &card["taintedBy"]["server"]), (&json!({"text": "same"}), &json!("web")));
    instance.admin.allow(&id).await;
    write(&agent, "notes", "other").await.asks(REVIEW);
    write(&agent, "web", "same").await.asks(REVIEW);
    assert_eq!(notes.calls().len(), 1);
    write(&agent, "notes", "same").await.ok();
    assert_ne!(write(&agent, "notes", "same").await.asks(REVIEW), id);
    read(&agent, "notes").await.ok();
    assert_eq!(notes.calls().len(), 3);
}

#[tokio::test]
async fn an_approval_tells_apart_numbers_that_a_float_would_not() {
    let scene = Scene::start().await;
    let agent = scene.tainted("one").await;
    let send = |arguments: &str| {
        Reply::to(posting(&agent, "/v1/tools/mcp__notes__write/call").body(format!(r#"{{"arguments":{arguments}}}"#)))
    };
    scene.instance.admin.allow(&send(r#"{"a":1,"id":100000000000000000000001}"#).await.asks(REVIEW)).await;
    send(r#"{"a":1,"id":100000000000000000000002}"#).await.asks(REVIEW);
    send(r#"{"a":1,"id":2,"id":100000000000000000000001}"#).await.refused(400, "invalid_request");
    assert!(scene.notes.calls().is_empty());
    send(r#"{ "id": 100000000000000000000001, "\u0061": 1 }"#).await.ok();
}

#[tokio::test]
async fn of_many_retries_racing_for_one_approval_one_gets_through() {
    let scene = Scene::start().await;
    let agent = scene.tainted("one").await;
    scene.instance.admin.allow(&write(&agent, "notes", "pay").await.asks(REVIEW)).await;
    let replies = join_all((0..50).map(|_| write(&agent, "notes", "pay"))).await;
    assert_eq!((replies.iter().filter(|reply| reply.status == 200).count(), scene.notes.calls().len()), (1, 1));
    assert_eq!(items(&agent, "/v1/approvals").await.len(), 1);
}

#[tokio::test]
async fn of_many_first_writes_to_an_untrusted_server_one_is_untainted() {
    let Scene { instance, web, .. } = &Scene::with(&[standing_grant(&["web"])]).await;
    let replies = join_all((0..50).map(|_| write(&instance.agent, "web", "post"))).await;
    assert_eq!((replies.iter().filter(|reply| reply.status == 200).count(), web.calls().len()), (1, 1));
}

#[tokio::test]
async fn a_kill_after_the_decision_keeps_the_taint_spends_the_approval_and_replays_nothing() {
    let Scene { mut instance, web, notes } = Scene::with(&[standing_grant(&["web", "notes"])]).await;
    let hang = json!({"arguments": {"hang": true}});
    for (tool, upstream) in [("mcp__web__read", &web), ("mcp__notes__write", &notes)] {
        let call = tokio::spawn(posting(&instance.agent, &format!("/v1/tools/{tool}/call")).json(&hang).send());
        until("the call arrives", async || !upstream.calls().is_empty()).await;
        instance.restart(Signal::KILL).await;
        assert!(call.await.unwrap().is_err());
        instance
            .admin
            .allow(&instance.agent.post("/v1/tools/mcp__notes__write/call", hang.clone()).await.asks(REVIEW))
            .await;
    }
    assert_eq!((web.calls().len(), notes.calls().len()), (1, 1));
}

#[tokio::test]
async fn a_review_can_cover_a_tool_in_one_conversation_or_always() {
    let scene = Scene::start().await;
    let (admin, one, two) = (&scene.instance.admin, scene.tainted("one").await, scene.tainted("two").await);
    let sibling = write(&one, "notes", "a").await.asks(REVIEW);
    let elsewhere = write(&two, "notes", "a").await.asks(REVIEW);
    decide(admin, &write(&one, "notes", "b").await.asks(REVIEW), "conversation").await.ok();
    decide(admin, &sibling, "deny").await.refused(409, "conflict");
    write(&one, "notes", "c").await.ok();
    write(&one, "web", "c").await.asks(REVIEW);
    assert_eq!(write(&two, "notes", "a").await.asks(REVIEW), elsewhere);

    decide(admin, &elsewhere, "always").await.ok();
    let three = scene.tainted("three").await;
    write(&three, "notes", "d").await.ok();
    admin.delete(&format!("/v1/grants/{}", column(admin, "/v1/grants", "id").await[0])).await.ok();
    decide(admin, &write(&three, "notes", "d").await.asks(REVIEW), "deny").await.ok();
    write(&three, "notes", "d").await.refused(403, "permission_denied");
    assert_eq!(scene.notes.calls().len(), 2);
}

#[tokio::test]
async fn only_a_person_clears_taint_and_a_new_id_sheds_consent_with_it() {
    let scene = Scene::start().await;
    let (agent, fresh) = (scene.tainted("one").await, scene.instance.agent.in_conversation("two"));
    scene.instance.admin.allow(&write(&fresh, "notes", "a").await.asks(CONSENT)).await;
    write(&fresh, "notes", "a").await.ok();

    agent.delete("/v1/conversations/one/taint").await.refused(403, "forbidden");
    write(&agent, "notes", "a").await.asks(REVIEW);
    scene.instance.admin.delete("/v1/conversations/one/taint").await.ok();
    write(&agent, "notes", "a").await.ok();
    read(&agent, "web").await.ok();
    write(&agent, "notes", "a").await.asks(REVIEW);
    assert_eq!(scene.notes.calls().len(), 2);
}

#[tokio::test]
async fn clearing_an_unknown_conversation_clears_no_token() {
    let Scene { instance, .. } = &Scene::with(&[standing_grant(&["web"])]).await;
    read(&instance.agent.in_conversation("one"), "web").await.ok();
    instance.admin.delete("/v1/conversations/mistyped/taint").await.refused(404, "not_found");
    write(&instance.agent.in_conversation("two"), "web", "a").await.asks(REVIEW);
}

#[tokio::test]
async fn what_is_read_under_a_standing_grant_follows_the_credential_to_every_write() {
    let Scene { instance, notes, .. } = &Scene::with(&[standing_grant(&["web"])]).await;
    let [one, two] = ["one", "two"].map(|id| instance.agent.in_conversation(id));
    consent(instance, &two, "notes").await;
    read(&one, "web").await.ok();
    write(&two, "web", "a").await.asks(REVIEW);
    write(&two, "notes", "a").await.asks(REVIEW);
    review(&two, "a").await.asks(REVIEW);
    assert!(notes.calls().is_empty());

    write(&instance.admin.issue(json!({})).await.in_conversation("two"), "notes", "a").await.ok();
    let credential = one.get("/v1/whoami").await.ok()["id"].take();
    instance.admin.delete(&format!("/v1/conversations/credential:{}/taint", credential.as_str().unwrap())).await.ok();
    write(&two, "notes", "a").await.ok();
}

#[tokio::test]
async fn a_policy_can_trust_conversation_ids_and_exempt_writes() {
    let mut grant = json!({"subjects": ["owner"], "servers": ["web", "notes"], "trustConversationIds": true});
    let Scene { instance: Instance { admin, agent, .. }, notes, .. } = &Scene::start().await;
    admin.apply(&[policy(grant.clone())]).await.ok();
    let [one, two] = ["one", "two"].map(|id| agent.in_conversation(id));
    read(&one, "web").await.ok();
    write(&one, "notes", "a").await.asks(REVIEW);
    write(&two, "notes", "a").await.ok();

    grant["writes"] = json!(["write"]);
    admin.apply(&[policy(grant)]).await.ok();
    write(&one, "notes", "a").await.ok();
    admin.apply(&[standing_grant(&["web", "notes"])]).await.ok();
    write(&one, "notes", "a").await.asks(REVIEW);
    write(&two, "notes", "a").await.asks(REVIEW);
    assert_eq!(notes.calls().len(), 2);
}

#[tokio::test]
async fn a_tool_is_a_write_unless_its_definition_or_the_spec_says_otherwise() {
    let upstream = Upstream::start().await;
    let silent = json!({"name": "silent", "inputSchema": {"type": "object"}});
    upstream.set_tools(json!([Upstream::tool("read", true), Upstream::tool("write", false), silent]));
    let overrides = json!([{"name": "read", "readOnly": false}, {"name": "write", "readOnly": true}]);
    let server = with(upstream.server("web"), "toolOverrides", overrides);
    let Instance { agent, .. } = &Instance::start(&[server, standing_grant(&["web"])]).await;
    write(agent, "web", "taints").await.ok();
    write(agent, "web", "exempt").await.ok();
    read(agent, "web").await.asks(REVIEW);
    agent.call("web", "silent", json!({})).await.asks(REVIEW);
    assert_eq!(upstream.calls().len(), 2);
}

#[tokio::test]
async fn an_application_puts_its_own_writes_through_the_same_queue() {
    let scene = Scene::start().await;
    assert_eq!(review(&scene.instance.agent.in_conversation("one"), "a").await.ok()["allowed"], true);
    let agent = scene.tainted("one").await;
    let id = review(&agent, "a").await.asks(REVIEW);
    assert_eq!(column(&scene.instance.admin, "/v1/approvals", "tool").await, ["send_mail"]);
    scene.instance.admin.allow(&id).await;
    decide(&scene.instance.admin, &review(&agent, "b").await.asks(REVIEW), "deny").await.ok();
    review(&agent, "b").await.refused(403, "permission_denied");
    review(&agent, "a").await.ok();
    review(&agent, "a").await.asks(REVIEW);
    review(&agent.in_conversation("two"), "a").await.ok();
}

#[tokio::test]
async fn a_call_whose_taint_cannot_be_stored_is_refused() {
    let Scene { instance, web, .. } = &Scene::with(&[standing_grant(&["web"])]).await;
    execute(
        instance,
        "CREATE TRIGGER broken BEFORE INSERT ON taints BEGIN SELECT RAISE(FAIL, 'the disk is full'); END",
    );
    read(&instance.agent, "web").await.refused(503, "unavailable");
    assert!(web.calls().is_empty() && instance.log().contains("the disk is full"));
    execute(instance, "DROP TRIGGER broken");
    read(&instance.agent, "web").await.ok();
    write(&instance.agent, "web", "a").await.asks(REVIEW);
}
