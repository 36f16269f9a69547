//! A profile's entry for one tool, and the label that follows from it.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::definition::ToolDefinition;
use crate::label::{ArgumentKind, DestinationSource, Label, Navigation};

/// An empty entry is a write with no destination.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ToolEntry {
    pub read_only: bool,
    /// The tool is a read although the server says `readOnlyHint: false`.
    pub despite_hint: bool,
    pub sensitive: bool,
    hosts: Vec<String>,
    folders: Vec<String>,
    names: Vec<String>,
    joined: Vec<String>,
    own_state: bool,
    current_page: bool,
    runs_hooks: bool,
    pub navigation: Option<Navigation>,
    reviewed: Vec<String>,
    /// The arguments that say nothing about where data goes.
    other: Vec<String>,
}

impl ToolEntry {
    /// `hinted` is the label that the server's hints give. `always_reviewed` holds for every tool of the profile.
    pub fn label(
        &self,
        hinted: Label,
        approved: &ToolDefinition,
        live: &ToolDefinition,
        always_reviewed: &[String],
    ) -> Label {
        // Nobody has looked at a changed definition yet, so it passes only if the server has called it a read all along.
        let is_known = approved == live || (self.read_only && hinted.read_only);
        if !is_known || !self.can_pass() || self.is_contradicted_by(live) {
            let navigation = if is_known && !self.can_pass() { self.navigation } else { self.unknown_navigation() };
            return Label { read_only: false, sensitive: self.sensitive, navigation, ..hinted };
        }
        let mut reviewed = BTreeSet::from_iter(self.reviewed.iter().chain(always_reviewed).cloned());
        reviewed.extend(self.unknown_arguments(approved));
        reviewed.extend(self.unknown_arguments(live));
        let mut destinations = self.destinations();
        destinations.extend(reviewed.into_iter().map(DestinationSource::Reviewed));
        Label {
            read_only: self.read_only,
            sensitive: self.sensitive,
            destinations,
            navigation: self.navigation,
            runs_hooks: self.runs_hooks,
            ..hinted
        }
    }

    /// What holds for the page when the rest of this entry is not used.
    pub fn unknown_navigation(&self) -> Option<Navigation> {
        self.navigation.and(Some(Navigation::Elsewhere))
    }

    /// How the definition differs from what this entry expects, in sentences that start after the tool's name.
    pub fn differences(&self, definition: &ToolDefinition) -> Vec<String> {
        let mut differences = Vec::new();
        if self.is_contradicted_by(definition) {
            differences.push("says that it is not read-only".into());
        }
        if self.can_pass() {
            let unknown = self.unknown_arguments(definition);
            differences.extend(unknown.iter().map(|path| format!("has the unknown argument {path}")));
        }
        // Some servers take more inside an object than its schema says, so only the first part of a path is looked for.
        let outermost = self.destination_arguments().filter_map(|path| path.split('.').next());
        let missing = outermost.filter(|name| !definition.has_argument(name));
        differences.extend(missing.map(|name| format!("has no argument {name}")));
        differences
    }

    fn is_contradicted_by(&self, definition: &ToolDefinition) -> bool {
        self.read_only && !self.despite_hint && definition.hint("readOnlyHint") == Some(false)
    }

    /// Whether a call can go ahead in a tainted conversation without a grant for the tool.
    fn can_pass(&self) -> bool {
        self.read_only || !self.destinations().is_empty()
    }

    pub fn destinations(&self) -> Vec<DestinationSource> {
        let by_kind = [
            (&self.hosts, ArgumentKind::Host),
            (&self.folders, ArgumentKind::Folder),
            (&self.names, ArgumentKind::Name),
        ];
        let mut destinations = Vec::new();
        for (paths, kind) in by_kind {
            let argument = |path: &String| DestinationSource::Argument { path: path.clone(), kind: Some(kind) };
            destinations.extend(paths.iter().map(argument));
        }
        if !self.joined.is_empty() {
            destinations.push(DestinationSource::Joined(self.joined.clone()));
        }
        destinations.extend(self.own_state.then_some(DestinationSource::OwnState));
        destinations.extend(self.current_page.then_some(DestinationSource::CurrentPage));
        destinations
    }

    fn destination_arguments(&self) -> impl Iterator<Item = &String> {
        [&self.hosts, &self.folders, &self.names, &self.joined].into_iter().flatten()
    }

    fn unknown_arguments(&self, definition: &ToolDefinition) -> Vec<String> {
        let known = self.destination_arguments().chain(&self.reviewed).chain(&self.other);
        definition.unknown_arguments(&known.map(String::as_str).collect::<Vec<_>>())
    }
}
