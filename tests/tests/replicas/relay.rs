//! A retry that reaches another gateway than the one that holds its call.

use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use hmac::{Hmac, Mac};
use mcplane_tests::{Instance, Postgres, Reply, Setup, Upstream, eventually, manifest, standing_grant};
use reqwest::{Method, Response};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::Pair;
use crate::puppet::{self, ANSWER, Puppet, answer_first, question, script};

const MIB: u64 = 1 << 20;

async fn start() -> (Pair, Puppet) {
    let puppet =
        Puppet::start(json!({"tools": [Upstream::tool("run", true).to_string()], "sharedSession": "both"})).await;
    let postgres = Postgres::start().await;
    let mut setup =
        Setup { manifest: manifest(&[puppet.server(), standing_grant(&["puppet"])]), ..Setup::on(&postgres) };
    // A response that is not read must stay open, however slow the machine is.
    setup.arguments.push("--client-timeout=10m".into());
    let one = setup.start().await;
    (Pair { two: one.replica().await, one, postgres }, puppet)
}

/// Starts a call on the first gateway and answers its question on the second. The puppet then runs `actions`.
async fn relayed(pair: &Pair, mut actions: Vec<Value>) -> Response {
    actions.insert(0, json!({"ask": question()}));
    let params = script(actions.into());
    let asked = puppet::call(&pair.one.agent, &params).await;
    puppet::request(&pair.two.agent, "tools/call", &answer_first(&params, &asked)).send().await.unwrap()
}

/// A response with a reply of 15 MiB, of which only the start has been read. A short response is the error.
async fn large_reply(pair: &Pair) -> Result<Response, String> {
    let reply = r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"$PAD"}]}}"#;
    let mut response = relayed(pair, vec![json!({"send": reply, "pad": 15 * MIB})]).await;
    let mut start = Vec::new();
    while start.len() < 16 << 10 {
        match response.chunk().await.unwrap() {
            Some(chunk) => start.extend_from_slice(&chunk),
            None => return Err(String::from_utf8_lossy(&start).into()),
        }
    }
    Ok(response)
}

#[tokio::test]
async fn relayed_replies_that_are_not_read_have_the_same_limit_as_others() {
    let (pair, _puppet) = start().await;
    let stored = || pair.postgres.number("SELECT COALESCE(SUM(octet_length(sealed)), 0) FROM mail");
    let mut unread = Vec::new();
    for _ in 0..10 {
        match large_reply(&pair).await {
            Ok(response) => unread.push(response),
            Err(refusal) => assert!(refusal.contains("128 MiB"), "{refusal}"),
        }
    }
    assert_eq!(unread.len(), 128 / 15, "the table holds {} MiB", stored() / MIB);
    // Base64 makes the limit a third larger.
    assert!(stored() < 192 * MIB, "the table holds {} MiB", stored() / MIB);
    let small = relayed(&pair, Vec::new()).await.text().await.unwrap();
    assert!(small.contains(ANSWER), "{small}");

    unread.clear();
    let rest = eventually(async || large_reply(&pair).await).await.text().await.unwrap();
    assert!(rest.len() as u64 > 14 * MIB && rest.trim_end().ends_with('}'));
    eventually(async || match stored() {
        ..MIB => Ok(()),
        bytes => Err(format!("the table still holds {bytes} bytes")),
    })
    .await;
}

/// Opens a row of `mail` as the store does.
fn unseal(instance: &Instance, sealed: &str) -> String {
    let master = std::fs::read_to_string(instance.path("data/master.key")).unwrap();
    let key = Hmac::<Sha256>::new_from_slice(master.trim().as_bytes()).unwrap().chain_update("store").finalize();
    let cipher = XChaCha20Poly1305::new_from_slice(&key.into_bytes()).unwrap();
    let bytes = BASE64_STANDARD.decode(sealed).unwrap();
    let (nonce, msg) = bytes.split_first_chunk::<24>().unwrap();
    String::from_utf8(cipher.decrypt(nonce.into(), Payload { msg, aad: b"mail" }).unwrap()).unwrap()
}

