//! Runs the trials that a record still lacks. What comes next follows from the record alone,
//! so resuming is the same as running.

mod boots;
mod pairs;
mod search;
#[cfg(test)]
pub(crate) mod tests;

use std::time::{Duration, Instant};

use crate::error::Fault;
use crate::journal::Journal;
use crate::plan::{Boot, Settings};
use crate::record::{Entry, Measurement, Outcome, Purpose, Record, Trial, Visit};
use crate::{Error, Progress};
pub(crate) use boots::{FailedBoot, next_boot};

/// After this many trials in a row lose a client, it is not coming back by itself.
const LOSSES_TO_PAUSE: usize = 5;

/// The host and its workloads, as far as a run cares.
pub(crate) trait Rig {
    /// Sets the host so, or with None puts it back, and runs a workload once.
    fn measure(
        &mut self,
        settings: Option<&Settings>,
        workload: usize,
    ) -> Result<Measurement, Fault>;
    /// The same under perf; gives folded stacks.
    fn flame(&mut self, settings: Option<&Settings>, workload: usize) -> Result<String, Fault>;
}

/// Why a run stopped with trials left that this boot could give.
#[derive(Debug)]
pub(crate) enum Halt {
    /// It can be resumed; the text says why it stopped.
    Paused(String),
    Error(Error),
}

impl Halt {
    /// The text of a fault after which the run can go on.
    fn unless_passing(fault: Fault) -> Result<String, Self> {
        match fault {
            Fault::Interrupted => Err(Self::Paused(fault.to_string())),
            Fault::Host(_) => Err(Self::Error(fault.into())),
            _ => Ok(fault.to_string()),
        }
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(crate) struct Runner<'a> {
    journal: &'a mut Journal,
    rig: &'a mut dyn Rig,
    tell: &'a mut dyn FnMut(Progress),
    losses: usize,
    /// The settings under which a client was lost, with no score since.
    suspects: Vec<Settings>,
}

impl<'a> Runner<'a> {
    pub fn new(
        journal: &'a mut Journal,
        rig: &'a mut dyn Rig,
        tell: &'a mut dyn FnMut(Progress),
    ) -> Self {
        Self { journal, rig, tell, losses: 0, suspects: Vec::new() }
    }

    /// Does all that can be done in this boot. `visit` is given if the run made the boot.
    pub fn run(&mut self, visit: Option<&Visit>) -> Result<(), Halt> {
        let usual = Boot::default();
        let boot = visit.map_or(&usual, |visit| &visit.boot);
        self.search()?;
        // First, so that both sides of a pair of boots are measured at the same age.
        if let Some(visit) = visit {
            self.sides_in(visit)?;
        }
        self.pairs_in(boot)?;
        self.flames_in(boot)
    }

    fn record(&self) -> &Record {
        &self.journal.record
    }

    /// Runs one trial and journals it. False if it gave no score.
    fn trial(
        &mut self,
        purpose: Purpose,
        settings: Option<&Settings>,
        workload: usize,
    ) -> Result<bool, Halt> {
        let start = Instant::now();
        let outcome = match self.measure(settings, workload) {
            Ok(measurement) => Outcome::Measured(measurement),
            Err(Fault::ClientLost(cause)) => Outcome::Spoiled(cause),
            Err(fault) => Outcome::Failed(Halt::unless_passing(fault)?),
        };
        let trial =
            Trial { purpose, seconds: start.elapsed().as_secs_f64(), outcome: outcome.clone() };
        self.journal.add(Entry::Trial(trial))?;
        self.losses = if matches!(outcome, Outcome::Spoiled(_)) { self.losses + 1 } else { 0 };
        match outcome {
            Outcome::Spoiled(cause) if self.losses >= LOSSES_TO_PAUSE => Err(Halt::Paused(cause)),
            outcome => Ok(matches!(outcome, Outcome::Measured(_))),
        }
    }

    /// A client that is lost twice under the same settings, and works without them, was cut off
    /// by them. That counts against the settings, or the run would try them for ever.
    fn measure(
        &mut self,
        settings: Option<&Settings>,
        workload: usize,
    ) -> Result<Measurement, Fault> {
        let outcome = self.rig.measure(settings, workload);
        match (&outcome, settings) {
            (Err(Fault::ClientLost(cause)), Some(settings)) if self.suspects.contains(settings) => {
                self.rig.measure(None, workload)?;
                return Err(Fault::Workload(format!("these settings cut off {cause}")));
            }
            (Err(Fault::ClientLost(_)), Some(settings)) => self.suspects.push(settings.clone()),
            (Ok(_), _) => self.suspects.retain(|suspect| Some(suspect) != settings),
            _ => {}
        }
        outcome
    }

    /// The mean time of a trial, once there has been one.
    fn trial_time(&self) -> Option<f64> {
        let trials = &self.record().trials;
        let total: f64 = trials.iter().map(|trial| trial.seconds).sum();
        (!trials.is_empty()).then(|| total / trials.len() as f64)
    }

    fn announce(&mut self, doing: String, trials_left: usize) {
        let seconds_left = self.trial_time().map(|each| each * trials_left as f64);
        let time_left = seconds_left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let done = self.record().trials.len();
        (self.tell)(Progress::Trial { doing, done, most: done + trials_left, time_left });
    }

    /// A generator for one decision, which a resumed run gets again.
    fn rng(record: &Record, decision: usize) -> fastrand::Rng {
        fastrand::Rng::with_seed(u64::from(record.seed) << 32 | decision as u64).fork()
    }
}
