//! Every revision inbound with every revision outbound, and the schemas of what the gateway writes.

use mcplane_tests::{Instance, Reply, eventually, server};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, ERAS, LEGACY, MODERN, PROGRESS, REVISIONS, each, script};
use crate::schema;
use crate::servers::{Fixture, Puppet, gateway};

/// Checks all that reached a server. A handshake is sent before its revision is known.
fn check_journal(puppet: &Puppet, revision: &str) {
    for entry in puppet.journal().iter().filter(|entry| entry["message"]["method"] != "closed") {
        let (message, headers) = (&entry["message"], &entry["headers"]);
        let spoken = match message["method"].as_str() {
            Some("server/discover") => MODERN,
            Some("initialize") => LEGACY,
            _ => revision,
        };
        schema::check_message(spoken, "Client", message);
        if headers.is_object() && message["method"] != "initialize" {
            assert_eq!(headers["mcp-protocol-version"], spoken, "{entry}");
            assert!(headers.get("authorization").is_none(), "{entry}");
        }
        assert!(spoken == MODERN || !message.to_string().contains("io.modelcontextprotocol/"), "{entry}");
    }
}

async fn use_every_method(client: &Client) {
    assert_eq!(each(&client.tools().await, "name"), ["run"]);
    let outcome = client.run(json!([{"send": PROGRESS}])).await;
    assert_eq!((outcome.text(), &outcome.notifications[0]["params"]["progressToken"]), ("run", &json!("mine")));
    assert_eq!(each(&client.result("prompts/list", json!({})).await["prompts"], "name"), ["hello"]);
    assert_eq!(client.result("prompts/get", json!({"name": "hello"})).await["description"], "hello");
    assert_eq!(each(&client.result("resources/list", json!({})).await["resources"], "uri"), ["note://a"]);
    assert_eq!(client.result("resources/templates/list", json!({})).await["resourceTemplates"], json!([]));
    assert_eq!(client.result("resources/read", json!({"uri": "note://a"})).await["contents"][0]["text"], "note://a");
}

#[tokio::test]
async fn every_revision_reaches_every_other() {
    for transport in ["stdio", "http"] {
        let mut puppets = Vec::new();
        for revision in REVISIONS {
            let settings = json!({"revision": revision, "prompts": ["hello"], "resources": ["note://a"]});
            puppets.push(Puppet::start(transport, settings).await);
        }
        let servers: Vec<_> = REVISIONS.into_iter().zip(puppets.iter().map(|puppet| &puppet.spec)).collect();
        let instance = gateway(&servers).await;
        for (outbound, puppet) in REVISIONS.into_iter().zip(&puppets) {
            assert_eq!(instance.admin.ready(outbound).await["status"]["protocolVersion"], outbound);
            for inbound in REVISIONS {
                use_every_method(&Client::of(&instance, outbound, inbound).await).await;
            }
            let client = Client::of(&instance, outbound, LEGACY).await;
            client.result("logging/setLevel", json!({"level": "info"})).await;
            client.result("resources/subscribe", json!({"uri": "note://a"})).await;
            client.result("resources/unsubscribe", json!({"uri": "note://a"})).await;
            client.run(json!([])).await.text();
            if outbound != MODERN {
                puppet.expect("resources/unsubscribe", 1).await;
                let answers = client.run(json!([{"ask": {"method": "ping"}}, {"ask": {"method": "no/such"}}])).await;
                let answers = &answers.result["structuredContent"]["answers"];
                assert_eq!((&answers[0], &answers[1]["error"]["code"]), (&json!({}), &json!(-32601)));
            }
            check_journal(puppet, outbound);
        }
    }
}

#[tokio::test]
async fn content_that_a_revision_lacks_becomes_content_that_it_has() {
    let (instance, _puppet) = Puppet::served("stdio", json!({"revision": MODERN})).await;
    let content = json!([
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "note://a", "name": "a"},
    ]);
    let reply = |result: Value| json!([{"send": format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{result}}}"#)}]);
    let (oldest, newer) = (["resource", "text"], ["audio", "resource_link"]);
    for (revision, kinds) in REVISIONS.into_iter().zip([oldest, ["audio", "text"], newer, newer, newer]) {
        let client = Client::of(&instance, "puppet", revision).await;
        let result = client.run(reply(json!({"content": content}))).await.result;
        assert_eq!(each(&result["content"], "type"), kinds);
        assert!(["AAAA", "note://a"].iter().all(|part| result.to_string().contains(part)), "{result}");
        let result = client.run(reply(json!({"content": [], "structuredContent": [1, 2]}))).await.result;
        match revision {
            MODERN => assert_eq!(result["structuredContent"], json!([1, 2])),
            _ => assert_eq!(result, json!({"content": [{"type": "text", "text": "[1,2]"}]})),
        }
    }
}

