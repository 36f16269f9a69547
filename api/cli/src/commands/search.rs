//! `mcplane search`.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::options::Options;
use crate::output::{self, Column, age, clipped, items, text};
use crate::terminal::Progress;

const DESCRIPTION_CHARS: usize = 70;
const COLUMNS: &[Column] = &[
    ("NAME", |hit| text(&hit["name"])),
    ("SOURCE", |hit| text(&hit["source"])),
    ("VERSION", |hit| text(&hit["version"])),
    ("KINDS", |hit| text(&hit["kinds"])),
    ("INSTALLED", |hit| text(&hit["installed"])),
    ("DESCRIPTION", |hit| {
        let mark = if hit["status"] == "deprecated" { "(deprecated) " } else { "" };
        clipped(&format!("{mark}{}", text(&hit["description"])), DESCRIPTION_CHARS)
    }),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// What to look for.
    words: Vec<String>,
    /// Search only this registry.
    #[arg(long, value_name = "REGISTRY")]
    source: Option<String>,
    /// How many results to show.
    #[arg(long, default_value_t = 20)]
    limit: u32,
    /// Ask each registry now, however fresh its copy.
    #[arg(long)]
    refresh: bool,
    /// Show what there is so far, while a registry is still being copied.
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(arguments: Arguments, options: &Options) -> Result<()> {
    let client = options.client()?;
    let query = arguments.words.join(" ");
    let mut progress = Progress::default();
    let mut refresh = arguments.refresh;
    let found = loop {
        let request =
            client.get(&["registry", "servers"]).query(&[("q", Some(&query)), ("source", arguments.source.as_ref())]);
        let request = request.query(&[("limit", arguments.limit), ("wait", 1)]);
        let found = request.query(&[("refresh", refresh)]).send().await?;
        refresh = false;
        let is_awaited =
            |source: &&Value| source["syncing"] == true && (arguments.refresh || source["updatedAt"].is_null());
        match items(&found.value()["sources"]).iter().find(is_awaited) {
            Some(source) if !arguments.no_wait => {
                progress.show(&format!("Copying {}: {} entries so far.", text(&source["name"]), source["entries"]))
            }
            _ => break found,
        }
    };
    drop(progress);
    let page = found.value();
    let hits = items(&page["items"]);
    let sources = items(&page["sources"]);
    options.output.show(&found, |_| if hits.is_empty() { String::new() } else { output::table(COLUMNS, hits) })?;
    sources.iter().for_each(|source| output::note(&warning(source)));
    ensure!(!sources.is_empty(), "the instance has no registries; add one with `mcplane registry set`");
    let has_answer = !hits.is_empty() || sources.iter().any(|source| source["error"].is_null());
    ensure!(has_answer, "no registry could be searched");
    match page["total"].as_u64().unwrap_or_default() {
        0 => output::note("Nothing matches."),
        total if total > hits.len() as u64 => output::note(&format!("{total} match. See more with --limit.")),
        _ => {}
    }
    Ok(())
}

/// Empty if there is nothing to warn of.
fn warning(source: &Value) -> String {
    let name = text(&source["name"]);
    let extent = match (source["updatedAt"].is_null(), source["stale"] == true) {
        (true, stale) if stale || source["syncing"] == true => format!("The results from {name} are incomplete."),
        (false, true) => format!("The results from {name} are {} old.", age(&source["updatedAt"])),
        _ => String::new(),
    };
    format!("{} {extent}", text(&source["error"])).trim().to_owned()
}
