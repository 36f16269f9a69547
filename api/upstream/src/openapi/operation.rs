//! Turns one operation of a document into the definition of a tool.

use std::collections::BTreeMap;

use http::{HeaderName, Method};
use mcplane_mcp::json::{self, Object};
use mime::Mime;
use serde_json::json;

use super::document::Part;
use super::names;
use super::rivals::Paths;
use super::route::{BODY, Body, BodyKind, Fixed, Parameter, Place, Route, Style, is_plain_path, pieces};
use super::schema::{Detail, Schema, TooLarge, Writer, description};
use crate::catalog::ROUTE_KEY;

const MAX_PARAMETERS: usize = 256;
const JSON: &str = "application/json";
const OCTETS: &str = "application/octet-stream";
/// A patch of this type looks like the object that it changes, as an operation's schema usually says.
const MERGE_PATCH: &str = "application/merge-patch+json";

/// Why an operation is no tool.
type Cause = &'static str;

pub struct Operation<'a> {
    pub root: Part<'a>,
    pub method: Method,
    pub path: &'a str,
    /// What all operations of the path share.
    pub path_item: Part<'a>,
    pub own: Part<'a>,
}

struct Argument<'a> {
    /// Absent for one that is any text.
    schema: Option<Part<'a>>,
    description: String,
    required: bool,
}

impl<'a> Operation<'a> {
    /// As in `GET /pets/{id}`.
    pub fn signature(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    fn is_read(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }

    /// Some documents add a fragment, to have several operations at one path.
    pub fn sent_path(&self) -> &'a str {
        self.path.split('#').next().unwrap_or_default()
    }

    /// Servers answer `HEAD` with their code for `GET`.
    pub fn routed_method(&self) -> &Method {
        if self.is_read() { &Method::GET } else { &self.method }
    }

    /// `others` are the paths of all operations with the same routed method.
    pub fn definition(&self, name: &str, fixed: &Fixed, others: &Paths) -> Result<String, Cause> {
        if self.method == Method::TRACE {
            return Err("TRACE is never sent, since its answer would hold the credentials");
        }
        let path = self.sent_path();
        if !is_plain_path(path) {
            return Err("its path does not begin with a slash, or has a query, a dot segment or a stray character");
        }
        let mut route = Route {
            method: self.method.to_string(),
            path: path.into(),
            rivals: [].into(),
            parameters: [].into(),
            body: None,
        };
        let mut arguments = BTreeMap::new();
        if let Some((body, argument)) = self.body()? {
            route.body = Some(body);
            arguments.insert(BODY.to_owned(), argument);
        }
        for ((place, name), declared) in self.parameters(path, fixed)? {
            let (parameter, argument) = self.parameter(place, name, declared)?;
            let name = free_name(&parameter, &arguments);
            arguments.insert(name.clone(), argument);
            route.parameters.insert(name, parameter);
        }
        let takes_slashes = route.parameters.values().any(|parameter| parameter.takes_slashes);
        route.rivals.extend(others.rivals_of(path, takes_slashes).into_iter().map(Into::into));
        let schema = Detail::ALL.into_iter().find_map(|detail| self.input_schema(&arguments, detail).ok());
        let is_idempotent = self.method.is_idempotent();
        let mut tool = Object::default();
        tool.set("name", json::quote(name));
        tool.set("description", json::quote(&self.description()));
        tool.set("inputSchema", schema.ok_or("the types of its arguments alone are over the limit of a schema")?);
        tool.set("annotations", json!({"readOnlyHint": self.is_read(), "idempotentHint": is_idempotent}).to_string());
        tool.set(ROUTE_KEY, json!(route).to_string());
        Ok(tool.to_json())
    }

    fn description(&self) -> String {
        let deprecation = if self.own.get("deprecated").is_true() { "Deprecated." } else { "" };
        let [summary, details] = ["summary", "description"].map(|key| description(self.own.get(key)));
        let mut paragraphs = vec![deprecation.to_owned(), summary, details, self.signature()];
        paragraphs.dedup();
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        paragraphs.join("\n\n")
    }

