//! Many callers on one connection.

use futures::future::join_all;
use serde_json::json;

use crate::client::{Client, ERAS, LEGACY, MODERN, script};
use crate::servers::{Puppet, gateway, gateway_starting};

#[tokio::test]
async fn ten_clients_share_one_handshake() {
    let puppet = Puppet::start("stdio", json!({})).await;
    let instance = gateway_starting(&[("puppet", &puppet.spec)]).await;
    let call = async |number: usize| Client::of(&instance, "puppet", ERAS[number % 2]).await.run(json!([])).await;
    for outcome in join_all((0..10).map(call)).await {
        assert_eq!(outcome.text(), "run");
    }
    assert_eq!(puppet.received("initialize").len(), 1);
}

#[tokio::test]
async fn calls_with_one_id_get_their_own_replies_in_any_order() {
    let (instance, puppet) = Puppet::served("stdio", json!({"tools": ["slow", "fast"]})).await;
    let one = Client::of(&instance, "puppet", LEGACY).await;
    for (round, other) in [one.clone(), Client::of(&instance, "puppet", LEGACY).await].into_iter().enumerate() {
        let overtake = async {
            puppet.expect("tools/call", round * 2 + 1).await;
            assert_eq!(other.call("fast", json!({})).await.text(), "fast");
            puppet.open(&round.to_string());
        };
        let (slow, ()) = tokio::join!(one.call("slow", json!({"script": [{"gate": round.to_string()}]})), overtake);
        assert_eq!(slow.text(), "slow");
    }
}

#[tokio::test]
async fn a_cancelled_call_is_cancelled_upstream_and_its_late_reply_goes_nowhere() {
    for (transport, outbound) in [("stdio", LEGACY), ("stdio", MODERN), ("http", LEGACY), ("http", MODERN)] {
        let (instance, puppet) = Puppet::served(transport, json!({"revision": outbound})).await;
        let bystander = Client::of(&instance, "puppet", LEGACY).await;
        let (signal, id) = match (transport, outbound) {
            ("http", MODERN) => ("closed", "id"),
            _ => ("notifications/cancelled", "requestId"),
        };
        let cancellations = async {
            puppet.expect("tools/call", 1).await;
            for (round, (inbound, hangs_up)) in
                [(LEGACY, false), (LEGACY, true), (MODERN, true)].into_iter().enumerate()
            {
                let client = Client::of(&instance, "puppet", inbound).await;
                let mut call = Box::pin(client.start("tools/call", script(json!([{"gate": "late"}]))));
                let calls = tokio::select! {
                    _ = &mut call => panic!("the call ended by itself"),
                    calls = puppet.expect("tools/call", round + 2) => calls,
                };
                if !hangs_up {
                    client.tell(json!({"method": "notifications/cancelled", "params": {"requestId": 1}})).await;
                    assert_eq!(call.as_mut().await.try_next().await, None);
                }
                drop(call);
                assert_eq!(puppet.expect(signal, round + 1).await[round]["params"][id], calls[round + 1]["id"]);
            }
            puppet.open("late");
        };
        let (outcome, ()) = tokio::join!(bystander.run(json!([{"gate": "late"}])), cancellations);
        assert_eq!((outcome.text(), bystander.run(json!([])).await.text()), ("run", "run"));
    }
}

#[tokio::test]
async fn two_applications_with_one_token_never_get_each_others_questions() {
    let (instance, puppet) = Puppet::served("stdio", json!({})).await;
    let client = Client::of(&instance, "puppet", MODERN).await;
    let asking = client.run(json!([{"gate": "both"}, {"ask": {"method": "roots/list"}}]));
    let other = async {
        puppet.expect("tools/call", 1).await;
        client.run(json!([{"gate": "done"}])).await
    };
    let conduct = async {
        puppet.expect("tools/call", 2).await;
        puppet.open("both");
    };
    let asked = async {
        let outcome = asking.await;
        puppet.open("done");
        outcome
    };
    let (asked, other, ()) = tokio::join!(asked, other, conduct);
    assert_eq!((asked.questions.len(), other.questions.len()), (0, 0));
    assert!(asked.result.to_string().contains("cannot tell which caller"), "{}", asked.result);
}

#[tokio::test]
async fn a_busy_server_keeps_its_lists_and_its_resources() {
    let busy = Puppet::start("stdio", json!({"resources": ["busy://a"], "prompts": ["p"]})).await;
    let idle = Puppet::start("stdio", json!({"resources": ["idle://a"]})).await;
    let instance = gateway(&[("busy", &busy.spec), ("idle", &idle.spec)]).await;
    let client = Client::connect(&instance.agent, "/mcp", LEGACY).await;
    let before = client.result("resources/list", json!({})).await;
    let changed = json!({"notify": {"method": "notifications/resources/list_changed"}});
    let mut stream = client.listen(&[]).await;
    let work = client.call("mcp__busy__run", json!({"script": [changed, {"deaf": "done"}, {"gate": "done"}]}));
    let meanwhile = async {
        stream.until("notifications/resources/list_changed").await;
        assert_eq!(client.result("resources/list", json!({})).await, before);
        client.result("resources/read", json!({"uri": "idle://a"})).await;
        busy.open("done");
    };
    tokio::join!(work, meanwhile);
}

#[tokio::test]
async fn a_link_leads_back_to_the_server_that_gave_it() {
    let settings = json!({"resources": ["note://a"]});
    let (one, two) = (Puppet::start("stdio", settings.clone()).await, Puppet::start("stdio", settings).await);
    let instance = gateway(&[("one", &one.spec), ("two", &two.spec)]).await;
    let client = Client::connect(&instance.agent, "/mcp", LEGACY).await;
    assert_eq!(client.request("resources/read", json!({"uri": "note://a"})).await.error["code"], -32602);
    let link =
        r#"{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"resource_link","uri":"note://a","name":"a"}]}}"#;
    client.call("mcp__two__run", json!({"script": [{"send": link}]})).await;
    client.result("resources/read", json!({"uri": "note://a"})).await;
    assert_eq!((one.received("resources/read").len(), two.received("resources/read").len()), (0, 1));
}

#[tokio::test]
async fn a_refused_subscription_and_an_unreadable_reply_say_why() {
    let (instance, _puppet) = Puppet::served("stdio", json!({"refusedUri": "note://bad"})).await;
    let client = Client::of(&instance, "puppet", LEGACY).await;
    let refusal = client.request("resources/subscribe", json!({"uri": "note://bad"})).await.error;
    assert_eq!(refusal, json!({"code": -32002, "message": "No such note."}));
    let broken = client.run(json!([{"send": r#"{"jsonrpc": "2.0", "id": $ID, "result": {"x": NaN}}"#}])).await;
    assert!(broken.failure("upstream_failed").contains("not valid MCP"));
}
