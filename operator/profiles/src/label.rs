//! What a tool does with the data that it is given.

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// Whether the tool is exempt from write review.
    pub read_only: bool,
    /// Whether the tool returns credentials or the like.
    pub sensitive: bool,
    pub destinations: Vec<DestinationSource>,
    pub navigation: Option<Navigation>,
    /// Whether it can start programs that the folder has set up, as a commit does.
    pub runs_hooks: bool,
    /// Whether `openWorldHint` is false in both the approved and the live definition.
    pub is_closed_world: bool,
    /// The names of the properties, at any depth of the approved or live input schema, whose `format` says URL or host.
    pub url_arguments: Vec<String>,
    pub origin: LabelOrigin,
}

impl Label {
    /// Where its destinations are found, in words for a person.
    pub fn described_destinations(&self) -> Vec<String> {
        let describe = |source: &DestinationSource| match source {
            DestinationSource::Argument { path, kind: None } => Some(path.clone()),
            DestinationSource::Argument { path, kind: Some(kind) } => Some(format!("{path} ({kind})")),
            DestinationSource::Joined(parts) => Some(format!("{} ({})", parts.join("/"), ArgumentKind::Name)),
            DestinationSource::OwnState => Some("its own state".into()),
            DestinationSource::CurrentPage => Some("the current page".into()),
            DestinationSource::Reviewed(_) => None,
        };
        self.destinations.iter().filter_map(describe).collect()
    }

    /// The arguments that keep a call from passing by destination.
    pub fn reviewed_arguments(&self) -> Vec<String> {
        let path = |source: &DestinationSource| match source {
            DestinationSource::Reviewed(path) => Some(path.clone()),
            _ => None,
        };
        self.destinations.iter().filter_map(path).collect()
    }
}

/// Where the destination of a call is found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DestinationSource {
    /// A name or a dotted path. Arrays on the way are walked. With no kind, it is inferred from the name and the value.
    Argument { path: String, kind: Option<ArgumentKind> },
    /// One name made of several top-level arguments joined by "/", such as an owner and a repository.
    Joined(Vec<String>),
    /// The one shared destination of the tools that touch only the server's own state.
    OwnState,
    /// The host that the browser was last navigated to.
    CurrentPage,
    /// A call that has this argument or dotted path, other than null, false or empty, never passes by destination.
    Reviewed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum ArgumentKind {
    Host,
    Folder,
    Name,
}

/// How a tool changes the page that a browser shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Navigation {
    /// It goes to the host among its destinations.
    ToDestination,
    /// The page is unknown afterwards, as after going back, switching tabs or running a script.
    Elsewhere,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum LabelOrigin {
    /// An entry in the spec's `toolOverrides`.
    Override,
    /// The profile with this name.
    Profile(String),
    /// The server's own hints.
    #[default]
    Server,
}
