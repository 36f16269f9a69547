//! How much one caller, or one server, may have under way at once, so that none can starve the others.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use mcplane_mcp::{Failure, MAX_HELD_BYTES, MemoryBudget};
use mcplane_upstream::connection::Link;
use parking_lot::Mutex;

use crate::caller::Caller;
use crate::problem::{Code, Result};

const MAX_CONNECTIONS: u32 = 2048;
const MAX_CALLS: u32 = 1024;
/// Four callers' worth, and a quarter of the audit trail's queue.
const MAX_SERVER_CALLS: u32 = 4096;
const MAX_SUBSCRIPTIONS: u32 = 4096;
const MAX_MIB: u32 = 128;
/// Sizes are counted in whole units of this, so a usual request counts for nothing.
const UNIT_BYTES: usize = 16 << 10;
const CELLS: usize = 2048;

pub struct Quotas {
    pub connections: Arc<Quota>,
    pub calls: Arc<Quota>,
    pub server_calls: Arc<Quota>,
    pub subscriptions: Arc<Quota>,
    pub data: Arc<Quota>,
    pub responses: Arc<Quota>,
    replies: Arc<Quota>,
}

impl Default for Quotas {
    fn default() -> Self {
        let count = |holder, most, what| Quota::new(most, format!("This {holder} has {most} {what}"));
        let units = MAX_MIB * ((1 << 20) / UNIT_BYTES) as u32;
        Self {
            connections: count("credential", MAX_CONNECTIONS, "connections open"),
            calls: count("credential", MAX_CALLS, "calls under way"),
            server_calls: count("server", MAX_SERVER_CALLS, "calls under way"),
            subscriptions: count("credential", MAX_SUBSCRIPTIONS, "subscriptions"),
            data: Quota::new(units, format!("This credential has {MAX_MIB} MiB of requests under way")),
            responses: Quota::new(units, format!("This credential has {MAX_MIB} MiB of responses unread")),
            replies: Quota::new((MAX_HELD_BYTES / UNIT_BYTES) as u32, Failure::OverBudget.to_string()),
        }
    }
}

/// A count-min sketch, which needs no lock, no allocation and no clean-up. A holder counts in one cell of each row, and
/// the lower cell is believed. So it never gets more than its due, and less only if it shares both with others.
pub struct Quota {
    rows: [[AtomicU32; CELLS]; 2],
    keys: RandomState,
    most: u32,
    when_full: String,
}

/// Is given back when it is dropped.
pub struct Share {
    quota: Arc<Quota>,
    cells: [usize; 2],
    amount: u32,
}

impl Quota {
    fn new(most: u32, when_full: String) -> Arc<Self> {
        let rows = [const { [const { AtomicU32::new(0) }; CELLS] }; 2];
        Arc::new(Self { rows, keys: RandomState::new(), most, when_full })
    }

    pub fn take_one(self: &Arc<Self>, holder: &str) -> Result<Share> {
        self.take(holder, 1)
    }

    /// For growing from one size to another, in bytes.
    pub fn take_bytes(self: &Arc<Self>, holder: &str, from: usize, to: usize) -> Result<Option<Share>> {
        let units = (to / UNIT_BYTES - from / UNIT_BYTES) as u32;
        (units > 0).then(|| self.take(holder, units)).transpose()
    }

    fn share(self: &Arc<Self>, holder: impl Hash) -> Share {
        let hash = self.keys.hash_one(holder);
        Share { quota: self.clone(), cells: [hash, hash >> 32].map(|half| half as usize % CELLS), amount: 0 }
    }

    fn take(self: &Arc<Self>, holder: &str, amount: u32) -> Result<Share> {
        let mut share = self.share(holder);
        match share.resize(amount) {
            true => Ok(share),
            false => Err(Code::TooManyRequests
                .because(format!("{}, which is the limit. Try again when some have ended.", self.when_full))),
        }
    }
}

impl Share {
    /// Returns whether the holder is within its limit, or else has at least taken no more. It is resized in any case.
    fn resize(&mut self, amount: u32) -> bool {
        let before = std::mem::replace(&mut self.amount, amount);
        let change = amount.wrapping_sub(before);
        let [first, second] = self.counters().map(|counter| counter.fetch_add(change, Relaxed));
        amount <= before || first.min(second) + change <= self.quota.most
    }

    fn counters(&self) -> [&AtomicU32; 2] {
        [0, 1].map(|row| &self.quota.rows[row][self.cells[row]])
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// What one call holds of its server's messages. It counts against the caller, the server, and twice against the two
/// together. So a caller leaves half of a server's limit to other callers, and a server half of a caller's to others.
pub struct ReplyBudget {
    quota: Arc<Quota>,
    caller: Arc<Caller>,
    link: Arc<Link>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    bytes: usize,
    /// Each with its weight. There are none until a whole unit is needed.
    shares: Option<[(Share, u32); 3]>,
}

impl ReplyBudget {
    pub fn new(quotas: &Quotas, caller: &Arc<Caller>, link: &Arc<Link>) -> Arc<Self> {
        let (quota, held) = (quotas.replies.clone(), Mutex::default());
        Arc::new(Self { quota, caller: caller.clone(), link: link.clone(), held })
    }

    pub fn is_counted(&self) -> bool {
        self.held.lock().bytes >= UNIT_BYTES
    }

    fn resize(&self, held: &mut Held, bytes: usize) -> bool {
        let units = bytes / UNIT_BYTES;
        if std::mem::replace(&mut held.bytes, bytes) / UNIT_BYTES == units {
            return true;
        }
        let shares = held.shares.get_or_insert_with(|| {
            let (caller, server) = (&*self.caller.credential, self.link.server().name());
            [((caller, ""), 1), (("", server), 1), ((caller, server), 2)]
                .map(|(holder, weight)| (self.quota.share(holder), weight))
        });
        shares.each_mut().map(|(share, weight)| share.resize(units as u32 * *weight)) == [true; 3]
    }
}

impl MemoryBudget for ReplyBudget {
    fn take(&self, bytes: usize) -> Result<(), Failure> {
        let held = &mut *self.held.lock();
        let before = held.bytes;
        if !self.resize(held, before + bytes) {
            self.resize(held, before);
            return Err(Failure::OverBudget);
        }
        Ok(())
    }

    fn give_back(&self, bytes: usize) {
        let held = &mut *self.held.lock();
        self.resize(held, held.bytes.saturating_sub(bytes));
    }
}
