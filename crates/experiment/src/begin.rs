//! From what the user asked for to a record with a plan and no trials yet.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Instant, SystemTime};

use hosttune::{Options, Setting, Tuner};
use knobs::Choice;
use linux::Identity;
use stats::Search;

use crate::plan::{Boot, Budget, Plan, Probe, Route, Settings, Space, Survey, process_table};
use crate::record::{Machine, Record, VERSION};
use crate::rig::HostRig;
use crate::{Error, Experiment, Task, Workload, reboot};

struct HostProbe<'a> {
    tuner: &'a Tuner,
    allow_insecure: bool,
}

impl Probe for HostProbe<'_> {
    fn preview(&self, settings: &Settings) -> Result<Vec<Setting>, Error> {
        let choice = Choice::Named(Box::new(
            settings.at_once().to_profile("the profile").map_err(Error::Invalid)?,
        ));
        let options = Options { allow_insecure: self.allow_insecure, ..Options::default() };
        Ok(self.tuner.diff(Some(choice), options)?.settings)
    }

    fn is_running(&self, boot: &Boot) -> Result<bool, Error> {
        boot.entry().is_running(self.tuner.host()).map_err(Error::invalid)
    }
}

impl Experiment {
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.method.check().map_err(Error::invalid)?;
        self.workloads.iter().try_for_each(Workload::check).map_err(Error::Invalid)?;
        match (&self.task, &self.workloads[..]) {
            (_, []) => Err(Error::invalid("there is no workload")),
            (Task::Tune { .. }, [_, _, ..]) => Err(Error::invalid(
                "tune takes one workload; `tunectl bench` can try its result on the others",
            )),
            (_, all)
                if !self.method.clients.is_empty()
                    && all.iter().all(|each| each.command.is_some()) =>
            {
                Err(Error::invalid(
                    "--client sends load, and a --command needs none; run ssh in the command",
                ))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn begin(
        &self,
        tuner: &Tuner,
        active: Settings,
        rig: &mut HostRig,
        needed: &[&Path],
    ) -> Result<Record, Error> {
        let (host, allow_insecure) = (tuner.host(), self.method.allow_insecure);
        let probe = HostProbe { tuner, allow_insecure };
        let survey = Survey {
            probe: &probe,
            active,
            routes: self.routes(&probe, rig)?,
            reboot: matches!(&self.task, Task::Bench(design) if design.reboot),
            allow_insecure,
        };
        let mut plan = Plan {
            profile: self.profile.name.clone(),
            method: self.method.clone(),
            workloads: self.workloads.clone(),
            reference_port: rig.reference_port(),
            ..Plan::default()
        };
        match &self.task {
            Task::Bench(design) => design.lay_out(&self.profile, &survey, &mut plan)?,
            Task::Tune { budget, .. } => {
                Space::lay_out(&self.profile, *budget, &survey, &mut plan)?
            }
        }
        reboot::check(tuner, &plan, needed)?;

        let start = Instant::now();
        self.rehearse(rig)?;
        if let (Task::Tune { pairs, .. }, Some(space)) = (&self.task, &plan.space) {
            plan.method.pairs = confirming_pairs(space, *pairs, start.elapsed().as_secs_f64())?;
        }
        let identity = Identity::of(host);
        Ok(Record {
            version: VERSION,
            tunectl: env!("CARGO_PKG_VERSION").to_owned(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            seed: fastrand::u32(..),
            plan,
            machine: Machine {
                name: identity.instance_type.unwrap_or_else(|| "this host".to_owned()),
                kernel: identity.kernel.unwrap_or_default(),
                arch: identity.arch,
                cpus: host.topology().online().len(),
            },
            host: serde_json::to_value(hosttune::snapshot(host)).map_err(Error::invalid)?,
            ..Record::default()
        })
    }

    /// What each workload's traffic meets. Its server is started, to see which tables match it.
    fn routes(&self, probe: &HostProbe, rig: &HostRig) -> Result<Vec<Route>, Error> {
        let mut profiles = vec![&self.profile];
        if let Task::Bench(design) = &self.task {
            profiles.extend(design.against.iter().chain(&design.rungs));
        }
        let tables: Vec<_> = profiles.into_iter().map(Settings::finding_processes).collect();
        let matches = || {
            let named = tables.iter().filter(|settings| !settings.0.is_empty());
            let rows =
                named.map(|settings| probe.preview(settings)).collect::<Result<Vec<_>, _>>()?;
            let found =
                rows.concat().into_iter().filter(|row| !row.restoring && !row.state.is_left_out());
            Ok::<HashSet<_>, Error>(found.map(|row| (row.key, row.target)).collect())
        };
        let route = |(index, workload): (usize, &Workload)| {
            let mut served = None;
            if workload.starts_server() && tables.iter().any(|settings| !settings.0.is_empty()) {
                let others = matches()?;
                let _server = rig.serve(index).map_err(|fault| workload.failure(fault))?;
                let all = matches()?;
                served = Some(
                    all.difference(&others)
                        .filter_map(|(key, _)| process_table(key))
                        .map(str::to_owned)
                        .collect(),
                );
            }
            Ok(Route { loopback: rig.stays_on_loopback(index), served })
        };
        self.workloads.iter().enumerate().map(route).collect()
    }

    /// A workload that fails on the host as it is would fail every trial.
    pub(crate) fn rehearse(&self, rig: &mut HostRig) -> Result<(), Error> {
        self.workloads.iter().enumerate().try_for_each(|(index, workload)| {
            rig.rehearse(index).map_err(|fault| workload.failure(fault))
        })
    }
}

/// Refuses a budget that leaves the search less than a trial for each value.
fn confirming_pairs(
    space: &Space,
    asked: Option<usize>,
    trial_seconds: f64,
) -> Result<usize, Error> {
    let trials = match space.budget {
        Budget::Trials(trials) => trials,
        Budget::Time(time) => (time.as_secs_f64() / trial_seconds) as usize,
    };
    let pairs = asked.unwrap_or_else(|| Search::confirming_pairs(trials));
    let least = 2 * pairs + space.value_counts().iter().sum::<usize>();
    if trials < least {
        return Err(Error::Invalid(format!(
            "the budget allows {trials} trials of {trial_seconds:.1} s, and these settings need at least {least}; raise it, or shorten the trials"
        )));
    }
    Ok(pairs)
}
