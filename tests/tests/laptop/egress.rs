//! Where a connection may go. Only our own loopback mocks are dialled; the address rules have tests of their own.

use axum::Router;
use axum::response::Redirect;
use mcplane_tests::{Instance, Upstream, secret, server, standing_grant};
use serde_json::json;

use crate::scene::*;

#[tokio::test]
async fn once_claimed_the_api_reaches_a_private_address_only_if_it_is_listed() {
    let Scene { instance, web, .. } = &Scene::with(&[standing_grant(&["web", "early", "late"])]).await;
    let (Instance { admin, agent, .. }, early, late) = (instance, Upstream::start().await, Upstream::start().await);
    admin.apply(&[early.server("early")]).await.ok();
    read(agent, "early").await.ok();

    claim(instance).await;
    read(agent, "early").await.refused(503, "server_unavailable");
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        let spec = json!({"remote": {"url": late.url.replace("127.0.0.1", host)}});
        assert_eq!(admin.post("/v1/servers/late/test", json!({"spec": spec})).await.ok()["reason"], "EgressForbidden");
        admin.apply(&[server("late", spec)]).await.ok();
        admin.reason("late", "EgressForbidden").await;
    }
    read(agent, "web").await.ok();
    assert_eq!((early.calls().len(), late.received().len(), web.calls().len()), (1, 0, 1));

    let listed = settings(json!({"ownerSubject": "owner", "privateDestinations": ["127.0.0.0/8"]}));
    admin.apply(&[listed, late.server("late")]).await.ok();
    read(agent, "late").await.ok();
    read(agent, "early").await.ok();
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_to_another_origin() {
    let (elsewhere, listener) = (Upstream::start().await, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, target) = (format!("http://{}/mcp", listener.local_addr().unwrap()), elsewhere.url.clone());
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(async move || Redirect::temporary(&target))).into_future(),
    );
    let remote = json!({"url": url, "headers": [{"name": "X-Key", "valueFrom": reference("web", "key")}]});
    let instance =
        Instance::start(&[server("web", json!({"remote": remote})), secret("web", json!({"key": "k"}))]).await;
    assert!(instance.admin.reason("web", "Unreachable").await["status"].to_string().contains("redirect"));
    assert!(elsewhere.received().is_empty());
}
