//! Attributes under /sys: those with keys of their own, and plain paths.
//!
//! A slot's target is the attribute's path with every link resolved, so two keys that reach one
//! file meet. Its value is in the kernel's spelling.

mod named;
mod path;
mod rules;
mod value;

use std::io::{self, ErrorKind};

use engine::{Change, Knob, Obstacle, Slot, Value, Wish};
use linux::Host;
use nix::errno::Errno;

use crate::{Definition, Key, Profile, Shape};

const PLAIN: Key = Key {
    path: "sysfs.<name>",
    shape: Shape::Either(&[Shape::Int(i64::MIN, i64::MAX), Shape::Text, Shape::Bool]),
    about: "An attribute under /sys that has no key of its own. The path may have `*`, `?` and \
            `[0-9]`, and devices that come later are set too. Of a list such as `a [b] c`, the \
            value is the bracketed choice.",
    risk: "That of the attribute. Files that act or run a program are refused, also when a glob \
           or a link leads to them.",
    stock: "echo VALUE > PATH",
    example: "sysfs.\"/sys/block/nvme*/queue/scheduler\" = \"none\"",
    name: path::pattern,
    check: rules::check_key,
    ..Key::PLAIN
};

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        named::CLOCKSOURCE,
        named::HUGEPAGES,
        named::HUGEPAGES_DEFRAG,
        named::GOVERNOR,
        named::IDLE_LATENCY,
        PLAIN,
    ],
    capture: named::capture,
    ..Definition::of(&Sysfs)
};

struct Sysfs;

impl Knob<Host, Profile> for Sysfs {
    fn name(&self) -> &'static str {
        "sysfs"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let mut wishes = named::wishes(host, profile);
        for (key, pattern, wanted) in profile.under("sysfs") {
            let wanted = value::canonical(wanted);
            let wish = |found: path::Found| {
                let shown = if found.asked == pattern { "" } else { &found.wild };
                Wish::new(key, shown, Slot::new(&found.real, ""), wanted.clone())
                    .unless(rules::check_file(host, profile, &found))
                    .lowering_security(rules::lowers_security(&found.real, &wanted))
            };
            match path::expand(host, pattern) {
                Ok(found) => wishes.extend(found.into_iter().map(wish)),
                Err(obstacle) => wishes.push(Wish::blocked(key, "", wanted, obstacle)),
            }
        }
        Ok(wishes)
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        let path = &slot.target;
        let text = host.files.read(path).map_err(|error| match errno(&error) {
            Errno::ENOENT | Errno::ENODEV => Obstacle::Gone(format!("{path} is gone")),
            // What a link that is down and a CPU that is offline answer.
            Errno::EINVAL | Errno::EBUSY => Obstacle::Waiting(format!("{path} is not in use")),
            Errno::EIO => Obstacle::Unsupported(format!("the device has no use for {path}")),
            _ => Obstacle::reading(path, &error),
        })?;
        value::parse(&text).ok_or_else(|| {
            Obstacle::Unsupported(format!("{path} is not one value, so it could not be put back"))
        })
    }

    fn write(&self, host: &Host, path: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let value = &changes[0].value;
        host.files.set(path, &format!("{}\n", value::text(value))).map_err(|error| {
            match error.kind() {
                ErrorKind::NotFound if !host.files.exists(path) => {
                    Obstacle::Gone(format!("{path} is gone"))
                }
                ErrorKind::Unsupported => {
                    Obstacle::Unsupported(format!("the device doesn't let {path} be set"))
                }
                ErrorKind::InvalidInput => {
                    let choices = host.files.line(path).ok().filter(|text| text.contains('['));
                    let hint = choices.map(|text| format!("; it offers {text}"));
                    let hint = hint.unwrap_or_default();
                    Obstacle::Refused(format!("{path} refuses the value {value} (EINVAL){hint}"))
                }
                _ => Obstacle::writing(path, &error),
            }
        })
    }

    fn holds(&self, slot: &Slot, aim: &Value, current: &Value) -> bool {
        value::same(&slot.target, aim, current)
    }

    fn judge(&self, _: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        value::is_rounded(aim, got).then_some(()).ok_or_else(|| Obstacle::read_back(aim, got))
    }

    fn display(&self, slot: &Slot, value: &Value) -> Value {
        named::display(&slot.target, value)
    }
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or_default())
}
