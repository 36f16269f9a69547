use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::*;
use crate::json::quote;

fn random_text(random: &mut StdRng, alphabet: &str, length: Range<usize>) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    (0..random.random_range(length)).map(|_| alphabet.choose(random).unwrap()).collect()
}

/// The inside of a JSON string, with a random choice of characters spelled as escapes.
fn spell(random: &mut StdRng, text: &str) -> String {
    let odds = *[0.0, 0.3, 1.0].choose(random).unwrap();
    let mut spell = |character: char| {
        if !random.random_bool(odds) {
            crate::json::escape(&character.to_string())
        } else if character == '/' {
            "\\/".to_owned()
        } else {
            character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
        }
    };
    text.chars().map(&mut spell).collect()
}

/// Random JSON, with `@` wherever a string or key has room for a secret.
fn template(random: &mut StdRng, depth: u32) -> String {
    let string = |random: &mut StdRng| {
        let mut filler = || {
            let text = random_text(random, "qrs \n\"\\ü🙂", 0..6);
            spell(random, &text)
        };
        format!("\"{}@{}\"", filler(), filler())
    };
    match random.random_range(0..if depth == 0 { 2 } else { 5 }) {
        0 => ["123456789012345678901234567890", "1.10e+2", "null", "\"\\ud83d\""].choose(random).unwrap().to_string(),
        1 | 2 => string(random),
        3 => format!("[ {},\n{}]", template(random, depth - 1), template(random, depth - 1)),
        _ => format!("{{{} : {}}}", string(random), template(random, depth - 1)),
    }
}

fn random_secret(random: &mut StdRng) -> String {
    let alphabet = *["abcXYZ019", "abcXYZ019-_./+=", "abcXYZ019 \"\\\n/<&é😀%"].choose(random).unwrap();
    format!("k{}K", random_text(random, alphabet, 6..40))
}

#[test]
fn planted_secrets_go_and_every_other_byte_stays() {
    let random = &mut StdRng::seed_from_u64(1);
    for _ in 0..400 {
        let secret = random_secret(random);
        let quoted = quote(&secret);
        let forms = [
            secret.clone(),
            quoted[1..quoted.len() - 1].to_owned(),
            utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string(),
            url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        ];
        let template = template(random, 4);
        let mut planted = String::new();
        for (index, piece) in template.split('@').enumerate() {
            let form = forms.choose(random).unwrap();
            planted += &(if index == 0 { String::new() } else { spell(random, form) } + piece);
        }
        let redactor = Redactor::new([random_secret(random)]).and(&Redactor::new([&secret]));
        assert_eq!(redactor.json(planted.clone()), template.replace('@', MARKER), "{secret:?} in {planted}");
        assert_eq!(redactor.json(template.clone()), template);
    }
}

#[test]
fn base64_loses_the_secret_at_any_alignment_and_still_decodes() {
    let random = &mut StdRng::seed_from_u64(2);
    for round in 0..300 {
        let secret = random_secret(random);
        let before = random_text(random, "qrs?>", 0..7);
        let after = random_text(random, "qrs?>", 0..7) + "end";
        let engine = [BASE64_STANDARD, BASE64_URL_SAFE][round % 2].clone();
        let json = format!("\"{}\"", spell(random, &engine.encode(format!("{before}{secret}{after}"))));
        let clean: Value = serde_json::from_str(&Redactor::new([&secret]).json(json)).unwrap();
        let decoded = engine.decode(clean.as_str().unwrap()).unwrap();
        let middle = decoded.strip_prefix(before.as_bytes()).unwrap().strip_suffix(after.as_bytes()).unwrap();
        assert_eq!(middle.len(), secret.len());
        assert!(!middle.windows(4).zip(secret.as_bytes().windows(4)).any(|(left, was)| left == was), "{secret:?}");
    }
}

