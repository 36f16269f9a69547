//! Who shares a server's process or session, and what follows from an agent's project.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use mcplane_tests::shell::{Running, admin, piped};
use mcplane_tests::{Instance, eventually, resource, server, standing_grant};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::scene::*;

/// A run of `mcplane connect` in a folder.
struct Agent {
    run: Running,
    last_id: u32,
}

impl Agent {
    async fn start(instance: &Instance, token: &str, folder: &Path) -> Self {
        let mut command = piped(instance, &["connect"]);
        command.current_dir(folder).env("MCPLANE_DATA_DIR", instance.path("data")).env("MCPLANE_TOKEN", token);
        let mut agent = Self { run: Running::start(&mut command), last_id: 0 };
        let client = json!({"name": "coder", "version": "1"});
        agent
            .ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}))
            .await;
        agent
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.run
            .types(&format!("{}\n", json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})));
        let mark = format!(r#""id":{},"#, self.last_id);
        eventually(async || {
            let printed = self.run.sees(&mark).await;
            serde_json::from_str(printed.lines().find(|line| line.contains(&mark)).unwrap())
        })
        .await
    }

    async fn attempt(&mut self, tool: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let mut reply = self.attempt(tool, arguments).await;
        assert!(reply["result"].is_object() && reply["result"]["isError"] != true, "{reply}");
        reply["result"].take()
    }

    /// The id of the approval that the call needs.
    async fn held(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.attempt(tool, arguments).await;
        let fields = &reply["result"]["_meta"];
        assert_eq!(fields["dev.mcplane/error"]["code"], "permission_request", "{reply}");
        fields["dev.mcplane/approval"]["id"].as_str().unwrap().into()
    }

    async fn pid_of(&mut self, server: &str) -> i64 {
        self.call(&format!("{server}__about"), json!({})).await["structuredContent"]["pid"].as_i64().unwrap()
    }

    async fn tools(&mut self) -> String {
        self.ask("tools/list", json!({})).await["result"]["tools"].to_string()
    }
}

/// A temporary folder is hidden by default, and a project never is.
fn projects() -> (TempDir, [PathBuf; 2]) {
    let root = tempfile::Builder::new().prefix("projects").tempdir().unwrap();
    let folders = ["a", "b é"].map(|name| root.path().canonicalize().unwrap().join(name));
    for folder in &folders {
        fs::create_dir_all(folder.join(".git/hooks")).unwrap();
        fs::write(folder.join("README.md"), format!("in {}", folder.display())).unwrap();
    }
    (root, folders)
}

async fn connect_token(instance: &Instance) -> String {
    instance.admin.issue(json!({"issuedFor": "connect"})).await.token
}

fn shared(name: &str, sharing: &str) -> Value {
    with(unruly(name, json!({})), "sharing", json!(sharing))
}

fn installed(program: &str) -> String {
    format!("{}/node/node_modules/.bin/{program}", std::env::var("MCPLANE_TEST_CACHE").unwrap())
}

fn files(arguments: &[&str]) -> Value {
    let program = installed("mcp-server-filesystem");
    server("files", json!({"stdio": {"command": [program], "args": arguments}, "sharing": "Project"}))
}

fn coding_agents(servers: &[&str], destinations: &[&str]) -> Value {
    let grant = json!({"subjects": ["owner"], "servers": servers, "destinations": destinations, "codingAgents": true});
    resource("McpPolicy", "agents", json!({"standingGrants": [grant]}))
}

fn working_directory(pid: i64) -> PathBuf {
    fs::read_link(format!("/proc/{pid}/cwd")).unwrap()
}

