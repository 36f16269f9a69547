use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

pub const FIRST_DELAY: Duration = Duration::from_millis(500);
pub const MAX_DELAY: Duration = Duration::from_secs(60);
/// A connection that lasted this long was healthy, and the delays start over.
pub const STABLE_AFTER: Duration = Duration::from_secs(30);

/// The pauses between attempts: doubling, with jitter, up to a minute.
pub fn delays() -> impl Iterator<Item = Duration> + Send {
    let builder = ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(MAX_DELAY);
    builder.without_max_times().with_jitter().build().map(|delay| delay.min(MAX_DELAY))
}
