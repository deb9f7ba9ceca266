//! `bench` with real links, a real sshd, perf and real reboots.

use hosttune_tests::lab::Guest;
use serde_json::Value;

/// Namespace `peerN` is at 10.9.N.2, behind the veth `vN`.
fn add_peer(guest: &Guest, number: u8) {
    guest.sh(&format!(
        "ip netns add peer{number}
        ip link add v{number} up type veth peer name eth0 netns peer{number}
        ip address add 10.9.{number}.1/24 dev v{number}
        ip -n peer{number} address add 10.9.{number}.2/24 dev eth0
        ip -n peer{number} link set eth0 up
        ip -n peer{number} route add default via 10.9.{number}.1"
    ));
}

fn comparison<'a>(results: &'a Value, name: &str) -> &'a Value {
    results["comparisons"].as_array().unwrap().iter().find(|each| each["name"] == name).unwrap()
}

#[test]
fn slow_a_rate_limit_on_a_veth_is_found_and_pinned_on_its_setting() {
    let guest = Guest::start();
    add_peer(&guest, 1);
    guest.put(
        "harm.toml",
        r#"sysctl."net.ipv4.tcp_keepalive_time" = 99
        nic.peer = { match = { name = "v1" }, qdisc = { root = "fq", maxrate = "20kbit" } }"#,
    );
    let before = guest.sh("tc qdisc show dev v1");
    let results = guest.json(
        "tunectl bench harm.toml --each --json --pairs 10 -c 4 -t 1 -d 200ms --warmup 100ms --settle 0s \
        --url http://10.9.1.2:80/json --server 'ip netns exec peer1 tunectl serve --cpus 0 --listen 10.9.1.2:80'",
    );
    assert_eq!(results["verdict"], "worse");
    let harm = comparison(&results, "nic.peer.qdisc");
    assert!(
        harm["verdict"] == "worse" && harm["change"]["percent"].as_f64() < Some(-60.0),
        "{harm}"
    );
    let idle = comparison(&results, "sysctl.net.ipv4.tcp_keepalive_time");
    assert!(idle["verdict"] != "better" && idle["change"]["high"].as_f64() > Some(-40.0), "{idle}");
    assert_eq!(guest.sh("tc qdisc show dev v1"), before);
}

