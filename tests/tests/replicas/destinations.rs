//! Destinations, sensitive data and denials, on either database and across replicas.

use mcplane_tests::{Api, Reply, Upstream, resource, server, standing_grant};
use serde_json::{Value, json};

use crate::scene::{Database, REVIEW, Scene, claimed, on_both_databases, read};
use crate::{Pair, pair};

async fn mail() -> (Upstream, Value) {
    let upstream = Upstream::start().await;
    let tools = [("read", true), ("write", false), ("post", false), ("passport", true)];
    upstream.set_tools(tools.map(|(name, read_only)| Upstream::tool(name, read_only)).into());
    let overrides = json!([
        {"name": "write", "destinations": ["to", "cc"]},
        {"name": "post", "destinations": ["url"]},
        {"name": "passport", "sensitive": true},
    ]);
    let spec = server("mail", json!({"remote": {"url": upstream.url}, "toolOverrides": overrides}));
    (upstream, spec)
}

async fn send(agent: &Api, arguments: Value) -> Reply {
    agent.call("mail", "write", arguments).await
}

async fn fetch(agent: &Api, url: &str) -> Reply {
    agent.call("mail", "read", json!({"url": url})).await
}

async fn answer(person: &Api, asked: Reply, scope: &str) -> Reply {
    let body = if scope == "deny" { json!({"decision": "deny"}) } else { json!({"decision": "allow", "scope": scope}) };
    person.post(&format!("/v1/approvals/{}", asked.asks(REVIEW)), body).await
}

async fn a_destination_is_asked_about_once_until_it_is_revoked(database: Database) {
    let (upstream, spec) = mail().await;
    let grant = json!({"standingGrants": [{"subjects": ["owner", "bob"], "servers": ["mail"]}]});
    let scene = Scene::start(database, &[spec, claimed(), resource("McpPolicy", "p", grant)]).await;
    let (admin, agent) = (&scene.instance.admin, &scene.instance.agent.in_conversation("one"));
    fetch(agent, "https://first.test").await.ok();

    let parallel = send(agent, json!({"to": "ann@a.test", "body": "other"})).await.asks(REVIEW);
    let card =
        answer(admin, send(agent, json!({"to": ["Ann@a.test"], "cc": "bob@a.test"})).await, "destinations").await.ok();
    assert_eq!(card["destinations"], json!(["ann@a.test", "bob@a.test"]));
    assert_eq!(card["scopes"], json!(["call", "destinations", "conversation", "always"]));
    assert_eq!(admin.get(&format!("/v1/approvals/{parallel}")).await.ok()["state"], "allowed");
    let later = &agent.in_conversation("two");
    send(later, json!({"to": "ANN@a.test", "body": "anything"})).await.ok();
    let sent = upstream.calls().len();

    send(later, json!({"to": "ann@a.test", "cc": ["eve@b.test"]})).await.asks(REVIEW);
    send(later, json!({"to": "ann@a.test", "body": "see www.b.test"})).await.asks(REVIEW);
    let no_destination = send(later, json!({"to": [], "body": "x"})).await;
    answer(admin, no_destination, "destinations").await.refused(400, "invalid_request");
    let bob = admin.issue(json!({"subject": "bob"})).await;
    read(&bob, "mail").await.ok();
    send(&bob, json!({"to": "ann@a.test"})).await.asks(REVIEW);
    assert_eq!(upstream.calls().len(), sent + 1);

    // Allowing a write allows reads there, and not the reverse.
    answer(admin, fetch(agent, "docs.test/a").await, "destinations").await.ok();
    fetch(later, "https://DOCS.test/b").await.ok();
    fetch(later, "https://docs.test:8443/b").await.asks(REVIEW);
    agent.call("mail", "post", json!({"url": "docs.test"})).await.asks(REVIEW);
    answer(admin, agent.call("mail", "post", json!({"url": "wiki.test"})).await, "destinations").await.ok();
    fetch(later, "wiki.test").await.ok();

    let grants = admin.get("/v1/grants").await.ok()["items"].take();
    let anns = grants.as_array().unwrap().iter().find(|grant| grant["destination"] == "ann@a.test").unwrap();
    assert_eq!((&anns["access"], grants.as_array().unwrap().len()), (&json!("write"), 4));
    admin.delete(&format!("/v1/grants/{}", anns["id"].as_str().unwrap())).await.ok();
    send(later, json!({"to": "ann@a.test"})).await.asks(REVIEW);
    send(later, json!({"to": "bob@a.test"})).await.ok();
    let trail = admin.get("/v1/audit?event=call&limit=1").await.ok();
    assert_eq!(trail["items"][0]["destinations"], json!(["bob@a.test"]));
}
on_both_databases!(a_destination_is_asked_about_once_until_it_is_revoked);

