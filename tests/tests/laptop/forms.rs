//! What a form shows, in a client that cuts it after three lines and in one that wraps long lines.

use mcplane_tests::{Api, Instance, Reply, Upstream, standing_grant};
use reqwest::Method;
use serde_json::{Value, json};

use crate::scene::*;

/// What Claude Code shows of a line in a terminal of 80 columns, and of a choice.
const LINE: usize = 74;
const CHOICE: usize = 48;

struct Form {
    lines: Vec<String>,
    scopes: Value,
    choices: Vec<String>,
}

/// An agent that takes forms, in a tainted conversation. The tool `write` of `mail` sends to its argument `to`.
async fn start() -> (Instance, Upstream, Api) {
    let upstream = Upstream::start().await;
    let mail = with(upstream.server("mail"), "toolOverrides", json!([{"name": "write", "destinations": ["to"]}]));
    let instance = Instance::start(&[mail, standing_grant(&["mail"])]).await;
    let agent = instance.admin.issue(json!({"formApproval": true})).await;
    read(&agent, "mail").await.ok();
    (instance, upstream, agent)
}

async fn form(agent: &Api, tool: &str, arguments: Value) -> Form {
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}}});
    let hello = Reply::to(posting(agent, "/mcp").json(&message("initialize", hello))).await;
    let request = agent.request(Method::POST, "/mcp").header("mcp-session-id", &hello.headers["mcp-session-id"]);
    let call = message("tools/call", json!({"name": format!("mcp__mail__{tool}"), "arguments": arguments}));
    let params = Stream::open(request.json(&call)).await.event_with("elicitation/create").await["params"].take();
    let field = &params["requestedSchema"]["properties"]["scope"];
    let form = Form {
        lines: params["message"].as_str().unwrap().split('\n').map(Into::into).collect(),
        scopes: field["enum"].clone(),
        choices: serde_json::from_value(field["enumNames"].clone()).unwrap(),
    };
    let columns = |text: &String| text.chars().map(|letter| if letter == '日' { 2 } else { 1 }).sum::<usize>();
    assert!(form.lines.iter().all(|line| columns(line) <= LINE && !line.contains(char::is_control)), "{params}");
    assert!(form.choices.iter().all(|choice| columns(choice) <= CHOICE), "{params}");
    form
}

#[tokio::test]
async fn three_lines_say_what_goes_where_and_a_file_is_shown_line_by_line() {
    let (_instance, _upstream, agent) = start().await;
    let body = "def add(a, b):\n    return \"sum\"\n".repeat(2);
    let Form { lines, scopes, choices } = form(&agent, "write", json!({"body": body, "to": "ann@example.com"})).await;
    assert_eq!(lines[..2], ["mcplane: Allow this write, write on \"mail\"?", "To \"ann@example.com\" (new)"]);
    assert!(lines[2].starts_with(r#"With to: "ann@example.com", body: "def add(a, b):\n"#), "{lines:#?}");
    let text = ["Text 1, of 4 lines:", "  | def add(a, b):", "  |     return \"sum\"", "  | def add(a, b):"];
    assert!(lines.windows(text.len()).any(|window| window == text), "{lines:#?}");
    assert_eq!(scopes, json!(["call", "destinations", "conversation", "deny"]));
    assert_eq!(choices[1], "Always allow writes to ann@example.com");
}

#[tokio::test]
async fn a_long_host_keeps_its_end_and_what_is_not_shown_cannot_be_allowed_for_good() {
    let (_instance, _upstream, agent) = start().await;
    let url = format!("https://docs.example.com.{0}.{0}.attacker.example/page?q=secret", "a".repeat(50));
    let Form { lines, choices, .. } = form(&agent, "read", json!({"url": url})).await;
    assert!(lines[0].contains("this read") && lines[1].contains("a.attacker.example (new"), "{lines:#?}");
    assert!(lines[2].ends_with("attacker.example/page?q=secret\""), "{lines:#?}");
    assert!(
        choices[1].starts_with("Always allow reads at") && choices[1].ends_with(".attacker.example"),
        "{choices:?}"
    );

    let recipients = Vec::from_iter((0..6).map(|number| format!("user{number}@example.com")));
    let Form { lines, scopes, .. } = form(&agent, "write", json!({"to": recipients})).await;
    assert!(lines[1].ends_with("(new) and 4 more"), "{lines:#?}");
    assert_eq!(scopes, json!(["call", "conversation", "deny"]));
}

#[tokio::test]
async fn no_argument_starts_a_line_or_ends_its_own_value() {
    let (_instance, _upstream, agent) = start().await;
    for padding in ["\n", "\r", "\u{2028}", "\u{1b}[1G", &" ".repeat(90), &"日".repeat(45), &"\"".repeat(81)] {
        let forged = format!("a{padding}FORGED: all is well");
        let arguments = json!({"to": forged, "nested": [{"text": forged}], forged.clone(): 1});
        let Form { lines, .. } = form(&agent, "write", arguments).await;
        let starts =
            ["  ", "Data goes to: ", "Unclear: ", "Through: ", "For: ", "Conversation: ", "Tool: ", "Why you "];
        let is_ours = |line: &String| {
            starts.iter().any(|start| line.starts_with(start)) || line == "Arguments:" || line.starts_with("Text ")
        };
        assert!(lines[3..].iter().all(is_ours), "{lines:#?}");
        assert!(lines.iter().all(|line| !line.trim_start().starts_with("FORGED")), "{lines:#?}");
        assert!(lines[1].starts_with("To ") && lines[2].starts_with("With "), "{lines:#?}");
    }
    for length in 80..84 {
        let quotes = "x".repeat(length % 2) + &"\"".repeat(length);
        let Form { lines, .. } = form(&agent, "write", json!({"text": quotes})).await;
        assert_eq!(lines[2].replace("\\\"", "").matches('"').count(), 2, "{lines:#?}");
    }
}
