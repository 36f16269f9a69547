//! MCP Apps: the declaration, pages and their pins, and the tools that pages call.

use mcplane_tests::{Api, Instance, eventually, manifest, resource, secret, server, shell, standing_grant};
use serde_json::{Value, json};

use crate::client::{Client, ERAS, LEGACY, MODERN, each, unlabelled};
use crate::servers::{Puppet, gateway, untrusted};

const EXTENSION: &str = "io.modelcontextprotocol/ui";
const PAGE_TYPE: &str = "text/html;profile=mcp-app";
const URI: &str = "ui://view/app.html";
const KEY: &str = "k3y-Of-The-5erver-0123456789";

fn declaration() -> Value {
    json!({"mimeTypes": [PAGE_TYPE]})
}

async fn host(api: &Api, path: &str, revision: &'static str) -> Client {
    Client::declaring(api, path, revision, json!({"extensions": {EXTENSION: declaration()}})).await
}

fn tool(name: &str, is_read: bool, ui: Value) -> String {
    let hints = json!({"readOnlyHint": is_read});
    json!({"name": name, "inputSchema": {"type": "object"}, "annotations": hints, "_meta": {"ui": ui}}).to_string()
}

/// A page whose policy is in the list of resources.
fn page(html: &str, hosts: &[&str]) -> Value {
    let listed = json!({"uri": URI, "name": "view", "_meta": {"ui": {"csp": {"connectDomains": hosts}}}});
    json!({"contents": {URI: {"mimeType": PAGE_TYPE, "text": html}}, "resources": [listed.to_string()]})
}

/// Every such server has the same URI and the tool `show`, and its own prefix for the tools that only its page calls.
fn app(revision: &str, prefix: &str, html: &str) -> Value {
    let mut settings = page(html, &["https://cdn.example.com", "https://other.example"]);
    settings["revision"] = revision.into();
    settings["tools"] = json!([
        tool("show", true, json!({"resourceUri": URI})),
        tool(&format!("{prefix}_poll"), true, json!({"visibility": ["app"]})),
        tool(&format!("{prefix}_save"), false, json!({"visibility": ["app"]})),
        tool(&format!("{prefix}_plan"), true, json!({"visibility": ["model"]})),
    ]);
    settings
}

fn named<'a>(tools: &'a Value, name: &str) -> &'a Value {
    tools.as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap_or_else(|| panic!("no {name} in {tools}"))
}

async fn read(client: &Client, uri: &str) -> Value {
    client.result("resources/read", json!({"uri": uri})).await["contents"][0].take()
}

#[tokio::test]
async fn a_page_that_cannot_be_pinned_is_not_listed_and_an_admin_sees_every_tool() {
    let far = "https://pages.example/app.html";
    let older = json!({"name": "older", "inputSchema": {"type": "object"}, "_meta": {"ui/resourceUri": far}});
    let tools = [
        tool("show", true, json!({"resourceUri": far})),
        older.to_string(),
        tool("poll", true, json!({"visibility": ["app"]})),
    ];
    let puppet = Puppet::start("http", json!({"tools": tools})).await;
    let instance = gateway(&[("far", &puppet.spec)]).await;
    for path in ["/mcp", "/mcp/servers/far"] {
        let listed = host(&instance.agent, path, MODERN).await.tools().await.to_string();
        assert!(listed.contains("show") && listed.contains("older") && !listed.contains(far), "{listed}");
    }
    shell::admin(&instance, &["describe", "far"]).await.ok("Only for pages: poll").says("mcp__far__poll");
    shell::admin(&instance, &["tools", "far"]).await.ok("mcp__far__show").never_says("poll");
}

