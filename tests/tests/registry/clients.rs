//! Each client's own way to name variables, folders and limits.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use mcplane_tests::binary;
use mcplane_tests::shell::{Outcome, Running};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::import::find;

const MARKER: &str = "clients-marker";
const DESKTOP: &str = ".config/Claude/claude_desktop_config.json";

struct Home(TempDir);

/// What a dry run made of the entry `it`.
struct Converted {
    spec: Value,
    secret: Value,
    rules: String,
    notes: String,
}

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: impl ToString) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text.to_string()).unwrap();
        path
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    async fn run(&self, name: &str, text: impl ToString, words: &[&str]) -> Outcome {
        let mut command = Command::new(binary("mcplane"));
        command
            .arg("import")
            .arg(self.write(name, text))
            .args(["--dry-run", "--show-secrets", "--offline", "-o", "json"])
            .args(words);
        command.env_clear().env("HOME", self.0.path()).env("PATH", "/usr/bin").env("PWD", "/elsewhere");
        command.env("SET_TOKEN", MARKER).env("EMPTY", "").env("DOCKER_HOST", "unix:///made/up.sock");
        command.env("PYTHONPATH", "/made/up");
        Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped())).finish().await
    }

    async fn import(&self, name: &str, text: impl ToString, words: &[&str]) -> Converted {
        let outcome = self.run(name, text, words).await;
        let notes = outcome.err.clone();
        let list = outcome.json();
        let spec = find(&list, "McpServer", "it")["spec"].clone();
        assert!(spec.is_object() && !spec.to_string().contains(MARKER) && !notes.contains(MARKER), "{spec} {notes}");
        let rules = find(&list, "McpPolicy", "import-it")["spec"]["rules"].as_array().cloned().unwrap_or_default();
        let rule = |rule: &Value| format!("{} {}", rule["action"], rule["when"].as_str().unwrap());
        let rules = Vec::from_iter(rules.iter().map(rule)).join("; ").replace("method == 'tools/call' && ", "");
        Converted {
            spec,
            secret: find(&list, "Secret", "it")["stringData"].clone(),
            rules: rules.replace('"', ""),
            notes,
        }
    }

    async fn entry(&self, name: &str, entry: Value) -> Converted {
        let section = if name.contains(".vscode") { "servers" } else { "mcpServers" };
        self.import(name, json!({section: {"it": entry}}), &[]).await
    }
}

impl Converted {
    fn variable(&self, name: &str) -> &Value {
        let variables = self.spec["stdio"]["env"].as_array().into_iter().flatten();
        let found = variables.into_iter().find(|variable| variable["name"] == name);
        match found.map(|variable| (variable, variable["valueFrom"]["secretKeyRef"]["key"].as_str())) {
            Some((_, Some(key))) => &self.secret[key],
            Some((variable, None)) => &variable["value"],
            None => &Value::Null,
        }
    }

    #[track_caller]
    fn says(&self, text: &str) -> &Self {
        assert!(self.notes.contains(text), "{}", self.notes);
        self
    }
}

#[tokio::test]
async fn a_token_that_the_program_fills_in_stays_out_of_its_command_line() {
    let home = Home::new();
    let arguments = ["--header", "Authorization:${AUTH}", "--header=X-Token: Bearer ${AUTH}"];
    let written = json!(arguments.map(|argument| argument.replace('$', "$$")));
    for (file, value) in [
        (DESKTOP, MARKER),
        ("shop/.mcp.json", MARKER),
        ("shop/.cursor/mcp.json", "${env:SET_TOKEN}"),
        ("shop/.vscode/mcp.json", "${env:SET_TOKEN}"),
        (".gemini/settings.json", "$SET_TOKEN"),
        ("shop/.roo/mcp.json", "${env:SET_TOKEN}"),
    ] {
        let it = home.entry(file, json!({"command": "bridge", "args": arguments, "env": {"AUTH": value}})).await;
        assert_eq!([&it.spec["stdio"]["args"], it.variable("AUTH")], [&written, &json!(MARKER)], "{file}");
    }
    // Claude Code fills this one in itself, from its own environment.
    let entry = json!({"command": "a", "args": ["${SET_TOKEN}", "${EMPTY}"], "env": {"SET_TOKEN": "${SET_TOKEN}"}});
    assert_eq!(home.entry("shop/.mcp.json", entry).await.spec["stdio"]["args"], json!(["$(INPUT_SET_TOKEN)", ""]));

    let script = "source .env; for f in a; do run ${f} ${1:?no} ${0%/*} ${OWN_KEY} ${API_KEY}; done";
    let it = home
        .entry("shop/.mcp.json", json!({"command": "sh", "args": ["-c", script], "env": {"OWN_KEY": MARKER}}))
        .await;
    assert_eq!(it.spec["stdio"]["args"][1], script.replace('$', "$$"));
}

