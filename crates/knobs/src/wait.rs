//! Waiting for another program to act.

use std::time::{Duration, Instant};

use linux::Host;

const PATIENCE: Duration = Duration::from_secs(10);

/// Reads the host afresh until `done` holds. False if it never does.
pub(crate) fn until(host: &Host, done: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    loop {
        host.refresh();
        if done() {
            return true;
        } else if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
