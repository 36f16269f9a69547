//! Ranks entries against a query. It scans them all, which for tens of thousands takes a few milliseconds and needs
//! no index to keep in step.

use memchr::memmem::Finder;

use crate::{Kind, Status, Summary, names};

const MAX_TERMS: usize = 8;
/// Words that are too common, in queries or in entries, to tell entries apart.
const STOP_WORDS: &str = "a an and can for from i in is it mcp me my need of on or server servers that the to tool \
    tools want with";
/// For the name, the title, the publisher and the description.
const FIELD_WEIGHTS: [f32; 4] = [3.0, 2.5, 2.0, 1.0];
const WORD: f32 = 1.0;
const WORD_START: f32 = 0.7;
const INSIDE_WORD: f32 = 0.35;
/// Shorter terms turn up inside unrelated words.
const MIN_INSIDE_BYTES: usize = 4;

/// An entry, prepared for ranking.
pub struct Row {
    pub summary: Summary,
    /// The fields in lower case, one after another, with a space on each side of every word.
    words: Box<[u8]>,
    /// Where each field but the last ends.
    ends: [u32; 3],
    /// The factor of the entry's score that does not depend on the query.
    base_score: f32,
    /// Whether its registry has already found it to match, perhaps by meaning.
    is_remote_match: bool,
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.split_whitespace().any(|stop| stop == word)
}

impl Row {
    pub fn new(summary: Summary) -> Self {
        let (publisher, name) = names::publisher_and_name(&summary.name);
        let mut text = String::from(" ");
        let [ends @ .., _] = [name, &summary.title, publisher, &summary.description].map(|field| {
            words(field).for_each(|word| text.extend([&*word, " "]));
            text.len() as u32
        });
        // The fewer other words a name has, the more it is about the one that matched.
        let name_weight = 1.0 + 0.5 / words(name).filter(|word| !is_stop_word(word)).count().max(1) as f32;
        let can_run = summary.kinds.iter().any(|kind| !matches!(kind, Kind::Oci | Kind::Bundle | Kind::Other));
        let status_weight = if summary.status == Status::Active { 1.0 } else { 0.4 };
        let base_score = name_weight * status_weight * if can_run { 1.0 } else { 0.7 };
        Self { summary, words: text.into_bytes().into(), ends, base_score, is_remote_match: false }
    }

    /// A result of a registry's own search.
    pub fn remote_match(summary: Summary) -> Self {
        Self { is_remote_match: true, ..Self::new(summary) }
    }
}

struct Term {
    /// Finds the word without its ending, so that `emails` finds `email`.
    stem: Finder<'static>,
    word: String,
}

impl Term {
    fn new(word: String) -> Self {
        let mut stems = ["ies", "ing", "es", "s"].into_iter().filter_map(|ending| word.strip_suffix(ending));
        let stem = stems.find(|stem| stem.len() >= 4).unwrap_or(&word);
        Self { stem: Finder::new(stem).into_owned(), word }
    }

    /// The best match in each field, weighted and summed.
    fn strength(&self, row: &Row) -> f32 {
        let mut best = [0.0_f32; 4];
        // `find_iter` would copy the finder for each row.
        let find = |from: usize| Some(from + self.stem.find(&row.words[from..])?);
        for start in std::iter::successors(find(0), |start| find(start + 1)) {
            let rest = &row.words[start..];
            let is_whole = |word: &[u8]| rest.strip_prefix(word).is_some_and(|after| after.starts_with(b" "));
            let quality = match row.words[start - 1] {
                b' ' if is_whole(self.word.as_bytes()) || is_whole(self.stem.needle()) => WORD,
                b' ' => WORD_START,
                _ if self.stem.needle().len() >= MIN_INSIDE_BYTES => INSIDE_WORD,
                _ => continue,
            };
            let field = row.ends.iter().take_while(|end| **end as usize <= start).count();
            best[field] = best[field].max(quality);
        }
        best.iter().zip(FIELD_WEIGHTS).map(|(quality, weight)| quality * weight).sum()
    }
}

/// The words of a query that say what is wanted.
pub fn terms(query: &str) -> Vec<String> {
    let distinctive: Vec<_> = words(query).filter(|word| !is_stop_word(word)).take(MAX_TERMS).collect();
    if distinctive.is_empty() { words(query).take(MAX_TERMS).collect() } else { distinctive }
}

