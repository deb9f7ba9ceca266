//! Keeps a Linux host tuned as a profile declares. [`Tuner`] is the whole of it: the command and
//! the daemon both drive one, and share its lock.

mod config;
pub mod daemon;
mod error;
mod guard;
mod history;
mod install;
mod paths;
mod record;
mod report;
mod status;
mod survey;
mod tuner;

pub use config::{Config, OnDrift};
pub use engine::{Setting, SettingState, newer_version};
pub use error::Error;
pub use history::{Action, Event, History, Repair};
pub use install::install;
pub use paths::Paths;
pub use report::{Report, Verdict};
pub use status::{Health, Status};
pub use survey::snapshot;
pub use tuner::{Image, Options, Scope, Trial, Tuner};

/// The version of everything that is printed or served as JSON.
pub const JSON_VERSION: u32 = 1;
