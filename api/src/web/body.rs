//! Request bodies, within limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures::StreamExt;
use mcplane_mcp::json;
use tokio::time::timeout;

use crate::problem::{Code, Result};

const MAX_BYTES: usize = 8 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A body that declares a length above the limit is refused unread.
pub async fn read_text(body: Body) -> Result<String> {
    let too_large =
        || Code::TooLarge.because(format!("The request is larger than the limit of {} MiB.", MAX_BYTES >> 20));
    let declared = usize::try_from(body.size_hint().lower()).ok().filter(|length| *length <= MAX_BYTES);
    let mut bytes = Vec::with_capacity(declared.ok_or_else(too_large)?);
    let read = async {
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Code::InvalidRequest.because("The request's body broke off."))?;
            if bytes.len() + chunk.len() > MAX_BYTES {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(())
    };
    timeout(READ_TIMEOUT, read)
        .await
        .map_err(|_| Code::InvalidRequest.because("The request's body came too slowly."))??;
    let mut text =
        String::from_utf8(bytes).map_err(|_| Code::InvalidRequest.because("The request's body is not UTF-8."))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Refuses JSON of which a policy, a reviewer and a server could each read another value.
pub fn check_json(text: &str) -> Result<()> {
    json::check(text).map_err(|flaw| Code::InvalidRequest.because(format!("The request is refused because {flaw}.")))
}