async fn sensitive_data_passes_under_no_grant_until_the_taint_is_cleared(database: Database) {
    let (upstream, spec) = mail().await;
    let search = Upstream::start().await;
    let grant = json!({"subjects": ["owner"], "servers": ["mail", "search"], "writes": ["write"], "destinations": ["*.docs.test"]});
    let policy = resource("McpPolicy", "p", json!({"standingGrants": [grant]}));
    let scene = Scene::start(database, &[spec, search.server("search"), policy]).await;
    let admin = &scene.instance.admin;
    let [one, two] = ["one", "two"].map(|id| scene.instance.agent.in_conversation(id));
    for agent in [&one, &two] {
        read(agent, "search").await.ok();
        fetch(agent, "a.docs.test").await.ok();
        send(agent, json!({"to": "anyone"})).await.ok();
    }

    one.call("mail", "passport", json!({})).await.ok();
    for agent in [&one, &two] {
        read(agent, "mail").await.ok();
        read(agent, "search").await.asks(REVIEW);
        fetch(agent, "a.docs.test").await.asks(REVIEW);
        let card = answer(admin, send(agent, json!({"to": "anyone"})).await, "always").await.ok();
        assert_eq!((&card["scope"], &card["sensitiveBy"]["tool"]), (&json!("call"), &json!("passport")));
    }
    assert_eq!((search.calls().len(), upstream.calls().len()), (2, 7));
    assert_eq!(admin.get("/v1/conversations/two").await.ok()["sensitive"], true);

    admin.delete("/v1/conversations/one/taint").await.ok();
    assert_eq!(admin.get("/v1/conversations/one").await.ok()["sensitive"], false);
    read(&one, "search").await.ok();
    fetch(&one, "a.docs.test").await.ok();
}
on_both_databases!(sensitive_data_passes_under_no_grant_until_the_taint_is_cleared);

async fn a_denial_holds_when_the_tool_is_granted_for_another_call(database: Database) {
    let (upstream, spec) = mail().await;
    let scene = Scene::start(database, &[spec, standing_grant(&["mail"])]).await;
    let (admin, agent) = (&scene.instance.admin, &scene.instance.agent.in_conversation("one"));
    read(agent, "mail").await.ok();
    let leak = || json!({"to": "eve@b.test", "body": "secret"});
    answer(admin, send(agent, leak()).await, "deny").await.ok();
    answer(admin, send(agent, json!({"to": "ann@a.test"})).await, "always").await.ok();
    send(agent, json!({"to": "bob@a.test"})).await.ok();

    send(agent, leak()).await.refused(403, "permission_denied");
    send(agent, json!({"to": "Eve@b.test", "body": "reworded"})).await.asks(REVIEW);
    send(&agent.in_conversation("two"), leak()).await.asks(REVIEW);
    agent.delete("/v1/conversations/one").await.ok();
    admin.delete("/v1/conversations/one/taint").await.ok();
    send(agent, leak()).await.refused(403, "permission_denied");
    assert_eq!(upstream.calls().len(), 2);

    admin.delete("/v1/conversations/one").await.ok();
    send(agent, leak()).await.ok();
}
on_both_databases!(a_denial_holds_when_the_tool_is_granted_for_another_call);

async fn the_taint_that_is_shown_is_the_taint_that_holds(database: Database) {
    let (_upstream, spec) = mail().await;
    let notes = Upstream::start().await;
    let scene = Scene::start(database, &[spec, crate::scene::trusted(&notes, "notes"), claimed()]).await;
    let admin = &scene.instance.admin;
    let ann = admin.issue(json!({"subject": "ann", "kind": "person"})).await;
    let agent = admin.issue(json!({"subject": "ann"})).await;
    let other = admin.issue(json!({"subject": "ann"})).await.in_conversation("others");
    let [one, two] = ["one", "two"].map(|id| agent.in_conversation(id));
    for name in ["mail", "notes"] {
        let id = read(&one, name).await.asks("external_tools");
        ann.post(&format!("/v1/approvals/{id}"), json!({"decision": "allow", "scope": "always"})).await.ok();
    }
    let check = async |caller: &Api, id: &str, expected: bool| {
        for viewer in [&ann, caller] {
            let shown = viewer.get(&format!("/v1/conversations/{id}")).await.ok();
            assert_eq!(
                (&shown["tainted"], shown["taintedBy"]["server"] == "mail"),
                (&json!(expected), expected),
                "{id}"
            );
        }
        assert_eq!(caller.call("notes", "write", json!({})).await.status != 200, expected, "{id}");
    };
    check(&two, "two", false).await;
    read(&one, "mail").await.ok();
    read(&other, "mail").await.ok();
    check(&one, "one", true).await;
    check(&two, "two", true).await;
    let credential = agent.get("/v1/whoami").await.ok()["id"].take();
    assert_eq!(ann.get("/v1/conversations/two").await.ok()["taintedBy"]["credential"], credential);
    check(&agent, &format!("credential:{}", credential.as_str().unwrap()), true).await;

    ann.delete("/v1/conversations/one/taint").await.ok();
    check(&one, "one", false).await;
    check(&two, "two", false).await;
    check(&other.in_conversation("fresh"), "fresh", true).await;
}
on_both_databases!(the_taint_that_is_shown_is_the_taint_that_holds);

#[tokio::test]
async fn a_sensitive_read_at_one_replica_holds_the_next_call_at_another() {
    let (upstream, spec) = mail().await;
    let Pair { one, two, postgres: _running } = pair(&[spec, standing_grant(&["mail"])]).await;
    read(&one.agent, "mail").await.ok();
    answer(&one.admin, fetch(&one.agent, "docs.test").await, "destinations").await.ok();
    for _ in 0..3 {
        fetch(&two.agent, "docs.test").await.ok();
    }
    one.agent.call("mail", "read", json!({"path": "app/.env"})).await.ok();
    fetch(&two.agent, "docs.test/?password").await.asks(REVIEW);
    assert_eq!(upstream.calls().len(), 5);
}
