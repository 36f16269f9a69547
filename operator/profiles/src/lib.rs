//! What mcplane knows about well-known servers: the labels of their tools and what their sandboxes need.

mod label;
mod profile;

pub use self::label::{ArgumentKind, DestinationSource, Label, LabelOrigin, Navigation};
pub use self::profile::Profile;
