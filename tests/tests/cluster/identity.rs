//! Signing in with a ServiceAccount token.

use serde_json::{Value, json};

use crate::gateway::Gateway;
use crate::kubectl::becomes;
use crate::release::{Release, memory};

#[test]
fn a_service_account_signs_in_with_our_audience_once_claimed_and_its_pod_is_its_credential() {
    let release = Release::install("accounts");
    let gateway = Gateway::of(&release);
    release.apply(&memory("memory"));
    release.run("create serviceaccount stranger");
    let token = |options: &str| release.run(&format!("create token {options}")).trim().to_owned();
    let tools = |token: &str| {
        let (status, page) = gateway.send(token, "GET /v1/tools", Value::Null);
        (status, page["items"].as_array().map_or(0, Vec::len))
    };
    let bot = token("default --audience=mcplane");
    assert_eq!(tools(&bot), (401, 0));

    let binding = json!({"role": "admin", "subjects": [format!("system:serviceaccount:{}:default", release.0)]});
    let allowed = json!([{"name": "memory"}]);
    release.set_instance(json!({"ownerSubject": "ops", "roleBindings": [binding], "allowedStdioServers": allowed}));
    release.await_ready("memory");
    becomes((200, 9), || tools(&bot));
    assert_eq!(tools(&token("stranger --audience=mcplane")).1, 0);
    // The first has the API server's audience, as every pod's own token does.
    let (unsigned, _) = bot.rsplit_once('.').unwrap();
    for refused in [token("default"), token("default --audience=other"), format!("{unsigned}.AAAA")] {
        assert_eq!(tools(&refused), (401, 0));
    }
    assert_eq!(gateway.send(&bot, "DELETE /v1/servers/memory", Value::Null).0, 403, "an agent is never an admin");

    let pod = release.names("pod -l mcplane.dev/server=memory").remove(0).replace("pod/", "");
    let bound = |duration| {
        token(&format!(
            "default --audience=mcplane --bound-object-kind=Pod --bound-object-name={pod} --duration={duration}"
        ))
    };
    gateway.consent(&bound("10m"), "memory__read_graph", json!({}));
    assert_eq!(gateway.call_as(&bound("20m"), "memory__read_graph", json!({})).0, 200);
    assert_eq!(gateway.call_as(&bot, "memory__read_graph", json!({})).1["code"], "permission_request");
}
