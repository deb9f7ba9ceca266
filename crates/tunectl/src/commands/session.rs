//! A run of `bench` or `tune`: its profile, its progress and its ending.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use experiment::{Ending, Error, Progress, Results, Session, State};
use knobs::Profile;
use linux::printable;

use crate::text::{self, StatusLine};

/// Between lines of progress that go to a log.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

/// The profile that `wanted` stands for here. One that is for other hosts may still be tried.
pub fn open(wanted: &str) -> anyhow::Result<Profile> {
    let tuner = super::tuner();
    let choice = tuner.paths().catalog().choose(wanted)?;
    let profile = tuner.pick(&choice, true).map_err(|why| anyhow!(why))?;
    tuner.pick(&choice, false).err().inspect(|why| text::warn(why));
    Ok(profile.clone())
}

/// Runs trials on this host, with progress on stderr and the results on stdout.
pub fn carry_out(
    json: bool,
    run: impl FnOnce(&mut Session) -> Result<Ending, Error>,
) -> anyhow::Result<ExitCode> {
    let (stop, tuner, tunectl) =
        (super::catch(&super::ENDINGS)?, super::tuner(), std::env::current_exe()?);
    let mut meter = Meter::default();
    let ending = run(&mut Session {
        tuner: &tuner,
        tunectl,
        stop: &stop,
        tell: &mut |progress| meter.show(progress),
    });
    meter.line.clear();
    let ending = ending.map_err(|error| match error {
        // Unwrapped, so that it keeps its exit code.
        Error::Host(error) => anyhow::Error::from(error),
        other => other.into(),
    })?;
    if json || ending.state != State::Rebooting {
        text::output(json, &ending.results, Results::to_string);
    }
    ending
        .written
        .iter()
        .for_each(|path| meter.show(Progress::Note(format!("wrote {}", path.display()))));
    if let State::Paused(why) = ending.state {
        text::error(&format!(
            "{why}\nThe settings are back as they were, and the same command resumes the run."
        ));
        return Ok(ExitCode::from(2));
    }
    Ok(ExitCode::SUCCESS)
}

/// One line that is redrawn on a terminal, and a line now and then elsewhere.
#[derive(Default)]
struct Meter {
    line: StatusLine,
    last_logged: Option<Instant>,
}

impl Meter {
    fn show(&mut self, progress: Progress) {
        self.line.clear();
        match progress {
            Progress::Note(text) => _ = writeln!(io::stderr(), "{}", printable(&text)),
            Progress::Trial { doing, done, most, time_left } => {
                let left = time_left
                    .map(|time| humantime::format_duration(Duration::from_secs(time.as_secs())));
                let left = left.map(|time| format!(", up to {time} left")).unwrap_or_default();
                let text =
                    format!("trial {} of at most {most}{left}: {}", done + 1, printable(&doing));
                let is_due = self.last_logged.is_none_or(|last| last.elapsed() > LOG_INTERVAL);
                if !self.line.show(&text) && is_due && time_left.is_some() {
                    self.last_logged = Some(Instant::now());
                    _ = writeln!(io::stderr(), "{text}");
                }
            }
        }
    }
}
