//! A REST API as a server: each operation of its OpenAPI document is a tool.
//!
//! A tool's definition holds its [route](route::Route), and a call is made from the route of the definition that was
//! approved. So a changed document changes no request until it is accepted, and no document is kept in memory.

mod answer;
mod body;
mod document;
mod fetch;
mod names;
mod operation;
mod request;
mod rivals;
mod route;
mod schema;
mod server;
mod styles;
#[cfg(test)]
mod tests;
mod tools;

pub use self::document::{Document, DocumentError, MAX_DOCUMENT_BYTES};
pub use self::fetch::fetch_document;
pub(crate) use self::fetch::list_operations;
pub use self::request::build as build_request;
pub use self::route::{Fixed, Place, Route, Style};
pub(crate) use self::server::RestApi;
pub use self::tools::Tools;
