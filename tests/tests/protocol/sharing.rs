//! Many callers on one connection.

use futures::future::join_all;
use serde_json::json;

use crate::client::{Client, ERAS, LEGACY, MODERN, script};
use crate::servers::{Puppet, gateway_starting};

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
