//! A unified diff, with the words that differ picked out. A description is one long line, in which a few added words
//! would otherwise be lost.

use std::time::Duration;

use askama::Template;
use similar::{ChangeTag, TextDiff};

use crate::filters;

/// After this the rest is marked as a whole.
const DIFF_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Template)]
#[template(path = "diff.html")]
pub struct Diff {
    /// Runs of lines that begin with the same sign.
    blocks: Vec<Block>,
}

struct Block {
    sign: Option<char>,
    parts: Parts,
}

/// Pieces of text, each with whether the other side lacks it.
type Parts = Vec<(String, bool)>;

impl Diff {
    pub fn of(unified: &str) -> Self {
        let lines: Vec<_> = unified.lines().skip(2).collect();
        let runs = lines.chunk_by(|one, next| one.chars().next() == next.chars().next());
        let block = |run: &[&str]| Block { sign: run[0].chars().next(), parts: vec![(run.join("\n"), false)] };
        let mut blocks: Vec<_> = runs.map(block).collect();
        for at in 1..blocks.len() {
            if let [old @ Block { sign: Some('-'), .. }, new @ Block { sign: Some('+'), .. }] = &mut blocks[at - 1..=at]
            {
                (old.parts, new.parts) = diff_parts(&old.parts[0].0, &new.parts[0].0);
            }
        }
        Self { blocks }
    }
}

fn diff_parts(old: &str, new: &str) -> (Parts, Parts) {
    let words = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_words(old, new);
    let side = |other: ChangeTag| {
        let mut parts = Parts::new();
        for change in words.iter_all_changes().filter(|change| change.tag() != other) {
            let begins_line = parts.last().is_none_or(|(text, _)| text.ends_with('\n'));
            let is_sign = begins_line && matches!(change.value(), "+" | "-");
            let differs = change.tag() != ChangeTag::Equal && !is_sign;
            match parts.last_mut() {
                Some((text, differed)) if *differed == differs => text.push_str(change.value()),
                _ => parts.push((change.value().into(), differs)),
            }
        }
        parts
    };
    (side(ChangeTag::Insert), side(ChangeTag::Delete))
}
