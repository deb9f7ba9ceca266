//! What wakes the daemon: a timer, a signal, a command's end, or word from the kernel.

use std::future::pending;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use knobs::{ProcessWatcher, Profile};
use linux::net::{Event, Watcher};
use linux::{Host, Polled};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{Paths, Scope};

/// How long a burst of notifications is gathered into one check: three times what the last check
/// took, so that a storm can't keep the daemon busy, but within these bounds.
const GATHER: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(500));

pub(super) enum Alarm {
    Check(Scope),
    Reload,
    Stop,
}

pub(super) struct Alarms {
    /// Not tokio's timer, whose wheel wakes three times on the way to a distant deadline.
    timer: Polled<TimerFd>,
    /// Sees the lock file closed, which is how every command ends, killed or not.
    commands: Option<Polled<Inotify>>,
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
    devices: Option<Watcher>,
    processes: ProcessWatcher,
    profile: Option<Profile>,
    last_woken: Instant,
    runtime: Runtime,
}

/// The periodic check covers for a source of alarms that can't be had.
fn optional<T>(what: &str, source: io::Result<T>) -> Option<T> {
    source
        .map_err(|error| {
            tracing::warn!("can't watch {what}, so changes there wait for the next check: {error}")
        })
        .ok()
}

fn watch_for_closes(folder: &Path) -> io::Result<Polled<Inotify>> {
    linux::files::make_folder(folder)?;
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
    inotify.add_watch(folder, AddWatchFlags::IN_CLOSE_WRITE)?;
    Polled::new(inotify)
}

impl Alarms {
    pub fn new(paths: &Paths) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let devices = optional("devices", runtime.block_on(Watcher::new()));
        let entered = runtime.enter();
        let commands = optional("the journal", watch_for_closes(&paths.state));
        let timer = Polled::new(TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK,
        )?)?;
        let (terminate, interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let hang_up = signal(SignalKind::hangup())?;
        drop(entered);
        Ok(Self {
            timer,
            commands,
            terminate,
            interrupt,
            hang_up,
            devices,
            processes: ProcessWatcher::new(Host::live()),
            profile: None,
            last_woken: Instant::now(),
            runtime,
        })
    }

    /// Listens for what may concern this profile, and nothing else.
    pub fn follow(&mut self, profile: Option<Profile>) {
        let _entered = self.runtime.enter();
        self.processes.follow(profile.as_ref());
        self.profile = profile;
    }

    /// Sets the time of the next full check.
    pub fn check_in(&self, delay: Duration) {
        self.timer
            .source
            .set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())
            .expect("a valid time on our own timer");
    }

    /// Call after each check, which closes the lock file too.
    pub fn ignore_own_lock(&self) {
        while self.commands.as_ref().is_some_and(|closes| closes.source.read_events().is_ok()) {}
    }

    pub fn wait(&mut self) -> Alarm {
        let gather = (self.last_woken.elapsed() * 3).clamp(GATHER.0, GATHER.1);
        let (devices, profile) = (&mut self.devices, self.profile.as_ref());
        let alarm = self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = self.terminate.recv() => return Alarm::Stop,
                _ = self.interrupt.recv() => return Alarm::Stop,
                _ = self.hang_up.recv() => return Alarm::Reload,
                _ = self.timer.read(TimerFd::wait) => return Alarm::Check(Scope::Everything),
                () = command_ended(self.commands.as_ref()) => {}
                () = self.processes.changed() => return Alarm::Check(Scope::Processes),
                () = device_event(devices, profile) => {}
            }
            let rest_of_burst = async {
                loop {
                    device_event(devices, profile).await;
                }
            };
            let _elapsed = tokio::time::timeout(gather, rest_of_burst).await;
            Alarm::Check(Scope::Everything)
        });
        self.last_woken = Instant::now();
        alarm
    }
}

async fn command_ended(closes: Option<&Polled<Inotify>>) {
    let Some(closes) = closes else { return pending().await };
    drop(closes.read(Inotify::read_events).await);
}

async fn device_event(devices: &mut Option<Watcher>, profile: Option<&Profile>) {
    let Some(devices) = devices else { return pending().await };
    loop {
        match (devices.next().await, profile) {
            (Event::Interface(interface), Some(profile))
                if knobs::concerns(profile, &interface) =>
            {
                return;
            }
            // With no profile, a rollback may still be waiting for a link to come up.
            (Event::Interface(interface), None) if interface.kind.is_none() => return,
            (Event::Interface(_), _) => {}
            (Event::Anything, _) => return,
        }
    }
}
