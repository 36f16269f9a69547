//! A token that a client's command keeps in a file.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::client::{Client, Code, InstanceOptions, has_code};

/// Whom the token stands for. Returns `None` if the file is missing or the token is no longer valid.
pub async fn holder(instance: &InstanceOptions, file: &Path) -> Result<Option<Value>> {
    if !file.exists() {
        return Ok(None);
    }
    match Client::new(instance.for_agent(Some(file))?)?.get(&["whoami"]).send().await {
        Err(error) if has_code(&error, &[Code::Unauthenticated]) => Ok(None),
        holder => Ok(Some(holder?.value())),
    }
}
