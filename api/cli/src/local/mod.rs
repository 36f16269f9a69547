//! What an instance keeps and reads on this machine. `serve` and the other commands both use it.

pub mod data_dir;
mod last_start;
mod login_shell;
pub mod manifest_files;
mod modes;
pub mod program;
pub mod running;

pub use self::last_start::{LastStart, remember_search_path};
