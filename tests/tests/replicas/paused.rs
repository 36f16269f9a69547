//! A request that waits for its client holds no lock and no connection to the database.

use mcplane_tests::{Api, Upstream, standing_grant};
use serde_json::{Value, json};

use crate::puppet::{self, ANSWER, Puppet, answer_first, question, script};
use crate::scene::*;

/// The puppet needs a person's consent, which is checked again for every answer and every update.
async fn consented(database: Database, puppet: &Puppet, web: &Upstream) -> (Scene, Api) {
    let scene = Scene::start(database, &[puppet.server(), web.server("web"), standing_grant(&["web"])]).await;
    let admin = &scene.instance.admin;
    let agent = scene.instance.agent.in_conversation("paused");
    admin.ready("web").await;
    admin.allow(&agent.call("puppet", "run", json!({})).await.asks(CONSENT)).await;
    (scene, agent)
}

/// Makes decisions that store a taint, and ones that store an approval.
async fn others_get_decisions(scene: &Scene, round: usize) {
    let other = scene.instance.admin.issue(json!({})).await;
    open_conversations(&other, "web", "read", &format!("round-{round}"), 4).await;
    write(&other.in_conversation(&format!("round-{round}-0")), "web").await.asks(REVIEW);
}

fn settings() -> Value {
    let resources = Vec::from_iter((0..16).map(|number| format!("note://{number}/")));
    json!({"tools": [Upstream::tool("run", true).to_string()], "resources": resources})
}

on_both_databases!(a_call_with_one_of_two_questions_answered_holds_up_no_decision);
async fn a_call_with_one_of_two_questions_answered_holds_up_no_decision(database: Database) {
    let puppet = Puppet::start(settings()).await;
    let web = Upstream::start().await;
    let (scene, agent) = consented(database, &puppet, &web).await;
    let mut first = question();
    first["jsonrpc"] = "2.0".into();
    first["id"] = "first".into();
    let params = script(json!([{"send": first.to_string()}, {"ask": question()}]));
    let mut response = puppet::call(&agent, &params).await;

    // If the check of consent needs this lock, the call pauses again in the middle of that check.
    let mut lock = scene.lock_subject().await;
    response = puppet::call(&agent, &answer_first(&params, &response)).await;
    lock.wait().await.unwrap();
    assert_eq!(response["result"]["resultType"], "input_required", "{response}");

    others_get_decisions(&scene, 0).await;
    response = puppet::call(&agent, &answer_first(&params, &response)).await;
    assert_eq!(response["result"]["structuredContent"]["answers"][0]["content"]["name"], ANSWER, "{response}");
}

on_both_databases!(a_subscription_that_is_not_read_holds_up_no_decision);
async fn a_subscription_that_is_not_read_holds_up_no_decision(database: Database) {
    let puppet = Puppet::start(settings()).await;
    let web = Upstream::start().await;
    let (scene, agent) = consented(database, &puppet, &web).await;
    let uris = settings()["resources"].take();
    let wanted = json!({"notifications": {"resourceSubscriptions": uris}});
    let mut stream = puppet::request(&agent, "subscriptions/listen", &wanted).send().await.unwrap();

    // The sockets fill up after a few of these updates, while consent is being checked for the rest.
    let update = |uri: &Value| {
        let params = json!({"uri": format!("{}$PAD", uri.as_str().unwrap())});
        json!({"notify": {"method": "notifications/resources/updated", "params": params}, "pad": 1 << 20})
    };
    let updates = Vec::from_iter(uris.as_array().unwrap().iter().map(update));
    // The script's URIs are links, and the conversation is tainted.
    let script = json!({"script": updates});
    scene.instance.admin.allow(&agent.call("puppet", "run", script.clone()).await.asks(crate::scene::REVIEW)).await;
    agent.call("puppet", "run", script).await.ok();
    let mut heard = String::new();
    while !heard.contains("notifications/resources/updated") {
        heard += &String::from_utf8_lossy(&stream.chunk().await.unwrap().expect(&heard));
    }

    for round in 0..8 {
        others_get_decisions(&scene, round).await;
    }
}
