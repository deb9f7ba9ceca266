//! Receive-side scaling. A NIC has three slots: `table`, `key` and `function`.
//!
//! A table is wished for as `"equal"` or `{weights}`, and reads as `{queues, table}`. Tables that
//! give each queue the same share are alike, whatever their order.

use engine::{Casualty, Cause, Change, Knob, Obstacle, Slot, Value, Wish};
use linux::Host;
use linux::net::{Link, NetError, Rss, RssChange};
use nix::errno::Errno;
use serde_json::json;

use super::{capture_each, casualty, changed_by, each, lacks, number, unread, unwritten};
use crate::{Definition, Key, Profile, Shape};

const EQUAL: &str = "equal";
/// In the order of the kernel's bits.
const FUNCTIONS: [&str; 3] = ["toeplitz", "xor", "crc32"];

pub(crate) static KNOB: Definition = Definition {
    keys: &[Key {
        path: "nic.<label>.rss",
        shape: Shape::Either(&[
            Shape::Word(&[EQUAL]),
            Shape::Table(&[
                (EQUAL, Shape::Either(&[Shape::Bool, Shape::Int(1, 4096)])),
                ("weights", Shape::List(&Shape::Int(0, 65535))),
                ("key", Shape::Parsed("bytes in hexadecimal", |text| key_bytes(text).map(drop))),
                ("function", Shape::Word(&FUNCTIONS)),
            ]),
        ]),
        about: "How the NIC spreads flows over its receive queues. `\"equal\"` gives each the same share. A \
                table takes `weights`, one for each queue, or `equal`: true, or a number of queues. It may also \
                set the hash's `key` and `function`.",
        risk: "Open flows move to other queues, which can reorder a few packets.",
        stock: "ethtool -X NIC equal N | weight W0 W1 ... | hkey KEY | hfunc NAME",
        example: "nic.main.rss = \"equal\"",
        check: |_, value| check(value),
        ..Key::PLAIN
    }],
    capture: |host| {
        capture_each(host, |link| {
            let table = read(host, link, "table").ok();
            table.map(|table| ("rss".to_owned(), summary(&table))).into_iter().collect()
        })
    },
    ..Definition::of(&Scaling)
};

fn check(value: &Value) -> Result<(), String> {
    let fault = match (value.get(EQUAL), value.get("weights")) {
        (Some(_), Some(_)) => "give `equal` or `weights`, not both",
        (Some(Value::Bool(false)), _) => "leave `equal` out to keep the table as it is",
        (_, Some(weights)) if numbers(weights).iter().all(|weight| *weight == 0) => {
            "at least one weight must be above 0"
        }
        _ if value.as_object().is_some_and(serde_json::Map::is_empty) => "the table sets nothing",
        _ => return Ok(()),
    };
    Err(fault.to_owned())
}

fn key_bytes(text: &str) -> Result<Vec<u8>, String> {
    let digits: Option<Vec<_>> =
        text.chars().filter(|c| *c != ':').map(|c| c.to_digit(16)).collect();
    let digits = digits.filter(|digits| !digits.is_empty() && digits.len() % 2 == 0);
    let digits = digits.ok_or("a key is pairs of hexadecimal digits, such as \"6d:5a:56:da\"")?;
    Ok(digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect())
}

fn key_text(key: &[u8]) -> Value {
    key.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":").into()
}

fn numbers(list: &Value) -> Vec<u32> {
    list.as_array().into_iter().flatten().map(number).collect()
}

/// How many entries each queue has.
fn shares(table: &[u32], queues: u32) -> Vec<u32> {
    let mut shares = vec![0; queues as usize];
    for &queue in table {
        shares.resize(shares.len().max(queue as usize + 1), 0);
        shares[queue as usize] += 1;
    }
    shares
}

/// Whether each queue has its weight's share of the entries, give or take rounding.
fn follows(table: &[u32], weights: &[u32]) -> bool {
    let shares = shares(table, weights.len() as u32);
    let total: u64 = weights.iter().copied().map(u64::from).sum();
    let is_fair = |(share, weight): (&u32, &u32)| {
        (u64::from(*share) * total).abs_diff(u64::from(*weight) * table.len() as u64) < total
    };
    shares.len() == weights.len() && shares.iter().zip(weights).all(is_fair)
}

