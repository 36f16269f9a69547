//! Makes a request from a tool's route and a call's arguments. It stays beneath the server's URL.

use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, Method};
use mcplane_mcp::json::Object;
use mcplane_mcp::transport::{PlainRequest, RedirectCheck};
use percent_encoding::percent_decode_str;
use url::Url;

use super::body;
use super::rivals::Template;
use super::route::{BODY, Fixed, Parameter, Place, Route, belongs_to_another, has_dot_segment, is_plain_path, pieces};
use super::styles::{self, Fault, Fields};

const MAX_URL_BYTES: usize = 32 << 10;
const MAX_HEADER_BYTES: usize = 8 << 10;
/// How much of a name that a caller has made up is repeated in a refusal.
const MAX_SHOWN_CHARS: usize = 64;
const BROKEN_ROUTE: &str = "The tool's definition describes no request that mcplane can make.";

/// The error is a sentence for the caller.
pub fn build(route: &Route, arguments: &Object, base: &Url, fixed: &Fixed) -> Result<PlainRequest, String> {
    check_names(route, arguments)?;
    let mut request = PlainRequest::new(route.method.parse().map_err(|_| BROKEN_ROUTE)?, base.clone());
    request.url.set_path(&format!("{}{}", base.path().trim_end_matches('/'), path(route, arguments)?));
    let mut query = Fields::new();
    for (argument, parameter) in &route.parameters {
        let Some(value) = value_of(argument, parameter, arguments)? else { continue };
        let refusal = |fault| refusal(argument, fault);
        match parameter.place {
            Place::Path => {}
            Place::Query => query.extend(query_fields(route, parameter, value, fixed).map_err(refusal)?),
            Place::Header => request.headers.push(header(parameter, value, fixed).map_err(refusal)?),
        }
    }
    if !query.is_empty() {
        let own = base.query().filter(|own| !own.is_empty()).map(|own| format!("{own}&")).unwrap_or_default();
        request.url.set_query(Some(&(own + &styles::joined(&query))));
    }
    if request.url.as_str().len() > MAX_URL_BYTES {
        return Err(format!("The arguments make a URL that is longer than the limit of {} KiB.", MAX_URL_BYTES >> 10));
    }
    if !fixed.sets_header(ACCEPT.as_str()) {
        request.headers.push((ACCEPT, HeaderValue::from_static("application/json, */*;q=0.8")));
    }
    add_body(&mut request, route, arguments)?;
    request.may_follow = Some(within_operation(route, base, &request.url));
    Ok(request)
}

/// A call was decided as one operation. Any other may be excluded, denied by a rule, or labelled otherwise.
fn within_operation(route: &Route, base: &Url, sent: &Url) -> RedirectCheck {
    let base = base.path().trim_end_matches('/').to_owned();
    let sent = sent.path().trim_end_matches('/').to_owned();
    let own = route.path.clone();
    let rivals = route.rivals.clone();
    Box::new(move |next| {
        let Some(path) = next.path().strip_prefix(&base) else { return false };
        let fits = |template: &String| Template::new(template).matches(path);
        next.path().trim_end_matches('/') == sent || (is_plain_path(path) && fits(&own) && !rivals.iter().any(fits))
    })
}

fn refusal(argument: &str, fault: Fault) -> String {
    format!("The argument \"{argument}\" {fault}.")
}

/// A misspelt filter that was dropped could make a call do much more than was meant.
fn check_names(route: &Route, arguments: &Object) -> Result<(), String> {
    let known = Vec::from_iter(route.parameters.keys().map(String::as_str).chain(route.body.as_ref().map(|_| BODY)));
    let Some((unknown, _)) = arguments.members().find(|(name, _)| !known.contains(&&**name)) else { return Ok(()) };
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    Err(format!("The tool has no argument \"{unknown:.MAX_SHOWN_CHARS$}\". It takes {known}."))
}

fn given<'a>(argument: &str, is_required: bool, arguments: &'a Object) -> Result<Option<&'a str>, String> {
    match arguments.get(argument) {
        None | Some("null") if is_required => Err(refusal(argument, "is required")),
        None | Some("null") => Ok(None),
        value => Ok(value),
    }
}

fn value_of<'a>(argument: &str, parameter: &Parameter, arguments: &'a Object) -> Result<Option<&'a str>, String> {
    match given(argument, parameter.required, arguments)? {
        Some(value) if value.starts_with('[') && !parameter.takes_list => Err(refusal(argument, "cannot be a list")),
        Some(value) if value.starts_with('{') && !parameter.takes_object => {
            Err(refusal(argument, "cannot be an object"))
        }
        value => Ok(value),
    }
}

