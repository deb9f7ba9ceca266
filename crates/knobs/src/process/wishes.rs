//! What one `[process.LABEL]` table asks of each thread.

use std::collections::HashSet;

use engine::{Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::process::{Policy, Process, Thread};

use super::affinity::Layout;
use super::selector::{self, Selector};
use super::thread_id::{ThreadId, shown};
use super::{AFFINITY, FIELDS, POLICY, PRIORITY, keys, real_time};
use crate::{Profile, toml_value};

struct Ask {
    key: String,
    field: &'static str,
    value: Value,
    /// False for the priority that goes with a policy.
    is_written: bool,
}

fn asks(profile: &Profile, label: &str, policy: Option<Policy>) -> Vec<Ask> {
    let ask = |field| {
        let key = format!("process.{label}.{field}");
        let written = profile.get(&key).cloned();
        // The kernel sets the two together, so they are journalled together.
        let implied = policy.filter(|_| field == PRIORITY).map(|it| u8::from(it.is_real_time()));
        let is_written = written.is_some();
        Some(Ask { key, field, value: written.or(implied.map(Value::from))?, is_written })
    };
    FIELDS.into_iter().filter_map(ask).collect()
}

pub(super) fn add(host: &Host, profile: &Profile, label: &str, wishes: &mut Vec<Wish>) {
    let Some(table) = profile.get(&format!("process.{label}.match")) else { return };
    let policy = keys::policy(profile, label);
    let mut asks = asks(profile, label, policy);
    let is_real_time = policy.is_some_and(Policy::is_real_time);
    let is_scheduling = |ask: &Ask| matches!(ask.field, POLICY | PRIORITY);

    // Refused even with no process yet, or the daemon would meet it with nobody watching.
    if is_real_time && let Err(reason) = real_time::check_host(host, profile) {
        block(wishes, asks.iter().take(1), "", &Obstacle::Refused(reason));
        asks.retain(|ask| !is_scheduling(ask));
    }
    let layout = asks.last().filter(|ask| ask.field == AFFINITY);
    let layout = layout.map(|ask| Layout::new(host, &ask.value)).transpose();
    let layout = layout.unwrap_or_else(|obstacle| {
        block(wishes, asks.pop().iter(), "", &obstacle);
        None
    });

    let processes = host.processes();
    let selector =
        if processes.hidden { Err(selector::hidden()) } else { Selector::new(host, table) };
    let selector = match selector {
        Ok(selector) => selector,
        Err(obstacle) => return block(wishes, asks.iter(), "", &obstacle),
    };
    let selection = selector.select(&processes);
    if selection.is_partial {
        let reason = format!("only root can tell which processes match {}", toml_value(table));
        block(wishes, asks.iter(), "", &Obstacle::Unreadable(reason));
    } else if selection.processes.is_empty() {
        let reason = format!("no process matches {}", toml_value(table));
        block(wishes, asks.iter(), "", &Obstacle::Waiting(reason));
    }

    let barred: HashSet<u32> = (selection.processes.iter())
        .filter(|it| is_real_time && !selector.names_a_user() && !real_time::is_trusted(host, it))
        .map(|process| process.pid)
        .collect();
    for process in selection.processes.iter().filter(|process| barred.contains(&process.pid)) {
        let reason = "a real-time policy goes only to root's processes and system services; name \
                      this one's `user` in `match` to allow it";
        let policy = asks.iter().filter(|ask| ask.field == POLICY);
        block(wishes, policy, &shown(process, process.pid), &Obstacle::Unsupported(reason.into()));
    }

    let mut threads: Vec<(&Process, &Thread)> = (selection.processes.iter())
        .flat_map(|&process| process.threads().iter().map(move |thread| (process, thread)))
        .collect();
    threads.sort_by_key(|(_, thread)| (thread.started, thread.id));
    let cpus = layout.map(|layout| layout.assign(threads.iter().map(|(_, it)| &*it.affinity)));
    wishes.reserve(threads.len() * asks.len());
    for (at, (process, thread)) in threads.into_iter().enumerate() {
        let (target, shown) = (ThreadId::of(process, thread).target(), shown(process, thread.id));
        let is_barred = barred.contains(&process.pid);
        for ask in asks.iter().filter(|ask| !(is_barred && is_scheduling(ask))) {
            let value = cpus.as_ref().filter(|_| ask.field == AFFINITY).map(|cpus| &cpus[at]);
            let value = value.unwrap_or(&ask.value).clone();
            wishes.push(Wish::new(&*ask.key, &*shown, Slot::new(&*target, ask.field), value));
        }
    }
}

fn block<'a>(
    wishes: &mut Vec<Wish>,
    asks: impl Iterator<Item = &'a Ask>,
    shown: &str,
    obstacle: &Obstacle,
) {
    let blocked = |ask: &Ask| Wish::blocked(&ask.key, shown, ask.value.clone(), obstacle.clone());
    wishes.extend(asks.filter(|ask| ask.is_written).map(blocked));
}
