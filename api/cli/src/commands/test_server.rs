//! `mcplane test`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use mcplane_crds::{McpServer, Resource, Secret};
use serde_json::{Value, json};

use super::{Options, manifests};
use crate::output::{self, Json, escape_invisible, indented, items, text};
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// A server of the instance or, with -f, of the manifests.
    #[arg(required_unless_present = "files")]
    server: Option<String>,
    /// Try the servers in a manifest, a directory of them or standard input, with the Secrets beside them.
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-")]
    files: Vec<PathBuf>,
}

/// A trial takes one Secret, named after the server. So the references are pointed at that, and the values put in it.
fn request(server: &McpServer, resources: &[Resource]) -> Result<Value> {
    let (own, mut spec, mut values) = (server.name(), json!(server.spec), BTreeMap::new());
    for reference in references(&mut spec) {
        let (name, key) = (text(&reference["name"]), text(&reference["key"]));
        let declared =
            resources.iter().find(|resource| matches!(resource, Resource::Secret(_)) && resource.name() == name);
        let Some(Resource::Secret(secret)) = declared else { continue };
        ensure!(secret.is_labelled(), "Secret/{name} needs the label {}: \"true\"", Secret::LABEL);
        let value = secret.values.get(&key).with_context(|| format!("Secret/{name} has no key {key:?}"))?;
        let value = str::from_utf8(value).ok().with_context(|| format!("Secret/{name}: {key:?} is not UTF-8"))?;
        // A Secret's name has no underscore, so no two of these are the same.
        let key = if name == own { key } else { format!("_{name}_{key}") };
        (reference["name"], reference["key"]) = (own.into(), key.clone().into());
        values.insert(key, value);
    }
    Ok(json!({"spec": spec, "secrets": values}))
}

fn references(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(references).collect(),
        Value::Object(members) => members
            .iter_mut()
            .flat_map(
                |(key, value)| if key == "secretKeyRef" && value.is_object() { vec![value] } else { references(value) },
            )
            .collect(),
        _ => Vec::new(),
    }
}

fn words(outcome: &Value) -> String {
    let reason = outcome.get("reason").map(|reason| format!(" ({})", text(reason))).unwrap_or_default();
    let verdict = if outcome["ok"] == true { "passed" } else { "failed" };
    let facts = output::facts([("Protocol", text(&outcome["protocolVersion"])), ("Tools", text(&outcome["tools"]))]);
    let log = items(&outcome["log"])
        .iter()
        .filter(|_| outcome["ok"] != true)
        .map(|line| escape_invisible(&text(line)) + "\n");
    let details = indented(&(facts + &log.collect::<String>()));
    format!("{} {verdict}{reason}. {}\n{details}", text(&outcome["name"]), text(&outcome["message"]))
}

pub async fn run(Arguments { server: named, files }: Arguments, options: &Options) -> Result<()> {
    let mut trials = Vec::new();
    if files.is_empty() {
        trials.extend(named.iter().map(|name| (name.clone(), json!({}))));
    } else {
        let resources = manifests::read(&files)?;
        for resource in resources.iter().filter(|resource| named.as_ref().is_none_or(|name| name == resource.name())) {
            if let Resource::Server(server) = resource {
                trials.push((server.name().to_owned(), request(server, &resources)?));
            }
        }
        let which = named.as_ref().map(|name| format!(" named {name:?}")).unwrap_or_default();
        ensure!(!trials.is_empty(), "the manifests declare no server{which}");
    }
    let (client, mut outcomes, mut failed) = (options.client()?, Vec::new(), Vec::new());
    for (name, body) in trials {
        let trial = client.post(&["servers", &name, "test"]).json(&body).patient().send();
        let reply = terminal::while_showing(|| format!("Trying {name}."), trial).await?;
        let mut outcome: serde_json::Map<_, _> = reply.parse()?;
        outcome.insert("name".into(), name.clone().into());
        let outcome = Json::of(&outcome);
        failed.extend((!outcome.fields().is_true("ok")).then_some(name));
        outcomes.push(outcome);
    }
    match &*outcomes {
        [one] if named.is_some() => options.output.show(one, words)?,
        _ => options
            .output
            .show(&outcomes.into_iter().collect(), |all| items(&all["items"]).iter().map(words).collect())?,
    }
    ensure!(failed.is_empty(), "the test failed for {}", failed.join(", "));
    Ok(())
}
