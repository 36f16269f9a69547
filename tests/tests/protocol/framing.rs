//! Bytes on pipes and event streams.

use serde_json::{Value, json};

use crate::client::{Client, LEGACY, PROGRESS, script};
use crate::servers::Puppet;

const REPLY: &str = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"é😀$PAD"}]}}"#;
/// The order in which the TypeScript SDK writes one.
const REPLY_WITH_ID_LAST: &str =
    r#"{"result":{"content":[{"type":"text","text":"é😀$PAD"}]},"jsonrpc":"2.0","id":$ID}"#;

fn head(kind: &str) -> Value {
    json!({"head": [200, {"content-type": kind}]})
}

#[tokio::test]
async fn noise_on_stdout_is_skipped_and_kept_for_the_admin() {
    let (instance, _puppet) = Puppet::served("stdio", json!({"start": [{"write": "Welcome!\n\n"}]})).await;
    let client = Client::of(&instance, "puppet", LEGACY).await;
    for before in [
        "\n\r\n\u{1b}[32mINFO\u{1b}[0m ready\n",
        "\u{1b}[32mINFO ready\n\u{1b}[0m",
        "\u{feff}",
        "42\nnull\n[1]\n{\"unfinished\":\n",
        "{\"level\":\"info\",\"id\":$ID,\"result\":\"logged\"}\n",
        "sent {\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{}}\n",
    ] {
        assert_eq!(client.run(json!([{"write": format!("{before}{REPLY}\r\n")}])).await.text(), "é😀", "{before}");
    }
    assert_eq!(client.run(json!([{"write": "é\n", "encoding": "latin1"}])).await.text(), "run");
    assert_eq!(client.run(json!([{"send": REPLY, "bytewise": true}])).await.text(), "é😀");
    let log = instance.admin.get("/v1/servers/puppet/logs").await.text;
    assert!(log.contains("Welcome!") && log.contains("logged"), "{log}");
}

#[tokio::test]
async fn an_event_stream_is_read_however_it_is_spelled() {
    let (instance, _puppet) = Puppet::served("http", json!({})).await;
    let client = Client::of(&instance, "puppet", LEGACY).await;
    for stream in [
        format!("event: message\r\ndata: {REPLY}\r\n\r\n"),
        format!("data:{REPLY}\r\r"),
        format!("\u{feff}: hello\n\nid: 1\nretry: soon\ndata:\n\nvendor: x\nevent: ping\ndata: 1\n\ndata: {REPLY}\n\n"),
        format!("data: {}\n\n", REPLY.replace(",", ",\ndata: ")),
    ] {
        for bytewise in [false, true] {
            let actions = json!([head("Text/Event-Stream; charset=utf-8"), {"write": stream, "bytewise": bytewise}]);
            assert_eq!(client.run(actions).await.text(), "é😀", "{stream:?}");
        }
    }
    let never_closed = json!([{"send": REPLY}, {"gate": "never"}]);
    let laid_out = json!([head("text/plain"), {"write": format!("\u{feff}{}\n", REPLY.replace(",", ",\r\n"))}]);
    for actions in [never_closed, laid_out] {
        assert_eq!(client.run(actions).await.text(), "é😀");
    }
}

#[tokio::test]
async fn a_byte_that_is_not_utf8_spoils_only_itself() {
    for transport in ["stdio", "http"] {
        let (instance, _puppet) = Puppet::served(transport, json!({})).await;
        let actions = json!([{"send": REPLY.replace('😀', "!"), "encoding": "latin1"}]);
        assert_eq!(Client::of(&instance, "puppet", LEGACY).await.run(actions).await.text(), "\u{fffd}!");
    }
}

#[tokio::test]
async fn a_large_reply_arrives_whole_and_one_above_the_limit_fails_alone() {
    for (transport, frame) in [("stdio", "send"), ("http", "send"), ("http", "write")] {
        let (instance, puppet) = Puppet::served(transport, json!({})).await;
        let client = Client::of(&instance, "puppet", LEGACY).await;
        assert_eq!(client.run(json!([{frame: REPLY, "pad": 5 << 20}])).await.text().len(), "é😀".len() + (5 << 20));
        for reply in [REPLY, REPLY_WITH_ID_LAST] {
            assert!(
                client
                    .run(json!([{frame: reply, "pad": 17 << 20}]))
                    .await
                    .failure("upstream_failed")
                    .contains("16 MiB")
            );
        }
        assert_eq!(client.run(json!([])).await.text(), "run");
        assert_eq!(puppet.received("initialize").len(), 1);
    }
}

#[tokio::test]
async fn pipes_are_drained_whether_or_not_anybody_listens() {
    let flood = [json!({"stderr": "$PAD", "pad": 2 << 20}), json!({"write": "$PAD\n", "pad": 2 << 20})];
    let (instance, puppet) = Puppet::served("stdio", json!({"start": flood})).await;
    let client = Client::of(&instance, "puppet", LEGACY).await;
    assert_eq!(client.run(json!(flood)).await.text(), "run");

    let mut actions = vec![json!({"send": PROGRESS, "pad": 1 << 20}); 12];
    actions.push(json!({"ask": {"method": "ping"}}));
    let _never_read = client.start("tools/call", script(json!(actions))).await;
    let is_pong = |entry: &Value| entry["message"]["result"] == json!({});
    mcplane_tests::eventually(async || puppet.journal().iter().any(is_pong).then_some(()).ok_or("no pong")).await;
    assert_eq!(client.run(json!([])).await.text(), "run");
}

#[tokio::test]
async fn a_caller_that_gives_up_leaves_no_half_line_in_a_full_pipe() {
    let mut puppet = Puppet::start("stdio", json!({})).await;
    puppet.spec["timeouts"] = json!({"call": "2s"});
    let instance = crate::servers::gateway(&[("puppet", &puppet.spec)]).await;
    let client = Client::of(&instance, "puppet", LEGACY).await;
    client.run(json!([{"deaf": "hear"}])).await.text();
    client.call("run", json!({"text": "x".repeat(1 << 20)})).await.failure("upstream_timeout");
    puppet.open("hear");
    puppet.expect("notifications/cancelled", 1).await;
    assert_eq!(client.run(json!([])).await.text(), "run");
    assert_eq!(puppet.received("initialize").len(), 1);
}

#[tokio::test]
async fn a_reply_counts_though_the_process_ends_before_its_line_does() {
    let (instance, _puppet) = Puppet::served("stdio", json!({})).await;
    let client = Client::of(&instance, "puppet", LEGACY).await;
    assert_eq!(client.run(json!([{"write": REPLY}, {"exit": 0}])).await.text(), "é😀");
    assert_eq!(client.run(json!([])).await.text(), "run");
}
