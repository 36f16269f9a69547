//! The client commands, run as a script and a person would run them.

mod administration;
mod calls;
mod credentials;
mod init;
mod manifests;
mod output;
mod pinning;
