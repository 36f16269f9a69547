//! `mcplane import`.

use mcplane_tests::registry::Registry;
use mcplane_tests::shell::{Outcome, Running, admin, as_admin};
use mcplane_tests::{Instance, Upstream};
use serde_json::{Value, json};

const MARKER: &str = "import-marker";

/// A dry run that asks no package index, with an environment that fills only `SET_TOKEN`.
pub async fn dry_run(instance: &Instance, file: &[u8], words: &[&str]) -> Outcome {
    std::fs::write(instance.path("mcp.json"), file).unwrap();
    let words = [&["import", "mcp.json", "--dry-run", "--show-secrets", "--offline", "-o", "json"], words].concat();
    Running::start(as_admin(instance, &words).env_clear().env("SET_TOKEN", MARKER)).finish().await
}

/// The same file as people and their editors save it.
pub fn other_ways(text: &str) -> Vec<Vec<u8>> {
    let (inside, _) = text.rsplit_once('}').unwrap();
    let annotated = format!("// \"mine\"\n{}, /* done */ }}", inside.trim_end());
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    vec![format!("\u{feff}{}", text.replace('\n', "\r\n")).into(), annotated.into(), utf16]
}

pub fn find<'a>(list: &'a Value, kind: &str, name: &str) -> &'a Value {
    let mut items = list["items"].as_array().unwrap().iter();
    items.find(|item| item["kind"] == kind && item["metadata"]["name"] == name).unwrap_or(&Value::Null)
}

fn reference(server: &str, key: &str) -> Value {
    json!({"secretKeyRef": {"name": server, "key": key}})
}

#[tokio::test]
async fn package_lines_become_package_specs_whatever_wraps_them() {
    let instance = Instance::start(&[]).await;
    let npm = json!({"npm": {"package": "@acme/notes", "version": "1.2.3"}, "args": ["a b"]});
    let pypi = json!({"pypi": {"package": "notes", "version": "1.2"}, "args": ["a b"]});
    let cases = [
        (json!(["npx", "-y", "@acme/notes@1.2.3", "a b"]), &npm),
        (json!(["cmd", "/c", "npx", "-y", "@acme/notes@1.2.3", "a b"]), &npm),
        (json!(["C:\\Windows\\System32\\CMD.EXE", "/d", "/C", "npx -y @acme/notes@1.2.3 \"a b\""]), &npm),
        (json!(["C:\\Program Files\\nodejs\\npx.cmd", "--yes", "@acme/notes@1.2.3", "a b"]), &npm),
        (json!(["wsl", "npx", "@acme/notes@1.2.3", "a b"]), &npm),
        (json!(["npx -y @acme/notes@1.2.3", "a b"]), &npm),
        (json!(["/opt/bin/uvx", "notes==1.2", "a b"]), &pypi),
        (json!(["uvx.exe", "--from", "notes@1.2", "notes", "a b"]), &pypi),
        (json!(["uv", "tool", "run", "notes@1.2", "a b"]), &pypi),
        (json!(["npx", "-y", "notes@1.2"]), &json!({"command": ["npx"], "args": ["-y", "notes@1.2"]})),
        (json!(["npx", "github:ann/notes"]), &json!({"command": ["npx"], "args": ["github:ann/notes"]})),
        (json!(["/my apps/run", 8080, "$(HOME)"]), &json!({"command": ["/my apps/run"], "args": ["8080", "$$(HOME)"]})),
    ];
    let entry = |words: &Value| json!({"command": words[0], "args": words.as_array().unwrap()[1..]});
    let servers: Value =
        cases.iter().enumerate().map(|(index, (words, _))| (format!("Case {index}"), entry(words))).collect();
    let text = format!("{:#}", json!({"mcpServers": servers}));
    let list = dry_run(&instance, text.as_bytes(), &[]).await.json();
    for (index, (words, expected)) in cases.iter().enumerate() {
        assert_eq!(&&find(&list, "McpServer", &format!("case-{index}"))["spec"]["stdio"], expected, "{words}");
    }
    for file in other_ways(&text) {
        assert_eq!(dry_run(&instance, &file, &[]).await.json(), list);
    }
}

