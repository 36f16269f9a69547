//! What `connect` tells the gateway of its client: its name, its project, and which process speaks for it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderValue};
use mcplane_gateway::identity::{CLIENT_HEADER, PROCESS_HEADER, PROJECT_HEADER};
use mcplane_mcp::json::Object;
use mcplane_mcp::rpc::meta;
use mcplane_mcp::transport::is_loopback;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use crate::client::InstanceOptions;

const MAX_NAME_BYTES: usize = 256;

pub struct Introduction(Mutex<HeaderMap>);

fn encoded(bytes: &[u8]) -> HeaderValue {
    HeaderValue::try_from(percent_encode(bytes, NON_ALPHANUMERIC).to_string()).expect("it is plain ASCII")
}

impl Introduction {
    /// A folder and a process mean nothing on another machine, so a gateway there is told neither.
    pub fn new(project: Option<&Path>, instance: &InstanceOptions) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(CLIENT_HEADER, encoded(b""));
        if instance.url()?.is_none_or(|url| is_loopback(&url)) {
            let project = std::path::absolute(project.unwrap_or(Path::new(".")));
            let project = project.context("cannot tell the project's folder")?;
            headers.insert(PROJECT_HEADER, encoded(project.as_os_str().as_bytes()));
            headers.insert(PROCESS_HEADER, std::process::id().into());
        }
        Ok(Self(headers.into()))
    }

    /// Takes the client's name from the first message that has it, in either era.
    pub fn learn_from(&self, message: &str) {
        let mut headers = self.0.lock();
        if headers[CLIENT_HEADER].is_empty() {
            let message = Object::of(Some(message));
            let params = message.object("params");
            let fields = params.object("_meta");
            let info = Object::of(params.get("clientInfo").or(fields.get(meta::CLIENT)));
            let name = info.text("name").unwrap_or_default();
            headers.insert(CLIENT_HEADER, encoded(name[..name.floor_char_boundary(MAX_NAME_BYTES)].as_bytes()));
        }
    }

    pub fn headers(&self) -> HeaderMap {
        self.0.lock().clone()
    }
}
