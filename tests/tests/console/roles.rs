//! Settings, and what each role gets of the console.

use mcplane_tests::shell::stdio_after;
use mcplane_tests::{Instance, Receiver, Upstream, eventually, resource, server, sqlite};
use serde_json::json;

use crate::browser::{Browser, MARKUP};
use crate::sessions::Visitor;

#[tokio::test]
async fn an_admin_switches_claims_and_lets_a_guest_in() {
    let mut browser = Browser::start();
    let instance = Instance::start(&[stdio_after("local", "")]).await;
    browser.sign_in(&instance.admin, "/settings").await;
    browser.click("Switch off").await;
    instance.agent.call("local", "about", json!({})).await.refused(403, "disabled");
    browser.click("Switch on").await;
    instance.admin.ready("local").await;

    browser.fill("Name", "internal").await;
    browser.fill("URL", "http://127.0.0.1:9").await;
    browser.click("Add a registry").await;
    browser.fill("Key of internal", "the-registry-key").await;
    browser.press("Enter").await;
    browser.see("Clear key").await;
    assert_eq!(instance.admin.get("/v1/registries").await.ok()["items"][2]["key"], "setting");
    assert!(!browser.html().await.contains("the-registry-key"));

    browser.fill("Owner", "osp@example.com").await;
    browser.click("Claim…").await;
    browser.see("osp@example.com will be the owner").await;
    browser.fill("Owner", "ops@example.com").await;
    browser.miss("Claim it for good").await;
    browser.click("Claim…").await;
    browser.see("These will stop: local").await;
    browser.inspect("settings").await;
    assert_eq!(instance.admin.get("/v1/instance").await.ok()["claimed"], false);
    browser.click("Claim it for good").await;
    browser.see("Claimed by ops@example.com").await;
    instance.admin.reason("local", "StdioForbidden").await;
    browser.open(&format!("{}/servers/_new", instance.url)).await;
    browser.see("Bearer token").await;
    assert!(!browser.html().await.contains("npm"));

    browser.click("Tokens").await;
    browser.fill("What it is for", MARKUP).await;
    browser.fill("Subject", "gus").await;
    browser.choose("Holder", "person").await;
    browser.choose("Role", "guest").await;
    browser.click("Create").await;
    browser.see("gus, guest").await;
    browser.inspect("tokens").await;
    let guest = instance.admin.with_token(&browser.shown_once().await);
    browser.click("Sign out").await;
    browser.sign_in(&guest, "/").await;
    browser.see("You are a guest here").await;
    browser.inspect("guest").await;
    assert!(!browser.html().await.contains("/servers"));
    browser.open(&format!("{}/servers", instance.url)).await;
    browser.see("A guest has no tools").await;
    browser.inspect("refused").await;

    browser.click("Sign out").await;
    browser.sign_in(&instance.admin, "/tokens").await;
    browser.click("Revoke").await;
    guest.get("/v1/whoami").await.refused(401, "unauthenticated");
}

#[tokio::test]
async fn an_auditor_reads_and_verifies_the_whole_trail_and_has_no_other_page() {
    let mut browser = Browser::start();
    let instance = Instance::start(&[resource("McpInstance", "default", json!({"ownerSubject": "ops"}))]).await;
    instance.agent.call("wiki", "owners-tool", json!({})).await;
    let auditor = instance.admin.issue(json!({"subject": "ida", "role": "auditor", "kind": "person"})).await;
    browser.sign_in(&auditor, "/").await;
    browser.see("owners-tool").await;
    assert!(!browser.html().await.contains("/servers"));
    browser.click("Verify").await;
    browser.see("The audit trail is intact").await;
    sqlite::execute(&instance, "UPDATE audit SET subject = 'eve' WHERE id = 1");
    browser.click("Verify").await;
    browser.see("Entry 1 was changed.").await;
    browser.inspect("verification").await;
    browser.open(&format!("{}/servers", instance.url)).await;
    browser.see("An auditor has no tools").await;
}

