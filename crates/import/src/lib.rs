//! Makes a profile of what an operator already has: tuned's profiles, sysctl files, or a host that
//! was tuned by hand. Nothing here writes a file or runs a program.

mod capture;
mod draft;
mod pasted;
mod source;
mod sysctl;
mod tuned;

use knobs::ProfileError;
use linux::Host;

pub use capture::capture;
pub use draft::{Conversion, Remark};

use crate::draft::Draft;
use crate::source::Source;

/// Converts tuned profiles or sysctl files, of which later ones win. Each input is a file, a folder,
/// the name of an installed tuned profile, or `-` for standard input. `host` answers what they ask
/// about their machine.
pub fn import(host: &Host, inputs: &[String]) -> Result<Conversion, ProfileError> {
    let mut draft = Draft::new(format!("Imported from {}", inputs.join(", ")));
    let sources = Source::open_all(inputs, &mut draft)?;
    for run in sources.chunk_by(|one, next| tuned::is_tuned(one) == tuned::is_tuned(next)) {
        if tuned::is_tuned(&run[0]) {
            tuned::convert(host, run, &mut draft)?;
        } else {
            sysctl::convert(host, run, &mut draft);
        }
    }
    let conversion = draft.finish();
    match conversion.left_out.first() {
        Some(first) if conversion.settings == 0 => {
            let message =
                format!("{}, and no other line could be carried over either", first.reason);
            Err(ProfileError::new(&first.place, message))
        }
        None if conversion.settings == 0 => {
            Err(ProfileError::new(inputs.join(", "), "it sets nothing"))
        }
        _ => Ok(conversion),
    }
}

/// Whether an interface is one of a container or a virtual machine, gone before long.
fn is_transient(interface: &str) -> bool {
    let prefixes = ["veth", "cali", "lxc", "eni", "docker", "br-", "tap", "vnet", "cni", "gke"];
    prefixes.iter().any(|prefix| interface.starts_with(prefix))
}

/// The interface that a parameter such as `net.ipv4.conf.eth0.rp_filter` belongs to.
fn interface_of(parameter: &str) -> Option<&str> {
    match parameter.split('.').collect::<Vec<_>>()[..] {
        ["net", _, "conf" | "neigh", interface, ..] if !["all", "default"].contains(&interface) => {
            Some(interface)
        }
        _ => None,
    }
}
