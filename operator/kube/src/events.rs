//! Kubernetes Events for failures, recoveries and changed definitions.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::runtime::events::{Event, EventType, Recorder};
use mcplane_crds::server::{READY, Reason};
use mcplane_crds::{McpServer, McpServerStatus};

use super::{Cluster, with_timeout};

/// Kubernetes refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// A recorder counts an Event with the reason of a recent one as a repeat, and shows the earlier note.
pub fn recorder(cluster: &Cluster) -> Recorder {
    Recorder::new(cluster.client.clone(), "mcplane".into())
}

/// Returns whether it was written. A failure has been logged.
pub async fn publish(recorder: &Recorder, about: &ObjectReference, type_: EventType, reason: &str, note: &str) -> bool {
    let note = Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].into());
    let event = Event { type_, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
    let written = with_timeout(recorder.publish(&event, about)).await;
    written.inspect_err(|error| tracing::warn!(name = about.name, %error, "cannot write an Event")).is_ok()
}

/// An Event that cannot be written is dropped, since the status says the same.
pub async fn record(recorder: &Recorder, server: &McpServer, status: &McpServerStatus) {
    for (type_, reason, note) in transitions(&server.status.clone().unwrap_or_default(), status) {
        publish(recorder, &server.object_ref(&()), type_, &reason, &note).await;
    }
}

/// A server that starts well makes no Event, so starting many servers writes none.
fn transitions(before: &McpServerStatus, after: &McpServerStatus) -> Vec<(EventType, String, String)> {
    let is_fault = |status: &McpServerStatus| {
        let is_intended = |ready| matches!(Reason::of(ready), Some(Reason::Starting | Reason::Disabled));
        status.condition(READY).is_some_and(|ready| ready.status == "False" && !is_intended(ready))
    };
    let mut events = Vec::new();
    if let Some(ready) = after.condition(READY)
        && before.condition(READY).is_none_or(|earlier| earlier.reason != ready.reason)
        && (is_fault(before) || is_fault(after))
    {
        let type_ = if is_fault(after) { EventType::Warning } else { EventType::Normal };
        events.push((type_, ready.reason.clone(), ready.message.clone()));
    }
    if after.has_unreviewed() && !before.has_unreviewed() {
        let note = "The server's definitions differ from the pinned ones. Review them with `mcplane diff`.";
        events.push((EventType::Warning, "DefinitionsChanged".into(), note.into()));
    }
    events
}
