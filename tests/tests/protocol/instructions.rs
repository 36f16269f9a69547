//! Several servers' instructions, for a client that keeps only the start of their text.

use mcplane_tests::{Instance, resource, server};
use serde_json::json;

use crate::client::{Client, ERAS, LEGACY, each};
use crate::servers::Puppet;

const TOOL: &str = "read_instructions";

/// What Claude Code keeps of them.
fn kept(client: &Client) -> String {
    let units = Vec::from_iter(client.hello["instructions"].as_str().unwrap().encode_utf16().take(2048));
    String::from_utf16_lossy(&units)
}

#[tokio::test]
async fn each_server_gets_a_share_of_the_start_and_nothing_is_lost() {
    let texts = [
        ("a", format!("First. {} End of a.", "😀 word ".repeat(600))),
        ("b", format!("Second. {} End of b.", "word ".repeat(500))),
        ("c", "Third and short.".to_owned()),
    ];
    let mut resources = vec![
        resource("McpToolset", "all", json!({"tools": [{"server": "*"}]})),
        resource("McpToolset", "few", json!({"tools": [{"server": "*"}], "budget": {"tools": 2}})),
        resource("McpToolset", "short", json!({"tools": [{"server": "c"}]})),
    ];
    let mut puppets = Vec::new();
    for (name, text) in &texts {
        let puppet = Puppet::start("http", json!({"instructions": text})).await;
        resources.push(server(name, puppet.spec.clone()));
        puppets.push(puppet);
    }
    let instance = Instance::start(&resources).await;
    for (name, text) in &texts {
        instance.admin.ready(name).await;
        assert_eq!(Client::of(&instance, name, LEGACY).await.hello["instructions"], **text);
    }
    for (revision, path) in ERAS.into_iter().zip(["/mcp", "/mcp/toolsets/all"]) {
        let client = Client::connect(&instance.agent, path, revision).await;
        let kept = kept(&client);
        assert!(
            ["First. 😀", "Second. word", "Third and short.", TOOL].iter().all(|part| kept.contains(part)),
            "{kept}"
        );
        assert!(each(&client.tools().await, "name").contains(&TOOL));
        for (name, text) in &texts {
            assert!(client.hello["instructions"].as_str().unwrap().contains(text));
            assert!(client.call(TOOL, json!({"server": name})).await.text().ends_with(text));
        }
        assert_eq!(client.call(TOOL, json!({"server": "other"})).await.result["isError"], true);
    }

    let few = Client::connect(&instance.agent, "/mcp/toolsets/few", LEGACY).await;
    assert!(kept(&few).starts_with("The list of tools is cut") && kept(&few).contains("Third"), "{}", kept(&few));
    assert!(!kept(&few).contains(TOOL) && each(&few.tools().await, "name").len() == 2);
    let short = Client::connect(&instance.agent, "/mcp/toolsets/short", LEGACY).await;
    assert_eq!(kept(&short), "The MCP server \"c\" says of its own tools:\nThird and short.");
    assert_eq!(each(&short.tools().await, "name"), ["mcp__c__run"]);
    assert_eq!(short.call(TOOL, json!({"server": "a"})).await.result["isError"], true);
}
