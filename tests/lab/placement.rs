//! Placement on a real kernel, judged by /proc/irq and sysfs.

use hosttune_tests::lab::Guest;
use serde_json::Value;

fn apply(guest: &Guest, profile: &str) -> Value {
    guest.json(&format!("cat >p.toml <<'END'\n{profile}\nEND\ntunectl apply p.toml --json"))
}

/// The CPUs of the IRQs whose names fit each glob, in the order of their numbers.
fn affinities(guest: &Guest, globs: &str) -> String {
    guest.sh(&format!(
        "echo $(for name in /proc/irq/*/{globs}; do cat $name/../smp_affinity_list; done)"
    ))
}

fn queue_files(guest: &Guest, glob: &str) -> String {
    guest.sh(&format!("cd /sys/class/net; echo $(cat {glob})"))
}

fn not_ok(report: &Value) -> Vec<String> {
    let settings = report["settings"].as_array().unwrap().iter();
    let line = |row: &Value| {
        ["key", "target", "state"].map(|field| row[field].as_str().unwrap()).join(" ")
    };
    settings.filter(|row| row["state"] != "ok").map(line).collect()
}

#[test]
fn queues_are_placed_repaired_and_put_back() {
    const PROFILE: &str = r#"[nic.main]
        irq = "per-cpu"
        xps = "follow-irq"
        rps = { cpus = "node-except-irq", siblings = false }
        rfs = 30000
        bql = { limit_min = 3000, limit_max = 300000, hold_time = 501 }"#;
    let guest = Guest::start();
    guest.sh("systemctl stop irqbalance
        echo 1,3 >/proc/irq/*/eth0-rx-1/../smp_affinity_list
        echo 2 >/proc/irq/*/eth1/../smp_affinity_list
        cd /sys/class/net/eth1/queues
        echo 6 >tx-3/xps_cpus; echo 9 >rx-3/rps_cpus; echo 64 >rx-3/rps_flow_cnt
        echo 77 >tx-3/byte_queue_limits/limit_min");
    let (before, of_the_links) = (guest.dump(), affinities(&guest, "eth?"));

    assert_eq!(not_ok(&apply(&guest, PROFILE)), ["nic.main.xps eth2 tx-0 unsupported"]);
    assert_eq!(affinities(&guest, "{eth?-?x-?,virtio*put.0}"), "0 1 2 3 ".repeat(4) + "0 0");
    assert_eq!(affinities(&guest, "eth?"), of_the_links);
    assert_eq!(queue_files(&guest, "eth[01]/queues/*/xps_cpus"), "1 2 4 8 1 2 4 8");
    assert_eq!(queue_files(&guest, "eth[12]/queues/*/rps_cpus"), "c c 3 3 c");
    assert_eq!(
        queue_files(
            &guest,
            "eth[12]/queues/*/rps_flow_cnt /proc/sys/net/core/rps_sock_flow_entries"
        ),
        "8192 8192 8192 8192 32768 32768"
    );
    assert_eq!(
        queue_files(&guest, "eth1/queues/tx-3/byte_queue_limits/{limit_m*,hold_time}"),
        "300000 3000 504"
    );
    assert_eq!(apply(&guest, PROFILE)["changed"], 0);

    guest.sh("echo 0 >/proc/irq/*/eth1-tx-2/../smp_affinity_list");
    let diff = guest.run("setpriv --reuid=nobody tunectl diff --json").exits(1).json();
    assert_eq!(
        not_ok(&diff),
        ["nic.main.irq eth1 queue-2 differs", "nic.main.xps eth2 tx-0 unsupported"]
    );

    // The driver resets the IRQs at a channel change, and the queues that go lose their files.
    let fewer = "[nic.main]\nmatch = { driver = \"igb\" }\nchannels.combined = 2\nirq = \"per-core\"\nxps = \"near-irq\"";
    assert_eq!(not_ok(&apply(&guest, fewer)), [""; 0]);
    assert_eq!(affinities(&guest, "eth0-?x-?"), "0 2 0 2");
    assert_eq!(queue_files(&guest, "eth0/queues/*/xps_cpus"), "3 c");
    guest.sh("tunectl rollback");
    before.assert_same(&guest.dump());
}

/// At a channel change, igb frees the link's own IRQ along with those of the queues.
#[test]
fn a_links_own_irq_keeps_its_cpus_under_a_new_number() {
    const FEWER: &str = "[nic.main]\nmatch.driver = 'igb'\nchannels.combined = 2";
    const CONFINED: &str = "placement = { reserved_cpus = '3', confine_irqs = true }";
    let guest = Guest::start();
    guest.sh("systemctl stop irqbalance
        echo 1 >/proc/irq/*/eth0/../smp_affinity_list; echo 2-3 >/proc/irq/*/eth1/../smp_affinity_list");
    let (before, number) = (guest.dump(), || guest.sh("echo /proc/irq/*/eth1"));
    let cpus = || affinities(&guest, "{eth0,eth1}");

    let first = number();
    apply(&guest, FEWER);
    assert_ne!(number(), first);
    assert_eq!(cpus(), "1 2-3");
    guest.sh("tunectl rollback");
    before.assert_same(&guest.dump());

    apply(&guest, CONFINED);
    assert_eq!(cpus(), "1 2");
    apply(&guest, &format!("{CONFINED}\n{FEWER}"));
    assert_eq!(cpus(), "0-2 0-2");
    // The original is kept while the link is down and the IRQ has no handler.
    guest.sh("ip link set eth1 down; tunectl apply; ip link set eth1 up; tunectl rollback");
    before.assert_same(&guest.dump());

    // It is also kept while the link is in another namespace, as a pod's would be.
    apply(&guest, &format!("{CONFINED}\nnic.main = {{ match.driver = 'igb', irq = [1] }}"));
    guest.sh("ip netns add pod; ip link set eth1 netns pod; ip -n pod link set eth1 up");
    guest.sh("echo 3 >/proc/irq/*/eth1-rx-0/../smp_affinity_list; tunectl apply");
    assert_eq!(affinities(&guest, "eth1{,-rx-0}"), "2 0-2");
    guest.sh("ip -n pod link set eth1 netns 1; ip link set eth1 up; tunectl apply");
    assert_eq!(affinities(&guest, "eth1{,-rx-0}"), "2 1");
    guest.sh("tunectl rollback");
    assert_eq!(cpus(), "1 2-3");
}

#[test]
fn the_daemon_follows_cpus_and_links() {
    let guest = Guest::start();
    guest.sh("systemctl stop irqbalance; ip link set eth1 down");
    let profile =
        "[nic.main]\nmatch = { driver = \"igb\" }\nirq = \"per-cpu\"\nxps = \"follow-irq\"";
    assert_eq!(not_ok(&apply(&guest, profile))[0], "nic.main.irq eth1 queue-0 waiting");
    let wait_for = |cpus: &str| {
        guest.wait_until(&format!(
            "test \"$(echo $(cat /proc/irq/*/eth1-rx-?/../smp_affinity_list))\" = '{cpus}' && tunectl diff --strict"
        ))
    };
    guest.sh("systemctl start hosttune; ip link set eth1 up");
    wait_for("0 1 2 3");
    guest.sh("echo 0 >/sys/devices/system/cpu/cpu1/online");
    wait_for("0 2 3 2");
    guest.sh("echo 1 >/sys/devices/system/cpu/cpu1/online");
    wait_for("0 1 2 3");
}

#[test]
fn slow_irqbalance_keeps_running_and_keeps_off_our_irqs() {
    const PINS: &str = "[nic.main]\nmatch = { name = \"eth0\" }\nirq = [3, 2, 1, 0]";
    const ARGUMENTS: &str = "xargs -0 </proc/$(pidof irqbalance)/cmdline";
    const OWN: &str = "/usr/sbin/irqbalance --foreground --interval=1 --banirq=8";
    let guest = Guest::start();
    guest.sh(
        "echo 'IRQBALANCE_ARGS=\"--interval=1 --banirq=8\"' >>/etc/default/irqbalance
        cp /etc/default/irqbalance own; systemctl restart irqbalance; systemctl -q enable hosttune",
    );
    guest.put("pins.toml", PINS);
    guest.run("tunectl apply pins.toml").success().says("irqbalance may undo nic.main.irq");
    apply(&guest, &format!("placement.ban_from_irqbalance = true\n{PINS}"));

    let assert_banned = || {
        let bans = guest.wait_until(
            "tunectl diff --strict >&2 && for name in /proc/irq/*/eth0-?x-?; do
                basename $(dirname $name); done | sort -n | xargs printf ' --banirq=%s'",
        );
        assert_eq!(guest.sh(ARGUMENTS), format!("{OWN} {bans}"));
        // A restart makes it place every IRQ anew. Once it has moved eth1's, it has had its turn.
        guest.sh("systemctl stop hosttune irqbalance; echo 0-3 >/proc/irq/*/eth1-rx-0/../smp_affinity_list
            systemctl start irqbalance");
        guest.wait_until("! grep -x 0-3 /proc/irq/*/eth1-rx-0/../smp_affinity_list");
        assert_eq!(affinities(&guest, "eth0-?x-?"), "3 2 1 0 3 2 1 0");
        bans
    };
    let first = assert_banned();
    // eth1 gives up vectors, and eth0 takes their numbers.
    guest.sh("ethtool -L eth0 combined 1; ethtool -L eth1 combined 1; ethtool -L eth1 combined 4
        ethtool -L eth0 combined 4; systemctl start hosttune");
    assert_ne!(assert_banned(), first);
    guest.reboot();
    assert_banned();

    guest.sh("tunectl rollback; cmp own /etc/default/irqbalance");
    assert_eq!(guest.wait_until(ARGUMENTS), OWN);
}

#[test]
fn slow_two_nics_are_spread_over_two_nodes() {
    let guest = Guest::numa();
    guest.sh("systemctl stop irqbalance");
    apply(
        &guest,
        "[nic.main]\nmatch = { driver = \"igb\" }\nchannels.combined = 2\nirq = \"per-node\"\nrps = { count = 7 }",
    );
    assert_eq!(affinities(&guest, "eth?-rx-?"), "0 20 10 30");
    assert_eq!(
        queue_files(&guest, "eth[01]/queues/*/rps_cpus"),
        "00,000000fe 00,0fe00000 00,0003f800 3f,80000000"
    );
    guest.sh("tunectl diff --strict; tunectl rollback");
    assert_eq!(queue_files(&guest, "eth0/queues/rx-1/rps_cpus"), "00,00000000");
}
