//! Attributes under /sys, on a host in memory.

use std::rc::Rc;

use hosttune::SettingState::{Ok, Unsupported, Waiting, Withheld};
use hosttune_tests::{Fixture, setting};
use knobs::Profile;
use linux::Host;
use linux::files::{Files, MemoryFiles};

const CPU: &str = "/sys/devices/system/cpu";
const CLOCK: &str = "/sys/devices/system/clocksource/clocksource0";
const DISK: &str = "/sys/devices/pci0000:00/0000:00:04.0";

/// Two CPUs that share a frequency policy, an offline one, and a disk.
fn fixture() -> Fixture {
    let files = MemoryFiles::new([
        (format!("{CPU}/online"), "0-1"),
        (format!("{CPU}/cpufreq/policy0/scaling_governor"), "powersave"),
        (format!("{CPU}/cpufreq/policy0/scaling_available_governors"), "performance powersave"),
        (format!("{CLOCK}/current_clocksource"), "xen"),
        (format!("{CLOCK}/available_clocksource"), "xen tsc "),
        (format!("{DISK}/block/vda/queue/read_ahead_kb"), "128"),
        (format!("{DISK}/block/vda/queue/kick"), ""),
        (format!("{DISK}/block/vda/size"), "8"),
        (format!("{DISK}/remove"), ""),
        ("/sys/kernel/uevent_helper".to_owned(), ""),
        ("/sys/fs/selinux/enforce".to_owned(), "1"),
        ("/etc/motd".to_owned(), "hello"),
    ]);
    for cpu in 0..3 {
        files.replace(&latency(cpu), b"0").unwrap();
        files.symlink(&format!("{CPU}/cpu{cpu}/cpufreq"), "../cpufreq/policy0").unwrap();
    }
    for (link, target) in [
        ("/sys/block/vda", "../devices/pci0000:00/0000:00:04.0/block/vda"),
        ("/sys/kernel/harmless", "uevent_helper"),
        ("/sys/kernel/outside", "../../etc"),
        ("/sys/kernel/circle", "circle"),
    ] {
        files.symlink(link, target).unwrap();
    }
    files.symlink(&format!("{DISK}/block/vda/device"), "../..").unwrap();
    let modes = [("queue/kick", 0o200), ("size", 0o444)];
    let modes = modes.map(|(file, mode)| (format!("{DISK}/block/vda/{file}"), mode));
    files.0.borrow_mut().modes.extend(modes);
    Fixture::new(Host::detached().with_files(Rc::new(files)))
}

fn latency(cpu: u32) -> String {
    format!("{CPU}/cpu{cpu}/power/pm_qos_resume_latency_us")
}

fn read(fixture: &Fixture, path: &str) -> String {
    fixture.host().files.line(path).unwrap()
}

#[test]
fn a_list_gives_the_first_choice_that_the_host_offers() {
    let fixture = fixture();
    let profile = r#"system.clocksource = ["kvm-clock", "tsc"]
        cpu.governor = ["schedutil", "performance"]"#;
    let report = fixture.round_trip(profile);
    assert_eq!(report.changed, 2, "CPUs that share a policy are one setting");
    assert_eq!(setting(&report, "system.clocksource", "").current, "tsc");
    assert_eq!(setting(&report, "cpu.governor", "cpu 0").current, "performance");

    let report =
        fixture.apply("system = { clocksource = 'hpet', transparent_hugepages = 'never' }");
    let reason = |key| setting(&report, key, "").reason.clone().unwrap();
    assert_eq!(reason("system.clocksource"), "this host offers only xen, tsc");
    assert_eq!(reason("system.transparent_hugepages"), "this host has no transparent huge pages");
    assert_eq!(read(&fixture, &format!("{CLOCK}/current_clocksource")), "xen");
}

#[test]
fn an_idle_latency_of_zero_is_the_strictest_limit_and_not_the_kernels_zero() {
    let fixture = fixture();
    for (wanted, stored) in [("0", "n/a"), ("10", "10"), ("\"unlimited\"", "0")] {
        let report = fixture.apply(&format!("cpu.idle_latency_us = {wanted}"));
        assert_eq!([0, 1, 2].map(|cpu| read(&fixture, &latency(cpu))), [stored, stored, "0"]);
        assert_eq!(setting(&report, "cpu.idle_latency_us", "cpu 1").current.to_string(), wanted);
    }
}

