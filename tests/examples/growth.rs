//! Times `tunectl diff` on a large constructed host, and on one with ten times the NICs and
//! threads. Exits 1 if a target is missed.
//!
//! Usage: growth TUNECTL

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use hosttune_tests::machine::Machine;

const RUNS: usize = 31;
const TARGET_MS: f64 = 100.0;
/// Ten times the work may take this many times as long and still count as linear: the larger
/// host no longer fits in the CPU's caches.
const LINEAR: f64 = 15.0;

fn diff(tunectl: &str, snapshot: &Path) -> Command {
    let mut command = Command::new(tunectl);
    command
        .args(["diff", "c6in-json", "--allow-insecure", "--host"])
        .arg(snapshot)
        .stderr(Stdio::null());
    command
}

fn median_ms(tunectl: &str, scale: u32) -> f64 {
    let machine = Machine::large(scale);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, serde_json::to_vec(&machine.snapshot()).unwrap()).unwrap();

    let report: serde_json::Value =
        serde_json::from_slice(&diff(tunectl, file.path()).arg("--json").output().unwrap().stdout)
            .unwrap();
    let settings = report["settings"].as_array().unwrap().len();
    assert!(
        settings > (machine.threads + machine.nics * machine.queues) as usize,
        "{settings} settings"
    );

    let time = |_| {
        let began = Instant::now();
        assert_eq!(diff(tunectl, file.path()).output().unwrap().status.code(), Some(1));
        began.elapsed().as_secs_f64() * 1000.0
    };
    let mut times: Vec<f64> = (0..RUNS).map(time).collect();
    times.sort_by(f64::total_cmp);
    let (nics, threads, median) = (machine.nics, machine.threads, times[RUNS / 2]);
    println!("{nics:4} NICs, {threads:6} threads, {settings:6} differences: {median:6.1} ms");
    median
}

fn main() -> ExitCode {
    let tunectl = std::env::args().nth(1).expect("the path of a release build of tunectl");
    let (small, large) = (median_ms(&tunectl, 1), median_ms(&tunectl, 10));
    let verdict = |met| if met { "met" } else { "MISSED" };
    let (quick, linear) = (small < TARGET_MS, large / small < LINEAR);
    println!("under {TARGET_MS} ms at the first size: {}", verdict(quick));
    println!("ten times the size takes {:.1} times as long: {}", large / small, verdict(linear));
    ExitCode::from(u8::from(!(quick && linear)))
}
