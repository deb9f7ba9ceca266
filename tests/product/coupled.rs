//! Settings that the kernel ties together, on a stand-in for its rules. The lab has the same cases
//! on real kernels. These add what it can't: every write of a pass, and couplings that no sweep saw.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use hosttune::{SettingState, Verdict};
use hosttune_tests::Fixture;
use linux::files::{Files, MemoryFiles};
use linux::{Host, forward_files};

const FORWARD: &str = "/proc/sys/net/ipv4/ip_forward";
const ALL: &str = "/proc/sys/net/ipv4/conf/all/forwarding";
const ETH0: &str = "/proc/sys/net/ipv4/conf/eth0/forwarding";
const ETH1: &str = "/proc/sys/net/ipv4/conf/eth1/forwarding";
const LOW: &str = "/proc/sys/net/ipv4/ipfrag_low_thresh";
const HIGH: &str = "/proc/sys/net/ipv4/ipfrag_high_thresh";
const PAGES: &str = "/proc/sys/vm/nr_hugepages";
const PAGES_IN_SYSFS: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";
const RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
const PERCENT: &str = "/proc/sys/kernel/perf_cpu_time_max_percent";
const DIRTY_BYTES: &str = "/proc/sys/vm/dirty_bytes";
const DIRTY_RATIO: &str = "/proc/sys/vm/dirty_ratio";
/// No real kernel has these. Writing the first zeroes the second, and the other two are one value.
const NEW: [&str; 4] =
    ["/proc/sys/new/cause", "/proc/sys/new/effect", "/proc/sys/new/name", "/proc/sys/new/alias"];
const FREE_PAGES: u64 = 403;

struct Kernel {
    files: MemoryFiles,
    writes: RefCell<Vec<String>>,
}

impl Kernel {
    fn get(&self, path: &str) -> u64 {
        self.files.line(path).unwrap().parse().unwrap()
    }

    fn dump(&self) -> BTreeMap<String, String> {
        self.files.0.borrow().files.clone()
    }
}

impl Files for Kernel {
    fn set(&self, path: &str, text: &str) -> io::Result<()> {
        let value: u64 = text.trim().parse().unwrap();
        let put = |paths: &[&str], value: u64| {
            paths.iter().try_for_each(|path| self.files.set(path, &value.to_string()))
        };
        match path {
            LOW if value > self.get(HIGH) => return Err(io::ErrorKind::InvalidInput.into()),
            HIGH if value < self.get(LOW) => return Err(io::ErrorKind::InvalidInput.into()),
            RATE if self.get(PERCENT) == 0 => return Err(io::ErrorKind::InvalidInput.into()),
            FORWARD | ALL => put(&[FORWARD, ALL, ETH0, ETH1], value)?,
            PAGES | PAGES_IN_SYSFS => put(&[PAGES, PAGES_IN_SYSFS], value.min(FREE_PAGES))?,
            DIRTY_BYTES => put(&[DIRTY_RATIO], 0).and(put(&[path], value))?,
            DIRTY_RATIO => put(&[DIRTY_BYTES], 0).and(put(&[path], value))?,
            _ if path == NEW[0] => put(&[NEW[1]], 0).and(put(&[path], value))?,
            _ if NEW[2..].contains(&path) => put(&NEW[2..], value)?,
            _ => put(&[path], value)?,
        }
        self.writes.borrow_mut().push(path.to_owned());
        Ok(())
    }

    forward_files!(|this| this.files => bytes list link exists mode replace remove symlink);
}

fn start() -> (Rc<Kernel>, Fixture) {
    let numbers = [FORWARD, ALL, ETH0, PAGES, PAGES_IN_SYSFS, DIRTY_BYTES].map(|path| (path, 0));
    let others =
        [(ETH1, 1), (LOW, 300), (HIGH, 400), (RATE, 1000), (PERCENT, 20), (DIRTY_RATIO, 20)];
    let files = (numbers.into_iter().chain(others).chain(NEW.map(|path| (path, 7))))
        .map(|(path, number)| (path.to_owned(), number.to_string()))
        .chain([("/proc/meminfo".to_owned(), "Hugepagesize:    2048 kB\n".to_owned())]);
    let kernel = Rc::new(Kernel { files: MemoryFiles::new(files), writes: RefCell::default() });
    (kernel.clone(), Fixture::new(Host::detached().with_files(kernel)))
}

fn profile(settings: &[(&str, u64)]) -> String {
    let table = |path: &str| if path.starts_with("/sys") { "sysfs" } else { "sysctl" };
    settings.iter().map(|(path, value)| format!("{}.{path:?} = {value}\n", table(path))).collect()
}

/// Applies each profile in turn, and then rolls back. Returns the last apply's writes.
#[track_caller]
fn switch(profiles: &[&[(&str, u64)]]) -> Vec<String> {
    let (kernel, fixture) = start();
    let (before, mut writes) = (kernel.dump(), Vec::new());
    for settings in profiles {
        fixture.apply(&profile(settings));
        writes = kernel.writes.take();
        for (path, value) in *settings {
            assert_eq!(kernel.get(path), *value, "{path} in {profiles:?}");
        }
        assert_eq!(fixture.diff().verdict(true), Verdict::Holds, "{profiles:?}");
        fixture.repair();
        assert_eq!(kernel.writes.take(), [""; 0], "{profiles:?}");
    }
    assert_eq!(fixture.rollback().verdict(true), Verdict::Holds, "{profiles:?}");
    assert_eq!(kernel.dump(), before, "{profiles:?}");
    assert_eq!(fixture.tuner.status().unwrap().report.settings, [], "{profiles:?}");
    writes
}

