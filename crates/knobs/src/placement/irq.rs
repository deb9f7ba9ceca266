//! The CPUs that take each queue's interrupts.
//!
//! A slot is a queue, not an IRQ, whose number changes when a driver resets.

use std::collections::HashMap;
use std::io;

use engine::{Desired, Goal, Knob, KnobError, Resolved, SideEffect, Target, Value};
use linux::net::Link;
use linux::queues::{self, Irq, Side};
use linux::{CpuSet, Host, irqbalance};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::ban;
use super::cpu_list::{CPU, CpuList};
use super::plan::{self, Plan};
use super::port::{self, QueueSlot};
use crate::system::Effect;
use crate::{Definition, Facts, Key, Linux, Profile, Shape, Traffic, nic};

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        Key {
            path: "nic.<label>.irq",
            shape: Shape::Either(&[
                Shape::Word(&["per-cpu", "per-core", "per-node"]),
                Shape::List(&Shape::Either(&[CPU, Shape::CPU_LIST])),
            ]),
            about: "The CPU that takes each queue's interrupts. `per-cpu` gives each queue a CPU, those of \
                    the NIC's NUMA node first; `per-core` uses one thread of each core; `per-node` has the \
                    queues take the nodes in turn, evenly spaced within each. NICs are placed together, on \
                    CPUs that are online, not isolated and not reserved. A list gives each queue's CPUs, \
                    and repeats if it is short.",
            risk: "A pinned IRQ no longer moves away from a busy CPU. irqbalance undoes it, unless it is \
                   stopped or `placement.ban_from_irqbalance` is set.",
            stock: "echo CPU > /proc/irq/N/smp_affinity_list",
            example: "nic.main.irq = \"per-cpu\"",
            check: |name, value| {
                let is_blank = |item: &Value| plan::cpus(item).is_some_and(|cpus| cpus.is_empty());
                match value.as_array().is_some_and(|items| items.iter().any(is_blank)) {
                    true => Err("an IRQ needs at least one CPU".to_owned()),
                    false => plan::check_list(name, value),
                }
            },
            compute: plan::compute_roles,
            ..nic::KEY
        },
        Key {
            path: plan::RESERVED,
            shape: Shape::Either(&[CPU, Shape::CPU_LIST]),
            about: "CPUs that get none of the IRQs, XPS or RPS that this profile places. Wherever a CPU list \
                    goes, so does a role: `first:N`, `last:N`, `node:N`, `isolated` or `housekeeping`, which \
                    is those that are not isolated.",
            risk: "The other CPUs do all the packet work.",
            stock: "leave them out of every mask",
            example: "placement.reserved_cpus = \"0-1\"",
            compute: plan::compute_roles,
            facts: |_| Facts {
                traffic: Traffic::Devices,
                switching: crate::Switching::SOON,
                ..Facts::PLAIN
            },
            ..Key::PLAIN
        },
        Key {
            path: plan::AVOID_EXCLUSIVE,
            shape: Shape::Bool,
            about: "On a Kubernetes node, counts the CPUs that the kubelet has given to single \
                    containers as reserved, for as long as it has. That takes the kubelet's static CPU \
                    policy. A list of CPUs that the profile spells out is still obeyed.",
            risk: "The other CPUs do all the packet work, and IRQs move as such pods come and go.",
            stock: "read /var/lib/kubelet/cpu_manager_state, and leave those CPUs out of every mask",
            example: "placement.avoid_exclusive_cpus = true",
            facts: |_| Facts { traffic: Traffic::Devices, follows_pods: true, ..Facts::PLAIN },
            ..Key::PLAIN
        },
    ],
    check: plan::check_reserved,
    capture,
    survey,
    ..Definition::of(&Affinity)
};

const UNMOVABLE: &str = "is managed by the kernel or its driver, and can't be moved";

/// Where a queue's IRQs are.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum State {
    Together(CpuList),
    Apart { rx: CpuList, tx: CpuList },
}