#[tokio::test]
async fn each_form_of_sharing_has_its_own_number_of_processes() {
    let forms = [("all", "Everyone"), ("user", "User"), ("project", "Project"), ("chat", "Conversation")];
    let mut resources = Vec::from_iter(forms.map(|(name, sharing)| shared(name, sharing)));
    resources.push(standing_grant(&forms.map(|(name, _)| name)));
    let instance = Instance::start(&resources).await;
    for (name, _) in forms {
        instance.admin.ready(name).await;
    }
    let (_root, [a, b]) = projects();
    let token = connect_token(&instance).await;
    let mut agents = Vec::new();
    let processes = || descendants(&instance).iter().filter(|(_, line)| line.contains("unruly")).count();
    for folder in [&a, &a, &b] {
        agents.push(Agent::start(&instance, &token, folder).await);
        assert!(agents.last_mut().unwrap().tools().await.contains("chat__about"));
    }
    assert_eq!(processes(), 4, "a listing starts nothing");

    let mut pids = Vec::new();
    for (name, expected) in
        [("all", [true, true]), ("user", [true, true]), ("project", [true, false]), ("chat", [false, false])]
    {
        pids.clear();
        for agent in &mut agents {
            pids.push(agent.pid_of(name).await);
        }
        assert_eq!([pids[0] == pids[1], pids[0] == pids[2]], expected, "{name}");
        assert_eq!(working_directory(pids[2]) == b, !expected[1], "{name}");
        assert_eq!(agents[0].pid_of(name).await, pids[0]);
    }

    // A conversation's process ends with its client, even one that is killed.
    agents.pop();
    ended(pids[2]).await;
    assert_eq!(agents[0].pid_of("chat").await, pids[0]);
    instance.rewrite(&mcplane_tests::manifest(&resources[..3]));
    ended(pids[0]).await;
}

#[tokio::test]
async fn only_a_token_for_connect_names_a_project_and_only_an_ordinary_folder_is_one() {
    let instance = Instance::start(&[shared("project", "Project"), standing_grant(&["project"])]).await;
    let (root, [a, _]) = projects();
    let token = connect_token(&instance).await;
    let own = about(&instance.agent, "project").await["pid"].as_i64().unwrap();
    std::os::unix::fs::symlink(a.join(".git"), root.path().join("link")).unwrap();
    let home = std::env::home_dir().unwrap();
    assert_eq!(Agent::start(&instance, &instance.agent.token, &a).await.pid_of("project").await, own);
    for folder in [Path::new("/"), &home, &a.join(".git/hooks"), &root.path().join("link")] {
        assert_eq!(Agent::start(&instance, &token, folder).await.pid_of("project").await, own, "{folder:?}");
    }
    assert_ne!(Agent::start(&instance, &token, &a).await.pid_of("project").await, own);
}

#[tokio::test]
async fn copies_are_bounded_and_end_when_idle() {
    let idle = with(shared("brief", "Conversation"), "timeouts", json!({"idle": "1s"}));
    let instance = Instance::start(&[shared("chat", "Conversation"), idle, standing_grant(&["chat", "brief"])]).await;
    let pid = async |server, chat: i32| {
        about(&instance.agent.in_conversation(&chat.to_string()), server).await["pid"].as_i64().unwrap()
    };
    let mut pids = Vec::new();
    for chat in 0..16 {
        pids.push(pid("chat", chat).await);
    }
    assert_eq!(pid("chat", 0).await, pids[0]);
    pid("chat", 16).await;
    ended(pids[1]).await;
    assert_eq!([pid("chat", 0).await, pid("chat", 2).await], [pids[0], pids[2]]);

    let first = pid("brief", 0).await;
    ended(first).await;
    assert_ne!(pid("brief", 0).await, first);
}

#[tokio::test]
async fn a_process_that_was_started_only_to_be_listed_stops_long_before_its_idle_timeout() {
    let sleeper = |name, sharing| with(shared(name, sharing), "timeouts", json!({"idle": "30m"}));
    let resources = [sleeper("project", "Project"), sleeper("user", "User"), standing_grant(&["project"])];
    let instance = Instance::start(&resources).await;
    let (_root, [folder, _]) = projects();
    let mut agent = Agent::start(&instance, &connect_token(&instance).await, &folder).await;
    let copy = agent.pid_of("project").await;
    instance.admin.reason("project", "Sleeping").await;
    let processes = || descendants(&instance).iter().filter(|(_, line)| line.contains("unruly")).count();
    until("only the project's copy and the other server run", async || processes() == 2).await;
    assert!(agent.tools().await.contains("project__about"));
    assert_eq!(agent.pid_of("project").await, copy);
    assert_eq!(processes(), 2);
}

