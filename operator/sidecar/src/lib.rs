//! What the sidecar, the operator and the gateways agree on.

pub mod proxy;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::{HeaderName, HeaderValue};
use mcplane_mcp::client::Features;
use mcplane_mcp::process::Listener;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Away from the ports that servers tend to open for themselves, since they share the pod's network.
pub const PORT: u16 = 7401;

/// The revision that a gateway expects. It redacts the secrets of that revision, so it must not talk to another.
pub const REVISION: HeaderName = HeaderName::from_static("mcplane-revision");

/// Holds a [`CopyRequest`]. Without it, a request is for the server's own process.
pub const COPY: HeaderName = HeaderName::from_static("mcplane-copy");

/// Where the users of a pod's servers have their folders. A pod that does not keep users apart has it covered.
pub const USERS_FOLDER: &str = "/home/mcp/.mcplane-users";

pub mod route {
    /// Streamable HTTP, in the era that the child speaks.
    pub const MCP: &str = "/mcp";
    /// `GET`: the last lines that each child printed, as a JSON array.
    /// Its query, if it has one, is the position after which to read.
    pub const LOGS: &str = "/logs";
    /// `POST`: starts the child anew, and ends the copies.
    pub const RESTART: &str = "/restart";
    /// `GET`: answers once the child that runs now has ended.
    pub const ENDED: &str = "/ended";
    /// `GET`, with no token: the sidecar is up. Its child may not be, and only the sidecar can say why.
    pub const HEALTH: &str = "/healthz";
}

/// The file that tells a sidecar what to run. It holds secrets, so this does not print.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub revision: String,
    /// The child can read this file, so the pod holds only a digest of the token.
    pub token_digest: String,
    pub argv: Vec<String>,
    /// On top of the container's environment.
    pub environment: BTreeMap<String, String>,
    pub directory: Option<String>,
    pub listener: Option<Listener>,
    /// Where the server's package is installed.
    pub packages: PathBuf,
    /// Values to keep out of the log.
    pub secrets: Vec<String>,
    pub features: Features,
    pub startup: Duration,
    /// How long calls under way get to finish when the pod is told to stop.
    pub drain: Duration,
    /// Present where each user has a process of their own.
    pub users: Option<Users>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Users {
    /// It holds a folder for each user.
    pub folder: PathBuf,
    /// The pod's home. It is closed to every process, and a path in it stands for one in the user's own.
    pub shared_home: PathBuf,
    /// The spec's volumes and files, which all users share.
    pub mounts: Vec<PathBuf>,
    /// The variable for a user's key. With one, the server has no process of its own.
    pub key_variable: Option<String>,
    /// How long a copy outlasts the last gateway's connection to it.
    pub linger: Duration,
}

/// Whose process a gateway wants. It may hold a key, so this does not print.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CopyRequest {
    pub subject: String,
    pub conversation: Option<String>,
    pub key: Option<String>,
}

impl CopyRequest {
    /// It is in hex, since a subject can be any text.
    pub fn header(&self) -> (HeaderName, HeaderValue) {
        let text = hex::encode(serde_json::json!(self).to_string());
        let mut value = HeaderValue::try_from(text).expect("hex digits are a valid header value");
        value.set_sensitive(true);
        (COPY, value)
    }

    pub fn parse(header: &HeaderValue) -> Option<Self> {
        serde_json::from_slice(&hex::decode(header).ok()?).ok()
    }
}

pub fn token_digest(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
