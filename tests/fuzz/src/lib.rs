//! What the fuzz targets share.

pub mod reference;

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
