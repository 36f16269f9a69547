//! Says what moves, what stays and why.

use anyhow::Result;
use mcplane_gateway::admin::invocation;
use serde_json::{Value, json};

use super::plan::{ClientPlan, Move};
use crate::output::{self, Column, Format, text};

const COLUMNS: &[Column] = &[
    ("CLIENT", |row| text(&row["client"])),
    ("ENTRY", |row| text(&row["entry"])),
    ("PROJECT", |row| text(&row["project"])),
    ("OUTCOME", |row| match (row["reason"].as_str(), row["server"].as_str()) {
        (Some(reason), _) => format!("stays: {}", reason.trim_end_matches('.')),
        (None, Some(server)) => format!("moved to the server {server}"),
        (None, None) => format!("moves: {}", text(&row["runs"])),
    }),
];

fn rows(plans: &[ClientPlan], is_done: bool) -> Vec<Value> {
    let row = |plan: &ClientPlan, Move { found, outcome, .. }: &Move| {
        let imported = outcome.as_ref().ok();
        json!({
            "client": plan.app().name(),
            "entry": found.name(),
            "file": found.file.path.display().to_string(),
            "project": found.project.as_ref().map(|project| project.display().to_string()),
            "runs": imported.map(|imported| invocation(&imported.server.spec)),
            "server": imported.filter(|_| is_done).map(|imported| imported.server.name()),
            "reason": outcome.as_ref().err(),
        })
    };
    plans.iter().flat_map(|plan| plan.moves.iter().map(move |item| row(plan, item))).collect()
}

fn table(rows: &[Value]) -> String {
    if rows.is_empty() { "There are no entries to move.".into() } else { output::table(COLUMNS, rows) }
}

/// For the person who is about to answer.
pub fn show_plan(plans: &[ClientPlan]) {
    output::note(&table(&rows(plans, false)));
}

pub fn print(format: Format, plans: &[ClientPlan], is_done: bool) -> Result<()> {
    let rows = rows(plans, is_done);
    format.report(&json!({"items": rows, "total": rows.len()}), &table(&rows))
}
