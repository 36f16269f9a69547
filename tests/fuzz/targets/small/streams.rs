//! What servers send around their messages.

use std::convert::Infallible;

use futures::executor::block_on;
use futures::{StreamExt, stream};
use http::HeaderValue;
use mcplane_mcp::headers::{self, ParamHeaders};
use mcplane_mcp::process::{id_of_reply, without_leading_colour};
use mcplane_mcp::transport::events;
use mcplane_mcp::transport::lines::{self, Line};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

const LINE_LIMIT: usize = 300;
const END_BYTES: usize = 256;

/// The first byte says how many arrive at once.
pub fn lines(input: &[u8]) {
    let Some((piece, bytes)) = input.split_first() else { return };
    let (mut writer, reader) = tokio::io::duplex(1 + 2 * usize::from(*piece));
    let write = async move { writer.write_all(bytes).await.unwrap() };
    let ((), read) = block_on(futures::future::join(write, lines::lines(reader, LINE_LIMIT).collect::<Vec<_>>()));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let expected = bytes.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line));
    let expected = expected.map(|line| match line.len() {
        ..=LINE_LIMIT => Line::Whole(text(line)),
        length => Line::Oversized { head: text(&line[..END_BYTES]), tail: text(&line[length - END_BYTES..]) },
    });
    assert_eq!(read, Vec::from_iter(expected));
}

/// The first byte says how many arrive at once.
pub fn events(input: &[u8]) {
    let Some((piece, bytes)) = input.split_first() else { return };
    let read = |chunks: Vec<Vec<u8>>| {
        let body = reqwest::Body::wrap_stream(stream::iter(chunks).map(Ok::<_, Infallible>));
        let events = events::events(http::Response::new(body)).map(|event| event.map(events::message));
        block_on(events.take(bytes.len()).collect::<Vec<_>>())
    };
    let in_pieces = bytes.chunks(1 + usize::from(*piece % 16)).map(Vec::from).collect();
    assert_eq!(read(in_pieces), read(vec![String::from_utf8_lossy(bytes).as_bytes().into()]));
}

pub fn salvage(line: &str) {
    let bare = without_leading_colour(line.into());
    assert!(line.ends_with(&bare) && (bare == line || line.starts_with("\u{1b}[")));
    assert!(id_of_reply(line, line).is_none_or(|id| serde_json::from_str::<u64>(id).is_ok()));
}

pub fn header(text: &str) {
    assert_eq!(headers::decode(&headers::encode(text)).as_deref(), Some(text));
    if let Some(decoded) = HeaderValue::try_from(text).ok().as_ref().and_then(headers::decode) {
        assert!(decoded == text || text.starts_with("=?base64?"));
    }
}

pub fn mirror(schema: &str, arguments: &str) {
    let Ok(Ok(mirrored)) = serde_json::from_str::<Value>(schema).as_ref().map(ParamHeaders::of) else { return };
    let mut headers = mirrored.headers(arguments);
    assert_eq!(mirrored.mismatch(arguments, &headers), None);
    if let Some(name) = headers.keys().next().cloned() {
        headers.remove(&name);
        assert_eq!(mirrored.mismatch(arguments, &headers), Some(&name));
    }
}
