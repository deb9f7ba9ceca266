//! `apply`: all or nothing.

use std::sync::atomic::Ordering;

use engine::{Failure, Policy, Setting};
use knobs::{Choice, Profile};
use linux::Identity;

use super::{Journal, Options, Tuner};
use crate::record::{Active, Probation, Record};
use crate::report::rival_warnings;
use crate::{Action, Error, Report, guard};

impl Tuner {
    /// Makes `choice` the active profile, or with None applies the active one again. `warn` hears
    /// of rivals before anything is written.
    pub fn apply(
        &self,
        choice: Option<Choice>,
        options: Options<'_>,
        warn: &mut dyn FnMut(&str),
    ) -> Result<Report, Error> {
        self.require_root()?;
        if let Some(choice) = &choice {
            self.admit(choice, options.force)?;
        }
        let mut journal = self.lock(options.interrupted)?;
        let active = self.activate(choice, &journal.state.record, options)?;
        let profile = self.admit(&active.choice, active.forced)?;
        if options.confirm_within.is_some() {
            self.post_guard()?;
        }

        let job = self.job(Some(profile), self.policy_for(&active, options));
        let is_new =
            journal.state.record.active.as_ref().is_none_or(|old| old.choice != active.choice);
        let mut preview = |plan: &[Setting]| {
            self.warnings(plan, profile, options).iter().for_each(|line| warn(line))
        };
        let attempt = job.attempt(&mut journal, is_new || options.strict, &mut preview);
        let settings =
            self.conclude(&mut journal, attempt.map_err(Error::Refused), &active, options)?;
        let warnings = self.warnings(&settings, profile, options);
        Ok(Report { warnings, ..Report::of_writes(Some(profile.name.clone()), settings) })
    }

    /// What `apply` would do, or the error that it would give. It needs no root.
    pub fn dry_run(&self, choice: Option<Choice>, options: Options<'_>) -> Result<Report, Error> {
        let state = self.peek()?;
        let active = self.activate(choice, &state.record, options)?;
        let profile = self.admit(&active.choice, active.forced)?;
        let job = self.job(Some(profile), self.policy_for(&active, options));
        let settings = job.plan(state.books);
        job.vet(&settings).map_err(Error::Refused)?;
        let warnings = self.warnings(&settings, profile, options);
        Ok(Report { warnings, ..Report::of_plan(Some(profile.name.clone()), settings) })
    }

    /// Keeps an apply that was to be undone. False if none was waiting.
    pub fn confirm(&self) -> Result<bool, Error> {
        let mut journal = self.lock(None)?;
        let mut record = journal.state.record.clone();
        if record.probation.take().is_none() {
            let reverted =
                self.history()?.entries.pop().filter(|last| last.action == Action::Revert);
            return reverted.map_or(Ok(false), |last| {
                Err(Error::Other(format!(
                    "too late: the apply was undone at {}; apply it again",
                    last.time
                )))
            });
        }
        record.last_event += 1;
        self.log().write(
            record.last_event,
            self.now().unix,
            Action::Confirm,
            record.active.as_ref(),
            &[],
        )?;
        journal.commit(record)?;
        Ok(true)
    }

    pub(super) fn post_guard(&self) -> Result<(), Error> {
        if !self.live {
            return Ok(());
        }
        guard::post(&self.host, &self.paths).map_err(|error| {
            Error::Other(format!("can't start the process that would undo this: {error}"))
        })
    }

    /// Naming a profile needs consent anew; the active one keeps what it has.
    pub(super) fn activate(
        &self,
        choice: Option<Choice>,
        record: &Record,
        options: Options<'_>,
    ) -> Result<Active, Error> {
        let kept = record.active.as_ref().filter(|_| choice.is_none());
        Ok(Active {
            allow_insecure: options.allow_insecure
                || kept.is_some_and(|active| active.allow_insecure),
            forced: options.force || kept.is_some_and(|active| active.forced),
            no_link_reset_in: options.no_link_reset.then(|| self.now().boot),
            configured_as: None,
            choice: choice
                .or_else(|| kept.map(|active| active.choice.clone()))
                .ok_or(Error::NothingActive)?,
        })
    }

    pub(super) fn policy_for<'a>(&self, active: &Active, options: Options<'a>) -> Policy<'a> {
        Policy {
            strict: options.strict,
            name_rivals: true,
            interrupted: options.interrupted,
            ..self.policy(Some(active))
        }
    }

    /// The profile to apply, or a refusal that names one that fits.
    fn admit<'c>(&self, choice: &'c Choice, forced: bool) -> Result<&'c Profile, Error> {
        self.pick(choice, forced).map_err(|why| {
            let Choice::Named(wanted) = choice else {
                return Error::Mismatch(format!("{why}; `tunectl list` shows what each is for"));
            };
            let offered: Vec<_> = self.paths.catalog().all().into_iter().flatten().collect();

            Error::Mismatch(match wanted.auto_among(&offered, &Identity::of(&self.host)) {
                Some(other) => {
                    format!("{why}; {} fits, or --force applies this one anyway", other.name)
                }
                None => format!(
                    "{why}; `tunectl list` shows which do, or --force applies this one anyway"
                ),
            })
        })
    }

    pub(super) fn warnings(
        &self,
        settings: &[Setting],
        profile: &Profile,
        options: Options<'_>,
    ) -> Vec<String> {
        let mut warnings = rival_warnings(settings);
        if profile.entries().next().is_none() && !settings.is_empty() {
            warnings.push(format!("{} sets nothing, so applying it is a rollback", profile.name));
        }
        if self.tuned_runs() {
            warnings.push(
                "tuned is running and may undo settings; add tuned = \"stopped\" to [services]"
                    .to_owned(),
            );
        }
        if options.confirm_within.is_some() && !profile.under("cmdline").is_empty() {
            warnings.push(
                "--confirm-within can't protect kernel arguments: a host that they keep from booting can't undo them".to_owned(),
            );
        }
        warnings
    }

    /// Commits an attempt that went well, and undoes one that didn't or that can't be committed.
    pub(super) fn conclude(
        &self,
        journal: &mut Journal,
        attempt: Result<Vec<Setting>, Error>,
        active: &Active,
        options: Options<'_>,
    ) -> Result<Vec<Setting>, Error> {
        attempt
            .and_then(|settings| {
                self.commit(journal, active, &settings, options).map(|()| settings)
            })
            .map_err(|cause| self.abort(journal, cause))
    }

    fn commit(
        &self,
        journal: &mut Journal,
        active: &Active,
        settings: &[Setting],
        options: Options<'_>,
    ) -> Result<(), Error> {
        if options.interrupted.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Error::Refused(Failure::Interrupted));
        }
        let (old, now) = (&journal.state.record, self.now());
        // A second unconfirmed apply still falls back on the last confirmed one.
        let previous = old.probation.as_ref().map_or(&old.active, |probation| &probation.previous);
        let probation = options.confirm_within.map(|within| Probation {
            previous: previous.clone(),
            began: now.clone(),
            seconds: within.as_secs_f64(),
        });
        let mut record = Record { active: Some(active.clone()), probation, ..old.clone() };
        if record.active != old.active
            || record.probation != old.probation
            || settings.iter().any(Setting::changed)
        {
            record.last_event += 1;
            record.since = now.unix;
            self.log().write(record.last_event, now.unix, Action::Apply, Some(active), settings)?;
        }
        Ok(journal.commit(record)?)
    }
}
