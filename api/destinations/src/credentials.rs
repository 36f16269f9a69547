//! Files that are named like credentials. A call that names one makes its conversation sensitive.

use std::path::Path;

use mcplane_paths::without_parents;

use crate::files::FileSystem;
use crate::links::percent_decoded;

/// No file system has longer names.
const MAX_NAME_BYTES: usize = 1024;
/// Linux and macOS open no longer path.
const MAX_PATH_BYTES: usize = 4096;
const FOLDERS: [&str; 7] = [".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".password-store"];
const NAMES: [&str; 19] = [
    ".dev.vars",
    ".envrc",
    ".git-credentials",
    ".htpasswd",
    ".my.cnf",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".vault-token",
    ".claude.json",
    ".mcp.json",
    "claude_desktop_config.json",
    "auth.json",
    "token.json",
    "oauth_creds.json",
    "kubeconfig",
    "environ",
    "shadow",
];
const EXTENSIONS: [&str; 12] =
    ["env", "pem", "key", "token", "p12", "pfx", "ppk", "jks", "keystore", "kdbx", "tfvars", "tfstate"];
/// These count only in a file of data, since `secrets.py` is a program.
const WORDS: [&str; 6] = ["credential", "secret", "password", "service-account", "service_account", "serviceaccount"];
const DATA_EXTENSIONS: [&str; 8] = ["", "json", "yaml", "yml", "toml", "ini", "txt", "csv"];
const KEY_PREFIXES: [&str; 4] = ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const HARMLESS_PARTS: [&str; 5] = ["example", "sample", "template", "dist", "pub"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    None,
    /// It has a word such as "password" in it, as the folder `reset-password` has too.
    Partial,
    Clear,
}

/// For a value that is known to be a path. It counts as any server could read it, and where its links lead.
pub fn is_named(value: &str, files: Option<&FileSystem>) -> bool {
    let decoded = percent_decoded(value).replace('\\', "/");
    // Servers drop quotes and spaces around a path, and git takes `HEAD:.env`.
    let trimmed = decoded.trim_matches(|it: char| it.is_whitespace() || matches!(it, '"' | '\''));
    let mut readings = vec![value, trimmed];
    readings.extend([trimmed.split_once(':'), trimmed.rsplit_once(':')].into_iter().flatten().map(|(_, path)| path));
    if value.starts_with("file:") {
        readings.extend(trimmed.split(['?', '#']).next());
    }
    readings.dedup();
    readings.into_iter().filter(|reading| !is_too_long(reading)).any(|reading| {
        // Node.js removes `..` before it looks at the file system, so `.env/x/..` opens the file.
        let plain = without_parents(Path::new(reading));
        leads_to_credential(&plain, files) || (reading.contains("..") && leads_to_credential(Path::new(reading), files))
    })
}

/// Whether it is a file's content or the like, which stays too long for a path however a server shortens it.
fn is_too_long(value: &str) -> bool {
    let mut kept = value.bytes().filter(|byte| !matches!(byte, b'/' | b'.'));
    kept.nth(MAX_PATH_BYTES).is_some() && !value.contains("/..")
}

fn leads_to_credential(path: &Path, files: Option<&FileSystem>) -> bool {
    let local = files.filter(|files| files.local.is_some());
    let resolved = local.and_then(|files| files.resolve(path.to_str()?).ok());
    is_at(path, resolved.as_ref().map(|resolved| &*resolved.path))
}

/// For a path with one reading. `real` is where it leads, if this machine can tell.
pub fn is_at(spelled: &Path, real: Option<&Path>) -> bool {
    let Some(real) = real else { return is_credential(spelled) };
    match likeness(spelled).max(likeness(real)) {
        Likeness::None => false,
        Likeness::Partial => real.is_file(),
        // A server may see other files than we do, as one in a container does.
        Likeness::Clear => !real.is_dir() || is_key_folder(real),
    }
}

/// For any other value. A search for `process.env` or `secrets` names no file, unless the server has one of that name.
pub fn may_be_named(value: &str, files: Option<&FileSystem>) -> bool {
    if value.contains("://") && !value.starts_with("file:") {
        return false;
    }
    let has_path_start = value.starts_with(['/', '.', '~']) || value.starts_with("file:") || value.contains(":.");
    if has_path_start || value.contains("/..") {
        return is_named(value, files);
    }
    let exists = |files: &FileSystem| files.local.is_none() || files.resolve(value).is_ok_and(|it| it.path.is_file());
    let is_like_path = !is_too_long(value) && value.contains(['.', '/', '_']);
    is_like_path && is_credential(Path::new(value)) && files.is_some_and(exists)
}

pub fn is_credential(path: &Path) -> bool {
    likeness(path) > Likeness::None
}

fn is_key_folder(path: &Path) -> bool {
    path.iter().any(|part| FOLDERS.iter().any(|it| part.eq_ignore_ascii_case(it)))
}

/// The record and the backups of `mcplane init` hold the entries that it has moved, with their secrets.
fn is_kept_by_init(path: &Path) -> bool {
    path.ends_with("init/record.json") || path.ancestors().any(|folder| folder.ends_with("init/backups"))
}

fn likeness(path: &Path) -> Likeness {
    let Some(name) = path.file_name().filter(|name| name.len() <= MAX_NAME_BYTES) else { return Likeness::None };
    let name = name.to_string_lossy().to_lowercase();
    if name.split('.').skip(1).any(|part| HARMLESS_PARTS.contains(&part)) {
        return Likeness::None;
    }
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_data = DATA_EXTENSIONS.contains(&extension);
    let is_clear = name.starts_with(".env")
        || NAMES.contains(&&*name)
        || EXTENSIONS.contains(&extension)
        || KEY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || (is_data
            && (WORDS.contains(&stem.trim_start_matches('.').trim_end_matches('s'))
                || stem.starts_with("client_secret")))
        || path.parent().is_some_and(is_key_folder)
        || is_kept_by_init(path);
    if is_clear {
        Likeness::Clear
    } else if is_data && WORDS.iter().any(|word| name.contains(word)) {
        Likeness::Partial
    } else {
        Likeness::None
    }
}
