//! What the fuzz targets share.

use url::{Host, Url};

pub mod reference;

/// For a target with several parsers: the first word of an input, which chooses one, and the rest.
pub fn split_choice(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let space = input.iter().position(|byte| *byte == b' ')?;
    Some((&input[..space], &input[space + 1..]))
}

/// Where a browser connects for a link, spelled as a destination is. It gives nothing for a name that DNS cannot
/// hold, or whose end is no top-level domain in ASCII, since that is how punctuation after a link is read.
pub fn browser_host(link: &str) -> Option<String> {
    let url = Url::parse(link).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "ws" | "wss"))?;
    let host = url.host_str()?;
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_top_level = |label: &str| label.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_name = host.split('.').all(is_label) && host.rsplit('.').next().is_some_and(is_top_level);
    if matches!(url.host()?, Host::Domain(_)) && !is_name {
        return None;
    }
    Some(match url.port_or_known_default()? {
        80 | 443 => host.into(),
        port => format!("{host}:{port}"),
    })
}

/// Whether a path in the text could lead out of a target's own folder, by being absolute or by going up.
pub fn could_leave_folder(text: &str) -> bool {
    let is_absolute = |(at, _)| !text[..at].ends_with(|it: char| it.is_ascii_alphanumeric());
    text.contains("..") || text.match_indices('/').any(is_absolute)
}

/// Makes the program of a target from a function that checks one input: libFuzzer's with the feature `engine`, and
/// otherwise one that checks the files that it is given.
#[macro_export]
macro_rules! target {
    ($check:expr) => {
        const CHECK: fn(&[u8]) = $check;

        // The engine's hook would abort at a panic of a library that mcplane catches. Any other still ends the run.
        #[cfg(feature = "engine")]
        libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |input: &[u8]| CHECK(input));

        #[cfg(not(feature = "engine"))]
        fn main() -> std::io::Result<()> {
            std::env::args_os().skip(1).try_for_each(|path| std::fs::read(path).map(|input| CHECK(&input)))
        }
    };
}
