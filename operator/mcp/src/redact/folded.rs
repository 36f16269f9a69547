//! Base64 and hex that are folded into lines, as `base64`, PEM, MIME and `xxd -p` write them.

use std::ops::Range;

/// No encoder makes its lines shorter, so this much of a text holds at most one break.
const MIN_LINE: usize = 60;

/// Pieces of such a text, of which at least one is whole wherever the lines break.
pub fn unbroken_pieces(text: &str) -> [&str; 2] {
    let head = &text[..text.len().min(MIN_LINE)];
    head.split_at(head.len() / 2).into()
}

/// A text with its line breaks, and the indentation after them, taken out.
pub struct Unfolded {
    pub text: String,
    /// For each line, where it begins in `text` and where it is in the original.
    lines: Vec<(usize, Range<usize>)>,
}

impl Unfolded {
    /// Returns `None` for a text of one line. A break counts in its JSON spelling too.
    pub fn of(original: &str) -> Option<Self> {
        let lines = original.split('\n').flat_map(|line| line.split("\\n"));
        let mut unfolded = Self { text: String::with_capacity(original.len()), lines: Vec::new() };
        for line in lines.map(|line| line.trim_ascii().trim_end_matches("\\r")) {
            let start = line.as_ptr().addr() - original.as_ptr().addr();
            unfolded.lines.push((unfolded.text.len(), start..start + line.len()));
            unfolded.text.push_str(line);
        }
        (unfolded.lines.len() > 1).then_some(unfolded)
    }

    /// The parts of the original that a range of `text` comes from.
    pub fn sources(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.lines.partition_point(|(start, _)| *start <= range.start) - 1;
        self.lines[first..].iter().take_while(move |(start, _)| *start < range.end).map(move |(start, line)| {
            line.start + range.start.saturating_sub(*start)..line.end.min(line.start + range.end - start)
        })
    }
}
