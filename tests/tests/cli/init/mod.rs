//! `mcplane init`, on a home folder that holds clients' files.

mod access;
mod again;
mod files;
mod laptop;
mod old_rules;
mod projects;
mod servers;
mod variables;
