//! Makes a data directory private again after a copy or a restore has opened it to other users.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const GROUP_AND_OTHERS: u32 = 0o077;
const OTHERS_READ_OR_WRITE: u32 = 0o006;

/// A directory that also holds foreign files, such as a home directory, keeps its own mode.
pub fn tighten(directory: &Path, is_ours: impl Fn(&str) -> bool) {
    let (ours, foreign): (Vec<_>, Vec<_>) =
        entries(directory).partition(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(&is_ours));
    ours.iter().for_each(|path| tighten_all(path));
    if foreign.is_empty() {
        make_private(directory);
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn tighten_all(path: &Path) {
    make_private(path);
    if !path.is_symlink() {
        entries(path).for_each(|inner| tighten_all(&inner));
    }
}

/// Leaves a link's target, another user's file and a read-only mount as they are, and never fails. Access by the group
/// gets no warning, since that is how Kubernetes gives a volume to a pod.
fn make_private(path: &Path) {
    let Some(found) = path.metadata().ok().filter(|found| found.mode() & GROUP_AND_OTHERS != 0) else { return };
    let is_ours = !path.is_symlink() && found.uid() == rustix::process::geteuid().as_raw();
    let is_changed =
        is_ours && fs::set_permissions(path, Permissions::from_mode(found.mode() & !GROUP_AND_OTHERS)).is_ok();
    if found.is_file() && found.mode() & OTHERS_READ_OR_WRITE != 0 {
        if is_changed {
            tracing::warn!("{} was open to other users, and is now private", path.display());
        } else {
            tracing::warn!("{} is open to other users, and is not mcplane's to change", path.display());
        }
    }
}
