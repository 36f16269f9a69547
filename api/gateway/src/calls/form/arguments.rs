//! The whole of a call's arguments, in the body of a form. Each line of theirs is indented, so none can pass for ours.

use mcplane_mcp::json::{self, scan};

use crate::escape::escape_invisible;

/// `pretty` is a card's arguments. A text of several lines is shown as such, and after the rest, which it would
/// otherwise push off the screen.
pub fn lines(pretty: &str) -> Vec<String> {
    let mut lines = vec!["Arguments:".to_owned()];
    let mut texts = Vec::new();
    // Only the outer braces are not indented.
    for line in pretty.lines().filter(|line| line.starts_with(' ')) {
        let value = scan::tokens(line).filter(|token| &line[token.clone()] != ",").last().unwrap_or_default();
        match json::text(&line[value.clone()]).filter(|text| text.contains('\n')) {
            Some(text) => {
                texts.push(text);
                lines.push(format!("{}text {}, below", &line[..value.start], texts.len()));
            }
            None => lines.push(line.into()),
        }
    }
    for (text, number) in texts.iter().zip(1..) {
        let count = text.split_terminator('\n').count();
        lines.push(format!("Text {number}, of {count} {}:", if count == 1 { "line" } else { "lines" }));
        let show = |line: &str| format!("  | {}", escape_invisible(&line.replace('\t', "→ ").replace('\r', "␍")));
        lines.extend(text.split_terminator('\n').map(show));
    }
    lines
}
