//! Takes a piece out of a text, and leaves the comments that were in it.

use std::ops::Range;

pub fn newline(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

pub fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

/// The offset after the line's end.
pub fn next_line(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |end| at + end + 1)
}

/// A line that is left empty goes too, and so does a second blank line in a row.
pub fn cut(text: &mut String, range: Range<usize>, comments: &[&str]) {
    let start = line_start(text, range.start);
    let end = next_line(text, range.end);
    let before = &text[start..range.start];
    let is_last_on_line = text[range.end..end].trim().is_empty();
    if !comments.is_empty() {
        let separator = format!("{}{}", newline(text), &before[..before.len() - before.trim_start().len()]);
        let kept = comments.join(&separator) + if is_last_on_line { "" } else { &separator };
        text.replace_range(range, &kept);
    } else if before.trim().is_empty() && is_last_on_line {
        let previous = line_start(text, start.saturating_sub(1));
        let following = next_line(text, end);
        let removed = match (text[previous..start].trim(), text[end..following].trim()) {
            ("", "") if end == text.len() => previous..end,
            ("", "") => start..following,
            _ => start..end,
        };
        text.replace_range(removed, "");
    } else {
        let spaces = text[range.end..].bytes().take_while(|byte| *byte == b' ').count();
        text.replace_range(range.start..range.end + spaces, "");
    }
}
