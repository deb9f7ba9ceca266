//! Which words in the boot files are ours. It lives beside them, and so goes into images too.

use engine::Obstacle;
use indexmap::IndexMap;
use linux::Host;
use serde::{Deserialize, Serialize};

use super::edit::Edit;
use super::rule::Rule;

pub(super) const PATH: &str = "/etc/hosttune/cmdline.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub version: u32,
    pub rules: Vec<Rule>,
    /// The scopes of a change that has begun and not finished.
    pub unfinished: Vec<String>,
    /// The template for new kernels did not exist before us.
    pub made_template: bool,
    /// By the name of each part of each command line.
    pub edits: IndexMap<String, Edit>,
}

impl Record {
    pub fn load(host: &Host) -> Result<Self, Obstacle> {
        let Some(bytes) = crate::file::read(host, PATH)? else { return Ok(Self::default()) };
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(record) if record.version <= VERSION => Ok(record),
            Ok(_) => Err(Obstacle::Refused(format!("a newer hosttune wrote {PATH}; upgrade"))),
            Err(error) => Err(Obstacle::Refused(format!(
                "{PATH} is damaged ({error}); take hosttune's words out of the boot files by hand, \
                 then delete it"
            ))),
        }
    }

    /// None when there is nothing to remember.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        let record = Self { version: VERSION, ..self.clone() };
        let text = serde_json::to_string_pretty(&record).expect("plain data") + "\n";
        (!self.rules.is_empty() || !self.unfinished.is_empty()).then(|| text.into_bytes())
    }

    pub fn rule(&self, scope: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.scope == scope)
    }
}
