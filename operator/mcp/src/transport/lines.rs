//! Lines from a pipe, in bounded memory.

use futures::Stream;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

/// How much is kept from each end of a line that is too long.
const END_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Line {
    Whole(String),
    Oversized { head: String, tail: String },
}

pub fn lines(pipe: impl AsyncRead + Unpin, limit: usize) -> impl Stream<Item = Line> {
    futures::stream::unfold(BufReader::with_capacity(32 << 10, pipe), move |mut pipe| async move {
        let mut line = Vec::new();
        let mut head = None;
        loop {
            let buffer = pipe.fill_buf().await.ok()?;
            let end = memchr::memchr(b'\n', buffer);
            let read = buffer.len();
            if let Some(end) = end.filter(|end| line.is_empty() && *end <= limit) {
                let line = Line::Whole(text(&buffer[..end]));
                pipe.consume(end + 1);
                return Some((line, pipe));
            }
            line.extend_from_slice(&buffer[..end.unwrap_or(read)]);
            pipe.consume(end.map_or(read, |end| end + 1));
            if line.len() > limit || head.is_some() {
                head.get_or_insert_with(|| text(&line[..END_BYTES]));
                line = line.split_off(line.len() - END_BYTES);
            }
            if read == 0 && line.is_empty() {
                return None;
            }
            if read == 0 || end.is_some() {
                let line = match head {
                    Some(head) => Line::Oversized { head, tail: text(&line) },
                    None => Line::Whole(text(&line)),
                };
                return Some((line, pipe));
            }
        }
    })
}

/// Bytes that are not UTF-8 become U+FFFD, as they would in the official clients.
pub fn text(bytes: &[u8]) -> String {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), Into::into)
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn lines_do_not_depend_on_how_the_bytes_arrive() {
        let input = format!("é😀\n\n{}{}\n{}\nlast", "h".repeat(700), "t".repeat(700), "x".repeat(1000));
        for piece in [1, 3, 300, 4096] {
            let (mut writer, reader) = tokio::io::duplex(piece);
            let input = input.clone();
            tokio::spawn(async move { writer.write_all(input.as_bytes()).await });
            let whole = |text: &str| Line::Whole(text.into());
            let oversized = Line::Oversized { head: "h".repeat(END_BYTES), tail: "t".repeat(END_BYTES) };
            let expected = [whole("é😀"), whole(""), oversized, whole(&"x".repeat(1000)), whole("last")];
            assert_eq!(lines(reader, 1000).collect::<Vec<_>>().await, expected);
        }
    }
}
