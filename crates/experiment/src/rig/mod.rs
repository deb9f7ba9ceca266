//! One trial on the real host: settings, server, load, and what the host went through.

mod child;
mod clients;
mod flame;
mod job;
mod server;
mod traffic;
mod watch;

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use hosttune::{Scope, Setting, SettingState, Trial};
use linux::Host;
use load::Io;

use crate::error::Fault;
use crate::plan::{Plan, Settings, process_table};
use crate::record::{Doubt, Flag, Measurement};
use crate::run::Rig;
use crate::{Error, Method, Workload};
use child::{Child, pause};
use clients::Clients;
use flame::Recording;
use job::Job;
use watch::Reading;

/// For neighbours to be found again, once a link that was reset has its carrier back.
const LINK_RECOVERY: Duration = Duration::from_secs(1);

/// What stays the same for a whole run.
pub(crate) struct Surroundings<'a> {
    pub host: &'a Host,
    pub method: &'a Method,
    pub tunectl: &'a Path,
    /// For perf's data.
    pub folder: &'a Path,
    pub stop: &'a AtomicBool,
}

pub(crate) struct HostRig<'a> {
    around: Surroundings<'a>,
    trial: Trial<'a>,
    /// The settings that the host has outside the trial.
    as_it_is: Settings,
    /// Whether going back to them will reset a link.
    links_differ: bool,
    jobs: Vec<Job>,
    /// Of our own server and generators.
    io: Io,
}

impl<'a> HostRig<'a> {
    /// Checks all that can be checked without changing the host: URLs, clients and perf.
    pub fn new(
        around: Surroundings<'a>,
        trial: Trial<'a>,
        active: &Settings,
        workloads: &[Workload],
    ) -> Result<Self, Error> {
        let Surroundings { method, stop, .. } = around;
        let advise = |fault| {
            Error::Invalid(format!(
                "{fault}\nEach client needs tunectl, and a login by ssh with no prompt."
            ))
        };
        let seen_as = Clients { method, stop }.greet().map_err(advise)?;
        if method.flame {
            let advise = |fault| {
                Error::Invalid(format!(
                    "{fault}\n--flame needs perf, and the right to profile every CPU."
                ))
            };
            Recording::start(around.folder, stop).map_err(advise)?;
        }
        let jobs = workloads
            .iter()
            .map(|workload| Job::new(workload, method, seen_as, stop))
            .collect::<Result<_, _>>()?;
        let as_it_is = active.at_once();
        Ok(Self { around, trial, as_it_is, links_differ: false, jobs, io: Io::Auto })
    }

    pub fn stays_on_loopback(&self, workload: usize) -> bool {
        match &self.jobs[workload] {
            Job::Command(_) => false,
            Job::Load { endpoint, .. } if self.around.method.clients.is_empty() => {
                endpoint.is_local()
            }
            Job::Load { endpoint, .. } => endpoint.is_loopback(),
        }
    }

    /// The reference server's port, unless the kernel picked it.
    pub fn reference_port(&self) -> Option<u16> {
        let asked = self.around.method.listen.map_or(server::USUAL_PORT, |address| address.port());
        self.jobs.iter().find_map(Job::reference_port).filter(|&port| port == asked)
    }

    /// Keeps what the plan relies on the same in every trial, of this process and of earlier ones.
    pub fn follow(&mut self, plan: &Plan) -> Result<(), Error> {
        // Left to choose, our server and generator go from io_uring to epoll under busy polling,
        // and a trial would charge that to the setting.
        if plan.names("sysctl.net.core.busy_poll") {
            self.io = Io::Epoll;
        }
        match plan.reference_port {
            Some(port) if self.reference_port() != Some(port) => Err(Error::Invalid(format!(
                "the run began with the reference server on port {port}, which is now taken; stop what listens there"
            ))),
            _ => Ok(()),
        }
    }

    /// Starts the workload's server, if it has one, and waits for its workers. It runs until it is dropped.
    pub fn serve(&self, workload: usize) -> Result<Option<Child>, Fault> {
        let server = self.jobs[workload].serve(&self.around, self.io)?;
        pause(self.around.method.settle, self.around.stop)?;
        Ok(server)
    }