#[tokio::test]
async fn refusals_consent_prompts_and_labels_fit_every_revision() {
    let fixture = Fixture::conformance("legacy", "http").await;
    let instance = Instance::start(&[server("fixture", json!({"remote": fixture.spec["remote"]}))]).await;
    instance.admin.ready("fixture").await;
    let path = "/mcp/servers/fixture";
    for revision in REVISIONS {
        let api = instance.admin.issue(json!({"formApproval": true})).await.in_conversation(revision);
        let mute = Client::declaring(&api, path, revision, json!({})).await;
        let refused = mute.call("test_simple_text", json!({})).await;
        refused.failure("permission_request");
        for (method, params) in
            [("prompts/get", json!({"name": "test_simple_prompt"})), ("resources/read", json!({"uri": "test://x"}))]
        {
            assert_eq!(mute.request(method, params).await.error["data"]["code"], "permission_request");
        }
        assert_eq!(mute.call("absent", json!({})).await.error["code"], -32602);
        assert_eq!(mute.request("no/such", json!({})).await.error["code"], -32601);

        if revision >= LEGACY {
            let by_link = Client::declaring(&api, path, revision, json!({"elicitation": {"url": {}}})).await;
            let asked = by_link.start("tools/call", json!({"name": "test_simple_text"})).await.next().await;
            assert!(asked.to_string().contains(r#""mode":"url""#), "{asked}");
        }
        if revision < "2025-06-18" {
            instance.admin.allow(refused.result["_meta"]["dev.mcplane/approval"]["id"].as_str().unwrap()).await;
        }
        let outcome = Client::connect(&api, path, revision).await.call("test_multiple_content_types", json!({})).await;
        assert!(outcome.text().starts_with("<<<UNTRUSTED"), "{outcome:?}");
        assert_eq!(outcome.questions.len(), usize::from(revision >= "2025-06-18"));
    }
}

#[tokio::test]
async fn a_message_that_cannot_be_read_is_refused_with_its_cause() {
    let (instance, puppet) = Puppet::served("stdio", json!({})).await;
    let call = |params| format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
    for revision in ERAS {
        let client = Client::of(&instance, "puppet", revision).await;
        for (body, code) in [
            ("{".to_owned(), -32700),
            ("[]".into(), -32600),
            (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.into(), -32600),
            (call(r#"{"name":"run","name":"other"}"#), -32600),
            (call("[]"), -32602),
        ] {
            let reply = Reply::to(client.http(Method::POST).body(body)).await;
            assert_eq!((reply.status, &reply.json["error"]["code"]), (400, &json!(code)), "{}", reply.text);
            schema::check_message(revision, "Server", &reply.json);
        }
    }
    assert!(puppet.received("tools/call").is_empty());
}

#[tokio::test]
async fn a_body_above_the_limit_is_refused_before_it_is_sent() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let instance = Instance::start(&[]).await;
    let host = instance.url.trim_start_matches("http://");
    let mut stream = tokio::net::TcpStream::connect(host).await.unwrap();
    let token = &instance.agent.token;
    let head = format!(
        "POST /mcp HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\
         Content-Type: application/json\r\nContent-Length: 9000000\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 413") && response.contains("limit of 8 MiB"), "{response}");
}

#[tokio::test]
async fn a_batch_gets_one_reply_for_each_request() {
    let (instance, _puppet) = Puppet::served("stdio", json!({"revision": MODERN})).await;
    let client = Client::of(&instance, "puppet", "2025-03-26").await;
    let batch = json!([
        {"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": script(json!([]))},
        {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"},
        {"jsonrpc": "2.0", "id": "b", "method": "ping"},
    ]);
    let replies = Reply::to(client.http(Method::POST).json(&batch)).await.ok();
    schema::check_message("2025-03-26", "Server", &replies);
    assert_eq!((each(&replies, "id"), &replies[0]["result"]["content"][0]["text"]), (vec!["a", "b"], &json!("run")));
}

#[tokio::test]
async fn a_batch_cannot_multiply_a_long_list_without_limit() {
    let tool = json!({"name": "long", "description": "x".repeat(1 << 20), "inputSchema": {"type": "object"}});
    let (instance, _puppet) = Puppet::served("stdio", json!({"tools": [tool.to_string()]})).await;
    let client = Client::of(&instance, "puppet", "2025-03-26").await;
    let batch = Value::from_iter((0..100).map(|id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/list"})));
    let replies = Reply::to(client.http(Method::POST).json(&batch)).await.ok();
    let (lists, errors): (Vec<_>, Vec<_>) = replies.as_array().unwrap().iter().partition(|it| it["result"].is_object());
    assert_eq!((lists.len(), errors.len()), (16, 84));
    assert!(errors[0]["error"]["message"].as_str().unwrap().contains("limit of 16 MiB"));
}

#[tokio::test]
async fn a_session_works_on_another_process_until_it_is_ended() {
    let (mut instance, _puppet) = Puppet::served("http", json!({})).await;
    let mut client = Client::of(&instance, "puppet", LEGACY).await;
    instance.restart(rustix::process::Signal::TERM).await;
    client.api = instance.agent.clone();
    let outcome = client.run(json!([{"ask": {"method": "roots/list"}}])).await;
    assert_eq!(outcome.questions.len(), 1, "the capabilities of the handshake are known: {outcome:?}");

    let mut stream = client.listen(&[]).await;
    Reply::to(client.http(Method::DELETE)).await.ok();
    eventually(async || stream.try_next().await.map_or(Ok(()), Err)).await;
    assert_eq!(client.raw("ping", json!({})).await.status, 404);
}

#[tokio::test]
async fn a_client_with_no_session_and_no_streams_gets_plain_json() {
    let (instance, _puppet) = Puppet::served("stdio", json!({})).await;
    let params = script(json!([{"send": PROGRESS}, {"ask": {"method": "roots/list"}}]));
    let request = instance.agent.request(Method::POST, "/mcp/servers/puppet/").header("accept", "application/json");
    let reply =
        Reply::to(request.json(&json!({"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": params}))).await;
    assert_eq!(reply.ok()["result"]["structuredContent"]["answers"][0]["error"]["code"], -32601);
}
