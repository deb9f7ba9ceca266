//! The files that a NIC, its queues and its IRQs have in sysfs and procfs.

use std::collections::BTreeMap;

use linux::CpuSet;
use linux::files::Files;
use linux::net::Nic;

use super::driver::queues;
use super::{Ena, Variant};

fn folder(name: &str) -> String {
    format!("/sys/class/net/{name}")
}

fn function(nic: &Nic) -> String {
    format!("/sys/bus/pci/devices/{}", nic.link.bus)
}

impl Ena {
    pub(super) fn online(&self) -> CpuSet {
        self.files.line("/sys/devices/system/cpu/online").expect("a topology").parse().unwrap()
    }

    pub(super) fn create_files(&self, nic: &Nic) {
        let folder = folder(&nic.link.name);
        for (file, value) in [
            ("ifindex", i64::from(nic.link.index)),
            ("tx_queue_len", 1000),
            ("napi_defer_hard_irqs", 0),
            ("gro_flush_timeout", 0),
            ("threaded", 0),
            ("device/numa_node", -1),
        ] {
            self.put(&format!("{folder}/{file}"), value);
        }
        self.files
            .symlink(&format!("{folder}/device/driver"), "../../../bus/pci/drivers/ena")
            .unwrap();
        self.put(&format!("{}/net/{}/ifindex", function(nic), nic.link.name), nic.link.index);
        self.resize_queues(&nic.link.name, 0, queues(nic));
        self.allocate_vectors(nic);
    }

    pub(super) fn remove_files(&self, nic: &Nic) {
        self.free_vectors(nic);
        self.remove_below(&folder(&nic.link.name));
        self.remove_below(&function(nic));
    }

    pub(super) fn move_files(&self, name: &str, new_name: &str) {
        let (from, to) = (folder(name) + "/", folder(new_name) + "/");
        let rename = |paths: &mut BTreeMap<String, String>| {
            *paths =
                paths.iter().map(|(path, text)| (path.replace(&from, &to), text.clone())).collect();
        };
        let mut tree = self.files.0.borrow_mut();
        rename(&mut tree.files);
        rename(&mut tree.links);
    }

    fn remove_below(&self, folder: &str) {
        let (mut tree, prefix) = (self.files.0.borrow_mut(), format!("{folder}/"));
        tree.files.retain(|path, _| !path.starts_with(&prefix));
        tree.links.retain(|path, _| !path.starts_with(&prefix));
    }

    /// Queues that stay keep their settings.
    pub(super) fn resize_queues(&self, name: &str, old: u32, new: u32) {
        let queue = |side: &str, number: u32| format!("{}/queues/{side}-{number}", folder(name));
        for number in new..old {
            self.remove_below(&queue("rx", number));
            self.remove_below(&queue("tx", number));
        }
        for number in old..new {
            for (side, file, value) in [
                ("rx", "rps_cpus", 0),
                ("rx", "rps_flow_cnt", 0),
                ("tx", "xps_cpus", 0),
                ("tx", "byte_queue_limits/limit_min", 0),
                ("tx", "byte_queue_limits/limit_max", 1_879_048_192),
                ("tx", "byte_queue_limits/hold_time", 1000),
            ] {
                self.put(&format!("{}/{file}", queue(side, number)), value);
            }
        }
    }

    /// A NIC's IRQ numbers: the one for management, then one for each queue that it may have.
    pub fn vectors(&self, name: &str) -> Vec<u32> {
        let names =
            self.files.list(&format!("{}/device/msi_irqs", folder(name))).unwrap_or_default();
        let mut numbers: Vec<u32> = names.iter().map(|name| name.parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Lists an IRQ among the vectors of a NIC's PCI function, under both paths that lead there.
    pub fn add_vector(&self, nic: &Nic, irq: u32) {
        for device in [folder(&nic.link.name) + "/device", function(nic)] {
            self.put(&format!("{device}/msi_irqs/{irq}"), "msix");
        }
    }

    pub(super) fn allocate_vectors(&self, nic: &Nic) {
        for vector in 0..=nic.link.allocated_tx_queues {
            self.last_irq.update(|last| last + 1);
            let irq = self.last_irq.get();
            self.add_vector(nic, irq);
            self.name_irq(
                irq,
                if vector == 0 { format!("ena-mgmnt@pci:{}", nic.link.bus) } else { String::new() },
            );
            self.move_irq(irq, &self.online());
        }
    }

    /// Leaves the NIC as it is in the middle of a device reset.
    pub fn free_vectors(&self, nic: &Nic) {
        let name = &nic.link.name;
        for irq in self.vectors(name) {
            self.remove_below(&format!("/proc/irq/{irq}"));
            self.remove_below(&format!("/sys/kernel/irq/{irq}"));
        }
        self.remove_below(&format!("{}/device/msi_irqs", folder(name)));
        self.remove_below(&format!("{}/msi_irqs", function(nic)));
    }

    pub(super) fn request_irqs(&self, nic: &Nic) {
        let online = self.online();
        let vectors = self.vectors(&nic.link.name).into_iter().skip(1);
        for ((queue, irq), cpu) in (0..queues(nic)).zip(vectors).zip(online.iter().cycle()) {
            self.name_irq(irq, format!("{}-Tx-Rx-{queue}", nic.link.name));
            if self.variant != Variant::Amazon {
                self.move_irq(irq, &[cpu].into_iter().collect());
            }
        }
    }

    pub(super) fn free_irqs(&self, name: &str) {
        for irq in self.vectors(name) {
            let handler = self.files.line(&format!("/sys/kernel/irq/{irq}/actions"));
            if handler.is_ok_and(|handler| handler.contains("-Tx-Rx-")) {
                self.name_irq(irq, String::new());
            }
        }
    }

    fn name_irq(&self, irq: u32, name: String) {
        self.put(&format!("/sys/kernel/irq/{irq}/actions"), name);
    }

    /// Sets an IRQ's CPUs, as another program would.
    pub fn move_irq(&self, irq: u32, cpus: &CpuSet) {
        self.put(&format!("/proc/irq/{irq}/smp_affinity_list"), cpus);
        let chosen = cpus.within(&self.online()).iter().next().expect("an online CPU");
        self.put(&format!("/proc/irq/{irq}/effective_affinity_list"), chosen);
    }
}
