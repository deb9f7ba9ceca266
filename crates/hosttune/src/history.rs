//! Who changed what, and when: one file for each of the last hundred changes. A stored format.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use engine::{Setting, Value};
use linux::files::{Files, RealFiles};
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};

use crate::record::Active;
use crate::{Error, JSON_VERSION};

const VERSION: u32 = 1;
const EVENTS_KEPT: u64 = 100;
const CHANGES_KEPT: usize = 200;

pub(crate) fn timestamp(unix: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix)).to_string()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Apply,
    Rollback,
    Confirm,
    /// An apply was not confirmed in time.
    Revert,
    /// The daemon took the profile of hosttune.toml.
    Configure,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub key: String,
    pub target: String,
    pub from: Value,
    pub to: Value,
}

impl Change {
    fn of(setting: &Setting) -> Self {
        Self {
            key: setting.key.clone(),
            target: setting.target.clone(),
            from: setting.previous.clone().unwrap_or_default(),
            to: setting.current.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub time: String,
    #[serde(flatten)]
    pub change: Change,
}

impl Repair {
    pub(crate) fn of(setting: &Setting, unix: u64) -> Self {
        Self { time: timestamp(unix), change: Change::of(setting) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub number: u64,
    pub time: String,
    pub user: String,
    pub action: Action,
    /// What was active afterwards.
    pub profile: Option<String>,
    pub changed: usize,
    /// The first 200 of them.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize)]
pub struct History {
    pub version: u32,
    pub entries: Vec<Event>,
    /// The daemon's latest.
    pub repairs: Vec<Repair>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    event: Event,
    active: Option<Active>,
}

pub(crate) struct Log {
    state: PathBuf,
}

impl Log {
    pub fn in_folder(state: &Path) -> Self {
        Self { state: state.to_owned() }
    }

    fn files(&self) -> RealFiles {
        RealFiles::under(&self.state)
    }

    /// An entry counts once the journal has its number; until then the next one replaces it.
    pub fn write(
        &self,
        number: u64,
        unix: u64,
        action: Action,
        active: Option<&Active>,
        settings: &[Setting],
    ) -> Result<(), Error> {
        let changed = settings.iter().filter(|setting| setting.changed());
        let event = Event {
            number,
            time: timestamp(unix),
            user: if matches!(action, Action::Revert | Action::Configure) {
                "hosttune".to_owned()
            } else {
                operator()
            },
            action,
            profile: active.map(|active| active.choice.label()),
            changed: changed.clone().count(),
            changes: changed.take(CHANGES_KEPT).map(Change::of).collect(),
        };
        let stored = Stored { version: VERSION, event, active: active.cloned() };
        let bytes = serde_json::to_vec(&stored).expect("an entry is plain data");
        if let Some(expired) = number.checked_sub(EVENTS_KEPT) {
            drop(self.files().remove(&file(expired)));
        }
        let failed = |error| {
            Error::Other(format!("can't write {}{}: {error}", self.state.display(), file(number)))
        };
        self.files().replace(&file(number), &bytes).map_err(failed)
    }

    fn read(&self, number: u64) -> io::Result<Stored> {
        let stored: Stored = serde_json::from_slice(&self.files().bytes(&file(number))?)?;
        if stored.version > VERSION {
            Err(io::Error::other("it is from a newer hosttune"))
        } else {
            Ok(stored)
        }
    }

    pub fn action(&self, number: u64) -> Option<Action> {
        Some(self.read(number).ok()?.event.action)
    }

    /// What was active after an entry.
    pub fn active_after(&self, number: u64, last: u64) -> Result<Option<Active>, Error> {
        let found =
            if number <= last { self.read(number) } else { Err(io::ErrorKind::NotFound.into()) };
        found.map(|stored| stored.active).map_err(|error| {
            Error::Other(match error.kind() {
                io::ErrorKind::NotFound => {
                    format!("the history has no entry {number}; `tunectl history` lists them")
                }
                _ => format!("can't read entry {number} of the history: {error}"),
            })
        })
    }

    pub fn history(&self, last: u64, repairs: Vec<Repair>) -> History {
        let numbers = last.saturating_sub(EVENTS_KEPT) + 1..=last;
        let entries = numbers.filter_map(|number| Some(self.read(number).ok()?.event)).collect();
        History { version: JSON_VERSION, entries, repairs }
    }
}

fn file(number: u64) -> String {
    format!("/history/{number}.json")
}

fn operator() -> String {
    let name = std::env::var("SUDO_USER")
        .or_else(|_| std::env::var("LOGNAME"))
        .ok()
        .filter(|name| !name.is_empty());
    let uid = Uid::current();
    name.map_or_else(
        || if uid.is_root() { "root".to_owned() } else { format!("uid {uid}") },
        |name| linux::printable(&name),
    )
}
