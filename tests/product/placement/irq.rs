use std::ops::Range;
use std::rc::Rc;

use hosttune::SettingState::{Differs, Ok, Unsupported, Waiting};
use hosttune_tests::ena::{Ena, Variant};
use hosttune_tests::{Fixture, setting};
use linux::CpuSet;
use linux::files::Files;
use linux::net::Link;
use nix::errno::Errno;

use super::{affinities, affinity_path, count, four_queues, put, rps, xps};

const PER_CPU: &str = "nic.main.irq = \"per-cpu\"";
const CONFINED: &str = "placement = { reserved_cpus = '4-7', confine_irqs = true }";

fn name_irq(ena: &Ena, irq: u32, name: &str) {
    put(ena, &format!("/sys/kernel/irq/{irq}/actions"), name);
}

#[test]
fn pinning_that_a_device_reset_wipes_is_repaired() {
    let (ena, fixture) = four_queues(Variant::Amazon, 8);
    fixture.round_trip("nic.main.irq = [2, 3, 4, 5]");
    fixture.apply("nic.main.irq = [2, 3, 4, 5]");
    let before = ena.vectors("ens5");
    ena.reset_device("ens5");
    assert_ne!(ena.vectors("ens5"), before);
    ena.vectors("ens5").into_iter().for_each(|irq| ena.move_irq(irq, &CpuSet::from_iter([0])));

    assert_eq!(count(&fixture.diff(), Differs), 4);
    assert_eq!(fixture.repair().repairs, 4);
    assert_eq!(affinities(&ena, "ens5"), "2 3 4 5");
    fixture.rollback();
    assert_eq!(affinities(&ena, "ens5"), "0-7 0-7 0-7 0-7");
}

#[test]
fn an_irq_is_placed_by_the_queue_in_its_name() {
    let drivers = [
        ("ena-mgmnt@pci:0000:00:06.0 ens6-Tx-Rx-1 ens6-Tx-Rx-0", "3 2"),
        (
            "mlx5_async0@pci:0000:3b:00.0 mlx5_comp1@pci:0000:3b:00.0 mlx5_comp0@pci:0000:3b:00.0",
            "3 2",
        ),
        ("mana_hwc@pci:7870:00:00.0 mana_q1@pci:7870:00:00.0 mana_q0@pci:7870:00:00.0", "3 2"),
        ("old0 old0-TxRx-1 old0-TxRx-0", "3 2"),
        ("ens6 ens6-rx-1 ens6-rx-0 ens6-tx-0 ens6-tx-1", "3 2 2 3"),
        (
            "virtio1-config virtio1-input.1 virtio1-output.1 virtio1-input.0 virtio1-output.0",
            "3 3 2 2",
        ),
        (
            "gve-mgmnt@pci:4 gve-ntfy-blk0@pci:4 gve-ntfy-blk1@pci:4 gve-ntfy-blk2@pci:4 gve-ntfy-blk3@pci:4",
            "2 3 2 3",
        ),
    ];
    for (names, expected) in drivers {
        let ena = Ena::instance(Variant::Amazon, 4);
        ena.attach("ens6", names.split(' ').count() as u32 - 1);
        let vectors = ena.vectors("ens6");
        vectors.iter().zip(names.split(' ')).for_each(|(&irq, name)| name_irq(&ena, irq, name));
        Fixture::new(ena.host()).apply("[nic.main]\nmatch = { name = \"ens6\" }\nirq = [2, 3]");
        assert_eq!(affinities(&ena, "ens6"), expected, "{names}");
        assert_eq!(ena.files.line(&affinity_path(vectors[0])).unwrap(), "0-3", "{names}");
    }
}

/// `ens5` with four queues on eight CPUs, and one vector for each of `names`, parted by commas.
fn named(names: &str) -> (Rc<Ena>, Fixture) {
    let (ena, fixture) = four_queues(Variant::Amazon, 8);
    let first = ena.vectors("ens5")[0];
    for (irq, name) in (first..).zip(names.split(',')) {
        ena.add_vector(&ena.nic("ens5"), irq);
        name_irq(&ena, irq, name);
        ena.move_irq(irq, &(0..8).collect());
    }
    (ena, fixture)
}

fn family(pattern: &str, numbers: Range<u32>) -> String {
    numbers.map(|number| pattern.replace('#', &number.to_string())).collect::<Vec<_>>().join(",")
}

const LISTED: &str = "nic.main.irq = [4, 5, 6, 7]";

