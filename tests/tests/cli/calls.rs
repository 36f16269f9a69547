//! `call`, and deciding what it asks.

use mcplane_tests::shell::{Running, admin, agent, piped, terminal};
use mcplane_tests::{Instance, Upstream, standing_grant};
use serde_json::{Value, json};

const PROMPT: &str = "Your answer";

async fn start() -> (Instance, Upstream) {
    let upstream = Upstream::start().await;
    (Instance::start(&[upstream.server("web")]).await, upstream)
}

async fn asked(instance: &Instance, words: &[&str]) -> String {
    let refused = agent(instance, &[words, &["-o", "json"]].concat()).await.exits(3, "/approvals/");
    serde_json::from_str::<Value>(&refused.out).unwrap()["approval"]["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn away_from_a_terminal_a_call_gives_the_link_and_works_once_approved() {
    let (instance, upstream) = start().await;
    let call = ["call", "web", "read", "--conversation", "c/1"];
    let id = asked(&instance, &call).await;
    let link = format!("{}/approvals/{id}", instance.url);
    assert_eq!(agent(&instance, &call).await.exits(3, &link).out, "");
    agent(&instance, &["approve", &id]).await.fails("Only a person").says("MCPLANE_TOKEN");
    admin(&instance, &["approvals"]).await.ok(&format!("{id} external_tools owner web read"));
    admin(&instance, &["approvals", &id]).await.ok(&format!("Through: {}", upstream.url)).says("is pending");
    assert!(upstream.calls().is_empty());

    admin(&instance, &["approve", &id]).await.ok("is allowed, with the scope conversation");
    agent(&instance, &call).await.ok("<<<UNTRUSTED");
    admin(&instance, &["get", "conversations"]).await.ok("c/1 owner yes web");

    let write = ["call", "mcp__web__write", "--conversation", "c/1"];
    admin(&instance, &["deny", &asked(&instance, &write).await]).await.ok("is denied");
    agent(&instance, &write).await.fails("error:");
    assert_eq!(upstream.calls().len(), 1);

    admin(&instance, &["untaint", "c/2"]).await.ok("had no taint there");
    admin(&instance, &["untaint", "c/1"]).await.ok("no taint now").never_says("had no");
    admin(&instance, &["describe", "conversation/c/1"]).await.ok("Tainted: no").says("Consents:");
    admin(&instance, &["revoke", "consent", "c/1"]).await.ok("no consent now").never_says("had no");
    assert_ne!(asked(&instance, &call).await, id);
}

#[tokio::test]
async fn several_approvals_are_decided_at_once() {
    let (instance, _upstream) = start().await;
    let ask = async |conversation| asked(&instance, &["call", "web", "read", "--conversation", conversation]).await;
    let [a, b, c, d] = [ask("a").await, ask("b").await, ask("c").await, ask("d").await];
    let is = |id: &str, state: &str| format!("{id} is {state}");
    admin(&instance, &["deny"]).await.exits(2, "required");
    admin(&instance, &["deny", &a, &b]).await.ok(&is(&a, "denied")).says(&is(&b, "denied"));
    agent(&instance, &["deny", "--all"]).await.fails("Only a person");
    admin(&instance, &["deny", "--all"]).await.ok(&is(&c, "denied")).says(&is(&d, "denied"));
    admin(&instance, &["deny", "--all"]).await.ok("Nothing is waiting");

    let [e, f, g] = [ask("e").await, ask("f").await, ask("g").await];
    admin(&instance, &["approve", &e, &a, &f]).await.fails("denied").never_says(&is(&f, "allowed"));
    admin(&instance, &["approve", &f, &g, "--scope", "always"]).await.ok(&is(&f, "allowed")).says(&is(&g, "allowed"));
}

#[tokio::test]
async fn a_grant_for_always_is_listed_and_revoked() {
    let (instance, _upstream) = start().await;
    let id = asked(&instance, &["call", "web", "read"]).await;
    admin(&instance, &["approve", &id, "--scope", "always"]).await.ok("scope always");
    let elsewhere = ["call", "web__read", "--conversation", "other"];
    agent(&instance, &elsewhere).await.ok("{}");
    let grants = admin(&instance, &["get", "grants", "-o", "json"]).await.json();
    admin(&instance, &["revoke", "grant", grants["items"][0]["id"].as_str().unwrap()]).await.ok("is revoked");
    asked(&instance, &elsewhere).await;
}

#[tokio::test]
async fn at_a_terminal_consent_and_review_are_asked_in_place() {
    let (instance, upstream) = start().await;
    terminal(&instance, &["call", "web", "read"]).answers(PROMPT, "").await.finish().await.exits(3, "/approvals/");
    assert!(upstream.calls().is_empty());
    let mut consent = terminal(&instance, &["call", "web", "read"]);
    consent.answers(PROMPT, "maybe\n1").await.finish().await.ok("to use the MCP server \"web\"?").says("<<<UNTRUSTED");

    let mut review =
        terminal(&instance, &["call", "web", "write", "n=123456789012345678901234567890", "to=a\u{202e}b"]);
    let denied = review.answers(PROMPT, "n").await.finish().await.fails("Allow this write");
    denied.says("\"n\": 123456789012345678901234567890").says(r"a\u202eb").says("first from read on web");
    assert_eq!(upstream.calls().len(), 1);
    terminal(&instance, &["call", "web", "write", "to=c"]).answers(PROMPT, "y").await.finish().await.ok("UNTRUSTED");
    assert_eq!(upstream.calls()[1]["arguments"], json!({"to": "c"}));
}

#[tokio::test]
async fn an_agents_token_is_not_asked_even_at_a_terminal_but_its_person_is() {
    let (instance, _upstream) = start().await;
    let call = ["call", "web", "read", "--token", &instance.agent.token];
    terminal(&instance, &call).finish().await.exits(3, "/approvals/").never_says(PROMPT);
    admin(&instance, &["approve"]).await.fails("name the approval");
    terminal(&instance, &["approve"]).answers(PROMPT, "2").await.finish().await.ok("with the scope call");
    agent(&instance, &call).await.ok("<<<UNTRUSTED");
}

#[tokio::test]
async fn values_are_typed_by_the_schema() {
    let (upstream, mut tool) = (Upstream::start().await, Upstream::tool("find.all", true));
    let text = json!({"type": "string"});
    tool["inputSchema"] = json!({"type": "object", "$defs": {"Id": text}, "properties": {
        "zip": text, "forced": text, "count": {"type": "integer"},
        "id": {"anyOf": [{"$ref": "#/$defs/Id"}, {"type": "null"}]},
    }});
    upstream.set_tools(json!([tool]));
    let instance = Instance::start(&[upstream.server("web"), standing_grant(&["web"])]).await;
    let call = async |words: &[&str]| agent(&instance, &[&["call", "web", "find.all"], words].concat()).await;
    call(&["zip=12345", "id=7", "count=3", "forced:=null", "tags=[1]", "q=a=b", "none="]).await.ok("");
    let typed = json!({"zip": "12345", "id": "7", "count": 3, "forced": null, "tags": [1], "q": "a=b", "none": ""});
    call(&[r#"{"zip": 1}"#]).await.ok("");
    Running::start(&mut piped(&instance, &["call", "web", "find.all", "-"]))
        .types("{\"a\":\n2}\n")
        .finish()
        .await
        .ok("");

    call(&["{\"a\": }"]).await.fails("not valid JSON");
    call(&["[1]"]).await.fails("a JSON object");
    call(&["a=1", "a=2"]).await.fails("given twice");
    call(&["a"]).await.fails("not KEY=VALUE");
    call(&["a:=b"]).await.fails("not JSON");
    agent(&instance, &["call", "web"]).await.fails("then its tool");
    agent(&instance, &["call", "web", "absent"]).await.fails("absent").says("`mcplane tools` lists");
    let sent: Vec<_> = upstream.calls().iter().map(|call| call["arguments"].clone()).collect();
    assert_eq!(sent, [typed, json!({"zip": 1}), json!({"a": 2})]);
}

#[tokio::test]
async fn consent_for_one_call_lasts_through_its_review() {
    let (instance, upstream) = start().await;
    terminal(&instance, &["call", "web", "read"]).answers(PROMPT, "2").await.finish().await.ok("<<<UNTRUSTED");
    let mut write = terminal(&instance, &["call", "web", "write"]);
    write.answers(PROMPT, "2").await.answers("Allow this write", "1").await.finish().await.ok("<<<UNTRUSTED");
    assert_eq!(upstream.calls().len(), 2);
}

#[tokio::test]
async fn going_through_approvals_goes_on_past_one_that_was_decided_elsewhere() {
    let (instance, _upstream) = start().await;
    let first = asked(&instance, &["call", "web", "read", "--conversation", "first"]).await;
    let second = asked(&instance, &["call", "web", "read", "--conversation", "second"]).await;
    let mut asking = terminal(&instance, &["approve"]);
    asking.sees(PROMPT).await;
    instance.admin.allow(&first).await;
    asking.types("n\nn\n").finish().await.ok("no longer pending").says(&format!("{second} is denied"));
}
