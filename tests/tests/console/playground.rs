//! Calling tools by hand.

use mcplane_tests::{Instance, Upstream};
use serde_json::json;

use crate::browser::{Browser, MARKUP};

#[tokio::test]
async fn a_form_is_made_from_the_schema_and_sends_what_was_typed() {
    let (mut browser, upstream) = (Browser::start(), Upstream::start().await);
    let mut tool = Upstream::tool("search", true);
    let properties = json!({
        "query": {"type": "string", "description": MARKUP},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "limit": {"type": "integer", "default": 10},
        "exact": {"type": "boolean"},
        "order": {"enum": ["newest", MARKUP]},
        "labels": {"type": "array"},
        "unused": {"type": "string"},
    });
    tool["inputSchema"] = json!({"type": "object", "properties": properties, "required": ["query"]});
    upstream.set_tools(json!([tool, Upstream::tool("write", false)]));
    let instance = Instance::start(&[upstream.server("wiki")]).await;

    browser.sign_in(&instance.admin, "/playground").await;
    browser.fill("Find a tool", "wiki sea").await;
    browser.miss("write wiki").await;
    browser.click("search wiki").await;
    for (label, text) in [("query", MARKUP), ("note", "42"), ("limit", "9007199254740993"), ("labels", "[one")] {
        browser.fill(label, text).await;
    }
    browser.choose("exact", "false").await;
    browser.choose("order", MARKUP).await;
    browser.click("Call").await;
    browser.see("labels is not valid JSON").await;
    browser.fill("labels", r#"["one"]"#).await;
    browser.click("Call").await;
    browser.see("Allow the agent to use the MCP server").await;
    browser.inspect("playground-consent").await;
    assert!(upstream.calls().is_empty());

    browser.click("Allow").await;
    browser.see("External").await;
    browser.see("<<<END UNTRUSTED").await;
    browser.inspect("playground").await;
    let sent = json!({"query": MARKUP, "note": "42", "limit": 9007199254740993u64, "exact": false, "order": MARKUP, "labels": ["one"]});
    assert_eq!(Vec::from_iter(upstream.calls().iter().map(|call| &call["arguments"])), [&sent]);
}
