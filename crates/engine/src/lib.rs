//! The converge loop and its journal. Nothing here knows a Linux setting.
//!
//! The wanted state is a profile laid over the journalled originals. [`Job`] moves a host
//! towards it; diff, apply, abort, rollback, boot and repair differ only in their arguments.

mod backoff;
pub mod fault;
mod job;
mod journal;
mod knob;
mod ledger;
mod pass;
mod setting;
mod store;
mod version;

pub use job::{Drift, Failure, Job, Policy};
pub use journal::{Journal, State};
pub use knob::{
    Casualty, Cause, Change, Heir, Held, Host, Knob, Lifetime, Obstacle, Slot, Value, Wish,
};
pub use ledger::Books;
pub use setting::{Setting, SettingState};
pub use store::{JournalError, Store};
pub use version::newer_version;
