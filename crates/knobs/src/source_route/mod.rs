//! Source routes, so that a reply leaves by the NIC that was asked.
//!
//! A slot's target is the link's index. Its value lists the routes in that link's own table and
//! the rules that lead there; no other table or rule is ever touched.

mod plan;

use std::net::IpAddr;
use std::rc::Rc;

use engine::{Change, Knob, Obstacle, Slot, Value, Wish};
use linux::net::Link;
use linux::routing::{Edit, MAIN_TABLE, Route, Rule, Tables};
use linux::{Host, Identity};

use self::plan::{Line, Plan, installed, table_of};
use crate::{Definition, Key, Profile, Shape, nic};

/// Just before the main table, so that everyone else's rules come first.
const PRIORITY: u32 = 32_700;

pub(crate) static KNOB: Definition = Definition {
    keys: &[Key {
        path: "nic.<label>.source_route",
        shape: Shape::Either(&[
            Shape::Bool,
            Shape::Parsed("a gateway's address", |text| {
                let advice = |_| format!("{text:?} is not an address such as \"10.0.1.1\"");
                text.parse::<IpAddr>().map(drop).map_err(advice)
            }),
        ]),
        about: "Makes what is sent from this NIC's addresses leave by it. The NIC with the \
                default route needs none, nor does an address for which the system has a rule. \
                `true` finds the gateway; an address names it.",
        risk: "What is sent from those addresses to a container or a tunnel goes to the gateway \
               too.",
        stock: "ip route add default via GATEWAY dev NIC table N; ip rule add from ADDRESS table N",
        example: "nic.main.source_route = true",
        ..Key::PLAIN
    }],
    // A snapshot holds the tables themselves, and another host's routes are no setting to copy.
    ..Definition::of(&SourceRoute)
};

struct SourceRoute;

impl Knob<Host, Profile> for SourceRoute {
    fn name(&self) -> &'static str {
        "source_route"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let wish = |key: &str, value: &Value, nic: Link| {
            let (tables, link) = (&*tables(host)?, nic.index);
            let gateway = value.as_str().and_then(|text| text.parse().ok());
            let in_vpc = *host.memo("in a VPC", || Identity::of(host).is_ec2());
            let is_routed = |route: &Route| route.link == link && route.table == MAIN_TABLE;
            let has_address = tables.addresses.iter().any(|one| one.link == link);
            let planned = match has_address && tables.routes.iter().any(is_routed) {
                true => Plan { tables, link, gateway, in_vpc }.lines().map_err(Obstacle::Refused),
                false => Err(Obstacle::Waiting("it has no address and route yet".to_owned())),
            };
            Ok(match planned {
                Ok(lines) => Wish::new(key, nic.name, Slot::new(link, ""), to_value(&lines)),
                Err(obstacle) => Wish::blocked(key, nic.name, value.clone(), obstacle),
            })
        };
        let asked = nic::each(host, profile, "source_route")?;
        let wanted = asked.into_iter().filter(|asked| asked.value != false);
        wanted.map(|asked| wish(asked.key, asked.value, asked.link)).collect()
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        Ok(to_value(&installed(&*tables(host)?, link_of(&slot.target)?)))
    }

    /// Adds before it removes, so that no rule ever leads to half a table.
    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let (link, wanted) = (link_of(target)?, from_value(&changes[0].value));
        let table = table_of(link);
        let edit = |edit, line: Line| {
            host.routing.edit(edit).map_err(|error| Obstacle::writing(format!("`{line}`"), &error))
        };
        let present = installed(&fresh_tables(host)?, link);
        for &line in wanted.iter().filter(|line| !present.contains(line)) {
            let addition = match line {
                Line::From(from) => Edit::AddRule(Rule { priority: PRIORITY, from, table }),
                Line::Route { to, gateway } => {
                    Edit::AddRoute(Route { table, to, link, gateway, metric: 0 })
                }
            };
            edit(addition, line)?;
        }

        let Tables { routes, rules, .. } = fresh_tables(host)?;
        let rules = rules.iter().filter(|rule| rule.table == table);
        let routes = routes.iter().filter(|route| route.table == table);
        (rules.map(|&rule| (Edit::RemoveRule(rule), Line::From(rule.from))))
            .chain(routes.map(|route| (Edit::RemoveRoute(*route), Line::from(route))))
            .filter(|(_, line)| !wanted.contains(line))
            .try_for_each(|(removal, line)| edit(removal, line))
    }

    fn display(&self, _: &Slot, value: &Value) -> Value {
        let short = |line: &Line| match line {
            Line::From(source) => Some(format!("from {}", source.ip)),
            Line::Route { to, gateway } => {
                Some(format!("via {}", gateway.filter(|_| to.length == 0)?))
            }
        };
        let mut lines = from_value(value);
        lines.sort_by_key(|line| match line {
            Line::From(source) => (source.ip.is_ipv6(), false),
            Line::Route { to, .. } => (to.ip.is_ipv6(), true),
        });
        let words: Vec<_> = lines.iter().filter_map(short).collect();
        if words.is_empty() { "none".into() } else { words.join(" ").into() }
    }
}

fn fresh_tables(host: &Host) -> Result<Tables, Obstacle> {
    Tables::read(&*host.routing).map_err(|error| Obstacle::reading("routing tables", &error))
}

fn tables(host: &Host) -> Result<Rc<Tables>, Obstacle> {
    host.memo("", || fresh_tables(host).map(Rc::new)).as_ref().clone()
}

fn link_of(target: &str) -> Result<u32, Obstacle> {
    target.parse().map_err(|_| Obstacle::Gone(format!("{target:?} is not a link's index")))
}

fn to_value(lines: &[Line]) -> Value {
    lines.iter().map(Line::to_string).collect()
}

fn from_value(value: &Value) -> Vec<Line> {
    value.as_array().into_iter().flatten().filter_map(|line| line.as_str()?.parse().ok()).collect()
}
