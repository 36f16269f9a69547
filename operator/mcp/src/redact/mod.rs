//! Takes secret values out of text and JSON, and changes nothing else.

mod alphabet;
mod folded;
mod sieve;
mod spellings;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use self::alphabet::{Alphabet, seldom_escaped_part};
use self::folded::{Unfolded, unbroken_pieces};
use self::sieve::Sieve;
use self::spellings::{MIN_CHARS, Spelling};
use crate::json::{self, scan};

pub const MARKER: &str = "[REDACTED]";
/// A searcher takes far more memory than its patterns, so it knows only this much of each.
const HEAD_BYTES: usize = 48;

#[derive(Clone, Default)]
pub struct Redactor {
    layers: Vec<Arc<Layer>>,
    alphabet: Alphabet,
    /// Of what the sieves look for.
    sifted: Alphabet,
}

struct Layer {
    searcher: AhoCorasick,
    spellings: Vec<Spelling>,
    /// Knows a part of each spelling as it is, and as it is spelled in JSON that escapes only what it must.
    sieve: Sieve,
}

struct Hit {
    range: Range<usize>,
    is_base64: bool,
}

impl Layer {
    fn find(&self, text: &str) -> impl Iterator<Item = Hit> {
        self.searcher.find_overlapping_iter(text).filter_map(|head| {
            let (Spelling { text: whole, is_base64 }, start) = (&self.spellings[head.pattern()], head.start());
            text[start..].starts_with(whole).then(|| Hit { range: start..start + whole.len(), is_base64: *is_base64 })
        })
    }
}

impl Redactor {
    pub fn new<S: AsRef<str>>(secrets: impl IntoIterator<Item = S>) -> Self {
        let mut all: Vec<Spelling> = secrets.into_iter().flat_map(|secret| spellings::of(secret.as_ref())).collect();
        all.sort();
        all.dedup_by(|later, earlier| later.text == earlier.text);
        if all.is_empty() {
            return Self::default();
        }
        let heads = all.iter().map(|Spelling { text, .. }| &text.as_bytes()[..text.len().min(HEAD_BYTES)]);
        let searcher = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(heads);
        let searcher = searcher.expect("secrets are far fewer than the searcher's limits");
        let pieces = all.iter().flat_map(|Spelling { text, is_base64 }| match is_base64 {
            true => unbroken_pieces(text).into(),
            false => vec![&**text],
        });
        let parts = Vec::from_iter(pieces.map(seldom_escaped_part));
        let in_json = Vec::from_iter(parts.iter().map(|part| json::escape(part)));
        let sieve = Sieve::new(parts.iter().copied().chain(in_json.iter().map(String::as_str)).collect());
        let alphabet = Alphabet::of(all.iter().flat_map(|spelling| spelling.text.chars()));
        let sifted = Alphabet::of(parts.iter().flat_map(|part| part.chars()));
        Self { layers: vec![Arc::new(Layer { searcher, spellings: all, sieve })], alphabet, sifted }
    }

    /// For text that is redacted a line at a time, where a secret of several lines never appears whole.
    pub fn for_lines<S: AsRef<str>>(secrets: &[S]) -> Self {
        let secrets = secrets.iter().map(AsRef::as_ref);
        let lines = secrets.clone().flat_map(str::lines).filter(|line| line.trim().len() >= MIN_CHARS);
        Self::new(secrets.chain(lines))
    }

    /// A redactor for the secrets of both. It shares their tables.
    pub fn and(&self, other: &Self) -> Self {
        Self {
            layers: [&self.layers[..], &other.layers].concat(),
            alphabet: self.alphabet.and(other.alphabet),
            sifted: self.sifted.and(other.sifted),
        }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let hits = self.hits(text);
        if hits.is_empty() { text.into() } else { replace(text, &hits).into() }
    }

    /// Redacts strings, keys and numbers. The result is still valid JSON.
    pub fn json(&self, json: String) -> String {
        let (mut clean, mut copied, mut tokens) = (String::new(), 0, scan::tokens(&json));
        let mut suspects = &*self.suspects(&json);
        while let Some(token) = suspects.first().and_then(|first| tokens.find(|token| token.end > *first)) {
            let own = suspects.split_off(..suspects.partition_point(|place| *place < token.end)).unwrap_or_default();
            let is_string = json[token.clone()].starts_with('"') && token.len() > 1;
            let inner =
                if is_string { token.start + 1..json.floor_char_boundary(token.end - 1) } else { token.clone() };
            let stretches = self.alphabet.stretches(&json, inner, own);
            for (stretch, redacted) in stretches.filter_map(|at| Some((at.clone(), self.spelled(&json[at])?))) {
                clean.reserve(json.len() - copied);
                let quote = if is_string { "" } else { "\"" };
                clean.extend([&json[copied..stretch.start], quote, &redacted, quote]);
                copied = stretch.end;
            }
        }
        drop(tokens);
        if copied == 0 { json } else { clean + &json[copied..] }
    }

    /// Each secret in this JSON, however it is escaped, covers one of these places. They are in order.
    fn suspects(&self, json: &str) -> Vec<usize> {
        let mut places = Vec::new();
        self.layers.iter().for_each(|layer| places.extend(layer.sieve.suspects(json)));
        places.extend(self.sifted.optional_escapes(json));
        places.sort();
        places
    }

    /// What replaces this part of a JSON string, if it holds a secret.
    fn spelled(&self, inner: &str) -> Option<String> {
        let mut hits = self.hits(&scan::unescape(inner));
        let mut escapes = scan::escapes(inner).peekable();
        let mut shift = 0;
        // From places in the decoded text to places in its JSON spelling.
        for place in hits.iter_mut().flat_map(|hit| [&mut hit.range.start, &mut hit.range.end]) {
            while let Some((escape, character)) = escapes.next_if(|(escape, _)| escape.start < *place + shift) {
                shift += escape.len() - character.len_utf8();
            }
            *place += shift;
        }
        (!hits.is_empty()).then(|| replace(inner, &hits))
    }

    /// In order, with overlapping ones joined, so that no end of a secret is left standing.
    fn hits(&self, text: &str) -> Vec<Hit> {
        let mut hits = Vec::new();
        for layer in self.layers.iter().filter(|layer| layer.sieve.suspects(text).next().is_some()) {
            hits.extend(layer.find(text));
            if let Some(unfolded) = Unfolded::of(text) {
                let ranges =
                    layer.find(&unfolded.text).filter(|hit| hit.is_base64).flat_map(|hit| unfolded.sources(hit.range));
                hits.extend(ranges.map(|range| Hit { range, is_base64: true }));
            }
        }
        hits.sort_by_key(|hit| hit.range.start);
        hits.dedup_by(|later, earlier| {
            let overlaps = later.range.start < earlier.range.end;
            if overlaps {
                earlier.range.end = earlier.range.end.max(later.range.end);
                earlier.is_base64 &= later.is_base64;
            }
            overlaps
        });
        hits
    }
}

fn replace(text: &str, hits: &[Hit]) -> String {
    let (mut clean, mut copied) = (String::with_capacity(text.len()), 0);
    for Hit { range, is_base64 } in hits {
        clean.push_str(&text[copied..range.start]);
        match is_base64 {
            // As many characters of the same alphabet, so that the data around them still decodes.
            true => clean.extend("REDACTED".chars().cycle().take(scan::unescape(&text[range.clone()]).len())),
            false => clean.push_str(MARKER),
        }
        copied = range.end;
    }
    clean + &text[copied..]
}