    fn input_schema(&self, arguments: &BTreeMap<String, Argument<'a>>, detail: Detail) -> Result<String, TooLarge> {
        let mut writer = Writer::new(self.root, detail);
        let mut properties = Object::default();
        for (name, argument) in arguments {
            properties.push(name, writer.argument(argument.schema, &argument.description)?);
        }
        let mut schema = Object::default();
        schema.set("type", r#""object""#);
        schema.set("properties", properties.to_json());
        let required = Vec::from_iter(arguments.iter().filter(|(_, argument)| argument.required));
        if !required.is_empty() {
            schema.set("required", json::array(required.iter().map(|(name, _)| json::quote(name))));
        }
        schema.set("additionalProperties", "false");
        Ok(schema.to_json())
    }

    /// Those that a caller may set. An operation's own parameter replaces that of its path.
    fn parameters(&self, path: &str, fixed: &Fixed) -> Result<BTreeMap<(Place, String), Part<'a>>, Cause> {
        let in_path = pieces(path).filter_map(|(_, name)| Some(((Place::Path, name?.to_owned()), Part::default())));
        let mut parameters = BTreeMap::from_iter(in_path);
        let declared = [self.path_item, self.own].into_iter().flat_map(|holder| holder.get("parameters").items());
        let declared = Vec::from_iter(declared.take(MAX_PARAMETERS + 1));
        if declared.len().max(parameters.len()) > MAX_PARAMETERS {
            return Err("it has more than the limit of 256 parameters");
        }
        for parameter in declared {
            let parameter = parameter.resolved(self.root);
            let parameter = parameter.ok_or("a parameter's $ref leads to another document, or nowhere")?;
            let name = parameter.get("name").text().ok_or("a parameter has no name")?.into_owned();
            let is_required = parameter.get("required").is_true();
            let place = match parameter.get("in").text().as_deref() {
                Some("path") if !parameters.contains_key(&(Place::Path, name.clone())) => continue,
                Some("path") => Place::Path,
                Some("query") => Place::Query,
                Some("header") if HeaderName::try_from(&name).is_ok() => Place::Header,
                Some("header") if is_required => return Err("it needs a header whose name is not an HTTP token"),
                Some("cookie") if is_required && !fixed.sets_header("cookie") => {
                    return Err("it needs a cookie, which no argument may set. Give one in spec.remote.headers");
                }
                Some("header" | "cookie") => continue,
                _ => return Err("a parameter is not in the path, the query, a header or a cookie"),
            };
            if !fixed.forbids(place, &name) {
                parameters.insert((place, name), parameter);
            }
        }
        Ok(parameters)
    }

    fn parameter(&self, place: Place, name: String, declared: Part<'a>) -> Result<(Parameter, Argument<'a>), Cause> {
        let content = declared.get("content").members().next();
        let schema = content.map_or(declared, |(_, media)| media).get("schema");
        let is_json = content.and_then(|(media_type, _)| sent_as(media_type)).is_some_and(|it| it.0 == BodyKind::Json);
        let (style, explode) = if is_json { (Style::Json, false) } else { style_of(place, declared)? };
        let choices = Schema::with_choices(schema, self.root);
        let required = place == Place::Path || declared.get("required").is_true();
        // OpenAPI has no word for it, so these are the ones that GitHub's and Azure's documents and others use.
        let allows_slashes =
            ["allowReserved", "x-multi-segment", "x-ms-skip-url-encoding"].map(|key| declared.get(key));
        let parameter = Parameter {
            takes_list: is_json || choices.iter().any(Schema::is_list),
            takes_object: is_json || style == Style::DeepObject || choices.iter().any(Schema::is_object),
            takes_slashes: place == Place::Path && allows_slashes.into_iter().any(Part::is_true),
            name,
            place,
            style,
            explode,
            required,
        };
        let schema = schema.exists().then_some(schema);
        Ok((parameter, Argument { schema, description: description(declared.get("description")), required }))
    }

    fn body(&self) -> Result<Option<(Body, Argument<'a>)>, Cause> {
        if !self.own.get("requestBody").exists() {
            return Ok(None);
        }
        let declared = self.own.get("requestBody").resolved(self.root);
        let declared = declared.ok_or("its body's $ref leads to another document, or nowhere")?;
        let required = declared.get("required").is_true();
        let offered = declared.get("content").members().filter_map(|(name, media)| Some((sent_as(name)?, media)));
        let chosen = offered.min_by_key(|((kind, name), _)| (*kind, name != JSON, name != MERGE_PATCH));
        let ((kind, media_type), media) = match chosen {
            Some(chosen) if !self.is_read() => chosen,
            _ if !required => return Ok(None),
            Some(_) => return Err("it needs a body, which a GET or a HEAD is never given"),
            None => return Err("it needs a body, and names no media type that mcplane can write"),
        };
        let mut body = Body { media_type, kind, required, fields: [].into(), styles: [].into(), files: [].into() };
        let mut sentences = vec![description(declared.get("description"))];
        match kind {
            BodyKind::Json if body.media_type == JSON => {}
            BodyKind::Json | BodyKind::Text => sentences.push(format!("It is sent as {}.", body.media_type)),
            BodyKind::Binary => sentences.push(format!("Give it in base64. It is sent as {}.", body.media_type)),
            BodyKind::Form => body.styles = form_styles(media)?,
            BodyKind::Multipart => body.files = self.files(media),
        }
        if matches!(kind, BodyKind::Form | BodyKind::Multipart) {
            let choices = Schema::with_choices(media.get("schema"), self.root);
            body.fields
                .extend(choices.iter().flat_map(|it| it.get("properties").members()).map(|(name, _)| name.into()));
        }
        if !body.files.is_empty() {
            let names = Vec::from_iter(body.files.keys().map(String::as_str)).join(", ");
            sentences.push(format!("Give these files as data:TYPE;name=NAME;base64,CONTENT: {names}."));
        }
        let schema = (kind < BodyKind::Text).then(|| media.get("schema"));
        Ok(Some((body, Argument { schema, description: sentences.join(" ").trim().into(), required })))
    }

