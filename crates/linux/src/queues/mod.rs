//! A NIC's queues: their IRQs, and the CPUs that their packets are steered to.

mod irq;
mod names;

pub use irq::{Irq, Irqs, irqs};
pub use names::Side;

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

/// How many queues a link is using.
pub fn count(host: &Host, link: &Link, side: Side) -> usize {
    let queues = host.queues(link);
    match side {
        Side::Rx => queues.rx,
        Side::Tx => queues.tx,
        Side::Both => queues.rx.max(queues.tx),
    }
}

/// One of a queue's files in sysfs.
pub fn path(nic: &Link, side: Side, index: usize, file: &str) -> String {
    nic.sysfs(&format!("queues/{}-{index}/{file}", side.name()))
}

/// The NUMA node that the NIC is attached to. Most virtual machines don't say.
pub fn node(host: &Host, nic: &Link) -> Option<u32> {
    host.files.line(&format!("{}/numa_node", function(nic))).ok()?.parse().ok()
}

/// The folder of the NIC's PCI function. A virtio NIC is a child of its function.
fn function(nic: &Link) -> String {
    nic.sysfs(if nic.driver == "virtio_net" { "device/.." } else { "device" })
}
