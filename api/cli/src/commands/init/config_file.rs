//! One of a client's files, as it is on the disk.

use std::fs;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcplane_registry::import::MAX_FILE_BYTES;
use mcplane_registry::import::document::Syntax;
use rustix::fs::{Access, access};
use serde_json::Value;

use crate::files;

pub struct ConfigFile {
    pub path: PathBuf,
    /// Null if the file is missing or empty.
    pub value: Value,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?.unwrap_or_default();
        let value = syntax(path).parse(&text).with_context(|| path.display().to_string())?;
        ensure!(value.is_null() || value.is_object(), "{}: it does not hold an object", path.display());
        Ok(Self { path: path.into(), value })
    }
}

pub fn syntax(path: &Path) -> Syntax {
    if path.extension().is_some_and(|extension| extension == "toml") { Syntax::Toml } else { Syntax::Json }
}

/// Returns `None` if the file does not exist. Only UTF-8 is read, since the text is to be written back as it was.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    if let Ok(found) = fs::metadata(path) {
        ensure!(found.is_file(), "{} is not a file", path.display());
        ensure!(found.len() <= MAX_FILE_BYTES as u64, "{} is larger than {} MiB", path.display(), MAX_FILE_BYTES >> 20);
    }
    let text = files::read_if_exists(path)?.map(String::from_utf8).transpose();
    text.ok().with_context(|| format!("{} is not UTF-8 text; save it as that", path.display()))
}

/// A file that was made read-only is usually generated, as by Nix, and would be generated again.
pub fn is_writable(path: &Path) -> bool {
    match fs::metadata(path) {
        Ok(found) => !found.permissions().readonly() && access(path, Access::WRITE_OK).is_ok(),
        Err(_) => !path.is_symlink(),
    }
}

/// Replaces the text in one step. The file keeps its mode and owner, and a link to it stays a link.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        ensure!(is_writable(path), "it is read-only");
        let Ok(old) = fs::metadata(path) else {
            fs::create_dir_all(path.parent().context("it has no directory")?)?;
            return files::replace(path, text, |_| Ok(())).map(drop);
        };
        if old.nlink() > 1 {
            // A new file would leave the other names with the old text.
            return Ok(fs::write(path, text)?);
        }
        let keep_metadata = |file: &fs::File| {
            // This fails only for a group that the user is not in, and the file is then still the user's.
            let _ = fchown(file, Some(old.uid()), Some(old.gid()));
            Ok(file.set_permissions(old.permissions())?)
        };
        files::replace(&path.canonicalize()?, text, keep_metadata).map(drop)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
