//! A stand-in for hosts with ENA, for tests that need no guest. The [`contract`] holds it to Linux's
//! own drivers. For Amazon's driver, which the lab lacks, it follows the source.

pub mod contract;
mod driver;
mod files;
mod qdisc;
mod sysfs;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use engine::Device;
use linux::Host;
use linux::files::{Files, MemoryFiles};
use linux::net::{Link, NetError, NetState, Nic};
use nix::errno::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// amzn-drivers 2.17: keeps an IRQ's CPUs over a reopen.
    Amazon,
    /// Overwrites IRQ affinity, and turns adaptive moderation on, at every open.
    Linux6_12,
    /// Overwrites IRQ affinity at every open.
    Linux6_1,
}

impl Variant {
    pub const ALL: [Self; 3] = [Self::Amazon, Self::Linux6_12, Self::Linux6_1];
}

#[derive(Clone)]
enum Fault {
    Refuse(NetError),
    Vanish(String),
    /// The write is taken, and this NIC's carrier does not come back.
    LoseCarrier(String),
    /// The write restarts every device, though hosttune does not expect it to.
    Restart,
}

pub struct Ena {
    variant: Variant,
    /// Writing through this is what another program does: it is neither logged nor refused.
    pub files: MemoryFiles,
    net: RefCell<NetState>,
    writes: RefCell<Vec<String>>,
    faults: RefCell<Vec<(String, Fault)>>,
    /// By index.
    devices: RefCell<BTreeMap<u32, Device>>,
    is_present: Cell<bool>,
    resets: Cell<usize>,
    last_index: Cell<u32>,
    last_irq: Cell<u32>,
}

impl Ena {
    /// One node of `cpus` single-threaded cores, a few sysctls, and `ens5` with a queue a CPU.
    pub fn instance(variant: Variant, cpus: u32) -> Rc<Self> {
        let ena = Self::without_nics(variant, cpus);
        ena.attach("ens5", cpus.min(32));
        ena
    }

    pub fn without_nics(variant: Variant, cpus: u32) -> Rc<Self> {
        let ena = Self::over(variant, crate::memory::files());
        for list in ["cpu/online", "cpu/present", "cpu/possible", "node/node0/cpulist"] {
            ena.put(&format!("/sys/devices/system/{list}"), format!("0-{}", cpus - 1));
        }
        ena.put(qdisc::DEFAULT, "fq_codel");
        ena.put("/proc/sys/net/core/rps_sock_flow_entries", 0);
        ena
    }

    /// A host with no NIC yet, whose files give its topology.
    pub fn over(variant: Variant, files: MemoryFiles) -> Rc<Self> {
        Rc::new(Self {
            variant,
            files,
            net: RefCell::default(),
            writes: RefCell::default(),
            faults: RefCell::default(),
            devices: RefCell::default(),
            is_present: Cell::new(true),
            resets: Cell::new(0),
            last_index: Cell::new(1),
            last_irq: Cell::new(23),
        })
    }

    pub fn host(self: &Rc<Self>) -> Host {
        let mut host = Host::detached().with_files(self.clone());
        host.net = self.clone();
        host
    }

    /// Adds a NIC that is down, as a driver does.
    pub fn plug(&self, name: &str, queues: u32) {
        let nic = driver::probe(self.variant, self.next_index(), name, queues);
        self.create_files(&nic);
        self.net.borrow_mut().links.push(nic);
    }

    /// Adds a NIC and raises it. The first one gets the default route.
    pub fn attach(&self, name: &str, queues: u32) {
        self.plug(name, queues);
        self.set_up(name, true);
        let index = self.nic(name).link.index;
        let mut net = self.net.borrow_mut();
        if net.default_routes.is_empty() {
            net.default_routes.push(index);
        }
    }

    /// Adds a virtual link, such as a `bond`, a `vlan` or a `veth`, over the links named.
    pub fn stack(&self, name: &str, kind: &str, lower: &[&str]) {
        let link = Link {
            index: self.next_index(),
            name: name.to_owned(),
            kind: Some(kind.to_owned()),
            driver: kind.to_owned(),
            up: true,
            carrier: true,
            mtu: lower.first().map_or(1500, |name| self.nic(name).link.mtu),
            lower: lower.iter().map(|name| self.nic(name).link.index).collect(),
            ..Link::default()
        };
        self.net.borrow_mut().links.push(Nic { link, ..Nic::default() });
    }

    pub fn drop_default_route(&self) {
        self.net.borrow_mut().default_routes.clear();
    }

    pub fn detach(&self, name: &str) {
        self.remove_files(&self.nic(name));
        self.net.borrow_mut().links.retain(|nic| nic.link.name != name);
    }

