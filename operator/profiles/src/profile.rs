//! The profile of one server.

use mcplane_crds::server::McpServerSpec;

#[derive(Debug)]
pub struct Profile {
    pub name: String,
    npm: &'static str,
    has_network: bool,
    resolves_paths_in_arguments: bool,
}

static FILESYSTEM: std::sync::LazyLock<Profile> = std::sync::LazyLock::new(|| Profile {
    name: "filesystem".into(),
    npm: "@modelcontextprotocol/server-filesystem",
    has_network: false,
    resolves_paths_in_arguments: true,
});

impl Profile {
    /// The profile of the server that the spec runs or dials.
    pub fn of(spec: &McpServerSpec) -> Option<&'static Profile> {
        let package = &spec.stdio.as_ref()?.npm.as_ref()?.package;
        (package == FILESYSTEM.npm).then_some(&FILESYSTEM)
    }

    /// False if the server's calls stay on the machine.
    pub fn has_network(&self) -> bool {
        self.has_network
    }

    /// Whether a relative path is resolved against the folders in the server's arguments, and not its working directory.
    pub fn resolves_paths_in_arguments(&self) -> bool {
        self.resolves_paths_in_arguments
    }
}
