//! A REST API as a server.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use mcplane_tests::{Api, Instance, Reply, secret, server, shell, standing_grant};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::scene::*;

const KEY: &str = "made-up-key-for-the-shop-0123456789";

/// Serves a document at `/openapi.json`, and an API beneath `/v1`.
#[derive(Clone)]
struct Shop {
    url: String,
    document: Arc<Mutex<String>>,
    received: Arc<Mutex<Vec<(String, HeaderMap)>>>,
}

fn document() -> Value {
    let body = json!({"content": {"application/json": {"schema": {"properties": {"to": {"type": "string"}}}}}});
    json!({"openapi": "3.1.0", "servers": [{"url": "/v1"}], "paths": {
        "/items/{id}": {"get": {"operationId": "get_item"}, "delete": {"operationId": "delete_item"}},
        "/orders": {"post": {"operationId": "order", "requestBody": body}, "trace": {"operationId": "echo"}},
    }})
}

impl Shop {
    async fn start(document: &Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shop = Self { url, document: Mutex::new(document.to_string()).into(), received: Arc::default() };
        let serving = shop.clone();
        let router = Router::new().fallback(async move |request: Request| serving.answer(request).await);
        tokio::spawn(axum::serve(listener, router).into_future());
        shop
    }

    async fn answer(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let body = String::from_utf8(axum::body::to_bytes(body, 1 << 20).await.unwrap().into()).unwrap();
        let line = format!("{} {} {body}", head.method, head.uri).trim().to_owned();
        self.received.lock().unwrap().push((line.clone(), head.headers.clone()));
        let with_key = [b"\x89PNG\0\0\0", KEY.as_bytes(), b"\0"].concat();
        let in_utf_16 =
            |to_bytes: fn(u16) -> [u8; 2]| Vec::from_iter(format!("鍵は {KEY} です").encode_utf16().flat_map(to_bytes));
        match head.uri.path() {
            "/openapi.json" => self.document.lock().unwrap().clone().into_response(),
            "/missing.json" | "/v1/items/missing" => (StatusCode::NOT_FOUND, "No such item.").into_response(),
            "/v1/items/locked" => StatusCode::UNAUTHORIZED.into_response(),
            "/v1/items/picture" => ([("content-type", "image/png")], &b"\x89PNG\0"[..]).into_response(),
            "/v1/items/archive" => with_key.into_response(),
            "/v1/items/latin" => ([("content-type", "text/plain; charset=latin1")], &b"caf\xe9"[..]).into_response(),
            "/v1/items/huge" => vec![b'x'; (16 << 20) + 1].into_response(),
            "/v1/items/moved" => Redirect::temporary("/v1/items/latin").into_response(),
            "/v1/items/little" => ([("content-type", "text/plain")], in_utf_16(u16::to_le_bytes)).into_response(),
            "/v1/items/big" => in_utf_16(u16::to_be_bytes).into_response(),
            "/v1/items/marked" => [vec![0xfe, 0xff], in_utf_16(u16::to_be_bytes)].concat().into_response(),
            "/v1/items/stray" => ([("content-type", "text/plain")], format!("{KEY}\0")).into_response(),
            "/v1/items/slash" => Redirect::permanent("/v1/items/slash/").into_response(),
            "/v1/items/onward" => Redirect::temporary(head.headers["x-onward"].to_str().unwrap()).into_response(),
            "/v1/items/away" => Redirect::temporary(head.headers["x-elsewhere"].to_str().unwrap()).into_response(),
            _ => {
                let headers = [("link", "</v1/items/2>; rel=next"), ("set-cookie", "user=first")];
                (headers, format!("{line} with {:?}", head.headers.get("authorization").map(|it| it.to_str())))
                    .into_response()
            }
        }
    }

    /// The requests that tools have made.
    fn calls(&self) -> Vec<String> {
        let lines = self.received.lock().unwrap().clone().into_iter().map(|(line, _)| line);
        lines.filter(|line| line.contains(" /v1/")).collect()
    }

    fn headers(&self) -> Vec<HeaderMap> {
        self.received.lock().unwrap().iter().map(|(_, headers)| headers.clone()).collect()
    }

    /// A server for this API, with the document of `host`.
    fn server(&self, name: &str, host: &Self) -> Value {
        let openapi = json!({"documentUrl": format!("{}/openapi.json", host.url)});
        let url = format!("{}/v1", self.url);
        server(name, json!({"remote": {"url": url, "openapi": openapi, "bearerToken": reference("shop", "key")}}))
    }
}

fn key() -> Value {
    secret("shop", json!({"key": KEY}))
}

