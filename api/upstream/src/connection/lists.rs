//! A server's prompts, resources and resource templates, as callers see them.

use std::sync::Arc;
use std::time::Duration;

use mcplane_mcp::Failure;

use super::Link;
use crate::catalog::{Listing, PinPolicy};

/// One server's list.
pub struct Items {
    /// Each is JSON text, and redacted.
    pub items: Arc<[String]>,
    /// Whether they are pinned, or the spec accepts whatever the server defines.
    pub is_approved: bool,
}

impl Link {
    /// A list from the session or, for a server that sleeps, as it was last read. It never wakes the server.
    pub async fn list(&self, listing: Listing, limit: Option<Duration>) -> Option<Result<Items, Failure>> {
        let listed = match self.session() {
            Some(session) => session.list(listing, self.secrets.clone(), limit).await,
            None => Ok(self.cached_listing.lock().as_ref()?.lists.get(listing as usize)?.clone()),
        };
        Some(listed.map(|items| self.under_pins(listing, items)))
    }

    /// Puts the pinned definition in place of each changed one, and leaves out those that are new.
    fn under_pins(&self, listing: Listing, items: Arc<[String]>) -> Items {
        let (Some(catalog), true) = (self.catalog(), Listing::PINNED.contains(&listing)) else {
            return Items { items, is_approved: false };
        };
        let mut live = listing.entries(&items);
        // The server has changed the list without saying so, and its status should show that.
        if catalog.live.list(listing) != Some(&live) && self.session().is_some() {
            self.refresh();
        }
        let policy = PinPolicy::of(&self.server().spec);
        if policy == PinPolicy::Follow {
            return Items { items, is_approved: true };
        }
        let Some(approved) = policy.approved_list(listing, &catalog.pinned) else {
            return Items { items, is_approved: false };
        };
        let pinned = |item: &String| {
            let (identifier, _) = live.remove_entry(&listing.identifier_of(item)?)?;
            approved.get(&identifier).cloned()
        };
        Items { items: items.iter().filter_map(pinned).collect(), is_approved: true }
    }
}
