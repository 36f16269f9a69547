//! Reads text files that people saved, and writes files atomically.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads UTF-8, or the UTF-16 with a byte order mark that PowerShell and Notepad write. A UTF-8 byte order mark is kept,
/// so that a rewritten file keeps it.
pub fn read_text(source: impl Read, max_bytes: usize) -> Result<String> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source);
    let mut bytes = Vec::new();
    decoded.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= max_bytes, "it is larger than the limit of {} MiB", max_bytes >> 20);
    String::from_utf8(bytes).ok().context("it is not UTF-8 text; save it as that")
}

/// Returns `None` if the file does not exist.
pub fn read_if_exists(path: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Only its owner can enter a directory that this makes.
pub fn create_private_directory(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create the directory {}", path.display()))
}

/// Atomically replaces the file with one of mode 0600. `finish` runs on the new file before it takes that name.
pub fn replace(path: &Path, text: &str, finish: impl FnOnce(&File) -> Result<()>) -> Result<File> {
    let mut temporary = tempfile::NamedTempFile::new_in(path.parent().context("it has no directory")?)?;
    temporary.write_all(text.as_bytes())?;
    temporary.as_file().sync_all()?;
    finish(temporary.as_file())?;
    Ok(temporary.persist(path).map_err(io::Error::from)?)
}

/// Writes one line to a file that only its owner can read.
pub fn write_secret(path: &Path, line: &str) -> Result<()> {
    create_private_directory(path.parent().context("it has no directory")?)?;
    replace(path, &format!("{line}\n"), |_| Ok(())).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(())
}
