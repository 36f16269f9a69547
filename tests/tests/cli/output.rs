//! What is printed, whatever a server says and whoever reads it.

use mcplane_tests::shell::{Running, admin, agent, piped, stdio_after};
use mcplane_tests::{Instance, Upstream, standing_grant};
use serde_json::json;

const HOSTILE: &str = "a\u{1b}[2J\u{9b}\u{7}\r\u{202e}b";

#[tokio::test]
async fn a_servers_text_cannot_command_the_terminal() {
    let (upstream, mut tool) = (Upstream::start().await, Upstream::tool("read", true));
    tool["description"] = HOSTILE.into();
    upstream.set_tools(json!([tool]));
    let talker = stdio_after("talker", r"printf 'a\033[2J\302\233\007\r\342\200\256b\n' >&2");
    let instance = Instance::start(&[upstream.server("web"), talker, standing_grant(&["web"])]).await;
    instance.admin.ready("talker").await;
    let result = json!({"result": {"content": [{"type": "text", "text": HOSTILE}]}}).to_string();
    let call = ["call", "web", "read", &result];
    let mut commands = vec![vec!["describe", "web"]];
    for format in ["table", "json", "yaml"] {
        commands.extend([&["tools"][..], &["logs", "talker"], &call].map(|words| [words, &["-o", format]].concat()));
    }
    for words in commands {
        let printed = admin(&instance, &words).await.ok("202eb").out;
        assert!(!printed.contains(['\u{1b}', '\u{9b}', '\u{7}', '\r', '\u{202e}']), "{printed:?}");
    }
    assert_eq!(agent(&instance, &["tools", "web", "-o", "json"]).await.json()["items"][0]["description"], HOSTILE);
}

#[tokio::test]
async fn results_and_lists_are_whole_and_errors_exit_non_zero() {
    let upstream = Upstream::start().await;
    upstream.set_tools((0..1100).map(|number| Upstream::tool(&format!("t{number}"), true)).collect());
    let instance = Instance::start(&[upstream.server("web"), standing_grant(&["web"])]).await;
    assert_eq!(agent(&instance, &["tools", "web"]).await.out.lines().count(), 1 + 1100);
    let long = "x".repeat(9000);
    agent(&instance, &["call", "web", "t0", &format!("a={long}")]).await.ok(&long).says("<<<END UNTRUSTED");
    let failing = r#"error={"code": 1, "message": "no such row"}"#;
    agent(&instance, &["call", "web", "t0", failing]).await.fails("no such row").says("reported an error");
}

#[tokio::test]
async fn numbers_keep_their_digits() {
    let upstream = Upstream::start().await;
    let instance = Instance::start(&[upstream.server("web")]).await;
    agent(&instance, &["call", "web", "read", "n=98765432109876543210987654321.10"]).await.exits(3, "");
    admin(&instance, &["approvals", "-o", "json"]).await.ok("\"n\": 98765432109876543210987654321.10\n");
    admin(&instance, &["approvals", "-o", "yaml"]).await.ok("\"n\": 98765432109876543210987654321.10\n");
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let instance = Instance::start(&[]).await;
    for words in [&["get", "instance"], &["completions", "bash"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(Running::start(piped(&instance, words).stdout(writer)).finish().await.exits(141, "").err, "");
    }
}

#[tokio::test]
async fn bash_completes_commands() {
    let instance = Instance::start(&[]).await;
    let script = agent(&instance, &["completions", "bash"]).await.out;
    let probe = "COMP_WORDS=(mcplane desc); COMP_CWORD=1; _mcplane mcplane desc mcplane; echo \"${COMPREPLY[@]}\"";
    std::fs::write(instance.path("complete"), script + probe).unwrap();
    let completed = std::process::Command::new("bash").arg(instance.path("complete")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&completed.stdout), "describe\n");
}
