//! A host's files: kernel attributes, and ordinary files that must survive a power cut.

mod boot;
mod image;
mod memory;
mod real;
mod recorder;

use std::io;

pub use image::ImageFiles;
pub use memory::{MemoryFiles, Tree};
pub use real::{RealFiles, make_folder};
pub(crate) use recorder::Recorder;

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