#[test]
fn queues_are_found_however_their_driver_names_and_numbers_them() {
    let i40e = "i40e-0000:3b:00.0:misc,i40e-0000:3b:00.0:fdir-TxRx-0";
    for (others, pattern, numbers, expected) in [
        ("mlx4-async@pci:0002:00:02.0", "mlx4-#@0002:00:02.0", 1..5, "4 5 6 7"),
        ("mlx4-async@pci:0002:00:02.0", "mlx4-#@0002:00:02.0", 1..7, "4 5 6 7 0-7 0-7"),
        ("ens5", "ens5 (queue #)", 0..4, "4 5 6 7"),
        ("acme-firmware", "acme-lane#", 0..4, "4 5 6 7"),
        ("ens5,ens5-tx-0", "ens5-rx-#", 1..5, "4 4 5 6 7"),
        (i40e, "i40e-ens5-TxRx-#", 0..4, "0-7 4 5 6 7"),
    ] {
        let (ena, fixture) = named(&format!("{others},{}", family(pattern, numbers)));
        let before = affinities(&ena, "ens5");
        let report = fixture.apply(LISTED);
        assert_eq!(affinities(&ena, "ens5"), expected, "{pattern}");
        assert_eq!(count(&report, Ok), report.settings.len(), "{pattern}");
        fixture.rollback();
        assert_eq!(affinities(&ena, "ens5"), before, "{pattern}");
    }
}

#[test]
fn names_that_fit_no_queue_are_listed() {
    let (ena, fixture) = named("acme-fw,acme-red,acme-green,acme-blue,acme-grey");
    let report = fixture.apply(LISTED);
    assert_eq!((count(&report, Unsupported), ena.writes()), (4, vec![]));
    let reason = setting(&report, "nic.main.irq", "ens5 queue-0").reason.clone().unwrap();
    assert!(reason.ends_with("acme-fw, acme-red, acme-green, acme-blue, acme-grey"), "{reason}");
}

#[test]
fn a_queue_vector_that_is_left_over_is_reported() {
    let (ena, fixture) = named(&format!("ens5,{},ens5-tx-9", family("ens5-rx-#", 0..4)));
    let report = fixture.apply(LISTED);
    assert_eq!(affinities(&ena, "ens5"), "4 5 6 7 0-7");
    let left = setting(&report, "nic.main.irq", "ens5 other IRQs");
    assert_eq!(left.state, Unsupported);
    assert!(left.reason.as_ref().unwrap().contains("ens5-tx-9"), "{left:?}");
    fixture.rollback();
    assert_eq!(affinities(&ena, "ens5"), "0-7 0-7 0-7 0-7 0-7");
}

#[test]
fn a_driver_that_has_freed_its_first_irq_shifts_no_queue() {
    for (pattern, expected, waiting) in
        [("ens5-Tx-Rx-#", "0-7 5 6 7 0-7", 1), ("ens5-TxRx-#", "0-7 0-7 0-7 0-7 0-7", 4)]
    {
        let (ena, fixture) = named(&format!("ens5,,{}", family(pattern, 1..5)));
        let report = fixture.apply(LISTED);
        assert_eq!((&*affinities(&ena, "ens5"), count(&report, Waiting)), (expected, waiting));
        name_irq(&ena, ena.vectors("ens5")[1], &family(pattern, 0..1));
        fixture.repair();
        assert_eq!(affinities(&ena, "ens5"), "4 5 6 7 0-7");
    }
}

#[test]
fn vectors_that_outlive_their_queues_take_no_cpu() {
    let ena = Ena::instance(Variant::Amazon, 4);
    ena.detach("ens5");
    ena.attach("ens5", 16);
    let fixture = Fixture::new(ena.host());
    let profile = "[nic.main]\nchannels.combined = 4\nirq = \"per-cpu\"";
    fixture.apply(profile);
    for (queue, &irq) in ena.vectors("ens5")[1..].iter().rev().enumerate() {
        name_irq(&ena, irq, &format!("mlx5_comp{queue}@pci:0000:3b:00.0"));
        ena.move_irq(irq, &CpuSet::from_iter([0]));
    }
    fixture.apply(profile);
    assert_eq!(affinities(&ena, "ens5"), "0 0 0 0 0 0 0 0 0 0 0 0 3 2 1 0");
}

