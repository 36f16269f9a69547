//! Redaction. The first line is the secret, in which `|` stands for a line break. The rest is JSON, in which `@` and the
//! two characters after it plant the secret in some encoding.
#![cfg_attr(feature = "engine", no_main)]

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use mcplane_fuzz::reference;
use mcplane_mcp::{REDACTED, Redactor};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

const MIN_CHARS: usize = 8;
const MAX_BYTES: usize = 100;
const ENCODINGS: usize = 8;

mcplane_fuzz::target!(|bytes| check(&String::from_utf8_lossy(bytes)));

fn check(input: &str) {
    let (secret, template) = input.split_once('\n').unwrap_or_default();
    let secret = secret.replace('|', "\n");
    if secret.chars().count() < MIN_CHARS || secret.len() > MAX_BYTES {
        return;
    }
    let (planted, mut traces) = plant(&reference::stretched(template), &secret);
    let Some(json) = reference::valid(&planted) else { return };
    // What replaces one occurrence could complete another.
    traces.retain(|trace| !REDACTED.chars().any(|letter| trace.starts_with(letter) || trace.ends_with(letter)));

    let redactor = Redactor::new([&secret]);
    let clean = redactor.json(json.into());
    assert!(reference::valid(&clean).is_some(), "{clean}");
    compare(json, &clean, &redactor, &traces, 0);
    for (encoded, trace) in (0..ENCODINGS).map(|encoding| encode(&secret, encoding, json.len())) {
        let clean = redactor.text(&encoded);
        assert!(clean != encoded, "{trace:?} is left in {clean:?}");
    }
    // A text cannot hold its own digest.
    assert_eq!(Redactor::new([&mcplane_crds::digest(&input)[..12]]).json(json.into()), json);
}

/// The JSON, and the texts that would give the secret away.
fn plant(template: &str, secret: &str) -> (String, Vec<String>) {
    let (mut json, mut traces, mut characters) = (String::new(), vec![secret.to_owned()], template.chars());
    while let Some(character) = characters.next() {
        if character != '@' {
            json.push(character);
            continue;
        }
        let [encoding, variant] = [(); 2].map(|()| characters.next().unwrap_or_default() as usize);
        let (encoded, trace) = encode(secret, encoding, variant);
        traces.push(trace);
        for (index, character) in encoded.chars().enumerate() {
            match character {
                '/' if variant % 2 == 1 => json += "\\/",
                _ if index == variant % 64 || matches!(character, ..' ' | '"' | '\\') => {
                    json.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
                }
                _ => json.push(character),
            }
        }
    }
    (json, traces)
}

fn encode(secret: &str, encoding: usize, variant: usize) -> (String, String) {
    let whole = |text: String| (text.clone(), text);
    match encoding % ENCODINGS {
        0 => whole(secret.into()),
        1 => whole(utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string()),
        2 => whole(url::form_urlencoded::byte_serialize(secret.as_bytes()).collect()),
        3 => whole(serde_json::to_string(secret).unwrap()),
        7 => whole(secret.bytes().map(|byte| format!("{byte:02x}")).collect()),
        style => {
            let (engine, lead) = (if style == 4 { BASE64_URL_SAFE } else { BASE64_STANDARD }, variant % 60);
            let encoded = engine.encode(format!("{}{secret}.", "x".repeat(lead)));
            let trace = encoded[(lead * 4).div_ceil(3)..(lead + secret.len()) * 4 / 3].to_owned();
            let lines = encoded.as_bytes().chunks(if style == 6 { 64 } else { usize::MAX });
            (String::from_utf8(Vec::from_iter(lines).join(&b'\n')).unwrap(), trace)
        }
    }
}

fn compare(before: &str, after: &str, redactor: &Redactor, traces: &[String], depth: usize) {
    if let Some(children) = reference::children(before) {
        let redacted = reference::children(after).unwrap();
        assert_eq!((&before[..1], children.len()), (&after[..1], redacted.len()));
        for (before, after) in children.iter().zip(redacted).filter(|_| depth < 8) {
            compare(before, after, redactor, traces, depth + 1);
        }
        return;
    }
    let decoded = |token: &str| mcplane_mcp::json::text(token).map_or(token.to_owned(), String::from);
    let (text, clean) = (decoded(before), decoded(after));
    assert_eq!(clean, redactor.text(&text), "JSON is redacted as its text is");
    assert!(clean != text || after == before, "what holds no secret keeps its spelling");
    for trace in traces {
        assert!(!clean.contains(trace), "{trace:?} is left in {clean:?}");
    }
}