#[tokio::test]
async fn a_reference_that_the_client_does_not_fill_in_is_never_stored_as_the_secret() {
    let home = Home::new();
    for reference in ["${SET_TOKEN}", "$SET_TOKEN", "%SET_TOKEN%", "op://Work/Shop/key", "$(gh auth token)"] {
        let it = home.entry(DESKTOP, json!({"command": "a", "env": {"API_KEY": reference}})).await;
        assert_eq!([it.variable("API_KEY"), &it.secret], [&json!(reference.replace('$', "$$")), &Value::Null]);
        it.says(&format!("{reference} is not filled in"));
    }
    let codex = "[mcp_servers.it]\ncommand = 'a'\nenv = { API_KEY = '${KEY}', DB_PASSWORD = '$ECRE7' }";
    let it = home.import("config.toml", codex, &["--set", &format!("KEY={MARKER}")]).await;
    assert_eq!(it.secret, json!({"KEY": MARKER, "DB_PASSWORD": "$ECRE7"}));

    let remote = json!({"url": "https://example.com/mcp?key={{KEY}}", "headers": {"Authorization": "Bearer ${TOKEN}"}});
    let it = home.import("settings.json", json!({"context_servers": {"it": remote}}), &[]).await;
    assert_eq!(it.spec["remote"]["bearerToken"]["secretKeyRef"]["key"], "TOKEN");
    assert!(it.says("--set TOKEN=VALUE").says("--set KEY=VALUE").secret.is_null());
}

#[tokio::test]
async fn a_projects_server_runs_from_that_project() {
    let home = Home::new();
    let script = json!({"command": "node", "args": ["tools/server.js"]});
    for file in [".gemini/settings.json", ".roo/mcp.json", ".kiro/settings/mcp.json", ".continue/mcpServers/a.json"] {
        assert_eq!(home.entry(&format!("shop/{file}"), script.clone()).await.spec["stdio"]["cwd"], home.path("shop"));
    }
    assert!(home.entry(".cursor/mcp.json", script).await.says("belongs to no project").spec["stdio"]["cwd"].is_null());

    let package =
        json!({"command": "uvx", "args": ["notes==1", "${workspaceFolderBasename}", "${PWD}", "~/a"], "cwd": "api"});
    let stdio = home.entry("shop/.vscode/mcp.json", package).await.spec["stdio"].take();
    assert_eq!(stdio["args"], json!(["shop", home.path("shop"), home.path("a")]));
    assert_eq!(stdio["cwd"], home.path("shop/api"));

    let plugin = json!({"command": "${CLAUDE_PLUGIN_ROOT}/run", "args": ["${CLAUDE_PROJECT_DIR}"]});
    let it = home.entry("plugin/.claude-plugin/plugin.json", plugin).await;
    assert_eq!(it.spec["stdio"], json!({"command": [home.path("plugin/run")], "args": ["."]}));
    let extension = json!({"command": "~/bin/a", "args": ["${extensionPath}${/}a.js"]});
    let it = home.entry("tool/gemini-extension.json", extension).await;
    assert_eq!(it.spec["stdio"], json!({"command": [home.path("bin/a")], "args": [home.path("tool/a.js")]}));

    let chosen = home.write(".nvm/versions/node/v18.0.0/bin/npx", "");
    let it = home.entry(DESKTOP, json!({"command": chosen, "args": ["notes@1.0.0"]})).await;
    assert_eq!(it.spec["stdio"]["command"], json!([chosen]));
}