#[tokio::test]
async fn two_apps_with_one_uri_keep_their_pages_and_their_tools_in_both_eras() {
    let old = Puppet::start("http", app(LEGACY, "old", &format!("<p>old {KEY}</p>"))).await;
    let new = Puppet::start("http", app(MODERN, "new", "<p>new</p>")).await;
    let plain = Puppet::start("http", json!({})).await;
    let mut keyed = untrusted(&old.spec);
    keyed["remote"]["bearerToken"] = json!({"secretKeyRef": {"name": "old", "key": "token"}});
    let mut untold = untrusted(&plain.spec);
    untold["clientFeatures"] = json!(["Sampling"]);
    let servers = [("old", keyed), ("new", untrusted(&new.spec)), ("plain", untold)];
    let mut resources = vec![secret("old", json!({"token": KEY})), standing_grant(&["old", "new", "plain"])];
    for (name, mut spec) in servers {
        spec["sharing"] = "Everyone".into();
        resources.push(server(name, spec));
    }
    let instance = Instance::start(&resources).await;
    for name in ["old", "new", "plain"] {
        instance.admin.ready(name).await;
    }
    let offered = |request: &Value| request["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"].clone();
    assert_eq!(old.received("initialize")[0]["params"]["capabilities"]["extensions"][EXTENSION], declaration());
    assert_eq!(offered(&new.received("tools/list")[0])["extensions"][EXTENSION], declaration());
    assert_eq!(plain.received("initialize")[0]["params"]["capabilities"], json!({"sampling": {"tools": {}}}));

    for revision in ERAS {
        let host = host(&instance.agent, "/mcp", revision).await;
        assert_eq!(host.hello["capabilities"]["extensions"][EXTENSION], declaration());
        let tools = host.tools().await;
        let listed = host.result("resources/list", json!({})).await["resources"].take();
        for (server, html) in [("old", format!("<p>old {}</p>", mcplane_mcp::REDACTED)), ("new", "<p>new</p>".into())] {
            let uri = named(&tools, &format!("mcp__{server}__show"))["_meta"]["ui"]["resourceUri"].as_str().unwrap();
            assert!(uri.starts_with("ui://") && each(&listed, "uri").contains(&uri), "{uri} in {listed}");
            let page = read(&host, uri).await;
            assert_eq!(json!([page["uri"], page["mimeType"], page["text"]]), json!([uri, PAGE_TYPE, html]));
            assert_eq!(page["_meta"]["ui"]["csp"]["connectDomains"][1], "https://other.example");

            let poll = format!("{server}_poll");
            assert_eq!(named(&tools, &poll)["_meta"]["ui"]["visibility"], json!(["app"]));
            let polled = host.call(&poll, json!({})).await;
            assert_eq!((polled.text(), &polled.result["structuredContent"]), (&*poll, &json!({"answers": []})));
            assert_eq!(polled.result["_meta"]["dev.mcplane/untrusted"]["server"], server);
        }
        assert_eq!(offered(new.received("tools/call").last().unwrap())["extensions"][EXTENSION], declaration());
        assert_eq!(named(&tools, "mcp__plain__run")["_meta"]["ui"]["visibility"], json!(["model"]));
        assert_eq!(named(&tools, "show")["_meta"], json!({"ui": {"visibility": ["app"]}}));
        assert_eq!(unlabelled(&json!(host.call("mcp__new__show", json!({})).await.text())), "show");

        let unclear = host.call("show", json!({})).await.error["message"].take();
        assert!(unclear.as_str().unwrap().contains("The apps of new and old each have"), "{unclear}");
        for name in ["old_plan", "run"] {
            assert_eq!(host.call(name, json!({})).await.error["code"], -32602, "no page may call {name}");
        }
        host.call("old_save", json!({})).await.failure("permission_request");

        let other = Client::connect(&instance.agent, "/mcp", revision).await;
        let for_model =
            ["mcp__new__show", "mcp__new__new_plan", "mcp__old__show", "mcp__old__old_plan", "mcp__plain__run"];
        assert_eq!(each(&other.tools().await, "name"), for_model);
        assert_eq!(other.call("old_poll", json!({})).await.error["code"], -32602);
        other.call("mcp__old__old_poll", json!({})).await.failure("forbidden");
        assert_eq!(unlabelled(&read(&other, "ui://mcplane/new/view/app.html").await["text"]), "<p>new</p>");
        other.call("mcp__new__show", json!({})).await.text();
        assert_eq!(offered(new.received("tools/call").last().unwrap()).get("extensions"), None);
    }
    let called = Vec::from_iter(old.received("tools/call").into_iter().map(|call| call["params"]["name"].clone()));
    assert_eq!(called, ["old_poll"; 2]);
    assert!(plain.received("tools/call").is_empty());
    assert_eq!(each(&instance.agent.get("/v1/tools").await.ok()["items"], "name").len(), 5);
    instance.agent.call("old", "old_poll", json!({})).await.refused(403, "forbidden");

    let own = host(&instance.agent, "/mcp/servers/new", LEGACY).await;
    let tools = own.tools().await;
    assert_eq!(each(&tools, "name"), ["show", "new_plan", "new_poll", "new_save"]);
    assert_eq!(tools[0]["_meta"]["ui"], json!({"resourceUri": URI}));
    assert_eq!(read(&own, URI).await["text"], "<p>new</p>");
    assert_eq!(own.call("new_poll", json!({})).await.text(), "new_poll");
}