#[tokio::test]
async fn a_process_starts_with_its_users_key_and_ends_with_it() {
    let keyed = |mut stdio: Value| {
        stdio["command"] = json!(["node", "--input-type=module", "-e", include_str!("../../fixtures/shell.mjs")]);
        stdio["userKey"] = json!({"env": "KEY", "description": "A personal key"});
        server("shell", json!({"stdio": stdio}))
    };
    let instance = Instance::start(&[standing_grant(&["shell"])]).await;
    let Instance { admin, agent, .. } = &instance;
    for (refused, words) in [
        (with(keyed(json!({})), "sharing", json!("Everyone")), "sharing must be User"),
        (keyed(json!({"env": [{"name": "KEY", "value": "fixed"}]})), "must not set"),
        (keyed(json!({"http": {"port": 8000, "path": "/"}})), "takes no userKey"),
    ] {
        let reply = admin.apply(&[refused]).await;
        assert!(reply.status >= 400 && reply.text.contains(words), "{}", reply.text);
    }
    admin.apply(&[keyed(json!({}))]).await.ok();
    admin.reason("shell", "LoginRequired").await;
    let run = async |script: &str| agent.call("shell", "run", json!({"script": script})).await;
    assert_eq!(run("true").await.json["code"], "login_required");
    assert!(!descendants(&instance).iter().any(|(_, line)| line.contains("input-type")));
    let account = admin.get("/v1/accounts/shell").await.ok();
    assert_eq!(account["description"], "A personal key");

    let mut pids = Vec::new();
    for key in ["first-key-93ab", "the-second-key-40cd"] {
        admin.put("/v1/accounts/shell", json!({"key": key})).await.ok();
        let result = run("echo \"<$PPID> ${#KEY} $KEY\"").await.ok()["result"]["content"].to_string();
        let (before, after) = result.split_once(&format!("> {} [REDACTED]", key.len())).expect(&result);
        pids.push(before.rsplit('<').next().unwrap().parse().expect(after));
        let log = admin.get("/v1/servers/shell/logs").await.text;
        assert!(log.contains("[owner] started with the key [REDACTED]"), "{log}");
    }
    ended(pids[0]).await;
    assert!(admin.delete("/v1/accounts/shell").await.status < 300);
    ended(pids[1]).await;
    assert_eq!(run("true").await.json["code"], "login_required");
}

