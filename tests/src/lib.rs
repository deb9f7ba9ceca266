//! Whole-product tests and the lab.

pub mod daemon;
pub mod ena;
pub mod examples;
mod fixture;
mod generated;
pub mod lab;
pub mod machine;
pub mod memory;
mod raw_state;
pub mod sandbox;

pub use fixture::{Fixture, choice, setting};
pub use generated::assert_generated;

/// A path in the checkout.
pub fn checkout(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}
