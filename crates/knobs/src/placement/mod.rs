//! Which CPUs work for which NIC queues: IRQ affinity, XPS, RPS and RFS, with byte queue limits
//! and the ban that keeps irqbalance away.

pub(crate) mod ban;
pub(crate) mod bql;
pub(crate) mod confine;
mod cpu_list;
pub(crate) mod irq;
mod layout;
mod other_irq;
mod plan;
mod port;
mod queue_file;
pub(crate) mod rfs;
pub(crate) mod rps;
#[cfg(test)]
mod tests;
pub(crate) mod xps;

pub(crate) use plan::compute_roles;

/// The files in a queue's folder that these knobs set, and that `[sysfs]` must leave to them.
pub(crate) fn sysfs_files() -> impl Iterator<Item = &'static str> {
    let files =
        [&xps::XPS, &rps::RPS, &rfs::RFS, &bql::BQL].into_iter().flat_map(|knob| knob.files);
    files.filter_map(|(_, file)| file.rsplit('/').next())
}
