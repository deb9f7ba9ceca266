//! Any sequence of applies, drifts, crashes and reboots, and then a rollback, gives the original
//! host. On the ENA stand-in, with the real engine, knobs and journal.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use hosttune::{Options, Verdict};
use hosttune_tests::ena::{Ena, Variant};
use hosttune_tests::{Fixture, choice, memory};
use linux::files::Files;
use linux::net::Group;
use linux::{CpuSet, forward_files};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LINES: [&[&str]; 11] = [
    &["nic.main.features.gro = false"],
    &["sysctl.net.core.somaxconn = 9000", "sysctl.net.core.somaxconn = { at_least = 5000 }"],
    &["services.irqbalance = \"stopped\""],
    &["nic.main.mtu = 1500"],
    &["nic.main.channels.combined = 2", "nic.main.channels.combined = 3"],
    &["nic.main.rings.rx = 3000", "nic.main.rings.rx = 4096"],
    &["nic.main.coalesce.rx_usecs = 256"],
    &["nic.main.qdisc = \"fq\"", "nic.main.qdisc = { root = \"mq\", leaf = \"pfifo_fast\" }"],
    &["nic.main.irq = \"per-cpu\"", "nic.main.irq = \"per-node\""],
    &["nic.main.xps = \"follow-irq\"", "nic.main.xps = \"off\""],
    &["nic.main.rps = \"all\""],
];

/// Files whose writer dies after so many writes.
struct Mortal {
    files: Rc<dyn Files>,
    writes_left: Cell<Option<usize>>,
}

impl Mortal {
    fn after(&self, outcome: io::Result<()>) -> io::Result<()> {
        match self.writes_left.take() {
            Some(0) => resume_unwind(Box::new("killed")),
            left => self.writes_left.set(left.map(|left| left - 1)),
        }
        outcome
    }
}

impl Files for Mortal {
    forward_files!(|this| this.files => bytes list link exists mode);

    fn set(&self, path: &str, text: &str) -> io::Result<()> {
        self.after(self.files.set(path, text))
    }
    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.after(self.files.replace(path, bytes))
    }
    fn remove(&self, path: &str) -> io::Result<()> {
        self.after(self.files.remove(path))
    }
    fn symlink(&self, path: &str, target: &str) -> io::Result<()> {
        self.after(self.files.symlink(path, target))
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// With the number of writes that it survives, if it is killed.
    Apply(String, Option<usize>),
    Rollback(Option<usize>),
    Drift,
    Repair,
    Reboot,
}

fn step() -> impl Strategy<Value = Step> {
    let lines: Vec<_> =
        LINES.iter().map(|&choices| prop::option::of(prop::sample::select(choices))).collect();
    let profile =
        lines.prop_map(|lines| lines.into_iter().flatten().collect::<Vec<_>>().join("\n"));
    let death = || prop::option::weighted(0.4, 0..10usize);
    prop_oneof![
        4 => (profile, death()).prop_map(|(profile, death)| Step::Apply(profile, death)),
        1 => death().prop_map(Step::Rollback),
        2 => Just(Step::Drift),
        1 => Just(Step::Repair),
        1 => Just(Step::Reboot),
    ]
}

struct World {
    ena: Rc<Ena>,
    files: Rc<Mortal>,
    fixture: Fixture,
}

const UNIT: &str = "/usr/lib/systemd/system/irqbalance.service";
const MASK: &str = "/etc/systemd/system/irqbalance.service";

impl World {
    fn new(variant: Variant) -> Self {
        let ena = Ena::instance(variant, 4);
        let files = Rc::new(Mortal { files: ena.host().files, writes_left: Cell::new(None) });
        files.replace(UNIT, b"[Service]\n").unwrap();
        let world =
            Self { fixture: Fixture::new(ena.host().with_files(files.clone())), ena, files };
        world.start_up();
        world
    }

    /// What the operator's own scripts set in each boot, before hosttune runs.
    fn start_up(&self) {
        memory::set(self.fixture.host(), "net/core/somaxconn", 777);
        self.ena.move_irq(self.ena.vectors("ens5")[4], &CpuSet::from_iter([1, 2]));
        self.files.set("/sys/class/net/ens5/queues/tx-3/xps_cpus", "3").unwrap();
    }