fn is_even(reading: &Value) -> bool {
    follows(&numbers(&reading["table"]), &vec![1; number(&reading["queues"]) as usize])
}

/// A run of entries for each queue, as `ethtool -X weight` lays them out.
fn weighted(weights: &[u32], entries: usize) -> Vec<u32> {
    let total: u64 = weights.iter().copied().map(u64::from).sum();
    let (mut table, mut so_far) = (Vec::new(), 0);
    for (queue, weight) in (0..).zip(weights) {
        so_far += u64::from(*weight);
        table.resize((entries as u64 * so_far / total) as usize, queue);
    }
    table
}

/// An original, for the queues that there are now. It stays exact for as long as it can.
fn adapted(original: &Value, queues: u32) -> Option<Vec<u32>> {
    let table = numbers(original.get("table")?);
    let still_fits = number(&original["queues"]) == queues
        || !is_even(original) && table.iter().all(|queue| *queue < queues);
    still_fits.then_some(table)
}

fn summary(reading: &Value) -> Value {
    match is_even(reading) {
        true => EQUAL.into(),
        false => {
            json!({ "weights": shares(&numbers(&reading["table"]), number(&reading["queues"])) })
        }
    }
}

fn rss(host: &Host, link: &Link) -> Result<Rss, Obstacle> {
    let read = || host.net.rss(link).map_err(|error| unread(link, "RSS", error));
    (*host.memo(&link.index.to_string(), read)).clone()
}

fn read(host: &Host, link: &Link, field: &str) -> Result<Value, Obstacle> {
    let rss = rss(host, link)?;
    let value = match field {
        "table" => {
            (!rss.table.is_empty()).then(|| json!({ "queues": rss.queues, "table": rss.table }))
        }
        "key" => (!rss.key.is_empty()).then(|| key_text(&rss.key)),
        _ => FUNCTIONS.get(rss.function.trailing_zeros() as usize).map(|name| (*name).into()),
    };
    value.ok_or_else(|| lacks(link, &format!("RSS {field}")))
}

/// Whether the NIC can take a wish.
fn fits(rss: &Rss, field: &str, wanted: &Value) -> Result<(), Obstacle> {
    let weights = numbers(&wanted["weights"]).len();
    let bytes = wanted.as_str().and_then(|key| key_bytes(key).ok()).map_or(0, |key| key.len());
    Err(Obstacle::Refused(match field {
        "table" if weights > rss.queues as usize => {
            format!("it spreads flows over {weights} queues, and the NIC has {}", rss.queues)
        }
        "key" if !rss.key.is_empty() && bytes != rss.key.len() => {
            format!("the key has {bytes} bytes, and this NIC's must have {}", rss.key.len())
        }
        _ => return Ok(()),
    }))
}

/// Sets a table. The kernel's own is asked for by name, which leaves the queues free to be cut.
pub(super) fn put_table(
    host: &Host,
    link: &Link,
    table: &[u32],
    queues: u32,
) -> Result<(), NetError> {
    let is_default = table.iter().copied().eq((0..queues).cycle().take(table.len()));
    host.net
        .set_rss(link, if is_default { RssChange::DefaultTable } else { RssChange::Table(table) })
}

struct Scaling;

