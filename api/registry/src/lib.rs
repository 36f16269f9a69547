//! Reads servers from the MCP registries and from the config files of MCP clients. It uses no gateway and no SQL.
//!
//! [`official`], [`smithery`] and [`import`] each turn someone else's description of a server into a
//! [`Recipe`](recipe::Recipe), which is the one place where an `McpServer` is made.

pub mod client;
pub mod credentials;
mod entry;
mod fields;
pub mod import;
pub mod names;
pub mod official;
pub mod recipe;
pub mod search;
pub mod smithery;

pub use entry::{Capabilities, Cause, Connection, Entry, Kind, Obstacle, Status, Summary};
