//! Files: reading those that people saved, and writing ours so that they are there whole or not at all.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads UTF-8, or the UTF-16 that PowerShell and Notepad write with a mark that says so. The mark of UTF-8 is kept, so
/// that a file which is rewritten keeps it.
pub fn read_text(source: impl Read, max_bytes: usize) -> Result<String> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source);
    let mut bytes = Vec::new();
    decoded.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= max_bytes, "it is larger than the limit of {} MiB", max_bytes >> 20);
    String::from_utf8(bytes).ok().context("it is not UTF-8 text; save it as that")
}

/// Only its owner can enter a directory that this makes.
pub fn create_private_directory(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create the directory {}", path.display()))
}

/// Replaces the file in one step, with one of mode 0600. `finish` has the new file before anyone else can open it.
pub fn replace(path: &Path, text: &str, finish: impl FnOnce(&File) -> Result<()>) -> Result<File> {
    let mut fresh = tempfile::NamedTempFile::new_in(path.parent().context("it has no directory")?)?;
    fresh.write_all(text.as_bytes())?;
    fresh.as_file().sync_all()?;
    finish(fresh.as_file())?;
    Ok(fresh.persist(path).map_err(io::Error::from)?)
}

/// Keeps one line where only its owner can read it.
pub fn keep_secret(path: &Path, line: &str) -> Result<()> {
    path.parent().map(create_private_directory).transpose()?;
    replace(path, &format!("{line}\n"), |_| Ok(()))
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}
