//! `mcplane approvals`, `approve` and `deny`, and taking back what was allowed.

use anyhow::{Result, ensure};
use mcplane_mcp::json;
use mcplane_store::Scope;
use serde_json::{Value, json};

use super::Options;
use crate::client::{Client, Code, Refusal};
use crate::output::{self, Column, Json, age, clipped, text};
use crate::terminal;
use mcplane_gateway::card::{Card, CardData};

const ARGUMENT_CHARS: usize = 60;
const COLUMNS: &[Column] = &[
    ("ID", |approval| text(&approval["id"])),
    ("KIND", |approval| text(&approval["kind"])),
    ("SUBJECT", |approval| text(&approval["subject"])),
    ("SERVER", |approval| text(&approval["server"])),
    ("TOOL", |approval| clipped(&text(&approval["tool"]), ARGUMENT_CHARS)),
    ("AGE", |approval| age(&approval["createdAt"])),
];

#[derive(clap::Args)]
pub struct List {
    /// Show this approval in full, with its arguments.
    id: Option<String>,
}

#[derive(clap::Args)]
pub struct Approve {
    /// The approvals. Without any, each pending approval is put to you in turn.
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// How far it reaches. [default: conversation for consent, call for a write]
    #[arg(long, value_parser = ["call", "conversation", "always"], requires = "ids")]
    scope: Option<String>,
}