impl Knob<Host, Profile> for Scaling {
    fn name(&self) -> &'static str {
        "rss"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let (all, mut wishes) = (each(host, profile, "rss")?, Vec::new());
        let channels = if all.is_empty() { Vec::new() } else { each(host, profile, "channels")? };
        for asked in all {
            let (link, value) = (&asked.link, asked.value);
            let table = match (&value[EQUAL], value.get("weights")) {
                (Value::Number(_), _) => {
                    Some(json!({ "weights": vec![1; number(&value[EQUAL]) as usize] }))
                }
                (_, Some(weights)) => Some(json!({ "weights": weights })),
                (equal, None) => (value == EQUAL || equal == true).then(|| EQUAL.into()),
            };
            let key =
                value["key"].as_str().and_then(|key| key_bytes(key).ok()).map(|key| key_text(&key));
            // Until the channels are set, the number of queues says nothing.
            let queues_may_change = channels.iter().any(|other| other.link.index == link.index);
            for (field, wanted) in
                [("table", table), ("key", key), ("function", value.get("function").cloned())]
            {
                let Some(wanted) = wanted else { continue };
                let (shown, check) = match field {
                    "table" => (link.name.clone(), !queues_may_change),
                    _ => (format!("{} {field}", link.name), true),
                };
                let check = rss(host, link)
                    .and_then(|rss| if check { fits(&rss, field, &wanted) } else { Ok(()) });
                wishes.push(
                    Wish::new(asked.key, shown, Slot::new(link.index, field), wanted).unless(check),
                );
            }
        }
        Ok(wishes)
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        read(host, &super::link(host, &slot.target)?, &slot.field)
    }

    fn write(&self, host: &Host, target: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let link = super::link(host, target)?;
        let now = rss(host, &link)?;
        for Change { field, value } in changes {
            fits(&now, field, value)?;
            let text = value.as_str().unwrap_or_default();
            let written = match &**field {
                "key" => host
                    .net
                    .set_rss(&link, RssChange::Key(&key_bytes(text).map_err(Obstacle::Refused)?)),
                "function" => {
                    let bit =
                        FUNCTIONS.iter().position(|name| *name == text).map_or(0, |bit| 1 << bit);
                    host.net.set_rss(&link, RssChange::Function(bit))
                }
                _ => {
                    let wished = value
                        .get("weights")
                        .map(|weights| weighted(&numbers(weights), now.table.len()));
                    match wished.or_else(|| adapted(value, now.queues)) {
                        Some(table) => put_table(host, &link, &table, now.queues),
                        None => host.net.set_rss(&link, RssChange::DefaultTable),
                    }
                }
            };
            match written {
                // Reading back reports it, against this field alone.
                Err(error) if error.errno == Errno::EOPNOTSUPP => {}
                _ => {
                    written.map_err(|error| unwritten(&link, &format!("the RSS {field}"), error))?
                }
            }
        }
        Ok(())
    }

    fn holds(&self, slot: &Slot, aim: &Value, current: &Value) -> bool {
        if slot.field != "table" {
            return aim == current;
        }
        let table = numbers(&current["table"]);
        match (aim.get("weights"), adapted(aim, number(&current["queues"]))) {
            (Some(weights), _) => follows(&table, &numbers(weights)),
            (None, Some(original)) => original == table,
            (None, None) => is_even(current),
        }
    }

    fn judge(&self, slot: &Slot, _: &Value, _: &Value) -> Result<(), Obstacle> {
        Err(Obstacle::Unsupported(format!("the device won't take this RSS {}", slot.field)))
    }

    fn casualties(&self, host: &Host, cause: Cause<'_>) -> Vec<Casualty> {
        let Some(link) = changed_by(host, cause, &["channels"]) else { return Vec::new() };
        ["table", "key", "function"]
            .map(|field| casualty(&link, "rss", field, field == "table"))
            .into()
    }

    fn display(&self, _: &Slot, value: &Value) -> Value {
        if value.get("table").is_some() { summary(value) } else { value.clone() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_table_built_from_weights_follows_them(mut weights in prop::collection::vec(0..200u32, 1..70), entries in 1..513usize) {
            weights.push(1);
            let table = weighted(&weights, entries);
            prop_assert_eq!(table.len(), entries);
            prop_assert!(follows(&table, &weights));
            prop_assert!(table.iter().all(|queue| weights[*queue as usize] > 0));
        }
    }

    #[test]
    fn other_shares_do_not_follow() {
        assert!(follows(&[0, 1, 0, 1], &[1, 1]) && follows(&[0, 0, 1, 1], &[1, 1]));
        assert!(!follows(&[0, 0, 0, 1], &[1, 1]) && !follows(&[0, 1, 2, 1], &[1, 1]));
    }
}
