//! Offloads. A slot's field is the kernel's name for one.
//!
//! Its value is a flag, unless the kernel overrides what was requested. Then it is text, as ethtool
//! prints it, so that rollback puts back the request and not its effect.

mod names;

use std::rc::Rc;

use engine::{Change, Knob, Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::net::{Feature, Features, Link};

use super::select::Asked;
use super::{capture_each, each, lacks, link_file, one_at_a_time, unread, unwritten};
use crate::{Definition, Key, Profile, Shape};

const HELD_OFF: &str = "off [requested on]";
const HELD_ON: &str = "on [requested off]";

/// Those for which drivers rebuild their receive queues.
const RESETTING: [&str; 6] =
    ["rx-lro", "rx-gro-hw", "rx-ntuple-filter", "rx-all", "rx-fcs", "hw-tc-offload"];

pub(crate) static KNOB: Definition = Definition {
    keys: &[Key {
        path: "nic.<label>.features.<name>",
        shape: Shape::Bool,
        about: "An offload, by ethtool's short name (`gro`, `gso`, `tso`, `lro`, `sg`, `rx`, `tx`, `rxvlan`, \
                `txvlan`, `ntuple`, `rxhash`) or the kernel's long one. A long name overrides a short one that \
                covers it. One that the driver fixes, or that another feature blocks, is `unsupported`.",
        risk: "Turning one off costs CPU on large transfers. `lro` and `ntuple` reset the link.",
        stock: "ethtool -K NIC NAME off",
        example: "nic.main.features.gro = false",
        name: names::canonical,
        check: |name, value| match name == "loopback" && value == true {
            true => {
                Err("a NIC in loopback sends no packet, which would cut this host off".to_owned())
            }
            false => Ok(()),
        },
        ..Key::PLAIN
    }],
    capture: |host| {
        capture_each(host, |link| {
            let setting = |(name, feature): (&String, &Feature)| {
                let name = names::canonical(&[name])
                    .ok()
                    .filter(|_| !feature.fixed && feature.active == feature.requested)?;
                Some((format!("features.{name}"), feature.active.into()))
            };
            features(host, link).unwrap_or_default().iter().filter_map(setting).collect()
        })
    },
    ..Definition::of(&Offloads)
};

fn features(host: &Host, link: &Link) -> Result<Rc<Features>, Obstacle> {
    let read =
        || host.net.features(link).map(Rc::new).map_err(|error| unread(link, "offloads", error));
    (*host.memo(&link.index.to_string(), read)).clone()
}

fn requested(value: &Value) -> bool {
    value == true || value == HELD_OFF
}

/// The wishes that one key makes of one NIC.
fn wishes(
    features: &Features,
    asked: &Asked<'_>,
    all: &[Asked<'_>],
) -> Result<Vec<Wish>, Obstacle> {
    let link = &asked.link;
    let (mut members, fixed): (Vec<_>, Vec<_>) = features
        .iter()
        .filter(|(name, _)| names::covers(asked.field, name))
        .partition(|(_, feature)| !feature.fixed);
    if members.is_empty() {
        // As in ethtool, a family is on if any of it is.
        let (name, feature) = fixed
            .into_iter()
            .max_by_key(|(_, feature)| feature.active)
            .ok_or_else(|| lacks(link, asked.field))?;
        let state = if feature.active { "on" } else { "off" };
        if asked.value != feature.active {
            return Err(Obstacle::Unsupported(format!(
                "the {} driver has it fixed {state}",
                link.driver
            )));
        }
        members.push((name, feature));
    }
    let is_one = members.len() == 1;
    let is_overridden = |name: &str| {
        name != asked.field
            && all.iter().any(|other| other.field == name && other.link.index == link.index)
    };
    let wish = |(name, _): (&String, _)| {
        let shown = if is_one { link.name.clone() } else { format!("{} {name}", link.name) };
        Wish::new(asked.key, shown, Slot::new(link.index, name), asked.value.clone())
    };
    Ok(members.into_iter().filter(|(name, _)| !is_overridden(name)).map(wish).collect())
}

struct Offloads;

impl Knob<Host, Profile> for Offloads {
    fn name(&self) -> &'static str {
        "features"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let all = each(host, profile, "features")?;
        let of_one = |asked: &Asked<'_>| {
            features(host, &asked.link)
                .and_then(|features| wishes(&features, asked, &all))
                .unwrap_or_else(|obstacle| {
                    vec![Wish::blocked(asked.key, &asked.link.name, asked.value.clone(), obstacle)]
                })
        };
        Ok(all.iter().flat_map(of_one).collect())
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        let link = super::link(host, &slot.target)?;
        let feature =
            *features(host, &link)?.get(&slot.field).ok_or_else(|| lacks(&link, &slot.field))?;
        Ok(match feature {
            Feature { fixed: false, active: false, requested: true } => HELD_OFF.into(),
            Feature { fixed: false, active: true, requested: false } => HELD_ON.into(),
            Feature { active, .. } => active.into(),
        })
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let link = super::link(host, target)?;
        let values: Vec<_> =
            changes.iter().map(|change| (&*change.field, requested(&change.value))).collect();
        let resets =
            changes.iter().any(|change| self.resets_link(host, &Slot::new(target, &change.field)));
        one_at_a_time(host, &link, resets, || {
            host.net
                .set_features(&link, &values)
                .map_err(|error| unwritten(&link, "offloads", error))
        })
    }

    fn holds(&self, _: &Slot, aim: &Value, current: &Value) -> bool {
        aim == current || aim.is_string() && requested(aim) == requested(current)
    }

    fn judge(&self, _: &Slot, aim: &Value, _: &Value) -> Result<(), Obstacle> {
        Err(Obstacle::Unsupported(match requested(aim) {
            true => {
                "the kernel keeps it off, as it does when a feature that it needs is off".to_owned()
            }
            false => "the driver keeps it on".to_owned(),
        }))
    }

    fn resets_link(&self, host: &Host, slot: &Slot) -> bool {
        RESETTING.contains(&&*slot.field)
            && super::link(host, &slot.target).is_ok_and(|link| link.up && link.hardware)
    }

    fn rival(&self, host: &Host, _: &Profile, slot: &Slot, aim: &Value) -> Option<String> {
        link_file::sets(host, slot, link_file::directive(self.name(), &slot.field)?, aim)
    }
}
