//! Times as the database holds them.

use jiff::Timestamp;

pub fn from_column(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}
