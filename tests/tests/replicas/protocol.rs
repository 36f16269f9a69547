use mcplane_tests::{Api, Reply, Upstream, eventually, repository, server, standing_grant};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{Pair, pair};

const ACCEPTED: &str = r#"{"action": "accept", "content": {"username": "ann", "email": "ann@example.com"}}"#;

fn fixture() -> Value {
    let script = repository("tests/fixtures/conformance/server.mjs");
    server("f", json!({"stdio": {"command": ["node", script, "--era", "legacy", "--transport", "stdio"]}}))
}

fn post(agent: &Api, mut message: Value) -> RequestBuilder {
    message["jsonrpc"] = "2.0".into();
    agent.request(Method::POST, "/mcp").json(&message)
}

async fn modern_call(agent: &Api, mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    });
    let request = post(agent, json!({"id": 1, "method": "tools/call", "params": params}));
    let request = request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", "tools/call");
    Reply::to(request.header("mcp-name", params["name"].as_str().unwrap())).await.ok()
}

fn retry(params: &Value, asked: &Value) -> Value {
    let key = asked["result"]["inputRequests"].as_object().unwrap_or_else(|| panic!("{asked}")).keys().next().unwrap();
    let mut params = params.clone();
    params["requestState"] = asked["result"]["requestState"].clone();
    params["inputResponses"] = json!({key: ACCEPTED.parse::<Value>().unwrap()});
    params
}

#[tokio::test]
async fn a_modern_retry_finishes_on_the_other_replica() {
    let Pair { one, two, postgres: _running } = pair(&[fixture()]).await;
    let params = json!({"name": "mcp__f__test_elicitation", "arguments": {"message": "Who?"}});
    let agent = one.admin.issue(json!({"formApproval": true})).await;
    let consent = modern_call(&agent, params.clone()).await;
    assert!(consent.to_string().contains("mcplane: Allow"), "{consent}");
    let question = modern_call(&two.agent.with_token(&agent.token), retry(&params, &consent)).await;
    assert!(question.to_string().contains("asks: Who?"), "{question}");
    let done = modern_call(&agent, retry(&params, &question)).await;
    assert!(done["result"]["content"].to_string().contains("ann@example.com"), "{done}");
    assert_eq!(modern_call(&one.agent, retry(&params, &question)).await["error"]["code"], -32602);
}

#[tokio::test]
async fn a_legacy_session_answers_cancels_and_ends_through_the_other_replica() {
    let upstream = Upstream::start().await;
    let Pair { one, two, postgres: _running } =
        pair(&[fixture(), upstream.server("s"), standing_grant(&["f", "s"])]).await;
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}});
    let begun = Reply::to(post(&one.agent, json!({"id": 0, "method": "initialize", "params": hello}))).await;
    let session = &begun.headers["mcp-session-id"];
    let send = |agent, message| post(agent, message).header("mcp-session-id", session);
    let call =
        |name, arguments| json!({"id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}});

    let mut stream =
        send(&two.agent, call("mcp__f__test_elicitation", json!({"message": "Who?"}))).send().await.unwrap();
    let mut heard = String::new();
    while !(heard.contains("elicitation/create") && heard.ends_with("\n\n")) {
        heard += &String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap());
    }
    let question: Value = heard.lines().find_map(|line| line.strip_prefix("data: ")).unwrap().parse().unwrap();
    Reply::to(send(&one.agent, json!({"id": question["id"], "result": ACCEPTED.parse::<Value>().unwrap()}))).await.ok();
    assert!(stream.text().await.unwrap().contains("ann@example.com"));

    let hanging = Reply::to(send(&two.agent, call("mcp__s__read", json!({"hang": true}))));
    let cancel = async {
        eventually(async || upstream.calls().pop().ok_or("no call yet")).await;
        Reply::to(send(&one.agent, json!({"method": "notifications/cancelled", "params": {"requestId": 1}})))
            .await
            .ok();
    };
    let (cancelled, ()) = tokio::join!(hanging, cancel);
    assert!(!cancelled.text.contains("result"), "{}", cancelled.text);

    Reply::to(one.agent.request(Method::DELETE, "/mcp").header("mcp-session-id", session)).await.ok();
    let ping = async || Reply::to(send(&two.agent, json!({"id": 2, "method": "ping"}))).await.status;
    eventually(async || (ping().await == 404).then_some(()).ok_or("the session goes on")).await;
}

#[tokio::test]
async fn messages_for_other_replicas_wait_only_up_to_a_limit() {
    let Pair { one, two: _two, postgres } = pair(&[]).await;
    let slow = "CREATE FUNCTION slow() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(50); RETURN NEW; END' \
        LANGUAGE plpgsql; CREATE TRIGGER slow BEFORE INSERT ON mail FOR EACH ROW EXECUTE FUNCTION slow()";
    postgres.execute(slow);
    let answer = |bytes| post(&one.agent, json!({"id": "unknown", "result": {"text": "x".repeat(bytes)}}));
    for _ in 0..17 {
        Reply::to(answer(7 << 20)).await.ok();
    }
    let mut short = Vec::new();
    for _ in 0..300 {
        short.push(Reply::to(answer(1)).await);
    }
    assert!(short[0].status == 202 && short[299].text.contains("128 MiB"), "{}", short[299].text);
    Reply::to(post(&one.admin, json!({"id": "unknown", "result": {}}))).await.ok();
}