#[test]
fn an_unmovable_irq_is_unsupported_and_not_tried_again() {
    for errno in [Errno::EIO, Errno::EPERM] {
        let ena = Ena::instance(Variant::Amazon, 8);
        let fixture = Fixture::new(ena.host());
        ena.refuse(&affinity_path(ena.vectors("ens5")[3]), errno, "");
        let report = fixture.apply(PER_CPU);
        let stuck = setting(&report, "nic.main.irq", "ens5 queue-2");
        assert_eq!((report.changed, stuck.state), (7, Unsupported));
        assert!(stuck.reason.as_ref().unwrap().contains("can't be moved"), "{stuck:?}");

        ena.writes();
        fixture.repair();
        fixture.apply(PER_CPU);
        assert_eq!((ena.writes(), count(&fixture.diff(), Unsupported)), (vec![], 1));
    }
}

#[test]
fn a_read_only_affinity_is_never_written() {
    let (ena, fixture) = four_queues(Variant::Amazon, 4);
    let path = affinity_path(ena.vectors("ens5")[1]);
    ena.files.0.borrow_mut().modes.insert(path, 0o444);
    assert_eq!(count(&fixture.apply(PER_CPU), Unsupported), 1);
    assert_eq!(affinities(&ena, "ens5"), "0-3 1 2 3");
}

#[test]
fn a_cpu_without_free_vectors_fails_the_apply() {
    let (ena, fixture) = four_queues(Variant::Amazon, 4);
    ena.refuse(&affinity_path(ena.vectors("ens5")[3]), Errno::ENOSPC, "");
    let message = fixture.refusal(PER_CPU);
    assert!(
        message.contains("CPU 2 has no free interrupt vectors") && !message.contains("space"),
        "{message}"
    );
    assert_eq!(affinities(&ena, "ens5"), "0-3 0-3 0-3 0-3");
}

#[test]
fn a_link_that_is_down_waits_and_keeps_its_originals() {
    let (ena, fixture) = four_queues(Variant::Amazon, 4);
    ena.set_up("ens5", false);
    let report = fixture.apply("[nic.main]\nirq = \"per-cpu\"\nxps = \"follow-irq\"");
    assert_eq!((count(&report, Waiting), xps(&ena, "ens5")), (4, "0 1 2 3".to_owned()));
    ena.set_up("ens5", true);
    ena.rename("ens5", "wan0");
    fixture.repair();
    assert_eq!(affinities(&ena, "wan0"), "0 1 2 3");

    ena.set_up("wan0", false);
    fixture.repair();
    ena.set_up("wan0", true);
    fixture.rollback();
    assert_eq!(affinities(&ena, "wan0"), "0-3 0-3 0-3 0-3");
}

#[test]
fn a_cpu_that_is_absent_is_refused_and_one_that_is_offline_waited_for() {
    let (ena, fixture) = four_queues(Variant::Amazon, 4);
    let message = fixture.refusal("nic.main.irq = [0, 16]");
    assert!(message.contains("no CPU 16, only 0-3"), "{message}");

    put(&ena, "/sys/devices/system/cpu/online", "0-2");
    let report = fixture.apply("nic.main.irq = [0, 1, \"2-3\", 3]");
    assert_eq!((count(&report, Ok), count(&report, Waiting)), (3, 1));
    fixture.apply(PER_CPU);
    assert_eq!(affinities(&ena, "ens5"), "0 1 2 0");
    put(&ena, "/sys/devices/system/cpu/online", "0-3");
    fixture.repair();
    assert_eq!(affinities(&ena, "ens5"), "0 1 2 3");
}

#[test]
fn strategies_keep_off_reserved_and_isolated_cpus() {
    let (ena, fixture) = four_queues(Variant::Amazon, 8);
    put(&ena, "/sys/devices/system/cpu/isolated", "2");
    put(&ena, "/sys/devices/system/cpu/nohz_full", "7");
    let nic = "[nic.main]\nirq = \"per-cpu\"\nxps = \"near-irq\"\nrps = \"node-except-irq\"";
    fixture.apply(&format!("placement.reserved_cpus = 0\n{nic}"));
    assert_eq!(
        [affinities(&ena, "ens5"), xps(&ena, "ens5"), rps(&ena, "ens5")],
        ["1 3 4 5", "1,6 3 4 5", "3-6 1,4-6 1,3,5-6 1,3-4,6"]
    );
    let message = fixture.refusal(&format!("placement.reserved_cpus = \"0-6\"\n{nic}"));
    assert!(
        message.contains("every online CPU is isolated or in placement.reserved_cpus"),
        "{message}"
    );
}

