//! HTTP as all fronts use it: connections, who is asking, bodies and problem documents.

mod auth;
mod body;
mod connection;
mod document;
mod events;
pub mod extract;
pub mod metadata;

pub use self::auth::{Admin, Bearer, authenticate};
pub use self::body::{in_time, read_text};
pub use self::connection::{Reservation, Usage, reservation_of, serve};
pub use self::document::{ApiError, ApiResult, status_of};
pub use self::events::event_stream;
