//! Ranks tools against a task by BM25.
//!
//! Each server has an index of its own, so a change of one rebuilds no other, and a caller's results owe nothing to
//! servers that they may not use.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use bm25::{Embedder, EmbedderBuilder, Tokenizer};
use heck::ToSnakeCase;
use mcplane_mcp::json::Object;
use mcplane_operator::catalog::Naming;
use rust_stemmers::{Algorithm, Stemmer};

use super::listing::Found;
use super::{Entry, Shelf, Shelves, clip};

const MAX_QUERY_CHARS: usize = 500;
/// What a description says after this is mostly instructions for use.
const MAX_TEXT_CHARS: usize = 1500;
/// For the name and title, the description, and the parameters: the weight, and the usual number of words.
const FIELDS: [(f32, f32); 3] = [(1.0, 5.0), (1.0, 25.0), (0.3, 25.0)];
const STOP_WORDS: &str = "a about an and any are as at be by can could do does for from has have how i in into is it \
    its me my of on or our please s some that the their them there these this to us was we were what which who will \
    with would you your";

/// What a synonym is worth beside the word itself.
const SYNONYM_SHARE: f32 = 0.7;

type Term = u64;

static SYNONYMS: LazyLock<Vec<BTreeSet<Term>>> =
    LazyLock::new(|| include_str!("synonyms.txt").lines().filter(|line| !line.starts_with('#')).map(terms).collect());

/// For each term, the tools that have it and its weight there.
pub struct Index(HashMap<Term, Vec<(usize, f32)>>);

#[derive(Default)]
struct Words;

impl Tokenizer for Words {
    fn tokenize(&self, text: &str) -> Vec<String> {
        static STOPS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| STOP_WORDS.split_whitespace().collect());
        let (stemmer, words) = (Stemmer::create(Algorithm::English), text.to_snake_case());
        let telling = words.split('_').filter(|word| !word.is_empty() && !STOPS.contains(word));
        telling.map(|word| stemmer.stem(word).into_owned()).collect()
    }
}

fn embedder(usual_words: f32) -> Embedder<Term, Words> {
    EmbedderBuilder::with_avgdl(usual_words).build()
}

fn terms(text: &str) -> BTreeSet<Term> {
    embedder(1.0).embed(text).indices().copied().collect()
}

fn texts(server: &str, entry: &Entry) -> [String; 3] {
    let fields = entry.tool.shown.fields();
    let name = entry.alias.as_ref().unwrap_or(&entry.tool.shown.name);
    let schema = fields.object("inputSchema");
    let properties = schema.object("properties");
    let parameter =
        |(name, schema)| format!("{name} {} ", Object::of(Some(schema)).text("description").unwrap_or_default());
    let title = fields.text("title").unwrap_or_default();
    [format!("{server} {name} {title}"), entry.description(), properties.members().map(parameter).collect()]
}

impl Shelf {
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut postings: HashMap<Term, Vec<_>> = HashMap::new();
            for (at, entry) in self.entries.iter().enumerate() {
                let mut weights: HashMap<Term, f32> = HashMap::new();
                for (text, (weight, usual_words)) in texts(&self.server, entry).iter().zip(FIELDS) {
                    let embedding = embedder(usual_words).embed(&clip(text, MAX_TEXT_CHARS));
                    let terms: HashMap<_, _> = embedding.iter().map(|term| (term.index, term.value)).collect();
                    terms.into_iter().for_each(|(term, value)| *weights.entry(term).or_default() += weight * value);
                }
                weights.into_iter().for_each(|(term, weight)| postings.entry(term).or_default().push((at, weight)));
            }
            Index(postings)
        })
    }
}

impl Shelves {
    /// How many tools match, and the best of them. One whose name is the query comes first.
    pub async fn search(&self, query: &str, naming: Naming, wanted: usize) -> (usize, Vec<Found<'_>>) {
        for (_, shelf) in self.0.iter().filter(|(_, shelf)| shelf.index.get().is_none()) {
            // Off the threads that serve calls.
            let shelf = shelf.clone();
            let _ = tokio::task::spawn_blocking(move || _ = shelf.index()).await;
        }
        let zeros = || Vec::from_iter(self.0.iter().map(|(_, shelf)| vec![0.0_f32; shelf.entries.len()]));
        let (mut scores, tools) = (zeros(), self.count() as f32);
        for word in terms(&clip(query, MAX_QUERY_CHARS)) {
            // A word counts once, by the best of itself and its synonyms.
            let mut best = zeros();
            let synonyms =
                SYNONYMS.iter().filter(|group| group.contains(&word)).flatten().filter(|term| **term != word);
            for (term, share) in synonyms.map(|term| (term, SYNONYM_SHARE)).chain([(&word, 1.0)]) {
                let postings: Vec<_> =
                    self.0.iter().map(|(_, shelf)| shelf.index().0.get(term).map_or(&[][..], Vec::as_slice)).collect();
                let holders = postings.iter().map(|postings| postings.len()).sum::<usize>() as f32;
                let worth = share * ((tools + 1.0) / (holders + 0.5)).ln();
                for (postings, best) in postings.into_iter().zip(&mut best) {
                    postings.iter().for_each(|(at, weight)| best[*at] = best[*at].max(worth * weight));
                }
            }
            for (scores, best) in scores.iter_mut().zip(best) {
                scores.iter_mut().zip(best).for_each(|(score, best)| *score += best);
            }
        }
        let (mut matches, name) = (Vec::new(), query.trim());
        for ((link, shelf), scores) in self.0.iter().zip(scores) {
            for (entry, score) in shelf.entries.iter().zip(scores).filter(|(_, score)| *score > 0.0) {
                let is_named = entry.name(naming) == name || entry.tool.shown.name == name;
                matches.push((if is_named { f32::MAX } else { score }, matches.len(), link, entry));
            }
        }
        let order = |a: &(f32, usize, _, _), b: &(f32, usize, _, _)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        let count = matches.len();
        if wanted < count {
            matches.select_nth_unstable_by(wanted, order);
            matches.truncate(wanted);
        }
        matches.sort_unstable_by(order);
        (count, matches.into_iter().map(|(_, _, link, entry)| (link, entry)).collect())
    }
}