    fn mortally(&self, death: Option<usize>, act: impl FnOnce()) {
        self.files.writes_left.set(death);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(act))
            && panic.downcast_ref() != Some(&"killed")
        {
            resume_unwind(panic);
        }
        self.files.writes_left.set(None);
    }

    /// Overwrites what the active profile holds. Nobody promises to put back anything else.
    fn drift(&self) {
        for setting in
            self.fixture.repair().report.settings.iter().filter(|setting| !setting.restoring)
        {
            let set = |group, field: &str, value| {
                self.ena.edit("ens5", |nic| {
                    nic.groups.get_mut(&group).unwrap().get_mut(field).unwrap().value = value
                });
            };
            match setting.key.as_str() {
                "sysctl.net.core.somaxconn" => {
                    memory::set(self.fixture.host(), "net/core/somaxconn", 5)
                }
                "nic.main.coalesce.rx_usecs" => set(Group::Coalesce, "rx_usecs", 7),
                "nic.main.rings.rx" => set(Group::Rings, "rx", 256),
                "nic.main.irq" => {
                    self.ena.move_irq(self.ena.vectors("ens5")[2], &CpuSet::from_iter([0, 3]))
                }
                _ => {}
            }
        }
    }

    fn take(&self, step: &Step) {
        match step {
            Step::Apply(profile, death) => self.mortally(*death, || {
                self.fixture.apply(profile);
                assert_eq!(
                    self.fixture.diff().verdict(false),
                    Verdict::Holds,
                    "{:#?}",
                    self.fixture.diff().differences()
                );
            }),
            Step::Rollback(death) => self.mortally(*death, || drop(self.fixture.rollback())),
            Step::Drift => self.drift(),
            Step::Repair => drop(self.fixture.repair()),
            Step::Reboot => {
                self.ena.reboot();
                self.fixture.new_boot();
                self.start_up();
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn rollback_gives_the_original_host(variant in prop::sample::select(&Variant::ALL[..]), steps in prop::collection::vec(step(), 1..10)) {
        let world = World::new(variant);
        let original = world.fixture.values();
        steps.iter().for_each(|step| world.take(step));
        let report = world.fixture.rollback();
        prop_assert_eq!(report.verdict(true), Verdict::Holds, "{:#?}", report.differences());
        let changed: Vec<_> = world.fixture.values().into_iter().filter(|(key, value)| original.get(key) != Some(value)).collect();
        prop_assert_eq!((changed, world.fixture.values().len()), (Vec::new(), original.len()));
        prop_assert!(!world.files.exists(MASK));
    }
}

#[test]
fn state_copied_into_an_image_is_not_taken_for_originals() {
    let builder = Fixture::new(memory::host());
    builder.apply("sysctl.net.core.somaxconn = 9000");
    // The same state folder, on a machine with values of its own.
    builder.new_boot();
    memory::set(builder.host(), "net/core/somaxconn", 128);
    assert_eq!(
        (builder.repair().repairs, memory::get(builder.host(), "net/core/somaxconn")),
        (0, "9000".into())
    );
    builder.rollback();
    assert_eq!(memory::get(builder.host(), "net/core/somaxconn"), "128");
}

#[test]
fn a_year_of_repairs_and_applies_stays_bounded() {
    let fixture = Fixture::new(memory::host());
    let stored = || {
        let state = &fixture.tuner.paths().state;
        let files =
            [state.clone(), state.join("history")].map(|folder| std::fs::read_dir(folder).unwrap());
        files
            .into_iter()
            .flatten()
            .map(|file| file.unwrap().metadata().unwrap())
            .filter(|file| file.is_file())
            .map(|file| file.len())
            .sum::<u64>()
    };
    let mut at_half_time = 0;
    for day in 0..365 {
        fixture.apply(&format!("sysctl.net.core.somaxconn = {}", 1000 + day));
        for hour in 0..6 {
            fixture.set_uptime((day * 24 + hour * 4) * 3600);
            memory::set(fixture.host(), "net/core/somaxconn", 5);
            fixture.repair();
        }
        if day == 200 {
            at_half_time = stored();
        }
    }
    assert_eq!(
        (fixture.repair().repairs, fixture.tuner.history().unwrap().entries.len()),
        (365 * 6, 100)
    );
    assert!(stored() <= at_half_time + 64, "{} bytes, from {at_half_time}", stored());
}

#[test]
fn the_time_to_confirm_runs_on_across_a_reboot() {
    let fixture = Fixture::new(memory::host());
    fixture.apply("sysctl.net.core.somaxconn = 1000");
    let options =
        Options { confirm_within: Some(std::time::Duration::from_secs(600)), ..fixture.options };
    for value in [2000, 3000] {
        fixture
            .tuner
            .apply(choice(&format!("sysctl.net.core.somaxconn = {value}")), options, &mut |_| {})
            .unwrap();
    }
    fixture.new_boot();
    memory::set(fixture.host(), "net/core/somaxconn", 4096);
    for (uptime, value) in [(30, "3000"), (601, "1000")] {
        fixture.set_uptime(uptime);
        fixture.repair();
        assert_eq!(memory::get(fixture.host(), "net/core/somaxconn"), value);
    }
}

#[test]
fn metrics_carry_the_allowance_counters() {
    let ena = Ena::instance(Variant::Amazon, 2);
    ena.edit("ens5", |nic| nic.counters.insert("pps_allowance_exceeded".to_owned(), 42));
    let fixture = Fixture::new(ena.host());
    let page = hosttune::daemon::metrics(&fixture.repair(), fixture.host());
    assert!(
        page.contains("hosttune_ena_allowance_exceeded_total{nic=\"ens5\",allowance=\"pps\"} 42\n"),
        "{page}"
    );
}

#[test]
fn going_back_undoes_a_link_reset_but_makes_none_that_was_left_out() {
    let ena = Ena::instance(Variant::Amazon, 2);
    let mut fixture = Fixture::new(ena.host());
    let ring = |fixture: &Fixture| fixture.diff().settings[0].current.clone();
    fixture.options.no_link_reset = true;
    fixture.apply("nic.main.rings.rx = 4096");
    fixture.apply("sysctl.net.core.somaxconn = 9000");
    fixture.tuner.rollback(Some(1)).unwrap();
    assert_eq!((ena.resets(), ring(&fixture)), (0, 1024.into()));

    fixture.options.no_link_reset = false;
    fixture.apply("nic.main.rings.rx = 256");
    fixture.tuner.rollback(Some(1)).unwrap();
    assert_eq!((ena.resets(), ring(&fixture)), (2, 4096.into()));
}
