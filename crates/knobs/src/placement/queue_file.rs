//! What XPS, RPS, RFS and byte queue limits share: each is a file in every queue's folder.
//!
//! A slot's field is the file's name. Its value is a CPU list, `"off"` or a number.

use std::io;

use engine::{Casualty, Cause, Change, Knob, Obstacle, Slot, Value, Wish};
use linux::net::Link;
use linux::queues::{self, Side};
use linux::{CpuSet, Host};
use nix::errno::Errno;

use super::{plan, port};
use crate::Profile;
use crate::nic::{self, Asked};

pub(super) const OFF: &str = "off";

pub(super) struct QueueFiles {
    pub name: &'static str,
    pub side: Side,
    /// Each file, after its key in a NIC's table.
    pub files: &'static [(&'static str, &'static str)],
    pub resolve: fn(&Host, &Profile) -> Result<Vec<Wish>, Obstacle>,
    /// Why a queue may lack the file.
    pub absent: &'static str,
}

impl QueueFiles {
    /// A wish for `file` in each of a NIC's queues.
    pub fn wishes(
        &self,
        host: &Host,
        ask: &Asked<'_>,
        file: &str,
        wanted: impl Fn(usize) -> Result<Value, Obstacle>,
    ) -> Vec<Wish> {
        let wish = |queue| {
            let wanted = wanted(queue);
            let shown = wanted.clone().unwrap_or_else(|_| ask.value.clone());
            Wish::new(
                ask.key,
                port::shown(&ask.link, self.side, queue),
                port::slot(&ask.link, queue, file),
                shown,
            )
            .unless(wanted.map(drop))
        };
        (0..queues::count(host, &ask.link, self.side)).map(wish).collect()
    }

    /// `file` in each of a NIC's queues, if there are any and all have it.
    fn values(&self, host: &Host, link: &Link, file: &str) -> Option<Vec<Value>> {
        let read = |queue| self.read(host, &port::slot(link, queue, file)).ok();
        let values: Vec<Option<Value>> =
            (0..queues::count(host, link, self.side)).map(read).collect();
        values.into_iter().collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())
    }

    /// The value that `file` has in every one of a NIC's queues.
    pub fn common(&self, host: &Host, link: &Link, file: &str) -> Option<Value> {
        let mut values = self.values(host, link, file)?;
        values.dedup();
        values.pop().filter(|_| values.is_empty())
    }

    /// Every NIC's masks, as profile keys.
    pub fn capture_masks(&self, host: &Host) -> Vec<(String, Value)> {
        let (key, file) = self.files[0];
        let setting = |masks: Vec<Value>| {
            (
                key.to_owned(),
                if masks.iter().all(|mask| mask == OFF) { OFF.into() } else { masks.into() },
            )
        };
        nic::capture_each(host, |link| {
            self.values(host, link, file).map(setting).into_iter().collect()
        })
    }

    fn path(&self, host: &Host, target: &str, file: &str) -> Result<String, Obstacle> {
        let (link, queue) = port::queue(host, target, self.side)?;
        Ok(queues::path(&link, self.side, queue, file))
    }
}

impl Knob<Host, Profile> for QueueFiles {
    fn name(&self) -> &'static str {
        self.name
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        (self.resolve)(host, profile)
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        let path = self.path(host, &slot.target, &slot.field)?;
        let text = host.files.line(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Obstacle::Unsupported(self.absent.to_owned()),
            _ => Obstacle::reading(&path, &error),
        })?;
        let value = match is_mask(&slot.field) {
            true => CpuSet::from_mask(&text).ok().as_ref().map(mask),
            false => text.parse::<u64>().ok().map(Value::from),
        };
        value.ok_or_else(|| Obstacle::Refused(format!("can't make sense of {text:?} in {path}")))
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        changes.iter().try_for_each(|Change { field, value }| {
            let path = self.path(host, target, field)?;
            let text = match is_mask(field) {
                true => plan::online(host, &plan::cpus(value))?.to_mask(),
                false => value.to_string(),
            };
            host.files.set(&path, &format!("{text}\n")).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => port::gone(),
                _ if error.raw_os_error() == Some(Errno::EPERM as i32) => Obstacle::Unsupported(
                    "it takes the host's own CAP_NET_ADMIN, which a user namespace lacks"
                        .to_owned(),
                ),
                _ => Obstacle::writing(path, &error),
            })
        })
    }

    /// An original loses the CPUs that have since gone offline, and a time is rounded to ticks.
    fn judge(&self, slot: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        let is_near = match aim.as_u64().zip(got.as_u64()) {
            Some((aim, got)) => slot.field.ends_with("_time") && aim.abs_diff(got) < 10,
            None => got != OFF && plan::cpus(got).without(&plan::cpus(aim)).is_empty(),
        };
        is_near.then_some(()).ok_or_else(|| Obstacle::read_back(aim, got))
    }

    fn casualties(&self, host: &Host, cause: Cause<'_>) -> Vec<Casualty> {
        let of_file =
            |(key, file): &(&str, &str)| port::casualties(host, cause, key, self.side, file);
        self.files.iter().flat_map(of_file).collect()
    }
}

fn is_mask(file: &str) -> bool {
    file.ends_with("_cpus")
}

pub(super) fn mask(cpus: &CpuSet) -> Value {
    if cpus.is_empty() { OFF.into() } else { cpus.to_string().into() }
}
