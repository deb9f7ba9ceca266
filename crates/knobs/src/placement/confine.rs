//! Keeps the kernel's workqueues, and the IRQs that serve no queue of a NIC, off the CPUs that are
//! reserved or isolated.

use engine::{Desired, Goal, Knob, KnobError, Resolved, SideEffect, Target, Value};
use linux::{CpuSet, Host, irqbalance};
use nix::errno::Errno;

use super::cpu_list::CpuList;
use super::other_irq::{self, OtherIrq, movable};
use super::{ban, plan};
use crate::system::Effect;
use crate::{Definition, Key, Linux, Profile, Shape};

pub(crate) const WORKQUEUES: &str = "placement.confine_workqueues";
const IRQS: &str = "placement.confine_irqs";

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        Key {
            path: WORKQUEUES,
            shape: Shape::Bool,
            about: "Keeps the kernel's unbound workqueues off the CPUs that are isolated or in \
                    `placement.reserved_cpus`. Work that is bound to a CPU stays there.",
            risk: "The other CPUs do all the writeback and other deferred work.",
            stock: "echo MASK > /sys/devices/virtual/workqueue/cpumask",
            example: "placement.confine_workqueues = true",
            ..Key::PLAIN
        },
        Key {
            path: IRQS,
            shape: Shape::Bool,
            about: "Keeps the IRQs of other devices off those CPUs too. A NIC's queues are left to \
                    `nic.LABEL.irq`. The kernel does not let some IRQs move, such as an NVMe disk's.",
            risk: "irqbalance undoes it for reserved CPUs, unless it is stopped.",
            stock: "echo CPUS > /proc/irq/N/smp_affinity_list",
            example: "placement.confine_irqs = true",
            ..Key::PLAIN
        },
    ],
    survey: |host| movable(host).iter().for_each(|(_, irq)| drop(irq.affinity(host))),
    ..Definition::of(&OtherIrqs)
};

/// The CPUs that are left for the kernel's work, if `key` asks for that and some are set aside.
pub(crate) fn housekeeping(
    host: &Host,
    profile: &Profile,
    key: &str,
) -> Option<Result<CpuSet, KnobError>> {
    profile.get(key).filter(|is_on| **is_on == true)?;
    let topology = host.topology();
    let left = match plan::reserved(host, profile) {
        Ok(reserved) => topology.online().without(&topology.isolated).without(&reserved),
        Err(error) => return Some(Err(error)),
    };
    Some(match left {
        _ if left == topology.online() && profile.get(plan::AVOID_EXCLUSIVE).is_some() => {
            Err(KnobError::Waiting("no CPU is exclusive, reserved or isolated".to_owned()))
        }
        _ if left == topology.online() => {
            Err(KnobError::Unsupported("no CPU is reserved or isolated".to_owned()))
        }
        _ if left.is_empty() => Err(KnobError::Refused(
            "every online CPU is reserved or isolated; leave one".to_owned(),
        )),
        left => Ok(left),
    })
}

struct OtherIrqs;

impl Knob<Linux> for OtherIrqs {
    type Slot = OtherIrq;
    /// The CPUs that it must stay within.
    type Wanted = CpuList;
    type State = CpuList;

    fn name(&self) -> &'static str {
        "other_irqs"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Resolved<OtherIrq, CpuList> {
        Ok(match housekeeping(host, profile, IRQS) {
            None => Vec::new(),
            Some(Err(why)) => vec![Desired::blocked(IRQS, "", Value::Bool(true), why)],
            Some(Ok(cpus)) => {
                let desired = |(number, irq): (u32, OtherIrq)| {
                    Desired::new(IRQS, Target::part_of("IRQ", number), irq, CpuList::of(&cpus))
                };
                movable(host).into_iter().map(desired).collect()
            }
        })
    }

    fn read(&self, host: &Host, irq: &OtherIrq) -> Result<CpuList, KnobError> {
        Ok(CpuList::of(&irq.affinity(host)?))
    }

    fn holds(&self, _: &OtherIrq, goal: &Goal<CpuList>, current: &CpuList) -> bool {
        match goal {
            Goal::Set(allowed) => current.to_set().without(&allowed.to_set()).is_empty(),
            Goal::Restore(original) => original == current,
        }
    }

    fn write(&self, host: &Host, changes: &[(OtherIrq, Goal<CpuList>)]) -> Result<(), KnobError> {
        let (irq, goal) = &changes[0];
        let path = irq.path(host)?;
        let mut cpus = goal.value().to_set();
        // One that was placed on purpose keeps as much of its place as it may.
        let kept = other_irq::affinity_at(host, &path)?.within(&cpus);
        if matches!(goal, Goal::Set(_)) && !kept.is_empty() {
            cpus = kept;
        }
        host.files.set(&path, &format!("{cpus}\n")).map_err(|error| {
            match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::EIO | Errno::EPERM) => {
                    KnobError::Unsupported("the kernel does not let it move".to_owned())
                }
                _ => KnobError::writing(&path, &error),
            }
        })
    }

    fn side_effects(&self, host: &Host, effect: &Effect) -> Vec<SideEffect<OtherIrq>> {
        other_irq::side_effects(host, effect)
    }

    fn rival(&self, host: &Host, profile: &Profile, _: &OtherIrq, _: &CpuList) -> Option<String> {
        let is_stopped = ban::stops_it(profile);
        irqbalance::running(host).filter(|_| !is_stopped).map(|_| "irqbalance".to_owned())
    }
}
