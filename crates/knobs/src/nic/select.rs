//! `match` and `optional`: from a label to the ports that its settings go to.

use std::rc::Rc;

use engine::{Change, Knob, Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::net::{Interface, Link, Links};
use serde_json::json;
use wildmatch::WildMatch;

use super::unlisted;
use crate::values::texts;
use crate::{Definition, Key, Profile, Shape, toml_value};

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        Key {
            path: "nic.<label>.match",
            shape: Shape::Table(&[
                ("name", Shape::TEXTS),
                ("driver", Shape::TEXTS),
                ("mac", Shape::TEXTS),
                ("pci", Shape::TEXTS),
                ("default_route", Shape::Bool),
            ]),
            about: "The NICs that this label's settings go to. Every field must hold, and all but \
                    `default_route` take a glob or a list of globs. Left out, it is every physical NIC. A \
                    bond, VLAN, bridge or hv_netvsc device stands for its physical ports. A link with no \
                    hardware below it, such as a veth, matches only a field without a wildcard.",
            risk: "Names can change between boots; a driver or an address is steadier.",
            stock: "ip link; ethtool -i NIC",
            example: "nic.main.match = { driver = \"ena\" }",
            ..Key::PLAIN
        },
        Key {
            path: "nic.<label>.optional",
            shape: Shape::Bool,
            about: "If no NIC matches, the label is `waiting` for one. Otherwise that is an error.",
            risk: "A slip in `match` then leaves the NIC untuned, though `diff` shows it.",
            stock: "none",
            example: "nic.main.optional = true",
            ..Key::PLAIN
        },
    ],
    capture: |host| {
        capture_each(host, |link| vec![("match".to_owned(), json!({ "name": link.name }))])
    },
    ..Definition::of(&Selector)
};

/// Writes nothing: it only reports the labels that select no NIC.
struct Selector;

impl Knob<Host, Profile> for Selector {
    fn name(&self) -> &'static str {
        "nic"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let mut wishes = Vec::new();
        for label in profile.labels("nic") {
            let delay = match select(host, profile, label) {
                Ok(ports) if ports.is_empty() => None,
                Ok(_) => continue,
                Err(Obstacle::Waiting(reason)) => Some(reason),
                Err(obstacle) => return Err(obstacle),
            };
            let selector = selector(profile, label);
            let obstacle = if profile.get(&format!("nic.{label}.optional"))
                == Some(&Value::Bool(true))
            {
                Obstacle::Waiting(delay.unwrap_or_else(|| "no NIC matches yet".to_owned()))
            } else if let Some(reason) = delay {
                Obstacle::Refused(format!(
                    "{reason}; match by another field, or set `optional = true`"
                ))
            } else {
                let sought = selector.map_or("is physical".to_owned(), |table| {
                    format!("matches {}", toml_value(table))
                });
                Obstacle::Refused(format!(
                    "no NIC {sought}; this host has {}. Correct `match`, or set `optional = true`",
                    inventory(&*host.links().map_err(unlisted)?)
                ))
            };
            let wanted = selector.cloned().unwrap_or_else(|| "every physical NIC".into());
            wishes.push(Wish::blocked(format!("nic.{label}.match"), "", wanted, obstacle));
        }
        Ok(wishes)
    }

    fn read(&self, _: &Host, _: &Slot) -> Result<Value, Obstacle> {
        Err(super::gone())
    }

    fn write(&self, _: &Host, _: &str, _: &[Change]) -> Result<(), Obstacle> {
        Err(super::gone())
    }
}

/// `ens5 (ena, 0000:00:05.0, 02:…)`, hardware first.
fn inventory(links: &Links) -> String {
    const MOST: usize = 12;
    let mut found: Vec<_> = links.iter().filter(|link| !link.driver.is_empty()).collect();
    found.sort_by_key(|link| !link.hardware);
    let describe = |link: &&Link| match link.hardware {
        true => {
            let facts =
                [&*link.driver, &link.bus, &link.mac].into_iter().filter(|fact| !fact.is_empty());
            format!("{} ({})", link.name, facts.collect::<Vec<_>>().join(", "))
        }
        false => format!("{} ({})", link.name, link.driver),
    };
    let mut names: Vec<_> = found.iter().take(MOST).map(describe).collect();
    if found.len() > MOST {
        names.push(format!("and {} more", found.len() - MOST));
    }
    if names.is_empty() {
        "none".to_owned()
    } else {
        linux::printable(&names.join(", ")).to_string()
    }
}

fn selector<'a>(profile: &'a Profile, label: &str) -> Option<&'a Value> {
    profile.get(&format!("nic.{label}.match"))
}

/// How surely a selector means a link.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    ByGlob,
    Outright,
}

fn fit(glob: &str, facts: &[&str]) -> Option<Fit> {
    if glob.contains(['*', '?']) {
        let glob = WildMatch::new(glob);
        facts.iter().any(|fact| !fact.is_empty() && glob.matches(fact)).then_some(Fit::ByGlob)
    } else {
        (!glob.is_empty() && facts.contains(&glob)).then_some(Fit::Outright)
    }
}

