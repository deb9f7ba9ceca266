//! systemd units that are stopped, and masked so that they stay so.
//!
//! A slot's target is the unit's name. Its value is the [`State`] of the unit and of those that
//! would start it, since they can only be stopped and started together.

mod family;
mod rules;

use std::io::{self, ErrorKind};

use engine::{Change, Knob, Lifetime, Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::systemd::Unit;

use self::family::State;
use crate::{Definition, Key, Profile, Shape};

const STOPPED: &str = "stopped";

pub(crate) static KNOB: Definition = Definition {
    keys: &[Key {
        path: "services.<name>",
        shape: Shape::Word(&[STOPPED]),
        about: "Stops a systemd unit and keeps it from starting, at boot too, along with the sockets \
                and timers that would start it. A unit that is not installed is left alone. sshd, \
                D-Bus and network managers are refused; firewalls and auditd lower security.",
        risk: "Its work is no longer done: without irqbalance, interrupts stay where they are.",
        stock: "systemctl mask --now UNIT",
        example: "services.irqbalance = \"stopped\"",
        name: rules::canonical,
        ..Key::PLAIN
    }],
    capture,
    ..Definition::of(&Services)
};

struct Services;

impl Knob<Host, Profile> for Services {
    fn name(&self) -> &'static str {
        "services"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let named = profile.under("services").into_iter();
        let mut units: Vec<_> = named.map(|(key, name, _)| (key, host.unit(name))).collect();
        let all: Vec<Unit<'_>> = units.iter().map(|(_, unit)| unit.clone()).collect();
        // Rollback goes in the same order, and a unit can't start while one that it needs is masked.
        units.sort_by_cached_key(|(_, unit)| rules::depth(unit, &all));
        let wish = |(key, unit): (&str, Unit<'_>)| {
            Wish::new(key, "", Slot::new(&unit.name, ""), STOPPED)
                .unless(rules::check_host(host, &unit, &all))
                .lowering_security(unit.is_installed() && rules::lowers_security(&unit.name))
        };
        Ok(units.into_iter().map(wish).collect())
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        Ok(serde_json::to_value(State::read(host, &slot.target)).expect("only text"))
    }

    fn write(&self, host: &Host, name: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let (aim, now) = (State::of(&changes[0].value), State::read(host, name));
        let members = family::members(host, name);
        let stays_masked = |unit: &Unit<'_>| {
            aim.as_ref().map_or(unit.is_installed(), |aim| aim.masked.contains(&unit.name))
        };
        let (masked, freed): (Vec<_>, Vec<_>) = members.iter().partition(|it| stays_masked(it));

        // Stopped before systemd reads the mask, which hides the unit's own ExecStop from it.
        for unit in &masked {
            unit.mask().map_err(|error| failed("mask", unit, &error))?;
            if !aim.as_ref().is_some_and(|aim| aim.running.contains(&unit.name)) {
                where_it_applies(host.units.stop(&unit.name), "stop", unit)?;
            }
        }
        for unit in &freed {
            unit.unmask().map_err(|error| failed("unmask", unit, &error))?;
        }
        (host.units.reload())
            .map_err(|error| Obstacle::Refused(format!("systemd can't reload: {error}")))?;
        let Some(aim) = aim else { return Ok(()) };
        for unit in freed.into_iter().filter(|unit| aim.would_run(unit, &now.boot)) {
            where_it_applies(host.units.start(&unit.name), "start", unit)?;
        }
        Ok(())
    }

    fn lifetime(&self, _: &Slot) -> Lifetime {
        Lifetime::Durable
    }

    fn holds(&self, _: &Slot, aim: &Value, current: &Value) -> bool {
        let current = State::of(current).unwrap_or_default();
        State::of(aim).map_or(current.is_stopped(), |aim| current.is_like(&aim))
    }

    /// A unit that was started may have ended already, or found that it has nothing to do.
    fn judge(&self, _: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        let got = State::of(got).unwrap_or_default();
        match State::of(aim) {
            Some(aim) if aim.masked == got.masked => Ok(()),
            _ => Err(Obstacle::Refused(format!("it is still {}", got.describe()))),
        }
    }

    fn display(&self, _: &Slot, value: &Value) -> Value {
        State::of(value).map_or_else(|| value.clone(), |state| state.describe().into())
    }
}

fn failed(action: &str, unit: &Unit<'_>, error: &io::Error) -> Obstacle {
    Obstacle::Refused(format!("can't {action} {}: {error}", unit.name))
}

/// A container may have no systemd running, and systemd can't load a unit that is masked or removed.
fn where_it_applies(job: io::Result<()>, action: &str, unit: &Unit<'_>) -> Result<(), Obstacle> {
    match job {
        Err(error) if !matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::NotFound) => {
            Err(failed(action, unit, &error))
        }
        _ => Ok(()),
    }
}

/// The services that the operator has masked, and irqbalance however it was stopped.
fn capture(host: &Host) -> Vec<(String, Value)> {
    host.survey_units();
    family::survey(host);
    let balancer = Some(host.unit("irqbalance")).filter(|unit| !unit.is_active());
    let masked = host.masked_units().into_iter().map(|name| host.unit(&name));
    (masked.filter(|unit| unit.name != "irqbalance.service").chain(balancer))
        .filter(|unit| unit.is_installed() && !unit.is_active())
        .filter_map(|unit| rules::canonical(&[&unit.name]).ok())
        .map(|name| (format!("services.{name}"), STOPPED.into()))
        .collect()
}
