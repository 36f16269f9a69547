//! The budget of the REST front, and the limits on any request.

use mcplane_tests::{Instance, Reply, Upstream, standing_grant};
use serde_json::{Value, json};

use crate::label::unwrapped;
use crate::scene::*;

#[tokio::test]
async fn rest_pages_and_clips_tools_where_mcp_lists_them_whole() {
    let (upstream, long) = (Upstream::start().await, "é".repeat(301));
    let tool = |number| json!({"name": format!("t{number}"), "description": long, "inputSchema": {"type": "object"}});
    upstream.set_tools((0..90).map(tool).collect());
    let instance = Instance::start(&[upstream.server("web")]).await;
    instance.admin.ready("web").await;
    let (mut pages, mut cursor) = (Vec::new(), json!(""));
    while let Value::String(next) = cursor {
        let mut page = instance.agent.get(&format!("/v1/tools?cursor={next}")).await.ok();
        assert_eq!(page["total"], 90);
        pages.push(page["items"].as_array().unwrap().clone());
        cursor = page["nextCursor"].take();
    }
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [40, 40, 10]);
    let whole = rpc(&instance.agent, "/mcp", "tools/list", json!({})).await["result"]["tools"].take();
    for (index, tool) in pages.concat().iter().enumerate() {
        assert_eq!((&tool["name"], &tool["fullDescription"]), (&whole[index]["name"], &whole[index]["description"]));
        assert_eq!(
            (tool["description"].as_str().unwrap().chars().count(), &tool["fullDescription"]),
            (300, &json!(long))
        );
    }
    for query in ["cursor=nonsense", "limit=0", "limit=1001"] {
        instance.agent.get(&format!("/v1/tools?{query}")).await.refused(400, "invalid_request");
    }
}

#[tokio::test]
async fn text_is_clipped_inside_its_label_and_the_result_is_whole() {
    let Scene { instance, .. } = &Scene::with(&[standing_grant(&["web"])]).await;
    for (length, truncated) in [(4000, false), (4001, true)] {
        let text = "🙂".repeat(length);
        let result = json!({"result": {"content": [{"type": "text", "text": text}]}});
        let reply = instance.agent.call("web", "read", result).await.ok();
        assert_eq!((unwrapped(&reply["text"], "web").chars().count(), &reply["truncated"]), (4000, &json!(truncated)));
        assert_eq!(unwrapped(&reply["result"]["content"][0]["text"], "web"), text);
    }
}

#[tokio::test]
async fn a_request_that_is_ambiguous_malformed_or_too_large_reaches_no_server() {
    let Scene { instance: Instance { agent, .. }, web, .. } = &Scene::with(&[standing_grant(&["web"])]).await;
    let routes = [
        ("/v1/tools/mcp__web__read/call", r#"{"arguments":@}"#),
        ("/mcp", r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"mcp__web__read","arguments":@}}"#),
    ];
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let bad = [r#"{"a":{"b":1,"\u0062":2}}"#, r#""{\"b\":1,\"b\":2}""#, "[1]", r#"{"a":"#, &deep];
    for (path, template) in routes {
        for arguments in bad {
            let reply = Reply::to(posting(agent, path).body(template.replace('@', arguments))).await;
            assert!(reply.status == 400 || reply.json["error"].is_object(), "{path}: {reply:?}");
        }
        // One byte over, and of no declared length, so that the refusal comes once all has been sent.
        let chunks = futures::stream::iter([Ok::<_, std::io::Error>(vec![b' '; (8 << 20) + 1])]);
        Reply::to(posting(agent, path).body(reqwest::Body::wrap_stream(chunks))).await.refused(413, "too_large");
    }
    let long = read(&agent.in_conversation(&"x".repeat(257)), "web").await.refused(400, "invalid_request");
    assert_eq!(long["detail"], "A conversation id has 1 to 256 bytes, and this one has 257.");
    assert!(web.calls().is_empty());
    for (path, template) in routes {
        Reply::to(posting(agent, path).body(template.replace('@', r#""{\"b\":1}""#))).await.ok();
        assert_eq!(web.calls().pop().unwrap()["arguments"], json!({"b": 1}));
    }
    let lost = agent.get("/v1/nothing").await;
    assert_eq!((lost.status, lost.headers["content-type"].to_str().unwrap()), (404, "application/problem+json"));
}
