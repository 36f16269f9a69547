//! What agent programs write. The first word of an input chooses a parser, and the rest is for it to read.
#![cfg_attr(feature = "engine", no_main)]

mod files;
mod hooks;

mcplane_fuzz::target!(check);

fn check(input: &[u8]) {
    let Some((parser, bytes)) = mcplane_fuzz::split_choice(input) else { return };
    let text = &*String::from_utf8_lossy(bytes);
    match parser {
        b"json" => files::json(text),
        b"toml" => files::toml(text),
        b"event" => hooks::event(text),
        b"reads" => hooks::reads(text),
        b"typed" => hooks::typed(text),
        _ => {}
    }
}