#[tokio::test]
async fn timeouts_limits_and_numbers_are_read_as_the_client_reads_them() {
    let home = Home::new();
    for (file, more, expected) in [
        ("shop/.roo/mcp.json", json!({"timeout": 1800}), "30m"),
        ("cline_mcp_settings.json", json!({}), "1m"),
        ("mcp.json", json!({"timeout": 120}), "2m"),
        ("mcp.json", json!({"timeout": 3600, "autoApprove": []}), "1h"),
        ("mcp.json", json!({"timeout": 600_000, "autoApprove": []}), "10m"),
        ("shop/.mcp.json", json!({"timeout": 120}), "30m"),
    ] {
        let mut entry = more;
        entry["command"] = "a".into();
        assert_eq!(home.entry(file, entry).await.spec["timeouts"]["call"], expected, "{file}");
    }
    for (more, expected) in [
        (json!({"disabledTools": ["drop"]}), "Deny ((tool in [drop]))"),
        (json!({"type": "local", "tools": ["read"]}), "Deny (!(tool in [read]))"),
        (json!({"tools": ["*"]}), ""),
    ] {
        let mut entry = more;
        entry["command"] = "a".into();
        assert_eq!(home.entry("mcp.json", entry).await.rules, expected);
    }
    let older = json!({"excludeTools": ["it__drop"], "mcpServers": {"it": {"command": "a", "trust": true}}});
    let it = home.import(".gemini/settings.json", older, &[]).await;
    assert_eq!(it.says("without asking is not carried over").rules, "Deny ((tool in [drop]))");

    let numbers = r#"{"it": {"command": "a", "args": [1e3, 0.50], "env": {"PORT": 8080.0}}}"#;
    let it = home.import("mcp.json", numbers, &[]).await;
    assert_eq!([&it.spec["stdio"]["args"], it.variable("PORT")], [&json!(["1000", "0.5"]), &json!("8080")]);
}

#[tokio::test]
async fn values_come_from_the_files_that_the_client_reads() {
    let home = Home::new();
    home.write("shop/.env", format!("API_KEY='{MARKER}$x'\r\nLEVEL=debug\r\nMODE=a # why\r\n"));
    let entry =
        json!({"command": "a", "envFile": "${workspaceFolder}/.env", "env": {"LEVEL": "info", "PATH": "/more"}});
    let it = home.entry("shop/.vscode/mcp.json", entry.clone()).await;
    assert_eq!(it.secret, json!({"API_KEY": format!("{MARKER}$x")}));
    assert_eq!(["LEVEL", "MODE", "PATH"].map(|name| it.variable(name)), ["info", "a", "/usr/bin:/more"]);
    home.entry("other/.vscode/mcp.json", entry).await.says("no such file").says("Not carried over: envFile");

    let it = home.entry("shop/.gemini/settings.json", json!({"command": "a", "args": ["$MODE"]})).await;
    assert_eq!(it.spec["stdio"]["args"], json!(["a"]));

    home.write(".keys/shop", format!("{MARKER}\n"));
    let entry =
        json!({"type": "local", "command": ["a"], "environment": {"A": "{file:~/.keys/shop}", "B": "{file:gone}"}});
    let it = home.import("shop/opencode.json", json!({"mcp": {"it": entry}}), &[]).await;
    assert_eq!(it.says("--set gone=VALUE").secret, json!({"shop": MARKER}));
    let file = json!({"mcp": {"it": {"type": "local", "command": ["{file:.env}"]}}});
    home.run("shop/opencode.json", file, &[]).await.fails("used where no secret can be").never_says(MARKER);
}

#[tokio::test]
async fn a_container_keeps_its_engine_and_runs_once_if_it_has_a_name() {
    let home = Home::new();
    let entry =
        json!({"command": "docker", "args": ["run", "-i", "--name", "db", "--env=SET_TOKEN", "-e", "UNSET", "db"]});
    let it = home.entry("shop/.mcp.json", entry).await;
    assert_eq!(["DOCKER_HOST", "SET_TOKEN"].map(|name| it.variable(name)), ["unix:///made/up.sock", MARKER]);
    assert_eq!(it.says("--set UNSET=VALUE").spec["sharing"], "User");
    home.entry("mcp.json", json!({"command": "sh", "args": ["-c", "docker run -i db"]})).await.says("another program");
}

