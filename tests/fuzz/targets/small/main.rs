//! The small parsers. The first word of an input chooses one, and the rest is for it to read.
#![cfg_attr(feature = "engine", no_main)]

mod names;
mod pages;
mod rules;
mod streams;
mod typed;

mcplane_fuzz::target!(check);

fn check(input: &[u8]) {
    let Some((parser, bytes)) = mcplane_fuzz::split_choice(input) else { return };
    let text = &*String::from_utf8_lossy(bytes);
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    match parser {
        b"lines" => streams::lines(bytes),
        b"events" => streams::events(bytes),
        b"salvage" => streams::salvage(text),
        b"header" => streams::header(text),
        b"mirror" => streams::mirror(first, rest),
        b"rule" => rules::rule(text),
        b"number" => rules::number(text),
        b"egress" => rules::egress(first, rest),
        b"expand" => rules::expand(text),
        b"image" => names::image(first, rest),
        b"tool" => names::tool(first, rest),
        b"slug" => names::slug(text),
        b"uri" => names::uri(first, rest),
        b"signed" => names::signed(first, rest),
        b"trace" => names::trace(text),
        b"arguments" => typed::arguments(first, rest),
        b"shown" => typed::shown(text),
        b"pages" => pages::pages(first, rest),
        _ => {}
    }
}