#[tokio::test]
async fn an_admin_sees_a_failing_webhook_in_the_settings() {
    let mut browser = Browser::start();
    let receiver = Receiver::start().await;
    receiver.answer_with(Some(500));
    let missing = json!({"secretKeyRef": {"name": "absent", "key": "url"}});
    let webhooks = json!([
        {"name": "trail", "url": format!("{}/a", receiver.url), "events": ["audit", "server"]},
        {"name": "chat", "urlFrom": missing, "events": ["approval"], "format": "Slack"},
        {"name": "quiet", "url": format!("{}/b", receiver.url), "events": ["approval"]},
    ]);
    let Instance { admin, .. } =
        &Instance::start(&[resource("McpInstance", "default", json!({"webhooks": webhooks}))]).await;
    admin.issue(json!({})).await;
    receiver.gets(2, |_| true).await;
    browser.sign_in(admin, "/settings").await;
    for fact in ["the server answered with HTTP 500", "audit, server · Json", "there is no Secret", "Nothing sent yet"]
    {
        browser.see(fact).await;
    }
    // Signing in is an event too, and it is stored a moment later.
    eventually(async || {
        let waiting = admin.get("/v1/webhooks").await.ok()["items"][0]["waiting"].as_u64().filter(|count| *count > 0);
        browser.open(&format!("{}/settings", admin.url)).await;
        let expected = format!("audit, server · Json · {} waiting", waiting.unwrap());
        browser.evaluate("document.body.innerText").await.contains(&expected).then_some(()).ok_or(expected)
    })
    .await;
    browser.inspect("webhooks").await;
}

/// Those of the router that need no session. They are tested where each way of signing in is.
const OPEN: [&str; 7] = [
    "/login",
    "/login/link",
    "/login/provider",
    "/login/callback",
    "/login/token",
    "/oauth/authorize",
    "/assets/{name}",
];
const FOR_ADMINS: [&str; 15] = [
    "POST /servers",
    "GET /servers/_new",
    "POST /servers/_test",
    "POST /servers/{name}",
    "GET /servers/{name}/edit",
    "POST /registry/install",
    "POST /registry/manifest",
    "GET /policies",
    "POST /policies",
    "GET /tokens",
    "POST /tokens",
    "POST /tokens/{id}",
    "GET /settings",
    "POST /settings",
    "GET /servers/{name}?tab=manifest",
];

async fn status(visitor: &Visitor, route: &str) -> u16 {
    let route = route.replace("{name}", "wiki").replace("{id}", "1");
    match route.split_once(' ').unwrap() {
        ("GET", path) => visitor.get(path).await.status,
        (_, path) => visitor.post(path, "").await.status,
    }
}

#[tokio::test]
async fn every_route_needs_a_session_and_a_writer_gets_only_their_own() {
    let upstream = Upstream::start().await;
    let private = server("private", json!({"remote": {"url": upstream.url}, "access": {"subjects": ["owner"]}}));
    let instance = Instance::start(&[upstream.server("wiki"), private]).await;
    let mut walked = 0;
    for line in include_str!("../../../api/console/src/lib.rs").lines().filter(|line| line.contains(".route(")) {
        let path = match line.split('"').nth(1) {
            Some(path) => path,
            None if line.contains("AUTHORIZE_PATH") => "/oauth/authorize",
            None if line.contains("CALLBACK_PATH") => "/oauth/callback",
            None => panic!("{line}"),
        };
        for method in ["get(", "post("].into_iter().filter(|method| line.contains(method) && !OPEN.contains(&path)) {
            let route = format!("{} {path}", method.trim_end_matches('(').to_uppercase());
            assert_eq!(status(&Visitor::new(&instance.admin), &route).await, 401, "{route}");
            walked += 1;
        }
    }
    assert!(walked > FOR_ADMINS.len());

    instance.admin.post("/v1/instance/claim", json!({"ownerSubject": "ops"})).await.ok();
    let owners = instance.agent.in_conversation("owners-chat");
    instance.admin.allow(&owners.call("wiki", "read", json!({})).await.asks("external_tools")).await;
    let writer = Visitor::signed_in(&instance.admin.issue(json!({"subject": "bob", "kind": "person"})).await).await;
    for route in FOR_ADMINS {
        assert_eq!(status(&writer, route).await, 403, "{route}");
    }
    for path in ["/servers", "/servers/wiki", "/playground", "/activity", "/conversations"] {
        let page = writer.get(path).await;
        assert_eq!(page.status, 200);
        for hidden in ["private", "owners-chat", &upstream.url, "/settings"] {
            assert!(!page.text.contains(hidden), "{path} shows {hidden}");
        }
    }
    assert_eq!(writer.get("/servers/private").await.status, 404);
    assert_eq!(writer.get("/activity?subject=owner").await.status, 403);
    writer.post("/activity/verify", "").await.refused(403, "forbidden");
    writer.post("/conversations", "do=revoke&subject=owner&id=owners-chat").await.refused(403, "forbidden");
    writer.post("/playground", "tool=mcp__private__read").await.refused(404, "tool_not_found");
    writer.post("/login/terminal", "challenge=x").await.refused(403, "forbidden");
    let stdio =
        Visitor::signed_in(&instance.admin).await.post("/servers", "name=x&kind=command&command=true&timeout=1s").await;
    stdio.refused(403, "stdio_forbidden");
}
