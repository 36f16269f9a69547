//! `mcplane init`, on a home folder that holds clients' files.

mod access;
mod again;
mod files;
mod laptop;
#[cfg(target_os = "linux")]
mod launch;
mod old_rules;
#[cfg(target_os = "linux")]
mod packaged;
mod projects;
mod servers;
mod stop;
mod variables;
