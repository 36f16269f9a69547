//! What a server that may sleep last listed. It is stored, so that no gateway has to wake the server to list it.

use std::sync::Arc;

use futures::future::join_all;
use mcplane_crds::server::WithheldTool;
use mcplane_mcp::Version;
use mcplane_mcp::client::Hello;
use serde::{Deserialize, Serialize};

use super::link::Phase;
use super::{Link, Listing, Session, monitor};
use crate::catalog::ListedTools;
use mcplane_plan::Health;

/// All of it is redacted.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CachedListing {
    version: String,
    hello: String,
    tools: Vec<String>,
    withheld: Vec<WithheldTool>,
    /// In the order of [`Listing::ALL`].
    lists: Vec<Arc<[String]>>,
}

impl CachedListing {
    pub(super) fn of(link: &Link, hello: &Hello, survey: &ListedTools) -> Self {
        Self {
            version: hello.version.to_string(),
            hello: link.redactor().json(hello.result.to_string()),
            tools: survey.tools.iter().map(|tool| tool.json.to_string()).collect(),
            withheld: survey.withheld.clone(),
            lists: Vec::new(),
        }
    }

    pub(super) fn list(&self, listing: Listing) -> Option<Arc<[String]>> {
        self.lists.get(listing as usize).cloned()
    }

    /// Adds the prompts and resources, and stores it all.
    pub(super) async fn keep(mut self, link: &Link, session: &Arc<Session>) {
        // A slow list must not cost the tools their place, should the server fall asleep first.
        link.memory.lock().get_or_insert_with(|| self.clone());
        let lists = join_all(Listing::ALL.map(|listing| session.list(listing, link.redaction(), None))).await;
        self.lists = lists.into_iter().map(Result::unwrap_or_default).collect();
        if link.memory.lock().as_ref() == Some(&self) {
            return;
        }
        if let Err(error) = link.shared.pins.remember(&link.planned, &self).await {
            tracing::warn!(server = link.server().name(), error, "cannot store the listing");
        }
        *link.memory.lock() = Some(self);
    }
}

/// Offers what the server last listed, under the pins as they are now. Does nothing if that cannot be known.
pub(super) async fn recall(link: &Link) {
    // A call that is waiting for the server is about to see it for itself.
    if link.catalog().is_some() && link.is_held() {
        return;
    }
    let known = link.memory.lock().clone();
    let stored = async { link.shared.pins.recall(&link.planned).await.ok().flatten() };
    let Some(memory) = (if known.is_some() { known } else { stored.await }) else { return };
    let Some(version) = Version::parse(&memory.version) else { return };
    let hello = Hello { version, result: memory.hello.as_str().into() };
    let survey =
        ListedTools { withheld: memory.withheld.clone(), ..ListedTools::new(&memory.tools, hello.instructions()) };
    if let Ok(offer) = monitor::offer(link, survey).await {
        *link.memory.lock() = Some(memory);
        monitor::publish(link, Health::sleeping(), Phase::Trying, (offer, hello), false);
    }
}
