//! What the answer to a form can allow. A 2026-07-28 client brings it back to any replica.

use mcplane_tests::{Api, Instance, Upstream, resource, standing_grant};
use reqwest::Method;
use serde_json::{Value, json};

use crate::puppet::{call, request};
use crate::scene::read;
use crate::{Pair, pair};

fn write(text: &str) -> Value {
    json!({"name": "write", "arguments": {"text": text}})
}

fn with_answer(mut params: Value, state: &Value, answer: Value) -> Value {
    params["requestState"] = state.clone();
    params["inputResponses"] = json!({"approval": answer});
    params
}

fn accept(scope: &str) -> Value {
    json!({"action": "accept", "content": {"scope": scope}})
}

/// The form that the call gets, and the state that comes with it.
async fn form(agent: &Api, params: &Value) -> (Value, Value) {
    let mut result = call(agent, params).await["result"].take();
    (result["inputRequests"]["approval"]["params"].take(), result["requestState"].take())
}

async fn pending(instance: &Instance) -> Vec<Value> {
    instance.admin.get("/v1/approvals").await.ok()["items"].as_array().unwrap().clone()
}

fn error_code(reply: &Value) -> &Value {
    &reply["result"]["_meta"]["dev.mcplane/error"]["code"]
}

#[tokio::test]
async fn an_answer_counts_only_for_a_form_that_was_sent_for_that_call() {
    let web = Upstream::start().await;
    let Pair { one, two, postgres: _running } = pair(&[web.server("puppet")]).await;
    let trusted = one.admin.issue(json!({"formApproval": true})).await.in_conversation("chat");
    let other = one.admin.issue(json!({"formApproval": true})).await.in_conversation("chat");
    let issued = one.admin.issue(json!({})).await.in_conversation("chat");
    let first = one.agent.in_conversation("chat");
    let (_, sent) = form(&trusted, &write("a")).await;
    let forged = json!(format!("approval.{}", pending(&one).await[0]["id"].as_str().unwrap()));
    for agent in [&first, &issued] {
        assert_eq!(form(agent, &write("a")).await.0["requestedSchema"], Value::Null);
    }
    let attempts = [
        (&first, "a", &forged),
        (&first, "a", &sent),
        (&trusted, "a", &forged),
        (&other, "a", &sent),
        (&trusted, "b", &sent),
    ];
    for (agent, text, state) in attempts {
        call(agent, &with_answer(write(text), state, accept("always"))).await;
        assert_eq!((pending(&one).await.len(), web.calls().len()), (1, 0), "{text} {state}");
    }
    let elsewhere = two.agent.with_token(&trusted.token).in_conversation("chat");
    call(&elsewhere, &with_answer(write("a"), &sent, accept("call"))).await;
    assert_eq!(web.calls().len(), 1);
}

#[tokio::test]
async fn a_form_grants_no_tool_for_always_settles_no_rule_and_denies_only_when_told_to() {
    let web = Upstream::start().await;
    let rule = json!({"rules": [{"name": "r", "when": "arguments.text == 'ruled'", "action": "Review"}]});
    let instance = Instance::start(&[web.server("puppet"), standing_grant(&["puppet"])]).await;
    let agent = instance.admin.issue(json!({"formApproval": true})).await;
    read(&agent, "puppet").await.ok();
    instance.admin.apply(&[resource("McpPolicy", "rules", rule)]).await.ok();

    let (shown, state) = form(&agent, &write("a")).await;
    assert_eq!(shown["requestedSchema"]["properties"]["scope"]["enum"], json!(["call", "conversation", "deny"]));
    for answer in [accept("always"), accept("destinations"), json!({"action": "decline"})] {
        let reply = call(&agent, &with_answer(write("a"), &state, answer)).await;
        assert_eq!(error_code(&reply), "permission_request", "{reply}");
        assert!(reply.to_string().contains("/approvals/") && pending(&instance).await.len() == 1);
    }
    let reply = call(&agent, &with_answer(write("a"), &state, accept("deny"))).await;
    assert_eq!(error_code(&reply), "permission_denied", "{reply}");

    let (shown, state) = form(&agent, &write("ruled")).await;
    assert_eq!(shown["requestedSchema"], Value::Null);
    call(&agent, &with_answer(write("ruled"), &state, accept("call"))).await;
    assert_eq!((pending(&instance).await.len(), web.calls().len()), (1, 1));
}

#[tokio::test]
async fn a_form_for_consent_says_that_it_covers_the_server_and_shows_no_other_call() {
    let web = Upstream::start().await;
    let instance = Instance::start(&[web.server("puppet")]).await;
    let agent = instance.admin.issue(json!({"formApproval": true})).await;
    let (first, _) = form(&agent, &write("harmless")).await;
    let (second, state) = form(&agent, &write("ruinous")).await;
    for (form, shows_first) in [(&first, true), (&second, false)] {
        let message = form["message"].as_str().unwrap();
        assert!(message.lines().nth(1).unwrap().contains("the whole server"), "{message}");
        assert_eq!(message.contains("harmless"), shows_first, "{message}");
    }
    call(&agent, &with_answer(write("ruinous"), &state, accept("call"))).await;
    assert_eq!((pending(&instance).await.len(), web.calls().len()), (1, 0));
}

#[tokio::test]
async fn a_form_that_is_declined_at_once_waits_for_a_person_who_watches_at_another_gateway() {
    let web = Upstream::start().await;
    let Pair { one, two, postgres: _running } = pair(&[web.server("puppet")]).await;
    let agent = one.admin.issue(json!({"formApproval": true})).await;
    let mut watching = two.admin.request(Method::GET, "/v1/approvals/watch").send().await.unwrap();
    let mut params = write("a");
    params["_meta"] = json!({"progressToken": 1});
    let (_, state) = form(&agent, &params).await;
    let declined = with_answer(params, &state, json!({"action": "decline"}));
    // The response begins with the first progress, so the call is waiting by now.
    let waiting = request(&agent, "tools/call", &declined).send().await.unwrap();
    let id = pending(&two).await[0]["id"].as_str().unwrap().to_owned();
    while !String::from_utf8_lossy(&watching.chunk().await.unwrap().unwrap()).contains(&id) {}
    assert!(web.calls().is_empty());
    two.admin.allow(&id).await;
    assert!(waiting.text().await.unwrap().contains("UNTRUSTED"));
    assert_eq!(web.calls().len(), 1);
}