#[tokio::test]
async fn the_settings_of_zed_are_imported() {
    let home = Home::new();
    let agent = json!({
        "profiles": {"write": {"context_servers": {"it": {"tools": {"drop": false, "read": true}}}}},
        "tool_permissions": {"tools": {"mcp:it:write": {"default": "confirm"}, "mcp:other:read": {"default": "deny"}}},
    });
    let new = json!({"source": "custom", "command": "a", "args": ["b"], "env": {"API_KEY": MARKER}, "timeout": 90});
    let old = json!({"command": {"path": "a", "args": ["b"], "env": {"API_KEY": MARKER}}, "settings": {}});
    for entry in [new, old] {
        let servers = json!({"it": entry, "extension": {"settings": {"key": MARKER}}});
        let file = json!({"theme": "One", "context_server_timeout": 90, "agent": agent, "context_servers": servers});
        let it = home.import("shop/.zed/settings.json", format!("// mine\n{file}"), &[]).await;
        assert!(!it.says("an extension of Zed runs it").notes.contains("Not carried over"));
        assert_eq!(it.rules, "Deny ((tool in [drop])); Review (tool in [write])");
        assert_eq!(
            [&it.spec["stdio"]["args"][0], &it.spec["timeouts"]["call"], it.variable("API_KEY")],
            ["b", "90s", MARKER]
        );
    }
}

#[tokio::test]
async fn the_extensions_of_goose_are_imported() {
    let home = Home::new();
    home.write(".config/goose/secrets.yaml", format!("STORED: {MARKER}"));
    home.write(".config/goose/permission.yaml", "user:\n  never_allow: [it__drop, other__read]");
    let file = |entry: &str| format!("GOOSE_MODEL: a\nextensions:\n  developer: {{type: builtin}}\n  it:\n{entry}");
    let local = "    type: stdio\n    name: It\n    cmd: a\n    args: [-y, no, 007]\n    envs: {LEVEL: 2}\n    \
        env_keys: [SET_TOKEN, STORED, IN_KEYRING]\n    timeout: 600\n    bundled: null\n    available_tools: []";
    let it = home.import(".config/goose/config.yaml", file(local).replace('\n', "\r\n"), &[]).await;
    assert!(!it.says("a part of Goose").says("--set IN_KEYRING=VALUE").notes.contains("Not carried over"));
    assert_eq!([&it.spec["stdio"]["args"], &it.spec["timeouts"]["call"]], [&json!(["-y", "no", "007"]), &json!("10m")]);
    assert_eq!(it.secret, json!({"SET_TOKEN": MARKER, "STORED": MARKER}));
    assert_eq!(it.rules, "Deny ((tool in [drop]))");

    let remote = "    type: streamable_http\n    uri: https://example.com/mcp\n    envs: {TEAM: a}\n    \
        env_keys: [STORED]\n    headers: {Authorization: 'Bearer ${STORED}', X-Team: $TEAM}";
    let it = home.import(".config/goose/config.yaml", file(remote), &[]).await;
    assert_eq!(it.spec["remote"]["headers"], json!([{"name": "X-Team", "value": "a"}]));
    assert_eq!(it.secret, json!({"STORED": MARKER}));
    home.run("config.yaml", format!("extensions:\n  a: [{MARKER}\nb: :"), &[])
        .await
        .fails("not valid YAML")
        .never_says(MARKER);
}

