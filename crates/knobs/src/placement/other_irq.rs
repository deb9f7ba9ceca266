//! The IRQs that serve no known queue of a NIC, as slots.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;

use engine::{Device, KnobError, Location, Restore, SideEffect, SlotId, StoredSlot, Target};
use linux::net::Link;
use linux::{CpuSet, Host, queues};

use crate::Linux;
use crate::nic::{self, link};
use crate::system::Effect;

/// The kernel hands numbers out again, so the handler's name is part of the slot.
pub(super) struct OtherIrq {
    owner: Owner,
    name: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// A link's index. Its driver may free the IRQ at a reset, and get it back under a new number.
    Link(u32),
    /// The IRQ's own number.
    Number(u32),
}

impl SlotId<Linux> for OtherIrq {
    fn to_stored(&self) -> StoredSlot {
        match self.owner {
            Owner::Link(index) => StoredSlot::new(format!("link/{index}"), &self.name),
            Owner::Number(number) => StoredSlot::new(number, &self.name),
        }
    }

    fn from_stored(stored: &StoredSlot) -> Option<Self> {
        let owner = match stored.target.strip_prefix("link/") {
            Some(index) => Owner::Link(index.parse().ok()?),
            None => Owner::Number(stored.target.parse().ok()?),
        };
        Some(Self { owner, name: stored.field.clone() })
    }

    fn device(&self, host: &Host) -> Option<Device> {
        let Owner::Link(index) = self.owner else { return None };
        nic::device_at(host, index)
    }

    fn locate(&self, host: &Host, serial: u64) -> Location<Self> {
        match self.owner {
            Owner::Link(index) if nic::is_gone(host, index, serial) => Location::Gone,
            _ => Location::Unchanged,
        }
    }
}

impl OtherIrq {
    /// Its affinity file, under the number that it has now.
    pub fn path(&self, host: &Host) -> Result<String, KnobError> {
        let number = match self.owner {
            Owner::Link(index) => self.number_on(host, &link::by_index(host, index)?)?,
            Owner::Number(number) => number,
        };
        if queues::handler(host, number) == self.name { Ok(path(number)) } else { Err(freed()) }
    }

    fn number_on(&self, host: &Host, link: &Link) -> Result<u32, KnobError> {
        match queues::irqs(host, link).others.get(&self.name) {
            Some(&number) => Ok(number),
            None if link.up => Err(freed()),
            None => Err(link::down()),
        }
    }

    pub fn affinity(&self, host: &Host) -> Result<CpuSet, KnobError> {
        let path = self.path(host)?;
        match host.files.line(&path) {
            Ok(text) => text.parse().map_err(KnobError::Refused),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(freed()),
            Err(error) => Err(KnobError::reading(path, &error)),
        }
    }
}

fn path(number: u32) -> String {
    format!("/proc/irq/{number}/smp_affinity_list")
}

fn freed() -> KnobError {
    KnobError::Gone("its driver has freed it".to_owned())
}

fn may_move(host: &Host, number: u32) -> bool {
    host.files.mode(&path(number)).is_ok_and(|mode| mode & 0o200 != 0)
}

/// The numbers that are left to `nic.LABEL.irq`.
fn of_queues(host: &Host) -> HashSet<u32> {
    let mut numbers = HashSet::new();
    for link in host.links().unwrap_or_default().physical() {
        let irqs = queues::irqs(host, link);
        numbers.extend(irqs.live().map(|irq| irq.number).chain(irqs.spare.iter().copied()));
    }
    numbers
}

/// Those of NICs, by number. The ports of one PCI function all list its IRQs, the queues of the
/// other ports among them. An IRQ that is no port's queue belongs to the first port.
fn of_nics(host: &Host) -> BTreeMap<u32, OtherIrq> {
    let (mut all, of_queues) = (BTreeMap::new(), of_queues(host));
    for link in host.links().unwrap_or_default().physical() {
        for (name, &number) in &queues::irqs(host, link).others {
            let slot = || OtherIrq { owner: Owner::Link(link.index), name: name.clone() };
            all.entry(number).or_insert_with(slot);
        }
    }
    all.retain(|number, _| !of_queues.contains(number));
    all
}

/// By number, those that have a handler, less those that are known not to move.
pub(super) fn movable(host: &Host) -> BTreeMap<u32, OtherIrq> {
    let (mut all, of_queues) = (of_nics(host), of_queues(host));
    let names = host.files.list("/proc/irq").unwrap_or_default();
    let numbers = names.iter().filter_map(|name| name.parse().ok());
    for number in numbers.filter(|number| !of_queues.contains(number)) {
        let slot =
            || OtherIrq { owner: Owner::Number(number), name: queues::handler(host, number) };
        all.entry(number).or_insert_with(slot);
    }
    all.retain(|&number, irq| !irq.name.is_empty() && may_move(host, number));
    all
}

/// A driver that rebuilds its queues may free all its vectors, and the new ones have forgotten
/// their CPUs.
pub(super) fn side_effects(host: &Host, effect: &Effect) -> Vec<SideEffect<OtherIrq>> {
    let (Effect::ChannelsChanged(index) | Effect::LinkReset(index)) = effect else {
        return Vec::new();
    };
    let Ok(link) = link::by_index(host, *index) else { return Vec::new() };
    let (irqs, mut slots) = (queues::irqs(host, &link), of_nics(host));
    let side_effect = |(name, number): (&String, &u32)| {
        Some(SideEffect {
            slot: slots.remove(number).filter(|_| may_move(host, *number))?,
            key: "nic.irq".to_owned(),
            target: Target::part_of(&link.name, format_args!("IRQ {name}")),
            restore: match effect {
                // It seems to serve a queue, so its CPUs fit only the old number of queues.
                Effect::ChannelsChanged(_) if irqs.unplaced.contains(name) => Restore::WithCause,
                _ => Restore::AtOnce,
            },
        })
    };
    irqs.others.iter().filter_map(side_effect).collect()
}
