//! Scheduler policy, priority, nice value and affinity, for every thread of the matching processes.
//!
//! A slot's target is a [`ThreadId`], and its field one of the four.

mod affinity;
mod capture;
mod heirs;
mod keys;
mod real_time;
mod selector;
mod thread_id;
mod watcher;
mod wishes;

use std::io;

use engine::{Change, Heir, Held, Knob, Obstacle, Slot, Value, Wish};
use linux::process::{Policy, Thread};
use linux::{CpuSet, Host};
use nix::errno::Errno;

use self::thread_id::ThreadId;
pub use self::watcher::ProcessWatcher;
use crate::{Definition, Profile, Stage};

pub(crate) static KNOB: Definition = Definition {
    keys: keys::KEYS,
    check: keys::check,
    capture: capture::capture,
    stage: Stage::Processes,
    ..Definition::of(&Scheduler)
};

const POLICY: &str = "policy";
const PRIORITY: &str = "priority";
const NICE: &str = "nice";
const AFFINITY: &str = "affinity";
const FIELDS: [&str; 4] = [POLICY, PRIORITY, NICE, AFFINITY];

struct Scheduler;

impl Knob<Host, Profile> for Scheduler {
    fn name(&self) -> &'static str {
        "process"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let mut found = Vec::new();
        for label in profile.labels("process") {
            wishes::add(host, profile, label, &mut found);
        }
        Ok(found)
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        let processes = host.processes();
        if processes.hidden {
            return Err(selector::hidden());
        }
        let thread = ThreadId::parse(&slot.target).and_then(|id| id.find(&processes));
        match thread.ok_or_else(exited)? {
            Thread { policy: Policy::Special, .. } => Err(Obstacle::Unsupported(
                "its policy, such as deadline, has parameters that could not be put back".into(),
            )),
            thread => Ok(value(thread, &slot.field)),
        }
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        // Read afresh, so that no stranger who has been given the id since is touched.
        let id = ThreadId::parse(target).ok_or_else(exited)?;
        let thread = host.sched.thread(id.pid, id.thread).filter(|now| now.started == id.started);
        let thread = thread.ok_or_else(exited)?;
        let new = |field| changes.iter().find(|one| one.field == field).map(|one| &one.value);

        // First, so that a real-time thread never runs on a CPU that it should leave.
        if let Some(cpus) = new(AFFINITY).and_then(Value::as_str) {
            affinity::set(host, thread.id, cpus).map_err(|error| explain(AFFINITY, &error))?;
        }
        if new(POLICY).or(new(PRIORITY)).is_some() {
            let policy = new(POLICY).and_then(Value::as_str).and_then(Policy::named);
            let policy = policy.unwrap_or(thread.policy);
            let priority =
                new(PRIORITY).and_then(Value::as_u64).map_or(thread.priority, |n| n as u32);
            let priority = if policy.is_real_time() { priority.max(1) } else { 0 };
            (host.sched.set_policy(thread.id, policy, priority))
                .map_err(|error| explain(POLICY, &error))?;
        }
        if let Some(nice) = new(NICE).and_then(Value::as_i64) {
            host.sched.set_nice(thread.id, nice as i32).map_err(|error| explain(NICE, &error))?;
        }
        Ok(())
    }

    /// The kernel leaves out CPUs that are offline, or that the thread's cgroup may not use.
    fn judge(&self, slot: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        (slot.field == AFFINITY && is_subset(got, aim))
            .then_some(())
            .ok_or_else(|| Obstacle::read_back(aim, got))
    }

    fn context(&self, host: &Host, slot: &Slot) -> Value {
        heirs::context(host, slot)
    }

    fn heirs(&self, host: &Host, held: &[Held<'_>]) -> Vec<Heir> {
        heirs::find(host, held)
    }
}

fn value(thread: &Thread, field: &str) -> Value {
    match field {
        POLICY => thread.policy.name().into(),
        PRIORITY => thread.priority.into(),
        NICE => thread.nice.into(),
        _ => thread.affinity.as_str().into(),
    }
}

fn is_subset(part: &Value, whole: &Value) -> bool {
    let cpus = |list: &Value| list.as_str()?.parse::<CpuSet>().ok();
    cpus(part).zip(cpus(whole)).is_some_and(|(part, whole)| part.without(&whole).is_empty())
}

fn exited() -> Obstacle {
    Obstacle::Gone("it has exited".to_owned())
}

fn explain(field: &str, error: &io::Error) -> Obstacle {
    match (Errno::from_raw(error.raw_os_error().unwrap_or(0)), field) {
        (Errno::ESRCH, _) => exited(),
        (Errno::EINVAL, AFFINITY) => {
            Obstacle::Unsupported("its cgroup may use none of those CPUs".to_owned())
        }
        (Errno::EPERM, POLICY) => Obstacle::Refused(
            "the kernel refuses that policy (EPERM): it takes CAP_SYS_NICE and, on a kernel with \
             RT_GROUP_SCHED, a real-time budget for the process's cgroup"
                .to_owned(),
        ),
        _ => Obstacle::Refused(format!("can't set its {field}: {error}")),
    }
}
