//! The ways to run the loop: without writes, in a transaction, in reverse, or as best it can.

use std::sync::atomic::AtomicBool;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ledger::{Ledger, Transaction, Trouble};
use crate::pass::{Mode, Pass};
use crate::{Books, Host, Journal, JournalError, Knob, Setting, SettingState};

/// What the operator allows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy<'a> {
    pub allow_insecure: bool,
    pub no_link_reset: bool,
    /// What can't be set fails an attempt.
    pub strict: bool,
    /// Look for rivals of every setting, not only of contested ones.
    pub name_rivals: bool,
    /// Set by a signal, it fails an attempt before its next write.
    pub interrupted: Option<&'a AtomicBool>,
}

/// What [`Job::settle`] does about a setting that held and no longer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    /// Write it, whatever happened before.
    Overwrite,
    /// Write it, but back off from a rival. `now` is in seconds since boot.
    Repair { now: u64 },
    /// Leave it. Settings that have not yet held are still written.
    Report { now: u64 },
}

/// Why an attempt stopped.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", describe(.0))]
    Settings(Vec<Setting>),
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Journal(#[from] JournalError),
}

fn describe(settings: &[Setting]) -> String {
    const MOST: usize = 12;
    let line = |setting: &Setting| {
        let reason = setting.reason.as_deref().unwrap_or(setting.state.name());
        format!("{}: {reason}", setting.subject())
    };
    let mut lines: Vec<_> = settings.iter().take(MOST).map(line).collect();
    if settings.len() > MOST {
        lines.push(format!("and {} more", settings.len() - MOST));
    }
    lines.join("\n")
}

/// A host, its knobs in writing order, and the profile to lay over the originals.
pub struct Job<'a, H, P> {
    pub knobs: &'a [&'a dyn Knob<H, P>],
    pub host: &'a H,
    /// None leaves only the originals, which is a rollback.
    pub profile: Option<&'a P>,
    pub policy: Policy<'a>,
}

impl<H: Host, P> Job<'_, H, P> {
    /// Compares, and writes nothing.
    pub fn plan(&self, mut books: Books) -> Vec<Setting> {
        Pass::new(self, Mode::Plan, &mut books).run().expect("only an attempt stops early")
    }

    /// Writes in a transaction, which it opens if need be and leaves open: the caller commits or
    /// aborts. `preview` sees the plan before the first write. `retry` gives writes that the
    /// kernel called unsupported another chance, as another profile may have unblocked them.
    pub fn attempt<R: Default + Serialize + DeserializeOwned>(
        &self,
        journal: &mut Journal<R>,
        retry: bool,
        preview: &mut dyn FnMut(&[Setting]),
    ) -> Result<Vec<Setting>, Failure> {
        let books = &mut journal.state.books;
        books.transaction.get_or_insert_with(|| Transaction {
            pid: std::process::id(),
            before: Ledger::default(),
            originals: books.originals.clone(),
        });
        for entry in books.originals.entries() {
            entry.trouble.take_if(|trouble| retry || !matches!(trouble, Trouble::Unsupported(_)));
            entry.strikes = Default::default();
        }

        // Finds refusals before any write, and lets one save cover nearly every original.
        let plan = Pass::new(self, Mode::Prepare, journal).run()?;
        self.vet(&plan)?;
        preview(&plan);
        let settings = Pass::new(self, Mode::Attempt, journal).run()?;
        self.vet(&settings)?;
        Ok(settings)
    }

    /// The settings, if any, for which an attempt would fail.
    pub fn vet(&self, settings: &[Setting]) -> Result<(), Failure> {
        let fatal = |setting: &&Setting| {
            setting.refused
                || self.policy.strict && setting.state.is_left_out() && !setting.restoring
        };
        let fatal: Vec<_> = settings.iter().filter(fatal).cloned().collect();
        if fatal.is_empty() { Ok(()) } else { Err(Failure::Settings(fatal)) }
    }

    /// Undoes the open transaction, if there is one, and returns the settings that it could not
    /// undo. Their originals stay in the journal.
    pub fn abort<R: Default + Serialize + DeserializeOwned>(
        &self,
        journal: &mut Journal<R>,
    ) -> Vec<Setting> {
        let Some(transaction) = &mut journal.state.books.transaction else { return Vec::new() };
        transaction.before.entries().for_each(|entry| entry.trouble = None);
        let undo = Job { profile: None, policy: Policy::default(), ..*self };
        let mut settings =
            Pass::new(&undo, Mode::Abort, journal).run().expect("only an attempt stops early");
        settings.retain(|setting| setting.state == SettingState::Failed);

        let books = &mut journal.state.books;
        let transaction = books.transaction.take().expect("checked above");
        books.originals = transaction.originals;
        for (knob, page) in transaction.before.0 {
            for (slot, entry) in page.0 {
                books.originals.page(&knob).entry(slot).or_insert(entry);
            }
        }
        // If this fails the transaction stays on disk, and the next run undoes it again.
        drop(journal.save());
        settings
    }

    /// Writes what it can, and reports the rest. The caller saves the journal afterwards.
    pub fn settle<R: Default + Serialize + DeserializeOwned>(
        &self,
        journal: &mut Journal<R>,
        drift: Drift,
    ) -> Vec<Setting> {
        Pass::new(self, Mode::Settle(drift), journal).run().expect("only an attempt stops early")
    }
}