#[test]
fn bad_lists_are_refused_with_their_line() {
    for (lines, cause) in [
        ("nic.main.irq = []", "the list is empty"),
        ("nic.main.irq = [\"\"]", "at least one CPU"),
        ("nic.main.irq = \"per-cpus\"", "did you mean \"per-cpu\""),
        ("nic.main.rps = [\"7-1\"]", "is not a CPU list"),
        (
            "nic.main.xps = [0, \"1-2\"]\nplacement.reserved_cpus = \"2-3\"",
            "CPU 2 is in placement.reserved_cpus",
        ),
        ("nic.main.bql = { limit_min = \"max\", limit_max = 9 }", "above limit_max"),
    ] {
        let message = knobs::Profile::parse("test", &format!("\n{lines}")).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains(":2:"), "{message}");
    }
}

#[test]
fn the_ports_of_a_bond_are_placed_together_and_once() {
    let (ena, fixture) = four_queues(Variant::Amazon, 8);
    ena.attach("ens6", 4);
    ena.stack("bond0", "bond", &["ens5", "ens6"]);
    ena.stack("bond0.20", "vlan", &["bond0"]);
    ena.stack("bond0.30", "vlan", &["bond0"]);
    let vlan =
        |id, irq| format!("[nic.v{id}]\nmatch = {{ name = \"bond0.{id}\" }}\nirq = \"{irq}\"\n");
    fixture.apply(&(vlan(20, "per-cpu") + &vlan(30, "per-cpu")));
    assert_eq!([affinities(&ena, "ens5"), affinities(&ena, "ens6")], ["0 1 2 3", "4 5 6 7"]);
    assert_eq!(ena.writes().len(), 8);

    let message = fixture.refusal(&(vlan(20, "per-cpu") + &vlan(30, "per-node")));
    assert!(message.contains("nic.v20.irq and nic.v30.irq"), "{message}");
}

#[test]
fn what_a_ring_change_resets_is_put_back_at_once() {
    let (ena, fixture) = four_queues(Variant::Linux6_1, 8);
    ena.move_irq(ena.vectors("ens5")[1], &CpuSet::from_iter([7]));
    fixture.apply("nic.main.rings.rx = 2048");
    assert_eq!((ena.resets(), affinities(&ena, "ens5")), (1, "7 1 2 3".to_owned()));
    fixture.rollback();
    assert_eq!((ena.resets(), affinities(&ena, "ens5")), (2, "7 1 2 3".to_owned()));
}

#[test]
fn what_a_channel_change_takes_comes_back_with_the_channels() {
    for variant in Variant::ALL {
        let (ena, fixture) = four_queues(variant, 8);
        ena.move_irq(ena.vectors("ens5")[4], &CpuSet::from_iter([7]));
        for file in [
            "tx-3/xps_cpus",
            "tx-3/byte_queue_limits/limit_min",
            "rx-3/rps_cpus",
            "rx-3/rps_flow_cnt",
        ] {
            put(&ena, &format!("/sys/class/net/ens5/queues/{file}"), "64");
        }
        let before = (affinities(&ena, "ens5"), fixture.values());
        fixture.apply("[nic.main]\nirq = [4, 5, 6, 3]\nxps = \"follow-irq\"");
        let report = fixture.apply("[nic.main]\nchannels.combined = 2\nirq = [1, 0]");
        assert!(affinities(&ena, "ens5").starts_with("1 0 "), "{:#?}", report.settings);
        assert_eq!(count(&fixture.diff(), Ok), fixture.diff().settings.len());
        fixture.rollback();
        assert_eq!((affinities(&ena, "ens5"), fixture.values()), before);
    }
}

#[test]
fn an_irq_of_no_known_queue_comes_back_with_the_channels_too() {
    let (ena, fixture) = named(&format!("ens5,{},ens5-tx-0", family("ens5-Tx-Rx-#", 0..4)));
    let left_over = ena.vectors("ens5")[5];
    ena.move_irq(left_over, &CpuSet::from_iter([7]));
    fixture.apply("nic.main.channels.combined = 2");
    // Another driver than ENA's may give it a place among the two queues.
    ena.move_irq(left_over, &CpuSet::from_iter([1]));
    fixture.apply("nic.main.channels.combined = 2");
    assert_eq!(ena.files.line(&affinity_path(left_over)).unwrap(), "1");
    fixture.rollback();
    assert_eq!(ena.files.line(&affinity_path(left_over)).unwrap(), "7");
}

