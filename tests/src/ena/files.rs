//! What the kernel makes of a write to one of those files.

use std::io;

use linux::files::Files;
use linux::{CpuSet, forward_files};
use nix::errno::Errno;

use super::Ena;

impl Files for Ena {
    fn set(&self, path: &str, text: &str) -> io::Result<()> {
        self.begin(path.to_owned()).map_err(|error| error.errno)?;
        self.files.bytes(path)?;
        let (folder, file) = path.rsplit_once('/').expect("an absolute path");
        match (file, text.trim()) {
            ("smp_affinity_list", list) => {
                let cpus: CpuSet = list.parse().map_err(|_| Errno::EINVAL)?;
                if cpus.within(&self.online()).is_empty() {
                    return Err(Errno::EINVAL.into());
                }
                self.move_irq(folder.trim_start_matches("/proc/irq/").parse().unwrap(), &cpus);
            }
            ("rps_cpus" | "xps_cpus", mask) => {
                let cpus = CpuSet::from_mask(mask).map_err(|_| Errno::EINVAL)?;
                self.put(path, cpus.within(&self.online()).to_mask());
            }
            ("rps_flow_cnt" | "rps_sock_flow_entries", count) => {
                let count: u32 = count.parse().map_err(|_| Errno::EINVAL)?;
                self.put(path, if count == 0 { 0 } else { count.next_power_of_two() });
            }
            ("threaded", _) if !self.nic(folder.trim_start_matches("/sys/class/net/")).link.up => {
                return Err(Errno::EOPNOTSUPP.into());
            }
            (_, text) => self.put(path, text),
        }
        Ok(())
    }

    forward_files!(|this| this.files => bytes list link exists mode replace remove symlink);
}
