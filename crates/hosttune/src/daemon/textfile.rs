//! The metrics as a file, for node_exporter's textfile collector.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(super) struct Textfile {
    written: Option<(PathBuf, String)>,
}

impl Textfile {
    /// The folder is often the exporter's own, so what stands at `path` is never opened or
    /// followed: a rename replaces a link, and not the file that it leads to.
    pub fn update(&mut self, path: &Path, text: String) -> io::Result<()> {
        let wanted = (path.to_owned(), text);
        let is_there = || path.symlink_metadata().is_ok_and(|found| found.is_file());
        if self.written.as_ref() == Some(&wanted) && is_there() {
            return Ok(());
        }
        let folder = path.parent().unwrap_or(path);
        linux::files::make_folder(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(wanted.1.as_bytes())?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(path)?;
        self.written = Some(wanted);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_link_in_its_place_is_replaced_and_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["hosttune.prom", "other"].map(|name| folder.path().join(name));
        fs::write(&other, "not ours").unwrap();
        std::os::unix::fs::symlink(&other, &path).unwrap();
        Textfile::default().update(&path, "metrics".to_owned()).unwrap();
        assert_eq!(
            [path, other].map(|file| fs::read_to_string(file).unwrap()),
            ["metrics", "not ours"]
        );
    }
}
