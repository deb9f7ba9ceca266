//! Telling a file of a later release from a damaged one.

use serde::Deserialize;

/// The `version` of the first JSON value in `bytes`, if it is above `known`.
pub fn newer_version(bytes: &[u8], known: u32) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let found = Versioned::deserialize(&mut serde_json::Deserializer::from_slice(bytes)).ok()?;
    (found.version > known).then_some(found.version)
}
