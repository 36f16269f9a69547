//! Small charts of each server's calls, made from the newest audit entries.

use std::collections::BTreeMap;

use askama::Template;
use jiff::{SignedDuration, Timestamp};
use mcplane_decision::audit::{AuditDecision, AuditEntry, Event};

use super::filters;

/// The shortest of these that holds all of the calls in the chosen range is drawn, or else the whole range.
const WINDOWS: [SignedDuration; 4] =
    [SignedDuration::from_mins(2), SignedDuration::from_mins(15), HOUR, SignedDuration::from_hours(24)];
const HOUR: SignedDuration = SignedDuration::from_hours(1);
const BARS: usize = 30;
/// Of a chart's tallest bar, in the units of its drawing.
const HEIGHT: u64 = 24;
const MAX_SERVERS: usize = 8;

#[derive(Template)]
#[template(path = "traffic.html")]
pub struct Traffic {
    window: SignedDuration,
    /// The busiest first.
    servers: Vec<Series>,
}

struct Series {
    server: String,
    calls: [u64; BARS],
    errors: [u64; BARS],
    /// The 95th percentile of each bar's durations, in milliseconds.
    latencies: [u64; BARS],
    median: u64,
    p95: u64,
}

fn percentile(durations: &mut [u64], percent: usize) -> u64 {
    durations.sort_unstable();
    durations.get((durations.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
}

impl Traffic {
    /// `entries` are newest first. Unless they are all there is, the charts reach back only as far as they do.
    pub fn of(entries: &[AuditEntry], is_complete: bool, range: Option<SignedDuration>, now: Timestamp) -> Self {
        let range = range.unwrap_or(HOUR).max(HOUR);
        let was_sent = |entry: &&AuditEntry| {
            entry.event == Event::Call && entry.decision == AuditDecision::Allow && !entry.server.is_empty()
        };
        let age = |entry: &AuditEntry| now.duration_since(entry.time);
        let oldest = entries.iter().filter(was_sent).map(age).filter(|age| *age < range).max().unwrap_or_default();
        let window = WINDOWS.into_iter().find(|window| *window > oldest).unwrap_or(range);
        let covered = if is_complete { window } else { entries.last().map_or(window, age) };
        let window = covered.clamp(SignedDuration::from_secs(1), window);
        let mut servers: BTreeMap<&str, [Vec<&AuditEntry>; BARS]> = BTreeMap::new();
        for entry in entries.iter().filter(was_sent) {
            let bars_ago = (age(entry).div_duration_f64(window) * BARS as f64) as usize;
            if let Some(bar) = (BARS - 1).checked_sub(bars_ago) {
                servers.entry(&entry.server).or_default()[bar].push(entry);
            }
        }
        let mut servers: Vec<_> = servers.into_iter().map(|(server, bars)| Series::of(server, &bars)).collect();
        servers.sort_by_key(|series| std::cmp::Reverse(total(&series.calls)));
        servers.truncate(MAX_SERVERS);
        Self { window, servers }
    }

    fn span(&self) -> String {
        match self.window.as_secs() {
            _ if self.window == HOUR => "hour".into(),
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} minutes", seconds / 60),
            seconds @ ..172_800 => format!("{} hours", seconds / 3600),
            seconds => format!("{} days", seconds / 86_400),
        }
    }

    fn rate(&self, series: &Series) -> String {
        match total(&series.calls) as f64 * 60.0 / self.window.as_secs_f64() {
            ..0.1 => "under 0.1".into(),
            rate => format!("{rate:.1}"),
        }
    }
}

impl Series {
    fn of(server: &str, bars: &[Vec<&AuditEntry>; BARS]) -> Self {
        let durations =
            |entries: &[&AuditEntry]| Vec::from_iter(entries.iter().filter_map(|entry| entry.details.duration_ms));
        let has_failed = |entry: &&&AuditEntry| !matches!(entry.details.outcome.as_deref(), Some("ok" | "cancelled"));
        let mut all = durations(&bars.concat());
        Self {
            server: server.into(),
            calls: bars.each_ref().map(|bar| bar.len() as u64),
            errors: bars.each_ref().map(|bar| bar.iter().filter(has_failed).count() as u64),
            latencies: bars.each_ref().map(|bar| percentile(&mut durations(bar), 95)),
            median: percentile(&mut all, 50),
            p95: percentile(&mut all, 95),
        }
    }
}

fn total(values: &[u64; BARS]) -> u64 {
    values.iter().sum()
}

/// An SVG path with a bar for each value, on the scale of the largest in `scale`.
fn bars(values: &[u64; BARS], scale: &[u64; BARS]) -> String {
    let largest = scale.iter().copied().max().unwrap_or(0).max(1);
    let bars = values.iter().enumerate().filter(|(_, value)| **value > 0);
    bars.map(|(at, value)| format!("M{} {HEIGHT}h3v-{}h-3z", at * 4, (value * HEIGHT).div_ceil(largest))).collect()
}

#[cfg(test)]
mod tests {
    use mcplane_decision::audit::Details;

    use super::*;

    #[test]
    fn only_calls_that_were_sent_within_the_window_are_charted() {
        let now = Timestamp::now();
        let call = |minutes, decision, outcome: &str, duration| AuditEntry {
            time: now - SignedDuration::from_mins(minutes),
            server: "wiki".into(),
            decision,
            details: Details { outcome: Some(outcome.into()), duration_ms: Some(duration), ..Details::default() },
            ..AuditEntry::default()
        };
        let entries = [
            call(0, AuditDecision::Allow, "ok", 10),
            call(0, AuditDecision::Ask, "", 0),
            call(1, AuditDecision::Allow, "tool_error", 900),
            call(59, AuditDecision::Allow, "ok", 20),
            call(61, AuditDecision::Allow, "ok", 5000),
        ];
        let [series] = &Traffic::of(&entries, true, None, now).servers[..] else { panic!("there is one server") };
        assert_eq!((series.calls[0], series.calls[BARS - 1], total(&series.calls)), (1, 2, 3));
        assert_eq!((series.errors[BARS - 1], total(&series.errors), series.median, series.p95), (1, 1, 20, 900));
        assert_eq!(Traffic::of(&entries[..4], false, None, now).span(), "59 minutes");
        assert_eq!(Traffic::of(&entries[..3], true, None, now).span(), "2 minutes");
        let week = Traffic::of(&entries, true, Some(HOUR * 168), now);
        assert_eq!((&*week.span(), total(&week.servers[0].calls)), ("24 hours", 4));
    }
}
