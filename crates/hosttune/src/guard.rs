//! A second process that undoes a change if the first can't: after `kill -9` in a trial, or when
//! nobody confirms. It runs `tunectl guard`, and waits for the lock.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use linux::Host;
use linux::systemd::quote;

use crate::Paths;
use crate::paths::{STATE_DIR, STATE_VARIABLE};

const UNIT: &str = "hosttune-guard.service";

/// A moved state folder means a container or a test, which has no business with the host's init.
fn may_use_systemd(host: &Host, paths: &Paths) -> bool {
    paths.state == Path::new(STATE_DIR) && host.runs_systemd()
}

/// Starts the guard. As a unit it outlives the login session and a reboot; otherwise, the caller.
pub(crate) fn post(host: &Host, paths: &Paths) -> io::Result<()> {
    if may_use_systemd(host, paths) {
        match post_as_unit(host) {
            Ok(()) => return Ok(()),
            Err(error) => tracing::warn!(
                "can't start {UNIT} ({error}), so only the daemon can undo this after a reboot"
            ),
        }
        dismiss(host, paths);
    }
    // Its own process group, so that the terminal's Ctrl-C and hang-up pass it by.
    Command::new("/proc/self/exe")
        .arg0("tunectl")
        .arg("guard")
        .env_clear()
        .env(STATE_VARIABLE, &paths.state)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map(drop)
}

fn post_as_unit(host: &Host) -> io::Result<()> {
    let program = quote(&std::env::current_exe()?.to_string_lossy());
    let unit = format!(
        "# Written by tunectl, and removed once its change is confirmed or undone.\n\
         [Unit]\nDescription=Undo a hosttune change that is not confirmed\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=exec\nExecStart={program} guard\nRestart=on-failure\nRestartSec=5\n"
    );
    host.unit(UNIT).install(&unit)?;
    // A restart, since an earlier guard may be on its way out.
    host.units.reload()?;
    host.units.restart(UNIT)
}

/// Removes the unit. The guard does so under the lock, as its last act.
pub(crate) fn dismiss(host: &Host, paths: &Paths) {
    if may_use_systemd(host, paths)
        && let Err(error) = host.unit(UNIT).uninstall()
    {
        tracing::warn!("can't remove {UNIT}: {error}");
    }
}
