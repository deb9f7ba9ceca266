//! On a live host the cost of a check is its file operations, so those are counted.

use std::cell::Cell;
use std::rc::Rc;

use hosttune_tests::machine::Machine;
use hosttune_tests::{Fixture, choice};
use linux::files::Files;
use linux::forward_files;

struct Counted(Rc<dyn Files>, Cell<usize>);

impl Counted {
    fn count(&self) -> &dyn Files {
        self.1.update(|count| count + 1);
        &*self.0
    }
}

impl Files for Counted {
    forward_files!(|this| this.count() => bytes list link exists mode set replace remove symlink);
}

fn operations(nics: u32) -> usize {
    const PROFILE: &str =
        "[nic.main]\nirq = \"per-cpu\"\nxps = \"follow-irq\"\nrps = { count = 7 }\nrfs = \"on\"";
    let host = Machine { nics, ..Machine::large(1) }.ena().host();
    let files = Rc::new(Counted(Rc::clone(&host.files), Cell::new(0)));
    let fixture = Fixture::new(host.with_files(files.clone()));
    let report = fixture.tuner.diff(choice(PROFILE), fixture.options).unwrap();
    assert_eq!(report.changed, nics as usize * 32 * 4 + 1);
    files.1.get()
}

#[test]
fn every_further_nic_costs_the_same() {
    let [one, sixteen, many] = [1, 16, 160].map(operations);
    let each = (sixteen - one) / 15;
    println!("file operations: {one} for 1 NIC, {sixteen} for 16, {many} for 160");
    assert_eq!(many, one + 159 * each);
    assert!(each <= 8 * 32, "{each} for a NIC of 32 queues");
}
