//! The first three lines of a form: what is asked, where data goes, and the arguments. Claude Code shows no more.

use std::borrow::Cow;

use mcplane_crds::destination::DestinationKind;
use mcplane_decision::{Approval, ApprovalKind, Origin, ReviewCause, Status};
use mcplane_mcp::json::{self, Object};

use super::columns::{Item, LINE, list, shorten, shorten_prose, width};
use crate::card::{CardData, DestinationDetail};
use crate::escape::{escape_invisible, escape_json};
use crate::lengths::fair_shares;

/// With fewer columns, a person could not tell one value from another.
const LEAST_FOR_DESTINATION: usize = 24;
const LEAST_FOR_ARGUMENT: usize = 16;
const MAX_NAME_COLUMNS: usize = 24;

pub struct Opening {
    pub lines: Vec<String>,
    /// The destinations that are not yet allowed, if the lines name them all.
    pub new_destinations: Option<Vec<String>>,
}

impl Opening {
    /// A question of consent that has no tool shows no call.
    pub fn of(approval: &Approval) -> Self {
        if approval.kind == ApprovalKind::ExternalTools {
            return Self { lines: consent(approval), new_destinations: None };
        }
        let (destinations, new_destinations) = destinations(approval);
        let lines = vec![question(approval), destinations, arguments("With ", &approval.arguments)];
        Self { lines, new_destinations }
    }
}

/// The line, with as much of the value as fits after its start.
fn line(start: &str, value: &str) -> String {
    format!("{start}{}", shorten(&escape_invisible(value), LINE - width(start)))
}

/// A name that could pass for several words is quoted.
fn name(name: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-./".contains(character);
    if !name.is_empty() && name.chars().all(is_plain) { name.into() } else { escape_json(&json::quote(name)) }
}

fn consent(approval: &Approval) -> Vec<String> {
    let mut lines = vec![
        line("mcplane: Allow the agent to use the MCP server ", &format!("\"{}\"?", approval.server)),
        line("Covers the whole server: ", &approval.destination),
    ];
    if !approval.tool.is_empty() {
        let start = format!("First call: {} with ", shorten(&name(&approval.tool), MAX_NAME_COLUMNS));
        lines.push(arguments(&start, &approval.arguments));
    }
    lines
}

fn question(approval: &Approval) -> String {
    let action = if approval.is_read { "read" } else { "write" };
    let warning = if approval.cause == ReviewCause::Sensitive { " Secrets were read." } else { "" };
    let phrase = |tool: &str, server: &str| format!("mcplane: Allow this {action}, {tool} on \"{server}\"?{warning}");
    let tool = name(&approval.tool);
    let shares = fair_shares(&[width(&tool), width(&approval.server)], LINE - width(&phrase("", "")));
    phrase(&shorten(&tool, shares[0]), &shorten(&approval.server, shares[1]))
}

fn notes(detail: &DestinationDetail) -> String {
    let status = match detail.status {
        Status::Allowed => "allowed",
        Status::New => "new",
        Status::ReadsOnly => "new for writes",
        Status::Denied => "denied before",
        Status::Protected => "protected",
    };
    let origin = match detail.origin {
        Origin::Label => "",
        Origin::Link => ", a link",
        Origin::Page => ", last page",
    };
    format!(" ({status}{origin}{})", if detail.has_foreign_letters() { ", not ASCII" } else { "" })
}

fn destinations(approval: &Approval) -> (String, Option<Vec<String>>) {
    let mut details = CardData::from(approval).destination_details;
    if !approval.obstacles.is_empty() && details.is_empty() {
        return ("To a place that mcplane cannot tell".into(), None);
    }
    if details.is_empty() {
        return (line("To the server: ", &approval.destination), None);
    }
    // What a person most needs to see comes first. A folder at least keeps the data on the machine.
    details.sort_by_key(|detail| {
        (detail.status == Status::Allowed, detail.status == Status::New, detail.kind == DestinationKind::Folder)
    });
    let item = |detail: &DestinationDetail| Item {
        before: String::new(),
        value: escape_invisible(&detail.label()),
        after: notes(detail),
        shorten,
    };
    let items = Vec::from_iter(details.iter().map(item));
    let start = if approval.obstacles.is_empty() { "To " } else { "To an unknown place, and " };
    let (shown, count) = list(&items, LINE - start.len(), LEAST_FOR_DESTINATION);
    let new = details.iter().filter(|detail| detail.status != Status::Allowed).count();
    let new_destinations = (new <= count).then(|| items.into_iter().take(new).map(|item| item.value).collect());
    (format!("{start}{shown}"), new_destinations)
}

/// Texts and structures come last, since a short value such as a path or an amount says more in few columns.
fn arguments(start: &str, arguments: &str) -> String {
    let arguments = Object::of(Some(arguments));
    if arguments.is_empty() {
        return format!("{start}no arguments");
    }
    let is_prose = |value: &str| json::text(value).is_some_and(|text| text.contains(char::is_whitespace));
    let mut members = Vec::from_iter(arguments.members());
    members.sort_by_key(|(_, value)| value.starts_with(['{', '[']) || is_prose(value));
    let item = |(key, value): (Cow<str>, &str)| Item {
        before: format!("{}: ", shorten(&name(&key), LEAST_FOR_ARGUMENT)),
        value: escape_json(&json::compact(value)),
        after: String::new(),
        shorten: if is_prose(value) { shorten_prose } else { shorten },
    };
    let items = Vec::from_iter(members.into_iter().map(item));
    format!("{start}{}", list(&items, LINE - width(start), LEAST_FOR_ARGUMENT).0)
}
