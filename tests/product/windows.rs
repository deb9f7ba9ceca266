//! `bench` and `tune` in windows under one load. The server works ten times as long for each
//! request while the TTL is raised, so each verdict is certain however busy the machine is.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hosttune_tests::sandbox::{eventually, sh, tunectl};
use hosttune_tests::sandboxed;
use linux::sandbox::{add_veth, set_link_up};
use serde_json::Value;

use crate::command::{read, write};

pub const TTL: &str = "/proc/sys/net/ipv4/ip_default_ttl";
const LOAD: &str = "--url http://127.0.0.1:9000/ -c 1";
static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);

/// Starts the server, and writes `slow.toml`, which raises the TTL.
fn prepare() {
    set_link_up("lo", true).unwrap();
    write("slow.toml", "sysctl.net.ipv4.ip_default_ttl = 99");
    let answer = |socket: TcpStream| {
        CONNECTIONS.fetch_add(1, Relaxed);
        for _ in BufReader::new(&socket).lines().map_while(Result::ok).filter(String::is_empty) {
            let work = Duration::from_micros(if read(TTL) == "99" { 3000 } else { 300 });
            let began = Instant::now();
            while began.elapsed() < work {}
            _ = (&socket).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        }
    };
    let listener = TcpListener::bind("127.0.0.1:9000").unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            std::thread::spawn(move || answer(socket));
        }
    });
}

fn bench(arguments: &str) -> Value {
    sh(&format!("PATH=$PWD/own:$PATH tunectl bench --json {LOAD} {arguments}")).success().json()
}

#[test]
fn a_setting_that_acts_at_once_is_switched_under_one_load() {
    sandboxed!();
    prepare();
    for (goal, sign) in [("throughput", -1.0), ("cpu", 1.0)] {
        let results = bench(&format!("slow.toml --budget 8s --goal {goal} --results r.json"));
        let found = &results["comparisons"][0];
        assert_eq!((&found["verdict"], &found["unit"]), (&"worse".into(), &"window".into()));
        assert!(sign * found["change"]["percent"].as_f64().unwrap() > 0.0);
        assert_eq!(CONNECTIONS.swap(0, Relaxed), 6, "three loads, each with its probe");
        assert_eq!(read(TTL), "64");
    }
    tunectl(&["bench", "--from", "r.json"]).success().says("In windows of").says("CPU/request");
    let by_trials = bench("slow.toml --pairs 2 -d 200ms");
    assert_eq!(by_trials["comparisons"][0]["unit"], "run");
}

#[test]
fn clients_keep_one_load_running_too() {
    sandboxed!();
    prepare();
    fs::create_dir("own").unwrap();
    write(
        "own/ssh",
        "#!/bin/sh\nfor script; do :; done\nSSH_CONNECTION=::1 exec sh -c \"$script\"",
    );
    sh("chmod +x own/ssh").success();
    let flags = "slow.toml --budget 10s --client one --client other --json";
    let bench =
        format!("PATH=$PWD/own:$PATH tunectl bench {flags} --url http://127.0.0.1:9000/ -c 2");
    let found = &sh(&bench).success().json()["comparisons"][0];
    assert_eq!((&found["verdict"], &found["unit"]), (&"worse".into(), &"window".into()));
    assert_eq!(CONNECTIONS.load(Relaxed), 12);
}

#[test]
fn a_server_that_dies_in_a_window_counts_against_that_side() {
    sandboxed!();
    prepare();
    write("server", &format!("until grep -qx 64 {TTL}; do sleep 0.005; done; exit 1"));
    write(TTL, "99");
    // The profile lowers the TTL, which is a gain, and then the server dies.
    write("fast.toml", "sysctl.net.ipv4.ip_default_ttl = 64");
    // A lock shows that the server is up, since the kernel drops it however the server ends.
    let server = "--server 'flock up sh server' --ready '! flock -n up true'";
    let results = bench(&format!("fast.toml --budget 10s {server}"));
    assert_ne!(results["verdict"], "better");
    assert!(results["warnings"].to_string().contains("the server: it ended"), "{results}");
}

#[test]
fn tune_searches_in_windows() {
    sandboxed!();
    prepare();
    write(TTL, "99");
    write("p.toml", "[tune]\n'sysctl.net.ipv4.ip_default_ttl' = [64]");
    sh(&format!("tunectl tune p.toml --budget 20s {LOAD}")).success().says("In windows of");
    assert!(read("p-tuned.toml").contains("ip_default_ttl"));
    assert_eq!(read(TTL), "99");
}

#[test]
fn the_journal_is_written_once_and_undoes_a_killed_run() {
    sandboxed!();
    prepare();
    let arguments = format!("bench slow.toml --budget 10m {LOAD}");
    let mut bench =
        Command::new("tunectl").args(arguments.split(' ')).stderr(Stdio::null()).spawn().unwrap();
    let switches = |count| {
        (0..count)
            .for_each(|turn| eventually("it switches", || read(TTL) == ["99", "64"][turn % 2]));
    };
    let stored = || sh("stat -c '%i %y' /tmp/state/journal.json").success().stdout;
    let windows = || sh("cat /tmp/state/bench/unfinished-* | grep -c '\"arm\":1'").stdout;
    eventually("the profile has had a window", || windows() != "0\n");
    let first = stored();
    switches(5);
    assert_eq!(stored(), first);
    bench.kill().and_then(|()| bench.wait()).unwrap();
    eventually("the host is back", || read(TTL) == "64");
}

#[test]
fn each_key_gets_the_method_that_it_needs() {
    sandboxed!();
    prepare();
    add_veth("v0", "v1", 4).unwrap();
    let keys = "sysctl.net.core.somaxconn = 99\ntcp.congestion_control = 'reno'\n\
                sysctl.net.ipv4.ip_default_ttl = 99";
    write("p.toml", keys);
    sh(&format!("tunectl bench p.toml --each --dry-run {LOAD}"))
        .success()
        .says("switches sysctl.net.ipv4.ip_default_ttl\n  in windows under one load")
        .says("because tcp.congestion_control acts on new connections")
        .says("Not measured: sysctl.net.core.somaxconn: it acts only on a server that starts");
    assert_eq!((CONNECTIONS.load(Relaxed), read(TTL)), (0, "64".to_owned()));
    for (arguments, complaint) in [
        ("--budget 2m --pairs 5", "cannot be used with"),
        ("--budget 0s", "more than zero"),
        ("--goal cpu --command 'echo 1'", "must count requests"),
    ] {
        sh(&format!("tunectl bench slow.toml {arguments}")).exits(2).says(complaint);
    }
    sh(&format!("tunectl bench p.toml --budget 1s {LOAD}")).exits(2).says("or more");
}

#[test]
fn apply_names_the_listener_that_keeps_the_old_backlog() {
    sandboxed!();
    write("/proc/sys/net/core/somaxconn", "50");
    prepare();
    write("p.toml", "sysctl.net.core.somaxconn = 2000");
    tunectl(&["apply", "p.toml"]).success().says("port 9000 keeps its queue of 50");
}
