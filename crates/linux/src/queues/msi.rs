//! Which PCI function has which MSI vectors.
//!
//! A function's address stays the same when its driver allocates the vectors anew, and when its
//! interface moves to another network namespace. The vectors' numbers do not.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use super::handler;
use crate::Host;

const FUNCTIONS: &str = "/sys/bus/pci/devices";

/// The address of the function that has each vector.
struct Owners(HashMap<u32, String>);

/// The vectors of one function that have a handler, by the handler's name.
pub struct Handlers(HashMap<String, Vec<u32>>);

impl Handlers {
    /// The number of the vector whose handler has this name, if there is exactly one.
    pub fn number(&self, name: &str) -> Option<u32> {
        let [number] = self.0.get(name)?[..] else { return None };
        Some(number)
    }
}

/// The address of the PCI function that has this IRQ as one of its vectors.
pub fn function_of(host: &Host, number: u32) -> Option<String> {
    let owners = host.memo("", || {
        let mut owners = HashMap::new();
        for address in host.files.list(FUNCTIONS).unwrap_or_default() {
            owners.extend(vectors(host, &address).map(|number| (number, address.clone())));
        }
        Owners(owners)
    });
    owners.0.get(&number).cloned()
}

pub fn handlers(host: &Host, address: &str) -> Rc<Handlers> {
    host.memo(address, || {
        let mut numbers: HashMap<String, Vec<u32>> = HashMap::new();
        for number in vectors(host, address) {
            numbers.entry(handler(host, number)).or_default().push(number);
        }
        numbers.remove("");
        Handlers(numbers)
    })
}

/// Whether the function is a NIC that is down or being reset, and so may get back the IRQs that it
/// has freed. Some drivers free them all, and others keep one for management.
pub fn is_idle_nic(host: &Host, address: &str) -> bool {
    let links = host.links().unwrap_or_default();
    let ports: Vec<_> = links.physical().filter(|link| link.bus == address).collect();
    // A link in another network namespace is not listed, but leaves this folder behind.
    let is_nic = !ports.is_empty() || host.files.exists(&format!("{FUNCTIONS}/{address}/net"));
    let has_no_handler = handlers(host, address).0.is_empty();
    is_nic && has_no_handler || ports.iter().any(|link| !link.up || !link.carrier)
}

fn vectors(host: &Host, address: &str) -> impl Iterator<Item = u32> + use<> {
    listed_in(host, &format!("{FUNCTIONS}/{address}")).unwrap_or_default().into_iter()
}

/// The vectors of the function that has this folder in sysfs. A function without MSI gives an error.
pub(super) fn listed_in(host: &Host, folder: &str) -> io::Result<Vec<u32>> {
    let names = host.files.list(&format!("{folder}/msi_irqs"))?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}