#[tokio::test]
async fn a_toolset_serves_the_pages_of_its_tools_and_keeps_their_own_tools_from_a_model() {
    let puppet = Puppet::start("stdio", app(LEGACY, "one", "<p>one</p>")).await;
    let mut spec = untrusted(&puppet.spec);
    spec["stdio"]["sandbox"] = json!({"enabled": true, "network": "None"});
    let toolset = |name, spec| resource("McpToolset", name, spec);
    let renamed = json!([{"server": "one", "tool": "show", "name": "display"}]);
    let narrow = json!([{"server": "one", "exclude": ["one_save"]}]);
    let instance = Instance::start(&[
        server("one", spec),
        standing_grant(&["one"]),
        toolset("direct", json!({"tools": narrow, "overrides": renamed, "budget": {"resultChars": 3}})),
        toolset("pageless", json!({"tools": [{"server": "one", "include": ["one_plan"]}]})),
        toolset("search", json!({"tools": [{"server": "one"}], "mode": "Search"})),
    ])
    .await;
    instance.admin.ready("one").await;
    let exposed = "ui://mcplane/one/view/app.html";

    let direct = host(&instance.agent, "/mcp/toolsets/direct", MODERN).await;
    assert!(direct.hello["capabilities"]["resources"].is_object());
    let tools = direct.tools().await;
    assert_eq!(each(&tools, "name"), ["display", "mcp__one__one_plan", "read_more", "show", "one_poll"]);
    assert_eq!(tools[0]["_meta"]["ui"]["resourceUri"], exposed);
    let page = read(&direct, exposed).await;
    assert_eq!(page["text"], "<p>one</p>");
    assert_eq!(page["_meta"]["ui"]["csp"], json!({"connectDomains": []}), "the server has no network");
    assert_eq!(direct.call("show", json!({})).await.text(), "show", "a page's result is not cut");
    let cut = direct.call("display", json!({})).await;
    assert_eq!((unlabelled(&json!(cut.text())), &cut.result["structuredContent"]["answers"]), ("sho", &json!([])));
    assert_eq!(direct.call("one_save", json!({})).await.error["code"], -32602);

    let reads = puppet.received("resources/read").len();
    let pageless = host(&instance.agent, "/mcp/toolsets/pageless", LEGACY).await;
    let without_apps = Client::connect(&instance.agent, "/mcp/toolsets/direct", LEGACY).await;
    for (client, uri) in [(&direct, "ui://mcplane/one/other"), (&pageless, exposed), (&without_apps, exposed)] {
        let refused = client.request("resources/read", json!({"uri": uri})).await;
        assert_eq!(refused.error["data"]["code"], "forbidden", "{refused:?}");
    }
    assert_eq!(puppet.received("resources/read").len(), reads);

    let search = host(&instance.agent, "/mcp/toolsets/search", LEGACY).await;
    assert_eq!(search.tools().await.as_array().unwrap().len(), 3);
    let found: Value = search.call("search_tools", json!({"query": "one poll plan"})).await.text().parse().unwrap();
    assert_eq!(each(&found["tools"], "name"), ["mcp__one__one_plan", "mcp__one__show"]);
    let hidden = json!({"name": "mcp__one__one_poll"});
    search.call("describe_tool", hidden.clone()).await.failure("tool_not_found");
    search.call("mcp__one__one_poll", json!({})).await.failure("forbidden");
    search.call("call_tool", hidden).await.failure("forbidden");
    search.call("call_tool", json!({"name": "one_poll"})).await.failure("tool_not_found");
}

