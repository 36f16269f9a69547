//! Files that are named like credentials. A call that names one makes its conversation sensitive.

use std::path::Path;

use percent_encoding::percent_decode_str;

use crate::files::FileSystem;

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

/// For a value that is known to be a path. It counts as it is spelled, and where its links lead.
pub fn is_named(value: &str, files: Option<&FileSystem>) -> bool {
    if value.len() > MAX_PATH_BYTES {
        return false;
    }
    let decoded = percent_decode_str(value).decode_utf8_lossy();
    // Servers drop quotes and spaces around a path, and git takes `HEAD:.env`.
    let path = decoded.trim_matches(|it: char| it.is_whitespace() || matches!(it, '"' | '\''));
    let path = path.rsplit(':').next().unwrap_or_default();
    let path = if value.starts_with("file:") { path.split(['?', '#']).next().unwrap_or_default() } else { path };
    is_credential(Path::new(&path.replace('\\', "/")))
        || files.and_then(|files| files.resolve(path).ok()).is_some_and(|resolved| is_credential(&resolved.path))
}

/// For any other value. A search for `process.env` or `secrets` names no file, unless the server has one of that name.
pub fn may_be_named(value: &str, files: Option<&FileSystem>) -> bool {
    if value.len() > MAX_PATH_BYTES || value.contains("://") && !value.starts_with("file:") {
        return false;
    }
    if value.starts_with(['/', '.', '~']) || value.starts_with("file:") || value.contains(":.") {
        return is_named(value, files);
    }
    let exists = |files: &FileSystem| files.local.is_none() || files.resolve(value).is_ok_and(|it| it.path.is_file());
    value.contains(['.', '/', '_']) && is_credential(Path::new(value)) && files.is_some_and(exists)
}

fn is_credential(path: &Path) -> bool {
    let Some(name) = path.file_name() else { return false };
    let name = name.to_string_lossy().to_lowercase();
    if name.split('.').skip(1).any(|part| HARMLESS_PARTS.contains(&part)) {
        return false;
    }
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_in_folder =
        || path.parent().into_iter().flatten().any(|part| FOLDERS.iter().any(|it| part.eq_ignore_ascii_case(it)));
    name.starts_with(".env")
        || NAMES.contains(&&*name)
        || EXTENSIONS.contains(&extension)
        || KEY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || (DATA_EXTENSIONS.contains(&extension) && WORDS.iter().any(|word| name.contains(word)))
        || is_in_folder()
}
