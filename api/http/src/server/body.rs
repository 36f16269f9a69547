//! Request bodies, within limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use mcplane_gateway::{Code, Result};
use tokio::time::timeout;

use super::connection::Usage;

const MAX_BYTES: usize = 8 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A body that declares a length above the limit is refused unread.
pub async fn read_text(usage: &Usage, mut body: Body) -> Result<String> {
    let too_large =
        || Code::TooLarge.because(format!("The request is larger than the limit of {} MiB.", MAX_BYTES >> 20));
    if body.size_hint().lower() > MAX_BYTES as u64 {
        return Err(too_large());
    }
    let read = async {
        let mut whole = Vec::new();
        let mut guards = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Code::InvalidRequest.because("The request's body broke off."))?;
            let Ok(chunk) = frame.into_data() else { continue };
            let length = whole.len() + chunk.len();
            if length > MAX_BYTES {
                return Err(too_large());
            }
            guards.extend(usage.count_body(whole.len(), length)?);
            if whole.is_empty() && body.is_end_stream() {
                return Ok(chunk);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    };
    let bytes = with_read_timeout(read).await??;
    let text = simdutf8::basic::from_utf8(&bytes);
    let text = text.map_err(|_| Code::InvalidRequest.because("The request's body is not UTF-8."))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text).into())
}

pub async fn with_read_timeout<T>(read: impl Future<Output = T>) -> Result<T> {
    let seconds = READ_TIMEOUT.as_secs();
    let late = |_| Code::InvalidRequest.because(format!("The request's body did not come within {seconds} seconds."));
    timeout(READ_TIMEOUT, read).await.map_err(late)
}