    /// Runs a workload once on the host as it is, which warms it up and shows that it works.
    pub fn rehearse(&mut self, workload: usize) -> Result<(), Fault> {
        let measured = self.measure(None, workload)?;
        match measured
            .flags
            .iter()
            .find(|flag| matches!(flag.kind, Doubt::NoAnswers | Doubt::PercentileFailed))
        {
            Some(flag) => Err(Fault::Workload(flag.detail.clone())),
            None => Ok(()),
        }
    }

    /// Puts the host back, and lets go of it.
    pub fn release(mut self) -> Result<(), Error> {
        Ok(self.trial.reset()?)
    }

    fn set(&mut self, settings: &Settings, scope: Scope) -> Result<Vec<Setting>, Fault> {
        let profile = settings.to_profile("trial").map_err(Fault::Refused)?;
        match self.trial.set(&profile, scope) {
            Ok(report) => Ok(report.settings),
            Err(hosttune::Error::Refused(failure)) => Err(Fault::Refused(failure.to_string())),
            Err(error) => Err(Fault::Host(error)),
        }
    }

    /// Sets the host so, or puts it back, and waits for its links.
    fn switch(&mut self, settings: Option<&Settings>) -> Result<Vec<Setting>, Fault> {
        let (rows, reset_link) = if let Some(settings) = settings {
            let rows = self.set(settings, Scope::Everything)?;
            let reset_link = rows.iter().any(|row| row.resets_link && row.changed());
            self.links_differ |= reset_link;
            (rows, reset_link)
        } else {
            self.trial.reset().map_err(Fault::Host)?;
            (Vec::new(), std::mem::take(&mut self.links_differ))
        };
        if reset_link {
            pause(LINK_RECOVERY, self.around.stop)?;
        }
        Ok(rows)
    }

    /// Gets the host and the server ready. The server runs until it is dropped.
    fn stage(
        &mut self,
        settings: Option<&Settings>,
        workload: usize,
    ) -> Result<(Option<Child>, Vec<Flag>), Fault> {
        let Surroundings { method, stop, .. } = self.around;
        pause(Duration::ZERO, stop)?;
        let mut rows = self.switch(settings)?;
        let server = self.serve(workload)?;
        let settings = &settings.unwrap_or(&self.as_it_is).clone();
        // As the daemon would for a server that has just started.
        if server.is_some() && settings.keys().any(|key| process_table(key).is_some()) {
            rows.retain(|row| process_table(&row.key).is_none());
            rows.extend(self.set(settings, Scope::Processes)?);
            pause(method.settle, stop)?;
        }
        let is_amiss = |row: &&Setting| {
            let is_new =
                !row.restoring && self.as_it_is.0.get(&row.key) != settings.0.get(&row.key);
            is_new
                && !rows.iter().any(|other| other.key == row.key && other.state == SettingState::Ok)
        };
        let flag = rows.iter().find(is_amiss).map(|row| Flag {
            kind: Doubt::NotInEffect,
            detail: format!("{}: {}", row.key, row.reason.as_deref().unwrap_or(row.state.name())),
        });
        Ok((server, flag.into_iter().collect()))
    }
}

impl Rig for HostRig<'_> {
    fn measure(
        &mut self,
        settings: Option<&Settings>,
        workload: usize,
    ) -> Result<Measurement, Fault> {
        let (_server, flags) = self.stage(settings, workload)?;
        let before = Reading::take(self.around.host);
        let mut measurement = self.jobs[workload].run(&self.around, self.io)?;
        Reading::take(self.around.host).since(&before, &mut measurement);
        measurement.flags.extend(flags);
        Ok(measurement)
    }

    fn flame(&mut self, settings: Option<&Settings>, workload: usize) -> Result<String, Fault> {
        let _staged = self.stage(settings, workload)?;
        let recording = Recording::start(self.around.folder, self.around.stop)?;
        self.jobs[workload].run(&self.around, self.io)?;
        recording.finish(self.around.stop)
    }
}
