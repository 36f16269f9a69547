//! The console in a real browser, and identity with a real OpenID provider.

mod approvals;
mod bearer;
mod browser;
mod fixture;
mod provider;
mod sessions;
mod sign_in;