fn path(route: &Route, arguments: &Object) -> Result<String, String> {
    let mut path = String::new();
    for (text, name) in pieces(&route.path) {
        path += text;
        let Some(name) = name else { continue };
        let mut parameters = route.parameters.iter();
        let found = parameters.find(|(_, parameter)| parameter.place == Place::Path && parameter.name == name);
        let (argument, parameter) = found.ok_or(BROKEN_ROUTE)?;
        let value = value_of(argument, parameter, arguments)?.ok_or(BROKEN_ROUTE)?;
        // This is how to read the top of a tree of files.
        if value == r#""""# && parameter.takes_slashes && route.method == "GET" {
            continue;
        }
        path += &path_value(parameter, value).map_err(|fault| refusal(argument, fault))?;
        if path.len() > MAX_URL_BYTES {
            return Err(refusal(argument, "makes the URL longer than the limit of 32 KiB"));
        }
    }
    // Values that stand side by side can make a segment that neither is alone.
    if !is_plain_path(&path) {
        return Err("The arguments would lead to another path.".into());
    }
    if let Some(rival) = route.rivals.iter().find(|rival| Template::new(rival).matches(&path)) {
        return Err(format!("The arguments would lead to another operation, {} {rival}.", route.method));
    }
    Ok(path)
}

/// Many servers and proxies decode a path before they route it, and some decode it twice. So escaping is not enough.
fn path_value(parameter: &Parameter, json: &str) -> Result<String, Fault> {
    let escaped = styles::in_path(&parameter.name, json, parameter.style, parameter.explode)?;
    let once = percent_decode_str(&escaped).decode_utf8_lossy();
    let twice = percent_decode_str(&once).decode_utf8_lossy();
    if has_dot_segment(&once) {
        Err("has a segment that is only dots, which would lead to another path")
    } else if twice.contains(['/', '\\']) && !parameter.takes_slashes {
        Err("has a slash, which could lead to another path")
    } else if once.contains(char::is_control) {
        Err("has a control character")
    } else {
        Ok(escaped)
    }
}

fn query_fields(route: &Route, parameter: &Parameter, json: &str, fixed: &Fixed) -> Result<Fields, Fault> {
    let fields = styles::as_fields(&parameter.name, json, parameter.style, parameter.explode)?;
    // The keys of an exploded object are the caller's, and become names in the query.
    let declared = || route.parameters.values().filter(|other| other.place == Place::Query).map(|other| &other.name);
    if fields
        .iter()
        .any(|(name, _)| fixed.forbids(Place::Query, name) || belongs_to_another(&parameter.name, name, declared()))
    {
        return Err("would set a part of the query that belongs to the server's URL or to another argument");
    }
    Ok(fields)
}

fn header(parameter: &Parameter, json: &str, fixed: &Fixed) -> Result<(HeaderName, HeaderValue), Fault> {
    // The spec may have got this header since the definition was pinned.
    let name = HeaderName::try_from(&parameter.name).ok().filter(|name| !fixed.forbids(Place::Header, name.as_str()));
    let name = name.ok_or("is a header that no argument may set")?;
    let text = styles::in_header(json, parameter.style, parameter.explode)?;
    if text.len() > MAX_HEADER_BYTES {
        return Err("is longer than the limit of 8 KiB for a header");
    }
    let value = HeaderValue::try_from(&text).ok().filter(|_| text.is_ascii());
    Ok((name, value.ok_or("is a header, so it can hold only printable ASCII")?))
}

fn add_body(request: &mut PlainRequest, route: &Route, arguments: &Object) -> Result<(), String> {
    if let Some(body) = &route.body
        && let Some(value) = given(BODY, body.required, arguments)?
    {
        let (media_type, bytes) = body::write(body, value).map_err(|fault| refusal(BODY, fault))?;
        request.headers.push((CONTENT_TYPE, media_type.try_into().map_err(|_| BROKEN_ROUTE)?));
        request.body = bytes;
    }
    // Some servers refuse these methods with no length, even where there is no body.
    if matches!(request.method, Method::POST | Method::PUT | Method::PATCH) {
        request.headers.push((CONTENT_LENGTH, request.body.len().into()));
    }
    Ok(())
}
