//! The daemon's work: tuning at boot, and again whenever something has changed.

use engine::{Drift, Job};
use knobs::{Profile, Stage};

use super::{Journal, Tuner, knobs_where};
use crate::record::Active;
use crate::{Action, Config, Error, OnDrift, Report, Status};

/// Which knobs an event concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Everything,
    Processes,
}

impl Scope {
    pub(super) fn covers(self, stage: Stage) -> bool {
        self == Self::Everything || stage == Stage::Processes
    }
}

impl Tuner {
    /// Takes the profile of hosttune.toml, unless an operator has applied one or rolled back.
    /// Returns what that changed.
    pub fn configure(&self, config: &Config) -> Result<Option<Report>, Error> {
        if self.is_disabled() || !self.peek()?.record.follows_config() {
            return Ok(None);
        }
        let mut journal = self.lock(None)?;
        let record = &journal.state.record;
        let current = |active: &Active| {
            active.configured_as.as_ref() == Some(&config.profile)
                && active.allow_insecure == config.allow_insecure
        };
        if !record.follows_config() || record.active.as_ref().is_some_and(current) {
            return Ok(None);
        }
        let choice = self.paths.catalog().choose(&config.profile)?;
        self.pick(&choice, false).map_err(Error::Mismatch)?;
        let active = Active {
            choice,
            allow_insecure: config.allow_insecure,
            forced: false,
            no_link_reset_in: None,
            configured_as: Some(config.profile.clone()),
        };
        self.decide(&mut journal, Some(active), Action::Configure)?;
        Ok(Some(self.finish(&mut journal, Action::Configure)))
    }

    /// Checks the active profile and writes what is due. None if a command holds the lock. Also
    /// returns the profile, if one is in force.
    pub fn repair(
        &self,
        scope: Scope,
        on_drift: OnDrift,
    ) -> Result<Option<(Status, Option<Profile>)>, Error> {
        if self.is_disabled() {
            return Ok(Some((self.status()?, None)));
        }
        self.require_root()?;
        let Some(mut journal) = Journal::open(&self.store(), false)? else { return Ok(None) };
        self.recover(&mut journal);

        let (active, now) = (journal.state.record.active.clone(), self.now());
        let profile = match active
            .as_ref()
            .map(|active| self.pick(&active.choice, active.forced))
            .transpose()
        {
            Ok(profile) => profile,
            // Such as an image on another instance type: nothing is written, and nothing undone.
            Err(why) => return Ok(Some((self.unfit_status(&journal.state.record, why), None))),
        };
        let drift = match on_drift {
            OnDrift::Repair => Drift::Repair { now: now.uptime as u64 },
            OnDrift::Report => Drift::Report { now: now.uptime as u64 },
        };
        let knobs = knobs_where(|stage| scope.covers(stage));
        let job = Job { knobs: &knobs, ..self.job(profile, self.policy(active.as_ref())) };
        let mut settings = job.settle(&mut journal, drift);
        self.name_tuned(&mut settings);
        journal.state.record.count(&settings, &now);

        let mut report = Report::of_writes(profile.map(|profile| profile.name.clone()), settings);
        report.warnings.extend(journal.save().err().map(|error| error.to_string()));
        Ok(Some((self.status_of(&journal.state.record, profile, report), profile.cloned())))
    }

    pub(super) fn is_disabled(&self) -> bool {
        let cmdline = self.host.files.read("/proc/cmdline").unwrap_or_default();
        cmdline.split_whitespace().rev().find_map(|word| {
            match word.split_once('=').unwrap_or((word, "1")) {
                ("hosttune.disable", value) => Some(!matches!(value, "0" | "no" | "false" | "off")),
                _ => None,
            }
        }) == Some(true)
    }
}
