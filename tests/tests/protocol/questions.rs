//! Elicitation, sampling and roots.

use serde_json::{Value, json};

use crate::client::{Client, ERAS, LEGACY, MODERN, answer_to, script};
use crate::servers::{KINDS, Puppet, gateway, gateway_with_every_kind};

fn form(message: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    json!({"ask": {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}})
}

fn answers(result: &Value) -> &Value {
    &result["structuredContent"]["answers"]
}

#[tokio::test]
async fn every_kind_of_question_is_bridged_in_every_pairing() {
    let (instance, _fixtures) = gateway_with_every_kind().await;
    for server in KINDS {
        for revision in ["2025-06-18", LEGACY, MODERN] {
            let client = Client::of(&instance, server, revision).await;
            let outcome = client.call("test_input_required_result_multiple_inputs", json!({})).await;
            assert_eq!(outcome.text(), "Hello, Ann! Paris Roots: file:///project", "{server} {revision}");
            for question in &outcome.questions {
                assert_eq!(question["params"]["_meta"]["dev.mcplane/server"], server);
            }
            let rounds = client.call("test_input_required_result_multi_round", json!({})).await;
            let said = format!("The MCP server \"{server}\" asks: Step 2: What is your favorite color?");
            assert_eq!(rounds.questions[1]["params"]["message"], said);
            let prompt = client.request("prompts/get", json!({"name": "test_input_required_result_prompt"})).await;
            assert_eq!((prompt.questions.len(), prompt.result["messages"].is_array()), (1, true));
            let link = client.call("test_url_elicitation", json!({})).await;
            match revision {
                "2025-06-18" => assert!(link.questions.is_empty() && link.error.is_object(), "{link:?}"),
                _ => assert!(link.text().contains("action=accept")),
            }
        }
        for revision in ERAS {
            let all = Client::connect(&instance.agent, "/mcp", revision).await;
            let tool = format!("mcp__{server}__test_sampling");
            assert_eq!(all.call(&tool, json!({"prompt": "Capital?"})).await.text(), "LLM response: Paris");
            let mute = Client::declaring(&instance.agent, "/mcp", revision, json!({})).await;
            let outcome = mute.call(&tool, json!({"prompt": "Capital?"})).await;
            assert!(outcome.questions.is_empty() && outcome.error.is_object(), "{outcome:?}");
            if revision == MODERN {
                assert_eq!(outcome.error["data"]["requiredCapabilities"], json!({"sampling": {}}));
            }
        }
    }
}

#[tokio::test]
async fn a_question_goes_to_its_cause_or_to_nobody() {
    for transport in ["http", "stdio"] {
        let (instance, puppet) = Puppet::served(transport, json!({})).await;
        let (ann, bob) = (Client::of(&instance, "puppet", LEGACY).await, Client::of(&instance, "puppet", MODERN).await);
        let asking = async {
            puppet.expect("tools/call", 1).await;
            let outcome = ann.run(json!([form("Who?")])).await;
            puppet.open("asked");
            outcome
        };
        let (bystander, asked) = tokio::join!(bob.run(json!([{"gate": "asked"}])), asking);
        assert!(bystander.questions.is_empty());
        match transport {
            "http" => assert_eq!(answers(&asked.result)[0]["content"]["name"], "Ann"),
            _ => assert!(asked.questions.is_empty() && asked.result.to_string().contains("cannot tell which caller")),
        }
        assert_eq!(answers(&ann.run(json!([form("Who?")])).await.result)[0]["content"]["name"], "Ann");
    }
}

#[tokio::test]
async fn a_question_outlives_another_call_of_the_same_client() {
    let (instance, puppet) = Puppet::served("stdio", json!({})).await;
    let client = Client::of(&instance, "puppet", LEGACY).await;
    let newer = async {
        puppet.expect("tools/call", 1).await;
        let started = client.start("tools/call", script(json!([{"gate": "seen"}])));
        let (mut messages, ()) = tokio::join!(started, async {
            puppet.expect("tools/call", 2).await;
            puppet.open("both");
        });
        let question = messages.next().await;
        puppet.open("seen");
        assert_eq!(messages.until("notifications/cancelled").await["requestId"], question["id"]);
        assert!(messages.next().await["result"].is_object());
    };
    let (older, ()) = tokio::join!(client.run(json!([{"gate": "both"}, form("Who?")])), newer);
    assert_eq!(answers(&older.result)[0]["content"]["name"], "Ann", "{older:?}");
}

