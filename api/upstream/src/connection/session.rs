//! One live connection, and the lists that were read over it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use mcplane_mcp::client::{Client, List};
use mcplane_mcp::json::{self, Object};
use mcplane_mcp::{Failure, MAX_LIST_BYTES, MAX_PAGES, Redactor};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};

use crate::catalog::ListedTools;
use mcplane_plan::Health;
use mcplane_plan::plan::Planned;

/// How long a list of prompts or resources is reused, for servers that change without saying so.
const LISTING_LIFE: Duration = Duration::from_secs(5);
/// How long a routine reading is waited for where there is an older one to fall back on, or others wait too.
const REFRESH_PATIENCE: Duration = Duration::from_millis(500);
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);

/// A list that is read on demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Prompts,
    Resources,
    Templates,
}

impl Listing {
    pub const ALL: [Self; 3] = [Self::Prompts, Self::Resources, Self::Templates];

    pub fn method(self) -> &'static str {
        ["prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The member of the result that holds the items.
    pub fn key(self) -> &'static str {
        ["prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The member of an item that identifies it.
    pub fn identifier(self) -> &'static str {
        ["name", "uri", "uriTemplate"][self as usize]
    }

    pub fn list(self) -> List {
        if self == Self::Prompts { List::Prompts } else { List::Resources }
    }
}

/// Gives the redactor as it is now. A token can be renewed while a list is being read.
pub(super) type Redaction<'a> = &'a (dyn Fn() -> Redactor + Sync);

/// One reading of a list, which concurrent callers share.
type Reading = Arc<OnceCell<(Instant, Result<Arc<[String]>, Failure>)>>;

#[derive(Default)]
struct Slot {
    reading: Reading,
    begun: Option<Instant>,
    /// The last list that the server gave, for when it is too busy to give another.
    good: Option<Arc<[String]>>,
    /// Whether the reading only repeats an earlier one, with no word of a change.
    is_routine: bool,
}

impl Slot {
    fn renew(&mut self, is_routine: bool) {
        let good = self.reading.get().and_then(|(_, items)| items.clone().ok()).or(self.good.take());
        *self = Self { good, is_routine, ..Self::default() };
    }
}

pub struct Session {
    pub client: Arc<Client>,
    listings: Mutex<[Slot; 3]>,
    /// The most verbose log level that has been asked of a legacy server, as a rank.
    log_level: AtomicU8,
}

impl Session {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self { client, listings: Mutex::default(), log_level: AtomicU8::new(u8::MAX) }
    }

    pub(super) async fn survey(&self, planned: &Planned, redactor: Redaction<'_>) -> Result<ListedTools, Health> {
        let hello = &self.client.hello;
        let listed = match self.read_all("tools/list", "tools", planned.settings().startup, redactor).await {
            Err(Failure::Rejected(_)) if !hello.offers("tools") => Vec::new(),
            listed => listed.map_err(|failure| Health::of_failure(failure, &planned.server))?,
        };
        let mut survey =
            ListedTools::new(&listed, hello.instructions().map(|text| redactor().text(&text).into_owned()));
        if hello.version.is_modern() {
            survey.require_headers();
        }
        Ok(survey)
    }

    pub(super) fn forget(&self, list: List) {
        let mut listings = self.listings.lock();
        let affected = Listing::ALL.into_iter().filter(|listing| listing.list() == list);
        affected.for_each(|listing| listings[listing as usize].renew(false));
    }

    /// The redacted items of a list. The reading goes on if the caller stops waiting, so a slow list is there next time.
    /// `limit` is for a caller who has other servers to ask too.
    pub(super) async fn list(
        self: &Arc<Self>,
        listing: Listing,
        redactor: impl Fn() -> Redactor + Send + Sync + 'static,
        limit: Option<Duration>,
    ) -> Result<Arc<[String]>, Failure> {
        if !self.client.hello.offers(listing.list().name()) {
            return Ok(Arc::default());
        }
        let (reading, deadline, good) = {
            let slot = &mut self.listings.lock()[listing as usize];
            match slot.reading.get() {
                Some((read, Ok(items))) if read.elapsed() <= LISTING_LIFE => return Ok(items.clone()),
                Some(_) => slot.renew(true),
                None => {}
            }
            let is_brief = slot.is_routine && (slot.good.is_some() || limit.is_some());
            let patience = if is_brief { REFRESH_PATIENCE } else { limit.unwrap_or(LISTING_TIMEOUT) };
            (slot.reading.clone(), *slot.begun.get_or_insert_with(Instant::now) + patience, slot.good.clone())
        };
        let session = self.clone();
        let read = tokio::spawn(async move {
            let read =
                async || match session.read_all(listing.method(), listing.key(), LISTING_TIMEOUT, &redactor).await {
                    Err(Failure::Rejected(mcplane_mcp::rpc::code::METHOD_NOT_FOUND)) => {
                        (Instant::now(), Ok(Arc::default()))
                    }
                    items => (Instant::now(), items.map(Arc::from)),
                };
            reading.get_or_init(read).await.1.clone()
        });
        match timeout_at(deadline, read).await {
            Ok(Ok(Err(Failure::Timeout))) | Err(_) => good.ok_or(Failure::Timeout),
            Ok(items) => items.unwrap_or(Err(Failure::Interrupted)),
        }
    }

    /// Makes a legacy server log at least this much. It has one level for all callers, so it is never made quieter.
    pub async fn log_from(&self, rank: u8, level: &str) {
        let hello = &self.client.hello;
        if !hello.version.is_modern() && self.log_level.fetch_min(rank, Relaxed) > rank && hello.offers("logging") {
            let mut params = Object::default();
            params.set("level", json::quote(level));
            let _ = self.client.ask("logging/setLevel", params, LISTING_LIFE).await;
        }
    }

    /// Follows the cursors here. A caller's cursor would be its data reaching a server without consent.
    async fn read_all(
        &self,
        method: &str,
        key: &str,
        limit: Duration,
        redactor: Redaction<'_>,
    ) -> Result<Vec<String>, Failure> {
        let read = async {
            let (mut items, mut bytes, mut seen) = (Vec::new(), 0, HashSet::new());
            let mut cursor: Option<String> = None;
            while seen.len() < MAX_PAGES && bytes <= MAX_LIST_BYTES {
                let mut params = Object::default();
                cursor.iter().for_each(|cursor| params.set("cursor", cursor.as_str()));
                let page = match self.client.ask(method, params, limit).await {
                    // An empty cursor is legal, but some servers mean "no more" by it.
                    Err(Failure::Rejected(_)) if cursor.as_deref() == Some(r#""""#) => return Ok(items),
                    page => page?,
                };
                bytes += page.len();
                let page = Object::parse(&page).ok_or(Failure::Malformed)?;
                let redactor = redactor();
                let listed: Vec<_> = page.items(key).map(|item| redactor.json(item.to_owned())).collect();
                if cursor.is_some() && !listed.is_empty() && items.starts_with(&listed) {
                    return Ok(items);
                }
                items.extend(listed);
                match page.get("nextCursor").filter(|next| *next != "null" && seen.insert((*next).to_owned())) {
                    Some(next) => cursor = Some(next.to_owned()),
                    None => return Ok(items),
                }
            }
            Err(Failure::ListTooLong)
        };
        timeout(limit, read).await.unwrap_or(Err(Failure::Timeout))
    }
}
