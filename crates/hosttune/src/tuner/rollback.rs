//! Going back: on request, after a crash, or when nobody confirms. None of it stops at a failure.

use std::time::Duration;

use engine::{Drift, Failure, SettingState};

use super::{Journal, Tuner};
use crate::record::{Active, Record};
use crate::{Action, Error, Report, guard};

impl Tuner {
    /// Back to the untuned host, or to what was active after an entry of the history.
    pub fn rollback(&self, to: Option<u64>) -> Result<Report, Error> {
        let mut journal = self.lock(None)?;
        let active = match to {
            None | Some(0) => None,
            Some(number) => self.log().active_after(number, journal.state.record.last_event)?,
        };
        let active = active.map(|active| Active { configured_as: None, ..active });
        if let Some(active) = &active {
            self.pick(&active.choice, active.forced).map_err(Error::Mismatch)?;
        }
        self.decide(&mut journal, active, Action::Rollback)?;
        Ok(self.finish(&mut journal, Action::Rollback))
    }

    /// Waits until nothing is left to undo, undoing what falls due. This is `tunectl guard`.
    pub fn guard(&self) -> Result<(), Error> {
        self.require_root()?;
        loop {
            let mut journal = Journal::open(&self.store(), true)?.expect("it waited");
            self.recover(&mut journal);
            if journal.state.record.probation.is_none() {
                guard::dismiss(&self.host, &self.paths);
                return Ok(());
            }
            drop(journal);
            // Without the lock, whose every release wakes the daemon.
            let left = || Some(self.peek().ok()?.record.probation?.seconds_left(&self.now()));
            while let Some(seconds) = left().filter(|&seconds| seconds > 0.0) {
                std::thread::sleep(Duration::from_secs_f64(seconds.clamp(0.01, 1.0)));
            }
        }
    }

    /// Leaves the host wholly in one state. The caller holds the lock, so a transaction's owner
    /// is dead.
    pub(super) fn recover(&self, journal: &mut Journal) {
        if journal.state.books.uncommitted_by().is_some() {
            tracing::warn!("undoing an apply or a trial that was cut short");
            if let Err(stuck) = self.undo(journal) {
                tracing::error!("can't undo {stuck}");
            }
        }
        if journal.state.record.unfinished {
            tracing::warn!("finishing a rollback that was cut short");
            let action = self.log().action(journal.state.record.last_event);
            self.finish_unattended(journal, action.unwrap_or(Action::Rollback));
        }
        if let Some(probation) = journal.state.record.probation.clone()
            && probation.seconds_left(&self.now()) == 0.0
        {
            tracing::warn!("undoing an apply that was not confirmed in time");
            // The way back in matters more than the books: it is taken even if they can't be kept.
            if let Err(error) = self.decide(journal, probation.previous.clone(), Action::Revert) {
                tracing::error!("{error}");
                journal.state.record = self.decided(&journal.state.record, probation.previous);
            }
            self.finish_unattended(journal, Action::Revert);
        }
    }

    /// Nobody is there to read a report and try again, so this does both.
    fn finish_unattended(&self, journal: &mut Journal, action: Action) {
        const RETRIES: usize = 3;
        let mut settings = self.finish(journal, action).settings;
        for retry in 0..=RETRIES {
            settings.retain(|setting| setting.state == SettingState::Failed);
            if settings.is_empty() {
                return;
            } else if retry < RETRIES {
                std::thread::sleep(Duration::from_secs(1));
                settings = self.settle(journal).settings;
                drop(journal.save());
            }
        }
        tracing::error!("can't put back {}", Failure::Settings(settings));
    }

    /// Commits to a profile before its writes, so that whoever comes next can finish them.
    pub(super) fn decide(
        &self,
        journal: &mut Journal,
        active: Option<Active>,
        action: Action,
    ) -> Result<(), Error> {
        let record = self.decided(&journal.state.record, active);
        // A full disk must not stand in the way, so the history may go without.
        drop(self.log().write(
            record.last_event,
            record.since,
            action,
            record.active.as_ref(),
            &[],
        ));
        Ok(journal.commit(record)?)
    }

    fn decided(&self, old: &Record, active: Option<Active>) -> Record {
        Record {
            active,
            probation: None,
            unfinished: true,
            last_event: old.last_event + 1,
            since: self.now().unix,
            ..old.clone()
        }
    }

    fn settle(&self, journal: &mut Journal) -> Report {
        let active = journal.state.record.active.clone();
        // A named profile is set though it has stopped fitting. An `auto` with no candidate left
        // stands for the untuned host, since the change that is being undone must still go.
        let profile = active.as_ref().and_then(|active| self.pick(&active.choice, true).ok());
        let job = self.job(profile, self.policy(active.as_ref()));
        let settings = job.settle(journal, Drift::Overwrite);
        journal.state.record.count(&settings, &self.now());
        Report::of_writes(profile.map(|profile| profile.name.clone()), settings)
    }

    pub(super) fn finish(&self, journal: &mut Journal, action: Action) -> Report {
        let mut report = self.settle(journal);
        let record = &mut journal.state.record;
        record.unfinished = false;
        let (number, active) = (record.last_event, record.active.as_ref());
        let logged = self.log().write(number, record.since, action, active, &report.settings);
        let troubles = [logged.err(), journal.save().err().map(Error::from)];
        report.warnings.extend(troubles.iter().flatten().map(Error::to_string));
        report
    }
}