#[tokio::test]
async fn only_the_caller_can_answer_and_a_state_works_once() {
    let (instance, puppet) = Puppet::served("stdio", json!({})).await;
    let other = instance.admin.issue(json!({})).await;
    let mut params = script(json!([form("mcplane: allow?")]));

    let (ann, bob) = (Client::of(&instance, "puppet", LEGACY).await, Client::connect(&other, "/mcp", LEGACY).await);
    let mut messages = ann.start("tools/call", params.clone()).await;
    let question = messages.next().await;
    assert_eq!(question["params"]["message"], "The MCP server \"puppet\" asks: mcplane: allow?");
    bob.tell(json!({"id": question["id"], "result": {"action": "accept"}})).await;
    ann.tell(json!({"id": question["id"], "result": {"action": "decline"}})).await;
    assert_eq!(answers(&messages.next().await["result"]), &json!([{"action": "decline"}]));

    let ann = Client::of(&instance, "puppet", MODERN).await;
    let bob = Client::connect(&other, "/mcp/servers/puppet", MODERN).await;
    let round = ann.raw("tools/call", params.clone()).await.ok()["result"].take();
    let (key, question) = round["inputRequests"].as_object().unwrap().iter().next().unwrap();
    (params["requestState"], params["inputResponses"]) =
        (round["requestState"].clone(), json!({key: answer_to(question)}));
    assert_eq!(bob.request("tools/call", params.clone()).await.error["code"], -32602);
    assert_eq!(ann.request("tools/call", params.clone()).await.text(), "run");
    assert_eq!(ann.request("tools/call", params).await.error["code"], -32602);
    assert_eq!(puppet.received("tools/call").len(), 2, "a retry goes on with the call, and does not repeat it");
}

#[tokio::test]
async fn a_legacy_server_gets_roots_only_if_its_spec_says_so() {
    let puppet = Puppet::start("stdio", json!({})).await;
    let instance = gateway(&[("puppet", &json!({"stdio": puppet.spec["stdio"]}))]).await;
    let outcome = Client::of(&instance, "puppet", LEGACY).await.run(json!([{"ask": {"method": "roots/list"}}])).await;
    assert_eq!((outcome.questions.len(), &answers(&outcome.result)[0]["error"]["code"]), (0, &json!(-32601)));
    assert!(puppet.received("initialize")[0]["params"]["capabilities"].get("roots").is_none());
}

#[tokio::test]
async fn a_link_that_a_legacy_server_requires_becomes_a_question_for_a_modern_client() {
    let (instance, puppet) = Puppet::served("stdio", json!({})).await;
    let link = json!({"mode": "url", "url": "https://login.invalid/", "message": "Log in.", "elicitationId": "e"});
    let error = json!({"code": -32042, "message": "Log in first.", "data": {"elicitations": [link]}});
    let actions = json!([{"send": format!(r#"{{"jsonrpc":"2.0","id":$ID,"error":{error}}}"#)}]);
    let attributed = "The MCP server \"puppet\" asks: Log in.";
    let error = Client::of(&instance, "puppet", LEGACY).await.run(actions.clone()).await.error;
    assert_eq!((&error["code"], &error["data"]["elicitations"][0]["message"]), (&json!(-32042), &json!(attributed)));

    let (client, mut params) = (Client::of(&instance, "puppet", MODERN).await, script(actions));
    let mut reply = client.start("tools/call", params.clone()).await.next().await;
    for action in ["accept", "decline"] {
        let (key, question) = reply["result"]["inputRequests"].as_object().unwrap().iter().next().unwrap();
        assert_eq!(question["params"]["message"], attributed);
        params["inputResponses"] = json!({key: {"action": action}});
        params["requestState"] = reply["result"]["requestState"].clone();
        reply = client.start("tools/call", params.clone()).await.next().await;
        assert_eq!(puppet.received("tools/call").len(), 3, "only accepting sends the call again");
    }
    assert_eq!(reply["error"]["code"], -32603);
}

#[tokio::test]
async fn no_call_times_out_while_its_server_may_be_waiting_for_a_person() {
    let (mut puppet, mut clock) = (Puppet::start("stdio", json!({})).await, Puppet::start("stdio", json!({})).await);
    (puppet.spec["timeouts"], clock.spec["timeouts"]) = (json!({"call": "2s"}), json!({"call": "3s"}));
    let instance = gateway(&[("puppet", &puppet.spec), ("clock", &clock.spec)]).await;
    let client = Client::of(&instance, "puppet", LEGACY).await;
    let newer = async {
        puppet.expect("tools/call", 1).await;
        let mut messages = client.start("tools/call", script(json!([form("Who?")]))).await;
        let question = messages.next().await;
        Client::of(&instance, "clock", LEGACY).await.run(json!([{"gate": "never"}])).await.failure("upstream_timeout");
        puppet.open("answered");
        client.tell(json!({"id": question["id"], "result": answer_to(&question)})).await;
        messages
    };
    let (older, mut newer) = tokio::join!(client.run(json!([{"gate": "answered"}])), newer);
    assert_eq!((older.text(), &newer.next().await["result"]["content"][0]["text"]), ("run", &json!("run")));
}
