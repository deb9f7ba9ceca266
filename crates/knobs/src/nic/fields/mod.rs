//! Channels, rings, coalescing and pause frames: four knobs that differ in little but their group
//! of ethtool fields. A slot's field is one of those, and a NIC's are set in one request.

mod keys;

use engine::{Casualty, Cause, Change, Knob, Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::net::{Field, Fields, Group, Link, NetError, RssChange};
use nix::errno::Errno;

use super::select::Asked;
use super::{
    capture_each, casualty, changed_by, each, lacks, link_file, number, one_at_a_time, unread,
    unwritten,
};
use crate::{Definition, Profile};

pub(crate) static CHANNELS: Definition = Definition {
    keys: &[keys::CHANNELS],
    capture: |host| Grouped(Group::Channels).capture(host),
    ..Definition::of(&Grouped(Group::Channels))
};

pub(crate) static RINGS: Definition = Definition {
    keys: &[keys::RINGS],
    capture: |host| Grouped(Group::Rings).capture(host),
    ..Definition::of(&Grouped(Group::Rings))
};

pub(crate) static COALESCE: Definition = Definition {
    keys: &[keys::COALESCE],
    capture: |host| Grouped(Group::Coalesce).capture(host),
    ..Definition::of(&Grouped(Group::Coalesce))
};

pub(crate) static PAUSE: Definition = Definition {
    keys: &[keys::PAUSE],
    capture: |host| Grouped(Group::Pause).capture(host),
    ..Definition::of(&Grouped(Group::Pause))
};

/// ENA takes a longer time and reads it back, but its register keeps only 15 bits.
const ENA_LONGEST_USECS: u32 = 32767;

/// No driver's smallest ring is larger.
const SMALLEST_RING: u32 = 512;

struct Grouped(Group);

impl Grouped {
    fn noun(&self) -> &'static str {
        match self.0 {
            Group::Channels => "channel counts",
            Group::Rings => "ring sizes",
            Group::Coalesce => "interrupt moderation",
            Group::Pause => "pause settings",
        }
    }

    fn fields(&self, host: &Host, link: &Link) -> Result<Fields, Obstacle> {
        let read =
            || host.net.fields(link, self.0).map_err(|error| unread(link, self.noun(), error));
        (*host.memo(&format!("{} {}", self.name(), link.index), read)).clone()
    }

    fn field(&self, host: &Host, link: &Link, name: &str) -> Result<Field, Obstacle> {
        let fields = self.fields(host, link)?;
        fields.get(name).copied().ok_or_else(|| {
            let others = fields.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            match &*others {
                "" => lacks(link, self.noun()),
                _ => lacks(link, &format!("{name}, only {others}")),
            }
        })
    }

    fn value(&self, name: &str, field: &Field) -> Value {
        if self.0.is_flag(name) { (field.value != 0).into() } else { field.value.into() }
    }

    fn capture(&self, host: &Host) -> Vec<(String, Value)> {
        capture_each(host, |link| {
            let fields = self.fields(host, link).unwrap_or_default();
            let is_valid =
                |(_, field): &(&String, &Field)| self.0 != Group::Rings || field.value > 0;
            let setting = |(name, field): (&String, &Field)| {
                (format!("{}.{name}", self.name()), self.value(name, field))
            };
            fields.iter().filter(is_valid).map(setting).collect()
        })
    }

    fn wish(&self, host: &Host, asked: &Asked<'_>, name: &str) -> Wish {
        let link = &asked.link;
        let shown =
            if name == asked.field { link.name.clone() } else { format!("{} {name}", link.name) };
        let wish =
            |wanted: Value| Wish::new(asked.key, &shown, Slot::new(link.index, name), wanted);
        let limit = match self.field(host, link, name) {
            Ok(_) if link.driver == "ena" && name.ends_with("_usecs") => Some(ENA_LONGEST_USECS),
            Ok(field) => field.max,
            Err(obstacle) => return wish(asked.value.clone()).unless(Err(obstacle)),
        };
        match limit {
            Some(max) if asked.value == "max" => wish(max.into()),
            Some(max) if number(asked.value) > max => {
                wish(asked.value.clone()).unless(Err(Obstacle::Refused(format!(
                    "{} is more than this NIC's limit for {name}, which is {max}",
                    asked.value
                ))))
            }
            _ => wish(asked.value.clone()),
        }
    }

    /// The wishes that one key makes of one NIC. `is_set` tells which fields the profile names.
    fn wishes(&self, host: &Host, asked: &Asked<'_>, is_set: impl Fn(&str) -> bool) -> Vec<Wish> {
        let has = |name| self.field(host, &asked.link, name).is_ok();
        if asked.field == "combined" && !has("combined") && has("rx") && has("tx") {
            return ["rx", "tx"]
                .into_iter()
                .filter(|name| !is_set(name))
                .map(|name| self.wish(host, asked, name))
                .collect();
        }
        let mut wishes = vec![self.wish(host, asked, asked.field)];
        for (time, adaptive) in [("rx_usecs", "adaptive_rx"), ("tx_usecs", "adaptive_tx")] {
            if asked.field == time && has(time) && has(adaptive) && !is_set(adaptive) {
                let key = format!("{}{adaptive}", asked.key.trim_end_matches(time));
                wishes.push(Wish::new(
                    key,
                    &asked.link.name,
                    Slot::new(asked.link.index, adaptive),
                    false,
                ));
            }
        }
        wishes
    }

    /// The kernel won't cut queues that a table once set by hand names, even one that we put back.
    fn set_channels(host: &Host, link: &Link, values: &[(&str, u32)]) -> Result<(), NetError> {
        let set = || host.net.set_fields(link, Group::Channels, values);
        let refusal = match set() {
            Err(error) if error.errno == Errno::EINVAL => error,
            outcome => return outcome,
        };
        let is_cut = |queue: &u32| {
            values.iter().any(|(name, count)| ["combined", "rx"].contains(name) && queue >= count)
        };
        let Some(rss) = host.net.rss(link).ok().filter(|rss| rss.table.iter().any(is_cut)) else {
            return Err(refusal);
        };
        host.net.set_rss(link, RssChange::DefaultTable).map_err(|_| refusal)?;
        set().inspect_err(|_| drop(super::rss::put_table(host, link, &rss.table, rss.queues)))
    }
}

