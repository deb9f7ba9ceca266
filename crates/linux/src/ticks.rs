//! How each CPU has spent its time, from /proc/stat.

use std::collections::BTreeMap;

use crate::Host;

/// Clock ticks of one CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ticks {
    pub all: u64,
    /// Waiting for I/O included.
    pub idle: u64,
    pub softirq: u64,
    pub steal: u64,
}

impl Ticks {
    #[must_use]
    pub fn since(&self, before: &Self) -> Self {
        Self {
            all: self.all.saturating_sub(before.all),
            idle: self.idle.saturating_sub(before.idle),
            softirq: self.softirq.saturating_sub(before.softirq),
            steal: self.steal.saturating_sub(before.steal),
        }
    }
}

impl Host {
    /// Since boot, for each online CPU.
    pub fn cpu_ticks(&self) -> BTreeMap<u32, Ticks> {
        self.files.read("/proc/stat").unwrap_or_default().lines().filter_map(parse).collect()
    }
}

fn parse(line: &str) -> Option<(u32, Ticks)> {
    let (cpu, columns) = line.strip_prefix("cpu")?.split_once(' ')?;
    // The columns after these eight are counted in the first two as well.
    let columns: Vec<u64> = columns.split_whitespace().flat_map(str::parse).take(8).collect();
    let [_, _, _, idle, waiting, _, softirq, steal] = columns[..] else { return None };
    let ticks = Ticks { all: columns.iter().sum(), idle: idle + waiting, softirq, steal };
    Some((cpu.parse().ok()?, ticks))
}
