//! One module for each command, with its `Args` and its `run`.

mod apply;
mod bench;
mod check;
mod confirm;
mod demo;
mod diff;
mod doctor;
mod explain;
mod history;
mod import;
mod inspect;
mod install;
mod list;
mod load;
mod rollback;
mod schema;
mod serve;
mod session;
mod show;
mod status;
mod trials;
mod tune;
mod values;

use std::ffi::c_int;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, anyhow};
use hosttune::{Paths, Tuner};
use knobs::Choice;
use linux::{Host, Snapshot};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Tune this host as a profile declares: all of it or none
    Apply(apply::Args),
    /// List the settings that are not as a profile wants them
    Diff(diff::Args),
    /// List every setting of a profile, with its state
    Verify(diff::Args),
    /// Put the host back as it was before it was tuned
    Rollback(rollback::Args),
    /// Show what is active, and whether it holds
    Status(status::Args),
    /// Show who changed what, and when
    History,
    /// Keep an apply that was made with --confirm-within
    Confirm,
    /// Find what holds this host back, and the profile lines that would fix it
    Doctor(doctor::Args),
    /// Validate profiles, on any machine
    Check(check::Args),
    /// Print a profile with its includes merged, and where each value was set
    Show(show::Args),
    /// List the profiles, and which of them fit this host
    List,
    /// Give a profile key's meaning, risk and stock-tool equivalent
    Explain(explain::Args),
    /// Print a tuned profile, or sysctl files, as a profile
    Import(import::Args),
    /// Print this host's settings as a profile
    Capture(import::CaptureArgs),
    /// Print the JSON Schema of profiles, for editors
    Schema,
    /// Send HTTP, TCP, UDP or memcached load, and report rate and latency
    Load(Box<load::Args>),
    /// Run the reference server that load tests are made against
    Serve(serve::Args),
    /// Measure a profile against the host as it is, leaving nothing changed
    Bench(Box<bench::Args>),
    /// Search a profile for the settings that pay, and write them as a profile
    Tune(Box<tune::Args>),
    /// Put both programs, the unit, the manual and completions in /usr/local
    Install(install::Args),
    /// Show this host's CPUs, NICs, queues and IRQs; with --json, a snapshot of it
    Inspect(inspect::Args),
    /// Run the whole life cycle in a private namespace, leaving this host as it was
    Demo,
    /// Undo a trial that was killed, or an apply that nobody confirms
    #[command(hide = true)]
    Guard,
}

impl Command {
    pub fn run(self, json: bool) -> Result<ExitCode> {
        match self {
            Self::Apply(args) => apply::run(args, json),
            Self::Diff(args) => diff::run(args, diff::Listing::Differences, json),
            Self::Verify(args) => diff::run(args, diff::Listing::Everything, json),
            Self::Rollback(args) => rollback::run(args, json),
            Self::Status(args) => status::run(args, json),
            Self::History => history::run(json),
            Self::Confirm => confirm::run(json),
            Self::Doctor(args) => doctor::run(args, json),
            Self::Check(args) => check::run(args, json),
            Self::Show(args) => show::run(args, json),
            Self::List => list::run(json),
            Self::Explain(args) => explain::run(args, json),
            Self::Load(args) => load::run(*args, json),
            Self::Serve(args) => serve::run(args, json),
            Self::Bench(args) => bench::run(*args, json),
            Self::Tune(args) => tune::run(*args, json),
            Self::Install(args) => install::run(args, json),
            Self::Inspect(args) => inspect::run(args, json),
            Self::Demo => demo::run(json),
            Self::Import(args) => import::run(args, json),
            Self::Capture(args) => import::capture(args, json),
            Self::Schema => schema::run(),
            Self::Guard => confirm::guard(),
        }
    }
}

fn tuner() -> Tuner {
    Tuner::live(Paths::from_env())
}

/// None stands for the active profile.
fn choose(paths: &Paths, name: Option<&str>) -> Result<Option<Choice>> {
    Ok(name.map(|name| paths.catalog().choose(name)).transpose()?)
}

/// For what changes the host, and must put it back however it is stopped.
const ENDINGS: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Ctrl-C and a plain `kill`. A hang-up is left alone, so that `nohup` works.
const INTERRUPTS: [c_int; 2] = [SIGINT, SIGTERM];

/// Turns signals into a flag, so that the work can end cleanly.
fn catch(signals: &[c_int]) -> Result<Arc<AtomicBool>> {
    let flag = Arc::<AtomicBool>::default();
    for &signal in signals {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

fn snapshot_host(path: &Path) -> Result<Host> {
    Ok(read_snapshot(path)?.into_host())
}

fn read_snapshot(path: &Path) -> Result<Snapshot> {
    let bytes = std::fs::read(path).with_context(|| format!("can't read {}", path.display()))?;
    Snapshot::parse(&bytes).map_err(|error| anyhow!("{}: {error}", path.display()))
}