/// The links that a label names, before they are resolved to ports.
pub(super) fn named<'a>(
    host: &Host,
    links: &'a Links,
    profile: &Profile,
    label: &str,
) -> Result<Vec<&'a Link>, Obstacle> {
    let Some(fields) =
        selector(profile, label).and_then(Value::as_object).filter(|fields| !fields.is_empty())
    else {
        return Ok(links.physical().collect());
    };
    let mut routed = Vec::new();
    if fields.contains_key("default_route") {
        let indices = host.net.default_routes().map_err(unlisted)?;
        // Selecting nothing would put the NIC's settings back, and reset it, at each lapse of DHCP.
        if indices.is_empty() {
            return Err(Obstacle::Waiting("this host has no default route".to_owned()));
        }
        routed.extend(
            indices
                .into_iter()
                .filter_map(|index| links.by_index(index))
                .flat_map(|link| links.stack(link)),
        );
    }
    let carries_route = |link: &Link| routed.iter().any(|other| other.index == link.index);
    let field_fit = |link: &Link, field: &str, value: &Value| {
        let best = |facts: &[&str]| texts(value).filter_map(|glob| fit(glob, facts)).max();
        let best_address = |facts: &[&str]| {
            texts(value).filter_map(|glob| fit(&glob.to_lowercase().replace('-', ":"), facts)).max()
        };
        match field {
            "name" => best(&[&link.name]),
            "driver" => best(&[&link.driver]),
            "mac" => best_address(&[&link.mac, &link.permanent_mac]),
            "pci" => best_address(&[&link.bus, link.bus.strip_prefix("0000:").unwrap_or_default()]),
            _ if value == true => {
                // A bridge's veths are below the route too, but don't carry it.
                let on_hardware = routed.iter().any(|other| other.hardware);
                carries_route(link).then_some(if on_hardware { Fit::ByGlob } else { Fit::Outright })
            }
            _ => (!links.ports(link).into_iter().any(carries_route)).then_some(Fit::ByGlob),
        }
    };
    let is_named = |link: &&Link| {
        let best = fields.iter().try_fold(Fit::ByGlob, |best, (field, value)| {
            Some(best.max(field_fit(link, field, value)?))
        });
        best.is_some_and(|best| {
            best == Fit::Outright || links.ports(link).iter().any(|port| port.hardware)
        })
    };
    Ok(links.iter().filter(is_named).collect())
}

/// The ports that a label selects, each once, in the order of their indices. That there are none
/// is not for callers to report.
fn select(host: &Host, profile: &Profile, label: &str) -> Result<Rc<Vec<Link>>, Obstacle> {
    let ports = || {
        let links = host.links().map_err(unlisted)?;
        let named = named(host, &links, profile, label)?;
        let mut ports: Vec<_> =
            named.into_iter().flat_map(|link| links.ports(link)).cloned().collect();
        ports.sort_by_key(|port| port.index);
        ports.dedup_by_key(|port| port.index);
        Ok(Rc::new(ports))
    };
    (*host.memo(&selector(profile, label).map(Value::to_string).unwrap_or_default(), ports)).clone()
}

/// One key of a profile, on one port.
pub(crate) struct Asked<'a> {
    /// In full: `nic.main.rings.rx`.
    pub key: &'a str,
    /// What follows the setting's name: `rx`, or nothing.
    pub field: &'a str,
    pub value: &'a Value,
    pub link: Link,
}

/// Every use of a setting such as `mtu` or `rings`, under any label, on each port of its label.
pub(crate) fn each<'a>(
    host: &Host,
    profile: &'a Profile,
    setting: &str,
) -> Result<Vec<Asked<'a>>, Obstacle> {
    let mut asked = Vec::new();
    for (key, rest, value) in profile.under("nic") {
        let mut parts = rest.splitn(3, '.');
        if let (Some(label), true) = (parts.next(), parts.next() == Some(setting)) {
            let field = parts.next().unwrap_or_default();
            asked.extend(select(host, profile, label)?.iter().map(|link| Asked {
                key,
                field,
                value,
                link: link.clone(),
            }));
        }
    }
    Ok(asked)
}

/// For `capture`: the keys that `settings` gives each physical NIC, under a label of its own.
pub(crate) fn capture_each(
    host: &Host,
    settings: impl Fn(&Link) -> Vec<(String, Value)>,
) -> Vec<(String, Value)> {
    let labelled = |link: &Link| {
        let label = crate::label(&link.name);
        settings(link).into_iter().map(move |(key, value)| (format!("nic.{label}.{key}"), value))
    };
    host.links().unwrap_or_default().physical().flat_map(labelled).collect()
}

/// Whether a change to an interface may matter to a profile. It reads nothing from the host, and
/// says no to the veths of containers.
pub fn concerns(profile: &Profile, interface: &Interface) -> bool {
    let Some(kind) = interface.kind.as_deref() else { return true };
    let may_have_ports = ["bond", "team", "vlan", "bridge", "macvlan", "ipvlan"].contains(&kind);
    let names_it = |selector: &Value| {
        let best = |field: &str, fact| {
            selector.get(field).map_or(Some(Fit::ByGlob), |value| {
                texts(value).filter_map(|glob| fit(glob, &[fact])).max()
            })
        };
        let fit = best("name", &interface.name).zip(best("driver", kind));
        fit.is_some_and(|(name, driver)| may_have_ports || name.max(driver) == Fit::Outright)
    };
    profile.entries().any(|(key, entry)| match key.split_once('.') {
        Some(("nic", rest)) => rest.ends_with(".match") && names_it(&entry.value),
        // In a sysctl's name, the dot of an interface is a slash.
        Some(("sysctl", name)) => {
            name.split('.').any(|part| part.split('/').eq(interface.name.split('.')))
        }
        _ => false,
    })
}