    /// Its IRQs keep the old name until it is next opened.
    pub fn rename(&self, name: &str, new_name: &str) {
        self.move_files(name, new_name);
        self.edit(name, |nic| new_name.clone_into(&mut nic.link.name));
    }

    pub fn set_up(&self, name: &str, up: bool) {
        self.edit(name, |nic| if up { self.open(nic) } else { self.close(nic) });
    }

    /// A driver detaches its device during a suspend or a PCI error. ethtool then gives `ENODEV`.
    pub fn set_present(&self, is_present: bool) {
        self.is_present.set(is_present);
    }

    /// What the driver's watchdog does: the vectors are freed, so IRQ numbers and CPUs change.
    pub fn reset_device(&self, name: &str) {
        self.edit(name, |nic| {
            self.free_vectors(nic);
            self.allocate_vectors(nic);
            self.open(nic);
        });
    }

    /// Probes every NIC afresh. Other files, and the boot's id, are up to the test.
    pub fn reboot(&self) {
        let before = self.net.take();
        self.last_index.set(1);
        for nic @ Nic { link, .. } in before.links.iter().filter(|nic| nic.link.hardware) {
            self.remove_files(nic);
            self.attach(&link.name, link.allocated_tx_queues);
        }
    }

    #[track_caller]
    pub fn nic(&self, name: &str) -> Nic {
        let found = self.net.borrow().links.iter().find(|nic| nic.link.name == name).cloned();
        found.unwrap_or_else(|| panic!("there is no NIC {name}"))
    }

    /// Changes a NIC behind the driver's back, with no side effect.
    #[track_caller]
    pub fn edit<T>(&self, name: &str, change: impl FnOnce(&mut Nic) -> T) -> T {
        let mut nic = self.nic(name);
        let (index, outcome) = (nic.link.index, change(&mut nic));
        let links = &mut self.net.borrow_mut().links;
        *links.iter_mut().find(|nic| nic.link.index == index).expect("just found") = nic;
        outcome
    }

    /// Takes the log of writes, refused ones too. Each is a file's path, or one of `mtu`,
    /// `channels`, `rings`, `coalesce`, `features`, `rss`, `txqueuelen` and `qdisc`, then the NIC's
    /// name. Each wait for a carrier is there too, as `await NIC`.
    pub fn writes(&self) -> Vec<String> {
        self.writes.take()
    }

    /// How often a write has stopped traffic.
    pub fn resets(&self) -> usize {
        self.resets.get()
    }

    /// Fails every write whose line in the log contains `write`.
    pub fn refuse(&self, write: &str, errno: Errno, reason: &str) {
        self.inject(write, Fault::Refuse(NetError::because(errno, reason)));
    }

    /// Detaches a NIC just before such a write.
    pub fn vanish_at(&self, write: &str, name: &str) {
        self.inject(write, Fault::Vanish(name.to_owned()));
    }

    /// Takes a NIC's carrier away for good at such a write.
    pub fn lose_carrier_at(&self, write: &str, name: &str) {
        self.inject(write, Fault::LoseCarrier(name.to_owned()));
    }

    pub fn restart_at(&self, write: &str) {
        self.inject(write, Fault::Restart);
    }

    pub fn clear_faults(&self) {
        self.faults.take();
    }

    fn inject(&self, write: &str, fault: Fault) {
        self.faults.borrow_mut().push((write.to_owned(), fault));
    }

    /// Logs a write, and plays the faults that it triggers.
    fn begin(&self, write: String) -> Result<(), NetError> {
        let faults = self.faults.borrow().clone();
        self.writes.borrow_mut().push(write.clone());
        for (_, fault) in faults.into_iter().filter(|(trigger, _)| write.contains(trigger)) {
            match fault {
                Fault::Refuse(error) => return Err(error),
                Fault::Vanish(name) => self.detach(&name),
                Fault::LoseCarrier(name) => self.edit(&name, |nic| nic.link.carrier = false),
                Fault::Restart => {
                    self.devices.borrow_mut().values_mut().for_each(|it| it.restarts += 2)
                }
            }
        }
        Ok(())
    }

    fn next_index(&self) -> u32 {
        self.last_index.update(|last| last + 1);
        let mut devices = self.devices.borrow_mut();
        let serial = devices.values().map(|device| device.serial + 1).max().unwrap_or(0);
        devices.insert(self.last_index.get(), Device { serial, restarts: 0 });
        self.last_index.get()
    }

    fn put(&self, path: &str, value: impl ToString) {
        self.files.replace(path, format!("{}\n", value.to_string()).as_bytes()).unwrap();
    }
}
