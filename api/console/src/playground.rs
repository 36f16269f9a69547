//! Calling a tool by hand, through the same pipeline as an agent.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::response::Html;
use mcplane_decision::ConversationId;
use mcplane_gateway::conversations::parse_id;
use mcplane_mcp::json::{self, Object};
use mcplane_profiles::LabelOrigin;
use mcplane_upstream::catalog::{Naming, Tool, ToolCatalog};
use serde::Deserialize;
use tokio::time::Instant;

use super::approvals::CardView;
use super::arguments::{ArgumentFields, arguments};
use super::{Fields, Form, Page, Person, filters, render};
use mcplane_http::server::{ApiResult, Query, Usage, reservation_of};

const MAX_TOOLS_LISTED: usize = 100;
const MAX_DESCRIPTION_CHARS: usize = 400;
const MAX_RESULT_CHARS: usize = 100_000;
const MAX_IMAGES: usize = 12;
/// SVG is left out, since it is a document.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

#[derive(Clone)]
pub struct ToolRow {
    pub tool: Arc<Tool>,
    pub server: String,
}

impl ToolRow {
    pub fn all(server: &str, catalog: Option<Arc<ToolCatalog>>) -> Vec<Self> {
        let row = |tool: &Arc<Tool>| Self { tool: tool.clone(), server: server.into() };
        catalog.iter().flat_map(|catalog| &catalog.tools).map(row).collect()
    }

    pub fn exposed(&self) -> &str {
        self.tool.name(Naming::Full)
    }

    /// Its start, and the rest of one that is too long for a list.
    pub fn description(&self) -> (String, String) {
        let mut start = self.tool.approved.fields().text("description").unwrap_or_default().trim().to_owned();
        let Some((limit, _)) = start.char_indices().nth(MAX_DESCRIPTION_CHARS) else { return (start, String::new()) };
        let end = [". ", "\n", " "].iter().find_map(|gap| start[..limit].rfind(gap)).map_or(limit, |gap| gap + 1);
        let rest = start.split_off(end);
        (start, rest.trim().into())
    }

    /// Where its label comes from.
    pub fn label_origin(&self) -> String {
        match &self.tool.label.origin {
            LabelOrigin::Override => "toolOverrides".into(),
            LabelOrigin::Profile(name) => format!("the profile {name}"),
            LabelOrigin::Server => "the server's own hints".into(),
        }
    }

    fn schema(&self) -> String {
        json::pretty(self.tool.approved.fields().get("inputSchema").unwrap_or_default())
    }

    fn fields(&self) -> ArgumentFields {
        ArgumentFields::of(self.tool.approved.fields().get("inputSchema").unwrap_or_default())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    q: String,
    tool: String,
}

#[derive(Template)]
#[template(path = "playground.html")]
struct Playground {
    choice: Choice,
    tools: Vec<ToolRow>,
    more: usize,
    chosen: Option<ToolRow>,
}

impl Playground {
    fn by_server(&self) -> impl Iterator<Item = &[ToolRow]> {
        self.tools.chunk_by(|one, next| one.server == next.server)
    }
}

pub async fn show(Person(gateway, auth): Person, Query(choice): Query<Choice>) -> ApiResult<Page> {
    auth.caller.require_writer()?;
    let links = gateway.access.visible(&auth.caller, None).await;
    let mut tools = Vec::from_iter(links.iter().flat_map(|link| ToolRow::all(link.name(), link.catalog())));
    let words = choice.q.to_lowercase();
    let chosen = tools.iter().find(|row| row.exposed() == choice.tool).cloned();
    tools.retain(|row| words.split_whitespace().all(|word| row.exposed().to_lowercase().contains(word)));
    let more = tools.len().saturating_sub(MAX_TOOLS_LISTED);
    tools.truncate(MAX_TOOLS_LISTED);
    Ok(Page::new("Playground", &Playground { choice, tools, more, chosen }))
}

/// The images of a result, as `data:` URLs.
fn images(result: &str) -> Vec<String> {
    let url = |item: Object| {
        let kind = item.text("mimeType")?;
        let data = item.text("data")?;
        IMAGE_TYPES.contains(&&*kind).then(|| format!("data:{kind};base64,{data}"))
    };
    Object::of(Some(result)).items("content").filter_map(Object::parse).filter_map(url).take(MAX_IMAGES).collect()
}

#[derive(Template)]
#[template(path = "result.html")]
enum Outcome {
    #[template(block = "needs_login")]
    NeedsLogin { server: String },
    #[template(block = "asked")]
    Asked { card: Box<CardView> },
    #[template(block = "answered")]
    Answered {
        text: String,
        images: Vec<String>,
        whole: Option<String>,
        is_cut: bool,
        is_error: bool,
        is_external: bool,
        milliseconds: u128,
    },
}

pub async fn call(
    Person(gateway, auth): Person,
    Extension(usage): Extension<Usage>,
    Form(fields): Form<Fields>,
) -> ApiResult<Html<String>> {
    let conversation = match fields.get("conversation") {
        "" => ConversationId::implicit(&auth.caller.credential),
        id => parse_id(id)?,
    };
    let arguments = arguments(&fields)?;
    let started = Instant::now();
    let result = gateway.calls.call_tool(&auth, conversation, None, fields.get("tool"), &arguments, "{}").await;
    let outcome = match result {
        Ok(answer) => {
            usage.hold_until_sent(reservation_of(&answer));
            let (text, is_cut) = answer.text(MAX_RESULT_CHARS);
            let (Ok(whole) | Err(whole)) = answer.reply_for_program(|_| {});
            Outcome::Answered {
                images: images(&whole),
                whole: (whole.len() <= MAX_RESULT_CHARS).then(|| json::pretty(&whole)),
                is_error: answer.is_error,
                is_external: answer.is_untrusted(),
                milliseconds: started.elapsed().as_millis(),
                text,
                is_cut,
            }
        }
        Err(ref problem) if let Some(link) = problem.login() => Outcome::NeedsLogin { server: link.server.clone() },
        Err(problem) => {
            let Some(link) = problem.approval() else { return Err(problem.into()) };
            Outcome::Asked { card: CardView::of(gateway.approvals.get(&auth.caller, &link.id).await?).into() }
        }
    };
    Ok(render(&outcome))
}
