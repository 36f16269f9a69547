//! The two links that the setup server gives: one for a secret, and one for what will be dialled.

use mcplane_tests::Upstream;
use mcplane_tests::registry::{Registry, entry, remote, setup_call};
use serde_json::json;

use crate::browser::{Browser, MARKUP};

const SECRET: &str = "typed-into-the-page";

#[tokio::test]
async fn a_person_enters_a_secret_and_approves_an_install() {
    let upstream = Upstream::start().await;
    let header = json!([{"name": "Authorization", "value": "Bearer {token}", "description": MARKUP}]);
    let registry = Registry::start(vec![entry("com.acme/notes", remote(&upstream.url, header))]).await;
    let instance = registry.instance().await;
    let asked = setup_call(&instance.agent, "request_secret", json!({"name": "com.acme/notes", "key": "token"})).await;
    let link = asked["structuredContent"]["url"].as_str().unwrap();
    let mut browser = Browser::signed_in(&instance.admin, link.strip_prefix(&instance.url).unwrap()).await;
    browser.see(upstream.url.trim_end_matches("/mcp")).await;
    browser.inspect("secret-handle").await;
    browser.fill("token", SECRET).await;
    browser.click("Save").await;
    browser.see("Tell the agent to go on").await;

    let attempt = json!({"name": "com.acme/notes", "handles": {"token": asked["structuredContent"]["handle"]}});
    let refusal = setup_call(&instance.agent, "install_server", attempt.clone()).await;
    browser.open(refusal["_meta"]["dev.mcplane/approval"]["url"].as_str().unwrap()).await;
    browser.see("test and install").await;
    browser.miss(SECRET).await;
    browser.inspect("install-approval").await;
    browser.click("Allow").await;
    browser.see("Allowed").await;
    setup_call(&instance.agent, "install_server", attempt).await;
    assert_eq!(upstream.last_header("authorization").unwrap(), format!("Bearer {SECRET}"));
}
