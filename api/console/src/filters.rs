//! How templates write values.

use std::fmt::Display;

use askama::filters::{Html, Safe, escape};
use askama::{Result, Values, filter_fn};
use jiff::Timestamp;
use mcplane_gateway::escape;
use serde::Serialize;

const LINE_END: &str = r#"<span class="line-end">\n</span>"#;
/// A long text comes in parts, of which a browser lays out only those in view.
const LINES_IN_PART: usize = 200;

/// Outside text, with whatever cannot be seen spelled out. Line breaks and tabs stay.
#[filter_fn]
pub fn visible(text: impl Display, _: &dyn Values) -> Result<String> {
    let text = text.to_string().replace("\r\n", "\n");
    Ok(text.split('\n').map(escape::escape_invisible_in_line).collect::<Vec<_>>().join("\n"))
}

/// A card's arguments. What was hidden stands out, and a line of text ends where its `\n` is.
#[filter_fn]
pub fn marked(json: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    let mark = |piece: &str| {
        Ok(match piece {
            "\\n" => LINE_END.to_owned(),
            _ if piece.starts_with("\\u") => format!("<mark>{}</mark>", escape(piece, Html)?),
            _ => with_phrases_apart(piece)?,
        })
    };
    let html: String = escape::split_escapes(&json.to_string()).map(mark).collect::<Result<_>>()?;
    let lines = Vec::from_iter(html.split_inclusive(LINE_END));
    if lines.len() <= LINES_IN_PART {
        return Ok(Safe(html));
    }
    let part = |lines: &[&str]| format!(r#"<span class="part">{}</span>"#, lines.concat());
    Ok(Safe(lines.chunks(LINES_IN_PART).map(part).collect()))
}

/// For a line that mixes our words with outside text, such as an address.
#[filter_fn]
pub fn left_to_right(text: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    Ok(Safe(format!(r#"<bdi dir="ltr">{}</bdi>"#, with_phrases_apart(&text.to_string())?)))
}

/// Escapes the text. Its right-to-left phrases are set apart, so that they are read rightly and move nothing else.
fn with_phrases_apart(text: &str) -> Result<String> {
    let mut html = String::new();
    let mut end = 0;
    for phrase in escape::right_to_left_phrases(text) {
        html +=
            &format!("{}<bdi>{}</bdi>", escape(&text[end..phrase.start], Html)?, escape(&text[phrase.clone()], Html)?);
        end = phrase.end;
    }
    Ok(format!("{html}{}", escape(&text[end..], Html)?))
}

/// A server's log, without the codes that colour it at a terminal.
#[filter_fn]
pub fn log(lines: &[String], _: &dyn Values) -> Result<String> {
    Ok(console::strip_ansi_codes(&lines.join("\n")).into_owned())
}

/// One of our own messages, in which backticks mark what could be typed.
#[filter_fn]
pub fn message(text: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    let escaped = escape(escape::escape_invisible(&text.to_string()), Html)?.to_string();
    let part = |(at, part): (usize, &str)| if at % 2 == 0 { part.to_owned() } else { format!("<code>{part}</code>") };
    Ok(Safe(escaped.split('`').enumerate().map(part).collect()))
}

/// The script rewrites it for the reader's time zone.
#[filter_fn]
pub fn time(time: &Timestamp, _: &dyn Values) -> Result<Safe<String>> {
    Ok(Safe(format!(r#"<time datetime="{time:.0}">{}</time>"#, time.strftime("%Y-%m-%d %H:%M:%S UTC"))))
}

/// An enum's variant, as the API spells it.
#[filter_fn]
pub fn word(value: impl Serialize, _: &dyn Values) -> Result<String> {
    Ok(serde_json::to_value(value).ok().and_then(|word| word.as_str().map(Into::into)).unwrap_or_default())
}
