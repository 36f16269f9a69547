//! `mcplane call`.

pub mod arguments;

use anyhow::{Context, Result, bail, ensure};
use mcplane_mcp::json;
use mcplane_upstream::catalog::Naming;
use serde_json::Value;

use super::{Options, approvals};
use crate::client::{Client, Code, Refusal};
use crate::output::{self, Json, text};
use crate::{readiness, terminal};
use mcplane_gateway::pipeline::{CONVERSATION_HEADER, text_of};

#[derive(clap::Args)]
#[command(override_usage = "mcplane call [OPTIONS] <mcp__SERVER__TOOL | SERVER TOOL> [JSON | - | KEY=VALUE...]")]
pub struct Arguments {
    /// A tool's name from `mcplane tools`, or a server's name.
    name: String,
    /// After a server, its own name for the tool. Then one JSON object, - to read one from standard input, or KEY=VALUE
    /// pairs. A value is text where the tool's schema takes text, and KEY:=JSON says otherwise.
    #[arg(value_name = "ARGUMENT")]
    words: Vec<String>,
    /// The conversation that consent and taint belong to. [default: the token's own]
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
}

/// The exposed name, and the words that are left. No server's name has an underscore.
pub fn split<'a>(name: &str, words: &'a [String]) -> Result<(String, &'a [String])> {
    match (Naming::Full.server_of(name), Naming::Short.server_of(name), words) {
        (Some(_), ..) => Ok((name.into(), words)),
        (None, Some(_), _) => Ok((format!("mcp__{name}"), words)),
        (None, None, [tool, rest @ ..]) if !tool.starts_with('{') => Ok((Naming::Full.expose(name, tool), rest)),
        (None, None, _) => bail!("give a name from `mcplane tools`, or a server and then its tool"),
    }
}

/// As JSON text. The tool's schema says which values are text.
pub async fn arguments_for(client: &Client, name: &str, given: arguments::Given<'_>) -> Result<String> {
    let server = Naming::Full.server_of(name);
    let tools = if given.needs_schema() { client.tools(server).await? } else { Vec::new() };
    let tool = tools.iter().map(Json::value).find(|tool| tool["name"] == name).unwrap_or_default();
    given.into_json(&tool["inputSchema"])
}

pub async fn run(Arguments { name, words, conversation }: Arguments, options: &Options) -> Result<()> {
    let (name, words) = split(&name, &words)?;
    let (given, client) = (arguments::Given::read(words)?, options.client()?);
    let server = Naming::Full.server_of(&name).unwrap_or_default();
    // Only for its progress. If the server is missing or broken, the call says so and is audited.
    let _ = readiness::wait(&client, &[server], None).await;
    let body = format!(r#"{{"arguments":{}}}"#, arguments_for(&client, &name, given).await?);

    let reply = loop {
        let request = client.post(&["tools", &name, "call"]).patient().with(|request| {
            let request = request.header(http::header::CONTENT_TYPE, "application/json").body(body.clone());
            conversation.iter().fold(request, |request, id| request.header(CONVERSATION_HEADER, id))
        });
        let error = match terminal::while_showing(|| format!("Waiting for {name}."), request.send()).await {
            Ok(reply) => break reply,
            Err(error) if Refusal::of(&error, Code::ToolNotFound).is_some() => {
                bail!("{error} `mcplane tools` lists those that you may call.")
            }
            Err(error) => error,
        };
        // This refusal alone says that nothing was sent, so that trying again is safe.
        let Some(refusal) = Refusal::of(&error, Code::PermissionRequest) else { return Err(error) };
        let approval = &refusal.document.value()["approval"];
        if !decide_here(&client, approval).await? {
            options.output.show(&refusal.document, |_| String::new())?;
            output::note(&format!("A person can decide this at {}", text(&approval["url"])));
            return Err(error);
        }
    };
    options.output.show(&reply, |_| whole_text(&reply))?;
    ensure!(!reply.fields().is_true("isError"), "the tool reported an error");
    Ok(())
}

/// Returns whether it was allowed, and fails if it was denied.
async fn decide_here(client: &Client, approval: &Value) -> Result<bool> {
    if !terminal::can_ask() || client.get(&["whoami"]).send().await?.value()["kind"] != "person" {
        return Ok(false);
    }
    let id = approval["id"].as_str().context("the refusal names no approval")?;
    let approval = client.get(&["approvals", id]).send().await?;
    let Some(decided) = approvals::put_to_person(client, &approval).await? else { return Ok(false) };
    ensure!(decided.value()["state"] == "allowed", "denied, so the call was not made");
    Ok(true)
}

/// The reply's `text` is cut to a model's budget, and a person has none.
fn whole_text(reply: &Json) -> String {
    let fields = reply.fields();
    let result = fields.object("result");
    match (fields.is_true("truncated"), result.items("content").next()) {
        (false, _) => fields.text("text").unwrap_or_default().into_owned(),
        (true, Some(_)) => text_of(&result, usize::MAX),
        // Structured content alone has its label beside it, in `_meta`.
        (true, None) => json::pretty(fields.get("result").unwrap_or_default()),
    }
}