#[test]
fn a_cpu_or_a_device_that_comes_later_is_set_and_rolled_back() {
    let fixture = fixture();
    fixture.apply("cpu.idle_latency_us = 5\nsysfs.'/sys/block/vd[a-z]/queue/read_ahead_kb' = 4");
    let (files, new_disk) = (&fixture.host().files, "/sys/block/vdb/queue/read_ahead_kb");
    files.replace(&format!("{CPU}/online"), b"0-2").unwrap();
    files.replace(new_disk, b"64").unwrap();
    fixture.repair();
    assert_eq!([read(&fixture, &latency(2)), read(&fixture, new_disk)], ["5", "4"]);
    fixture.rollback();
    assert_eq!([read(&fixture, &latency(2)), read(&fixture, new_disk)], ["0", "64"]);
}

#[test]
fn what_acts_or_leaves_sys_is_refused_on_any_machine() {
    for (line, reason) in [
        ("'/sys/../etc/motd' = 1", "has `..`"),
        ("'/etc/ssh/x' = 1", "not the path of an attribute under /sys"),
        ("'/proc/sys/vm/swappiness' = 1", "belongs under [sysctl]"),
        ("'/sys/bus/pci/devices/*/remove' = 1", "is an action"),
        ("'/sys/bus/pci/drivers/ena//unbind/' = 1", "is an action"),
        ("'kernel/uevent_helper' = 'x'", "run a program"),
        ("'/sys/fs/cgroup/cpu/release_agent' = 'x'", "run a program"),
        ("'/sys/module/odd/parameters/hook' = '/bin/sh'", "names a file"),
        ("'/sys/power/state' = 'mem'", "whose files act"),
        ("'/sys/class/net/*/mtu' = 68", "a key of its own under nic.LABEL"),
        ("'/sys/class/net/eth0/queues/rx-0/rps_cpus' = 1", "a key of its own under nic.LABEL"),
        ("'/sys/**/x' = 1", "is not a glob"),
        ("kernel.mm.ksm.run = 1", "put the path in quotes"),
    ] {
        let error = Profile::parse("test", &format!("[sysfs]\n{line}")).expect_err(line);
        assert!(error.message.contains(reason), "{line}: {error}");
    }
}

#[test]
fn a_glob_or_a_link_gets_no_further() {
    let fixture = fixture();
    for (path, reason) in [
        ("/sys/block/*/device/rem?ve", "0000:00:04.0/remove, which is an action"),
        ("/sys/kernel/uevent_*", "run a program"),
        ("/sys/kernel/harmless", "run a program"),
        ("/sys/kernel/outside/motd", "leads to /etc/motd, which is outside /sys"),
        ("/sys/block/vda/queue/*", "kick, which is an action"),
        ("/sys/block/vda/queue", "is a folder"),
        ("/sys/block/vda/queue/read_ahed_kb", "did you mean read_ahead_kb?"),
    ] {
        let message = fixture.refusal(&format!("cpu.idle_latency_us = 1\nsysfs.'{path}' = 1"));
        assert!(message.contains(reason), "{path}: {message}");
    }
    assert_eq!(read(&fixture, &format!("{DISK}/remove")), "");
    assert_eq!(read(&fixture, &format!("{DISK}/block/vda/queue/read_ahead_kb")), "128");
}

#[test]
fn two_keys_that_reach_one_file_must_agree() {
    let message =
        fixture().refusal(&format!("cpu.idle_latency_us = 1\nsysfs.'{}' = 2", latency(0)));
    assert!(message.contains("cpu.idle_latency_us sets it to 1"), "{message}");
}

#[test]
fn what_is_left_out_is_shown() {
    let mut fixture = fixture();
    fixture.options.allow_insecure = false;
    for (path, target, state) in [
        ("/sys/block/nvme*/queue/scheduler", "", Waiting),
        ("/sys/kernel/circle/x", "", Waiting),
        ("/sys/block/vda/queue/wbt_lat_usec", "", Unsupported),
        ("/sys/block/vda/size", "", Unsupported),
        ("/sys/fs/se*/enf*", "selinux enforce", Withheld),
        ("/sys/block/*/queue/read_ahead_kb", "vda", Ok),
    ] {
        let report = fixture.apply(&format!("sysfs.'{path}' = 0"));
        assert_eq!(setting(&report, &format!("sysfs.{path}"), target).state, state, "{path}");
    }
    assert_eq!(read(&fixture, "/sys/fs/selinux/enforce"), "1");
}