#[tokio::test]
async fn a_coding_agent_writes_inside_its_own_project_and_nowhere_else() {
    let web = mcplane_tests::Upstream::start().await;
    let policy = coding_agents(&["files", "web"], &["docs.test"]);
    let instance = Instance::start(&[files(&["."]), web.server("web"), policy]).await;
    let (_root, [a, b]) = projects();
    fs::write(b.join(".env"), "PASSWORD=made-up").unwrap();
    let token = connect_token(&instance).await;
    let write = |path: &Path| json!({"path": path, "content": "new"});
    let mut agent = Agent::start(&instance, &token, &b).await;
    // The first call is already tainted.
    let review = agent.held("files__write_file", write(&a.join("who.txt"))).await;
    assert_eq!(
        instance.admin.get(&format!("/v1/approvals/{review}")).await.ok()["taintedBy"]["server"],
        "mcplane:client"
    );
    for path in [".git/hooks/pre-commit", "AGENTS.md", "../who.txt"] {
        agent.held("files__write_file", write(Path::new(path))).await;
    }
    agent.call("files__write_file", write(Path::new("who.txt"))).await;
    assert_eq!([a.join("who.txt").exists(), b.join("who.txt").exists()], [false, true]);
    let read = agent.call("files__read_text_file", json!({"path": "README.md"})).await;
    assert!(read["content"][0]["text"].as_str().unwrap().contains(b.to_str().unwrap()), "{read}");
    instance.agent.call("files", "list_allowed_directories", json!({})).await.asks(CONSENT);

    let id = instance.agent.with_token(&token).get("/v1/whoami").await.ok()["id"].take();
    for (project, decision) in [(&b, "allow"), (&a, "ask")] {
        let arguments = write(&b.join("x"));
        let inquiry = json!({"tool": "files__write_file", "arguments": arguments, "tokenId": id, "project": project});
        assert_eq!(instance.admin.post("/v1/explain", inquiry).await.ok()["decision"], decision);
    }

    // Sensitive data holds back its own chat, and not the token's next one.
    let page = json!({"url": "https://docs.test/"});
    agent.call("web__read", page.clone()).await;
    agent.call("files__read_text_file", json!({"path": ".env"})).await;
    agent.held("web__read", page.clone()).await;
    Agent::start(&instance, &token, &a).await.call("web__read", page).await;

    let listed = eventually(async || {
        let all = items(&instance.admin, "/v1/conversations").await;
        all.into_iter().find(|it| it["project"] == json!(b)).ok_or("not described yet")
    });
    let listed = listed.await;
    assert!(listed["client"] == "coder" && listed["sensitive"] == true && listed["activeAt"].is_string(), "{listed}");
    admin(&instance, &["get", "conversations"]).await.ok("coder").says(b.to_str().unwrap());
}

#[tokio::test]
async fn the_project_is_the_root_unless_the_spec_leaves_roots_out() {
    let (_root, [a, b]) = projects();
    let rooted = files(&[a.to_str().unwrap()]);
    let mut fixed = with(rooted.clone(), "clientFeatures", json!(["Elicitation"]));
    fixed["metadata"]["name"] = "fixed".into();
    let instance = Instance::start(&[rooted, fixed, coding_agents(&["files", "fixed"], &[])]).await;
    let mut agent = Agent::start(&instance, &connect_token(&instance).await, &b).await;
    for (tool, folder) in [("files__list_allowed_directories", &b), ("fixed__list_allowed_directories", &a)] {
        until(tool, async || agent.call(tool, json!({})).await.to_string().contains(folder.to_str().unwrap())).await;
    }
    // Which of the two folders a relative path is in depends on when the server has taken its root.
    agent.held("files__write_file", json!({"path": "who.txt", "content": ""})).await;
}

#[tokio::test]
async fn a_server_can_be_confined_to_a_project_or_work_only_in_one() {
    let (_root, [a, b]) = projects();
    let needs_readme = |name| {
        with(mcplane_tests::shell::stdio_after(name, "test -f README.md || exit 1"), "sharing", json!("Project"))
    };
    let own = with(needs_readme("own"), "projects", json!([a]));
    let instance = Instance::start(&[own, needs_readme("anywhere"), standing_grant(&["own", "anywhere"])]).await;
    instance.admin.ready("own").await;
    let token = connect_token(&instance).await;
    let mut inside = Agent::start(&instance, &token, &a).await;
    assert_eq!(working_directory(inside.pid_of("own").await), a);

    let mut outside = Agent::start(&instance, &token, &b).await;
    until("the copy lists its tools", async || outside.tools().await.contains("anywhere__about")).await;
    assert_eq!(working_directory(outside.pid_of("anywhere").await), b);
    assert!(!outside.tools().await.contains("own__"));
    assert!(outside.attempt("own__about", json!({})).await.to_string().contains("There is no tool"));
    instance.agent.call("own", "about", json!({})).await.refused(404, "tool_not_found");
}

