//! Every key's example, taken from the list of knobs, through apply, apply again and rollback.

use hosttune_tests::Fixture;
use hosttune_tests::machine::Machine;
use knobs::Key;

/// The stand-in lacks what these set, or has their example's value already, or they only select.
/// Their knobs have tests of their own.
const NOT_HERE: &str = "cmdline.remove services.<name> audit.syscalls system.transparent_hugepages
    system.transparent_hugepages_defrag cpu.governor cpu.idle_latency_us sysfs.<name>
    nic.<label>.match nic.<label>.optional nic.<label>.mtu nic.<label>.channels.<name>
    nic.<label>.rss nic.<label>.pause.<name> placement.ban_from_irqbalance placement.reserved_cpus
    nic.<label>.bql.hold_time nic.<label>.source_route dhcp.client dhcp.interfaces
    process.<label>.match";

/// What an example needs beside it to be a profile that acts.
fn companions(key: &Key) -> &'static str {
    match key.path.strip_prefix("process.<label>.") {
        Some("match") | None => "",
        Some("priority") => "process.server.match.port = 8080\nprocess.server.policy = 'fifo'",
        Some(_) => "process.server.match.port = 8080",
    }
}

#[test]
fn every_example_is_set_holds_and_rolls_back() {
    let mut idle = Vec::new();
    for key in Key::all() {
        let fixture = || Fixture::new(Machine::C6IN.host().1);
        let profile = format!("{}\n{}", companions(key), key.example);
        match fixture().try_apply(&profile) {
            Ok(report) if report.changed > 0 => drop(fixture().round_trip(&profile)),
            _ => idle.push(key.path),
        }
    }
    assert_eq!(idle, NOT_HERE.split_whitespace().collect::<Vec<_>>());
}