impl Knob<Host, Profile> for Grouped {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let all = each(host, profile, self.name())?;
        let wishes = |asked: &Asked<'_>| {
            let is_set = |name: &str| {
                all.iter().any(|other| other.field == name && other.link.index == asked.link.index)
            };
            self.wishes(host, asked, is_set)
        };
        Ok(all.iter().flat_map(wishes).collect())
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        let link = super::link(host, &slot.target)?;
        Ok(self.value(&slot.field, &self.field(host, &link, &slot.field)?))
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let link = super::link(host, target)?;
        let values: Vec<_> =
            changes.iter().map(|change| (&*change.field, number(&change.value))).collect();
        one_at_a_time(host, &link, self.resets_link(host, &Slot::new(target, "")), || {
            match self.0 {
                Group::Channels => Self::set_channels(host, &link, &values),
                group => host.net.set_fields(&link, group, &values),
            }
            .map_err(|error| unwritten(&link, self.noun(), error))
        })
    }

    fn judge(&self, slot: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        let (wanted, kept) = (number(aim), number(got));
        // Drivers round to a multiple or to a power of two.
        let is_near = !aim.is_boolean() && wanted.abs_diff(kept) < wanted.min(kept).max(2);
        let hint = match self.0 {
            Group::Rings if is_near || (wanted..=SMALLEST_RING).contains(&kept) => return Ok(()),
            Group::Coalesce if is_near => return Ok(()),
            Group::Rings if kept < wanted => "; it may be short of memory",
            Group::Pause if slot.field != "autoneg" => {
                "; unless `autoneg` is false, the other end has a say"
            }
            _ => "",
        };
        Err(Obstacle::Unsupported(format!("the driver took {aim}, but uses {got}{hint}")))
    }

    fn resets_link(&self, host: &Host, slot: &Slot) -> bool {
        self.0 != Group::Coalesce && super::link(host, &slot.target).is_ok_and(|link| link.up)
    }

    fn casualties(&self, host: &Host, cause: Cause<'_>) -> Vec<Casualty> {
        let (link, follows) = match self.0 {
            Group::Rings => (changed_by(host, cause, &["channels"]), false),
            // A driver may bring back its own moderation whenever it opens the link.
            Group::Coalesce if cause.resets_link => {
                (super::link(host, &cause.slot.target).ok(), false)
            }
            Group::Pause if cause.slot.field == "autoneg" => {
                (changed_by(host, cause, &["pause"]), true)
            }
            _ => (None, false),
        };
        let Some(link) = link else { return Vec::new() };
        let fields = self.fields(host, &link).unwrap_or_default();
        let others = fields.keys().filter(|name| *name != "autoneg");
        others.map(|name| casualty(&link, self.name(), name, follows)).collect()
    }

    fn rival(&self, host: &Host, _: &Profile, slot: &Slot, aim: &Value) -> Option<String> {
        link_file::sets(host, slot, link_file::directive(self.name(), &slot.field)?, aim)
    }
}
