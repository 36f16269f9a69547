//! A call to analyse, and what has been found in it.

use mcplane_crds::destination::Destination;
use mcplane_decision::{Access, CallDestination, Destinations, FilePath, Obstacle, Origin};
use mcplane_profiles::Label;

use crate::files::FileSystem;

const MAX_DESTINATIONS: usize = 256;
const MAX_OBSTACLES: usize = 8;
const MAX_QUOTED_CHARS: usize = 120;

/// A call, and what is known of its tool and its server.
pub struct Request<'a> {
    /// A JSON object that has passed `mcplane_json::check`, which bounds its depth.
    pub arguments: &'a str,
    /// A prompt, a resource or a completion has none.
    pub label: Option<&'a Label>,
    /// A server with no network has no hosts.
    pub has_network: bool,
    /// Only a stdio server has one.
    pub files: Option<FileSystem<'a>>,
    /// The host that the server's browser was last navigated to, if that is known.
    pub current_page: Option<&'a str>,
}

#[derive(Default)]
pub struct Analysis {
    pub destinations: Destinations,
    pub names_credential_file: bool,
    /// The values that have been followed in the file system, which is too costly to do twice.
    pub(crate) located: Vec<String>,
}

impl Request<'_> {
    pub(crate) fn access(&self) -> Access {
        if self.label.is_none_or(|label| label.read_only) { Access::Read } else { Access::Write }
    }
}

impl Analysis {
    pub(crate) fn add(&mut self, destination: Destination, access: Access, origin: Origin, file: Option<FilePath>) {
        let found = &mut self.destinations.found;
        if found.iter().any(|known| known.destination == destination && known.access >= access && known.file == file) {
            return;
        }
        if found.len() == MAX_DESTINATIONS {
            return self.hold(Obstacle::Unreadable(format!("it has more than {MAX_DESTINATIONS} destinations")));
        }
        found.push(CallDestination { destination, access, origin, file });
    }

    pub(crate) fn add_host(&mut self, text: &str, access: Access, origin: Origin) {
        match Destination::host(text) {
            Some(host) => self.add(host, access, origin, None),
            None => self.unreadable(text, "is not a URL with one clear host"),
        }
    }

    pub(crate) fn unreadable(&mut self, value: &str, why: &str) {
        let mut quoted: String = value.chars().take(MAX_QUOTED_CHARS).collect();
        if quoted.len() < value.len() {
            quoted += "...";
        }
        self.hold(Obstacle::Unreadable(format!("\"{quoted}\" {why}")));
    }

    pub(crate) fn hold(&mut self, obstacle: Obstacle) {
        let obstacles = &mut self.destinations.obstacles;
        // Rules ask whether there is an unreadable one, so the first is always kept.
        let is_first_unreadable = obstacles.iter().all(|known| matches!(known, Obstacle::Reviewed(_)));
        if (obstacles.len() < MAX_OBSTACLES || is_first_unreadable) && !obstacles.contains(&obstacle) {
            obstacles.push(obstacle);
        }
    }
}
