//! Live requests, behind a cache in the database.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use mcplane_crds::digest;
use mcplane_registry::client::Error;
use url::Url;

use super::{Registries, Source};
use crate::problem::Result;

pub const FRESH_FOR: SignedDuration = SignedDuration::from_mins(10);
/// It is short, because a person is waiting.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a registry that failed is left alone, so that each search does not wait for it again.
pub const OUTAGE_BACKOFF: Duration = Duration::from_secs(30);
const MAX_CACHED_BYTES: usize = 1 << 20;

pub struct Outage(Error, Instant);

pub struct Lookup<T> {
    pub value: T,
    pub time: Timestamp,
    /// Why this is an old answer.
    pub failure: Option<Error>,
}

impl Registries {
    /// An answer no older than `max_age` or, if the registry fails, the last that it gave. The outer error is ours.
    pub(super) async fn look_up<T>(
        &self,
        source: &Source,
        url: Url,
        max_age: SignedDuration,
        read: impl Fn(&str) -> Result<T, Error>,
    ) -> Result<Result<Lookup<T>, Error>> {
        let registry = source.fingerprint();
        let now = Timestamp::now();
        let request = digest(&(&registry, url.as_str()));
        let cached = self.core.store.registry_answer(&request).await?;
        let cached = cached.and_then(|(text, time)| Some(Lookup { value: read(&text).ok()?, time, failure: None }));
        let cached = match cached {
            Some(fresh) if now.duration_since(fresh.time).abs() < max_age => return Ok(Ok(fresh)),
            stale => stale,
        };
        let outages = &self.outages;
        outages.lock().retain(|_, Outage(_, since)| since.elapsed() < OUTAGE_BACKOFF);
        let known = outages.lock().get(&registry).map(|Outage(error, _)| *error);
        let fetched = match known {
            Some(error) if !max_age.is_zero() => Err(error),
            _ => self.client.get(&source.access, url, REQUEST_TIMEOUT).await,
        };
        match fetched.and_then(|fetched| Ok((read(&fetched.text)?, fetched.text))) {
            Ok((value, text)) => {
                outages.lock().remove(&registry);
                if text.len() <= MAX_CACHED_BYTES {
                    self.core.store.put_registry_answer(&request, &text, now).await?;
                }
                Ok(Ok(Lookup { value, time: now, failure: None }))
            }
            Err(Error::NotFound) => Ok(Err(Error::NotFound)),
            Err(error) => {
                // An error that is particular to this request must not block the others.
                if error.is_outage() {
                    outages.lock().entry(registry).or_insert_with(|| Outage(error, Instant::now()));
                }
                Ok(cached.map(|stale| Lookup { failure: Some(error), ..stale }).ok_or(error))
            }
        }
    }
}