#[test]
fn a_switch_to_a_second_name_writes_nothing_and_keeps_the_original() {
    for [one, other] in
        [[FORWARD, ALL], [ALL, FORWARD], [PAGES, PAGES_IN_SYSFS], [PAGES_IN_SYSFS, PAGES]]
    {
        assert_eq!(switch(&[&[(one, 1)], &[(other, 1)]]), [""; 0]);
        switch(&[&[(one, 1)], &[(other, 0)], &[(one, 1), (other, 1)]]);
    }
}

#[test]
fn two_names_that_disagree_are_refused() {
    let known = knobs::Profile::parse("p", &profile(&[(FORWARD, 1), (ALL, 0)])).unwrap_err();
    assert!(known.to_string().contains("is the same value by another name"), "{known}");
    for ([one, other], why) in
        [([PAGES, PAGES_IN_SYSFS], "undo each other"), ([NEW[2], NEW[3]], "changed again")]
    {
        let (kernel, fixture) = start();
        let before = kernel.dump();
        let error = fixture.try_apply(&profile(&[(one, 100), (other, 300)])).unwrap_err();
        assert!(error.exit_code() == 2 && error.to_string().contains(why), "{error}");
        assert_eq!(kernel.dump(), before);
    }
}

#[test]
fn bounds_and_locks_give_way_in_either_order() {
    switch(&[&[(HIGH, 900), (LOW, 800)], &[(HIGH, 20), (LOW, 10)], &[(LOW, 500), (HIGH, 600)]]);
    switch(&[&[(PERCENT, 0), (RATE, 50)], &[(PERCENT, 0), (RATE, 60)]]);
    switch(&[&[(RATE, 50), (PERCENT, 0)], &[(PERCENT, 0)]]);
}

#[test]
fn a_refused_apply_undoes_a_pair_that_bounds_itself() {
    let (kernel, fixture) = start();
    let before = kernel.dump();
    let too_many = profile(&[(HIGH, 900), (LOW, 800), (PAGES_IN_SYSFS, 479)]);
    let error = fixture.try_apply(&too_many).unwrap_err();
    assert!(error.exit_code() == 2 && error.to_string().contains("reads back as 403"), "{error}");
    assert_eq!(kernel.dump(), before);
}

#[test]
fn a_setting_that_a_later_write_changes_is_written_again() {
    switch(&[&[(ETH0, 0), (FORWARD, 1)], &[(FORWARD, 1)], &[(ETH1, 0), (ALL, 1)]]);
    switch(&[&[(NEW[1], 7), (NEW[0], 1)]]);
}

#[test]
fn a_switch_ends_as_a_fresh_apply_of_the_second_profile_does() {
    let forwarding = profile(&[(FORWARD, 1)]);
    let (fresh, fixture) = start();
    fixture.apply(&forwarding);
    for first in [[(FORWARD, 1), (ETH0, 1)], [(ETH0, 1), (FORWARD, 1)], [(FORWARD, 1), (ETH0, 0)]] {
        let (kernel, fixture) = start();
        let before = kernel.dump();
        fixture.apply(&profile(&first));
        fixture.apply(&forwarding);
        assert_eq!(kernel.dump(), fresh.dump(), "{first:?}");
        fixture.rollback();
        assert_eq!(kernel.dump(), before, "{first:?}");
    }
}

#[test]
fn a_floor_is_measured_from_the_original_that_its_twin_zeroed() {
    let (kernel, fixture) = start();
    fixture.apply(&profile(&[(DIRTY_BYTES, 100_000_000)]));
    fixture.apply("sysctl.vm.dirty_ratio = { at_least = 10 }");
    assert_eq!([kernel.get(DIRTY_RATIO), kernel.get(DIRTY_BYTES)], [20, 0]);
}

#[test]
fn a_parameter_that_went_with_its_module_leaves_nothing_to_put_back() {
    let (kernel, fixture) = start();
    fixture.apply(&profile(&[(NEW[2], 1)]));
    kernel.files.remove(NEW[2]).unwrap();
    assert_eq!(fixture.rollback().count(SettingState::Waiting), 0);
    assert_eq!(fixture.tuner.status().unwrap().report.settings, []);
}

#[test]
fn random_switches_end_in_the_original() {
    let keys = [FORWARD, ALL, ETH0, ETH1, PAGES, PAGES_IN_SYSFS, PERCENT, RATE, LOW, HIGH];
    for seed in 0..300 {
        let (mut random, (kernel, fixture)) = (fastrand::Rng::with_seed(seed), start());
        let (before, mut tried) = (kernel.dump(), Vec::new());
        for _ in 0..4 {
            let mut settings: Vec<_> = (random.choose_multiple(keys, 3).into_iter())
                .map(|key| (key, random.u64(0..2) * if key.ends_with("thresh") { 900 } else { 1 }))
                .collect();
            random.shuffle(&mut settings);
            let (text, earlier) = (profile(&settings), kernel.dump());
            tried.push(settings.clone());
            if knobs::Profile::parse("p", &text).is_err() {
                continue;
            }
            match fixture.try_apply(&text) {
                Ok(_) => {
                    assert!(settings.iter().all(|(key, it)| kernel.get(key) == *it), "{tried:?}")
                }
                Err(error) => {
                    assert_eq!((error.exit_code(), kernel.dump()), (2, earlier), "{tried:?}")
                }
            }
        }
        assert_eq!(
            (fixture.rollback().verdict(true), kernel.dump()),
            (Verdict::Holds, before),
            "{tried:?}"
        );
    }
}
