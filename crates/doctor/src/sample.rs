//! The host's counters at one moment.

use std::collections::BTreeMap;

use linux::net::{Counters, Link};
use linux::{Host, Ticks};

/// The kernel's own counters of a NIC, which every driver fills in.
const STATISTICS: [&str; 4] =
    ["rx_packets", "rx_missed_errors", "rx_fifo_errors", "rx_over_errors"];

pub(crate) struct Sample {
    pub cpus: BTreeMap<u32, Ticks>,
    /// Those of /proc/net/netstat as `nstat` names them, and the backlog's drops.
    pub stack: Counters,
    /// By NIC: its driver's and the kernel's.
    pub nics: BTreeMap<String, Counters>,
}

pub(crate) const BACKLOG_DROPS: &str = "softnet_stat drops";

impl Sample {
    pub fn take(host: &Host, nics: &[Link]) -> Self {
        let read = |path| host.files.read(path).unwrap_or_default();
        let mut stack = netstat(&read("/proc/net/netstat"));
        let dropped = |line: &str| u64::from_str_radix(line.split(' ').nth(1)?, 16).ok();
        let drops = read("/proc/net/softnet_stat").lines().filter_map(dropped).reduce(|a, b| a + b);
        stack.extend(drops.map(|drops| (BACKLOG_DROPS.to_owned(), drops)));
        let counters = |nic: &Link| {
            let mut counters = host.net.counters(nic).unwrap_or_default();
            for name in STATISTICS {
                let text = host.files.line(&nic.sysfs(&format!("statistics/{name}")));
                let count = text.ok().and_then(|text| text.parse().ok());
                counters.extend(count.map(|count| (name.to_owned(), count)));
            }
            (nic.name.clone(), counters)
        };
        Self { cpus: host.cpu_ticks(), stack, nics: nics.iter().map(counters).collect() }
    }
}

/// The file has a line of names, then one of numbers, for each group.
fn netstat(text: &str) -> Counters {
    let mut counters = Counters::new();
    let mut lines = text.lines().filter_map(|line| line.split_once(": "));
    while let (Some((group, names)), Some((_, numbers))) = (lines.next(), lines.next()) {
        let pairs = names.split(' ').zip(numbers.split(' '));
        counters.extend(
            pairs.filter_map(|(name, number)| {
                Some((format!("{group}{name}"), number.parse().ok()?))
            }),
        );
    }
    counters
}
