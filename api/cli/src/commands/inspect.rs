//! `mcplane get`, `describe` and `tools`.

use anyhow::Result;
use mcplane_crds::origin;
use mcplane_decision::Taint;
use serde_json::Value;

use crate::client::Client;
use crate::kinds::{Kind, Selector};
use crate::options::Options;
use crate::output::{self, Column, Format, Json, clipped, indented, items, text, time};
use crate::readiness;

const DESCRIPTION_CHARS: usize = 80;
const TOOLS: &[Column] = &[
    ("NAME", |tool| text(&tool["name"])),
    ("READ-ONLY", |tool| text(&tool["readOnly"])),
    ("DESCRIPTION", |tool| clipped(&text(&tool["description"]), DESCRIPTION_CHARS)),
];
const LABELLED_TOOLS: &[Column] = &[
    ("NAME", |tool| text(&tool["name"])),
    ("READ-ONLY", |tool| text(&tool["readOnly"])),
    ("SENSITIVE", |tool| text(&tool["label"]["sensitive"])),
    ("LABEL FROM", |tool| label_origin(&tool["label"])),
    ("DESTINATIONS", |tool| text(&tool["label"]["destinations"])),
    ("REVIEWED WITH", |tool| text(&tool["label"]["reviewed"])),
];
const CONDITIONS: &[Column] = &[
    ("TYPE", |condition| text(&condition["type"])),
    ("STATUS", |condition| text(&condition["status"])),
    ("REASON", |condition| text(&condition["reason"])),
    ("SINCE", |condition| time(&condition["lastTransitionTime"])),
    ("MESSAGE", |condition| text(&condition["message"])),
];
const WITHHELD: &[Column] = &[("NAME", |tool| text(&tool["name"])), ("REASON", |tool| text(&tool["reason"]))];

#[derive(clap::Args)]
pub struct Tools {
    /// Only this server's tools.
    server: Option<String>,
}

fn print(format: Format, (kind, found, is_single): (Kind, Vec<Json>, bool)) -> Result<()> {
    match &*found {
        [one] if is_single && format != Format::Table => format.report(one, ""),
        _ => format.list(found, kind.columns(), &format!("There are no {}.", kind.route())),
    }
}

pub async fn get(selector: Selector, options: &Options) -> Result<()> {
    print(options.output, selector.fetch(&options.client()?).await?)
}

pub async fn tools(Tools { server }: Tools, options: &Options) -> Result<()> {
    let client = options.client()?;
    if let Some(server) = &server {
        // The list is empty for a server that is unknown, broken or slow, and does not say why.
        readiness::require(&client, server).await?;
    }
    options.output.list(client.tools(server.as_deref()).await?, TOOLS, "There are no tools.")
}

pub async fn describe(selector: Selector, options: &Options) -> Result<()> {
    let client = options.client()?;
    let (kind, found, is_single) = selector.fetch(&client).await?;
    if options.output != Format::Table || found.is_empty() {
        return print(options.output, (kind, found, is_single));
    }
    let mut descriptions = Vec::new();
    for item in &found {
        let value = item.value();
        let spec = section("Spec", &item.fields().get("spec").map(output::as_yaml).unwrap_or_default());
        descriptions.push(match kind {
            Kind::Servers => server(&client, &value, &spec).await?,
            Kind::Conversations => conversation(&value),
            Kind::Instance | Kind::Policies | Kind::Toolsets | Kind::Secrets | Kind::Grants | Kind::Webhooks => {
                let labels: Vec<_> = kind.columns().iter().map(|(heading, _)| label(heading)).collect();
                let cells = kind.columns().iter().map(|(_, cell)| cell(&value));
                output::key_values(labels.iter().map(String::as_str).zip(cells)) + &spec
            }
        });
    }
    output::print(&descriptions.join("\n"))
}

fn label(heading: &str) -> String {
    heading[..1].to_owned() + &heading[1..].to_lowercase().replace('-', " ")
}

fn label_origin(label: &Value) -> String {
    match label["origin"].as_str() {
        Some("override") => "toolOverrides".into(),
        Some("profile") => format!("profile {}", text(&label["profile"])),
        _ => text(&label["origin"]),
    }
}