#[tokio::test]
async fn the_files_of_continue_are_imported() {
    let home = Home::new();
    home.write(".continue/.env", format!("SHOP={MARKER}\nWHERE=https://example.com/mcp"));
    let file =
        |entry: &str| format!("name: Mine\nschema: v1\nmcpServers:\n  - uses: acme/notes\n  - name: It\n{entry}");
    let local = "    command: a\n    env:\n      A: ${{ secrets.SHOP }}\n      B: ${{secrets.GONE}}\n    \
        cwd: file:///srv/my%20app\n    connectionTimeout: 300000";
    let it = home.import(".continue/config.yaml", file(local), &[]).await;
    assert_eq!(it.says("Continue fetches").says("--set GONE=VALUE").secret, json!({"SHOP": MARKER}));
    assert_eq!([&it.spec["stdio"]["cwd"], &it.spec["timeouts"]["startup"]], ["/srv/my app", "5m"]);

    let remote = "    type: streamable-http\n    url: ${{ secrets.WHERE }}\n    apiKey: ${{ secrets.SHOP }}\n    \
        requestOptions: {verifySsl: false, headers: {X-Team: a}}";
    let it = home.import("shop/.continue/mcpServers/a.yaml", file(remote), &[]).await;
    let remote = &it.says("Not carried over: requestOptions.verifySsl").spec["remote"];
    assert_eq!([&remote["url"], &remote["headers"][0]["value"]], ["https://example.com/mcp", "a"]);
    assert_eq!(remote["bearerToken"]["secretKeyRef"]["key"], "SHOP");

    let older = json!([{"name": "it", "transport": {"type": "stdio", "command": "a"}}]);
    let it = home.import("config.json", json!({"experimental": {"modelContextProtocolServers": older}}), &[]).await;
    assert_eq!(it.spec["stdio"], json!({"command": ["a"]}));
}

#[tokio::test]
async fn no_part_of_a_credential_stays_in_a_command_or_a_variable() {
    let home = Home::new();
    let line = format!("env API_KEY={MARKER} TITLE='a b' npx -y notes@1.0.0");
    let it = home.entry(".cursor/mcp.json", json!({"command": line})).await;
    assert_eq!(
        [it.variable("API_KEY"), it.variable("TITLE"), &it.spec["stdio"]["npm"]["package"]],
        [MARKER, "a b", "notes"]
    );
    let file = json!({"it": {"command": format!("/opt/notes --token {MARKER}")}});
    home.run("mcp.json", file, &[]).await.fails("put them in args").never_says(MARKER);

    let variables = json!({"DB_PASSWORD": "pa$word", "API_KEY": "your-key-here"});
    let it = home.entry(".gemini/settings.json", json!({"command": "a", "env": variables, "timeout": "45000"})).await;
    assert_eq!(it.says("API_KEY looks like an example").secret, variables);
    assert_eq!(it.spec["timeouts"]["call"], "45s");
}

#[tokio::test]
async fn claude_code_s_settings_go_on_limiting_an_entry() {
    let home = Home::new();
    let entry = || json!({"command": "a"});
    home.write(".claude/settings.json", json!({"permissions": {"deny": ["mcp__it__drop", "mcp__other"]}}));
    let local = json!({"permissions": {"ask": ["mcp__it__send"]}, "disabledMcpjsonServers": ["it"]});
    home.write("shop/.claude/settings.local.json", local);
    let it = home.import("shop/.mcp.json", json!({"mcpServers": {"it": entry()}}), &["--enable"]).await;
    assert_eq!(it.rules, "Deny ((tool in [drop])); Review (tool in [send])");
    assert_eq!(it.says("switches it off").spec["enabled"], false);
    assert_eq!(home.entry(".claude.json", entry()).await.rules, "Deny ((tool in [drop]))");
    assert_eq!(home.entry("shop/.cursor/mcp.json", entry()).await.rules, "");

    home.write("shop/.claude/settings.json", json!({"permissions": {"deny": ["mcp__it__run(rm *)"]}}));
    let outcome = home.run("shop/.mcp.json", json!({"mcpServers": {"it": entry()}}), &[]).await;
    assert!(outcome.err.contains("Skipped") && outcome.err.contains("cannot be translated"), "{}", outcome.err);
}

#[tokio::test]
async fn what_an_entry_loses_of_its_surroundings_is_named() {
    let home = Home::new();
    for (entry, words) in [
        (json!({"command": "python3", "args": ["-m", "notes"]}), "no longer gets PYTHONPATH"),
        (json!({"command": "node", "args": ["/opt/mcp-server-set"]}), "may read SET_TOKEN"),
        (json!({"command": "docker", "args": ["compose", "run", "notes"]}), "through Compose"),
        (json!({"command": "java -jar notes.jar"}), "put them in args"),
        (json!({"url": "https://example.com/mcp", "headers": {"Host": "a"}}), "header Host is left out"),
    ] {
        home.entry("shop/.mcp.json", entry).await.says(words);
    }
}
