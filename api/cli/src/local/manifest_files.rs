//! The manifests given with `-f`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use mcplane_crds::{Resource, manifest, origin};

use crate::files::read_text;

/// Each file's name and text.
pub type Texts = Vec<(PathBuf, String)>;

/// Reads the files, and the `.yaml`, `.yml` and `.json` files directly in each directory.
pub fn read(paths: &[PathBuf]) -> Result<Texts> {
    let mut texts = Texts::new();
    for path in paths {
        for file in expand(path).with_context(|| format!("cannot read {}", path.display()))? {
            let text = fs::File::open(&file).map_err(Into::into).and_then(|file| read_text(file, manifest::MAX_BYTES));
            let text = text.with_context(|| format!("cannot read {}", file.display()))?;
            if texts.iter().all(|(other, _)| *other != file) {
                texts.push((file, text));
            }
        }
    }
    Ok(texts)
}

fn expand(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_manifest = |file: &PathBuf| {
        let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let extension = file.extension().and_then(|extension| extension.to_str());
        !is_hidden && matches!(extension, Some("yaml" | "yml" | "json")) && file.is_file()
    };
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(is_manifest);
    files.sort();
    Ok(files)
}

/// Every resource, marked with its file, or an error that names every fault.
pub fn parse(texts: &Texts) -> Result<Vec<Resource>> {
    let mut resources = Vec::new();
    let mut faults = Vec::new();
    let mut seen = BTreeMap::new();
    for (path, text) in texts {
        let file = path.display().to_string();
        let declared = manifest::parse(text).unwrap_or_else(|found| {
            faults.extend(found.iter().map(|fault| fault.in_file(&file)));
            Vec::new()
        });
        for mut resource in declared {
            let kind = resource.kind();
            let name = resource.name();
            if let Some(first) = seen.insert((kind, name.to_owned()), path) {
                faults.push(format!("{file}: {kind}/{name} is also declared in {}", first.display()));
            }
            let metadata = resource.metadata_mut();
            metadata.annotations.get_or_insert_default().insert(origin::FILE_ANNOTATION.into(), file.clone());
            if let Some(labels) = &mut metadata.labels {
                labels.remove(origin::LABEL);
            }
            resources.push(resource);
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(resources)
}