/// How many rows match, and the best `wanted` of them, each with its label. An empty query matches all, in the order
/// given. Deleted entries match nothing.
pub fn rank<'a, L>(query: &str, rows: impl Iterator<Item = (L, &'a Row)>, wanted: usize) -> (usize, Vec<(L, &'a Row)>) {
    let terms: Vec<_> = terms(query).into_iter().map(Term::new).collect();
    let mut matches = Vec::new();
    let mut counts = [0.0_f32; MAX_TERMS];
    let mut total = 0.0_f32;
    for (label, row) in rows.filter(|(_, row)| row.summary.status != Status::Deleted) {
        let mut strengths = [0.0_f32; MAX_TERMS];
        for ((term, strength), count) in terms.iter().zip(&mut strengths).zip(&mut counts) {
            *strength = term.strength(row);
            *count += f32::from(*strength > 0.0);
        }
        total += 1.0;
        if query.trim().is_empty() || row.is_remote_match || strengths != [0.0; MAX_TERMS] {
            matches.push((label, row, strengths));
        }
    }
    // A rare word says more than a common one, and a match of every word more than many of one.
    let rarities = counts.map(|count| (1.0 + total / (1.0 + count)).ln());
    let score = |row: &Row, strengths: [f32; MAX_TERMS]| {
        let sum: f32 = strengths.iter().zip(rarities).map(|(strength, rarity)| strength.sqrt() * rarity).sum();
        let matched = strengths.iter().filter(|strength| **strength > 0.0).count() as f32;
        if row.summary.name.eq_ignore_ascii_case(query.trim()) { f32::MAX } else { sum * matched * row.base_score }
    };
    let scored = matches.into_iter().enumerate();
    let mut scored: Vec<_> =
        scored.map(|(at, (label, row, strengths))| (score(row, strengths), at, label, row)).collect();
    let order = |a: &(f32, usize, L, &Row), b: &(f32, usize, L, &Row)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    let count = scored.len();
    if wanted < count {
        scored.select_nth_unstable_by(wanted, order);
        scored.truncate(wanted);
    }
    scored.sort_unstable_by(order);
    (count, scored.into_iter().map(|(_, _, label, row)| (label, row)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(query: &str) -> Vec<String> {
        let rows = [
            ("io.github.ann/backup-tools", "Copies Postgres and MySQL databases.", Status::Active),
            ("io.github.ann/postgres", "Run queries.", Status::Deprecated),
            ("io.github.bob/postgres-mcp", "Run queries.", Status::Active),
            ("io.github.eve/postgres", "Run queries.", Status::Deleted),
            ("com.acme/mail", "Send email, or check for a digital signature. 发送邮件", Status::Active),
            ("io.github.github/mcp-server", "Issues and pull requests.", Status::Active),
        ]
        .map(|(name, description, status)| {
            let name = name.into();
            let description = description.into();
            Row::new(Summary { name, description, status, kinds: vec![Kind::Npm], ..Summary::default() })
        });
        rank(query, rows.iter().map(|row| ((), row)), 10).1.iter().map(|(_, row)| row.summary.name.clone()).collect()
    }

    #[test]
    fn a_name_counts_for_more_than_a_description_and_deleted_entries_are_hidden() {
        assert_eq!(
            found("Postgres"),
            ["io.github.bob/postgres-mcp", "io.github.ann/backup-tools", "io.github.ann/postgres"]
        );
        assert_eq!(found("postgres backup")[0], "io.github.ann/backup-tools");
        assert_eq!(found("io.github.ann/postgres")[0], "io.github.ann/postgres");
        assert_eq!(found("").len(), 5);
    }

    #[test]
    fn a_request_in_plain_words_finds_what_it_is_about() {
        assert_eq!(found("I need a tool for sending emails"), ["com.acme/mail"]);
        assert_eq!(found("邮件"), ["com.acme/mail"]);
        assert_eq!(found("git"), ["io.github.github/mcp-server"], "neither a namespace nor `digital` counts");
        assert!(found("%%").is_empty());
    }
}
