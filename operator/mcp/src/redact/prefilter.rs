//! Rules out most texts after reading a small part of them.
//!
//! Any occurrence of a pattern covers one of the offsets that are `stride` bytes apart, and the eight bytes there are
//! among the pattern's first. Secrets are long, so the stride is too.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, MatchKind};

pub const GRAM: usize = 8;
const MAX_STRIDE: usize = 32;
const BITS_PER_GRAM: usize = 32;
/// Below this stride a vector search is quicker, as long as it has few patterns.
const MIN_STRIDE: usize = 8;
const MAX_SHORT_PATTERNS: usize = 48;

pub struct Prefilter {
    stride: usize,
    /// Sorted.
    grams: Vec<u64>,
    /// A bit for the hash of each gram, so that few offsets need the search.
    bits: Vec<u64>,
    /// Finds the patterns that are too short for the stride.
    short: Option<AhoCorasick>,
}

fn gram(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("a window has eight bytes"))
}

fn bit_of(gram: u64, words: usize) -> (usize, u64) {
    let hash = gram.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 32) as usize & (words - 1), 1 << (hash >> 58))
}

impl Prefilter {
    pub fn new(patterns: BTreeSet<&str>) -> Self {
        let count_below = |length: &usize| patterns.iter().filter(|pattern| pattern.len() < *length).count();
        let least = (GRAM..GRAM + MIN_STRIDE).rfind(|length| count_below(length) <= MAX_SHORT_PATTERNS).unwrap_or(GRAM);
        let (short, patterns): (Vec<&str>, Vec<&str>) = patterns.iter().partition(|pattern| pattern.len() < least);
        let stride = patterns.iter().map(|pattern| pattern.len() + 1 - GRAM).fold(MAX_STRIDE, usize::min);
        let grams = patterns.iter().flat_map(|pattern| pattern.as_bytes().windows(GRAM).take(stride).map(gram));
        Self::from_grams(stride, grams.collect(), short)
    }

    /// Its patterns are every stretch of `text` that has this length, and the short ones.
    pub fn for_stretches(text: &str, length: usize, short: Vec<&str>) -> Self {
        Self::from_grams(length + 1 - GRAM, text.as_bytes().windows(GRAM).map(gram).collect(), short)
    }

    fn from_grams(stride: usize, mut grams: Vec<u64>, short: Vec<&str>) -> Self {
        let short = (!short.is_empty()).then(|| {
            AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(short).expect("the patterns are short")
        });
        grams.sort_unstable();
        grams.dedup();
        grams.shrink_to_fit();
        let mut bits = vec![0; (grams.len() * BITS_PER_GRAM / 64).next_power_of_two()];
        for gram in &grams {
            let (word, bit) = bit_of(*gram, bits.len());
            bits[word] |= bit;
        }
        Self { stride, grams, bits, short }
    }

    /// Each occurrence of a pattern in the text covers one of these offsets.
    pub fn candidates(&self, text: &str) -> impl Iterator<Item = usize> {
        let is_known = move |gram: u64| {
            let (word, bit) = bit_of(gram, self.bits.len());
            self.bits[word] & bit != 0 && self.grams.binary_search(&gram).is_ok()
        };
        let mut next = 0;
        let long = std::iter::from_fn(move || {
            let mut grams = text.as_bytes().get(next..)?.windows(GRAM).step_by(self.stride).map(gram);
            let offset = next + self.stride * grams.position(is_known)?;
            next = offset + self.stride;
            Some(offset)
        });
        long.chain(self.short.iter().flat_map(move |short| short.find_iter(text)).flat_map(|found| found.range()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_candidate_at_every_offset() {
        let letters: String = ('a'..='z').cycle().take(60).collect();
        let patterns = [5, 8, 9, 15, 20, 39, 40, 60].map(|length| &letters[..length]);
        let long = letters.to_uppercase();
        for (pattern, others) in
            patterns.into_iter().flat_map(|pattern| [(pattern, 0), (pattern, MAX_SHORT_PATTERNS + 1)])
        {
            // With more than a few short patterns, these are found by their grams too.
            let others = Vec::from_iter((0..others).map(|number| format!("{number:08}")));
            let all = [pattern].into_iter().chain(others.iter().map(String::as_str)).chain([&*long]);
            let prefilter = Prefilter::new(all.collect());
            assert_eq!(prefilter.candidates(&"-".repeat(100)).next(), None);
            for (before, after) in (0..70).flat_map(|before| [(before, 0), (before, 50)]) {
                let text = ["-".repeat(before), pattern.into(), "-".repeat(after)].concat();
                assert!(
                    prefilter.candidates(&text).any(|offset| (before..before + pattern.len()).contains(&offset)),
                    "{before}"
                );
            }
        }
    }
}
