//! Which servers a URL stands for, and how it names their tools.

use http::Uri;
use mcplane_operator::catalog::Naming;

use crate::problem::{Code, Result};
use crate::setup;

pub struct Endpoint {
    /// The one server, or none for all.
    pub server: Option<String>,
    pub naming: Naming,
}

impl Endpoint {
    pub fn of(uri: &Uri) -> Result<Self> {
        if let Some(server) = uri.path().strip_prefix("/mcp/servers/") {
            return Ok(Self { server: Some(server.trim_end_matches('/').into()), naming: Naming::Own });
        }
        if uri.path().trim_end_matches('/') == "/mcp/setup" {
            return Ok(Self { server: Some(setup::NAME.into()), naming: Naming::Own });
        }
        let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let naming = match query.find(|(key, _)| key == "names").as_ref().map(|(_, value)| &**value) {
            None | Some("full") => Naming::Full,
            Some("short") => Naming::Short,
            Some(_) => return Err(Code::InvalidRequest.because("names must be short or full.")),
        };
        Ok(Self { server: None, naming })
    }

    pub fn is_setup(&self) -> bool {
        self.server.as_deref() == Some(setup::NAME)
    }

    /// The server in whose table to look for a tool or a prompt.
    pub fn server_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.server.as_deref().or(self.naming.server_of(name)).unwrap_or_default()
    }
}
