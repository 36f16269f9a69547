//! The ends of all the tokens that a server has been given, which is enough to spoil one that it shows to another user.

use std::collections::VecDeque;

use mcplane_mcp::Redactor;
use parking_lot::Mutex;

const MAX_TAILS: usize = 4096;
const TAIL_CHARS: usize = 48;
/// A redactor for them all is slow to build, so this many new ones get a small one beside it.
const MAX_RECENT: usize = 128;

#[derive(Default)]
pub(super) struct Tails(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The latest to be used comes first.
    all: VecDeque<String>,
    /// Those that `earlier` may not know.
    recent: Vec<String>,
    earlier: Option<Redactor>,
    whole: Option<Redactor>,
}

impl Tails {
    pub fn add(&self, token: &str) {
        let start = token.char_indices().rev().take(TAIL_CHARS).last().map_or(0, |(start, _)| start);
        let (tail, known) = (&token[start..], &mut *self.0.lock());
        let was_known = known.all.iter().position(|other| other == tail).and_then(|at| known.all.remove(at)).is_some();
        known.all.truncate(MAX_TAILS - 1);
        known.all.push_front(tail.into());
        if !was_known {
            known.recent.push(tail.into());
            known.whole = None;
        }
        if known.recent.len() > MAX_RECENT || known.all.len() <= MAX_RECENT && !was_known {
            (known.recent, known.earlier) = Default::default();
        }
    }

    pub fn redactor(&self) -> Redactor {
        let Known { all, recent, earlier, whole } = &mut *self.0.lock();
        let build = || earlier.get_or_insert_with(|| Redactor::new(&*all)).and(&Redactor::new(&*recent));
        whole.get_or_insert_with(build).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_token_is_spoiled_from_the_moment_that_it_is_added() {
        let (tails, token) = (Tails::default(), |number| format!("token-{number:04}"));
        for newest in 0..2 * MAX_RECENT + 10 {
            tails.add(&token(newest));
            tails.add(&token(0));
            let text: String = (0..=newest + 1).map(|number| token(number) + " ").collect();
            let left = tails.redactor().text(&text).replace(mcplane_mcp::REDACTED, "");
            assert_eq!(left.trim(), token(newest + 1));
        }
    }
}