#[test]
fn utf_16_loses_the_secret_in_either_byte_order() {
    let secret = "t0ken-of-the-shop";
    let redactor = Redactor::new([secret]);
    let clean = |text: &str| serde_json::from_str::<String>(&redactor.json(quote(text))).unwrap();
    let without_zeros = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', "");
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        for lead in ["", "a", "ab"] {
            let bytes = Vec::from_iter(format!("{lead}{secret} end").encode_utf16().flat_map(to_bytes));
            let misread = clean(str::from_utf8(&bytes).unwrap());
            assert_eq!(without_zeros(misread.as_bytes()), format!("{lead}{MARKER} end"));
            let decoded = without_zeros(&BASE64_STANDARD.decode(clean(&BASE64_STANDARD.encode(&bytes))).unwrap());
            assert!(decoded.ends_with(" end"), "{decoded}");
            assert!((0..secret.len() - 3).all(|start| !decoded.contains(&secret[start..start + 3])), "{decoded}");
        }
    }
}

#[test]
fn overlaps_numbers_and_parts_of_a_value_are_covered() {
    let redactor = Redactor::new(["abcdefgh12", "gh12345678", "Bearer t0ken-t0ken\n", "98765432", "short"]);
    assert_eq!(redactor.text("<abcdefgh12345678> t0ken-t0ken short"), "<[REDACTED]> [REDACTED] short");
    assert_eq!(redactor.json("[98765432, 9876543]".into()), r#"["[REDACTED]", 9876543]"#);
    let pem = ["BEGIN\nfirst-line-of-key\nsecond-line-of-key"];
    assert_eq!(Redactor::for_lines(&pem).text("got second-line-of-key"), "got [REDACTED]");
}

#[test]
fn base64_is_found_wherever_its_lines_break() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    for secret in
        ["ghp_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", "a-token-of-20-bytes!", "8-letter"]
    {
        let redactor = Redactor::new([secret]);
        for (lead, (width, gap)) in
            (0..60).flat_map(|lead| [(76, "\n"), (64, "\r\n"), (60, "\n    ")].map(|style| (lead, style)))
        {
            let encoded = BASE64_STANDARD.encode(format!("{}{secret} and what follows it", "x".repeat(lead)));
            let lines: Vec<_> = encoded.as_bytes().chunks(width).map(|line| str::from_utf8(line).unwrap()).collect();
            let clean: String = serde_json::from_str(&redactor.json(crate::json::quote(&lines.join(gap)))).unwrap();
            assert_eq!(clean.matches(gap).count(), lines.len() - 1);
            let decoded =
                String::from_utf8_lossy(&BASE64_STANDARD.decode(clean.replace(gap, "")).unwrap()).into_owned();
            assert!(decoded.ends_with("what follows it"), "{lead} {width}");
            assert!((0..secret.len() - 4).all(|start| !decoded.contains(&secret[start..start + 4])), "{lead} {width}");
        }
    }
}

#[test]
fn one_encoding_inside_another_is_found_and_so_is_a_basic_password() {
    let redactor = Redactor::new(["Basic YWxpY2U6aHVudGVyMmh1bnRlcjI=", "quo\"ted>>>???secret"]);
    for text in [
        "hunter2hunter2",
        "quo%2522ted%253E%253E%253E%253F%253F%253Fsecret",
        "cXVvInRlZD4%2BPj8%2FP3NlY3JldA",
        r#"quo\\\"ted>>>???secret"#,
        "cXVvXCJ0ZWQ+Pj4/Pz9zZWNyZXQ",
    ] {
        assert!(redactor.text(text).contains("REDACTED"), "{text}");
    }
}