/// Whether the JSON holds the text as it is, as an array of bytes, or in Base64 at any offset.
fn holds(json: &str, text: &str) -> bool {
    let numbers = Vec::from_iter(text.bytes().map(|byte| byte.to_string())).join(",");
    let in_base64 = |offset: usize| {
        let rest = &text[offset..];
        json.contains(&BASE64_STANDARD.encode(&rest[..rest.len() / 3 * 3]))
    };
    json.contains(text) || json.contains(&numbers) || (0..3).any(in_base64)
}

#[tokio::test]
async fn no_relayed_message_holds_the_callers_token() {
    let (pair, _puppet) = start().await;
    pair.postgres.execute(
        "CREATE TABLE copies (sealed TEXT); \
        CREATE FUNCTION keep_copy() RETURNS trigger LANGUAGE plpgsql \
            AS 'BEGIN INSERT INTO copies VALUES (NEW.sealed); RETURN NEW; END'; \
        CREATE TRIGGER keep_copy BEFORE INSERT ON mail FOR EACH ROW EXECUTE FUNCTION keep_copy()",
    );
    let reply = relayed(&pair, Vec::new()).await.text().await.unwrap();
    assert!(reply.contains(ANSWER), "{reply}");

    let dump = pair.postgres.dump();
    let rows = dump.lines().filter_map(|line| line.strip_prefix("INSERT INTO public.copies VALUES ('"));
    let messages = Vec::from_iter(rows.map(|row| unseal(&pair.one, row.trim_end_matches("');"))));
    assert!(messages.iter().any(|message| holds(message, ANSWER)), "{messages:?}");
    for message in messages {
        assert!(!holds(&message, &pair.two.agent.token), "the token is in {message}");
    }
}

/// Has the first gateway send so many messages to all, and waits until the second has read them.
async fn flood(Pair { one, two, .. }: &Pair, count: usize) {
    let post = |instance: &Instance, body: Value| instance.admin.request(Method::POST, "/mcp").json(&body);
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
    let begun = Reply::to(post(one, json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}))).await;
    let session = &begun.headers["mcp-session-id"];
    // A gateway passes on each answer to a question that it did not ask.
    let answers = json!(vec![json!({"jsonrpc": "2.0", "id": "unknown", "result": {}}); 100]);
    for _ in 0..count / 100 {
        assert_eq!(Reply::to(post(one, answers.clone())).await.status, 202);
    }
    // The end of the session is the last of the messages.
    Reply::to(one.admin.request(Method::DELETE, "/mcp").header("mcp-session-id", session)).await.ok();
    eventually(async || {
        let ping = post(two, json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})).header("mcp-session-id", session);
        if Reply::to(ping).await.status == 404 { Ok(()) } else { Err("the session goes on") }
    })
    .await;
}

#[tokio::test]
async fn a_relayed_stream_that_is_read_late_is_whole_and_in_order_among_many_other_messages() {
    const NOTIFICATIONS: u64 = 2000;
    let (pair, _puppet) = start().await;
    let progress = |number: u64| {
        let params = format!(r#"{{"progressToken":$TOKEN,"progress":{number},"message":"$PAD"}}"#);
        let text = format!(r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{params}}}"#);
        // The first fills the sockets, so that the rest have to wait in a gateway.
        json!({"send": text, "pad": if number == 0 { 6 * MIB } else { 0 }})
    };
    let response = relayed(&pair, (0..NOTIFICATIONS).map(progress).collect()).await;
    flood(&pair, 3000).await;

    let mut messages = puppet::messages(&response.text().await.unwrap());
    let last = messages.pop().unwrap();
    let numbers = Vec::from_iter(messages.iter().map(|message| message["params"]["progress"].as_u64().unwrap()));
    assert_eq!(numbers.len() as u64, NOTIFICATIONS);
    assert_eq!(numbers, Vec::from_iter(0..NOTIFICATIONS));
    assert_eq!(last["result"]["structuredContent"]["answers"][0]["content"]["name"], ANSWER, "{last}");
}