    fn files(&self, media: Part<'a>) -> BTreeMap<String, String> {
        let holds_files =
            |schema: &Schema<'a>| schema.is_file() || Schema::of(schema.get("items"), self.root).is_file();
        let choices = Schema::with_choices(media.get("schema"), self.root);
        let fields = choices.iter().flat_map(|schema| schema.get("properties").members()).take(MAX_PARAMETERS);
        let files = fields.filter(|(_, field)| Schema::with_choices(*field, self.root).iter().any(holds_files));
        let with_type = |(name, _): (&str, _)| {
            let named = media.get("encoding").get(name).get("contentType").text().unwrap_or_default();
            let named = named.parse::<Mime>().ok().filter(|media_type| media_type.subtype() != mime::STAR);
            (name.to_owned(), named.as_ref().map_or(OCTETS, Mime::essence_str).to_owned())
        };
        files.map(with_type).collect()
    }
}

/// A parameter's own name, unless the body or a parameter in another place has it.
fn free_name(parameter: &Parameter, taken: &BTreeMap<String, Argument>) -> String {
    let place = ["path", "query", "header"][parameter.place as usize];
    let qualified = format!("{place} {}", parameter.name);
    let own = names::allowed(&parameter.name);
    let last_resort = names::with_hash(&own, &qualified);
    [own, names::allowed(&qualified)].into_iter().find(|name| !taken.contains_key(name)).unwrap_or(last_resort)
}

/// The style and `explode` of a parameter, or of a field of a form.
fn style_of(place: Place, declared: Part) -> Result<(Style, bool), Cause> {
    let named = declared.get("style").text();
    let style = match (place, named.as_deref()) {
        // Documents do mix these two up, and they differ only in where they belong.
        (Place::Query, None | Some("form" | "simple")) => Style::Form,
        (_, None | Some("form" | "simple")) => Style::Simple,
        (Place::Path, Some("label")) => Style::Label,
        (Place::Path, Some("matrix")) => Style::Matrix,
        (Place::Query, Some("spaceDelimited")) => Style::SpaceDelimited,
        (Place::Query, Some("pipeDelimited")) => Style::PipeDelimited,
        (Place::Query, Some("deepObject")) => Style::DeepObject,
        _ => return Err("a parameter has a style that OpenAPI does not define for its place"),
    };
    let by_default = style == Style::Form && named.as_deref() != Some("simple");
    Ok((style, declared.get("explode").json().parse().unwrap_or(by_default)))
}

fn form_styles(media: Part) -> Result<BTreeMap<String, (Style, bool)>, Cause> {
    let fields = media.get("encoding").members();
    let styled = fields.filter(|(_, field)| field.get("style").exists() || field.get("explode").exists());
    styled.map(|(name, field)| Ok((name.to_owned(), style_of(Place::Query, field)?))).collect()
}

/// How a body is written for a media type or a range of them, and the `Content-Type` that it gets.
fn sent_as(declared: &str) -> Option<(BodyKind, String)> {
    let media_type: Mime = declared.parse().ok()?;
    let syntax = media_type.suffix().unwrap_or(media_type.subtype());
    let (kind, sent) = match (media_type.type_().as_str(), syntax.as_str()) {
        ("*" | "application", _) if media_type.subtype() == mime::STAR => (BodyKind::Json, JSON),
        ("text", "*") => (BodyKind::Text, "text/plain"),
        ("multipart", "form-data") => (BodyKind::Multipart, "multipart/form-data"),
        ("multipart", _) => return None,
        (_, "*") => (BodyKind::Binary, OCTETS),
        (_, "json") => (BodyKind::Json, declared),
        (_, "x-www-form-urlencoded") => (BodyKind::Form, declared),
        ("text", _) | (_, "xml" | "yaml" | "x-yaml" | "x-ndjson" | "graphql") => (BodyKind::Text, declared),
        _ => (BodyKind::Binary, declared),
    };
    Some((kind, sent.into()))
}
