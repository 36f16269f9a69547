//! `mcplane init`, on a home folder that holds clients' files.

mod access;
mod files;
mod laptop;
mod projects;
mod servers;
