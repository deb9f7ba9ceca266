//! The IRQs that serve no known queue of a NIC, as slots.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::rc::Rc;

use engine::{KnobError, Restore, SideEffect, SlotId, StoredSlot, Target};
use linux::queues::{self, msi};
use linux::{CpuSet, Host};

use crate::Linux;
use crate::nic::link;
use crate::system::Effect;

/// The kernel hands numbers out again, so the handler's name is part of the slot.
#[derive(PartialEq)]
pub(super) struct OtherIrq {
    source: Source,
    name: String,
}

#[derive(PartialEq)]
enum Source {
    /// The address of a PCI function. Its driver may free the IRQ at a reset, and get it back under
    /// a new number.
    Function(String),
    /// The IRQ's number, for one that no function and name single out.
    Number(u32),
}

impl SlotId<Linux> for OtherIrq {
    /// Each IRQ is a target of its own, so that one that can't move holds up no other.
    fn to_stored(&self) -> StoredSlot {
        match &self.source {
            Source::Function(address) => StoredSlot::new(format!("{address}/{}", self.name), ""),
            Source::Number(number) => StoredSlot::new(number, &self.name),
        }
    }

    fn from_stored(stored: &StoredSlot) -> Option<Self> {
        let (source, name) = match stored.target.split_once('/') {
            Some((address, name)) => (Source::Function(address.to_owned()), name),
            None => (Source::Number(stored.target.parse().ok()?), &*stored.field),
        };
        Some(Self { source, name: name.to_owned() })
    }
}

impl OtherIrq {
    /// The one slot that an IRQ has at present.
    fn at(host: &Host, number: u32) -> Self {
        let name = queues::handler(host, number);
        let source = msi::function_of(host, number)
            .filter(|address| msi::handlers(host, address).number(&name) == Some(number))
            .map_or(Source::Number(number), Source::Function);
        Self { source, name }
    }

    /// Its affinity file, under the number that it has now.
    pub fn path(&self, host: &Host) -> Result<String, KnobError> {
        let number = match &self.source {
            Source::Function(address) => self.number_in(host, address)?,
            Source::Number(number) => *number,
        };
        // The queues of a NIC are not known as such while it is in another network namespace.
        if QueueIrqs::of(host).0.contains(&number) {
            return Err(KnobError::Gone("it now serves a queue of a NIC".to_owned()));
        }
        if Self::at(host, number) == *self {
            Ok(queues::affinity_path(number))
        } else {
            Err(freed())
        }
    }

    fn number_in(&self, host: &Host, address: &str) -> Result<u32, KnobError> {
        match msi::handlers(host, address).number(&self.name) {
            Some(number) => Ok(number),
            None if msi::is_idle_nic(host, address) => {
                Err(KnobError::Waiting("its NIC is down or being reset".to_owned()))
            }
            None => Err(freed()),
        }
    }

    pub fn affinity(&self, host: &Host) -> Result<CpuSet, KnobError> {
        affinity_at(host, &self.path(host)?)
    }
}

/// The numbers of the IRQs that are left to `nic.LABEL.irq`.
struct QueueIrqs(HashSet<u32>);

impl QueueIrqs {
    fn of(host: &Host) -> Rc<Self> {
        host.memo("", || {
            let mut numbers = HashSet::new();
            for link in host.links().unwrap_or_default().physical() {
                let irqs = queues::irqs(host, link);
                numbers.extend(irqs.live().map(|irq| irq.number).chain(irqs.spare.iter().copied()));
            }
            Self(numbers)
        })
    }
}

/// Reads the file that `OtherIrq::path` names.
pub(super) fn affinity_at(host: &Host, path: &str) -> Result<CpuSet, KnobError> {
    match host.files.line(path) {
        Ok(text) => text.parse().map_err(KnobError::Refused),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(freed()),
        Err(error) => Err(KnobError::reading(path, &error)),
    }
}

fn freed() -> KnobError {
    KnobError::Gone("its driver has freed it".to_owned())
}

/// Returns the number and slot of every IRQ that has a handler and may move, less the queues of NICs.
pub(super) fn movable(host: &Host) -> Vec<(u32, OtherIrq)> {
    let names = host.files.list("/proc/irq").unwrap_or_default();
    let mut numbers: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    movable_among(host, &numbers)
}

fn movable_among(host: &Host, numbers: &[u32]) -> Vec<(u32, OtherIrq)> {
    let of_queues = QueueIrqs::of(host);
    (numbers.iter().copied())
        .filter(|number| !of_queues.0.contains(number))
        .filter(|&number| queues::may_move(host, number).unwrap_or(false))
        .map(|number| (number, OtherIrq::at(host, number)))
        .filter(|(_, irq)| !irq.name.is_empty())
        .collect()
}

/// A driver that rebuilds its queues may free all its vectors. The vectors that it then allocates
/// start on the default CPUs.
pub(super) fn side_effects(host: &Host, effect: &Effect) -> Vec<SideEffect<OtherIrq>> {
    let (Effect::ChannelsChanged(index) | Effect::LinkReset(index)) = effect else {
        return Vec::new();
    };
    let Ok(link) = link::by_index(host, *index) else { return Vec::new() };
    let irqs = queues::irqs(host, &link);
    let side_effect = |(_, slot): (u32, OtherIrq)| SideEffect {
        key: "nic.irq".to_owned(),
        target: Target::part_of(&link.name, format_args!("IRQ {}", slot.name)),
        restore: match effect {
            // The IRQ seems to serve a queue, so its CPUs fit only the old number of queues.
            Effect::ChannelsChanged(_) if irqs.unplaced.contains(&slot.name) => Restore::WithCause,
            _ => Restore::AtOnce,
        },
        slot,
    };
    movable_among(host, &irqs.others).into_iter().map(side_effect).collect()
}