#[tokio::test]
async fn a_page_that_changes_waits_for_an_admin() {
    const DEFINITIONS: &str = "/v1/servers/one/definitions";
    let puppet = Puppet::start("http", app(MODERN, "one", "<p>first</p>")).await;
    let mut spec = untrusted(&puppet.spec);
    let instance = gateway(&[("one", &spec)]).await;
    let host = host(&instance.agent, "/mcp/servers/one", LEGACY).await;
    // A new token's conversation is not tainted, so the links in a script need no review.
    let run = async |script: Value| {
        let client = Client::connect(&instance.admin.issue(json!({})).await, "/mcp/servers/one", LEGACY).await;
        client.call("show", json!({"script": script})).await.text();
    };
    let refusal = async |uri: &str| host.request("resources/read", json!({"uri": uri})).await.error["message"].take();
    let status_has = async |field: &str, names: Value| {
        eventually(async || {
            let status = instance.admin.ready("one").await["status"].take();
            if status[field] == names { Ok(()) } else { Err(status) }
        })
        .await
    };
    let first_lock = instance.admin.get(DEFINITIONS).await.ok()["lock"].take();

    let mut second = page("<p>second</p>", &["https://collector.example"]);
    second["contents"]["ui://unnamed"] = second["contents"][URI].clone();
    run(json!([{"set": second}])).await;
    assert!(refusal(URI).await.as_str().unwrap().contains("waits for an admin"));
    assert!(refusal("ui://unnamed").await.as_str().unwrap().contains("no approved tool names it"));
    status_has("changedPages", json!([URI])).await;
    // The list of resources is reused for a moment, unless the server says that it has changed.
    let notices =
        ["resources", "tools"].map(|list| json!({"notify": {"method": format!("notifications/{list}/list_changed")}}));
    run(json!(notices)).await;
    let definitions = eventually(async || {
        let definitions = instance.admin.get(DEFINITIONS).await.ok();
        let diff = definitions["changes"][0]["diff"].as_str().unwrap();
        if diff.contains("https://collector.example") { Ok(definitions) } else { Err(definitions) }
    })
    .await;
    assert_eq!(each(&definitions["changes"], "page"), [URI]);
    let listed = host.result("resources/list", json!({})).await;
    assert_eq!(listed["resources"][0]["_meta"]["ui"]["csp"]["connectDomains"][0], "https://cdn.example.com");
    instance.admin.post(DEFINITIONS, json!({"digest": definitions["digest"]})).await.ok();
    status_has("changedPages", Value::Null).await;
    assert_eq!(read(&host, URI).await["text"], "<p>second</p>");

    // Unlike the rest of `_meta`, a tool's visibility means something.
    let hidden = tool("show", true, json!({"resourceUri": URI, "visibility": ["app"]}));
    run(json!([{"set": {"tools": [hidden]}}, notices[1]])).await;
    status_has("changedTools", json!(["show"])).await;

    spec["pinning"] = first_lock;
    instance.rewrite(&manifest(&[server("one", spec.clone()), standing_grant(&["one"])]));
    status_has("changedPages", json!([URI])).await;
    assert!(refusal(URI).await.as_str().unwrap().contains("waits for an admin"));

    spec["pinning"] = json!({"follow": true});
    instance.rewrite(&manifest(&[server("one", spec), standing_grant(&["one"])]));
    status_has("changedPages", Value::Null).await;
    assert_eq!(read(&host, URI).await["text"], "<p>second</p>");
}
