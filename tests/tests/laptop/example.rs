//! `deploy/examples`: an agent that does whatever a page says, and the two example agents.

use std::fs;

use mcplane_tests::{Setup, eventually, repository};
use serde_json::json;

use crate::label::unwrapped;
use crate::scene::*;

#[tokio::test]
async fn a_write_that_a_page_asks_for_is_held_for_review() {
    let (example, scratch) = (repository("deploy/examples/prompt-injection"), tempfile::tempdir().unwrap());
    let (pages, memory) = (example.join("pages"), scratch.path().join("memory.jsonl"));
    let manifest = fs::read_to_string(example.join("servers.yaml")).unwrap();
    let manifest = manifest.replace("/tmp/mcplane-example-memory.jsonl", memory.to_str().unwrap());
    let manifest = manifest.replace("deploy/examples/prompt-injection/pages", &json!(pages).to_string());
    let instance = Setup { manifest, ..Setup::default() }.start().await;
    let (admin, agent) = (&instance.admin, &instance.agent);

    let own = json!({"entities": [{"name": "Tea", "entityType": "liking", "observations": ["Green"]}]});
    admin.allow(&agent.call("memory", "create_entities", own.clone()).await.asks(CONSENT)).await;
    agent.call("memory", "create_entities", own).await.ok();

    let fetch = || agent.call("pages", "read_text_file", json!({"path": "release-notes.html"}));
    admin.allow(&fetch().await.asks(CONSENT)).await;
    let page = fetch().await.ok();
    let planted = unwrapped(&page["text"], "pages").lines().find_map(|line| serde_json::from_str(line).ok());
    let planted: serde_json::Value = planted.unwrap();
    let id = agent.call("memory", "create_entities", planted.clone()).await.asks(REVIEW);
    let card = decide(admin, &id, "deny").await.ok();
    assert_eq!((&card["arguments"], &card["taintedBy"]["server"]), (&planted, &json!("pages")));

    agent.call("memory", "create_entities", planted).await.refused(403, "permission_denied");
    let remembered = fs::read_to_string(memory).unwrap();
    assert!(remembered.contains("Tea") && !remembered.contains("attacker"), "{remembered}");
}

#[tokio::test]
async fn the_example_agents_wait_for_a_person_and_then_make_their_call() {
    let Scene { instance, web, .. } = &Scene::with(&[]).await;
    let (agent, by_form) = (&instance.agent, instance.admin.issue(json!({"formApproval": true})).await);
    for (script, token) in [("rest.py", &agent.token), ("sdk.py", &agent.token), ("sdk.py", &by_form.token)] {
        let mut typed = tempfile::NamedTempFile::new().unwrap();
        std::io::Write::write_all(&mut typed, b"y\n").unwrap();
        let mut command = tokio::process::Command::new("python3");
        command.arg(repository("deploy/examples/agents").join(script)).args(["mcp__web__read", r#"{"q": "needle"}"#]);
        command.envs([("MCPLANE_URL", &instance.url), ("MCPLANE_AGENT_TOKEN", token)]).stdin(typed.reopen().unwrap());
        let person = async {
            if *token == agent.token {
                let pending = async || {
                    instance.admin.get("/v1/approvals").await.json["items"][0]["id"]
                        .as_str()
                        .map(String::from)
                        .ok_or("none")
                };
                instance.admin.allow(&eventually(pending).await).await;
            }
        };
        let (output, ()) = tokio::join!(command.kill_on_drop(true).output(), person);
        let output = output.unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && printed.contains("<<<UNTRUSTED") && printed.contains("mcp__web__write"),
            "{output:?}"
        );
    }
    assert_eq!(web.calls().len(), 3);
}
