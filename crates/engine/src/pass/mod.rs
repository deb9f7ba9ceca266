//! One pass of the loop. Each knob in turn: resolve, read, compare, journal, write, read back.

mod compare;
mod record;
mod write;

use std::collections::HashSet;

use foldhash::{HashMap, HashMapExt};

use crate::journal::Bookkeeper;
use crate::ledger::Entry;
use crate::{Drift, Failure, Host, Job, Knob, Obstacle, Setting, SettingState, Slot, Value, Wish};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Writes nothing.
    Plan,
    /// Writes nothing, but records the originals that an attempt will need.
    Prepare,
    /// Stops at the first failure.
    Attempt,
    /// Converges on the transaction's earlier values in place of the originals.
    Abort,
    Settle(Drift),
}

pub(crate) struct Pass<'a, H, P> {
    job: &'a Job<'a, H, P>,
    mode: Mode,
    keeper: &'a mut dyn Bookkeeper,
    /// An original is in memory only, so no write may happen before a save.
    unsaved: bool,
    /// A plan records nothing, so the entry of a slot that has none lasts only for its comparison.
    passing: Option<Entry>,
}

/// A setting on its way through a turn.
struct Item {
    row: Setting,
    /// None if there is nothing to read or write.
    slot: Option<Slot>,
    /// The profile's wish; None when the original is to be put back.
    wish: Option<Value>,
    aim: Value,
    current: Value,
    due: bool,
    /// Nothing is left to put back, so its entry goes at the end of the turn.
    done: bool,
}

impl Item {
    fn new(row: Setting, slot: Option<Slot>, wish: Option<Value>) -> Self {
        Self { row, slot, wish, aim: Value::Null, current: Value::Null, due: false, done: false }
    }
}

impl<'a, H: Host, P> Pass<'a, H, P> {
    pub fn new(job: &'a Job<'a, H, P>, mode: Mode, keeper: &'a mut dyn Bookkeeper) -> Self {
        // An attempt's originals were recorded, and not saved, by the pass before it.
        Self { job, mode, keeper, unsaved: mode == Mode::Attempt, passing: None }
    }

    pub fn run(mut self) -> Result<Vec<Setting>, Failure> {
        self.job.host.refresh();
        let mut settings = Vec::new();
        for &knob in self.job.knobs {
            let items = self.turn(knob)?;
            if self.mode != Mode::Prepare {
                self.close(knob, &items);
            }
            // Putting back what is already back is no news.
            let news =
                |row: &Setting| !row.restoring || row.changed() || row.state != SettingState::Ok;
            // The rows reuse the items' memory, so the shorter list joins the longer.
            let mut rows: Vec<_> = items.into_iter().map(|item| item.row).filter(news).collect();
            if rows.len() > settings.len() {
                rows.splice(..0, std::mem::take(&mut settings));
                settings = rows;
            } else {
                settings.append(&mut rows);
            }
        }
        Ok(settings)
    }

    fn turn(&mut self, knob: &dyn Knob<H, P>) -> Result<Vec<Item>, Failure> {
        self.adopt_heirs(knob);
        let mut items = self.examine(knob);
        if matches!(self.mode, Mode::Plan | Mode::Prepare) {
            return Ok(items);
        }
        let disturbed = self.write_due(knob, &mut items)?;
        // An heir that was born just before its parent was put back could never be found later.
        let restored = items.iter().any(|item| item.due && item.wish.is_none());
        let late_heirs = restored && self.adopt_heirs(knob);
        self.read_back(knob, &mut items, &disturbed)?;
        if disturbed.is_empty() && !late_heirs {
            return Ok(items);
        }

        // More of the knob's own slots have changed, so it goes round once more.
        let earlier: HashMap<Slot, Setting> =
            items.into_iter().filter_map(|item| Some((item.slot?, item.row))).collect();
        let mut items = self.examine(knob);
        self.write_due(knob, &mut items)?;
        self.read_back(knob, &mut items, &HashSet::new())?;
        for item in &mut items {
            if let Some(row) = item.slot.as_ref().and_then(|slot| earlier.get(slot))
                && row.changed()
            {
                item.row.previous.clone_from(&row.previous);
                item.row.repaired = row.repaired;
            }
        }
        Ok(items)
    }

    /// The knob's originals that the profile has let go of, then its wishes, all compared.
    fn examine(&mut self, knob: &dyn Knob<H, P>) -> Vec<Item> {
        let resolved = self.job.profile.map(|profile| knob.resolve(self.job.host, profile));
        let wishes = match resolved.unwrap_or(Ok(Vec::new())) {
            Ok(wishes) => wishes,
            // Without its wishes nothing can be called unwanted, so all is left as it is.
            Err(obstacle) => {
                let mut row = Setting::new(knob.name().to_owned(), String::new(), Value::Null);
                row.block(&obstacle);
                return vec![Item::new(row, None, None)];
            }
        };

        let allow_insecure = self.job.policy.allow_insecure;
        let is_withheld = |wish: &Wish| wish.lowers_security && !allow_insecure;
        let mut wished: HashMap<&Slot, &Wish> = HashMap::with_capacity(wishes.len());
        // By position, the wishes for a slot that has one already: a refusal, or None if they agree.
        let mut repeats: HashMap<usize, Option<Obstacle>> = HashMap::new();
        let mut is_hidden = false;
        for (at, wish) in wishes.iter().enumerate().filter(|(_, wish)| !is_withheld(wish)) {
            match wish.slot.as_ref().map(|slot| (slot, *wished.entry(slot).or_insert(wish))) {
                Some((slot, first)) if !std::ptr::eq(first, wish) => {
                    let clash = || clash(&first.key, &knob.display(slot, &first.wanted));
                    repeats.insert(at, (first.wanted != wish.wanted).then(clash));
                }
                _ => is_hidden |= matches!(wish.obstacle, Some(Obstacle::Unreadable(_))),
            }
        }
        // A user who can't see what the profile selects can't tell what it has let go of either.
        let mut items = if is_hidden { Vec::new() } else { self.released(knob, &wished) };
        drop(wished);

        items.reserve(wishes.len());
        for (at, wish) in wishes.into_iter().enumerate() {
            let withheld = is_withheld(&wish);
            let obstacle = match repeats.remove(&at) {
                Some(None) => continue,
                Some(clash) => clash,
                None => wish.obstacle,
            };
            let shown = wish.slot.as_ref().map(|slot| knob.display(slot, &wish.wanted));
            let mut row =
                Setting::new(wish.key, wish.shown, shown.unwrap_or_else(|| wish.wanted.clone()));
            if withheld {
                row.mark(SettingState::Withheld, "it lowers security");
            } else if let Some(obstacle) = &obstacle {
                row.block(obstacle);
            }
            let slot = wish.slot.filter(|_| row.state == SettingState::Ok);
            items.push(Item::new(row, slot, Some(wish.wanted)));
        }
        for item in &mut items {
            self.compare(knob, item);
        }
        items
    }
}

fn clash(key: &str, wanted: &Value) -> Obstacle {
    Obstacle::Refused(format!(
        "{key} sets it to {wanted}; give both the same value, or narrow a match"
    ))
}
