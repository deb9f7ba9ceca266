//! Which settings a workload's traffic meets.

use std::collections::HashSet;

use hosttune::Setting;

use super::process_table;

const OFF_LOOPBACK: &str = "loopback traffic never touches it; measure it with --client";
const NOT_THE_SERVER: &str = "it doesn't match the server that the trials start; \
    for another process, keep the server running and give its --url";

/// They act on packets of a real device alone.
const DEVICE_KEYS: [&str; 5] = [
    "sysctl.net.core.busy_poll",
    "sysctl.net.core.busy_read",
    "sysctl.net.core.default_qdisc",
    "services.irqbalance",
    "placement.",
];

#[derive(Clone, Default)]
pub(crate) struct Route {
    pub loopback: bool,
    /// If each trial starts a server, the `[process]` tables that match it.
    pub served: Option<HashSet<String>>,
}

impl Route {
    /// Why the traffic never meets a key that has these rows, if it doesn't.
    pub(super) fn misses(&self, key: &str, rows: &[&Setting]) -> Option<&'static str> {
        match (process_table(key), &self.served) {
            (Some(table), Some(served)) => (!served.contains(table)).then_some(NOT_THE_SERVER),
            _ => (self.loopback && needs_device(key, rows)).then_some(OFF_LOOPBACK),
        }
    }

    /// Whether the key's process will be there in a trial, though it may not be now.
    pub(super) fn serves(&self, key: &str) -> bool {
        process_table(key).zip(self.served.as_ref()).is_some_and(|(table, all)| all.contains(table))
    }
}

pub(super) fn needs_device(key: &str, rows: &[&Setting]) -> bool {
    let names_other_device = ["ipv4.conf.", "ipv6.conf.", "ipv4.neigh.", "ipv6.neigh."]
        .iter()
        .find_map(|table| key.strip_prefix("sysctl.net.")?.strip_prefix(table)?.split('.').next())
        .is_some_and(|device| !["all", "default", "lo"].contains(&device));
    let is_loopback = |row: &&Setting| row.target.split(' ').next() == Some("lo");
    key.starts_with("nic.") && !rows.iter().any(is_loopback)
        || names_other_device
        || DEVICE_KEYS.iter().any(|prefix| key.starts_with(prefix))
}
