//! Safe access to a Linux host: procfs, sysfs, netlink, the scheduler and D-Bus.
//!
//! Everything goes through a [`Host`], whose parts are traits, so that the same code reads the
//! live machine, a snapshot or a test's stand-in.

pub mod audit;
mod cpus;
pub mod files;
mod host;
mod identity;
pub mod irqbalance;
mod kill;
pub mod modules;
pub mod net;
mod nftables;
mod packet;
mod polled;
pub mod process;
pub mod queues;
mod raw_netlink;
mod resolver;
pub mod routing;
pub mod sandbox;
mod snapshot;
pub mod systemd;
mod text;
mod ticks;
mod tools;
mod topology;

pub use cpus::CpuSet;
pub use host::Host;
pub use identity::Identity;
pub use packet::PacketSocket;
pub use polled::Polled;
pub use resolver::use_built_in_resolver;
pub use snapshot::Snapshot;
pub use text::{decode_text, printable};
pub use ticks::Ticks;
pub use tools::Tools;
pub use topology::{Cpu, Topology};
