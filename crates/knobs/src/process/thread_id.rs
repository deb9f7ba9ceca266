//! How the journal knows a thread. Ids are reused; an id and a start time are not.

use linux::process::{Process, Processes, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ThreadId {
    pub pid: u32,
    pub thread: u32,
    pub started: u64,
}

impl ThreadId {
    pub fn of(process: &Process, thread: &Thread) -> Self {
        Self { pid: process.pid, thread: thread.id, started: thread.started }
    }

    pub fn target(self) -> String {
        format!("{}/{}@{}", self.pid, self.thread, self.started)
    }

    pub fn parse(target: &str) -> Option<Self> {
        let (pid, rest) = target.split_once('/')?;
        let (thread, started) = rest.split_once('@')?;
        Some(Self {
            pid: pid.parse().ok()?,
            thread: thread.parse().ok()?,
            started: started.parse().ok()?,
        })
    }

    /// Its process, unless a later one has taken the id.
    pub fn process(self, processes: &Processes) -> Option<&Process> {
        processes.get(self.pid).filter(|process| process.started <= self.started)
    }

    pub fn find(self, processes: &Processes) -> Option<&Thread> {
        self.process(processes)?.thread(self.thread).filter(|now| now.started == self.started)
    }
}

/// `nginx[812]`, as reports name a thread.
pub(super) fn shown(process: &Process, thread: u32) -> String {
    format!("{}[{thread}]", linux::printable(&process.name))
}
