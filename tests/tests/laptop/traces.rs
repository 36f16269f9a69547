//! The caller's trace goes on through the gateway.

use mcplane_tests::{Reply, Setup, Upstream, eventually, manifest, standing_grant};
use serde_json::json;

use crate::scene::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

#[tokio::test]
async fn a_sampled_call_gets_a_span_between_its_caller_and_its_server() {
    // An upstream keeps any JSON that is posted to it, so one serves as the collector.
    let (web, collector) = (Upstream::start().await, Upstream::start().await);
    let (declared, arguments) = (
        manifest(&[web.server("web"), standing_grant(&["web"])]),
        vec![format!("--otlp-traces-url={}", collector.url)],
    );
    let instance = Setup { manifest: declared, arguments, ..Setup::default() }.start().await;
    let call = async |meta, header: &str, arguments| {
        let params = json!({"name": "mcp__web__read", "arguments": arguments, "_meta": meta});
        let request = posting(&instance.agent, "/mcp").header("traceparent", header);
        Reply::to(request.json(&message("tools/call", params))).await.ok();
        web.calls().pop().unwrap()["_meta"]["traceparent"].take()
    };
    for untraced in [format!("00-{TRACE}-{PARENT}-00"), format!("00-{TRACE}-\"-01")] {
        assert_eq!(call(json!({"traceparent": untraced}), "", json!({})).await, untraced);
    }
    let context = format!("00-{TRACE}-{PARENT}-01");
    let passed = [
        call(json!({"traceparent": context}), "", json!({"private": "words"})).await,
        call(json!({}), &context, json!({"error": {"code": 1, "message": "private"}})).await,
    ];

    let spans = eventually(async || {
        let batches = collector.received().into_iter();
        let lists = batches.map(|(_, mut batch)| batch["resourceSpans"][0]["scopeSpans"][0]["spans"].take());
        let spans: Vec<_> = lists.flat_map(|list| list.as_array().unwrap().clone()).collect();
        if spans.len() == 2 { Ok(spans) } else { Err(spans) }
    });
    for ((span, passed), status) in spans.await.iter().zip(passed).zip([0, 2]) {
        assert_eq!(passed, format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap()));
        assert_eq!([&span["traceId"], &span["parentSpanId"], &span["name"]], [TRACE, PARENT, "tools/call web"]);
        assert_eq!(span["status"]["code"], status);
        assert!(span["spanId"] != PARENT && !span.to_string().contains("private"));
    }
}
