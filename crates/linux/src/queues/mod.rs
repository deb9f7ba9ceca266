//! A NIC's queues: their IRQs, and the CPUs that their packets are steered to.

mod families;
mod irq;
pub mod msi;
mod names;
mod sysfs;

pub use irq::{Irq, Irqs, affinity_path, handler, irqs, may_move};
pub use names::Side;
pub use sysfs::{count, node, path};

use crate::net::Link;
use crate::{CpuSet, Host};

/// The receive queue and the transmit queue of one number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    pub index: usize,
    /// The receive IRQ first. Most drivers have none while the link is down.
    pub irqs: Vec<QueueIrq>,
    /// None where the queue has no such setting; empty where it is off.
    pub xps: Option<CpuSet>,
    pub rps: Option<CpuSet>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueIrq {
    pub number: u32,
    pub name: String,
    pub side: Side,
    /// What was asked for.
    pub affinity: Option<CpuSet>,
    /// What the hardware uses, which lags on an idle queue.
    pub effective: Option<CpuSet>,
}

impl QueueIrq {
    pub fn read(host: &Host, irq: &Irq) -> Self {
        let cpus = |path: String| host.files.line(&path).ok()?.parse().ok();
        Self {
            number: irq.number,
            name: irq.name.clone(),
            side: irq.side,
            affinity: cpus(irq.affinity_path()),
            effective: cpus(format!("/proc/irq/{}/effective_affinity_list", irq.number)),
        }
    }

    /// The CPUs on which it lands: the hardware's choice among those asked for, once it has one.
    pub fn cpus(&self) -> CpuSet {
        let asked = self.affinity.clone().unwrap_or_default();
        let chosen = self.effective.as_ref().map(|effective| effective.within(&asked));
        chosen.filter(|chosen| !chosen.is_empty()).unwrap_or(asked)
    }
}

impl Queue {
    /// Where its receive IRQ lands; empty if it has no IRQ.
    pub fn irq_cpus(&self) -> CpuSet {
        self.irqs.first().map(QueueIrq::cpus).unwrap_or_default()
    }
}

/// The queues that a link is using.
pub fn list(host: &Host, nic: &Link) -> Vec<Queue> {
    let irqs = irqs(host, nic);
    let queue = |index| {
        let line = |side, file| host.files.line(&path(nic, side, index, file)).ok();
        let mask = |side, file| CpuSet::from_mask(&line(side, file)?).ok();
        Queue {
            index,
            irqs: irqs.of_queue(index).map(|irq| QueueIrq::read(host, irq)).collect(),
            xps: mask(Side::Tx, "xps_cpus"),
            rps: mask(Side::Rx, "rps_cpus"),
        }
    };
    (0..count(host, nic, Side::Both)).map(queue).collect()
}
