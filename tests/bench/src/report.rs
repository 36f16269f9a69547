//! Turns rounds into a table of medians, and compares mcplane with its targets.

use crate::driver::{Options, Results};
use crate::gateway::Kind;
use crate::load::{Figures, median};
use crate::workload::Workload;

#[derive(Clone, Copy)]
enum Measure {
    Cpu,
    AddedLatency,
    Memory,
    AnonymousMemory,
    TimeToReady,
}

#[derive(Clone, Copy)]
enum Target {
    TimesLessThanPeer(f64),
    TimesPeer(f64),
    TimesNginx(f64),
    /// Against mcplane's own figure for the first workload of the group.
    TimesBaseline(f64),
    /// The same ratio, with no target.
    Growth,
    Unset,
    UnderMillis(f64),
}

struct Row(&'static str, Workload, Measure, Target);

const ROWS: &[Row] = {
    use Measure::*;
    use Target::*;
    use Workload::*;
    &[
        Row("Small call, remote server, 32 clients", Remote, Cpu, TimesLessThanPeer(3.0)),
        Row("… through REST", Rest, Cpu, TimesBaseline(1.3)),
        Row("… from a 2026-07-28 client", Bridged, Cpu, TimesBaseline(1.3)),
        Row("… to a 2026-07-28 server", BridgedBack, Cpu, TimesBaseline(1.3)),
        Row("… with 2026-07-28 on both sides", Modern, Cpu, TimesBaseline(1.3)),
        Row("… with a JWT", Jwt, Cpu, TimesBaseline(1.3)),
        Row("… on PostgreSQL", Postgres, Cpu, TimesBaseline(1.3)),
        Row("… from 320 clients", Crowd, Cpu, Growth),
        Row("… to a server that answers with event streams", Events, Cpu, TimesLessThanPeer(2.0)),
        Row("… to a server behind TLS", Tls, Cpu, TimesLessThanPeer(2.0)),
        Row("… on two threads", Threads, Cpu, Growth),
        Row("… each the first of its conversation", Conversations, Cpu, TimesBaseline(3.0)),
        Row("… a write to an allowed address, in a tainted conversation", Write, Cpu, TimesBaseline(1.3)),
        Row("Small call, stdio server, 32 clients", Stdio, Cpu, TimesLessThanPeer(2.0)),
        Row("… a write into an allowed folder, in a tainted conversation", FileWrite, Cpu, TimesBaseline(1.3)),
        Row("… through a sidecar, counting both processes", Sidecar, Cpu, Growth),
        Row("256 KiB text result, 4 clients", Large, Cpu, TimesLessThanPeer(4.0)),
        Row("… through REST", LargeRest, Cpu, TimesBaseline(1.3)),
        Row("… ten times as long", Huge, Cpu, Growth),
        Row("256 KiB of JSON inside a text result", Quoted, Cpu, TimesLessThanPeer(2.0)),
        Row("256 KiB of text with `\\u` escapes on every line", Escaped, Cpu, TimesLessThanPeer(2.0)),
        Row("256 KiB of text with a secret to redact", Leaky, Cpu, TimesLessThanPeer(2.0)),
        Row("256 KiB of escaped markup, under four secrets", Markup, Cpu, TimesLessThanPeer(2.0)),
        Row("256 KiB of structured content", Rows, Cpu, TimesLessThanPeer(2.0)),
        Row("256 KiB of arguments", Upload, Cpu, TimesLessThanPeer(2.0)),
        Row("… ten times as much", HugeUpload, Cpu, Growth),
        Row("`tools/list` of 20 servers with 50 tools each", List, Cpu, TimesLessThanPeer(25.0)),
        Row("… of 200 servers", LongList, Cpu, Growth),
        Row("Median latency added to one client's direct call", Latency, AddedLatency, TimesNginx(1.3)),
        Row("Resident memory under the first workload", Remote, Memory, TimesPeer(1.0)),
        Row("… without the pages of programs and libraries", Remote, AnonymousMemory, Unset),
        Row("First start to `/readyz`, 100 declared servers", Startup, TimeToReady, UnderMillis(100.0)),
    ]
};

pub fn markdown(options: &Options, results: &Results) -> String {
    let rows: String = ROWS.iter().filter_map(|row| line(row, results)).collect();
    let build = if cfg!(debug_assertions) { " The load generator is a debug build." } else { "" };
    format!(
        "Medians over rounds ({} × {} ms), on {} shared with the load generator.{build} Times are CPU per call, unless the row \
         says otherwise.\n\n\
         | Workload | nginx | mcp-proxy | mcplane | Ratio | Target | Met |\n|---|--:|--:|--:|---|---|---|\n{rows}",
        options.rounds,
        options.millis,
        hardware(),
    )
}

fn hardware() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find(|line| line.starts_with("model name")).and_then(|line| line.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{cores} cores ({})", model.map_or(std::env::consts::ARCH, |(_, name)| name))
}

/// None if the row's workload was not run.
fn line(row: &Row, results: &Results) -> Option<String> {
    let &Row(title, workload, measure, target) = row;
    let values = [Kind::Nginx, Kind::Peer, Kind::Mcplane].map(|kind| value(results, workload, kind, measure));
    values.iter().flatten().next()?;
    let [nginx, peer, ours] = values;
    let baseline = value(results, workload.baseline(), Kind::Mcplane, measure);
    let over = |a: Option<f64>, b: Option<f64>| Some(a? / b.filter(|&b| b > 0.0)?);
    let at_most = |limit: f64, baseline, name: &str| {
        let verdict = over(ours, baseline).map(|ratio| (format!("{ratio:.2}× {name}"), ratio <= limit));
        (format!("at most {limit}× {name}"), verdict)
    };
    let (goal, verdict) = match target {
        Target::TimesLessThanPeer(least) => {
            let verdict = over(peer, ours).map(|ratio| (format!("{ratio:.2}× less"), ratio >= least));
            (format!("{least}× less than mcp-proxy"), verdict)
        }
        Target::TimesPeer(limit) => at_most(limit, peer, "mcp-proxy"),
        Target::TimesNginx(limit) => at_most(limit, nginx, "nginx"),
        Target::TimesBaseline(limit) => at_most(limit, baseline, "its baseline"),
        Target::Growth => (String::new(), at_most(f64::MAX, baseline, "its baseline").1),
        Target::Unset => (String::new(), None),
        Target::UnderMillis(limit) => (format!("under {limit} ms"), ours.map(|ms| (String::new(), ms < limit))),
    };
    let (ratio, met) = verdict.map_or((String::new(), ""), |(ratio, met)| (ratio, if met { "yes" } else { "**no**" }));
    let met = if goal.is_empty() { "" } else { met };
    let [nginx, peer, ours] = values.map(|value| value.map(|value| with_unit(value, measure)).unwrap_or_default());
    Some(format!("| {title} | {nginx} | {peer} | {ours} | {ratio} | {goal} | {met} |\n"))
}

fn value(results: &Results, workload: Workload, kind: Kind, measure: Measure) -> Option<f64> {
    let of = |kind, figure: fn(&Figures) -> f64| {
        Some(median(results.rounds.get(&(workload, kind))?.iter().map(figure).collect()))
    };
    match measure {
        Measure::Cpu => of(kind, |round| round.cpu_us),
        Measure::Memory => of(kind, |round| round.resident_mib),
        Measure::AnonymousMemory => of(kind, |round| round.anonymous_mib),
        Measure::AddedLatency => {
            Some(of(kind, |round| round.latency_us)? - of(Kind::Direct, |round| round.latency_us)?)
        }
        Measure::TimeToReady => {
            (kind == Kind::Mcplane && !results.startup_ms.is_empty()).then(|| median(results.startup_ms.clone()))
        }
    }
}

fn with_unit(value: f64, measure: Measure) -> String {
    let unit = match measure {
        Measure::Cpu | Measure::AddedLatency => "µs",
        Measure::Memory | Measure::AnonymousMemory => "MiB",
        Measure::TimeToReady => "ms",
    };
    let decimals = usize::from(value < 100.0);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(rounds: &[(Workload, Kind, &[f64])]) -> String {
        let mut results = Results::default();
        for &(workload, kind, values) in rounds {
            let figures = values.iter().map(|&us| Figures { cpu_us: us, latency_us: us, ..Figures::default() });
            results.rounds.insert((workload, kind), figures.collect());
        }
        ROWS.iter().filter_map(|row| line(row, &results)).collect()
    }

    #[test]
    fn an_outlying_round_does_not_decide_a_target() {
        let rows =
            rows(&[(Workload::Stdio, Kind::Peer, &[60.0]), (Workload::Stdio, Kind::Mcplane, &[24.0, 900.0, 20.0])]);
        assert!(rows.ends_with("| 60.0 µs | 24.0 µs | 2.50× less | 2× less than mcp-proxy | yes |\n"), "{rows}");
    }

    #[test]
    fn latency_is_what_a_gateway_adds_to_a_direct_call() {
        let rows = rows(&[
            (Workload::Latency, Kind::Direct, &[100.0]),
            (Workload::Latency, Kind::Nginx, &[200.0]),
            (Workload::Latency, Kind::Mcplane, &[250.0]),
        ]);
        assert!(rows.ends_with("| 100 µs |  | 150 µs | 1.50× nginx | at most 1.3× nginx | **no** |\n"), "{rows}");
    }

    #[test]
    fn there_is_no_verdict_without_the_baseline() {
        let rows = rows(&[(Workload::Stdio, Kind::Mcplane, &[24.0])]);
        assert!(rows.ends_with("| 24.0 µs |  | 2× less than mcp-proxy |  |\n"), "{rows}");
    }
}
