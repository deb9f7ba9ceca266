//! Finding a link, resetting it safely, and telling why it would not be read or written.

use std::time::Duration;

use engine::KnobError;
use linux::Host;
use linux::net::{Link, NetError};
use nix::errno::Errno;

/// Copper links take several seconds to negotiate.
const CARRIER_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) fn by_index(host: &Host, index: u32) -> Result<Link, KnobError> {
    let link = host.links().map_err(unlisted)?.by_index(index).cloned();
    link.ok_or_else(|| KnobError::Gone("the NIC has gone".to_owned()))
}

/// For a link that was listed and then did not answer. If it has really gone, the next list says so.
pub(crate) fn out_of_touch() -> KnobError {
    KnobError::Waiting("the NIC is detached, or has just gone or been renamed".to_owned())
}

/// Whether a link has lost its folder in sysfs since it was listed, so that all its files seem absent.
pub(crate) fn is_renamed(host: &Host, link: &Link) -> bool {
    let is_listed = |now: &Link| now.index == link.index && now.name == link.name;
    host.net.device(link).is_err() && !host.net.links().is_ok_and(|all| all.iter().any(is_listed))
}

pub(super) fn down() -> KnobError {
    KnobError::Waiting("its link is down".to_owned())
}

pub(super) fn without_vf() -> KnobError {
    KnobError::Waiting("its virtual function is away".to_owned())
}

/// Whether a driver's refusal may only be due to the link's being down.
pub(super) fn is_down(link: &Link) -> bool {
    link.hardware && !link.up
}

pub(super) fn unlisted(error: NetError) -> KnobError {
    KnobError::Refused(format!("can't list the network interfaces: {error}"))
}

pub(super) fn lacks(link: &Link, what: &str) -> KnobError {
    KnobError::Unsupported(format!("the {} driver has no {what}", link.driver))
}

pub(super) fn read_error(link: &Link, what: &str, error: NetError) -> KnobError {
    match error.errno {
        Errno::ENODEV | Errno::EAGAIN => out_of_touch(),
        Errno::ENETDOWN => down(),
        Errno::EOPNOTSUPP => error.reason.map_or_else(|| lacks(link, what), KnobError::Unsupported),
        _ => KnobError::reading(format!("its {what}"), &error.into()),
    }
}

pub(super) fn write_error(link: &Link, what: &str, error: NetError) -> KnobError {
    match error.errno {
        Errno::ENODEV => out_of_touch(),
        Errno::ENETDOWN => down(),
        Errno::EOPNOTSUPP if is_down(link) => down(),
        Errno::EOPNOTSUPP => {
            KnobError::Unsupported(format!("the {} driver can't set {what}: {error}", link.driver))
        }
        _ => KnobError::Refused(format!("can't set {what} ({} driver): {error}", link.driver)),
    }
}

/// The port that one of our resets left without a carrier, if it still has none.
fn stranded(host: &Host) -> Option<Link> {
    let link = by_index(host, host.stranded_link.get()?).ok();
    let is_down =
        |link: &Link| link.up && host.net.await_carrier(link, Duration::ZERO) == Ok(false);
    let link = link.filter(is_down);
    host.stranded_link.set(link.as_ref().map(|link| link.index));
    link
}

/// Makes a write and, if it `resets` a link that had a carrier, waits until that is back. So only
/// one port of a bond is ever down.
pub(super) fn one_at_a_time(
    host: &Host,
    link: &Link,
    resets: bool,
    write: impl FnOnce() -> Result<(), KnobError>,
) -> Result<(), KnobError> {
    if !resets || !link.carrier {
        return write();
    }
    if let Some(Link { name, .. }) = stranded(host) {
        return Err(KnobError::Refused(format!(
            "not tried, because {name} did not come back from its reset"
        )));
    }
    // A driver may reset the link and then refuse.
    let written = write();
    match host.net.await_carrier(link, CARRIER_PATIENCE) {
        Ok(true) => written,
        Ok(false) => {
            host.stranded_link.set(Some(link.index));
            written.and(Err(KnobError::Harmful(format!(
                "the link had no carrier {} s after the change",
                CARRIER_PATIENCE.as_secs()
            ))))
        }
        Err(error) => written.and(Err(read_error(link, "carrier", error))),
    }
}
