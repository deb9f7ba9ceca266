//! Finds a NIC's IRQs from its PCI function. /proc/interrupts is never read: it grows with the
//! product of IRQs and CPUs.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use super::families::{Port, Role, roles};
use super::msi;
use super::names::Side;
use super::sysfs::{count, function};
use crate::net::Link;
use crate::{Host, printable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Irq {
    pub number: u32,
    pub name: String,
    pub queue: usize,
    pub side: Side,
}

impl Irq {
    pub fn affinity_path(&self) -> String {
        affinity_path(self.number)
    }
}

pub fn affinity_path(number: u32) -> String {
    format!("/proc/irq/{number}/smp_affinity_list")
}

/// Whether an IRQ's affinity file may be written. Newer kernels make it read-only for an IRQ that
/// can't move. Older ones tell only when it is written.
pub fn may_move(host: &Host, number: u32) -> io::Result<bool> {
    Ok(host.files.mode(&affinity_path(number))? & 0o200 != 0)
}

/// One NIC's IRQs.
#[derive(Clone, Debug, Default)]
pub struct Irqs {
    live: BTreeMap<(usize, Side), Irq>,
    /// The vectors of queues that are not in use, or whose link is down.
    pub spare: Vec<u32>,
    /// The names of IRQs that seem to serve a queue, though it can't be told which.
    pub unplaced: Vec<String>,
    /// The IRQs that have a handler and serve no known queue of this NIC. They are unplaced, are for
    /// management, or belong to another port of its PCI function.
    pub others: Vec<u32>,
    /// The name of each vector that has a handler, those for management included.
    pub names: Vec<String>,
    /// Whether some vector has no handler, so that the driver may yet request it.
    pub has_unrequested: bool,
}

impl Irqs {
    /// Those of the queues in use, by queue.
    pub fn live(&self) -> impl Iterator<Item = &Irq> {
        self.live.values()
    }

    /// The receive IRQ first.
    pub fn of_queue(&self, queue: usize) -> impl Iterator<Item = &Irq> {
        Side::ALL.into_iter().filter_map(move |side| self.live.get(&(queue, side)))
    }
}

pub fn irqs(host: &Host, nic: &Link) -> Rc<Irqs> {
    host.memo(&nic.name, || {
        let numbers = vectors(host, nic);
        let names: Vec<String> = numbers.iter().map(|&number| handler(host, number)).collect();
        let roles = roles(&names.iter().map(String::as_str).collect::<Vec<_>>(), &port(host, nic));
        let mut irqs = Irqs {
            names: names.iter().filter(|name| !name.is_empty()).cloned().collect(),
            has_unrequested: names.iter().any(String::is_empty),
            ..Irqs::default()
        };
        for ((number, name), role) in numbers.into_iter().zip(names).zip(roles) {
            match role {
                Role::Queue(queue, side) if queue < count(host, nic, side) => {
                    irqs.live.entry((queue, side)).or_insert(Irq { number, name, queue, side });
                }
                Role::Unplaced => {
                    irqs.unplaced.push(name);
                    irqs.others.push(number);
                }
                Role::Other if !name.is_empty() => irqs.others.push(number),
                _ => irqs.spare.push(number),
            }
        }
        irqs
    })
}

fn port<'a>(host: &Host, nic: &'a Link) -> Port<'a> {
    let mut siblings = host.files.list(&nic.sysfs("device/net")).unwrap_or_default();
    siblings.retain(|name| *name != nic.name);
    let position = || host.files.line(&nic.sysfs("dev_port")).ok()?.parse().ok();
    Port {
        name: &nic.name,
        is_up: nic.up,
        rx: count(host, nic, Side::Rx),
        tx: count(host, nic, Side::Tx),
        position: if siblings.is_empty() { 0 } else { position().unwrap_or(0) },
        siblings,
    }
}

/// The function's MSI vectors or, without any, its one interrupt line.
fn vectors(host: &Host, nic: &Link) -> Vec<u32> {
    let function = function(nic);
    let line = || host.files.line(&format!("{function}/irq")).ok()?.parse().ok();
    let mut numbers = msi::listed_in(host, &function).unwrap_or_else(|_| Vec::from_iter(line()));
    // 0 is how a function says that it has no line.
    numbers.retain(|&number| number != 0);
    numbers.sort_unstable();
    numbers
}

/// The name of an IRQ's handler; empty while it has none.
pub fn handler(host: &Host, number: u32) -> String {
    // Before Linux 4.9 the name is only that of a folder among the IRQ's files.
    let folder = || {
        let is_file =
            |name: &str| name.contains("affinity") || ["node", "spurious"].contains(&name);
        let names = host.files.list(&format!("/proc/irq/{number}")).ok()?;
        names.into_iter().find(|name| !is_file(name))
    };
    let name = host.files.line(&format!("/sys/kernel/irq/{number}/actions")).ok().or_else(folder);
    printable(&name.unwrap_or_default())
}
