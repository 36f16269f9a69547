use futures::future::join_all;
use mcplane_tests::{Upstream, eventually, resource};
use reqwest::Method;
use serde_json::json;

use crate::{Pair, pair};

#[tokio::test]
async fn consent_taint_and_one_call_approvals_hold_across_replicas() {
    let upstream = Upstream::start().await;
    let Pair { one, two, postgres: _running } = pair(&[upstream.server("s")]).await;
    let agents = [&one, &two].map(|replica| replica.agent.in_conversation("chat"));
    let race = |tool| join_all(agents.iter().cycle().take(20).map(move |agent| agent.call("s", tool, json!({}))));

    let mut asked: Vec<_> = race("read").await.into_iter().map(|reply| reply.asks("external_tools")).collect();
    asked.dedup();
    assert_eq!((asked.len(), upstream.calls().len()), (1, 0));
    let wait = format!("/v1/approvals/{}?wait=100", asked[0]);
    let (waited, ()) = tokio::join!(one.agent.get(&wait), two.admin.allow(&asked[0]));
    assert_eq!(waited.ok()["state"], "allowed");

    agents[0].call("s", "read", json!({})).await.ok();
    one.admin.allow(&agents[1].call("s", "write", json!({})).await.asks("write_review")).await;
    assert_eq!(race("write").await.iter().filter(|reply| reply.status == 200).count(), 1);
    assert_eq!(upstream.calls().iter().filter(|call| call["name"] == "write").count(), 1);

    // A replica that remembers having recorded the taint must record it again once it is cleared.
    two.admin.delete("/v1/conversations/chat/taint").await.ok();
    agents[0].call("s", "read", json!({})).await.ok();
    assert_eq!(two.admin.get("/v1/conversations/chat").await.ok()["tainted"], true);

    two.admin.delete("/v1/conversations/chat").await.ok();
    eventually(async || {
        Some(agents[0].call("s", "read", json!({})).await).filter(|reply| reply.status != 200).ok_or("allowed")
    })
    .await
    .asks("external_tools");
    assert_eq!(one.admin.get("/v1/conversations").await.ok()["items"][0]["id"], "chat");
}

#[tokio::test]
async fn tokens_resources_claims_and_events_reach_the_other_replica() {
    let upstream = Upstream::start().await;
    let Pair { one, two, postgres: _running } = pair(&[]).await;
    let mut events = two.admin.request(Method::GET, "/v1/events").send().await.unwrap();
    one.admin.apply(&[upstream.server("first")]).await.ok();
    two.admin.apply(&[upstream.server("second")]).await.ok();
    for (replica, server) in [(&two, "first"), (&one, "second")] {
        replica.admin.ready(server).await;
    }
    let mut heard = String::new();
    while !heard.contains("McpServer/first") {
        heard += &String::from_utf8_lossy(&events.chunk().await.unwrap().unwrap());
    }

    one.admin.post("/v1/instance/claim", json!({"ownerSubject": "ops"})).await.ok();
    let issued = one.admin.post("/v1/tokens", json!({"subject": "ann"})).await.ok();
    let ann = two.admin.with_token(issued["token"].as_str().unwrap());
    assert_eq!(ann.get("/v1/instance").await.ok()["claimed"], true);
    one.admin.delete(&format!("/v1/tokens/{}", issued["id"].as_str().unwrap())).await.ok();
    eventually(async || (ann.get("/v1/instance").await.status == 401).then_some(()).ok_or("the token still works"))
        .await;
}

#[tokio::test]
async fn far_more_users_than_connections_start_conversations_at_once() {
    let upstream = Upstream::start().await;
    let users = Vec::from_iter((0..200).map(|number| format!("user-{number}")));
    let grants = Vec::from_iter(users.chunks(50).map(|some| json!({"subjects": some, "servers": ["s"]})));
    let Pair { one, two: _two, postgres: _running } = pair(&[
        upstream.server("s"),
        resource("McpInstance", "default", json!({"ownerSubject": "owner"})),
        resource("McpPolicy", "grants", json!({"standingGrants": grants})),
    ])
    .await;
    let mut agents = Vec::new();
    for subject in &users {
        let issued = one.admin.post("/v1/tokens", json!({"subject": subject, "role": "writer", "kind": "agent"})).await;
        let agent = one.agent.with_token(issued.ok()["token"].as_str().unwrap());
        agents.extend(["a", "b"].map(|id| agent.in_conversation(id)));
    }
    for reply in join_all(agents.iter().map(|agent| agent.call("s", "read", json!({})))).await {
        reply.ok();
    }
}
