//! Finds any long stretch of a private key, whatever stands between its lines and wherever they break.

use super::encodings::{self, Encoding, Kind};
use super::prefilter::{GRAM, Prefilter};
use super::{Alphabet, Hit};

/// Keys, certificates and public keys of one type have shorter stretches in common.
const MIN_STRETCH: usize = 32;

pub struct Fragments {
    /// Each encoding of each key, with a line break after it.
    text: Vec<u8>,
    /// Where each encoding ends in `text`, and its kind.
    ends: Vec<(usize, Kind)>,
    /// The offsets of `text`, sorted by the bytes that follow them.
    index: Vec<u32>,
    pub prefilter: Prefilter,
    pub alphabet: Alphabet,
}

impl Fragments {
    pub fn new<'a>(bodies: impl IntoIterator<Item = &'a String>) -> Option<Self> {
        let bodies = Vec::from_iter(bodies.into_iter().filter(|body| body.len() >= MIN_STRETCH));
        if bodies.is_empty() {
            return None;
        }
        let mut text = String::new();
        let mut ends = Vec::new();
        for body in &bodies {
            // In an encoding that is longer than hex, a stretch would stand for too little of the key.
            for Encoding { text: form, kind } in
                encodings::direct(body).filter(|form| form.text.len() <= 2 * body.len())
            {
                text.push_str(&form);
                ends.push((text.len(), kind));
                text.push('\n');
            }
        }
        // A key's last line can be of any length.
        let tails = bodies.iter().map(|body| &body[body.len() - GRAM..]);
        let prefilter = Prefilter::for_stretches(&text, MIN_STRETCH, tails.collect());
        let alphabet = Alphabet::of(text.chars().filter(|character| *character != '\n'));
        let text = text.into_bytes();
        let mut index = Vec::from_iter(0..(text.len() - GRAM) as u32);
        index.sort_by_cached_key(|offset| key(&text[*offset as usize..]));
        Some(Self { text, ends, index, prefilter, alphabet })
    }

    pub fn find(&self, text: &str) -> Vec<Hit> {
        let mut hits: Vec<Hit> = Vec::new();
        for offset in self.prefilter.candidates(text) {
            if !hits.last().is_some_and(|last| last.range.start <= offset && offset + GRAM <= last.range.end) {
                hits.extend(self.longest_at(text.as_bytes(), offset));
            }
        }
        hits
    }

    /// The longest stretch that covers the gram at this offset, if it is long enough or ends a key.
    fn longest_at(&self, text: &[u8], offset: usize) -> Option<Hit> {
        let wanted = Some(key(&text[offset..])?);
        let key_at = |place: &u32| key(&self.text[*place as usize..]);
        let first = self.index.partition_point(|place| key_at(place) < wanted);
        let places = self.index[first..].iter().take_while(|place| key_at(place) == wanted);
        let hits = places.filter_map(|place| {
            let (own_before, own_after) = self.text.split_at(*place as usize);
            let before = common_length(text[..offset].iter().rev(), own_before.iter().rev());
            let after = common_length(text[offset..].iter(), own_after.iter());
            let (end, kind) = self.ends[self.ends.partition_point(|(end, _)| *end < own_before.len())];
            let goes_on =
                text.get(offset + after).is_some_and(|next| next.is_ascii_alphanumeric() || b"+/".contains(next));
            let is_tail = own_before.len() + after == end && after >= GRAM && !goes_on;
            (before + after >= MIN_STRETCH || is_tail).then_some(Hit { range: offset - before..offset + after, kind })
        });
        hits.max_by_key(|hit| hit.range.len())
    }
}

fn key(bytes: &[u8]) -> Option<u64> {
    bytes.first_chunk().copied().map(u64::from_le_bytes)
}

fn common_length<'a>(text: impl Iterator<Item = &'a u8>, own: impl Iterator<Item = &'a u8>) -> usize {
    text.zip(own).take_while(|(left, right)| left == right && **right != b'\n').count()
}
