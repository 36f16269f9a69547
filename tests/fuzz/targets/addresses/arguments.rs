//! Links and paths in a call's arguments.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use mcplane_crds::destination::Destination;
use mcplane_destinations::{Analysis, FileSystem, ProtectedPaths, Request, analyse};
use mcplane_fuzz::browser_host;
use mcplane_profiles::{ArgumentKind, DestinationSource, Label};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The project is this deep in its tree, so that no path with as many `..` leaves the tree.
const MAX_PARENTS: usize = 3;

static TREE: LazyLock<(TempDir, PathBuf)> = LazyLock::new(|| {
    let tree = TempDir::new().unwrap();
    let project = tree.path().canonicalize().unwrap().join("1/2/3/project");
    fs::create_dir_all(project.join("a/b")).unwrap();
    fs::create_dir_all(project.join(".git/hooks")).unwrap();
    fs::write(project.join("a/b/file"), "").unwrap();
    for (link, target) in [("down", "a/b"), ("hooks", ".git/hooks"), ("loop", "loop"), ("nowhere", "a/new")] {
        symlink(target, project.join(link)).unwrap();
    }
    (tree, project)
});

fn analysed(arguments: &Value, label: &Label, files: Option<FileSystem>) -> Analysis {
    let arguments = &arguments.to_string();
    analyse(&Request { arguments, label: Some(label), has_network: files.is_none(), files, current_page: None })
}

/// A call is held, or it names the host that a browser would connect to.
pub fn link(text: &str) {
    let label = Label { read_only: true, ..Label::default() };
    let expected = browser_host(text);
    let mut calls = vec![json!({"url": text}), json!({"text": text})];
    if !text.contains(|it: char| it.is_whitespace() || it.is_control()) {
        calls.push(json!({"text": [format!("See {text} for more")]}));
    }
    for arguments in calls {
        let destinations = analysed(&arguments, &label, None).destinations;
        let Some(expected) = &expected else { continue };
        let is_named = destinations.values().any(|value| value == expected);
        assert!(is_named || destinations.has_unreadable(), "{expected} is not in {destinations:?} of {arguments}");
    }
    if let (Some(host), Some(expected)) = (Destination::host(text), expected) {
        assert!(host.value == expected, "{host:?} for {expected}");
    }
}

/// A call is held, or it names the file that the kernel would open.
pub fn path(text: &str) {
    if text.is_empty() || text.contains("file:") || text.trim_start().starts_with(['/', '~', '[', '{']) {
        return;
    }
    if text.matches("..").count() > MAX_PARENTS {
        return;
    }
    let project = &TREE.1;
    let source = DestinationSource::Argument { path: "path".into(), kind: Some(ArgumentKind::Folder) };
    let label = Label { destinations: vec![source], ..Label::default() };
    let protected = ProtectedPaths::default();
    let files = FileSystem { base: Some(project.clone()), local: Some(&protected) };
    let destinations = analysed(&json!({"path": text}), &label, Some(files)).destinations;
    if destinations.has_unreadable() {
        return;
    }
    let [found] = &destinations.found[..] else { panic!("one path gives {destinations:?}") };
    let file = found.file.as_ref().unwrap();
    assert!(file.path.starts_with(&found.destination.value), "{found:?}");
    assert!(file.is_protected || !file.path.starts_with(project.join(".git")), "{found:?}");
    assert!(!file.path.ancestors().any(Path::is_symlink), "{found:?}");
    if let Ok(real) = project.join(text).canonicalize() {
        assert_eq!(file.path, real);
    }
}
