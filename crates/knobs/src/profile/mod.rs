//! A profile, flattened: every key with its value and the place where it was set.

mod catalog;
mod choice;
mod error;
mod layer;
mod matcher;
mod print;
mod value;

use engine::Value;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use catalog::{Catalog, Ladder};
pub use choice::Choice;
pub use error::ProfileError;
pub use matcher::Matcher;
pub use print::toml_value;

use crate::{KNOBS, Key};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub value: Value,
    /// `file:line:column`; several, joined by `, `, for a list that accumulates.
    pub origin: String,
}

/// The active profile is stored in this form, so its fields are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub name: String,
    pub description: Option<String>,
    pub workload: Option<String>,
    #[serde(rename = "match")]
    pub matcher: Matcher,
    settings: IndexMap<String, Entry>,
    /// For `tune`: other values worth trying, by key.
    #[serde(rename = "tune", skip_serializing_if = "IndexMap::is_empty")]
    alternatives: IndexMap<String, Vec<Value>>,
}

impl Profile {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Parses text that has no file, whose includes can only be shipped profiles.
    pub fn parse(name: &str, text: &str) -> Result<Self, ProfileError> {
        Catalog::shipped().parse(name, text)?.flatten()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.settings.iter().map(|(key, entry)| (key.as_str(), entry))
    }

    pub fn alternatives(&self) -> impl Iterator<Item = (&str, &[Value])> {
        self.alternatives.iter().map(|(key, values)| (key.as_str(), values.as_slice()))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.settings.get(key).map(|entry| &entry.value)
    }

    /// Where a key, in any of its spellings, was set.
    pub fn origin(&self, key: &str) -> Option<&str> {
        let (declared, name) = Key::find(key)?;
        Some(&self.settings.get(&declared.spell(key, &[name]).ok()?)?.origin)
    }

    /// The keys below a table such as `nic.main.rings`, each as (whole key, the rest, value).
    pub fn under<'a>(&'a self, table: &str) -> Vec<(&'a str, &'a str, &'a Value)> {
        let below = |(key, entry): (&'a str, &'a Entry)| {
            Some((key, key.strip_prefix(table)?.strip_prefix('.')?, &entry.value))
        };
        self.entries().filter_map(below).collect()
    }

    /// The labels of a table such as `nic`, in the order they first appear.
    pub fn labels(&self, table: &str) -> Vec<&str> {
        let labels =
            self.under(table).into_iter().filter_map(|(_, rest, _)| Some(rest.split_once('.')?.0));
        labels.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// Sets one key, checked as a line of a file would be. [`Profile::check`] sees to the rest.
    pub fn set(&mut self, key: &str, value: Value, origin: &str) -> Result<(), String> {
        let (declared, name) = Key::find(key).ok_or_else(|| format!("unknown key `{key}`"))?;
        let key = declared.spell(key, &[name])?;
        let value = value::conform(&declared.shape, value)
            .map_err(|misfit| format!("{key}: {}", misfit.message))?;
        (declared.check)(declared_name(&key), &value)?;
        self.settings.insert(key, Entry { value, origin: origin.to_owned() });
        Ok(())
    }

    /// Keeps the keys that `keep` accepts.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.settings.retain(|key, _| keep(key));
    }

    /// Runs the checks that involve several keys.
    pub fn check(&self) -> Result<(), ProfileError> {
        let Some((key, message)) = self.complaint() else { return Ok(()) };
        let place = self.settings.get(&key).map_or(&self.name, |entry| &entry.origin);
        Err(ProfileError::new(place, format!("{key}: {message}")))
    }

    /// The first key that fails those checks, and why.
    pub fn complaint(&self) -> Option<(String, String)> {
        KNOBS.iter().find_map(|definition| (definition.check)(self).err())
    }

    /// Tells profiles that set different things apart, whatever their names, order and comments.
    pub fn fingerprint(&self) -> String {
        let mut lines: Vec<_> =
            self.entries().map(|(key, entry)| format!("{key}={}\n", entry.value)).collect();
        lines.sort_unstable();
        format!("{:08x}", crc32fast::hash(lines.concat().as_bytes()))
    }
}

/// The part of a valid key that `<name>` stands for.
fn declared_name(key: &str) -> &str {
    Key::find(key).map_or("", |(_, name)| name)
}
