//! A summary of calls: its figures, each server's charts, and its lists.

use askama::Template;
use http::Uri;
use jiff::Timestamp;
use mcplane_decision::summary::{BARS, Bar, Counts, Group, Summary};

use super::filters;
use super::page::with_parameter;
use super::trail::agent;

/// Of a chart's tallest bar, in the units of its drawing.
const HEIGHT: u64 = 24;
pub const FEW_GROUPS: usize = 5;
pub const MANY_GROUPS: usize = 200;

#[derive(Template)]
#[template(path = "traffic.html")]
pub struct Traffic<'a> {
    pub summary: Summary,
    /// Where the period that was asked for begins.
    pub since: Option<Timestamp>,
    /// Those that still exist, and whose page the reader may open.
    pub linked_servers: Vec<String>,
    pub is_expanded: bool,
    pub uri: &'a Uri,
}

impl Traffic<'_> {
    fn only(&self, filter: &str, value: &str) -> String {
        with_parameter(self.uri, filter, Some(value.into()))
    }

    /// When the trail begins, unless that is before the period.
    fn late_beginning(&self) -> Option<Timestamp> {
        self.summary.trail_begins.filter(|beginning| self.since.is_none_or(|since| since < *beginning))
    }
}

/// Of a chart's drawing. A few bars are not stretched to fill it.
fn width(bars: &[Bar]) -> usize {
    bars.len().max(BARS / 2) * 4 - 1
}

fn caller(group: &Group) -> String {
    agent(&group.agent, &group.client, &group.credential)
}

/// Those that are not zero, as in `3 sent, 1 held`.
fn listed(counts: &[(u64, &str)]) -> String {
    let some = counts.iter().filter(|(count, _)| *count > 0);
    Vec::from_iter(some.map(|(count, word)| format!("{count}\u{a0}{word}"))).join(", ")
}

fn figures(counts: &Counts) -> String {
    listed(&[(counts.succeeded, "ok"), (counts.failed, "failed"), (counts.held, "held"), (counts.refused, "refused")])
}

/// A call that failed may still have taken data there.
fn departures(counts: &Counts) -> String {
    listed(&[(counts.sent, "sent"), (counts.calls - counts.sent, "not\u{a0}sent")])
}

/// An SVG path with a bar for each value. `scale` gives what the tallest would stand for.
fn path(bars: &[Bar], value: fn(&Bar) -> u64, scale: fn(&Bar) -> u64) -> String {
    let largest = bars.iter().map(scale).max().unwrap_or(0).max(1);
    let values = bars.iter().map(value).enumerate().filter(|(_, value)| *value > 0);
    let bar = |(at, value): (usize, u64)| {
        format!("M{} {HEIGHT}h3v-{}h-3z", at * 4, value.saturating_mul(HEIGHT).div_ceil(largest))
    };
    values.map(bar).collect()
}

fn sent_path(bars: &[Bar]) -> String {
    path(bars, |bar| bar.sent, |bar| bar.sent.max(bar.failed))
}

fn failed_path(bars: &[Bar]) -> String {
    path(bars, |bar| bar.failed, |bar| bar.sent.max(bar.failed))
}

fn mean_path(bars: &[Bar]) -> String {
    let mean = |bar: &Bar| bar.total_ms.checked_div(bar.sent).unwrap_or(0);
    path(bars, mean, mean)
}
