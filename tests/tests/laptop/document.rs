//! The OpenAPI document says what the routes do. `tests/fuzz/api.sh` compares the two at length.

use mcplane_tests::Instance;
use serde_json::{Value, json};

#[tokio::test]
async fn the_document_is_valid_and_real_replies_fit_it() {
    let instance = Instance::start(&[crate::scene::settings(json!({"registries": []}))]).await;
    let (admin, document) = (&instance.admin, instance.admin.get("/openapi.json").await.ok());
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        assert!(jsonschema::draft202012::meta::is_valid(schema), "{name}: {schema}");
    }
    for (path, operations) in document["paths"].as_object().unwrap() {
        for responses in operations.as_object().unwrap().values().map(|operation| &operation["responses"]) {
            assert!(responses.get("200").or(responses.get("204")).is_some(), "{path} has no success");
        }
    }

    let fits = |name: &str, reply: &Value| {
        let schema = json!({"$ref": format!("#/components/schemas/{name}"), "components": document["components"]});
        jsonschema::draft202012::validate(&schema, reply).unwrap_or_else(|error| panic!("{error} in {reply}"));
    };
    let refusal = admin.post("/v1/apply", json!([])).await.refused(400, "invalid_manifest");
    assert_eq!(refusal["faults"][0]["place"], json!([1, 1]));
    fits("Problem", &refusal);

    let needs_body = |path: &str| document["paths"][path]["post"]["requestBody"]["required"] == true;
    assert_eq!((needs_body("/v1/tokens"), needs_body("/v1/reviews")), (false, true));
}

#[tokio::test]
async fn a_cursor_past_the_end_gives_an_empty_page() {
    let instance = Instance::start(&[crate::scene::settings(json!({"registries": []}))]).await;
    for list in ["approvals", "conversations", "registry/servers", "tokens"] {
        let page = instance.admin.get(&format!("/v1/{list}?cursor={}", "9".repeat(18))).await.ok();
        assert_eq!((&page["items"], &page["nextCursor"]), (&json!([]), &Value::Null), "{list}");
        instance.admin.get(&format!("/v1/{list}?cursor={}", u64::MAX)).await.refused(400, "invalid_request");
    }
}