#[tokio::test]
async fn a_package_with_no_version_is_pinned_to_what_npm_says() {
    let (index, instance) = (Registry::start(Vec::new()).await, Instance::start(&[]).await);
    let mut command = as_admin(&instance, &["import", "-", "--dry-run", "-o", "json"]);
    command.env("npm_config_registry", format!("{}/npm/", index.url)).env("npm_config_cache", instance.path("npm"));
    let mut running = Running::start(command.env_remove("npm_config_offline").env("npm_config_noproxy", "127.0.0.1"));
    let list = running
        .types(r#"{"notes": {"command": "npx", "args": ["-y", "notes@latest"]}}"#)
        .finish()
        .await
        .says("pinned")
        .json();
    assert_eq!(list["items"][0]["spec"]["stdio"], json!({"npm": {"package": "notes", "version": "4.5.6"}}));
}

#[tokio::test]
async fn credentials_move_into_secrets_and_the_output_applies() {
    let instance = Instance::start(&[]).await;
    let (flag, database) = (format!("--token={MARKER}"), format!("postgres://ann:{MARKER}@db/shop"));
    let file = json!({
        "inputs": [{"id": "pin", "password": true}, {"id": "region", "default": "eu"}],
        "servers": {
            "local": {
                "command": "notes", "args": ["--api-key", MARKER, flag, database, "--header", format!("Authorization: Bearer {MARKER}")],
                "env": {"API_KEY": MARKER, "LEVEL": "${LEVEL:-info}", "PIN": "${input:pin}", "OTHER": "${env:SET_TOKEN}"},
            },
            "boxed": {"command": "docker", "args": ["run", "-e", format!("DB_PASSWORD={MARKER}"), "-e", "A=b", "notes"]},
            "far": {
                "url": format!("https://${{input:region}}.example.com/mcp?team=a&api_key={MARKER}%2B"),
                "headers": {"Authorization": format!("Bearer {MARKER}"), "X-Key": "${UNSET_KEY}", "X-Empty": "${UNSET:-}"},
            },
            "login": {"type": "sse", "url": format!("https://ann:{MARKER}@example.com/sse")},
        },
    });
    let list = dry_run(&instance, file.to_string().as_bytes(), &["--set", &format!("pin={MARKER}")]).await;
    assert!(!list.err.contains(MARKER));
    let list = list.says("--set UNSET_KEY=VALUE").json();
    for name in ["local", "boxed", "far", "login"] {
        let server = find(&list, "McpServer", name);
        assert!(server["spec"]["enabled"] == false && !server.to_string().contains(MARKER), "{server}");
    }
    let local = &find(&list, "McpServer", "local")["spec"]["stdio"];
    let arguments = ["--api-key", "$(INPUT_api-key)", "--token=$(INPUT_token)", "$(INPUT_argument)", "--header"];
    assert_eq!(local["args"], json!([&arguments[..], &["Authorization: Bearer $(INPUT_Authorization)"]].concat()));
    assert!(local["env"].as_array().unwrap().contains(&json!({"name": "LEVEL", "value": "info"})));
    assert_eq!(find(&list, "Secret", "local")["stringData"]["argument"], database);
    assert_eq!(
        find(&list, "McpServer", "boxed")["spec"]["stdio"]["args"],
        json!(["run", "-e", "DB_PASSWORD", "-e", "A=b", "notes"])
    );
    let far = json!({
        "url": "https://eu.example.com/mcp?team=a&api_key={api_key}", "bearerToken": reference("far", "Authorization"),
        "headers": [{"name": "X-Key", "valueFrom": reference("far", "UNSET_KEY")}],
        "variables": [{"name": "api_key", "valueFrom": reference("far", "api_key")}],
    });
    assert_eq!(find(&list, "McpServer", "far")["spec"]["remote"], far);
    assert_eq!(
        find(&list, "Secret", "far")["stringData"],
        json!({"Authorization": MARKER, "api_key": format!("{MARKER}+")})
    );
    instance.admin.apply(&[list]).await.ok();
}

#[tokio::test]
async fn what_cannot_be_carried_over_is_named_and_the_rest_is_imported() {
    let (upstream, instance) = (Upstream::start().await, Instance::start(&[]).await);
    instance.admin.put("/v1/servers/taken", json!({"spec": {"stdio": {"command": ["mine"]}}})).await.ok();
    let works = json!({"url": upstream.url, "headers": {"Authorization": format!("Bearer {MARKER}")}, "oauth": {}});
    let file = json!({"mcpServers": {
        "My Notes": works, "my-notes": {"url": upstream.url, "disabled": true}, "taken": {"url": upstream.url},
        "empty": {"type": "http", "url": ""}, "socket": {"type": "ws", "url": "ws://127.0.0.1"}, "host": {"url": "https://<tenant>.example.com"},
        "script": {"command": "cmd", "args": ["/c", "cd x && run"]}, "words": 7,
        "mcplane": {"url": format!("{}/mcp?names=short", instance.url)},
    }});
    std::fs::write(instance.path("mcp.json"), file.to_string()).unwrap();
    let causes = [
        "\"empty\": its URL is empty",
        "its type, ws",
        "--set tenant=VALUE",
        "shell script",
        "not an object",
        "--replace",
    ];
    let outcome = admin(&instance, &["import", "mcp.json"])
        .await
        .ok("Imported 2 of 9")
        .says("mcplane itself")
        .says("Not carried over: oauth");
    causes.into_iter().fold(outcome, Outcome::says).never_says(MARKER);
    instance.admin.reason("my-notes-2", "Disabled").await;
    assert!(upstream.received().is_empty());

    admin(&instance, &["import", "mcp.json", "--enable"]).await.ok("my-notes-2 is ready");
    assert_eq!(upstream.last_header("authorization").unwrap(), format!("Bearer {MARKER}"));
    admin(&instance, &["import", "mcp.json"]).await.ok("");
    instance.admin.ready("my-notes-2").await;
    instance.admin.reason("my-notes", "Disabled").await;

    dry_run(&instance, format!("{{\n\"a\": \"{MARKER}\" \"b\"}}").as_bytes(), &[])
        .await
        .fails("mcp.json: line 2")
        .never_says(MARKER);
    dry_run(&instance, b"{\"theme\": \"dark\"}", &[]).await.fails("no MCP servers");
}

#[tokio::test]
async fn importing_again_keeps_what_an_admin_has_set_and_replacing_lets_nobody_more_in() {
    let (upstream, instance) = (Upstream::start().await, Instance::start(&[]).await);
    let import = async |url: &str, more: &[&str]| {
        let file = json!({"mcpServers": {"far": {"url": url}, "near": {"command": "notes"}}});
        std::fs::write(instance.path("mcp.json"), file.to_string()).unwrap();
        admin(&instance, &[&["import", "mcp.json"], more].concat()).await.ok("Imported 2 of 2");
    };
    let spec = async |name: &str| instance.admin.get(&format!("/v1/servers/{name}")).await.ok()["spec"].take();
    let access = json!({"subjects": ["ann"]});
    let far = json!({"remote": {"url": upstream.url, "oauth": {}}, "access": access, "trust": "Trusted"});
    let near = json!({"stdio": {"command": ["notes"], "inheritEnv": ["SSH_AUTH_SOCK"]}});
    instance.admin.put("/v1/servers/far", json!({"spec": far})).await.ok();
    instance.admin.put("/v1/servers/near", json!({"spec": near})).await.ok();
    let before = [spec("far").await, spec("near").await];
    import(&upstream.url, &[]).await;
    assert_eq!([spec("far").await, spec("near").await], before);

    import(&format!("{}/other", upstream.url), &["--replace"]).await;
    let replaced = spec("far").await;
    assert_eq!((&replaced["access"], &replaced["trust"]), (&before[0]["access"], &json!("Untrusted")));
}

#[tokio::test]
async fn placeholders_that_multiply_or_nest_without_end_are_refused() {
    let instance = Instance::start(&[]).await;
    let doubled = (11..70).map(|at| (format!("V{at}"), format!("${{V{0}}}${{V{0}}}", at - 1)));
    let doubled: Value = doubled.chain([("V10".into(), "x".into())]).collect();
    let nested = json!({"A": "${B:-".repeat(50_000) + &"}".repeat(50_000)});
    for (env, limit) in [(doubled, "limit of 128 KiB"), (nested, "limit of 100 placeholders")] {
        let file = json!({"a": {"command": "a", "env": env}}).to_string();
        dry_run(&instance, file.as_bytes(), &[]).await.fails(limit);
    }
}

#[tokio::test]
async fn the_files_of_codex_gemini_and_opencode_keep_their_meaning() {
    let instance = Instance::start(&[]).await;
    let codex = "\u{feff}# mine\r\n[mcp_servers.notes]\r\ncommand = 'notes'\r\nargs = ['${A}']\r\nenv_vars = ['SET_TOKEN', 'UNSET']\r\n\
        startup_timeout_sec = 300\r\n[mcp_servers.db]\r\nurl = 'https://db.test/mcp'\r\nbearer_token_env_var = 'SET_TOKEN'\r\n\
        tool_timeout_sec = 90.5\r\n[mcp_servers.gateway]\r\ncommand = '/opt/mcplane'\r\nargs = ['connect']\r\n";
    let list = dry_run(&instance, codex.as_bytes(), &[]).await.says("\"gateway\": it is mcplane itself").json();
    let notes = &find(&list, "McpServer", "notes")["spec"];
    let variable = json!([{"name": "SET_TOKEN", "valueFrom": reference("notes", "SET_TOKEN")}]);
    assert_eq!(notes["stdio"], json!({"command": ["notes"], "args": ["$${A}"], "env": variable}));
    assert_eq!(notes["timeouts"], json!({"call": "5m", "max": "10m", "startup": "5m"}));
    assert_eq!([&notes["sharing"], &notes["clientFeatures"]], [&json!("Project"), &json!(["Elicitation", "Apps"])]);
    let db = &find(&list, "McpServer", "db")["spec"];
    assert_eq!([&db["remote"]["bearerToken"], &db["timeouts"]["call"]], [&reference("db", "SET_TOKEN"), &json!("91s")]);

    let gemini = json!({"command": "notes", "env": {"SET_TOKEN": "$SET_TOKEN"}, "timeout": 45000, "trust": false});
    let opencode = json!({"type": "local", "command": ["notes"], "environment": {"SET_TOKEN": "{env:SET_TOKEN}"}, "timeout": 45000});
    for file in [json!({"mcpServers": {"notes": gemini}}), json!({"mcp": {"notes": opencode}})] {
        let list = dry_run(&instance, file.to_string().as_bytes(), &[]).await.never_says("Not carried over").json();
        let notes = &find(&list, "McpServer", "notes")["spec"];
        assert_eq!(notes["stdio"], json!({"command": ["notes"], "env": variable}));
        assert_eq!([&notes["timeouts"]["call"], &notes["clientFeatures"]], [&json!("45s"), &Value::Null]);
        assert_eq!(find(&list, "Secret", "notes")["stringData"], json!({"SET_TOKEN": MARKER}));
    }
    let broken = format!("[mcp_servers.a]\nkey = {MARKER}");
    dry_run(&instance, broken.as_bytes(), &[]).await.fails("line 2: not valid TOML").never_says(MARKER);
}

#[tokio::test]
async fn a_profile_says_who_shares_an_imported_server() {
    let instance = Instance::start(&[]).await;
    let cases = [
        ("@playwright/mcp@0.0.83", "Conversation"),
        ("@modelcontextprotocol/server-sequential-thinking", "Conversation"),
        ("@modelcontextprotocol/server-memory", "User"),
        ("@modelcontextprotocol/server-filesystem", "Project"),
    ];
    for (package, sharing) in cases {
        let file = json!({"mcpServers": {"a": {"command": "npx", "args": ["-y", package]}}});
        let list = dry_run(&instance, file.to_string().as_bytes(), &[]).await.json();
        assert_eq!(find(&list, "McpServer", "a")["spec"]["sharing"], sharing);
    }
}

#[tokio::test]
async fn limits_on_tools_become_rules_and_a_timeout_names_its_setting() {
    let upstream = Upstream::start().await;
    let instance = Instance::start(&[mcplane_tests::standing_grant(&["db"])]).await;
    let file = format!("[mcp_servers.db]\nurl = '{}'\nenabled_tools = ['read']\ntool_timeout_sec = 1\n", upstream.url);
    std::fs::write(instance.path("config.toml"), file).unwrap();
    admin(&instance, &["import", "config.toml", "--enable"])
        .await
        .ok("policy import-db")
        .says("mcplane connect --print");
    instance.agent.call("db", "write", json!({})).await.refused(403, "policy_denied");
    assert!(upstream.calls().is_empty());
    let problem = instance.agent.call("db", "read", json!({"hang": true})).await.refused(504, "upstream_timeout");
    assert!(
        problem["detail"].as_str().unwrap().contains("spec.timeouts.call lets a call be silent for 1s"),
        "{problem}"
    );
}
