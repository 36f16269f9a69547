//! The offsets by which `read_more` goes through a result.

use mcplane_gateway::calls::excerpt::Excerpt;

/// Follows `next` from the start to the end.
fn read_all(text: &str, query: Option<&str>, limit: usize) -> Vec<String> {
    let mut pages = Vec::new();
    let mut next = Some(0);
    while let Some(offset) = next {
        let page = Excerpt::of(text, offset, query, limit).expect("an offset that was given out is taken");
        assert!(page.text.chars().count() <= limit, "a page is over its limit");
        assert!(page.next.is_none_or(|next| next > offset), "reading would never end");
        next = page.next;
        pages.push(page.text);
    }
    pages
}

pub fn pages(query: &str, text: &str) {
    if text.is_empty() || query.is_empty() || query.len() > 16 {
        return;
    }
    let limit = 64 + text.len() % 64;
    assert_eq!(read_all(text, None, limit).concat(), text);
    let found = read_all(text, Some(query), limit).join("\n");
    assert!(!text.contains(query) || !found.is_empty(), "a match is missed");
}