async fn item(agent: &Api, id: &str) -> Reply {
    agent.call("shop", "get_item", json!({"id": id})).await
}

#[track_caller]
fn assert_result(reply: Reply, is_error: bool, parts: &[&str]) {
    let result = reply.ok()["result"].take();
    let has_parts = parts.iter().all(|part| result.to_string().contains(part));
    assert!(result["isError"] == is_error && has_parts, "{result}");
}

#[tokio::test]
async fn an_operation_is_decided_and_answered_like_any_tool() {
    let elsewhere = Shop::start(&json!({})).await;
    let mut described = document();
    described["servers"][0]["url"] = elsewhere.url.clone().into();
    described["components"] = json!({"schemas": {"Far": {"$ref": format!("{}/openapi.json#/A", elsewhere.url)}}});
    described["paths"]["/orders"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]["far"] =
        json!({"$ref": "#/components/schemas/Far"});
    let shop = Shop::start(&described).await;
    let mut declared = shop.server("shop", &shop);
    declared["spec"]["remote"]["headers"] = json!([{"name": "X-Elsewhere", "value": elsewhere.url}]);
    declared["spec"]["toolOverrides"] = json!([{"name": "order", "destinations": ["body.to"]}]);
    let instance = Instance::start(&[declared, key()]).await;
    let Instance { admin, agent, .. } = &instance;
    let status = admin.ready("shop").await["status"].take();
    assert_eq!((&status["toolCount"], &status["withheldTools"][0]["name"]), (&json!(3), &json!("echo")), "{status}");
    let listing = rpc(agent, "/mcp", "tools/list", json!({})).await.to_string();
    assert!(listing.contains("mcp__shop__get_item") && !listing.contains("dev.mcplane/route"), "{listing}");

    admin.allow(&item(agent, "1").await.asks(CONSENT)).await;
    assert!(shop.calls().is_empty());
    let parts = ["<<<UNTRUSTED", "GET /v1/items/a%20b%3F with", "[REDACTED]", "link: </v1/items/2>"];
    assert_result(item(agent, "a b?").await, false, &parts);
    assert!(shop.headers().iter().all(|headers| headers["authorization"] == format!("Bearer {KEY}")));

    let order = async |to: &str| agent.call("shop", "order", json!({"body": {"to": to}})).await;
    decide(admin, &order("ann").await.asks(REVIEW), "destinations").await.ok();
    order("ann").await.ok();
    order("bob").await.asks(REVIEW);
    agent.call("shop", "delete_item", json!({"id": "1"})).await.asks(REVIEW);
    assert_result(item(agent, "../orders").await, true, &["Nothing was sent", "only dots"]);
    let forged = json!({"dev.mcplane/route": {"method": "DELETE", "path": "/orders"}});
    let params = json!({"name": "mcp__shop__get_item", "arguments": {"id": "2"}, "_meta": forged});
    rpc(agent, "/mcp", "tools/call", params).await;
    assert_eq!(shop.calls(), ["GET /v1/items/a%20b%3F", r#"POST /v1/orders {"to":"ann"}"#, "GET /v1/items/2"]);
    assert!(column(admin, "/v1/audit", "tool").await.contains(&"order".into()));

    assert_result(item(agent, "missing").await, true, &["HTTP 404 Not Found", "No such item."]);
    assert_result(item(agent, "picture").await, false, &["image/png", &BASE64_STANDARD.encode(b"\x89PNG\0")]);
    assert_result(item(agent, "moved").await, false, &["café"]);
    assert_result(item(agent, "away").await, true, &["HTTP 307", "not followed"]);
    assert_result(item(agent, "archive").await, false, &["blob", "REDACTED"]);
    assert!(item(agent, "huge").await.refused(502, "upstream_failed").to_string().contains("16 MiB"));
    assert!(item(agent, "locked").await.refused(502, "upstream_failed").to_string().contains("credentials"));
    assert!(elsewhere.headers().is_empty() && shop.headers().iter().all(|headers| !headers.contains_key("cookie")));
}

#[tokio::test]
async fn a_redirect_reaches_no_other_operation() {
    let mut described = document();
    described["paths"]["/export"] = json!({"get": {"operationId": "export"}});
    described["paths"]["/items/all"] = json!({"get": {"operationId": "export_items"}});
    let onward = json!([{"name": "X-Onward", "in": "header", "schema": {"type": "string"}}]);
    described["paths"]["/items/{id}"]["get"]["parameters"] = onward;
    let shop = Shop::start(&described).await;
    let mut declared = shop.server("shop", &shop);
    declared["spec"]["remote"]["openapi"]["exclude"] = json!(["export*"]);
    let Instance { agent, .. } = &Instance::start(&[declared, key(), standing_grant(&["shop"])]).await;
    let onward = async |path| agent.call("shop", "get_item", json!({"id": "onward", "X-Onward": path})).await;
    for path in ["/v1/export", "/v1/items/all", "/v1/items/..%2Fexport", "/v1/undescribed", "/items/1"] {
        assert_result(onward(path).await, true, &["HTTP 307", path, "not followed"]);
    }
    assert_eq!(shop.calls(), ["GET /v1/items/onward"; 5]);
    assert_result(onward("/v1/items/2").await, false, &["GET /v1/items/2"]);
    assert_result(item(agent, "slash").await, false, &["GET /v1/items/slash/"]);
}

#[tokio::test]
async fn a_key_is_redacted_in_utf_16_with_no_charset() {
    let shop = Shop::start(&document()).await;
    let Instance { agent, .. } =
        &Instance::start(&[shop.server("shop", &shop), key(), standing_grant(&["shop"])]).await;
    assert_result(item(agent, "marked").await, false, &["鍵は [REDACTED] です"]);
    assert_result(item(agent, "little").await, false, &[r" \u0000[REDACTED]\u0000 "]);
    assert_result(item(agent, "big").await, false, &["blob", "REDACTEDREDACTED"]);
    assert_result(item(agent, "stray").await, false, &["[REDACTED]"]);
}

#[tokio::test]
async fn the_api_stores_no_key_in_a_documents_url() {
    let Instance { admin, .. } = &Instance::start(&[]).await;
    let spec = |query: &str| {
        let openapi = json!({"documentUrl": format!("https://api.invalid/openapi.json?{query}")});
        json!({"enabled": false, "remote": {"url": "https://api.invalid", "openapi": openapi}})
    };
    let keyed = spec(&format!("api_key={KEY}"));
    let applied = admin.apply(&[server("shop", keyed.clone())]).await;
    for reply in [applied, admin.put("/v1/servers/shop", json!({"spec": keyed})).await] {
        assert!(reply.status >= 400 && reply.text.contains("seems to hold a key"), "{}", reply.text);
        assert!(!reply.text.contains(KEY));
    }
    admin.get("/v1/servers/shop").await.refused(404, "not_found");
    admin.apply(&[server("shop", spec("version=2"))]).await.ok();
}

#[tokio::test]
async fn a_changed_document_changes_no_request_until_it_is_accepted() {
    let shop = Shop::start(&json!({})).await;
    let host = Shop::start(&document()).await;
    let Instance { admin, agent, .. } =
        &Instance::start(&[shop.server("shop", &host), key(), standing_grant(&["shop"])]).await;
    item(agent, "1").await.ok();

    *host.document.lock().unwrap() =
        document().to_string().replace("/items/", "/users/").replace("\"order\"", "\"buy\"");
    admin.post("/v1/servers/shop/connect", json!({})).await.ok();
    until("the change is seen", async || admin.ready("shop").await["status"]["newTools"] == json!(["buy"])).await;
    assert_eq!(admin.ready("shop").await["status"]["changedTools"], json!(["get_item", "delete_item"]));
    item(agent, "2").await.ok();
    agent.call("shop", "buy", json!({})).await.refused(404, "tool_not_found");

    let changes = admin.get("/v1/servers/shop/definitions").await.ok();
    assert!(changes.to_string().contains(r#"+    \"path\": \"/users/{id}\""#), "{changes}");
    admin.post("/v1/servers/shop/definitions", json!({"digest": changes["digest"]})).await.ok();
    until("the change is in force", async || admin.ready("shop").await["status"]["changedTools"].is_null()).await;
    item(agent, "3").await.ok();
    assert_eq!(shop.calls(), ["GET /v1/items/1", "GET /v1/items/2", "GET /v1/users/3"]);
    assert!(host.headers().iter().all(|headers| !headers.contains_key("authorization")));
}

#[tokio::test]
async fn a_document_that_cannot_be_used_or_may_not_be_fetched_is_named_in_the_status() {
    let shop = Shop::start(&json!({"swagger": "2.0"})).await;
    let instance = Instance::start(&[]).await;
    let test = async |url: &str, document_url: &str| {
        let spec = json!({"remote": {"url": url, "openapi": {"documentUrl": document_url}}});
        instance.admin.post("/v1/servers/shop/test", json!({"spec": spec})).await.ok().to_string()
    };
    assert!(test(&shop.url, &format!("{}/openapi.json", shop.url)).await.contains("Swagger 2"));
    assert!(test(&shop.url, &format!("{}/missing.json", shop.url)).await.contains("documentUrl cannot be fetched"));

    let host = Shop::start(&document()).await;
    let document_url = format!("{}/openapi.json", host.url);
    let by_name = |url: &str| url.replace("127.0.0.1", "localhost");
    claim(&instance).await;
    instance
        .admin
        .apply(&[settings(json!({"ownerSubject": "owner", "privateDestinations": ["localhost"]}))])
        .await
        .ok();
    assert!(test(&by_name(&shop.url), &document_url).await.contains("EgressForbidden"));
    assert!(test(&shop.url, &by_name(&document_url)).await.contains("EgressForbidden"));
    assert!(host.headers().is_empty());
    assert!(test(&by_name(&shop.url), &by_name(&document_url)).await.contains("get_item"));
}

#[tokio::test]
async fn import_takes_a_document_and_each_user_can_have_a_key() {
    let shop = Shop::start(&document()).await;
    let instance = Instance::start(&[standing_grant(&["shop", "own"])]).await;
    let Instance { admin, agent, .. } = &instance;
    let document_url = format!("{}/openapi.json", shop.url);
    let header = format!("Authorization: Bearer {KEY}");
    let words = ["import", &document_url, "--name=shop", "--header", &header, "--exclude=DELETE *", "--enable"];
    let outcome = shell::admin(&instance, &words).await;
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    let imported = admin.ready("shop").await;
    assert!(imported["status"]["toolCount"] == 2 && !imported.to_string().contains(KEY), "{imported}");
    assert_ne!(imported["spec"]["timeouts"]["call"], "30m");
    assert_result(item(agent, "1").await, false, &["GET /v1/items/1", "[REDACTED]"]);

    let mut own = shop.server("own", &shop);
    own["spec"]["remote"]["bearerToken"].take();
    own["spec"]["remote"]["userKey"] = json!({"header": "X-Key"});
    admin.apply(&[own]).await.ok();
    let get = async || agent.call("own", "get_item", json!({"id": "2"})).await;
    get().await.refused(403, "login_required");
    admin.put("/v1/accounts/own", json!({"key": "key-of-the-owner-0123456789"})).await.ok();
    get().await.ok();
    assert_eq!(shop.headers().pop().unwrap()["x-key"], "key-of-the-owner-0123456789");

    let text = document().to_string().replace("\"/v1\"", "\"https://api.invalid\"");
    std::fs::write(instance.path("api.json"), &text).unwrap();
    *shop.document.lock().unwrap() = text;
    let with_key = format!("{document_url}?api_key={KEY}");
    for (source, cause) in
        [(&*document_url, "another origin"), (&with_key, "seems to hold a key"), ("api.json", "Give the URL")]
    {
        let outcome = shell::admin(&instance, &["import", source]).await;
        assert!(outcome.code != Some(0) && outcome.err.contains(cause), "{outcome:?}");
    }
}

#[tokio::test]
async fn mcplanes_own_document_converts_whole_and_drives_another_mcplane() {
    let managed = Instance::start(&[]).await;
    let document = managed.admin.get("/openapi.json").await.ok();
    let operations: usize =
        document["paths"].as_object().unwrap().values().map(|it| it.as_object().unwrap().len()).sum();
    let openapi = json!({"documentUrl": format!("{}/openapi.json", managed.url)});
    let remote = json!({"url": managed.url, "openapi": openapi, "bearerToken": reference("other", "token")});
    let other = server("other", json!({"remote": remote, "trust": "Trusted"}));
    let token = secret("other", json!({"token": managed.admin.token}));
    let Instance { admin, agent, .. } = &Instance::start(&[other, token, standing_grant(&["other"])]).await;
    let status = admin.ready("other").await["status"].take();
    assert!(operations > 40 && status["toolCount"] == operations, "of {operations}: {status}");

    let spec = json!({"enabled": false, "remote": {"url": "https://wiki.invalid/mcp"}});
    let call = async |tool: &str, arguments: Value| agent.call("other", tool, arguments).await;
    assert_result(call("put_v1_servers_name", json!({"name": "wiki", "body": {"spec": spec}})).await, false, &[]);
    managed.admin.reason("wiki", "Disabled").await;
    assert_result(call("get_v1_servers", json!({"limit": 1})).await, false, &["wiki.invalid"]);
    assert_result(call("delete_v1_servers_name", json!({"name": "wiki"})).await, false, &[]);
    assert_result(call("get_v1_servers_name", json!({"name": "wiki"})).await, true, &["HTTP 404", "not_found"]);
}