/// It is empty where every writer may use the server.
fn open_to(access: &Value) -> String {
    let named = Value::from_iter(items(&access["subjects"]).iter().chain(items(&access["groups"])).cloned());
    if access.is_object() && items(&named).is_empty() { "nobody".into() } else { text(&named) }
}

fn section(title: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!("{title}:\n{}", indented(body)) }
}

fn list_section(title: &str, columns: &[Column], rows: &[Value]) -> String {
    if rows.is_empty() { String::new() } else { section(title, &output::table(columns, rows)) }
}

pub(super) fn denials(denials: &Value) -> String {
    let line = |denial: &Value| format!("It could not {}. {}", text(&denial["action"]), text(&denial["remedy"]));
    let lines = items(denials).iter().map(|denial| output::escape_invisible(&line(denial)) + "\n");
    section("Stopped by the sandbox", &lines.collect::<String>())
}

async fn server(client: &Client, server: &Value, spec: &str) -> Result<String> {
    let name = output::name(server);
    let metadata = &server["metadata"];
    let status = &server["status"];
    let every_tool = client.get(&["tools"]).query(&[("server", &*name), ("forPages", "true"), ("limit", "1000")]);
    let tools = if readiness::is_ready(server) { every_tool.all().await? } else { Vec::new() };
    let tools: Vec<_> = tools.iter().map(Json::value).collect();
    let only_for_pages = tools.iter().filter(|tool| tool["onlyForPages"] == true).map(|tool| tool["tool"].clone());
    let override_problems: String =
        items(&status["overrideProblems"]).iter().map(|problem| text(problem) + "\n").collect();
    let facts = output::key_values([
        ("Name", name),
        ("Namespace", text(&metadata["namespace"])),
        ("Open to", open_to(&status["access"])),
        ("Declared in", text(&metadata["annotations"][origin::FILE_ANNOTATION])),
        ("Created", time(&metadata["creationTimestamp"])),
        ("Generation", text(&metadata["generation"])),
        ("Protocol", text(&status["protocolVersion"])),
        ("Secret keys", text(&server["secretKeys"])),
        ("Can reach", text(&server["sandbox"]["summary"])),
        ("Hosts tried", text(&server["sandbox"]["hostsTried"])),
        ("Only for pages", text(&only_for_pages.collect())),
        ("Changed tools", text(&status["changedTools"])),
        ("New tools", text(&status["newTools"])),
        ("Changed prompts", text(&status["changedPrompts"])),
        ("Changed templates", text(&status["changedTemplates"])),
        ("Changed pages", text(&status["changedPages"])),
        ("Instructions changed", text(&status["instructionsChanged"])),
        ("To do", readiness::advice(server)),
    ]);
    Ok([
        facts,
        spec.into(),
        list_section("Conditions", CONDITIONS, items(&status["conditions"])),
        denials(&server["sandbox"]["denials"]),
        list_section("Tools", TOOLS, &tools),
        list_section("Labels", LABELLED_TOOLS, &tools),
        section("Problems in toolOverrides", &override_problems),
        list_section("Withheld tools", WITHHELD, items(&status["withheldTools"])),
    ]
    .concat())
}

fn conversation(conversation: &Value) -> String {
    let cause = |field: &str| {
        let mark = serde_json::from_value::<Taint>(conversation[field].clone()).ok();
        mark.map(|mark| format!("{}, at {}", mark.source(), time(&conversation[field]["time"]))).unwrap_or_default()
    };
    output::key_values([
        ("Id", text(&conversation["id"])),
        ("Subject", text(&conversation["subject"])),
        ("Tainted", text(&conversation["tainted"])),
        ("First by", output::escape_invisible(&cause("taintedBy"))),
        ("Sensitive", text(&conversation["sensitive"])),
        ("Read from", output::escape_invisible(&cause("sensitiveBy"))),
    ]) + &list_section("Consents", Kind::Grants.columns(), items(&conversation["consents"]))
        + &list_section("Writes that need no review", Kind::Grants.columns(), items(&conversation["writes"]))
}
