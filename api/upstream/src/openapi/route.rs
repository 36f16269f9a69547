//! How a tool's arguments become a request. It is a part of the tool's definition, and so is pinned with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use http::HeaderName;
use mcplane_crds::McpServerSpec;
use mcplane_crds::server::RESERVED_HEADERS;
use mcplane_mcp::transport::Endpoint;
use serde::{Deserialize, Serialize};

/// The argument that holds a request's body.
pub const BODY: &str = "body";

/// They carry credentials or frame a request, or some server or proxy lets them replace its method, path or sender.
const GUARDED_HEADERS: [&str; 19] = [
    "accept",
    "accept-encoding",
    "authorization",
    "content-encoding",
    "content-type",
    "cookie",
    "expect",
    "forwarded",
    "keep-alive",
    "te",
    "trailer",
    "upgrade",
    "x-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
];
/// Rails, Laravel and others let this field of a query or a form replace the method.
pub const METHOD_FIELD: &str = "_method";
const GUARDED_PREFIXES: [&str; 2] = ["proxy-", "x-forwarded-"];

#[derive(Serialize, Deserialize)]
pub struct Route {
    pub method: String,
    /// With `{name}` for each parameter in it.
    pub path: String,
    /// The [paths of other operations](super::rivals) that its arguments could make.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub rivals: BTreeSet<String>,
    /// By the names of their arguments.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, Parameter>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Body>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parameter {
    pub name: String,
    #[serde(rename = "in")]
    pub place: Place,
    pub style: Style,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub explode: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub required: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub takes_list: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub takes_object: bool,
    /// Whether a value in the path may hold slashes.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub takes_slashes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Path,
    Query,
    Header,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Style {
    Simple,
    Label,
    Matrix,
    Form,
    SpaceDelimited,
    PipeDelimited,
    DeepObject,
    /// The value is written as JSON.
    Json,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Body {
    pub media_type: String,
    pub kind: BodyKind,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub required: bool,
    /// The fields that a form or a multipart body declares.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub fields: BTreeSet<String>,
    /// The style and `explode` of each field of a form that has its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub styles: BTreeMap<String, (Style, bool)>,
    /// The media type of each field of a multipart body that is a file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
}

/// In the order of preference, where an operation takes several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BodyKind {
    Json,
    Form,
    Multipart,
    Text,
    Binary,
}

/// What the spec puts in every request, and no argument may set.
#[derive(Default)]
pub struct Fixed {
    headers: Vec<String>,
    query: Vec<String>,
}

impl Fixed {
    pub fn of(spec: &McpServerSpec, endpoint: &Endpoint) -> Self {
        let of_user = spec.user_key().and_then(|key| key.header.as_deref());
        Self {
            headers: endpoint.headers.keys().map(HeaderName::as_str).chain(of_user).map(header_key).collect(),
            query: endpoint.url.query_pairs().map(|(name, _)| name.into()).collect(),
        }
    }

    pub fn sets_header(&self, name: &str) -> bool {
        self.headers.contains(&header_key(name))
    }

    pub fn forbids(&self, place: Place, name: &str) -> bool {
        match place {
            Place::Path => false,
            Place::Query => is_same_field(METHOD_FIELD, name) || self.query.iter().any(|own| is_same_field(own, name)),
            Place::Header => {
                let name = header_key(name);
                self.headers.contains(&name)
                    || GUARDED_HEADERS.iter().chain(&RESERVED_HEADERS).any(|guarded| *guarded == name)
                    || GUARDED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            }
        }
    }
}

/// A server that is run through CGI reads `X_Key` as `X-Key`.
fn header_key(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

/// Whether a server could read `other` as the query's field `own`, or as a part of it.
pub fn is_same_field(own: &str, other: &str) -> bool {
    let Some((start, rest)) = other.split_at_checked(own.len()) else { return false };
    start.eq_ignore_ascii_case(own) && (rest.is_empty() || rest.starts_with('['))
}

/// Whether a server could read the field `name`, which the argument `own` has made, as another of the declared ones.
pub fn belongs_to_another<'a>(own: &str, name: &str, declared: impl Iterator<Item = &'a String>) -> bool {
    let closest = declared.filter(|other| is_same_field(other, name)).max_by_key(|other| (other.len(), *other == own));
    closest.is_some_and(|other| other != own)
}

/// The text of a path, and the name of the parameter that follows each piece of it.
pub fn pieces(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    path.split_inclusive('}').map(|piece| match piece.strip_suffix('}').and_then(|rest| rest.split_once('{')) {
        Some((text, name)) => (text, Some(name)),
        None => (piece, None),
    })
}

/// Whether a server could read the path as one that leads upwards, before or after it has decoded it.
pub fn has_dot_segment(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    // Some servers drop what follows a semicolon.
    decoded.split(['/', '\\']).any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
}

/// Whether the path stays as it is when it is added to a URL.
pub fn is_plain_path(path: &str) -> bool {
    let is_odd = |character: char| character.is_control() || matches!(character, '?' | '#' | '\\' | '{' | '}');
    // A value would complete the escape, as `f` makes a slash of `%2`.
    let ends_within_escape = |text: &str| text.bytes().rev().take(2).any(|byte| byte == b'%');
    let has_stray =
        pieces(path).any(|(text, name)| text.contains(is_odd) || (name.is_some() && ends_within_escape(text)));
    path.starts_with('/') && !has_dot_segment(path) && !has_stray
}
