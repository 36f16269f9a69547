//! What can still be read from a line of a child's output that is not a clean message.

/// A logger that resets its colour after the line break leaves the escape sequence in front of the next message.
pub fn without_leading_colour(mut line: String) -> String {
    let mut rest = &*line;
    while let Some((_, after)) =
        rest.strip_prefix("\u{1b}[").and_then(|code| code.split_once(|c: char| c.is_ascii_alphabetic()))
    {
        rest = after;
    }
    line.drain(..line.len() - rest.len());
    line
}

/// An id comes before the result or after it, so it is near one end of the line.
pub fn id_of_reply<'a>(head: &'a str, tail: &'a str) -> Option<&'a str> {
    let (envelope, _) = head.split_once(r#""result""#).or(head.split_once(r#""error""#))?;
    let (_, after) = envelope.split_once(r#""id""#).or(tail.rsplit_once(r#""id""#))?;
    after.trim_start_matches([' ', ':']).split([',', '}', ' ']).next().filter(|id| id.parse::<u64>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_found_at_either_end_and_not_inside_the_result() {
        assert_eq!(id_of_reply(r#"{"jsonrpc": "2.0", "id": 7, "result": {"id":1"#, r#"{"id":2}]}}"#), Some("7"));
        assert_eq!(id_of_reply(r#"{"result":{"id":1,"#, r#"{"id":2}]},"jsonrpc":"2.0","id":7}"#), Some("7"));
        assert_eq!(id_of_reply(r#"{"method":"notifications/message","params":{"#, r#""id":7}}"#), None);
    }
}
