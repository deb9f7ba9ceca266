//! Kernel parameters under /proc/sys, congestion control among them.
//!
//! A slot's target is the parameter's dotted name. Its value is a number, or words joined by one
//! space.

pub mod conf;
mod name;
mod rules;

use std::io::ErrorKind;

use engine::{Casualty, Cause, Change, Knob, Obstacle, Slot, Value, Wish};
use linux::Host;

use crate::{Definition, Key, Profile, Shape};

const CONGESTION_CONTROL: &str = "net.ipv4.tcp_congestion_control";
const NUMBERS: Shape = Shape::Parsed("whole numbers in quotes", |text| {
    numbers(&text.into()).map(drop).ok_or_else(|| format!("{text:?} is not a row of whole numbers"))
});

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        Key {
            path: "sysctl.<name>",
            shape: Shape::Either(&[
                Shape::NUMBER,
                Shape::Text,
                Shape::Bool,
                Shape::List(&Shape::NUMBER),
                Shape::Table(&[(
                    "at_least",
                    Shape::Either(&[Shape::NUMBER, NUMBERS, Shape::List(&Shape::NUMBER)]),
                )]),
            ]),
            about: "A kernel parameter, named with dots or slashes. `{ at_least = N }` raises it and never \
                    lowers it; with several numbers, each is a floor of its own. A parameter whose module or \
                    interface is not there yet is `waiting`.",
            risk: "That of the parameter. Those that run a program, act when written or can't be set back \
                   are refused.",
            stock: "sysctl -w NAME=VALUE",
            example: "sysctl.net.core.somaxconn = { at_least = 262144 }",
            name: name::canonical,
            check: rules::check_value,
            ..Key::PLAIN
        },
        Key {
            path: "tcp.congestion_control",
            shape: Shape::Parsed("an algorithm's name", |name| {
                let plain =
                    (1..16).contains(&name.len()) && name.chars().all(crate::definition::is_bare);
                plain.then_some(()).ok_or_else(|| {
                    format!("{name:?} is not a name such as \"reno\", \"cubic\" or \"bbr\"")
                })
            }),
            about: "The congestion control of new TCP connections. The kernel loads its module if need be. \
                    Open connections keep the old one.",
            risk: "reno costs least CPU, and suffers on paths with loss or long delay.",
            stock: "sysctl -w net.ipv4.tcp_congestion_control=NAME",
            example: "tcp.congestion_control = \"reno\"",
            ..Key::PLAIN
        },
    ],
    check: rules::check_profile,
    capture,
    survey,
    ..Definition::of(&Sysctl)
};

struct Sysctl;

