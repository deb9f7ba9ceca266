//! The whole product, without a guest: on stand-in hosts, and on this kernel inside a sandbox.

mod bench;
mod command;
mod contract;
mod daemon;
mod demo;
mod doctor;
mod formats;
mod images;
mod import;
mod nic;
mod nic_selection;
mod placement;
mod process;
mod profiles;
mod qdisc;
mod reference;
mod sequences;
mod services;
mod shipped;
mod survival;
mod sysctl;
mod sysfs;
mod veth;
