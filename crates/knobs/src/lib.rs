//! Profiles, and the knobs that they set.
//!
//! A knob is one module with one [`Definition`], and one line in [`KNOBS`]. Validation, `explain`,
//! the reference page, the schema, snapshots and `capture` all come from that list.

mod audit;
mod cmdline;
mod definition;
mod dhcp;
mod file;
mod manual;
mod modules;
mod nic;
mod placement;
mod process;
mod profile;
mod schema;
mod services;
mod source_route;
mod sysctl;
mod sysfs;
mod values;
mod wait;

pub use cmdline::{OneTimeBoot, words as kernel_words};
pub use definition::{Definition, Key, Shape, Stage, label};
pub use manual::Topic;
pub use nic::concerns;
pub use process::ProcessWatcher;
pub use profile::{Catalog, Choice, Entry, Ladder, Matcher, Profile, ProfileError, toml_value};
pub use schema::schema;
pub use sysctl::conf as sysctl_conf;

/// Every knob, in the order in which they are written and rolled back.
pub static KNOBS: &[&Definition] = &[
    &cmdline::KNOB,
    &modules::KNOB,
    &services::KNOB,
    &audit::KNOB,
    &sysfs::KNOB,
    &sysctl::KNOB,
    &nic::SELECTOR,
    &nic::MTU,
    &nic::CHANNELS,
    &nic::RINGS,
    &nic::FEATURES,
    &nic::RSS,
    &nic::COALESCE,
    &nic::PAUSE,
    &nic::ATTRIBUTES,
    &nic::QDISC,
    &placement::ban::KNOB,
    &placement::irq::KNOB,
    &placement::xps::KNOB,
    &placement::rps::KNOB,
    &placement::rfs::KNOB,
    &placement::bql::KNOB,
    &source_route::KNOB,
    &dhcp::KNOB,
    &process::KNOB,
];
