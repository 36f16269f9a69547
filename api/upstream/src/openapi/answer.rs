//! Turns an API's answer into the result of a tool.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::Encoding;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use mime::Mime;
use serde_json::{Value, json};

/// They tell a caller where to go on or when, and which version an update has to name.
const SHOWN_HEADERS: [&str; 7] =
    ["location", "link", "retry-after", "x-next-page", "x-next-cursor", "x-total-count", "etag"];
/// With no body, these are what an answer has to say.
const HEADERS_OF_NO_BODY: [&str; 3] = ["content-type", "content-length", "last-modified"];
/// Those that models take.
const IMAGE_TYPES: [&str; 4] = ["image/gif", "image/jpeg", "image/png", "image/webp"];

/// The result of a call that was not made.
pub fn refusal(cause: &str) -> String {
    json!({"content": [text(format!("Nothing was sent. {cause}").into())], "isError": true}).to_string()
}

/// A success begins with its body. The status and the headers follow if they add anything.
pub fn result(response: &Response<Vec<u8>>) -> String {
    let status = response.status();
    let is_error = !status.is_success() && !matches!(status, StatusCode::SEE_OTHER | StatusCode::NOT_MODIFIED);
    let mut content = Vec::from_iter(body(response));
    let mut lines = vec![format!("HTTP {} {}", status.as_u16(), status.canonical_reason().unwrap_or_default())];
    let further = if content.is_empty() { &HEADERS_OF_NO_BODY[..] } else { &[] };
    for name in SHOWN_HEADERS.iter().chain(further) {
        let values = response.headers().get_all(*name).iter().filter_map(|value| value.to_str().ok());
        lines.extend(values.map(|value| format!("{name}: {value}")));
    }
    if is_error && status.is_redirection() {
        lines.push("The redirect was not followed.".into());
    }
    if status != StatusCode::OK || lines.len() > 1 || content.is_empty() {
        content.insert(if is_error { 0 } else { content.len() }, text(lines.join("\n").into()));
    }
    let mut result = json!({"isError": is_error});
    result["content"] = content.into();
    result.to_string()
}

fn text(text: Cow<str>) -> Value {
    json!({"type": "text", "text": text})
}

fn body(response: &Response<Vec<u8>>) -> Option<Value> {
    let bytes = response.body();
    if bytes.is_empty() {
        return None;
    }
    let declared = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse().ok());
    let media_type: Mime = declared.unwrap_or(mime::APPLICATION_OCTET_STREAM);
    let name = media_type.essence_str();
    let encoded = || BASE64_STANDARD.encode(bytes);
    // Text comes first whatever its type says, since only text is labelled and searched for each form of a secret.
    Some(match decode(bytes, &media_type) {
        Some(decoded) => text(decoded),
        None if IMAGE_TYPES.contains(&name) => json!({"type": "image", "mimeType": name, "data": encoded()}),
        None if media_type.type_() == mime::AUDIO => json!({"type": "audio", "mimeType": name, "data": encoded()}),
        None => json!({"type": "resource", "resource": {"uri": "api:answer", "mimeType": name, "blob": encoded()}}),
    })
}

/// Returns `None` for bytes that are not text.
fn decode<'a>(bytes: &'a [u8], media_type: &Mime) -> Option<Cow<'a, str>> {
    let named = media_type.get_param(mime::CHARSET).and_then(|label| Encoding::for_label(label.as_str().as_bytes()));
    let (text, _, has_errors) = named.unwrap_or(encoding_rs::UTF_8).decode(bytes);
    let syntax = media_type.suffix().unwrap_or(media_type.subtype());
    let claims_text = media_type.type_() == mime::TEXT || syntax == mime::JSON || syntax == mime::XML;
    (claims_text || !(has_errors || text.contains('\0'))).then_some(text)
}