impl Knob<Host, Profile> for Sysctl {
    fn name(&self) -> &'static str {
        "sysctl"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let tcp = "tcp.congestion_control";
        let mut named = profile.under("sysctl");
        named.extend(profile.get(tcp).map(|value| (tcp, CONGESTION_CONTROL, value)));
        let wish = |(key, name, value): (&str, &str, &Value)| {
            let wanted = if value.is_object() { value.clone() } else { canonical(value) };
            Wish::new(key, "", Slot::new(name, ""), wanted.clone())
                .unless(rules::check_host(host, name, &wanted))
                .lowering_security(rules::lowers_security(name, &wanted))
        };
        Ok(named
            .into_iter()
            .map(wish)
            .chain(crate::placement::rfs::global_table(profile))
            .collect())
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        let name = &slot.target;
        match host.files.read(&name::path(name)) {
            Ok(text) => Ok(canonical(&text.into())),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(name::why_absent(host, name)),
            Err(error) if error.kind() == ErrorKind::IsADirectory => {
                Err(Obstacle::Refused("this is a group of parameters; name one of them".to_owned()))
            }
            Err(error) => Err(Obstacle::reading(name, &error)),
        }
    }

    fn write(&self, host: &Host, name: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let value = &changes[0].value;
        // The kernel refuses a zero here; it comes back when the twin is written.
        if rules::twin(name).is_some() && name.ends_with("bytes") && value == 0 {
            return Ok(());
        }
        let path = name::path(name);
        host.files.set(&path, &format!("{}\n", words(value))).map_err(|error| match error.kind() {
            ErrorKind::NotFound if host.files.exists(&path) => rules::unknown_value(&words(value)),
            ErrorKind::NotFound => name::why_absent(host, name),
            ErrorKind::InvalidInput => {
                Obstacle::Refused(format!("the kernel refuses the value {value} (EINVAL)"))
            }
            _ => Obstacle::writing(path, &error),
        })
    }

    fn aim(&self, wanted: &Value, untuned: &Value) -> Value {
        let Some(floor) = wanted.get("at_least").map(canonical) else { return wanted.clone() };
        let Some((floors, untuned)) = numbers(&floor).zip(numbers(untuned)) else { return floor };
        let raised = floors
            .iter()
            .enumerate()
            .map(|(at, floor)| untuned.get(at).map_or(floor, |now| now.max(floor)));
        canonical(&raised.map(i128::to_string).collect::<Vec<_>>().join(" ").into())
    }

    /// Writing fewer numbers than a parameter has leaves the rest as they are.
    fn holds(&self, _: &Slot, aim: &Value, current: &Value) -> bool {
        aim == current
            || numbers(aim)
                .zip(numbers(current))
                .is_some_and(|(aim, current)| current.starts_with(&aim))
    }

    /// The kernel rounds to jiffies and to powers of two, and respells lists and masks.
    fn judge(&self, slot: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        // Fewer huge pages than were asked for is a lack of memory, not rounding.
        let exact = slot.target.contains("hugepages");
        let near = |(aim, got): (&i128, &i128)| {
            aim == got || !exact && *aim.min(got) > 0 && (aim - got).abs() < *aim.min(got).max(&10)
        };
        let listlike = |value: &Value| {
            let text = words(value);
            !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit() || ",- x".contains(c))
        };
        let rounded = match numbers(aim).zip(numbers(got)) {
            Some((aim, got)) => aim.len() <= got.len() && aim.iter().zip(&got).all(near),
            None => listlike(aim) && listlike(got),
        };
        rounded.then_some(()).ok_or_else(|| Obstacle::read_back(aim, got))
    }

    fn casualties(&self, host: &Host, cause: Cause<'_>) -> Vec<Casualty> {
        let names = match cause.knob {
            knob if knob == self.name() => rules::changed_along_with(host, &cause.slot.target),
            // The kernel works its reserve out anew when huge pages are switched.
            "sysfs" if cause.slot.target.ends_with("transparent_hugepage/enabled") => {
                vec!["vm.min_free_kbytes".to_owned()]
            }
            _ => Vec::new(),
        };
        let casualty = |name: String| Casualty {
            key: format!("sysctl.{name}"),
            slot: Slot::new(name, ""),
            shown: String::new(),
            follows_cause: true,
        };
        names.into_iter().map(casualty).collect()
    }

    fn rival(&self, host: &Host, _: &Profile, slot: &Slot, aim: &Value) -> Option<String> {
        let (file, value) = conf::at_boot(host, &slot.target)?;
        (!self.holds(slot, aim, &canonical(&value.into()))).then_some(file)
    }
}

fn words(value: &Value) -> String {
    crate::values::kernel_text(value, " ").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn canonical(value: &Value) -> Value {
    let text = words(value);
    // Only a number that prints the same: `0700` and the mask `00000010` stay text.
    let number =
        text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<u64>().map(Value::from));
    number.ok().filter(|number| words(number) == text).unwrap_or(Value::String(text))
}

fn numbers(value: &Value) -> Option<Vec<i128>> {
    let number = |word: &str| {
        word.parse::<i128>().ok().filter(|number| number.unsigned_abs() <= u64::MAX.into())
    };
    words(value).split(' ').map(number).collect()
}

fn survey(host: &Host) {
    conf::at_boot(host, CONGESTION_CONTROL);
    host.global_ipv6();
}

fn capture(host: &Host) -> Vec<(String, Value)> {
    let setting = |name: String| {
        let value = Sysctl.read(host, &Slot::new(&name, "")).ok()?;
        let writable = host.files.mode(&name::path(&name)).is_ok_and(|mode| mode & 0o200 != 0);
        (writable && rules::check_value(&name, &value).is_ok())
            .then(|| (format!("sysctl.{name}"), value))
    };
    name::all_below(host, "")
        .into_iter()
        .filter(|name| !rules::is_secret_or_acts(name))
        .filter_map(setting)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_told_from_a_value_that_did_not_take() {
        let rounds = |name, aim: i64, got: i64| {
            Sysctl.judge(&Slot::new(name, ""), &aim.into(), &got.into()).is_ok()
        };
        assert!(rounds("net.core.rps_sock_flow_entries", 20_000, 32_768));
        assert!(!rounds("net.core.rps_sock_flow_entries", 1024, 3));
        assert!(!rounds("vm.nr_hugepages", 1024, 1000));
        assert!(!rounds("net.ipv4.tcp_sack", 0, 1) && !rounds("net.ipv4.tcp_sack", 1, 0));
    }
}
