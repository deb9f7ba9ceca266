//! A host, its journal, and all that can be done with the two.

mod apply;
mod image;
mod inspect;
mod repair;
mod rollback;
mod trial;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use engine::{Failure, Job, Knob, Policy, Setting, State, Store};
use knobs::{Choice, KNOBS, Profile, Stage};
use linux::{Host, Identity};

pub use image::Image;
pub use repair::Scope;
pub use trial::Trial;

use crate::history::Log;
use crate::record::{Active, Moment, Record};
use crate::{Error, Paths};

type Journal = engine::Journal<Record>;
type Knobs = Vec<&'static dyn Knob<Host, Profile>>;

/// The flags of `apply` and `diff`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    pub allow_insecure: bool,
    pub force: bool,
    pub strict: bool,
    pub no_link_reset: bool,
    pub confirm_within: Option<Duration>,
    /// Set by a signal handler, it undoes an apply.
    pub interrupted: Option<&'a AtomicBool>,
}

pub struct Tuner {
    host: Host,
    paths: Paths,
    knobs: Knobs,
    /// The machine that this runs on, where writes need root and a guard can be posted.
    live: bool,
}

fn knobs_where(keep: impl Fn(Stage) -> bool) -> Knobs {
    KNOBS
        .iter()
        .filter(|definition| keep(definition.stage))
        .map(|definition| definition.knob)
        .collect()
}

impl Tuner {
    /// This machine.
    pub fn live(paths: Paths) -> Self {
        Self { live: true, ..Self::new(Host::live(), paths) }
    }

    /// A host that has no journal, such as a snapshot: nothing can be stored for it.
    pub fn stateless(host: Host) -> Self {
        Self::new(host, Paths::under("/proc/none".as_ref()))
    }

    /// Any other host, such as a stand-in.
    pub fn new(host: Host, paths: Paths) -> Self {
        Self { host, paths, knobs: knobs_where(|_| true), live: false }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    fn now(&self) -> Moment {
        Moment::now(&self.host)
    }

    fn store(&self) -> Store {
        Store::new(&self.paths.state, self.now().boot)
    }

    fn log(&self) -> Log {
        Log::in_folder(&self.paths.state)
    }

    fn peek(&self) -> Result<State<Record>, Error> {
        Ok(State::peek(&self.store())?)
    }

    fn job<'a>(
        &'a self,
        profile: Option<&'a Profile>,
        policy: Policy<'a>,
    ) -> Job<'a, Host, Profile> {
        Job { knobs: &self.knobs, host: &self.host, profile, policy }
    }

    fn policy(&self, active: Option<&Active>) -> Policy<'static> {
        Policy {
            allow_insecure: active.is_some_and(|active| active.allow_insecure),
            no_link_reset: active
                .and_then(|active| active.no_link_reset_in.as_ref())
                .is_some_and(|boot| *boot == self.now().boot),
            ..Policy::default()
        }
    }

    fn require_root(&self) -> Result<(), Error> {
        if self.live && !nix::unistd::Uid::effective().is_root() {
            Err(Error::NeedsRoot)
        } else {
            Ok(())
        }
    }

    /// Takes the lock, and finishes whatever its last holder left undone.
    fn lock(&self, interrupted: Option<&AtomicBool>) -> Result<Journal, Error> {
        const PATIENCE: Duration = Duration::from_secs(30);
        self.require_root()?;
        let (began, mut told) = (Instant::now(), false);
        loop {
            if let Some(mut journal) = Journal::open(&self.store(), false)? {
                self.recover(&mut journal);
                return Ok(journal);
            }
            if interrupted.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Err(Error::Refused(Failure::Interrupted));
            } else if began.elapsed() > PATIENCE {
                return Err(Error::Busy(self.peek()?.books.uncommitted_by()));
            } else if began.elapsed() > Duration::from_secs(1)
                && !std::mem::replace(&mut told, true)
            {
                tracing::warn!("waiting for another tunectl, or the daemon, to finish");
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The profile that a choice stands for on this host, or why there is none.
    pub fn pick<'c>(&self, choice: &'c Choice, forced: bool) -> Result<&'c Profile, String> {
        if let Choice::Named(profile) = choice
            && (forced || profile.matcher == Default::default())
        {
            return Ok(profile);
        }
        let host = Identity::of(&self.host);
        let Some(profile) = choice.pick(&host) else {
            let kind = host.instance_type.as_deref().unwrap_or("unknown");
            return Err(format!(
                "no profile of {} fits this host (instance type {kind}, {})",
                choice.label(),
                host.arch
            ));
        };
        profile
            .matcher
            .fit(&host)
            .map(|_| profile)
            .map_err(|why| format!("{} doesn't fit this host: {why}", profile.name))
    }

    /// Undoes the open transaction. The error has the settings that would not go back.
    fn undo(&self, journal: &mut Journal) -> Result<(), Failure> {
        let stuck = self.job(None, Policy::default()).abort(journal);
        if stuck.is_empty() { Ok(()) } else { Err(Failure::Settings(stuck)) }
    }

    /// Undoes the open transaction, and says how far that went.
    fn abort(&self, journal: &mut Journal, cause: Error) -> Error {
        match (self.undo(journal), cause) {
            (Ok(()), cause) => cause,
            (Err(stuck), Error::Refused(cause)) => {
                Error::PartlyChanged { cause: cause.to_string(), stuck }
            }
            (Err(stuck), cause) => Error::PartlyChanged { cause: cause.to_string(), stuck },
        }
    }

    /// Blames tuned, if it is running, for contests that no knob can explain.
    fn name_tuned(&self, settings: &mut [Setting]) {
        let contested =
            settings.iter_mut().filter(|setting| setting.state == engine::SettingState::Contested);
        for setting in contested.filter(|setting| setting.rival.is_none() && self.tuned_runs()) {
            setting.rival = Some("tuned".to_owned());
        }
    }

    fn tuned_runs(&self) -> bool {
        self.host.unit("tuned").is_active()
    }
}
