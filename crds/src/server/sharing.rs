//! Who shares one session of a server, and for stdio one process.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Sharing {
    Everyone,
    #[default]
    User,
    Project,
    Conversation,
}
