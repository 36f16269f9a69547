//! The files that run or steer something. An allowed folder does not cover them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::files::real_path;

/// Clients' configuration and instruction files, and folders that macOS runs at login.
const NAMES: [&str; 20] = [
    "agent.md",
    "agents.md",
    "agents.override.md",
    "claude.md",
    "claude.local.md",
    "gemini.md",
    "qwen.md",
    "warp.md",
    "skill.md",
    "copilot-instructions.md",
    "opencode.json",
    "opencode.jsonc",
    "crush.json",
    "mcp.json",
    "mcp_config.json",
    "mcp_settings.json",
    "cline_mcp_settings.json",
    "claude_desktop_config.json",
    "launchagents",
    "launchdaemons",
];
const ENDINGS: [&str; 6] = [".instructions.md", ".prompt.md", ".chatmode.md", ".agent.md", ".mdc", ".code-workspace"];
const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Case is ignored, as it is by the usual file system of macOS.
pub(crate) fn is_protected_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    if name.starts_with('.') {
        return true;
    }
    let name = if name.is_ascii() { name.to_ascii_lowercase() } else { name.to_uppercase().to_lowercase() };
    NAMES.contains(&&*name) || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Git takes any folder with a `HEAD` for a repository, and runs the commands in its `config`.
pub(crate) fn is_git_head(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name == "HEAD" || (cfg!(target_os = "macos") && name.eq_ignore_ascii_case("head")))
}

/// What is protected on this machine by where it is, and not by its name. Each path has its links resolved.
#[derive(Default)]
pub struct ProtectedPaths {
    home: Option<PathBuf>,
    /// These, and all that is beneath them.
    trees: Vec<PathBuf>,
    /// The manifests directly in these.
    manifest_folders: Vec<PathBuf>,
    /// Everything directly in these.
    program_folders: Vec<PathBuf>,
}

impl ProtectedPaths {
    /// `manifests` are the files and folders that are watched. mcplane's own program and those on `PATH` are added.
    pub fn of_laptop(data_directory: &Path, manifests: &[PathBuf]) -> Self {
        let (folders, mut trees): (Vec<_>, Vec<_>) = manifests.iter().cloned().partition(|path| path.is_dir());
        // A manifest in a watched folder may be a link to a file elsewhere.
        let entries = folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
        trees.extend(entries.map(|entry| entry.path()).filter(|path| is_manifest(path)));
        trees.push(data_directory.into());
        trees.extend(std::env::current_exe());
        let programs = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        let real = |paths: &[PathBuf]| paths.iter().map(|path| real_path(path)).collect();
        Self {
            home: std::env::home_dir().map(|home| real_path(&home)),
            trees: real(&trees),
            manifest_folders: real(&folders),
            program_folders: real(&programs),
        }
    }

    pub(crate) fn contains(&self, path: &Path) -> bool {
        let is_directly_in =
            |folders: &[PathBuf]| path.parent().is_some_and(|parent| folders.iter().any(|it| is_same(it, parent)));
        self.trees.iter().any(|tree| is_within(path, tree))
            || is_directly_in(&self.program_folders)
            || (is_manifest(path) && is_directly_in(&self.manifest_folders))
    }

    /// The real path of a folder that can be an agent's project. Such an agent may write anywhere beneath it.
    pub fn project(&self, path: &Path) -> Option<PathBuf> {
        let path = path.canonicalize().ok().filter(|_| path.is_absolute())?;
        let is_hidden = path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_too_wide = path.parent().is_none() || self.holds_home(&path);
        let is_ours = self.trees.iter().any(|tree| is_within(&path, tree));
        (path.is_dir() && path.to_str().is_some() && !is_hidden && !is_too_wide && !is_ours).then_some(path)
    }

    pub(crate) fn has_any_beneath(&self, path: &Path) -> bool {
        self.trees.iter().chain(&self.manifest_folders).chain(&self.program_folders).any(|it| is_within(it, path))
    }

    /// Whether this is the home folder, or above it.
    pub(crate) fn holds_home(&self, folder: &Path) -> bool {
        self.home.as_ref().is_some_and(|home| is_within(home, folder))
    }
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| MANIFEST_EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it)))
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.as_os_str().eq_ignore_ascii_case(other)
}

/// Case is ignored here too, which can only protect more.
fn is_within(path: &Path, folder: &Path) -> bool {
    path.as_os_str().len() >= folder.as_os_str().len() && path.ancestors().any(|ancestor| is_same(ancestor, folder))
}
