//! Tokens that expire, are refused or are revoked.

use futures::future::join_all;
use mcplane_tests::{Postgres, eventually};

use super::*;

#[tokio::test]
async fn two_gateways_refresh_a_refused_token_once_and_both_follow_a_logout() {
    let postgres = Postgres::start().await;
    let setup = Setup::on(&postgres);
    let scene = Scene::start_with(setup, 3600, |_| json!({"oauth": {}})).await;
    let other = scene.instance.replica().await;
    let agents = [scene.ann.agent.clone(), other.agent.with_token(&scene.ann.agent.token)];
    whoami(&agents[1]).await.refused(403, "login_required");
    // Begun at one gateway, and finished at the other.
    let way_back = at_provider(set_out(&Visitor::signed_in(&scene.ann.person).await).await, "ann").await;
    let there = Visitor::signed_in(&other.agent.with_token(&scene.ann.person.token)).await;
    assert_eq!(there.get(&way_back).await.status, 204);
    join_all(agents.iter().map(|agent| assert_is(agent, "ann"))).await;

    scene.notes.post("/test/refuse", json!({})).await.ok();
    join_all(agents.iter().cycle().take(40).map(|agent| assert_is(agent, "ann"))).await;
    assert_eq!(scene.issued("refresh_token").await, 1);
    let leak = agents[1].call("notes", "tokens", json!({})).await.ok()["text"].to_string();
    assert!(leak.contains("[REDACTED] [REDACTED]") && !leak.contains("eyJ"), "{leak}");

    scene.ann.person.delete("/v1/accounts/notes").await.ok();
    whoami(&agents[0]).await.refused(403, "login_required");
    eventually(async || Some(whoami(&agents[1]).await).filter(|reply| reply.status == 403).ok_or("still in")).await;
}

#[tokio::test]
async fn a_token_is_refreshed_before_it_expires_until_the_provider_ends_the_login() {
    let scene = Scene::start_with(Setup::default(), 4, |_| json!({"oauth": {}})).await;
    log_in(&scene.ann.person, "ann").await;
    eventually(async || {
        assert_is(&scene.ann.agent, "ann").await;
        Some(scene.issued("refresh_token").await).filter(|count| *count >= 2).ok_or("not refreshed twice")
    })
    .await;

    scene.provider.post("/test/revoke", json!({})).await.ok();
    let refusal =
        eventually(async || Some(whoami(&scene.ann.agent).await).filter(|reply| reply.status != 200).ok_or("in"));
    assert!(refusal.await.refused(403, "login_required")["login"]["url"].is_string());
    eventually(async || Some(tools(&scene.ann.agent).await).filter(|tools| *tools == ["log_in"]).ok_or("listed")).await;
    log_in(&scene.ann.person, "ann").await;
    assert_is(&scene.ann.agent, "ann").await;
}

#[tokio::test]
async fn a_slow_provider_holds_up_a_new_connection_only_for_as_long_as_it_takes() {
    let scene = Scene::start(|_| json!({"oauth": {}})).await;
    log_in(&scene.ann.person, "ann").await;
    // Longer than the handshake waits for an answer to its probe.
    scene.provider.post("/test/distort", json!({"delay": 2500})).await.ok();
    scene.notes.post("/test/refuse", json!({})).await.ok();
    scene.instance.admin.post("/v1/servers/notes/connect", json!({})).await.ok();
    assert_is(&scene.ann.agent, "ann").await;
    assert_eq!(scene.issued("refresh_token").await, 1);
}

#[tokio::test]
async fn a_provider_s_odd_answers_are_taken_or_named_and_a_dead_login_leads_to_the_link() {
    let scene = Scene::start(|_| json!({"oauth": {}})).await;
    let (ann, distort) = (&scene.ann, async |how| scene.provider.post("/test/distort", how).await.ok());
    for life in [json!("3600"), json!(3599.5), json!(99_999_999_999_999_u64), json!(null)] {
        distort(json!({"merge": {"expires_in": life, "token_type": null}})).await;
        log_in(&ann.person, "ann").await;
        assert_is(&ann.agent, "ann").await;
    }

    distort(json!({"answer": {"error": "incorrect_client_credentials"}})).await;
    let visitor = Visitor::signed_in(&ann.person).await;
    let page = visitor.get(&at_provider(set_out(&visitor).await, "ann").await).await.text;
    assert!(page.contains("incorrect_client_credentials") && page.contains("Log in again"), "{page}");
    assert!(scene.instance.log().contains("incorrect_client_credentials"));

    scene.notes.post("/test/refuse", json!({})).await.ok();
    let refusal = whoami(&ann.agent).await.refused(403, "login_required");
    assert!(refusal["detail"].to_string().contains("no longer accepted"), "{refusal}");
    distort(json!({"answer": {"error": "bad_refresh_token"}})).await;
    eventually(async || {
        whoami(&ann.agent).await.refused(403, "login_required");
        Some(ann.person.get("/v1/audit").await.text).filter(|trail| trail.contains("account_lapsed")).ok_or("kept")
    })
    .await;
}
