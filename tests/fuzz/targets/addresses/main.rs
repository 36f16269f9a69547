//! Everything that says where data goes. The first word of an input chooses a parser, and the rest is for it to read.
#![cfg_attr(feature = "engine", no_main)]

mod arguments;
mod oauth;
mod patterns;
mod sandbox;

mcplane_fuzz::target!(check);

fn check(input: &[u8]) {
    let Some((parser, bytes)) = mcplane_fuzz::split_choice(input) else { return };
    let text = &*String::from_utf8_lossy(bytes);
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    match parser {
        b"link" => arguments::link(text),
        b"path" => arguments::path(text),
        b"pattern" => patterns::destination(first, rest),
        b"hosts" => patterns::sandbox_hosts(first, rest),
        b"proxy" => sandbox::proxy(bytes),
        // A file of seeds is text, so a packet may be given in hex.
        b"dns" => sandbox::dns(&hex::decode(text.replace(' ', "")).unwrap_or_else(|_| bytes.into())),
        b"redirect" => oauth::redirect(first, rest),
        b"client" => oauth::client(first, rest),
        _ => {}
    }
}
