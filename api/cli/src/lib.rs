//! The command line: `serve`, and the commands that talk to an instance through its REST API.
//!
//! [`commands`] has a module for each command. The other modules are what the commands share, and import none of them.

pub mod apps;
mod chats;
mod client;
pub mod commands;
pub mod edit;
pub mod files;
mod importing;
mod kept_token;
mod kinds;
pub mod local;
mod loopback;
mod options;
pub mod output;
mod readiness;
pub mod serve;
mod terminal;

pub use self::commands::run;
