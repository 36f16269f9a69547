//! A shared map whose entries go with their owner, or after a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;

pub struct Table<K, V>(Arc<Mutex<BTreeMap<K, V>>>);

/// Takes its entry out of the table when it is dropped.
pub struct Entry<K: Ord, V> {
    table: Table<K, V>,
    pub key: K,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Ord + Clone + Send + 'static, V: Send + 'static> Table<K, V> {
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<K, V>> {
        self.0.lock()
    }

    pub fn insert(&self, key: K, value: V) -> Entry<K, V> {
        self.lock().insert(key.clone(), value);
        Entry { table: Self(self.0.clone()), key }
    }

    /// Dropping the result cancels the removal.
    pub fn remove_after(&self, delay: Duration, key: K) -> AbortOnDropHandle<()> {
        let table = Self(self.0.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            drop(Entry { table, key });
        }))
    }
}

impl<K: Ord, V> Entry<K, V> {
    pub fn is_present(&self) -> bool {
        self.table.0.lock().contains_key(&self.key)
    }
}

impl<K: Ord, V> Drop for Entry<K, V> {
    fn drop(&mut self) {
        // The value is dropped after the lock is released, since dropping it may use the table.
        let _value = self.table.0.lock().remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_entry_is_removed_when_its_time_is_up_unless_that_is_cancelled() {
        let table = Table::default();
        table.lock().extend([("expires", ()), ("stays", ())]);
        let _expiry = table.remove_after(Duration::from_mins(10), "expires");
        drop(table.remove_after(Duration::from_mins(10), "stays"));
        sleep(Duration::from_secs(599)).await;
        assert_eq!(table.lock().len(), 2);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(Vec::from_iter(table.lock().keys().copied()), ["stays"]);
    }
}
