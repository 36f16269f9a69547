//! Private keys in PEM, and in the armour of OpenSSH and OpenPGP.

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

/// The bodies of the private keys, and the text without its blocks. Certificates and public keys are no secret.
pub fn split(mut text: &str) -> (Vec<String>, String) {
    let mut bodies = Vec::new();
    let mut outside = String::new();
    while let Some((before, block)) = text.split_once(BEGIN)
        && let Some((label, rest)) = block.split_once(DASHES)
    {
        let (content, after) = rest.split_once(END).unwrap_or((rest, ""));
        if label.contains("KEY") && !label.contains("PUBLIC") {
            bodies.push(body(content));
        }
        outside.push_str(before);
        text = after.split_once(DASHES).map_or(after, |(_, after)| after);
    }
    (bodies, outside + text)
}

fn body(content: &str) -> String {
    // A variable often holds a key with its line breaks escaped.
    let content = content.replace("\\n", "\n").replace("\\r", "").replace("\\/", "/");
    let is_header = |line: &str| line.contains(':');
    let is_checksum = |line: &str| line.trim_start().starts_with('=');
    let lines = content.lines().filter(|line| !is_header(line) && !is_checksum(line));
    lines
        .flat_map(str::chars)
        .filter(|character| character.is_ascii_alphanumeric() || "+/".contains(*character))
        .collect()
}
