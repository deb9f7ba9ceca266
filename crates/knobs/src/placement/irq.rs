//! The CPUs that take each queue's interrupts.
//!
//! A slot is a queue, not an IRQ, whose number changes when a driver resets. Its value is a CPU
//! list or, where its two IRQs differ, a table of `rx` and `tx`.

use std::collections::HashMap;
use std::io;

use engine::{Casualty, Cause, Change, Knob, Obstacle, Slot, Value, Wish};
use linux::net::Link;
use linux::queues::{self, Irq, Side};
use linux::{CpuSet, Host, irqbalance};
use nix::errno::Errno;

use super::plan::{self, Plan};
use super::{CPU, ban, port};
use crate::{Definition, Key, Profile, Shape, nic};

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
                let is_blank = |item: &Value| plan::cpus(item).is_empty();
                match value.as_array().is_some_and(|items| items.iter().any(is_blank)) {
                    true => Err("an IRQ needs at least one CPU".to_owned()),
                    false => plan::check_list(name, value),
                }
            },
            ..Key::PLAIN
        },
        Key {
            path: plan::RESERVED,
            shape: Shape::Either(&[CPU, Shape::CPU_LIST]),
            about: "CPUs that get none of the IRQs, XPS or RPS that this profile places.",
            risk: "The other CPUs do all the packet work.",
            stock: "leave them out of every mask",
            example: "placement.reserved_cpus = \"0-1\"",
            ..Key::PLAIN
        },
    ],
    check: plan::check_reserved,
    capture,
    survey,
    ..Definition::of(&Affinity)
};

const UNMOVABLE: &str = "is managed by the kernel or its driver, and can't be moved";

struct Affinity;

impl Knob<Host, Profile> for Affinity {
    fn name(&self) -> &'static str {
        "irq"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let asks = port::asks(host, profile, "irq")?;
        if asks.is_empty() {
            return Ok(Vec::new());
        }
        let plan = Plan::new(host, profile)?;
        let (mut wishes, mut owners) = (Vec::new(), HashMap::new());
        for ask in &asks {
            let (link, irqs) = (&ask.link, queues::irqs(host, &ask.link));
            for queue in 0..queues::count(host, link, Side::Both) {
                let cpus = plan.irq(link, queue)?;
                let online = plan::online(host, cpus);
                let wanted = online.as_ref().unwrap_or(cpus).to_string();
                let wish = Wish::new(
                    ask.key,
                    port::shown(link, Side::Both, queue),
                    port::slot(link, queue, ""),
                    wanted,
                );
                let movable = irqs.of_queue(queue).try_for_each(|irq| {
                    // The ports of one PCI function may share its vectors. The first port places them.
                    match *owners.entry(irq.number).or_insert(link) {
                        owner if owner.index == link.index => movable(host, irq),
                        owner => Err(Obstacle::Unsupported(format!(
                            "IRQ {} is shared with {}, and placed there",
                            irq.number, owner.name
                        ))),
                    }
                });
                wishes.push(wish.unless(online.map(drop)).unless(movable));
            }
        }
        Ok(wishes)
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        let mut sides = serde_json::Map::new();
        for irq in irqs_of(host, &slot.target)? {
            sides.insert(side_of(&irq).to_owned(), affinity(host, &irq)?.to_string().into());
        }
        let first = sides.values().next().cloned().unwrap_or_default();
        Ok(if sides.values().all(|cpus| *cpus == first) { first } else { sides.into() })
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let value = &changes[0].value;
        let mut outcome = Ok(());
        for irq in irqs_of(host, target)? {
            let cpus = plan::cpus(value.get(side_of(&irq)).unwrap_or(value));
            if affinity(host, &irq)? == cpus {
                continue;
            }
            let written = host.files.set(&irq.affinity_path(), &format!("{cpus}\n"));
            match written.map_err(|error| explain(host, &irq, &cpus, &error)) {
                // The queue's other IRQ may still move.
                Err(unmovable @ Obstacle::Unsupported(_)) => outcome = Err(unmovable),
                other => other?,
            }
        }
        outcome
    }

    fn casualties(&self, host: &Host, cause: Cause<'_>) -> Vec<Casualty> {
        port::casualties(host, cause, "irq", Side::Both, "")
    }

    fn rival(&self, host: &Host, profile: &Profile, slot: &Slot, _: &Value) -> Option<String> {
        let running = irqbalance::running(host)?;
        let (link, queue) = port::queue(host, &slot.target, Side::Both).ok()?;
        let irqs = queues::irqs(host, &link);
        let is_banned = irqs.of_queue(queue).all(|irq| {
            running.leaves_alone(irq.number, &link.driver) && !ban::is_ours(host, irq.number)
        });
        (!is_banned && !ban::is_kept_off(profile)).then(|| "irqbalance".to_owned())
    }

    fn display(&self, _: &Slot, value: &Value) -> Value {
        match (value["rx"].as_str(), value["tx"].as_str()) {
            (Some(rx), Some(tx)) => format!("rx {rx}, tx {tx}").into(),
            _ => value.clone(),
        }
    }
}

fn side_of(irq: &Irq) -> &'static str {
    if irq.side == Side::Tx { "tx" } else { "rx" }
}

fn irqs_of(host: &Host, target: &str) -> Result<Vec<Irq>, Obstacle> {
    let (link, queue) = port::queue(host, target, Side::Both)?;
    let irqs: Vec<Irq> = queues::irqs(host, &link).of_queue(queue).cloned().collect();
    if irqs.is_empty() { Err(port::why_no_irq(&link)) } else { Ok(irqs) }
}

fn affinity(host: &Host, irq: &Irq) -> Result<CpuSet, Obstacle> {
    let path = irq.affinity_path();
    match host.files.line(&path) {
        Ok(text) => text.parse().map_err(Obstacle::Refused),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(freed(irq)),
        Err(error) => Err(Obstacle::reading(path, &error)),
    }
}

fn freed(irq: &Irq) -> Obstacle {
    Obstacle::Waiting(format!("its driver has freed IRQ {}", irq.number))
}

/// Newer kernels make the file read-only. Older ones tell only when it is written.
fn movable(host: &Host, irq: &Irq) -> Result<(), Obstacle> {
    match host.files.mode(&irq.affinity_path()) {
        Ok(mode) if mode & 0o200 == 0 => {
            Err(Obstacle::Unsupported(format!("IRQ {} {UNMOVABLE}", irq.number)))
        }
        _ => Ok(()),
    }
}

fn explain(host: &Host, irq: &Irq, cpus: &CpuSet, error: &io::Error) -> Obstacle {
    let number = irq.number;
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EIO | Errno::EPERM) => {
            Obstacle::Unsupported(format!("IRQ {number} {UNMOVABLE}"))
        }
        Some(Errno::ENOSPC) => Obstacle::Refused(format!(
            "CPU {cpus} has no free interrupt vectors for IRQ {number}; spread the queues over more \
             CPUs, or use fewer"
        )),
        Some(Errno::ENOENT) => freed(irq),
        _ => plan::online(host, cpus)
            .err()
            .unwrap_or_else(|| Obstacle::writing(irq.affinity_path(), error)),
    }
}

fn survey(host: &Host) {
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
