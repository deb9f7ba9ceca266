//! Reads a slot, and decides whether to write it.

use super::{Item, Mode, Pass};
use crate::ledger::{Entry, Trouble};
use crate::{Drift, Host, Knob, Lifetime, Obstacle, SettingState, Slot};

impl<H: Host, P> Pass<'_, H, P> {
    pub(super) fn compare(&mut self, knob: &dyn Knob<H, P>, item: &mut Item) {
        let Some(slot) = item.slot.take() else { return };
        self.compare_slot(knob, &slot, item);
        (item.slot, self.passing) = (Some(slot), None);
    }

    fn compare_slot(&mut self, knob: &dyn Knob<H, P>, slot: &Slot, item: &mut Item) {
        let (job, mode) = (self.job, self.mode);
        item.current = match knob.read(job.host, slot) {
            Ok(current) => current,
            Err(obstacle) => return self.out_of_reach(knob, slot, item, &obstacle),
        };
        item.row.current = knob.display(slot, &item.current);

        let durable = knob.lifetime(slot) == Lifetime::Durable;
        // Nobody reads the names in a plan's entries, and a large host has many.
        let (key, shown) =
            if mode == Mode::Plan { ("", "") } else { (&*item.row.key, &*item.row.target) };
        self.keep_original(knob, slot, || Entry {
            wanted: item.wish.clone(),
            ..Entry::new(key, shown, &item.current, durable)
        });
        let entry = self.entry(knob, slot).expect("just recorded");
        let as_we_left_it = entry.reached.as_ref() == Some(&item.current);
        let same_wish = entry.wanted == item.wish;
        item.aim = match &item.wish {
            Some(wish) => {
                knob.aim(wish, if as_we_left_it { &entry.original } else { &item.current })
            }
            None => entry.original.clone(),
        };
        let holds = same_wish && as_we_left_it || knob.holds(slot, &item.aim, &item.current);
        let trouble = entry.trouble.clone().filter(|_| same_wish || item.wish.is_none());
        if mode != Mode::Prepare && item.wish.is_some() {
            entry.want(item.wish.as_ref());
            key.clone_into(&mut entry.key);
            shown.clone_into(&mut entry.shown);
        }

        if holds {
            if mode != Mode::Prepare {
                self.reach(knob, slot, item);
            }
        } else {
            item.row.state = SettingState::Differs;
            item.row.resets_link = knob.resets_link(job.host, slot);
            item.due = self.is_due(knob, slot, item, trouble);
        }
        if item.due {
            item.row.attempted = true;
            let before = || Entry::new(&item.row.key, &item.row.target, &item.current, durable);
            self.keep_for_undo(knob, slot, before, Some(&item.aim));
        }
        if let Some(profile) = job.profile
            && item.wish.is_some()
            && (job.policy.name_rivals || item.row.state == SettingState::Contested)
        {
            item.row.rival = knob.rival(job.host, profile, slot, &item.aim);
        }
    }

    /// Notes that a slot is as it should be.
    pub(super) fn reach(&mut self, knob: &dyn Knob<H, P>, slot: &Slot, item: &mut Item) {
        let pending = knob.awaits_reboot(self.job.host, slot, &item.current);
        item.row.state = if pending { SettingState::PendingReboot } else { SettingState::Ok };
        item.row.reason = None;
        item.done = item.wish.is_none() && !pending;
        let entry = self.entry(knob, slot).expect("recorded when read");
        entry.trouble = None;
        if item.wish.is_none() {
            entry.want(None);
        } else if entry.reached.is_none() || item.row.changed() {
            entry.reached = Some(item.current.clone());
        }
    }

    pub(super) fn out_of_reach(
        &mut self,
        knob: &dyn Knob<H, P>,
        slot: &Slot,
        item: &mut Item,
        obstacle: &Obstacle,
    ) {
        if item.wish.is_none() && matches!(obstacle, Obstacle::Gone(_) | Obstacle::Unsupported(_)) {
            item.done = true;
            item.row.state = SettingState::Ok;
            return;
        }
        item.row.block(obstacle);
        // When it comes back with the driver's own value, that is no rival's doing.
        if let (Obstacle::Waiting(_), Some(entry)) = (obstacle, self.entry(knob, slot)) {
            entry.reached = None;
        }
    }

    /// Whether to write a slot that differs. If not, its row says why.
    fn is_due(
        &mut self,
        knob: &dyn Knob<H, P>,
        slot: &Slot,
        item: &mut Item,
        trouble: Option<Trouble>,
    ) -> bool {
        const BACKED_OFF: &str = "something keeps changing it, so the daemon has backed off";
        let (mode, row) = (self.mode, &mut item.row);
        match &trouble {
            Some(Trouble::Unsupported(reason)) if item.wish.is_some() => {
                row.mark(SettingState::Unsupported, reason);
                return false;
            }
            Some(Trouble::Failed(reason)) => row.mark(SettingState::Failed, reason),
            Some(Trouble::Contested) if item.wish.is_some() => {
                row.mark(SettingState::Contested, BACKED_OFF)
            }
            _ => {}
        }
        let no_link_reset = self.job.policy.no_link_reset;
        let entry = self.entry(knob, slot).expect("recorded when read");
        // Going back may undo a reset of our own, but makes none that was left out before.
        let undoes_ours = mode == Mode::Settle(Drift::Overwrite) && entry.original != item.current;
        if row.resets_link && no_link_reset && !undoes_ours {
            row.mark(SettingState::Differs, "left out, because it would reset the link");
            return false;
        }
        let Mode::Settle(Drift::Repair { now } | Drift::Report { now }) = mode else { return true };

        let drifted = item.wish.is_some() && entry.reached.is_some();
        if drifted && matches!(mode, Mode::Settle(Drift::Report { .. })) {
            return false;
        }
        if !drifted && trouble.is_none() {
            return true;
        }
        if trouble.is_none() {
            entry.strikes.forgive(now, row.resets_link);
        }
        if entry.strikes.allow(now, row.resets_link) {
            entry.strikes.add(now);
            row.repaired = drifted;
            // A strike that is lost would lift the limit on resets.
            self.unsaved |= row.resets_link;
            return true;
        }
        if trouble.is_none() {
            entry.trouble = Some(Trouble::Contested);
            row.mark(SettingState::Contested, BACKED_OFF);
        }
        false
    }
}
