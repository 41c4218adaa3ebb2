//! The bundles that are built into the program, for `kuberule init`.

use std::{collections::BTreeMap, fs, path::Path};

use include_dir::{Dir, DirEntry};

use super::keep_mentioned;
use crate::diagnostic::Diagnostic;

/// The repository's `rules` and `templates` directories.
pub struct Shipped {
    pub rules: Dir<'static>,
    pub templates: Dir<'static>,
}

impl Shipped {
    /// For a program that embeds the command line and ships no bundles.
    pub const NONE: Self = Self { rules: Dir::new("", &[]), templates: Dir::new("", &[]) };

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.dirs().filter_map(|bundle| bundle.path().to_str())
    }

    /// Writes a bundle, with its scenarios and the shared templates that it uses. Returns the paths within `target`.
    pub fn write(&self, name: &str, target: &Path) -> Result<Vec<String>, Diagnostic> {
        let Some(bundle) = self.rules.dirs().find(|bundle| bundle.path() == Path::new(name)) else {
            let known = self.names().collect::<Vec<_>>().join(", ");
            return Err(
                Diagnostic::general(format!("no bundle `{name}` is shipped")).help(format!("choose from {known}"))
            );
        };
        let mut files = BTreeMap::new();
        collect(bundle, "", &mut files);
        let mut shared = BTreeMap::new();
        collect(&self.templates, "templates/", &mut shared);
        shared.retain(|path, _| !files.contains_key(path));
        keep_mentioned(&mut files, shared, "/");

        if let Some(taken) = files.keys().map(|path| target.join(path)).find(|path| path.symlink_metadata().is_ok()) {
            return Err(
                Diagnostic::general(format!("{} exists already", taken.display())).help("choose a new directory")
            );
        }
        for (path, text) in &files {
            let path = target.join(path);
            let written = fs::create_dir_all(path.parent().unwrap_or(target)).and_then(|()| fs::write(&path, text));
            written.map_err(|error| Diagnostic::general(format!("cannot write {}: {error}", path.display())))?;
        }
        Ok(files.into_keys().collect())
    }
}

fn collect(directory: &Dir, prefix: &str, files: &mut BTreeMap<String, String>) {
    for entry in directory.entries() {
        let path = format!("{prefix}{}", entry.path().file_name().unwrap_or_default().display());
        match entry {
            DirEntry::Dir(directory) => collect(directory, &format!("{path}/"), files),
            DirEntry::File(file) => files.extend(file.contents_utf8().map(|text| (path, text.to_owned()))),
        }
    }
}
