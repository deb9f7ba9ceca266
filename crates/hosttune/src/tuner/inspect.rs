//! Looking without touching. None of this takes the lock or needs root.

use std::os::unix::net::UnixStream;

use engine::{Books, Policy, SettingState, State};
use knobs::{Choice, Profile};
use linux::Host;

use super::{Options, Tuner};
use crate::history::timestamp;
use crate::record::Record;
use crate::{Error, Health, History, Report, Status};

impl Tuner {
    /// The host against `choice`, or against the active profile.
    pub fn diff(&self, choice: Option<Choice>, options: Options<'_>) -> Result<Report, Error> {
        let state = self.peek()?;
        let (named, unfinished) = (choice.is_some(), self.unfinished(&state));
        if !named && state.record.active.is_none() && !state.books.is_empty() {
            // What a rollback has yet to put back, or to get past a reboot.
            let report = Report::of_plan(None, self.job(None, Policy::default()).plan(state.books));
            return Ok(Report { warnings: unfinished.into_iter().collect(), ..report });
        }
        let mut active = self.activate(choice, &state.record, options)?;
        if !named {
            active.no_link_reset_in =
                state.record.active.and_then(|active| active.no_link_reset_in);
        }
        let profile = self.pick(&active.choice, true).map_err(Error::Mismatch)?;
        let job =
            self.job(Some(profile), self.policy_for(&active, Options { strict: false, ..options }));
        let mut settings = job.plan(state.books);
        if named {
            job.vet(&settings).map_err(|refusal| Error::Other(refusal.to_string()))?;
        }
        self.name_tuned(&mut settings);
        let mismatch = self.pick(&active.choice, active.forced).err();
        let warnings = unfinished
            .into_iter()
            .chain(mismatch)
            .chain(self.warnings(&settings, profile, options))
            .collect();
        Ok(Report { warnings, ..Report::of_plan(Some(profile.name.clone()), settings) })
    }

    pub fn status(&self) -> Result<Status, Error> {
        let state = self.peek()?;
        let unfinished = self.unfinished(&state);
        let (record, active) = (&state.record, state.record.active.as_ref());
        let profile =
            match active.map(|active| self.pick(&active.choice, active.forced)).transpose() {
                Ok(profile) => profile,
                Err(why) => return Ok(self.unfit_status(record, why)),
            };
        let mut settings = self.job(profile, self.policy(active)).plan(state.books);
        self.name_tuned(&mut settings);
        let mut report = Report::of_plan(profile.map(|profile| profile.name.clone()), settings);
        report.warnings.extend(unfinished);
        Ok(self.status_of(record, profile, report))
    }

    /// [`Self::diff`] for another host, such as a snapshot's, which has no active profile of its own.
    pub fn diff_on(
        &self,
        host: Host,
        choice: Option<Choice>,
        options: Options<'_>,
    ) -> Result<Report, Error> {
        let choice = if choice.is_some() { choice } else { self.active()? };
        Self::stateless(host).diff(choice, options)
    }

    pub fn daemon_is_running(&self) -> bool {
        UnixStream::connect(self.paths.socket()).is_ok()
    }

    pub fn history(&self) -> Result<History, Error> {
        let record = self.peek()?.record;
        Ok(self.log().history(record.last_event, record.recent_repairs.into()))
    }

    /// What was last applied, if it has not been rolled back.
    pub fn active(&self) -> Result<Option<Choice>, Error> {
        Ok(self.peek()?.record.active.map(|active| active.choice))
    }

    pub(super) fn unfit_status(&self, record: &Record, why: String) -> Status {
        self.status_of(
            record,
            None,
            Report { warnings: vec![why], ..Report::of_plan(None, Vec::new()) },
        )
    }

    pub(super) fn status_of(
        &self,
        record: &Record,
        profile: Option<&Profile>,
        report: Report,
    ) -> Status {
        let active = record.active.as_ref();
        Status {
            health: if self.is_disabled() { Health::Disabled } else { Health::of(&report) },
            choice: active.map(|active| active.choice.label()),
            profile_hash: profile.map(Profile::fingerprint),
            since: (record.last_event > 0).then(|| timestamp(record.since)),
            allow_insecure: active.is_some_and(|active| active.allow_insecure),
            confirm_within_seconds: record
                .probation
                .as_ref()
                .map(|probation| probation.seconds_left(&self.now())),
            counts: SettingState::ALL
                .into_iter()
                .map(|state| (state, report.count(state)))
                .collect(),
            repairs: record.repairs,
            failures: record.failures,
            report,
        }
    }

    /// A warning, if the host may be between two states.
    fn unfinished(&self, state: &State<Record>) -> Option<String> {
        let running = |books: &Books| {
            books.uncommitted_by().filter(|pid| self.host.files.exists(&format!("/proc/{pid}")))
        };
        match running(&state.books) {
            Some(pid) => Some(format!("process {pid} is in the middle of an apply or a trial")),
            None => (state.books.uncommitted_by().is_some() || state.record.unfinished).then(|| {
                "an apply or a rollback was cut short; the daemon, `tunectl apply` or `tunectl rollback` will clear it up".to_owned()
            }),
        }
    }
}
