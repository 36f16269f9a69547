//! Search mode.

use mcplane_tests::Sdk;
use serde_json::{Value, json};

use crate::scene::*;

const FIND: &str = "/mcp/toolsets/find";

fn find() -> Value {
    let overrides = json!([{"server": "db", "tool": "write", "description": "Stores invoices."}]);
    let tools = json!([{"server": "db"}, {"server": "web", "include": ["read"]}]);
    toolset("find", json!({"mode": "Search", "tools": tools, "overrides": overrides}))
}

#[tokio::test]
async fn the_official_clients_search_describe_and_call_in_both_eras() {
    let scene = Scene::with(&[find()]).await;
    let step = |name, arguments| json!({"method": "tools/call", "params": {"name": name, "arguments": arguments}});
    let steps = [
        json!({"method": "tools/list"}),
        step("search_tools", json!({"query": "I want to store an invoice"})),
        step("describe_tool", json!({"name": "mcp__db__write"})),
        step("call_tool", json!({"name": "mcp__db__write", "arguments": {"id": 7}})),
    ];
    let headers = json!({"Authorization": format!("Bearer {}", scene.instance.agent.token)});
    for (sdk, era) in [(Sdk::TypeScriptV1, "legacy"), (Sdk::Python, "modern")] {
        let report = sdk
            .run(json!({"url": scene.instance.url.clone() + FIND, "headers": headers, "era": era, "steps": steps}))
            .await;
        let read = |step: usize| serde_json::from_str::<Value>(text(&report["steps"][step])).unwrap();
        assert_eq!(report["protocolVersion"] == "2026-07-28", era == "modern");
        assert_eq!(names(&report["steps"][0]["result"]["tools"]), ["search_tools", "describe_tool", "call_tool"]);
        assert_eq!(
            read(1),
            json!({"tools": [{"name": "mcp__db__write", "description": "Stores invoices."}], "total": 1})
        );
        assert_eq!((&read(2)["inputSchema"], read(3)), (&json!({"type": "object"}), json!({"id": 7})));
    }
    assert_eq!(
        names(&scene.instance.agent.get("/v1/tools?toolset=find&q=invoice").await.ok()["items"]),
        ["mcp__db__write"]
    );
}

#[tokio::test]
async fn call_tool_is_judged_and_audited_as_the_real_tool() {
    let scene = Scene::unconsented(&[find(), rules(&[rule("r", "tool == 'read' && has(arguments.x)", "Deny")])]).await;
    let through = async |input: Value| call(&scene.instance.agent, FIND, "call_tool", input).await["result"].take();
    let code = async |input: Value| through(input).await["_meta"]["dev.mcplane/error"]["code"].take();
    for (input, expected) in [
        (json!({"name": "mcp__db__read", "arguments": {"x": 1}}), "policy_denied"),
        (json!({"name": "mcp__db__read", "arguments": r#"{"x": 1}"#}), "policy_denied"),
        (json!({"name": "mcp__db__read", "arguments": r#"{"y": 1, "y": 2}"#}), "invalid_request"),
        (json!({"name": "mcp__db__read", "x": 1}), "invalid_request"),
        (json!({"name": "mcp__web__write"}), "tool_not_found"),
        (json!({"name": "call_tool"}), "tool_not_found"),
        (json!({}), "invalid_request"),
    ] {
        assert_eq!(code(input.clone()).await, expected, "{input}");
    }
    let asked = through(json!({"name": "mcp__web__read"})).await;
    scene.instance.admin.allow(asked["_meta"]["dev.mcplane/approval"]["id"].as_str().unwrap()).await;
    assert_eq!(scene.web.calls().len() + scene.db.calls().len(), 0);
    assert!(
        through(json!({"name": "mcp__web__read"})).await["content"][0]["text"]
            .as_str()
            .unwrap()
            .starts_with("<<<UNTRUSTED")
    );
    assert_eq!([&scene.web.calls()[0]["name"], &scene.web.calls()[0]["arguments"]], [&json!("read"), &json!({})]);
    let entry = scene.last_call().await;
    assert_eq!([&entry["server"], &entry["tool"], &entry["decision"]], ["web", "read", "allow"]);
}

#[tokio::test]
async fn a_tool_is_found_by_a_synonym_a_compound_or_a_nested_parameter() {
    let scene = Scene::with(&[find()]).await;
    let lines = json!({"type": "array", "items": {"properties": {"vatRate": {"type": "number"}}}});
    let bill = json!({"name": "bill", "inputSchema": {"type": "object", "properties": {"lines": lines}}});
    let tool = |name| mcplane_tests::Upstream::tool(name, true);
    scene.db.set_tools(json!([bill, tool("checkout"), tool("deleteCart")]));
    scene.instance.admin.post("/v1/servers/db/connect", json!({})).await.ok();
    for (query, name) in [("VAT", "bill"), ("check out", "checkout"), ("erase", "deleteCart")] {
        let found = scene.instance.agent.get(&format!("/v1/tools?toolset=find&q={query}")).await.ok();
        assert_eq!(names(&found["items"]), [format!("mcp__db__{name}")]);
    }
}

#[tokio::test]
async fn search_finds_only_what_could_be_called_and_follows_the_server() {
    let scene = Scene::with(&[find()]).await;
    let agent = &scene.instance.agent;
    let found = async |query: &str| {
        let response = call(agent, FIND, "search_tools", json!({"query": query})).await;
        names(&serde_json::from_str::<Value>(text(&response)).unwrap()["tools"])
    };
    assert_eq!(found("write").await, ["mcp__db__write"]);
    assert_eq!(found("mcp__web__read").await[0], "mcp__web__read");
    assert_eq!(found("%% the").await, [""; 0]);
    assert!(
        text(&call(agent, FIND, "search_tools", json!({"query": "zebra"})).await).contains("No tool has these words")
    );
    let unknown = call(agent, FIND, "describe_tool", json!({"name": "write"})).await;
    assert!(text(&unknown).contains(r#"Did you mean "mcp__db__write"?"#), "{unknown}");
    for (tool, input) in
        [("describe_tool", json!({"name": "mcp__web__write"})), ("search_tools", json!({"query": "a", "limit": 0}))]
    {
        assert_eq!(call(agent, FIND, tool, input).await["result"]["isError"], true);
    }
    scene.db.set_tools(json!([mcplane_tests::Upstream::tool("forecastWeather", true)]));
    scene.instance.admin.post("/v1/servers/db/connect", json!({})).await.ok();
    assert_eq!(
        (found("weather forecasts").await, found("write").await),
        (vec!["mcp__db__forecastWeather".into()], vec![])
    );
}