#[test]
fn one_escaped_character_hides_no_secret_among_harmless_escapes() {
    for secret in
        ["sk-live/A7<b&9_Qz", "a<b>c&d/e", "https://example.com/T0/B0?x=1&key=0123456789abcdefghij", "pässword-😀-long"]
    {
        let redactor = Redactor::new([secret]);
        for (at, character) in secret.char_indices() {
            let units = character.encode_utf16(&mut [0; 2]).to_vec();
            let escape: String = units.iter().map(|unit| format!("\\u{unit:04X}")).collect();
            let escape = if at % 2 == 0 || "<>&".contains(character) { escape.to_lowercase() } else { escape };
            let before = &secret[..at];
            let after = &secret[at + character.len_utf8()..];
            let noise = r"\u4e16 caf\u00e9 \u003cb\u003e\/ ".repeat(20);
            let json = format!(r#"["{noise}{before}{escape}{after} {noise}"]"#);
            assert!(redactor.json(json) == format!(r#"["{noise}[REDACTED] {noise}"]"#), "{secret} at {at}");
        }
    }
}

#[test]
fn looking_only_around_candidates_finds_what_decoding_everything_does() {
    let random = &mut StdRng::seed_from_u64(3);
    for _ in 0..600 {
        let secret = random_secret(random);
        let encoded = BASE64_STANDARD.encode(format!("{secret}{}", "?".repeat(30)));
        let (head, tail) = encoded.split_at(random.random_range(0..encoded.len()));
        let forms = [secret.clone(), format!("{head}\r\n{}{tail}", " ".repeat(300)), secret.chars().skip(1).collect()];
        let mut inner = String::new();
        for _ in 0..6 {
            let filler = random_text(random, "qrs ,;(\n\"\\ü/", 0..90);
            let form = forms.choose(random).unwrap();
            inner += &(spell(random, &filler) + &spell(random, form));
        }
        let redactor = Redactor::new([&secret]);
        let whole = redactor.redact_escaped(&inner).unwrap_or(inner.clone());
        assert!(redactor.json(format!("[\"{inner}\"]")) == format!("[\"{whole}\"]"), "{secret:?}");
    }
}

#[test]
fn a_long_secret_goes_whole_and_a_text_that_only_begins_like_it_stays() {
    let random = &mut StdRng::seed_from_u64(4);
    let secret = format!("BEGIN {} END", random_text(random, "abcXYZ019+/\n", 3000..3001));
    let redactor = Redactor::new([&secret]);
    let similar = quote(&secret.replacen("abc", "cab", 1).replace("END", "end"));
    assert_eq!(redactor.json(format!("[{},{similar}]", quote(&secret))), format!(r#"["[REDACTED]",{similar}]"#));
}

#[test]
fn each_encoding_of_each_json_escaping_of_a_part_is_found() {
    let redactor = Redactor::new([r#"{"user": "reporting", "password": "pä<s>s='w/ö+rd😀"}"#]);
    for escaped in [
        "pä<s>s='w/ö+rd😀",
        r"p\u00e4<s>s='w/\u00f6+rd\ud83d\ude00",
        r"p\u00E4<s>s='w/\u00F6+rd\uD83D\uDE00",
        r"p\u00e4<s>s='w\/\u00f6+rd\ud83d\ude00",
        r"pä\u003cs\u003es='w/ö+rd😀",
        r"pä\u003cs\u003es\u003d\u0027w/ö+rd😀",
        r"p\u00E4\u003Cs\u003Es=\u0027w/\u00F6\u002Brd\uD83D\uDE00",
    ] {
        let in_url = utf8_percent_encode(escaped, NON_ALPHANUMERIC).to_string();
        let twice = utf8_percent_encode(&in_url, NON_ALPHANUMERIC).to_string();
        for form in
            [escaped.into(), json::escape(escaped), in_url, twice, hex::encode(escaped), hex::encode_upper(escaped)]
        {
            assert_eq!(redactor.json(quote(&format!("reporting {form}."))), r#""reporting [REDACTED].""#, "{form}");
        }
        for lead in ["", "x", "xx"] {
            let clean = redactor.json(quote(&BASE64_STANDARD.encode(format!("{lead}{escaped}"))));
            assert!(clean.contains("REDACTEDREDACTED"), "{escaped}");
        }
    }
}

#[test]
fn hex_is_found_wherever_its_lines_break() {
    let secret = "a-token-that-is-longer-than-one-line-of-hex";
    let redactor = Redactor::new([secret]);
    for lead in 0..30 {
        let dump = fold(&hex::encode(format!("{}{secret}", "\0".repeat(lead))), 60).join("\n");
        let clean: String = serde_json::from_str(&redactor.json(quote(&dump))).unwrap();
        assert_eq!(clean.replace(MARKER, "").trim_end(), "00".repeat(lead));
    }
}

fn fold(text: &str, width: usize) -> Vec<&str> {
    text.as_bytes().chunks(width).map(|line| str::from_utf8(line).unwrap()).collect()
}

fn random_base64(random: &mut StdRng, bytes: usize) -> String {
    BASE64_STANDARD.encode(Vec::from_iter((0..bytes).map(|_| random.random::<u8>())))
}

fn pem(label: &str, body: &str) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", fold(body, 64).join("\n"))
}

#[test]
fn a_private_key_goes_however_its_lines_are_laid_out() {
    let random = &mut StdRng::seed_from_u64(6);
    let body = random_base64(random, 1218);
    let key = pem("PRIVATE KEY", &body);
    let layouts: [fn(usize, &str) -> String; 7] = [
        |_, line| format!("{line}\r\n"),
        |_, line| format!("    {line}\n"),
        |_, line| format!("{line} "),
        |number, line| format!("{number:>6}\t{line}\n"),
        |number, line| format!("{number}→{line}\n"),
        |number, line| format!("key.pem:{number}:{line}\n"),
        |_, line| format!("+{line}\\n\",\n"),
    ];
    let in_file = serde_json::json!({"type": "service_account", "private_key": key}).to_string();
    let in_yaml = format!("tls:\n  key: |\n    {}", key.replace('\n', "\n    "));
    for secret in [key.clone(), key.replace('\n', "\\n"), key.replace('\n', " "), in_file, in_yaml] {
        let redactor = Redactor::new([&secret]);
        for (layout, width) in layouts.iter().flat_map(|layout| [32, 64, 70, 76, 2000].map(|width| (layout, width))) {
            let text: String =
                fold(&body, width).iter().enumerate().map(|(number, line)| layout(number, line)).collect();
            let clean = redactor.json(quote(&text));
            assert!(fold(&body, 8).iter().all(|piece| !clean.contains(piece)), "{width}: {clean}");
        }
        let narrow = redactor.json(quote(&fold(&body, 16).join("\n")));
        assert_eq!(narrow.replace(MARKER, "").replace("\\n", ""), "\"\"");
        let line = &body[640..704];
        for form in [line.into(), utf8_percent_encode(line, NON_ALPHANUMERIC).to_string(), hex::encode(line)] {
            assert_eq!(redactor.json(quote(&form)), quote(MARKER));
        }
        assert!(redactor.text(&BASE64_STANDARD.encode(format!("  {line}"))).contains(&"REDACTED".repeat(10)));
    }
}

#[test]
fn armour_certificates_and_what_keys_have_in_common_stay() {
    let random = &mut StdRng::seed_from_u64(7);
    let algorithm = "ANBgkqhkiG9w0BAQEFAA";
    let key = pem("PRIVATE KEY", &format!("MIIEvQIBAD{algorithm}SC{}", random_base64(random, 600)));
    let certificate = pem("CERTIFICATE", &format!("MIIBIj{algorithm}OC{}", random_base64(random, 600)));
    let redactor = Redactor::new([format!("{certificate}{key}")]);
    for text in [&certificate, "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----"] {
        assert_eq!(redactor.json(quote(text)), quote(text));
    }
}

#[test]
fn a_secret_with_very_many_parts_has_a_bounded_cost_and_loses_none() {
    let parts = Vec::from_iter((0..800).map(|number| format!("<'=/+ \"~*!${number:04}")));
    let redactor = Redactor::new([format!("host=db;pw={}", parts.join(";pw="))]);
    assert!(redactor.layers[0].encodings.len() < 10_000);
    assert!(parts.iter().all(|part| redactor.json(quote(part)) == quote(MARKER)));
}
