//! Trying profiles in a transaction that never commits.

use engine::{Job, Policy};
use knobs::{Profile, Stage};

use super::{Journal, Scope, Tuner, knobs_where};
use crate::{Error, Report};

/// Holds the lock, so the daemon leaves the host alone. The host goes back when this is dropped,
/// or by the guard's hand if the process is killed. Boot files are never touched.
pub struct Trial<'a> {
    tuner: &'a Tuner,
    journal: Journal,
    allow_insecure: bool,
}

impl Tuner {
    pub fn trial(&self, allow_insecure: bool) -> Result<Trial<'_>, Error> {
        let journal = self.lock(None)?;
        if journal.state.record.probation.is_some() {
            // The trial's hold on the lock would keep it from being undone in time.
            let message = "an apply is waiting to be confirmed; run `tunectl confirm` first";
            return Err(Error::Other(message.to_owned()));
        }
        self.post_guard()?;
        Ok(Trial { tuner: self, journal, allow_insecure })
    }
}

impl Trial<'_> {
    /// The profile in force before the trial.
    pub fn active(&self) -> Option<&Profile> {
        let active = self.journal.state.record.active.as_ref()?;
        self.tuner.pick(&active.choice, active.forced).ok()
    }

    /// Tunes the host as applying `profile` would. After an error it is as before the trial.
    pub fn set(&mut self, profile: &Profile, scope: Scope) -> Result<Report, Error> {
        let knobs = knobs_where(|stage| scope.covers(stage) && stage != Stage::Boot);
        let policy = Policy { allow_insecure: self.allow_insecure, ..Policy::default() };
        let job = Job { knobs: &knobs, ..self.tuner.job(Some(profile), policy) };
        match job.attempt(&mut self.journal, false, &mut |_| {}) {
            Ok(settings) => Ok(Report::of_writes(Some(profile.name.clone()), settings)),
            Err(failure) => Err(self.tuner.abort(&mut self.journal, Error::Refused(failure))),
        }
    }

    /// Puts the host back as it was before the trial, which can then go on.
    pub fn reset(&mut self) -> Result<(), Error> {
        let ended = |stuck| Error::PartlyChanged { cause: "the trial has ended".to_owned(), stuck };
        self.tuner.undo(&mut self.journal).map_err(ended)
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.reset() {
            tracing::error!("{error}");
        }
    }
}