#[test]
fn a_confined_management_irq_keeps_its_original_through_a_device_reset() {
    let (ena, fixture) = four_queues(Variant::Amazon, 8);
    let cpus = || ena.files.line(&affinity_path(ena.vectors("ens5")[0])).unwrap();
    ena.move_irq(ena.vectors("ens5")[0], &CpuSet::from_iter([7]));
    fixture.apply(CONFINED);
    ena.free_vectors(&ena.nic("ens5"));
    assert_eq!(count(&fixture.apply(CONFINED), Waiting), 1);
    ena.reset_device("ens5");
    fixture.apply(CONFINED);
    assert_eq!(cpus(), "0-3");
    fixture.rollback();
    assert_eq!(cpus(), "7");
}

#[test]
fn a_confined_irq_that_a_link_frees_alone_keeps_its_original() {
    let queues = family("ens5-Tx-Rx-#", 0..4);
    let outages: [fn(&mut Link, bool); 2] =
        [|link, works| link.up = works, |link, works| link.carrier = works];
    for set_working in outages {
        let (ena, fixture) = named(&format!("acme-misc,{queues},acme-ctrl"));
        let control = ena.vectors("ens5")[5];
        ena.move_irq(control, &CpuSet::from_iter([7]));
        fixture.apply(CONFINED);
        ena.edit("ens5", |nic| set_working(&mut nic.link, false));
        name_irq(&ena, control, "");
        assert_eq!(count(&fixture.apply(CONFINED), Waiting), 1);
        ena.edit("ens5", |nic| set_working(&mut nic.link, true));
        name_irq(&ena, control, "acme-ctrl");
        fixture.apply(CONFINED);
        fixture.rollback();
        assert_eq!(ena.files.line(&affinity_path(control)).unwrap(), "7");

        // A link that works has freed it for good.
        fixture.apply(CONFINED);
        name_irq(&ena, control, "");
        assert_eq!(count(&fixture.apply(CONFINED), Waiting), 0);
    }
}

#[test]
fn every_management_irq_of_a_nic_is_confined_even_if_names_repeat() {
    let queues = family("ens5-Tx-Rx-#", 0..4);
    let (ena, fixture) = named(&format!("ens5,{queues},acme-fw,acme-ptp,acme-mbox,acme-mbox"));
    let before = affinities(&ena, "ens5");
    fixture.apply(CONFINED);
    assert_eq!(affinities(&ena, "ens5"), "0-7 0-7 0-7 0-7 0-3 0-3 0-3 0-3");
    fixture.rollback();
    assert_eq!(affinities(&ena, "ens5"), before);
}

#[test]
fn an_irq_that_two_ports_share_is_placed_by_the_first() {
    let (ena, fixture) = four_queues(Variant::Amazon, 8);
    ena.attach("ens6", 4);
    ena.vectors("ens6").into_iter().for_each(|irq| name_irq(&ena, irq, ""));
    for irq in ena.vectors("ens5") {
        put(&ena, &format!("/sys/class/net/ens6/device/msi_irqs/{irq}"), "msix");
    }
    assert_eq!(count(&fixture.apply(PER_CPU), Unsupported), 4);
    assert_eq!(affinities(&ena, "ens5"), "0 1 2 3");
}

#[test]
fn a_reset_of_one_port_leaves_the_queues_of_the_other_to_the_profile() {
    let (ena, fixture) = four_queues(Variant::Amazon, 8);
    ena.attach("ens6", 4);
    for irq in ena.vectors("ens6") {
        put(&ena, &format!("/sys/class/net/ens5/device/msi_irqs/{irq}"), "msix");
    }
    // The stand-in would free the second port's IRQs as it reset the first, if they had ENA's names.
    for (queue, &irq) in ena.vectors("ens6")[1..].iter().enumerate() {
        name_irq(&ena, irq, &format!("ens6-rx-{queue}"));
    }
    put(&ena, "/sys/class/net/ens5/device/net/ens6/ifindex", "3");
    fixture.apply(
        "[nic.first]\nmatch.name = 'ens5'\nrings.rx = 2048
        [nic.second]\nmatch.name = 'ens6'\nirq = [4, 5, 6, 7]",
    );
    assert_eq!((ena.resets(), affinities(&ena, "ens6")), (1, "4 5 6 7".to_owned()));
}