#[test]
fn slow_clients_load_together_over_ssh_and_a_lost_one_spoils_only_its_trial() {
    let guest = Guest::start();
    (1..=2).for_each(|number| add_peer(&guest, number));
    // The second client's connection is cut in the middle of its third load.
    guest.put(
        "generator",
        r#"#!/bin/bash
        if [[ $1 = load && $SSH_CONNECTION = *10.9.2.2* ]]; then
            echo >>/root/loads
            [ "$(wc -l </root/loads)" = 3 ] && { echo ready; read -r; kill -9 $PPID; exit; }
        fi
        exec tunectl "$@""#,
    );
    guest.put("ssh.conf", "IdentityFile /root/key\nStrictHostKeyChecking no\nUserKnownHostsFile /root/known\nKexAlgorithms curve25519-sha256\n");
    guest.put("p.toml", "sysctl.net.core.somaxconn = 9000\n[process.server]\nmatch = { port = 8080 }\npolicy = 'batch'");
    guest.sh("chmod +x generator; mkdir -p /run/sshd; ssh-keygen -q -t ed25519 -N '' -f key
        for peer in peer1 peer2; do
            ip netns exec $peer /usr/sbin/sshd -f /dev/null -h /root/key -o AuthorizedKeysFile=/root/key.pub -o PidFile=none
        done");
    let bench = "tunectl bench p.toml --json --pairs 2 -c 4 -t 1 -d 300ms --warmup 0s --ssh-config ssh.conf \
        --client-tunectl /root/generator --client root@10.9.1.2 --client";
    guest.run(&format!("{bench} ssh://root@10.9.2.2:23")).exits(2).says("Connection refused");

    let results = guest.json(&format!("{bench} root@10.9.2.2"));
    let trials = results["trials"].as_array().unwrap();
    let spoiled: Vec<_> = trials.iter().filter_map(|trial| trial["spoiled"].as_str()).collect();
    assert!(spoiled.len() == 1 && spoiled[0].starts_with("client root@10.9.2.2"), "{spoiled:?}");
    assert_eq!(
        (&results["finished"], &comparison(&results, "p")["pairs"]),
        (&true.into(), &2.into())
    );
    assert!(results["arms"][1]["requests_per_second"].as_f64() > Some(3.4), "{}", results["arms"]);
    assert!(!results["warnings"].to_string().contains("not in effect"), "{}", results["warnings"]);
    assert_eq!(results["plan"]["arms"][1]["settings"]["process.server.policy"], "batch");
}

#[test]
fn slow_flame_graphs_come_from_perf() {
    let guest = Guest::start();
    guest.put("p.toml", "sysctl.net.core.somaxconn = 9000");
    let results = guest.json(
        "tunectl bench p.toml --json --pairs 2 -c 4 -d 200ms --warmup 0s --flame --report r.html",
    );
    let flames = results["flames"].as_array().unwrap();
    assert!(
        flames.len() == 2
            && flames.iter().all(|flame| flame["folded"].as_str().unwrap().contains("tcp_sendmsg"))
    );
    assert_eq!(guest.sh("grep -o '<iframe' r.html | wc -l"), "2");
}

#[test]
fn slow_kernel_arguments_are_measured_across_boots_and_leave_nothing_behind() {
    let guest = Guest::start();
    let stored = "cat /proc/cmdline /boot/grub/grub.cfg; ls /etc/systemd/system/{,multi-user.target.wants} /boot/grub";
    let before = guest.sh(stored);
    guest.put("p.toml", "cmdline.set = ['nr_cpus=2']");
    let bench = "tunectl bench p.toml --command nproc --pairs 2 --runs-per-boot 2 --results r.json";
    guest.run(bench).success().says("needs a reboot");
    guest.run(&format!("{bench} --reboot --report /tmp/r.html")).exits(2).says("outlast a reboot");
    guest.sh(&format!("rm r.json; systemd-run --same-dir --on-active=1 --timer-property=AccuracySec=1ms {bench} --reboot"));
    // Two rounds of two boots, and one more back to the usual entry.
    (0..5).for_each(|_| guest.wait_for_boot());
    guest.wait_until("test -s r.json && ! systemctl is-active hosttune-bench hosttune-guard");

    let results = guest.json("cat r.json");
    let whole = comparison(&results, "p");
    assert_eq!(
        (&whole["verdict"], &whole["unit"], &whole["pairs"]),
        (&"worse".into(), &"boot".into(), &2.into())
    );
    assert_eq!(whole["change"]["percent"].as_f64().unwrap().round(), -50.0);
    assert_eq!(results["boots"].as_array().unwrap().len(), 4);
    assert_eq!(guest.sh(stored), before);
}

#[test]
fn slow_another_kernel_is_measured_and_a_killed_run_boots_back_and_resumes() {
    let guest = Guest::start();
    let usual = guest.sh("uname -r");
    // So that the new kernel does not become the usual one.
    guest.sh(&format!(
        "echo 'GRUB_DEFAULT=\"1>Debian GNU/Linux, with Linux {usual}\"' >/etc/default/grub.d/99.cfg"
    ));
    guest.system(&["kernel"]);
    let other = guest.sh("ls /lib/modules | grep '^6.12'");
    guest.put("p.toml", "");
    // The score is the kernel's minor number. The first trial of 6.12 kills the run.
    guest.put(
        "score",
        "minor=$(uname -r | cut -d . -f 2)
        if [ $minor = 12 ] && mkdir killed; then systemctl kill -s KILL hosttune-bench; fi
        echo $minor",
    );
    let bench = format!(
        "systemd-run --same-dir --on-active=1 --timer-property=AccuracySec=1ms tunectl bench p.toml \
         --command 'sh score' --pairs 2 --runs-per-boot 1 --results r.json --reboot --kernel {other}"
    );
    let boot_until = |condition: &str| {
        let is_usual = format!("! grep -q panic=10 /proc/cmdline && {condition}");
        for _ in 0..6 {
            guest.wait_for_boot();
            if guest.run(&is_usual).status == 0 {
                return assert_eq!(guest.sh("uname -r"), usual);
            }
        }
        panic!("the usual entry never came back");
    };
    guest.sh(&bench);
    boot_until("test -d killed -a ! -e r.json");
    guest.sh(&bench);
    boot_until("test -s r.json");

    let results = guest.json("cat r.json");
    let kernel = comparison(&results, &format!("kernel {other} with the profile"));
    assert_eq!((&kernel["verdict"], &kernel["unit"]), (&"better".into(), &"boot".into()));
    assert_eq!(kernel["change"]["percent"].as_f64().unwrap().round(), 1100.0);
}

#[test]
fn slow_busy_polling_is_not_charged_for_a_change_of_io() {
    let guest = Guest::start();
    guest.put("p.toml", "sysctl.net.core = { busy_poll = 1, somaxconn = 9000 }");
    // The command keeps busy_poll in the plan, and somaxconn gets the reference server its trials.
    guest.sh(
        "strace -fo calls -e io_uring_setup,execve --seccomp-bpf tunectl bench p.toml --pairs 2 \
        -c 1 -t 1 -d 300ms --warmup 0s --command 'echo 1' --workloads <(echo '[[workload]]')",
    );
    guest.sh(
        "grep -q 'serve.*epoll' calls; ! sed -n '/serve.*epoll/,$p' calls | grep io_uring_setup",
    );
}

#[test]
fn slow_trials_need_consent_and_respect_the_active_kernel_arguments() {
    let guest = Guest::start();
    guest.put("insecure.toml", "sysctl.kernel.randomize_va_space = 1");
    let bench = "tunectl bench insecure.toml --json --settle 0s --command 'cat /proc/sys/kernel/randomize_va_space'";
    let withheld = guest.run(bench).success().says("--allow-insecure").json();
    assert_eq!(withheld["trials"], serde_json::json!([]));
    assert_eq!(guest.json(&format!("{bench} --allow-insecure"))["verdict"], "worse");

    guest.put("active.toml", "cmdline.set = ['skew_tick=1']");
    guest.put("p.toml", "sysctl.net.core.somaxconn = 9000");
    guest.sh("tunectl apply ./active.toml; tunectl tune p.toml --trials 20 --settle 0s \
        --command 'cat /proc/sys/net/core/somaxconn'");
    guest.run("cat p-tuned.toml").says("somaxconn").says("set = [\"skew_tick=1\"]");
    guest
        .run("tunectl bench active.toml --reboot --command nproc")
        .exits(2)
        .says("waiting for a reboot");
}
