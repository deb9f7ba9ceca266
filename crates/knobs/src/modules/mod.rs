//! Kernel modules: their options, and whether they are loaded or blocked.
//!
//! Each setting has two slots: one in our files, for later boots, and one in the running kernel.
//! A slot's target is `stored NAME` or `running NAME`, and its field is an option, or empty for
//! the module's state. A module is never reloaded, since it may drive a NIC.

mod conf;
mod kernel;
mod netfilter;
#[cfg(test)]
mod tests;
mod wishes;

use engine::{Change, Knob, Lifetime, Obstacle, Slot, Value, Wish};
use linux::Host;

use self::conf::{BLOCKED, LOADED};
use crate::cmdline::policy;
use crate::definition::{Complaint, is_bare};
use crate::values::{kernel_number, kernel_text, texts};
use crate::{Definition, Key, Profile, Shape, Stage};

const STORED: &str = "stored";
const RUNNING: &str = "running";

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        Key {
            path: "modules.<label>.state",
            shape: Shape::Word(&[LOADED, BLOCKED]),
            about: "Loads the module that the label names, now and at each boot; or unloads it and \
                    keeps it from loading. The label `netfilter` blocks that whole family.",
            risk: "Blocking is refused while the module is in use. Blocking netfilter lowers \
                   security, and no firewall or container network can start afterwards.",
            stock: "modprobe NAME; or rmmod NAME, with 'install NAME /bin/false' in /etc/modprobe.d",
            example: "modules.tcp_bbr.state = \"loaded\"",
            ..Key::PLAIN
        },
        Key {
            path: "modules.<label>.options.<name>",
            shape: Shape::Either(&[
                Shape::NUMBER,
                Shape::Bool,
                Shape::Text,
                Shape::List(&Shape::NUMBER),
            ]),
            about: "An option of the module that the label names. It is set at once where the \
                    module allows that, and is otherwise `pending_reboot` while the module is loaded.",
            risk: "A value that the module rejects stops it from loading at the next boot, which \
                   for a NIC's driver cuts the host off.",
            stock: "'options NAME OPTION=VALUE' in /etc/modprobe.d",
            example: "modules.ixgbevf.options.InterruptThrottleRate = 1",
            name: |parts| match parts {
                [name] if name.chars().all(is_bare) => Ok(name.replace('-', "_")),
                _ => Err("an option's name has only letters, digits and _".to_owned()),
            },
            check: |_, value| policy::check(&format!("module.option={}", text(value))),
            ..Key::PLAIN
        },
    ],
    check: check_profile,
    capture,
    stage: Stage::Boot,
    survey,
    ..Definition::of(&Modules)
};

struct Modules;

/// Each setting as (key, module, option, value); the option is empty for the state. Options come
/// first, so that a module that we load has them.
fn settings(profile: &Profile) -> Vec<(&str, String, &str, String)> {
    let mut settings: Vec<_> = (profile.under("modules").into_iter())
        .filter_map(|(key, rest, value)| {
            let (label, rest) = rest.split_once('.')?;
            Some((
                key,
                label.replace('-', "_"),
                rest.strip_prefix("options.").unwrap_or(""),
                text(value),
            ))
        })
        .collect();
    settings.sort_by_key(|(_, _, option, _)| option.is_empty());
    settings
}

fn text(value: &Value) -> String {
    kernel_text(value, ",")
}

/// Whether the kernel, given `wanted`, would show `shown`: it respells flags and numbers.
fn shows_as(wanted: &str, shown: &str) -> bool {
    wanted == shown
        || kernel_number(wanted).is_some_and(|wanted| Some(wanted) == kernel_number(shown))
}

/// Whether a target is in our files, and its module.
fn parse(target: &str) -> (bool, &str) {
    let (place, name) = target.split_once(' ').unwrap_or_default();
    (place == STORED, name)
}

fn names(value: &Value) -> Vec<&str> {
    texts(value).collect()
}

fn loaded(host: &Host, name: &str) -> Vec<String> {
    match name {
        netfilter::NAME => netfilter::loaded(host),
        _ => kernel::is_loaded(host, name).then(|| name.to_owned()).into_iter().collect(),
    }
}

/// Loads the modules named, or with none, unloads the module or its family.
fn set_loaded(host: &Host, name: &str, wanted: &[&str]) -> Result<(), Obstacle> {
    if !wanted.is_empty() {
        conf::forget_load(host, name)?;
        return kernel::load(host, wanted);
    }
    // A module that we loaded may have found users since, and a rollback leaves it to them.
    let idle = if name == netfilter::NAME {
        netfilter::check_unused(host)
    } else {
        wishes::check_idle(host, name)
    };
    idle.map_err(|why| Obstacle::Unsupported(why.to_string()))?;
    kernel::unload(host, &loaded(host, name).iter().map(String::as_str).collect::<Vec<_>>())
}

