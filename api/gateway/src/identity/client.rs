//! What `mcplane connect` says of the client that runs it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use http::HeaderMap;
use mcplane_destinations::Project;
use mcplane_mcp::process::ProcessId;
use percent_encoding::percent_decode;

use super::Identity;
use crate::caller::{Caller, ClientFacts, IssuedFor};

/// The values of these two are percent-encoded.
pub const CLIENT_HEADER: &str = "x-mcplane-client";
pub const PROJECT_HEADER: &str = "x-mcplane-project";
pub const PROCESS_HEADER: &str = "x-mcplane-process";
const MAX_NAME_CHARS: usize = 64;

impl Identity {
    /// It gives nothing for a request that does not come through `connect`.
    pub(super) fn client_facts(&self, caller: &Caller, headers: &HeaderMap) -> Option<Arc<ClientFacts>> {
        let name = percent_decode(headers.get(CLIENT_HEADER)?.as_bytes()).decode_utf8_lossy();
        let name = name.chars().filter(|character| !character.is_control()).take(MAX_NAME_CHARS).collect();
        let folder = headers.get(PROJECT_HEADER).map(|value| Vec::from_iter(percent_decode(value.as_bytes())));
        let project = folder.and_then(|bytes| self.project(caller, Path::new(OsStr::from_bytes(&bytes))));
        let number = headers.get(PROCESS_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        let process = self.core.local_files.as_ref().and(number).and_then(ProcessId::of_running);
        Some(Arc::new(ClientFacts { name, project, process }))
    }

    /// The project of a caller who says that it works in this folder.
    pub(crate) fn project(&self, caller: &Caller, folder: &Path) -> Option<Project> {
        // Any other token may be in a model's hands, which could then name the folder that it wants to write to.
        if caller.issued_for != Some(IssuedFor::Connect) {
            return None;
        }
        Project::of(folder, &self.core.local_files.as_ref()?.protected)
    }
}
