//! From a search to a running server. Every registry here is a [`mock::Registry`] on loopback.

mod browse;
mod capture;
mod commands;
mod import;
mod install;
mod mock;
#[cfg(target_os = "linux")]
mod published;
mod secrets;
mod settings;
mod setup;
#[expect(dead_code, reason = "the tests of the command line use the rest")]
#[path = "../cli/shell.rs"]
mod shell;
