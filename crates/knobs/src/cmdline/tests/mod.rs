//! The knob under the real loop, on stand-ins for four kinds of host.

mod hosts;
mod indirect;
mod life;
mod once;
mod round_trip;
mod safety;
mod trial;
mod words;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use engine::{Drift, Job, Journal, Policy, Setting, SettingState, Store};
use linux::files::{Files, MemoryFiles};
use linux::{Host, forward_files};
use tempfile::TempDir;

use crate::{Linux, Profile};

/// Files whose writes can fail, or end the run as a kill would.
#[derive(Default)]
pub(crate) struct Disk {
    pub memory: MemoryFiles,
    pub read_only: Cell<Option<&'static str>>,
    pub writes_left: Cell<Option<usize>>,
    pub writes: RefCell<Vec<String>>,
}

impl Disk {
    fn write(&self, path: &str) -> io::Result<&MemoryFiles> {
        if self.read_only.get().is_some_and(|folder| path.starts_with(folder)) {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        match self.writes_left.take() {
            Some(0) => std::panic::resume_unwind(Box::new("killed")),
            left => self.writes_left.set(left.map(|left| left - 1)),
        }
        self.writes.borrow_mut().push(path.to_owned());
        Ok(&self.memory)
    }
}

impl Files for Disk {
    forward_files!(|this| this.memory => bytes list link exists mode);

    fn set(&self, path: &str, text: &str) -> io::Result<()> {
        self.write(path)?.set(path, text)
    }
    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(path)?.replace(path, bytes)
    }
    fn remove(&self, path: &str) -> io::Result<()> {
        self.write(path)?.remove(path)
    }
    fn symlink(&self, path: &str, target: &str) -> io::Result<()> {
        self.write(path)?.symlink(path, target)
    }
}

/// A host in memory, with a journal, for the knobs whose settings outlive a boot.
pub(crate) struct Rig {
    pub host: Host,
    pub disk: Rc<Disk>,
    pub allow_insecure: bool,
    state: TempDir,
    boots: Cell<u32>,
}

impl Rig {
    pub fn new() -> Self {
        let disk = Rc::new(Disk::default());
        let host = Host::detached().with_files(disk.clone());
        // The journal syncs each write, which is slow on a disk.
        let state = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        Self { host, disk, allow_insecure: true, state, boots: Cell::new(0) }
    }

    pub fn put(&self, path: &str, text: &str) {
        self.disk.memory.replace(path, text.as_bytes()).unwrap();
    }

    pub fn get(&self, path: &str) -> String {
        self.disk.read(path).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// The files that outlive a boot.
    pub fn files(&self) -> BTreeMap<String, String> {
        let mut files = self.disk.memory.0.borrow().files.clone();
        files.retain(|path, _| !["/proc", "/sys", "/run"].iter().any(|top| path.starts_with(top)));
        files
    }

    pub fn next_boot(&self) {
        self.boots.set(self.boots.get() + 1);
        self.disk.memory.0.borrow_mut().files.retain(|path, _| !path.starts_with("/run"));
        self.put("/proc/sys/kernel/random/boot_id", &self.boots.get().to_string());
    }

    fn with<T>(
        &self,
        profile: Option<&str>,
        work: impl FnOnce(&Job<'_, Linux>, &mut Journal<()>) -> T,
    ) -> T {
        let profile = profile.map(|text| Profile::parse("test", text).unwrap());
        let knobs = [super::KNOB.knob, crate::modules::KNOB.knob];
        let policy = Policy { allow_insecure: self.allow_insecure, ..Policy::default() };
        let store = Store::new(self.state.path(), self.boots.get().to_string());
        let mut journal = Journal::open(&store, true).unwrap().unwrap();
        work(
            &Job {
                knobs: &knobs,
                host: &self.host,
                profile: profile.as_ref(),
                policy,
                held_back: None,
            },
            &mut journal,
        )
    }

    /// All or nothing. The error is the message that a user would get.
    pub fn apply(&self, profile: &str) -> Result<Vec<Setting>, String> {
        let outcome = self.with(Some(profile), |job, journal| {
            let settings =
                job.attempt(journal, true, &mut |_| ()).map_err(|why| why.to_string())?;
            journal.commit(()).unwrap();
            Ok(settings)
        });
        outcome.inspect_err(|_| self.recover())
    }

    /// What the next command does first, after a kill.
    pub fn recover(&self) {
        assert_eq!(self.with(None, |job, journal| job.abort(journal)), []);
    }

    /// What the daemon does; with no profile, a rollback.
    pub fn apply_best_effort(&self, profile: Option<&str>) -> Vec<Setting> {
        self.with(profile, |job, journal| {
            let settings = job.apply_best_effort(journal, Drift::Overwrite);
            journal.save().unwrap();
            settings
        })
    }

    pub fn rollback(&self) {
        let settings = self.apply_best_effort(None);
        assert!(!settings.iter().any(|row| row.state.is_difference(false)), "{settings:?}");
    }

    pub fn diff(&self, profile: &str) -> Vec<Setting> {
        self.with(Some(profile), |job, journal| job.plan(journal.state.undo.clone()))
    }

    pub fn states(&self, profile: &str) -> Vec<SettingState> {
        self.diff(profile).iter().map(|row| row.state).collect()
    }
}
