//! The MTU. Unlike other settings it belongs to every layer of a stack: jumbo frames pass only if
//! the ports, the bond and the VLAN all take them.

use engine::{Casualty, Cause, Change, Knob, Obstacle, Slot, Value, Wish};
use indexmap::IndexMap;
use linux::Host;
use linux::net::{Link, Links};
use serde_json::json;

use super::select::named;
use super::{capture_each, casualty, link_file, number, one_at_a_time, unlisted, unwritten};
use crate::{Definition, Key, Profile, Shape};

const SMALLEST_FOR_IPV6: u32 = 1280;

pub(crate) static KNOB: Definition = Definition {
    keys: &[Key {
        path: "nic.<label>.mtu",
        shape: Shape::Int(68, 65535),
        about: "The largest packet. A bond and its ports get it alike; what is below a VLAN is raised to it \
                if need be, and never lowered. One that the NIC can't carry is refused.",
        risk: "Large packets are lost if the path can't carry them. Most drivers reset the link.",
        stock: "ip link set NIC mtu N",
        example: "nic.main.mtu = 9001",
        ..Key::PLAIN
    }],
    capture: |host| capture_each(host, |link| vec![("mtu".to_owned(), link.mtu.into())]),
    ..Definition::of(&Mtu)
};

/// Whether a link has one MTU with the ports below it: a bond, a team or hv_netvsc.
fn shares_with_ports(link: &Link) -> bool {
    link.hardware || matches!(link.kind.as_deref(), Some("bond" | "team"))
}

/// What one label asks of one link.
struct Need<'a> {
    key: String,
    link: &'a Link,
    mtu: u32,
    is_floor: bool,
}

/// Adds the needs of `link` and of all below it, the lowest first, which is the order that works.
fn descend<'a>(links: &'a Links, need: Need<'a>, needs: &mut Vec<Need<'a>>) {
    let link = need.link;
    let is_floor = need.is_floor || !(shares_with_ports(link) || link.driver == "bridge");
    let ports = links.ports(link);
    let leads_to_port = |lower: &&Link| links.ports(lower).iter().any(|port| ports.contains(port));
    for link in link.lower.iter().filter_map(|index| links.by_index(*index)).filter(leads_to_port) {
        descend(links, Need { key: need.key.clone(), link, mtu: need.mtu, is_floor }, needs);
    }
    needs.push(need);
    // A bond follows once all its ports are named.
    for bond in links.above(link.index).filter(|upper| shares_with_ports(upper)) {
        let last = &needs[needs.len() - 1];
        let is_named =
            |port: &u32| needs.iter().any(|need| need.link.index == *port && !need.is_floor);
        if bond.lower.iter().all(is_named) {
            needs.push(Need { key: last.key.clone(), link: bond, ..*last });
        }
    }
}

fn check(host: &Host, links: &Links, need: &Need<'_>, needs: &[Need<'_>]) -> Result<(), String> {
    let Need { link, mtu, .. } = *need;
    if mtu == link.mtu || need.is_floor && mtu < link.mtu {
        return Ok(());
    }
    // An upper link's limit may only be that of the links below it, for now.
    let max = if link.max_mtu == 0 || !link.lower.is_empty() { u32::MAX } else { link.max_mtu };
    if !(link.min_mtu..=max).contains(&mtu) {
        return Err(format!(
            "this NIC carries {} to {} bytes, not {mtu}",
            link.min_mtu, link.max_mtu
        ));
    }
    let is_left_out =
        |bond: &&Link| shares_with_ports(bond) && !needs.iter().any(|need| need.link == *bond);
    if let Some(bond) = links.above(link.index).find(is_left_out).filter(|bond| bond.mtu != mtu) {
        return Err(format!(
            "it is a port of {0}, whose ports share one MTU; match {0}",
            bond.name
        ));
    }
    if mtu < SMALLEST_FOR_IPV6 {
        let is_on_it =
            |name: &str| links.by_name(name).is_some_and(|top| links.stack(top).contains(&link));
        if let Some((name, address)) =
            host.global_ipv6().into_iter().find(|(name, _)| is_on_it(name))
        {
            return Err(format!(
                "below {SMALLEST_FOR_IPV6}, {name} would lose its address {address}"
            ));
        }
    }
    Ok(())
}

struct Mtu;

impl Knob<Host, Profile> for Mtu {
    fn name(&self) -> &'static str {
        "mtu"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let asked = |label| {
            let key = format!("nic.{label}.mtu");
            Some((label, number(profile.get(&key)?), key))
        };
        let asked: Vec<_> = profile.labels("nic").into_iter().filter_map(asked).collect();
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let links = host.links().map_err(unlisted)?;
        let mut needs = Vec::new();
        for (label, mtu, key) in asked {
            for link in named(host, &links, profile, label)? {
                descend(&links, Need { key: key.clone(), link, mtu, is_floor: false }, &mut needs);
            }
        }

        // A floor that another need meets is dropped. The loop refuses two that disagree.
        let covers = |other: &Need<'_>, floor: &Need<'_>| {
            other.link.index == floor.link.index
                && (other.mtu, !other.is_floor) > (floor.mtu, false)
        };
        let mut kept: Vec<_> = needs
            .iter()
            .filter(|need| !need.is_floor || !needs.iter().any(|other| covers(other, need)))
            .collect();
        kept.sort_by_cached_key(|need| links.stack(need.link).len());
        let wish = |need: &Need<'_>| {
            let wanted =
                if need.is_floor { json!({ "at_least": need.mtu }) } else { need.mtu.into() };
            Wish::new(&need.key, &need.link.name, Slot::new(need.link.index, ""), wanted)
                .unless(check(host, &links, need, &needs).map_err(Obstacle::Refused))
        };
        Ok(kept.into_iter().map(wish).collect())
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        Ok(super::link(host, &slot.target)?.mtu.into())
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let link = super::link(host, target)?;
        one_at_a_time(host, &link, self.resets_link(host, &Slot::new(target, "")), || {
            host.net
                .set_mtu(&link, number(&changes[0].value))
                .map_err(|error| unwritten(&link, "the MTU", error))
        })
    }

    fn aim(&self, wanted: &Value, untuned: &Value) -> Value {
        wanted
            .get("at_least")
            .map_or_else(|| wanted.clone(), |floor| number(floor).max(number(untuned)).into())
    }

    /// An upper link counts, since the kernel passes a bond's MTU to its ports.
    fn resets_link(&self, host: &Host, slot: &Slot) -> bool {
        let resets = |port: &&Link| {
            port.up && port.hardware && !["ena", "virtio_net", "vif"].contains(&&*port.driver)
        };
        let links = host.links().unwrap_or_default();
        super::link(host, &slot.target).is_ok_and(|link| links.ports(&link).iter().any(resets))
    }

    /// The kernel lowers a VLAN's MTU with its parent's, and does not raise it again.
    fn casualties(&self, host: &Host, cause: Cause<'_>) -> Vec<Casualty> {
        let Some(link) = super::changed_by(host, cause, &["mtu"]) else { return Vec::new() };
        let links = host.links().unwrap_or_default();
        let mut found = IndexMap::from([(link.index, &link)]);
        for next in 0.. {
            let Some((&index, _)) = found.get_index(next) else { break };
            found.extend(links.above(index).map(|upper| (upper.index, upper)));
        }
        found.into_values().skip(1).map(|upper| casualty(upper, "mtu", "", true)).collect()
    }

    fn rival(&self, host: &Host, _: &Profile, slot: &Slot, aim: &Value) -> Option<String> {
        link_file::sets(host, slot, "MTUBytes", aim)
    }
}
