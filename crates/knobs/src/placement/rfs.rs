//! Receive flow steering: packets go to the CPU on which their socket was last read.

use engine::{Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::queues::{self, Side};
use serde_json::json;

use super::port;
use super::queue_file::{OFF, QueueFiles};
use crate::nic::{self, Asked};
use crate::{Definition, Key, Profile, Shape};

const FILE: &str = "rps_flow_cnt";
const GLOBAL_TABLE: &str = "net.core.rps_sock_flow_entries";
/// What the kernel's documentation suggests for a moderately loaded server.
const USUAL_FLOWS: u64 = 32768;
/// The kernel's ceiling for the global table.
const FLOWS: Shape = Shape::Int(1, 1 << 29);

static RFS: QueueFiles = QueueFiles {
    name: "rfs",
    side: Side::Rx,
    files: &[("rfs", FILE)],
    resolve,
    absent: "this kernel was built without RPS",
};

pub(crate) static KNOB: Definition = Definition {
    keys: &[Key {
        path: "nic.<label>.rfs",
        shape: Shape::Either(&[
            Shape::Word(&["on", OFF]),
            FLOWS,
            Shape::Table(&[("flows", FLOWS), ("per_queue", FLOWS)]),
        ]),
        about: "Steers a flow's packets to the CPU that reads its socket. The number is of flows active at \
                once, and `on` is 32768. It raises the global table to that, unless the profile sets \
                `net.core.rps_sock_flow_entries` itself, and shares it among the queues' tables, unless \
                `per_queue` gives their size. Sizes round up to a power of two.",
        risk: "4 bytes a flow in the global table and 8 in a queue's, and an interrupt between CPUs for \
               each handover.",
        stock: "sysctl -w net.core.rps_sock_flow_entries=N; echo N > /sys/class/net/NIC/queues/rx-N/rps_flow_cnt",
        example: "nic.main.rfs = 32768",
        ..Key::PLAIN
    }],
    capture,
    ..Definition::of(&RFS)
};

fn flows(value: &Value) -> Option<u64> {
    let flows = value.as_u64().or(value["flows"].as_u64()).unwrap_or(USUAL_FLOWS);
    (value != OFF).then(|| flows.next_power_of_two())
}

fn resolve(host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
    let wishes = |ask: Asked<'_>| {
        let queues = queues::count(host, &ask.link, Side::Rx).max(1) as u64;
        let share = |flows: u64| ask.value["per_queue"].as_u64().unwrap_or(flows.div_ceil(queues));
        let size = flows(ask.value).map_or(0, |flows| share(flows).next_power_of_two());
        RFS.wishes(host, &ask, FILE, |_| Ok(size.into()))
    };
    Ok(port::asks(host, profile, "rfs")?.into_iter().flat_map(wishes).collect())
}

/// The global table, as a wish for the sysctl knob: one kernel value must have one original.
pub(crate) fn global_table(profile: &Profile) -> Option<Wish> {
    let is_rfs = |rest: &str| rest.split_once('.').is_some_and(|(_, name)| name == "rfs");
    let asked = profile.under("nic").into_iter().filter(|(_, rest, _)| is_rfs(rest));
    let (flows, key) = asked.filter_map(|(key, _, value)| Some((flows(value)?, key))).max()?;
    let wish =
        Wish::new(key, "global table", Slot::new(GLOBAL_TABLE, ""), json!({ "at_least": flows }));
    profile.get(&format!("sysctl.{GLOBAL_TABLE}")).is_none().then_some(wish)
}

fn capture(host: &Host) -> Vec<(String, Value)> {
    let setting = |size: Value| {
        ("rfs".to_owned(), if size == 0 { OFF.into() } else { json!({ "per_queue": size }) })
    };
    nic::capture_each(host, |link| RFS.common(host, link, FILE).map(setting).into_iter().collect())
}
