//! A server's status, derived in one place for the API and for Kubernetes.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use mcplane_crds::server::{READY, Reason, WithheldTool};
use mcplane_crds::{McpServer, McpServerStatus};

use super::Link;
use mcplane_plan::Health;
use mcplane_plan::plan::Planned;

/// Status has to stay small, and names come from the server.
const MAX_NAMES: usize = 50;
const MAX_NAME_CHARS: usize = 128;

pub fn of(planned: &Planned, link: Option<&Link>, workload: Option<Condition>) -> McpServerStatus {
    let (server, view) = (&planned.server, link.map(Link::view));
    let verdict = view.as_ref().map(|view| &view.verdict).or(planned.target.as_ref().err());
    let verdict = verdict.cloned().unwrap_or_else(|| Health::starting(server));
    let verdict = workload.as_ref().and_then(|workload| cause(&verdict, server, workload)).unwrap_or(verdict);
    let previous = server.status.as_ref().and_then(|status| status.condition(READY));
    let ready =
        verdict.condition(READY, server, previous, view.as_ref().map_or_else(Timestamp::now, |view| view.since));
    let conditions = [ready].into_iter().chain(workload).collect();
    let status = McpServerStatus { observed_generation: server.metadata.generation, conditions, ..Default::default() };
    let (listed, hello) = view.and_then(|view| view.offer).unzip();
    let tool_count = listed.as_ref().and_then(|offer| offer.tools.len().try_into().ok());
    let Some(offer) = listed.or_else(|| link?.unreviewed()) else { return status };
    let clip = |name: &String| name.chars().filter(|character| !character.is_control()).take(MAX_NAME_CHARS).collect();
    let withheld =
        offer.withheld.iter().map(|tool| WithheldTool { name: clip(&tool.name), reason: tool.reason.clone() });
    McpServerStatus {
        tool_count,
        protocol_version: hello.map(|hello| hello.version.to_string()),
        changed_tools: offer.changed.iter().take(MAX_NAMES).map(clip).collect(),
        new_tools: offer.new.iter().take(MAX_NAMES).map(clip).collect(),
        instructions_changed: offer.instructions_changed,
        withheld_tools: withheld.take(MAX_NAMES).collect(),
        ..status
    }
}

/// A pod that cannot start looks merely unreachable or asleep from here. The workload loop knows why.
pub fn cause(seen: &Health, server: &McpServer, workload: &Condition) -> Option<Health> {
    let reason = Reason::of(workload)?;
    let is_hidden = match seen.reason {
        Reason::Starting | Reason::Unreachable => true,
        Reason::Sleeping => reason != Reason::Starting,
        _ => false,
    };
    let is_current = workload.observed_generation == server.metadata.generation;
    (is_hidden && is_current && workload.status == "False").then(|| Health::new(reason, &workload.message))
}