impl Knob<Host, Profile> for Modules {
    fn name(&self) -> &'static str {
        "modules"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let of = |(key, name, option, value): (&str, String, &str, String)| match option {
            "" => wishes::for_state(host, key, &name, &value),
            _ => wishes::for_option(host, key, &name, option, &value),
        };
        Ok(settings(profile).into_iter().flat_map(of).collect())
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        Ok(match (parse(&slot.target), &*slot.field) {
            ((true, name), "") => conf::state(host, name)?.into(),
            ((true, name), option) => conf::option(host, name, option)?.into(),
            ((false, name), "") => loaded(host, name).into(),
            ((false, name), option) => {
                let path = kernel::parameter_path(name, option);
                host.files.line(&path).map_err(|error| Obstacle::reading(path, &error))?.into()
            }
        })
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        // An earlier target of this turn may have loaded or unloaded modules.
        host.refresh();
        changes.iter().try_for_each(|Change { field, value }| match (parse(target), &**field) {
            ((true, name), "") => conf::set_state(host, name, value.as_str()),
            ((true, name), option) => conf::set_option(host, name, option, value.as_str()),
            ((false, name), "") => set_loaded(host, name, &names(value)),
            ((false, name), option) => {
                let path = kernel::parameter_path(name, option);
                host.files.set(&path, &text(value)).map_err(|error| Obstacle::writing(path, &error))
            }
        })
    }

    fn lifetime(&self, slot: &Slot) -> Lifetime {
        // After a reboot a running option has come from our file, so it is no original.
        if parse(&slot.target).0 || !slot.field.is_empty() {
            Lifetime::Durable
        } else {
            Lifetime::Boot
        }
    }

    fn holds(&self, slot: &Slot, aim: &Value, current: &Value) -> bool {
        match (aim, current) {
            (Value::String(aim), Value::String(shown)) if !parse(&slot.target).0 => {
                shows_as(aim, shown)
            }
            (Value::Array(aim), Value::Array(loaded)) if !aim.is_empty() => {
                aim.iter().all(|name| loaded.contains(name))
            }
            _ => aim == current,
        }
    }

    fn awaits_reboot(&self, host: &Host, slot: &Slot, stored: &Value) -> bool {
        let ((true, name), option) = (parse(&slot.target), &slot.field) else { return false };
        let (path, stored) =
            (kernel::parameter_path(name, option), stored.as_str().unwrap_or_default());
        !option.is_empty()
            && kernel::is_loaded(host, name)
            && !host.files.mode(&path).is_ok_and(|mode| mode & 0o600 == 0o600)
            && !host.files.line(&path).is_ok_and(|shown| shows_as(stored, &shown))
            && conf::option_at_load(host, name, option).is_ok_and(|at_load| at_load != stored)
    }

    fn display(&self, slot: &Slot, value: &Value) -> Value {
        match value {
            Value::Null => "not set".into(),
            Value::Array(loaded) if loaded.is_empty() => "unloaded".into(),
            Value::Array(_) if parse(&slot.target).1 == netfilter::NAME => {
                names(value).join(" ").into()
            }
            Value::Array(_) => LOADED.into(),
            other => other.clone(),
        }
    }
}

fn check_profile(profile: &Profile) -> Result<(), Complaint> {
    let all = settings(profile);
    let blocks_netfilter = all.iter().any(|(_, name, ..)| name == netfilter::NAME);
    for (key, name, option, value) in &all {
        let complain = |message: String| Err(((*key).to_owned(), message));
        if name == netfilter::NAME && value != BLOCKED {
            return complain(
                "the netfilter family can only be blocked; name one module".to_owned(),
            );
        }
        if blocks_netfilter && option.is_empty() && netfilter::is_member(name) {
            return complain(format!(
                "{name} is in the netfilter family, which is blocked; keep one"
            ));
        }
        if !option.is_empty() {
            policy::check(&format!("{name}.{option}={value}")).or_else(complain)?;
        }
    }
    Ok(())
}

fn survey(host: &Host) {
    conf::survey(host);
    drop(netfilter::check_unused(host));
    kernel::is_built_in(host, "");
    for module in
        kernel::loaded(host).iter().filter(|module| kernel::use_of(host, &module.name).is_some())
    {
        let folder = kernel::parameter_path(&module.name, "");
        for option in host.files.list(folder.trim_end_matches('/')).unwrap_or_default() {
            let path = folder.clone() + &option;
            drop((host.files.mode(&path), host.files.read(&path)));
        }
    }
}

fn capture(host: &Host) -> Vec<(String, Value)> {
    let setting = |((name, option), value): ((String, String), String)| {
        let plain = name.chars().chain(option.chars()).all(is_bare);
        let allowed = plain && policy::check(&format!("{name}.{option}={value}")).is_ok();
        allowed.then(|| (format!("modules.{name}.options.{option}"), value.into()))
    };
    conf::all_options(host).into_iter().filter_map(setting).collect()
}
