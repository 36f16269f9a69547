//! Fits text that has passed through `escape_invisible` into the lines of a narrow terminal.

use console::measure_text_width;

use crate::escape::split_escapes;
use crate::lengths::fair_shares;

/// What Claude Code shows of a line, in a terminal of 80 columns. Codex wraps a little later.
pub const LINE: usize = 74;
const SEPARATOR: &str = ", ";
/// Starts the rest of a line that was too long.
const CONTINUED: &str = "  + ";

pub fn width(text: &str) -> usize {
    measure_text_width(text)
}

/// Each character or escape. A cut inside an escape could turn an escaped quote into one that ends a value.
fn pieces(text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    for part in split_escapes(text) {
        if part.starts_with('\\') { pieces.push(part) } else { pieces.extend(part.split_inclusive(|_| true)) }
    }
    pieces
}

/// How many of the pieces fit.
fn count_within<'a>(pieces: impl Iterator<Item = &'a &'a str>, columns: usize) -> usize {
    let mut used = 0;
    let fits = |piece: &&&str| {
        used += width(piece).max(1);
        used <= columns
    };
    pieces.take_while(fits).count()
}

/// Leaves out the middle, and keeps more of the end, which tells most about a host, an address or a path.
pub fn shorten(text: &str, columns: usize) -> String {
    shorten_keeping(text, columns, columns * 3 / 4)
}

/// Leaves out all but the start of a quoted text, and its closing quote.
pub fn shorten_prose(text: &str, columns: usize) -> String {
    shorten_keeping(text, columns, 1)
}

fn shorten_keeping(text: &str, columns: usize, end_columns: usize) -> String {
    let pieces = pieces(text);
    if count_within(pieces.iter(), columns) == pieces.len() {
        return text.into();
    }
    let start = count_within(pieces.iter(), columns.saturating_sub(end_columns + 1));
    let end = count_within(pieces[start..].iter().rev(), end_columns);
    format!("{}…{}", pieces[..start].concat(), pieces[pieces.len() - end..].concat())
}

/// One item of a [`list`]. Only its value is shortened.
pub struct Item {
    pub before: String,
    pub value: String,
    pub after: String,
    pub shorten: fn(&str, usize) -> String,
}

/// As many of the first items as fit with `least` columns for each value, and how many those are.
pub fn list(items: &[Item], columns: usize, least: usize) -> (String, usize) {
    let more =
        |count: usize| if count < items.len() { format!(" and {} more", items.len() - count) } else { String::new() };
    let fixed = |count: usize| {
        let around: usize = items[..count].iter().map(|item| width(&item.before) + width(&item.after)).sum();
        around + count.saturating_sub(1) * SEPARATOR.len() + more(count).len()
    };
    let widths = Vec::from_iter(items.iter().take(columns).map(|item| width(&item.value)));
    let fits =
        |count: &usize| fixed(*count) + widths[..*count].iter().map(|it| least.min(*it)).sum::<usize>() <= columns;
    let count = (1..=widths.len()).rfind(fits).unwrap_or(items.len().min(1));
    let shares = fair_shares(&widths[..count], columns.saturating_sub(fixed(count)));
    let show =
        |(item, share): (&Item, usize)| [&*item.before, &(item.shorten)(&item.value, share), &item.after].concat();
    (Vec::from_iter(items.iter().zip(shares).map(show)).join(SEPARATOR) + &more(count), count)
}

/// Breaks a long line and marks its rest. If the client broke it, outside text could start a line and pass for ours.
pub fn wrap(line: &str) -> String {
    let pieces = pieces(line);
    let mut rest = &pieces[..];
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let mut count = count_within(rest.iter(), if lines.is_empty() { LINE } else { LINE - CONTINUED.len() });
        if count < rest.len() {
            let space = (count / 2..count).rfind(|index| rest[*index] == " ");
            count = space.map_or(count, |space| space + 1);
        }
        lines.push(rest[..count].concat());
        rest = &rest[count..];
    }
    lines.join(&format!("\n{CONTINUED}"))
}
