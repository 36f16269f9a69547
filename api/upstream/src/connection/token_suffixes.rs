//! The suffixes of every token that a server was given. Redacting one makes its token useless to another user.

use mcplane_mcp::Redactor;
use parking_lot::Mutex;

const MAX_SUFFIXES: usize = 4096;
const SUFFIX_CHARS: usize = 48;
/// A redactor for all of them is slow to build, so up to this many new ones get a small, separate one.
const MAX_RECENT: usize = 128;

#[derive(Default)]
pub(super) struct TokenSuffixes(Mutex<State>);

#[derive(Default)]
struct State {
    /// The most recently used comes first.
    all: Vec<String>,
    /// Those that `earlier` may lack.
    recent: Vec<String>,
    earlier: Option<Redactor>,
    combined: Option<Redactor>,
}

impl TokenSuffixes {
    pub fn add(&self, token: &str) {
        let start = token.char_indices().rev().take(SUFFIX_CHARS).last().map_or(0, |(start, _)| start);
        let suffix = &token[start..];
        let State { all, recent, earlier, combined } = &mut *self.0.lock();
        if let Some(index) = all.iter().position(|other| other == suffix) {
            all[..=index].rotate_right(1);
            return;
        }
        all.truncate(MAX_SUFFIXES - 1);
        all.insert(0, suffix.into());
        recent.push(suffix.into());
        *combined = None;
        if recent.len() > MAX_RECENT || all.len() <= MAX_RECENT {
            recent.clear();
            *earlier = None;
        }
    }

    pub fn redactor(&self) -> Redactor {
        let State { all, recent, earlier, combined } = &mut *self.0.lock();
        let build = || earlier.get_or_insert_with(|| Redactor::new(&*all)).and(&Redactor::new(&*recent));
        combined.get_or_insert_with(build).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_token_is_redacted_from_the_moment_that_it_is_added() {
        let suffixes = TokenSuffixes::default();
        let token = |number| format!("token-{number:04}");
        for newest in 0..2 * MAX_RECENT + 10 {
            suffixes.add(&token(newest));
            suffixes.add(&token(0));
            let text: String = (0..=newest + 1).map(|number| token(number) + " ").collect();
            let left = suffixes.redactor().text(&text).replace(mcplane_mcp::REDACTED, "");
            assert_eq!(left.trim(), token(newest + 1));
        }
    }
}
