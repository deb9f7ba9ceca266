//! A host's files: kernel attributes, and ordinary files that must survive a power cut.

mod forward;
mod image;
mod memory;
pub(crate) mod network;
mod real;
mod recorder;
mod xfs;

use std::io;
use std::time::SystemTime;

pub use image::ImageFiles;
pub use memory::{MemoryFiles, Tree};
pub use network::scratch_network;
pub use real::{RealFiles, make_folder, replace_file};
pub(crate) use recorder::Recorder;

/// As in the kernel.
const MOST_LINKS: usize = 40;

/// Paths are absolute, as the host itself would spell them.
pub trait Files {
    fn bytes(&self, path: &str) -> io::Result<Vec<u8>>;

    /// A folder's names, sorted.
    fn list(&self, path: &str) -> io::Result<Vec<String>>;

    /// Where a symbolic link points.
    fn link(&self, path: &str) -> io::Result<String>;

    fn exists(&self, path: &str) -> bool;

    /// Permission bits.
    fn mode(&self, path: &str) -> io::Result<u32>;

    /// Writes an existing kernel attribute, in one call.
    fn set(&self, path: &str, text: &str) -> io::Result<()>;

    /// Creates or replaces an ordinary file: written beside it, checked, synced and renamed.
    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()>;

    /// Removes a file or link, durably. One that is absent is no error.
    fn remove(&self, path: &str) -> io::Result<()>;

    fn symlink(&self, path: &str, target: &str) -> io::Result<()>;

    /// When a file was last written, where that is known.
    fn modified(&self, _path: &str) -> io::Result<SystemTime> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn set_modified(&self, _path: &str, _: SystemTime) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A file as text, in which bytes that are not UTF-8 become U+FFFD.
    fn read(&self, path: &str) -> io::Result<String> {
        let bytes = self.bytes(path)?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned()))
    }

    /// A one-line file, trimmed.
    fn line(&self, path: &str) -> io::Result<String> {
        Ok(self.read(path)?.trim().to_owned())
    }
}

/// Where an absolute path leads once its links are followed, as the kernel would follow them. The
/// result need not exist, and is empty for the root. A circle of links is `ELOOP`.
pub fn resolve(files: &dyn Files, path: &str) -> io::Result<String> {
    resolve_checking(files, path, |_| Ok(()))
}

/// As [`resolve`], but `check` sees each path on the way before it is looked at, and may refuse it.
fn resolve_checking(
    files: &dyn Files,
    path: &str,
    check: fn(&str) -> io::Result<()>,
) -> io::Result<String> {
    let names = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
    let (mut done, mut left, mut links) = (String::new(), names(path), 0);
    while let Some(name) = left.pop() {
        if name == ".." {
            done.truncate(done.rfind('/').unwrap_or(0));
        } else if !["", "."].contains(&&*name) {
            let next = format!("{done}/{name}");
            check(&next)?;
            let Ok(target) = files.link(&next) else {
                done = next;
                continue;
            };
            links += 1;
            if links > MOST_LINKS {
                return Err(io::Error::from_raw_os_error(libc::ELOOP));
            } else if target.starts_with('/') {
                done.clear();
            }
            left.extend(names(&target));
        }
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_as_the_kernel_would() {
        let files = MemoryFiles::default();
        for (path, target) in [("/bin", "usr/bin"), ("/usr/bin/sh", "/opt/dash"), ("/loop", "loop")]
        {
            files.symlink(path, target).unwrap();
        }
        for (path, real) in [("/bin/./sh", "/opt/dash"), ("/bin/../lib//", "/usr/lib"), ("/..", "")]
        {
            assert_eq!(resolve(&files, path).unwrap(), real);
        }
        assert_eq!(resolve(&files, "/loop").unwrap_err().raw_os_error(), Some(libc::ELOOP));
    }
}
