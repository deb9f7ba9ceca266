//! A link's settings that sysfs shows. A slot's field is the profile's name for one.

use std::io::ErrorKind;

use engine::{Change, Knob, Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::net::Link;

use super::{capture_each, each, gone, link_file, unwritten};
use crate::{Definition, Key, Profile, Shape};

const COUNT: Shape = Shape::Int(0, i32::MAX as i64);
const QUEUE_LENGTH: &str = "txqueuelen";
const THREADED: &str = "threaded";
const SETTINGS: [&str; 4] = [QUEUE_LENGTH, "napi_defer_hard_irqs", "gro_flush_timeout", THREADED];

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        Key {
            path: "nic.<label>.txqueuelen",
            // pfifo_fast allocates three rings of this many pointers for each queue.
            shape: Shape::Int(1, 1 << 20),
            about: "How many packets `pfifo_fast` holds for each queue. `fq` and `fq_codel` have a `limit` \
                    of their own.",
            risk: "A longer queue trades drops for delay.",
            stock: "ip link set NIC txqueuelen N",
            example: "nic.main.txqueuelen = 10000",
            ..Key::PLAIN
        },
        Key {
            path: "nic.<label>.napi_defer_hard_irqs",
            shape: COUNT,
            about: "How many polls of a queue may find nothing before its interrupt is enabled again. \
                    Until then a timer polls it, every `gro_flush_timeout`. Linux 5.8 or later.",
            risk: "It does nothing while `gro_flush_timeout` is 0.",
            stock: "echo N > /sys/class/net/NIC/napi_defer_hard_irqs",
            example: "nic.main.napi_defer_hard_irqs = 2",
            ..Key::PLAIN
        },
        Key {
            path: "nic.<label>.gro_flush_timeout",
            shape: COUNT,
            about: "Nanoseconds for which GRO may hold packets, and between the polls of a queue whose \
                    interrupt is deferred.",
            risk: "A packet can wait that long.",
            stock: "echo NS > /sys/class/net/NIC/gro_flush_timeout",
            example: "nic.main.gro_flush_timeout = 200000",
            ..Key::PLAIN
        },
        Key {
            path: "nic.<label>.threaded",
            shape: Shape::Bool,
            about: "Threaded NAPI: each queue is polled by a kernel thread, `napi/NIC-ID`, and not in a \
                    softirq. Linux 5.12 or later.",
            risk: "The threads go wherever the scheduler puts them, and wait behind real-time tasks.",
            stock: "echo 1 > /sys/class/net/NIC/threaded",
            example: "nic.main.threaded = true",
            ..Key::PLAIN
        },
    ],
    capture: |host| {
        capture_each(host, |link| {
            let setting = |name: &str| Some((name.to_owned(), read(host, link, name).ok()?));
            let is_valid = |(name, value): &(String, Value)| name != QUEUE_LENGTH || value != 0;
            SETTINGS.into_iter().filter_map(setting).filter(is_valid).collect()
        })
    },
    ..Definition::of(&Attributes)
};

fn path(link: &Link, setting: &str) -> String {
    link.sysfs(if setting == QUEUE_LENGTH { "tx_queue_len" } else { setting })
}

fn read(host: &Host, link: &Link, setting: &str) -> Result<Value, Obstacle> {
    let path = path(link, setting);
    let text = host.files.line(&path).map_err(|error| Obstacle::reading(&path, &error))?;
    Ok(match text.parse::<u64>() {
        Ok(flag @ ..=1) if setting == THREADED => (flag == 1).into(),
        Ok(number) => number.into(),
        Err(_) => text.into(),
    })
}

struct Attributes;

impl Knob<Host, Profile> for Attributes {
    fn name(&self) -> &'static str {
        "link"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let mut wishes = Vec::new();
        for setting in SETTINGS {
            wishes.extend(each(host, profile, setting)?.into_iter().map(|asked| {
                Wish::new(
                    asked.key,
                    &asked.link.name,
                    Slot::new(asked.link.index, setting),
                    asked.value.clone(),
                )
            }));
        }
        Ok(wishes)
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        read(host, &super::link(host, &slot.target)?, &slot.field)
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let link = super::link(host, target)?;
        for Change { field, value } in changes {
            if field == QUEUE_LENGTH {
                let written = host.net.set_queue_length(&link, super::number(value));
                written.map_err(|error| unwritten(&link, QUEUE_LENGTH, error))?;
                continue;
            }
            let path = path(&link, field);
            let number =
                value.as_bool().map_or_else(|| value.clone(), |flag| u8::from(flag).into());
            match host.files.set(&path, &format!("{number}\n")) {
                // Reading back reports it, against this field alone.
                Err(error) if error.kind() == ErrorKind::Unsupported && field == THREADED => {}
                Err(error) if error.kind() == ErrorKind::NotFound => return Err(gone()),
                written => written.map_err(|error| Obstacle::writing(path, &error))?,
            }
        }
        Ok(())
    }

    fn judge(&self, slot: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        Err(match &*slot.field {
            THREADED => {
                Obstacle::Unsupported("the NIC has no NAPI queue to give a thread".to_owned())
            }
            _ => Obstacle::read_back(aim, got),
        })
    }

    fn rival(&self, host: &Host, _: &Profile, slot: &Slot, aim: &Value) -> Option<String> {
        (slot.field == QUEUE_LENGTH)
            .then(|| link_file::sets(host, slot, "TransmitQueueLength", aim))?
    }
}