/// The CPUs that a goal has for a queue's IRQ on one side.
fn cpus_for(goal: &Goal<CpuList, State>, side: Side) -> &CpuList {
    match goal {
        Goal::Set(cpus) | Goal::Restore(State::Together(cpus)) => cpus,
        Goal::Restore(State::Apart { tx, .. }) if side == Side::Tx => tx,
        Goal::Restore(State::Apart { rx, .. }) => rx,
    }
}

struct Affinity;

impl Knob<Linux> for Affinity {
    type Slot = QueueSlot;
    type Wanted = CpuList;
    type State = State;

    fn name(&self) -> &'static str {
        "irq"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Resolved<QueueSlot, CpuList> {
        let asks = port::asks(host, profile, "irq")?;
        if asks.is_empty() {
            return Ok(Vec::new());
        }
        let plan = Plan::new(host, profile)?;
        let (mut resolved, mut owners) = (Vec::new(), HashMap::new());
        for ask in &asks {
            let (link, irqs) = (&ask.link, queues::irqs(host, &ask.link));
            for queue in 0..queues::count(host, link, Side::Both) {
                let cpus = plan.irq(link, queue)?;
                let online = plan::online(host, cpus);
                let wanted = CpuList::of(online.as_ref().unwrap_or(cpus));
                let desired = Desired::new(
                    ask.key,
                    port::target(link, Side::Both, queue),
                    QueueSlot::of(link, queue, ""),
                    wanted,
                );
                let movable = irqs.of_queue(queue).try_for_each(|irq| {
                    // The ports of one PCI function may share its vectors. The first port places them.
                    match *owners.entry(irq.number).or_insert(link) {
                        owner if owner.index == link.index => movable(host, irq),
                        owner => Err(KnobError::Unsupported(format!(
                            "IRQ {} is shared with {}, and placed there",
                            irq.number, owner.name
                        ))),
                    }
                });
                resolved.push(desired.unless(online.map(drop)).unless(movable));
            }
            if let Some(why) = port::why_irqs_are_left(host, link) {
                let target = Target::part_of(&link.name, "other IRQs");
                resolved.push(Desired::blocked(ask.key, target, ask.value.clone(), why));
            }
        }
        Ok(resolved)
    }

    fn read(&self, host: &Host, slot: &QueueSlot) -> Result<State, KnobError> {
        let (mut rx, mut tx) = (None, None);
        for irq in irqs_of(host, slot)? {
            let side = if irq.side == Side::Tx { &mut tx } else { &mut rx };
            *side = Some(CpuList::of(&affinity(host, &irq)?));
        }
        Ok(match (rx, tx) {
            (Some(rx), Some(tx)) if rx != tx => State::Apart { rx, tx },
            (rx, tx) => State::Together(rx.or(tx).expect("the queue has an IRQ")),
        })
    }

    fn holds(&self, _: &QueueSlot, goal: &Goal<CpuList, State>, current: &State) -> bool {
        let (State::Together(rx @ tx) | State::Apart { rx, tx }) = current;
        cpus_for(goal, Side::Rx) == rx && cpus_for(goal, Side::Tx) == tx
    }

    fn write(
        &self,
        host: &Host,
        changes: &[(QueueSlot, Goal<CpuList, State>)],
    ) -> Result<(), KnobError> {
        let (slot, goal) = &changes[0];
        let mut outcome = Ok(());
        for irq in irqs_of(host, slot)? {
            let cpus = cpus_for(goal, irq.side).to_set();
            if affinity(host, &irq)? == cpus {
                continue;
            }
            let written = host.files.set(&irq.affinity_path(), &format!("{cpus}\n"));
            match written.map_err(|error| explain(host, &irq, &cpus, &error)) {
                // The queue's other IRQ may still move.
                Err(unmovable @ KnobError::Unsupported(_)) => outcome = Err(unmovable),
                other => other?,
            }
        }
        outcome
    }

    fn side_effects(&self, host: &Host, effect: &Effect) -> Vec<SideEffect<QueueSlot>> {
        port::side_effects(host, effect, "irq", Side::Both, "")
    }