#[tokio::test]
async fn a_worktree_of_a_project_is_a_project_even_in_a_hidden_folder() {
    let (root, [_, b]) = projects();
    let main = root.path().canonicalize().unwrap().join("main");
    let script = "git init -q main && cd main && git -c user.name=a -c user.email=a@example.com commit -qm first --allow-empty \
        && git worktree add -q .claude/worktrees/feature && mkdir .claude/forged && cp .claude/worktrees/feature/.git .claude/forged";
    assert!(std::process::Command::new("sh").args(["-c", script]).current_dir(&root).status().unwrap().success());
    let own = with(shared("own", "Project"), "projects", json!([main]));
    let instance = Instance::start(&[files(&["."]), own, coding_agents(&["files", "own"], &[])]).await;
    let token = connect_token(&instance).await;
    let worktree = main.join(".claude/worktrees/feature");
    let write = |path: &str| json!({"path": path, "content": "new"});

    let mut agent = Agent::start(&instance, &token, &worktree).await;
    agent.call("files__write_file", write("new.txt")).await;
    assert!(worktree.join("new.txt").exists());
    agent.held("files__write_file", write(".git")).await;
    assert_eq!(working_directory(agent.pid_of("own").await), worktree);
    for other in [main.join(".claude/forged"), b] {
        assert!(!Agent::start(&instance, &token, &other).await.tools().await.contains("own__"), "{other:?}");
    }
}

#[tokio::test]
async fn an_answer_for_a_run_that_has_ended_serves_the_next_run_once() {
    let scene = Scene::start().await;
    let instance = &scene.instance;
    let (_root, [a, b]) = projects();
    let token = connect_token(instance).await;
    let start = async |folder| Agent::start(instance, &token, folder).await;
    let text = json!({"text": "hello"});

    // While its run lasts, an answer is that run's alone.
    let mut open = start(&a).await;
    instance.admin.allow(&open.held("web__read", json!({})).await).await;
    let mut first = start(&a).await;
    let consent = first.held("web__read", json!({})).await;
    open.call("web__read", json!({})).await;
    drop((open, first));
    instance.admin.allow(&consent).await;

    start(&b).await.held("web__read", json!({})).await;
    let mut second = start(&a).await;
    second.call("web__read", json!({})).await;
    let review = second.held("web__write", text.clone()).await;
    drop(second);
    instance.admin.allow(&review).await;

    let mut third = start(&a).await;
    third.call("web__read", json!({})).await;
    third.held("web__write", json!({"text": "another"})).await;
    third.call("web__write", text.clone()).await;
    third.held("web__write", text).await;
    drop(third);
    start(&a).await.held("web__read", json!({})).await;
    assert_eq!(scene.web.calls().iter().filter(|call| call["name"] == "write").count(), 1);
}

#[tokio::test]
async fn each_user_has_a_session_of_their_own_at_a_remote_server() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = std::process::Command::new(installed("mcp-server-everything"));
    command.arg("streamableHttp").env("PORT", port.to_string()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let everything = Running::start(&mut command);
    everything.sees("listening").await;
    let site = format!("http://127.0.0.1:{port}/mcp");
    let remote = |name, sharing| server(name, json!({"remote": {"url": site}, "sharing": sharing}));
    let mut own = remote("own", "User");
    own["spec"].as_object_mut().unwrap().remove("sharing");
    let grant =
        json!({"subjects": ["ann", "bob"], "servers": ["own", "common"], "writes": ["toggle-simulated-logging"]});
    let policy = resource("McpPolicy", "all", json!({"standingGrants": [grant]}));
    let instance = Instance::start(&[own, remote("common", "Everyone"), policy]).await;
    claim(&instance).await;
    let ann = instance.admin.issue(json!({"subject": "ann"})).await;
    let bob = instance.admin.issue(json!({"subject": "bob"})).await;
    for (server, expected) in
        [("own", ["Started", "Started", "Stopped"]), ("common", ["Started", "Stopped", "Started"])]
    {
        for (user, word) in [&ann, &bob, &ann].into_iter().zip(expected) {
            let reply = user.call(server, "toggle-simulated-logging", json!({})).await.ok();
            assert!(reply["text"].as_str().unwrap().contains(word), "{server}: {reply}");
        }
    }
}