#[derive(clap::Args)]
pub struct Deny {
    /// The approvals.
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<String>,
    /// Deny all that `mcplane approvals` lists. For an admin, that is everybody's.
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

#[derive(clap::Args)]
pub struct Conversation {
    /// The conversation's id, from `mcplane get conversations`.
    conversation: String,
    /// Whose it is, for an admin.
    #[arg(long)]
    subject: Option<String>,
}

#[derive(clap::Args)]
pub struct Revoke {
    #[command(subcommand)]
    what: Revocable,
}

#[derive(clap::Subcommand)]
enum Revocable {
    /// Take back all that was allowed in one conversation.
    #[command(alias = "consents")]
    Consent(Conversation),
    /// Take back one grant.
    Grant {
        /// Its id, from `mcplane get grants` or `mcplane describe conversation ID`.
        id: String,
    },
}

fn card(approval: &Json) -> Result<Card> {
    Ok(Card::of(approval.parse::<CardData>()?))
}

/// The facts come last, so that long arguments cannot push them out of sight.
fn pretty_json(card: &Card) -> String {
    let facts = output::facts(card.facts.clone());
    format!("Arguments:\n{}\n{}\n{}", output::indented(&card.arguments), card.question, output::indented(&facts))
}

fn outcome(approval: &Value) -> String {
    let scope = approval.get("scope").map(|scope| format!(", with the scope {}", text(scope))).unwrap_or_default();
    format!("{} is {}{scope}.", text(&approval["id"]), text(&approval["state"]))
}

async fn decide(client: &Client, id: &str, decision: &str, scope: Option<&str>) -> Result<Json> {
    client.post(&["approvals", id]).json(&json!({"decision": decision, "scope": scope})).send().await
}

/// Decides in order, and stops at the first that cannot be decided so.
async fn decide_each(
    options: &Options,
    ids: &[String],
    (decision, state): (&str, &str),
    scope: Option<&str>,
    preface: fn(&Json) -> Result<String>,
) -> Result<()> {
    let client = options.client()?;
    for (place, id) in ids.iter().enumerate() {
        let approval = match decide(&client, id, decision, scope).await {
            // The grant of an earlier one may have covered it.
            Err(error) if place > 0 && Refusal::of(&error, Code::Conflict).is_some() => {
                let approval = client.get(&["approvals", id]).send().await?;
                if approval.value()["state"] == state { approval } else { return Err(error) }
            }
            decided => decided?,
        };
        let preface = preface(&approval)?;
        let words = |approval: &Value| preface + &outcome(approval);
        if ids.len() == 1 { options.output.show(&approval, words)? } else { options.output.entry(&approval, words)? }
    }
    Ok(())
}

/// Decides each pending approval in turn. `decide` gives nothing for one that stays open.
async fn decide_pending(options: &Options, decide: impl AsyncFn(&Client, &Json) -> Result<Option<Json>>) -> Result<()> {
    let client = options.client()?;
    let pending = client.get(&["approvals"]).all().await?;
    if pending.is_empty() {
        output::note("Nothing is waiting for approval.");
    }
    for approval in &pending {
        match decide(&client, approval).await {
            // It has expired or been decided elsewhere since it was listed.
            Err(error) if Refusal::of(&error, Code::Conflict).is_some() => output::note(&error.to_string()),
            decided => decided?.iter().try_for_each(|decided| options.output.entry(decided, outcome))?,
        }
    }
    Ok(())
}

/// Shows the card and records the answer. Gives nothing if the person leaves it open.
pub async fn put_to_person(client: &Client, approval: &Json) -> Result<Option<Json>> {
    let (card, id) = (card(approval)?, approval.fields().text("id").unwrap_or_default().into_owned());
    let choices = card.scopes.iter().zip(1..).map(|((_, meaning), number)| format!("  {number}  Allow: {meaning}\n"));
    output::note(&format!("{}\n{}  n  Deny", pretty_json(&card), choices.collect::<String>()));
    loop {
        let choice: Option<&(Scope, _)> = match &*terminal::ask("Your answer (Enter decides nothing):")?.to_lowercase()
        {
            "" => return Ok(None),
            "n" | "no" => return decide(client, &id, "deny", None).await.map(Some),
            "y" | "yes" => card.scopes.first(),
            other => {
                card.scopes.iter().zip(1..).find(|(_, number)| other.parse() == Ok(*number)).map(|(choice, _)| choice)
            }
        };
        if let Some((scope, _)) = choice {
            return decide(client, &id, "allow", Some(scope.into())).await.map(Some);
        }
    }
}

pub async fn list(List { id }: List, options: &Options) -> Result<()> {
    let client = options.client()?;
    let Some(id) = id else {
        return options.output.list(
            client.get(&["approvals"]).all().await?,
            COLUMNS,
            "Nothing is waiting for approval.",
        );
    };
    let approval = client.get(&["approvals", &id]).send().await?;
    let card = pretty_json(&card(&approval)?);
    options.output.show(&approval, |approval| format!("{card}\n{}", outcome(approval)))
}

pub async fn approve(Approve { ids, scope }: Approve, options: &Options) -> Result<()> {
    if !ids.is_empty() {
        let preface = |approval: &Json| Ok(pretty_json(&card(approval)?) + "\n");
        return decide_each(options, &ids, ("allow", "allowed"), scope.as_deref(), preface).await;
    }
    ensure!(terminal::can_ask(), "name the approval; `mcplane approvals` lists them");
    decide_pending(options, put_to_person).await
}

pub async fn deny(Deny { ids, all }: Deny, options: &Options) -> Result<()> {
    if !all {
        return decide_each(options, &ids, ("deny", "denied"), None, |_| Ok(String::new())).await;
    }
    let deny = async |client: &Client, approval: &Json| {
        decide(client, &text(&approval.value()["id"]), "deny", None).await.map(Some)
    };
    decide_pending(options, deny).await
}

impl Conversation {
    /// The API takes any id, so without looking first a mistyped one would pass unnoticed.
    async fn clear(&self, options: &Options, part: &[&str], has_it: fn(&Value) -> bool, what: &str) -> Result<()> {
        let (client, id, whose) = (options.client()?, &*self.conversation, [("subject", &self.subject)]);
        let read = || client.get(&["conversations", id]).query(&whose).send();
        let before = read().await?.value();
        client.delete(&[&["conversations", id], part].concat()).query(&whose).send().await?;
        let (after, subject) = (read().await?, text(&before["subject"]));
        // No failure, since denials and a credential's carried taint end too, and cannot be read.
        if !has_it(&before) {
            output::note(&format!(
                "{subject} had no {what} there. If that is a surprise, see `mcplane get conversations`."
            ));
        }
        let standing = [output::items(&after.value()["consents"]), output::items(&after.value()["writes"])].concat();
        if part.is_empty() && !standing.is_empty() {
            output::note("What was allowed always still holds; see `mcplane get grants`.");
        }
        if !part.is_empty() && !id.starts_with("credential:") {
            output::note(
                "Under a standing grant, taint also follows the token: `mcplane untaint credential:TOKEN-ID`.",
            );
        }
        options.output.show(&after, |_| format!("The conversation {} has no {what} now.", json::quote(id)))
    }
}

pub async fn revoke(Revoke { what }: Revoke, options: &Options) -> Result<()> {
    let has_own = |conversation: &Value| {
        let mut grants = ["consents", "writes"].into_iter().flat_map(|key| output::items(&conversation[key]));
        grants.any(|grant| grant.get("conversation").is_some())
    };
    match what {
        Revocable::Consent(conversation) => conversation.clear(options, &[], has_own, "consent").await,
        Revocable::Grant { id } => {
            options.client()?.delete(&["grants", &id]).send().await?;
            options
                .output
                .show(&Json::of(&json!({"id": id, "revoked": true})), |_| format!("The grant {id} is revoked."))
        }
    }
}

pub async fn untaint(conversation: Conversation, options: &Options) -> Result<()> {
    conversation.clear(options, &["taint"], |conversation| conversation["tainted"] == true, "taint").await
}
