//! Checks messages against the published schemas, where `MCPLANE_TEST_DATA` has them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use jsonschema::Validator;
use serde_json::{Value, json};

fn compile(revision: &str, definition: &str) -> Option<Validator> {
    let path = Path::new(&std::env::var_os("MCPLANE_TEST_DATA")?).join(format!("mcp-schema/{revision}.schema.json"));
    let mut schema: Value = serde_json::from_slice(&std::fs::read(path).ok()?).unwrap();
    let section = if schema.get("$defs").is_some() { "$defs" } else { "definitions" };
    schema["$ref"] = json!(format!("#/{section}/{definition}"));
    Some(jsonschema::validator_for(&schema).unwrap())
}

#[track_caller]
fn check(revision: &str, definition: &str, value: &Value) {
    static COMPILED: Mutex<BTreeMap<String, Arc<Option<Validator>>>> = Mutex::new(BTreeMap::new());
    let validator = {
        let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
        compiled
            .entry(format!("{revision} {definition}"))
            .or_insert_with(|| compile(revision, definition).into())
            .clone()
    };
    if let Some(Err(error)) = validator.as_ref().as_ref().map(|validator| validator.validate(value)) {
        panic!("not a {definition} of {revision}, at {}: {error}\n{value}", error.instance_path());
    }
}

/// A message that `sender`, which is `Client` or `Server`, may send.
#[track_caller]
pub fn check_message(revision: &str, sender: &str, message: &Value) {
    check(revision, "JSONRPCMessage", message);
    if message.get("method").is_some() {
        let kind = if message.get("id").is_some() { "Request" } else { "Notification" };
        check(revision, &format!("{sender}{kind}"), message);
    }
}

#[track_caller]
pub fn check_result(revision: &str, method: &str, result: &Value) {
    let definition = match method {
        _ if result["resultType"] == "input_required" => "InputRequiredResult",
        "initialize" => "InitializeResult",
        "server/discover" => "DiscoverResult",
        "tools/list" => "ListToolsResult",
        "tools/call" => "CallToolResult",
        "prompts/list" => "ListPromptsResult",
        "prompts/get" => "GetPromptResult",
        "resources/list" => "ListResourcesResult",
        "resources/templates/list" => "ListResourceTemplatesResult",
        "resources/read" => "ReadResourceResult",
        "completion/complete" => "CompleteResult",
        "subscriptions/listen" => "SubscriptionsListenResult",
        _ => "EmptyResult",
    };
    check(revision, definition, result);
}
