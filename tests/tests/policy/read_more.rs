//! The rest of a result that a toolset's budget has cut.

use mcplane_tests::{Api, Reply};
use serde_json::{Value, json};

use crate::scene::{Scene, call, listed, text, toolset};

const PATH: &str = "/mcp/toolsets/small";

async fn scene() -> Scene {
    Scene::with(&[toolset("small", json!({"tools": [{"server": "*"}], "budget": {"tools": 3, "resultChars": 100}}))])
        .await
}

fn note(response: &Value) -> &str {
    response["result"]["content"][1]["text"].as_str().unwrap_or_else(|| panic!("no note in {response}"))
}

/// The arguments with which a note says to go on.
fn next_in(note: &str) -> Option<Value> {
    note[note.find('{')?..=note.find('}')?].parse().ok()
}

async fn answering(api: &Api, server: &str, text: &str) -> Value {
    let result = json!({"content": [{"type": "text", "text": text}]});
    call(api, PATH, &format!("mcp__{server}__read"), json!({"result": result})).await
}

async fn over_rest(api: &Api, arguments: &Value) -> Reply {
    api.post("/v1/tools/read_more/call?toolset=small", json!({"arguments": arguments})).await
}

#[tokio::test]
async fn explain_knows_the_tool_where_a_toolset_has_it() {
    let scene = scene().await;
    for (toolset, visible, reason) in [(Some("small"), true, "no_review_needed"), (None, false, "tool_not_found")] {
        let inquiry = json!({"tool": "read_more", "toolset": toolset});
        let explained = scene.instance.admin.post("/v1/explain", inquiry).await.ok();
        assert_eq!(json!([explained["visible"], explained["reason"]]), json!([visible, reason]), "{explained}");
    }
}

#[tokio::test]
async fn a_cut_result_is_paged_and_searched_with_no_further_call_to_its_server() {
    let mut scene = scene().await;
    assert_eq!(listed(&scene.instance.agent, PATH).await, ["mcp__db__read", "mcp__web__read", "read_more"]);
    let whole: String = (0..60).map(|number| format!("é{number} ")).collect();
    let mut response = answering(&scene.instance.agent, "db", &whole).await;
    let first = next_in(note(&response)).unwrap();

    // It is in the database, so any gateway has it.
    scene.instance.restart(rustix::process::Signal::TERM).await;
    let agent = &scene.instance.agent;
    let mut read = text(&response).to_owned();
    while let Some(arguments) = next_in(note(&response)) {
        response = call(agent, PATH, "read_more", arguments).await;
        read += text(&response);
    }
    assert_eq!((read, note(&response).ends_with("There is no more.")), (whole, true));
    let found = over_rest(agent, &json!({"handle": first["handle"], "query": "É47"})).await.ok();
    assert!(found["text"].as_str().unwrap().contains("é46 é47 é48") && found["truncated"] == false, "{found}");
    assert_eq!(scene.db.calls().len(), 1);
    let entry = scene.last_call().await;
    assert_eq!(
        [&entry["server"], &entry["tool"], &entry["method"], &entry["outcome"]],
        ["db", "read", "read_more", "from_store"]
    );

    for arguments in
        [json!({}), json!({"handle": first["handle"], "offset": 9999}), json!({"handle": "a", "offset": -1})]
    {
        over_rest(agent, &arguments).await.refused(400, "invalid_request");
    }
    assert_eq!(call(agent, PATH, "read_more", json!({"handle": "gone"})).await["result"]["isError"], true);
    let result = json!({"content": [{"type": "text", "text": "x".repeat(101)}], "structuredContent": {"rows": 3}});
    let rest = next_in(note(&call(agent, PATH, "mcp__db__read", json!({"result": result})).await)).unwrap();
    assert_eq!(text(&call(agent, PATH, "read_more", rest).await), "x\n{\"rows\":3}");
    assert!(answering(agent, "db", "short").await["result"]["content"][1].is_null());
}

#[tokio::test]
async fn a_kept_result_has_its_owner_its_label_and_its_taint() {
    let scene = scene().await;
    let (admin, agent) = (&scene.instance.admin, &scene.instance.agent.in_conversation("chat"));
    let arguments = next_in(note(&answering(agent, "web", &"word ".repeat(99)).await)).unwrap();
    let other_token = admin.issue(json!({"subject": "owner"})).await.in_conversation("chat");
    for stranger in [agent.in_conversation("other"), other_token] {
        over_rest(&stranger, &arguments).await.refused(404, "not_found");
    }

    admin.delete("/v1/conversations/chat/taint").await.ok();
    agent.call("db", "write", json!({})).await.ok();
    let response = call(agent, PATH, "read_more", arguments.clone()).await;
    assert!(text(&response).starts_with("<<<UNTRUSTED") && !note(&response).contains("UNTRUSTED"), "{response}");
    agent.call("db", "write", json!({})).await.refused(403, "permission_request");

    admin.delete("/v1/servers/web").await.ok();
    over_rest(agent, &arguments).await.refused(404, "not_found");
}

#[tokio::test]
async fn only_so_many_results_and_so_much_of_each_are_kept() {
    let scene = scene().await;
    let agent = &scene.instance.agent;
    let mut large = next_in(note(&answering(agent, "db", &"x".repeat((2 << 20) + 1)).await)).unwrap();
    large["offset"] = ((2 << 20) - 1).into();
    assert!(over_rest(agent, &large).await.ok()["note"].as_str().unwrap().contains("beyond the 2 MiB"));
    let mut newest = Value::Null;
    for _ in 0..16 {
        newest = next_in(note(&answering(agent, "db", &"x".repeat(101)).await)).unwrap();
    }
    over_rest(agent, &large).await.refused(404, "not_found");
    assert_eq!(over_rest(agent, &newest).await.ok()["text"], "x");
}
