//! The daemon: one thread that keeps the host tuned, and one that answers the socket.
//!
//! The two share only a channel of events, so no client can delay a repair.

mod alarms;
mod events;
mod metrics;
mod socket;
mod textfile;

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use self::alarms::{Alarm, Alarms};
use self::events::Herald;
pub use self::metrics::render as metrics;
use self::textfile::Textfile;
use crate::{Config, Error, Health, Paths, Scope, Status, Tuner};

/// Runs until SIGTERM or SIGINT, and leaves the tuning in place.
pub fn run(paths: Paths) -> Result<(), Error> {
    let config = Config::load(&paths)?;
    if !nix::unistd::Uid::effective().is_root() {
        return Err(Error::NeedsRoot);
    }
    // Or one touched page of a thread's stack may cost 2 MiB.
    _ = nix::sys::prctl::set_thp_disable(true);
    let herald = Herald::default();
    let _socket = socket::serve(&paths, herald.channel())?;
    // Before the first pass, so that nothing that happens during it is missed.
    let alarms = Alarms::new(&paths)
        .map_err(|error| Error::Other(format!("can't watch for changes: {error}")))?;
    let (tuner, textfile) = (Tuner::live(paths), Textfile::default());
    Keeper {
        tuner,
        config,
        herald,
        alarms,
        textfile,
        unconfigured: None,
        awaits_its_profile: false,
    }
    .run();
    Ok(())
}

struct Keeper {
    tuner: Tuner,
    config: Config,
    herald: Herald,
    alarms: Alarms,
    textfile: Textfile,
    /// Why the profile of hosttune.toml was not taken, while that is still to be told.
    unconfigured: Option<String>,
    awaits_its_profile: bool,
}

impl Keeper {
    fn run(mut self) {
        self.configure();
        // Ready means tuned, so it waits for a command that holds the lock, but not for ever.
        let began = Instant::now();
        while !self.check(Scope::Everything) && began.elapsed() < Duration::from_secs(30) {
            std::thread::sleep(Duration::from_millis(100));
        }
        notify(NotifyState::Ready);
        loop {
            match self.alarms.wait() {
                Alarm::Stop => return notify(NotifyState::Stopping),
                Alarm::Check(scope) => {
                    if self.check(scope) && scope == Scope::Everything && self.awaits_its_profile {
                        self.configure_again();
                    }
                }
                Alarm::Reload => {
                    match Config::load(self.tuner.paths()) {
                        Ok(config) => self.config = config,
                        Err(error) => tracing::error!("keeping the old settings: {error}"),
                    }
                    self.configure();
                    self.check(Scope::Everything);
                }
            }
            notify(NotifyState::Watchdog);
        }
    }

    fn configure(&mut self) {
        let outcome = self.tuner.configure(&self.config);
        // A profile with a mistake waits for a reload, lest it be taken half edited.
        self.awaits_its_profile =
            outcome.as_ref().is_err_and(|error| !matches!(error, Error::Profile(_)));
        self.unconfigured = None;
        match outcome {
            Ok(report) => report.iter().for_each(|report| self.herald.announce_writes(report)),
            Err(error) => self.unconfigured = Some(format!("{error}; nothing was changed")),
        }
    }

    /// The cause may have passed, such as a driver that had not bound yet. If not, it is no news.
    fn configure_again(&mut self) {
        let told = self.unconfigured.take();
        self.configure();
        if self.awaits_its_profile {
            self.unconfigured = told;
            self.alarms.ignore_own_lock();
        } else {
            self.check(Scope::Everything);
        }
    }

    /// False if a command holds the lock. Its end brings the next check.
    fn check(&mut self, scope: Scope) -> bool {
        let outcome = self.tuner.repair(scope, self.config.on_drift);
        let ran = !matches!(outcome, Ok(None));
        self.alarms.ignore_own_lock();
        // In time for the watchdog, whatever the interval.
        let mut next = self
            .config
            .interval
            .min(sd_notify::watchdog_enabled().map_or(Duration::MAX, |limit| limit / 3));
        match outcome {
            Ok(Some((status, _))) if scope == Scope::Processes => {
                self.herald.announce_writes(&status.report)
            }
            Ok(Some((mut status, profile))) => {
                self.alarms.follow(profile);
                // With no profile yet it is the reason for being idle; otherwise, news once.
                let why = self.unconfigured.clone();
                self.unconfigured.take_if(|_| status.since.is_some());
                status.report.warnings.extend(why);
                self.write_textfile(&mut status);
                self.herald.announce(&status);
                // A disabled daemon undoes nothing, so for it the deadline would stay due.
                if let Some(seconds) = status.confirm_within_seconds
                    && status.health != Health::Disabled
                {
                    next = next.min(Duration::from_secs_f64(seconds.max(0.05)));
                }
            }
            Ok(None) => {}
            Err(error) => self.herald.announce_error(&error),
        }
        if scope == Scope::Everything {
            self.alarms.check_in(next);
        }
        ran
    }

    fn write_textfile(&mut self, status: &mut Status) {
        if let Some(path) = &self.config.textfile
            && let Err(error) =
                self.textfile.update(path, metrics::render(status, self.tuner.host()))
        {
            status.report.warnings.push(format!("can't write {}: {error}", path.display()));
        }
    }
}

/// Tells systemd, if it is listening.
fn notify(state: NotifyState<'_>) {
    drop(sd_notify::notify(&[state]));
}
