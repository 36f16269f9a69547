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
    /// Whether `openWorldHint` is false in both the approved and the live definition.
    pub is_closed_world: bool,
    /// The names of the properties, at any depth of the approved or live input schema, whose `format` says URL or host.
    pub url_arguments: Vec<String>,
    pub origin: LabelOrigin,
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
    /// A call that has this top-level argument, other than null, false or empty, never passes by destination.
    Reviewed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LabelOrigin {
    /// An entry in the spec's `toolOverrides`.
    Override,
    /// The profile with this name.
    Profile(String),
    /// The server's own hints.
    #[default]
    Server,
}
