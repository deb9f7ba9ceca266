//! A pass's dealings with the ledger. The first original always wins.

use foldhash::HashMap;

use super::{Item, Mode, Pass};
use crate::ledger::{Entry, Ledger};
use crate::{Cause, Held, Host, Knob, Lifetime, Setting, Slot, Value, Wish};

impl<H: Host, P> Pass<'_, H, P> {
    /// The values that this pass goes back to where the profile is silent.
    pub(super) fn ledger(&mut self) -> &mut Ledger {
        let books = self.keeper.books();
        match &mut books.transaction {
            Some(transaction) if self.mode == Mode::Abort => &mut transaction.before,
            _ => &mut books.originals,
        }
    }

    /// The undo log, in a pass that adds to it.
    fn undo_log(&mut self) -> Option<&mut Ledger> {
        let transaction = self.keeper.books().transaction.as_mut()?;
        matches!(self.mode, Mode::Prepare | Mode::Attempt).then_some(&mut transaction.before)
    }

    pub(super) fn entry(&mut self, knob: &dyn Knob<H, P>, slot: &Slot) -> Option<&mut Entry> {
        match self.passing {
            Some(ref mut entry) => Some(entry),
            None => self.ledger().page(knob.name()).get_mut(slot),
        }
    }

    /// Records `original` unless the slot has one.
    pub(super) fn keep_original(
        &mut self,
        knob: &dyn Knob<H, P>,
        slot: &Slot,
        original: impl Fn() -> Entry,
    ) {
        if self.ledger().get(knob.name(), slot).is_some() {
            return;
        } else if self.mode == Mode::Plan {
            self.passing = Some(original());
            return;
        }
        let context = knob.context(self.job.host, slot);
        self.ledger().page(knob.name()).insert(slot.clone(), Entry { context, ..original() });
        self.unsaved = true;
    }

    /// Records what to go back to if the transaction is aborted.
    pub(super) fn keep_for_undo(
        &mut self,
        knob: &dyn Knob<H, P>,
        slot: &Slot,
        before: impl Fn() -> Entry,
        wanted: Option<&Value>,
    ) {
        let host = self.job.host;
        let Some(log) = self.undo_log() else { return };
        let is_new = log.get(knob.name(), slot).is_none();
        let fresh = || Entry { context: knob.context(host, slot), ..before() };
        let entry = log.page(knob.name()).entry(slot.clone()).or_insert_with(fresh);
        if wanted.is_some() {
            entry.want(wanted);
        }
        self.unsaved |= is_new;
    }

    /// Returns whether there were any.
    pub(super) fn adopt_heirs(&mut self, knob: &dyn Knob<H, P>) -> bool {
        let host = self.job.host;
        let page = self.ledger().page(knob.name());
        let held: Vec<_> = page
            .iter()
            .filter_map(|(slot, entry)| {
                let Entry { original, wanted, context, .. } = entry;
                Some(Held { slot, original, wanted: wanted.as_ref()?, context })
            })
            .collect();
        if held.is_empty() {
            return false;
        }
        let heirs = knob.heirs(host, &held);
        let found = !heirs.is_empty();
        for heir in heirs {
            if let Some(parent) = page.get(&heir.from) {
                let inherited = Entry {
                    wanted: parent.wanted.clone(),
                    context: parent.context.clone(),
                    ..Entry::new(&parent.key, &heir.shown, &parent.original, parent.durable)
                };
                page.entry(heir.slot).or_insert(inherited);
            }
        }
        self.unsaved |= found;
        found
    }

    /// The entries that no wish covers, less those that wait for another's rollback.
    pub(super) fn released(
        &mut self,
        knob: &dyn Knob<H, P>,
        wished: &HashMap<&Slot, &Wish>,
    ) -> Vec<Item> {
        let ledger = &*self.ledger();
        let Some(page) = ledger.0.get(knob.name()) else { return Vec::new() };
        let still_set = |(cause, slot): &(String, Slot)| {
            if cause == knob.name() {
                wished.contains_key(slot)
            } else {
                ledger.get(cause, slot).is_some()
            }
        };
        let mut items = Vec::new();
        let mut freed = Vec::new();
        for (slot, entry) in page.0.iter().filter(|(slot, _)| !wished.contains_key(*slot)) {
            let waits = entry.follows.as_ref().is_some_and(still_set);
            if waits && entry.wanted.is_none() {
                continue;
            }
            if !waits && entry.follows.is_some() {
                freed.push(slot.clone());
            }
            let original = knob.display(slot, &entry.original);
            let row = Setting {
                restoring: true,
                ..Setting::new(entry.key.clone(), entry.shown.clone(), original)
            };
            items.push(Item::new(row, Some(slot.clone()), None));
        }
        for slot in &freed {
            self.entry(knob, slot).expect("just listed").follows = None;
        }
        items
    }

    /// Records every slot that a write may change in passing, and returns those of `writer`.
    pub(super) fn keep_casualties(
        &mut self,
        writer: &dyn Knob<H, P>,
        cause: Cause<'_>,
        is_wish: bool,
    ) -> Vec<Slot> {
        let host = self.job.host;
        let mut own = Vec::new();
        for &knob in self.job.knobs {
            for casualty in knob.casualties(host, cause) {
                let slot = &casualty.slot;
                let Ok(value) = knob.read(host, slot) else { continue };
                let durable = knob.lifetime(slot) == Lifetime::Durable;
                let fresh = || Entry::new(&casualty.key, &casualty.shown, &value, durable);
                self.keep_original(knob, slot, fresh);
                self.keep_for_undo(knob, slot, fresh, None);
                let entry = self.entry(knob, slot).expect("just recorded");
                // What our own write disturbs is not drift.
                entry.reached = None;
                if casualty.follows_cause && is_wish {
                    entry.follows = Some((cause.knob.to_owned(), cause.slot.clone()));
                }
                if knob.name() == writer.name() {
                    own.push(casualty.slot);
                }
            }
        }
        own
    }

    /// Drops the entries that have nothing left to put back.
    pub(super) fn close(&mut self, knob: &dyn Knob<H, P>, items: &[Item]) {
        let planning = self.mode == Mode::Plan;
        let done: std::collections::HashSet<&Slot> = items
            .iter()
            .filter(|item| item.done || planning && item.due && item.wish.is_none())
            .filter_map(|item| item.slot.as_ref())
            .collect();
        if done.is_empty() {
            return;
        }
        self.ledger().page(knob.name()).retain(|slot, entry| {
            if !done.contains(slot) {
                return true;
            }
            entry.want(None);
            entry.follows.is_some()
        });
    }
}