    fn rival(
        &self,
        host: &Host,
        profile: &Profile,
        slot: &QueueSlot,
        _: &CpuList,
    ) -> Option<String> {
        let running = irqbalance::running(host)?;
        let link = slot.link(host, Side::Both).ok()?;
        let irqs = queues::irqs(host, &link);
        let is_banned = irqs.of_queue(slot.queue).all(|irq| {
            running.leaves_alone(irq.number, &link.driver) && !ban::is_ours(host, irq.number)
        });
        (!is_banned && !ban::is_kept_off(profile)).then(|| "irqbalance".to_owned())
    }

    fn show_state(&self, _: &QueueSlot, state: &State) -> Value {
        match state {
            State::Together(cpus) => cpus.0.as_str().into(),
            State::Apart { rx, tx } => format!("rx {}, tx {}", rx.0, tx.0).into(),
        }
    }
}

fn irqs_of(host: &Host, slot: &QueueSlot) -> Result<Vec<Irq>, KnobError> {
    let link = slot.link(host, Side::Both)?;
    let irqs: Vec<Irq> = queues::irqs(host, &link).of_queue(slot.queue).cloned().collect();
    if irqs.is_empty() { Err(port::why_no_irq(host, &link)) } else { Ok(irqs) }
}

fn affinity(host: &Host, irq: &Irq) -> Result<CpuSet, KnobError> {
    let path = irq.affinity_path();
    match host.files.line(&path) {
        Ok(text) => text.parse().map_err(KnobError::Refused),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(freed(irq)),
        Err(error) => Err(KnobError::reading(path, &error)),
    }
}

fn freed(irq: &Irq) -> KnobError {
    KnobError::Waiting(format!("its driver has freed IRQ {}", irq.number))
}

fn movable(host: &Host, irq: &Irq) -> Result<(), KnobError> {
    match queues::may_move(host, irq.number) {
        Ok(false) => Err(KnobError::Unsupported(format!("IRQ {} {UNMOVABLE}", irq.number))),
        _ => Ok(()),
    }
}

fn explain(host: &Host, irq: &Irq, cpus: &CpuSet, error: &io::Error) -> KnobError {
    let number = irq.number;
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EIO | Errno::EPERM) => {
            KnobError::Unsupported(format!("IRQ {number} {UNMOVABLE}"))
        }
        Some(Errno::ENOSPC) => KnobError::Refused(format!(
            "CPU {cpus} has no free interrupt vectors for IRQ {number}; spread the queues over more \
             CPUs, or use fewer"
        )),
        Some(Errno::ENOENT) => freed(irq),
        _ => plan::online(host, cpus)
            .err()
            .unwrap_or_else(|| KnobError::writing(irq.affinity_path(), error)),
    }
}

fn survey(host: &Host) {
    drop(host.exclusive_cpus());
    drop(plan::online(host, &host.topology().online()));
    for link in host.links().unwrap_or_default().physical() {
        queues::node(host, link);
        queues::irqs(host, link).live().for_each(|irq| drop(movable(host, irq)));
    }
}

/// Only IRQs that somebody has pinned: what irqbalance or the kernel chose is no setting.
fn capture(host: &Host) -> Vec<(String, Value)> {
    let everywhere = host.topology().online();
    let is_balanced = irqbalance::pid(host).is_some();
    let pinned = |link: &Link| {
        let narrow = |queue: &queues::Queue| {
            let cpus = queue.irqs.first()?.affinity.as_ref()?;
            (cpus.without(&everywhere).is_empty() && *cpus != everywhere)
                .then(|| Value::from(cpus.to_string()))
        };
        let cpus: Vec<Value> =
            queues::list(host, link).iter().map(narrow).collect::<Option<_>>()?;
        (!is_balanced && !cpus.is_empty()).then(|| ("irq".to_owned(), cpus.into()))
    };
    nic::capture_each(host, |link| pinned(link).into_iter().collect())
}
