//! Transmit packet steering: the CPUs that send on each queue.

use engine::{Obstacle, Wish};
use linux::Host;
use linux::queues::{self, Side};

use super::plan::{self, Plan};
use super::queue_file::{OFF, QueueFiles, mask};
use super::{CPUS_OF_QUEUES, port};
use crate::{Definition, Key, Profile, Shape};

const FILE: &str = "xps_cpus";

static XPS: QueueFiles = QueueFiles {
    name: "xps",
    side: Side::Tx,
    files: &[("xps", FILE)],
    resolve,
    absent: "XPS needs a NIC with several transmit queues",
};

pub(crate) static KNOB: Definition = Definition {
    keys: &[Key {
        path: "nic.<label>.xps",
        shape: Shape::Either(&[Shape::Word(&["follow-irq", "near-irq", OFF]), CPUS_OF_QUEUES]),
        about: "The CPUs that send on each transmit queue. `follow-irq` gives a queue the CPU of its IRQ, \
                and other CPUs choose a queue by hash. `near-irq` gives those a queue too: one of the same \
                core, or else of the same node. A list gives each queue's CPUs, and repeats if it is short.",
        risk: "One thread that sends a lot fills one queue.",
        stock: "echo MASK > /sys/class/net/NIC/queues/tx-N/xps_cpus",
        example: "nic.main.xps = \"follow-irq\"",
        check: plan::check_list,
        ..Key::PLAIN
    }],
    capture: |host| XPS.capture_masks(host),
    ..Definition::of(&XPS)
};

fn resolve(host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
    let asks = port::asks(host, profile, "xps")?;
    if asks.is_empty() {
        return Ok(Vec::new());
    }
    let plan = Plan::new(host, profile)?;
    let mut wishes = Vec::new();
    for ask in &asks {
        let given = match ask.value.as_str() {
            Some("near-irq") => plan.layout.senders(plan.position(&ask.link)),
            _ => plan::listed(ask.value, queues::count(host, &ask.link, Side::Tx)),
        };
        wishes.extend(XPS.wishes(host, ask, FILE, |queue| {
            let irq = || plan.irq(&ask.link, queue);
            let cpus = match ask.value.as_str() {
                Some(OFF) => return Ok(OFF.into()),
                Some("follow-irq") => irq()?.without(&plan.reserved),
                Some(_) => irq().map(|_| given[queue].clone())?,
                None => given[queue].clone(),
            };
            Ok(mask(&plan::online(host, &cpus)?))
        }));
    }
    Ok(wishes)
}
