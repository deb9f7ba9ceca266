//! The egress qdisc. A NIC's slot is wished for as a [`Design`] and reads as a
//! [`Tree`]. Only the root and what is below it are touched, so `clsact`, `ingress` and XDP stay.

mod build;
mod default;
mod design;
mod options;
mod tree;

use engine::{Casualty, Cause, Change, Knob, Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::net::Link;

use self::build::Builder;
use self::design::{Design, MQ, OUR_HANDLES};
use self::tree::Tree;
use super::select::Asked;
use super::{capture_each, casualty, changed_by, each};
use crate::{Definition, Key, Profile, Shape};

pub(crate) static KNOB: Definition = Definition {
    keys: &[Key {
        path: "nic.<label>.qdisc",
        shape: Shape::Either(&[options::KIND, Shape::Table(options::FIELDS)]),
        about: "The egress qdisc: a kind, or a table of `root`, `leaf` and options by tc's names. With \
                `root = \"mq\"` each queue gets a `leaf` of its own, and the options are the leaf's; a NIC with one \
                queue gets the leaf as its root. A tree that could not be put back, such as htb or anything with \
                filters, is refused.",
        risk: "Packets that are queued at the change are dropped. With `noqueue`, so are those sent while the \
               ring is full. Any other root than `mq` or `noqueue` is one lock for all queues.",
        stock: "tc qdisc replace dev NIC root KIND",
        example: "nic.main.qdisc = { root = \"mq\", leaf = \"fq\", maxrate = \"10gbit\" }",
        check: |_, value| Design::parse(value).map(drop),
        ..Key::PLAIN
    }],
    capture: |host| {
        capture_each(host, |link| {
            let is_plain =
                |tree: &Tree| tree.root().is_some() && tree.irreplaceable(host, link) == Ok(None);
            let tree = Tree::read(host, link).ok().filter(is_plain);
            tree.map(|tree| ("qdisc".to_owned(), Design::of(&tree).to_value()))
                .into_iter()
                .collect()
        })
    },
    survey: |host| _ = default::is_within_reach(host),
    ..Definition::of(&Queueing)
};

/// The field of the slot that only a channel change records. Its tree is put back only while it has
/// the same root: a tree that other software has installed since is not ours to replace.
const LEAVES: &str = "leaves";

fn reading(host: &Host, link: &Link) -> Result<Value, Obstacle> {
    let read = || {
        let mut tree = Tree::read(host, link)?;
        tree.unfinished = default::is_owed(host);
        Ok(tree.to_value())
    };
    (*host.memo(&format!("qdisc {}", link.index), read)).clone()
}

fn wish(host: &Host, asked: &Asked<'_>) -> Result<Wish, Obstacle> {
    let link = &asked.link;
    let mut design = Design::parse(asked.value).map_err(Obstacle::Refused)?;
    let has_one_queue = link.allocated_tx_queues == 1;
    // Where mq can't be had, the leaf as the root treats packets in the same way.
    match design.kind.as_deref() {
        None if has_one_queue => {
            return Err(Obstacle::Unsupported("mq needs more than one queue".to_owned()));
        }
        Some("noqueue") if !default::is_within_reach(host) => design.under_mq = false,
        _ => design.under_mq &= !has_one_queue,
    }
    let wish = Wish::new(asked.key, &link.name, Slot::new(link.index, ""), design.to_value());
    let lost = match Tree::from_value(&reading(host, link)?) {
        Some(tree) if !design.is_met_by(&tree) => tree.irreplaceable(host, link)?,
        _ => None,
    };
    Ok(wish.unless(lost.map_or(Ok(()), |lost| {
        Err(Obstacle::Refused(format!(
            "{lost}, so it could not be put back; leave `qdisc` out, or first run `tc qdisc del dev {} root`",
            link.name
        )))
    })))
}

struct Queueing;

impl Knob<Host, Profile> for Queueing {
    fn name(&self) -> &'static str {
        "qdisc"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let wish = |asked: &Asked<'_>| {
            wish(host, asked).unwrap_or_else(|obstacle| {
                let slot = Slot::new(asked.link.index, "");
                Wish::new(asked.key, &asked.link.name, slot, asked.value.clone())
                    .unless(Err(obstacle))
            })
        };
        Ok(each(host, profile, "qdisc")?.iter().map(wish).collect())
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        reading(host, &super::link(host, &slot.target)?)
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let link = &super::link(host, target)?;
        let value =
            &changes.iter().find(|change| change.field != LEAVES).unwrap_or(&changes[0]).value;
        default::give_back(host)?;
        let old = Tree::read(host, link)?;
        if let Some(lost) = old.irreplaceable(host, link)? {
            return Err(Obstacle::Unsupported(format!(
                "left as someone has since made it: {lost}"
            )));
        }
        let builder = Builder { host, link, old };
        let outcome = match Tree::from_value(value) {
            Some(original) => builder.restore(&original),
            None => builder.build(&Design::parse(value).map_err(Obstacle::Refused)?),
        };
        // The loop undoes a refusal, but takes what is unsupported to have changed nothing.
        if let Err(Obstacle::Unsupported(_)) = outcome {
            let half_built = Tree::read(host, link)?;
            if !builder.old.is_back_in(&half_built, true) {
                Builder { host, link, old: half_built }.restore(&builder.old)?;
            }
        }
        outcome
    }

    fn holds(&self, slot: &Slot, aim: &Value, current: &Value) -> bool {
        let Some(now) = Tree::from_value(current).filter(|now| !now.unfinished) else {
            return false;
        };
        match Tree::from_value(aim) {
            Some(original) if slot.field == LEAVES && original.root() != now.root() => true,
            Some(original) => original.is_back_in(&now, true),
            None => Design::parse(aim).is_ok_and(|design| design.is_met_by(&now)),
        }
    }

    /// The kernel clamps and rounds options, and a default tree is its own to make.
    fn judge(&self, slot: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        let wrong = || {
            let (aim, got) = (self.display(slot, aim), self.display(slot, got));
            Obstacle::read_back(aim, got)
        };
        let now = Tree::from_value(got).ok_or_else(wrong)?;
        if let Some(original) = Tree::from_value(aim) {
            let is_back =
                original.is_default() && now.is_default() || original.is_back_in(&now, false);
            return is_back.then_some(()).ok_or_else(wrong);
        }
        match &Design::parse(aim)
            .ok()
            .and_then(|design| design.ignored_in(&now))
            .ok_or_else(wrong)?[..]
        {
            [] => Ok(()),
            ignored => Err(Obstacle::Unsupported(format!(
                "set, but this kernel ignores {}",
                ignored.join(", ")
            ))),
        }
    }

    /// Queues that were out of use when `mq` was made come back with `pfifo_fast`.
    fn casualties(&self, host: &Host, cause: Cause<'_>) -> Vec<Casualty> {
        let is_anothers_mq = |link: &Link| {
            let tree = reading(host, link).ok().and_then(|value| Tree::from_value(&value));
            tree.is_some_and(|tree| {
                tree.root()
                    .is_some_and(|root| root.kind == MQ && !OUR_HANDLES.contains(&root.handle))
                    && tree.irreplaceable(host, link) == Ok(None)
            })
        };
        let link = changed_by(host, cause, &["channels"]).filter(is_anothers_mq);
        link.map(|link| casualty(&link, "qdisc", LEAVES, true)).into_iter().collect()
    }

    fn display(&self, _: &Slot, value: &Value) -> Value {
        let Some(tree) = Tree::from_value(value) else { return value.clone() };
        let mut design = Design::of(&tree);
        if design.under_mq && design.kind.is_some() {
            let kinds: indexmap::IndexSet<_> = tree.leaves().map(|leaf| &*leaf.kind).collect();
            design.kind = Some(kinds.into_iter().collect::<Vec<_>>().join(", "));
        }
        design.to_value()
    }
}
