//! The loaded kernel modules.

use std::rc::Rc;

use crate::Host;

/// A line of /proc/modules.
#[derive(Debug)]
pub struct Loaded {
    pub name: String,
    /// References, one of them for each holder.
    pub references: usize,
    /// The modules that depend on it.
    pub holders: Vec<String>,
}

impl Loaded {
    /// Whether anything but another module uses it, as a firewall rule does.
    pub fn has_users(&self) -> bool {
        self.references > self.holders.len()
    }
}

/// The newest first.
pub fn loaded(host: &Host) -> Rc<Vec<Loaded>> {
    let parse = |line: &str| {
        let mut fields = line.split(' ');
        let name = fields.next()?.to_owned();
        let references = fields.nth(1)?.parse().unwrap_or(0);
        let holders =
            fields.next()?.split(',').filter(|name| !["", "-", "[permanent]"].contains(name));
        Some(Loaded { name, references, holders: holders.map(str::to_owned).collect() })
    };
    host.memo("", || {
        host.files.read("/proc/modules").unwrap_or_default().lines().filter_map(parse).collect()
    })
}
