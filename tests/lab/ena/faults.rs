//! What the driver allows depends on its state, and devices are reset, replaced and renamed.

use hosttune_tests::lab::{Guest, Kernel};
use serde_json::{Value, json};

use super::keys_in;

on_both_kernels!(
    a_link_that_is_down_is_waited_for_and_never_harmed,
    a_reset_or_a_new_link_is_no_rival,
    slow_a_device_without_optional_features_takes_the_rest,
    slow_doctor_finds_the_devices_drops_and_allowances,
);

fn quiet_guest(kernel: Kernel) -> Guest {
    let guest = Guest::ena(kernel);
    // Raising the link anew puts the IRQs where the driver likes them.
    guest.sh("systemctl stop irqbalance; ip link set eth0 down; ip link set eth0 up");
    guest
}

fn apply(guest: &Guest, nic_keys: &str) -> Value {
    guest.put("p.toml", format!("[nic.main]\nmatch.name = 'eth0'\n{nic_keys}"));
    guest.json("tunectl apply ./p.toml --json")
}

fn a_link_that_is_down_is_waited_for_and_never_harmed(kernel: Kernel) {
    const KEYS: &str = "channels.combined = 2\nrss = { weights = [3, 1] }\nthreaded = true
        coalesce.rx_usecs = 100\nirq = [3, 2]";
    let guest = quiet_guest(kernel);
    let before = guest.dump();

    // A NIC that has never been raised.
    guest.rebind(0);
    let waiting = ["channels.combined", "coalesce.adaptive_rx", "irq", "rss", "threaded"];
    assert_eq!(
        keys_in(&apply(&guest, KEYS), "waiting"),
        waiting.map(|key| format!("nic.main.{key}"))
    );
    guest.run("ethtool -l eth0 | tail -n 1").says("4");

    // Someone else frees the driver's table. From here on, any RSS call would oops.
    guest.sh("ethtool -L eth0 combined 3
        tunectl diff; tunectl status; tunectl inspect --json; tunectl capture; tunectl apply
        tunectl doctor -d 0s || test $? = 1
        ethtool -L eth0 combined 4; systemctl start hosttune; ip link set eth0 up");
    let assert_tuned = || {
        guest.wait_until("tunectl diff --strict");
        assert_eq!(guest.device(0, "state")["rss_shares"], json!([96, 32]));
    };
    assert_tuned();

    // The daemon meets a NIC that arrives, which is down at first.
    guest.replug(0);
    guest.wait_until("ethtool -c eth0 | grep -x 'rx-usecs: 100'");
    guest.sh("ip link set eth0 up");
    assert_tuned();

    // The channels wait in a rollback too, and the daemon finishes it.
    let rollback = guest.json("ip link set eth0 down; tunectl rollback --json");
    assert!(keys_in(&rollback, "waiting").contains(&"nic.main.channels.combined".to_owned()));
    guest.sh("ip link set eth0 up");
    guest.wait_until("tunectl status --json | jq -e '.settings == []'");
    guest.sh("systemctl stop hosttune");
    before.assert_same(&guest.dump());
    // The kernel would refuse this if it still took the RSS table for one that was set.
    guest.sh("ethtool -L eth0 combined 1; ethtool -L eth0 combined 4");

    // Without a carrier the driver is still open, and nothing has to wait.
    guest.device(0, "link down");
    guest.wait_until("grep -x 0 /sys/class/net/eth0/carrier");
    assert_eq!(keys_in(&apply(&guest, KEYS), "waiting"), [""; 0]);
    assert_eq!(guest.device(0, "state")["rss_shares"], json!([96, 32]));
}

#[test]
fn wide_headers_halve_the_transmit_ring_and_rollback_restores_it() {
    let guest = quiet_guest(Kernel::Linux6_12);
    // A change of header length frees the management IRQ too, which a dump leaves out.
    let management = "/proc/irq/*/ena-mgmnt@pci:$(basename $(readlink /sys/class/net/eth0/device))";
    guest.sh(&format!("echo 2 >{management}/../smp_affinity_list"));
    let before = guest.dump();
    let device = || {
        let state = guest.device(0, "state");
        [state["push_entry_size"].clone(), state["tx_depths"][0].clone()]
    };
    for (rings, expected) in [
        ("tx_push_buf_len = 'max'", [256, 512]),
        ("tx_push_buf_len = 96", [128, 1024]),
        ("tx = 256", [128, 256]),
        ("tx_push_buf_len = 'max'", [256, 512]),
        ("tx_push_buf_len = 'max', tx = 256", [256, 256]),
        ("tx_push_buf_len = 'max'", [256, 512]),
        ("tx = 1024", [128, 1024]),
        ("tx_push_buf_len = 'max', tx = 'max'", [256, 512]),
    ] {
        apply(&guest, &format!("rings = {{ {rings} }}"));
        assert_eq!(device(), expected, "{rings}");
        assert_eq!(guest.sh(&format!("cat {management}/../smp_affinity_list")), "2", "{rings}");
        guest.sh("tunectl diff --strict");
    }
    guest.sh("ip link set eth0 down; tunectl rollback; ip link set eth0 up; tunectl rollback");
    before.assert_same(&guest.dump());

    // Until the link is raised, the driver would take a ring that is too large for the device.
    guest.sh("ip link set eth0 down");
    let report = apply(&guest, "rings = { tx_push_buf_len = 'max', rx = 2048 }");
    assert_eq!(keys_in(&report, "waiting"), ["nic.main.rings.tx_push_buf_len"]);
    guest.sh("ip link set eth0 up; tunectl apply");
    assert_eq!(device(), [256, 512]);
    guest.sh("tunectl rollback");

    guest.put("p.toml", "nic.main.rings = { tx_push_buf_len = 'max', tx = 1024 }");
    guest.run("tunectl apply ./p.toml").exits(2).says("maximum");
    assert_eq!(device(), [128, 1024]);
    before.assert_same(&guest.dump());
}

fn a_reset_or_a_new_link_is_no_rival(kernel: Kernel) {
    let guest = quiet_guest(kernel);
    guest.put(
        "p.toml",
        "sysctl.net.ipv4.conf.v0.arp_ignore = 2
        nic.main = { match.name = 'eth0', irq = [3, 2, 1, 0], coalesce.adaptive_rx = false }",
    );
    guest.sh("ip link add v0 type veth; tunectl apply ./p.toml; systemctl start hosttune");
    let is_tuned = "grep -x 3 /proc/irq/*/eth0-Tx-Rx-0/../smp_affinity_list &&
        ethtool -c eth0 | grep 'RX: off' && grep -x 2 /proc/sys/net/ipv4/conf/v0/arp_ignore";
    for _ in 0..6 {
        guest.reset_device(0);
        guest.wait_until(is_tuned);
        guest.sh(
            "ip link set eth0 down; ip link set eth0 up; ip link del v0; ip link add v0 type veth",
        );
        guest.wait_until(is_tuned);
    }
    guest.wait_until("tunectl diff --strict");

    // A real rival is still one.
    guest.wait_until("ethtool -C eth0 adaptive-rx on; sleep 1; tunectl diff | grep contested");
}

#[test]
fn a_link_that_takes_anothers_index_or_name_is_left_alone() {
    let guest = quiet_guest(Kernel::Linux6_1);
    guest.sh("ip link add v0 index 70 type veth; ip link add v1 type veth");
    guest.put(
        "p.toml",
        "sysctl.net.ipv4.conf = { v0.arp_ignore = 2, v1.arp_ignore = 2 }
        nic.v = { match.name = 'v0', mtu = 1400, txqueuelen = 77, xps = [1] }",
    );
    guest.sh("tunectl apply ./p.toml
        ip link del v0; ip link add v0 index 70 mtu 1300 txqueuelen 55 type veth
        ip link set v1 name moved; ip link add v1 type veth
        sysctl net.ipv4.conf.{v0,v1}.arp_ignore=1
        tunectl rollback");
    let values =
        "cat /sys/class/net/v0/{mtu,tx_queue_len} /proc/sys/net/ipv4/conf/{v0,v1,moved}/arp_ignore";
    assert_eq!(guest.sh(&format!("echo $({values})")), "1300 55 1 1 0");
    assert_eq!(guest.json("tunectl status --json")["settings"], json!([]));
}

/// Older instance types have neither moderation nor a choice of hash.
fn slow_a_device_without_optional_features_takes_the_rest(kernel: Kernel) {
    let guest = quiet_guest(kernel);
    guest.device(0, "without hash_function moderation push");
    guest.rebind(0);
    guest.sh("ip link set eth0 up");
    let before = guest.dump();
    let keys = "coalesce.tx_usecs = 8\nrings = { rx = 2048, tx_push_buf_len = 'max' }
        channels.combined = 2\nrss = { weights = [3, 1], function = 'toeplitz' }";
    let unsupported = keys_in(&apply(&guest, keys), "unsupported");
    assert!(unsupported.contains(&"nic.main.coalesce.tx_usecs".to_owned()), "{unsupported:?}");
    let state = guest.device(0, "state");
    assert_eq!(
        [&state["rx_depths"], &state["rss_shares"]],
        [&json!([2048, 2048]), &json!([96, 32])]
    );
    guest.sh("tunectl rollback");
    before.assert_same(&guest.dump());
}

fn slow_doctor_finds_the_devices_drops_and_allowances(kernel: Kernel) {
    let guest = quiet_guest(kernel);
    let found = |report: Value| {
        let checks = report["findings"].as_array().unwrap().iter().map(|it| it["check"].clone());
        checks.filter(|check| check == "ring_drops" || check == "allowance").count()
    };
    let doctor = || guest.json("tunectl doctor --json -d 3s");
    assert_eq!(found(doctor()), 0);
    let mut exceeded = 0;
    let report = guest.while_running(doctor, || {
        exceeded += 10;
        guest.device(0, "drop 50");
        guest.device(0, &format!("allowance pps {exceeded}"));
    });
    assert_eq!(found(report.clone()), 2, "{report:#}");
}
