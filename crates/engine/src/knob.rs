//! What the loop asks of a knob. A knob resolves, reads and writes; it has no undo.

use std::io;

use serde::{Deserialize, Serialize};
pub use serde_json::Value;

/// The machine being tuned, as far as the loop cares.
pub trait Host {
    /// Drops cached readings. Called before each pass and after a knob's writes.
    fn refresh(&self);
}

/// One value on the host. Slots are journalled, so their spelling is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    /// A steady identity, such as an interface index. Slots of one target are written together.
    pub target: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field: String,
}

impl Slot {
    pub fn new(target: impl ToString, field: impl ToString) -> Self {
        Self { target: target.to_string(), field: field.to_string() }
    }
}

/// How long a written value, and so its original, lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Boot,
    Durable,
}

/// Why a slot can't be read or written. The text is shown to the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// This kernel or device lacks it. A write that says so is not tried again.
    #[error("{0}")]
    Unsupported(String),
    /// It is not there yet. Its original is kept.
    #[error("{0}")]
    Waiting(String),
    /// It is gone for good, as a thread that exited. Its original is dropped.
    #[error("{0}")]
    Gone(String),
    /// This user may not read it.
    #[error("{0}")]
    Unreadable(String),
    /// An error: it fails an apply, which then undoes everything.
    #[error("{0}")]
    Refused(String),
}

impl Obstacle {
    /// Classifies a failed read of `what`.
    pub fn reading(what: impl std::fmt::Display, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => {
                Self::Unreadable(format!("only root may read {what}"))
            }
            io::ErrorKind::NotFound | io::ErrorKind::Unsupported => {
                Self::Unsupported(format!("this host has no {what}"))
            }
            _ => Self::Refused(format!("can't read {what}: {error}")),
        }
    }

    /// A write that the kernel took, and then showed otherwise.
    pub fn read_back(aim: impl std::fmt::Display, got: impl std::fmt::Display) -> Self {
        Self::Refused(format!("wrote {aim}, but it reads back as {got}"))
    }

    /// A write to `what` that the kernel refused.
    pub fn writing(what: impl std::fmt::Display, error: &io::Error) -> Self {
        Self::Refused(format!("can't write {what}: {error}"))
    }
}

/// What a profile key asks of one slot.
#[derive(Clone, Debug)]
pub struct Wish {
    pub(crate) key: String,
    pub(crate) shown: String,
    pub(crate) slot: Option<Slot>,
    pub(crate) wanted: Value,
    pub(crate) obstacle: Option<Obstacle>,
    pub(crate) lowers_security: bool,
}

impl Wish {
    /// `shown` names the target to the user: `ens5`, `ens5 tx-0`, `nginx[812]`, or nothing for a
    /// host-wide setting. Rows that differ only after the first space or `[` are printed as one.
    pub fn new(
        key: impl ToString,
        shown: impl ToString,
        slot: Slot,
        wanted: impl Into<Value>,
    ) -> Self {
        Self {
            key: key.to_string(),
            shown: shown.to_string(),
            slot: Some(slot),
            wanted: wanted.into(),
            obstacle: None,
            lowers_security: false,
        }
    }

    /// A wish for which no slot can be named, such as the IRQs of a link that is down.
    pub fn blocked(
        key: impl ToString,
        shown: impl ToString,
        wanted: impl Into<Value>,
        obstacle: Obstacle,
    ) -> Self {
        Self {
            slot: None,
            ..Self::new(key, shown, Slot::new("", ""), wanted).unless(Err(obstacle))
        }
    }

    /// Leaves the slot alone, and reports why, if a check failed.
    #[must_use]
    pub fn unless(mut self, check: Result<(), Obstacle>) -> Self {
        self.obstacle = self.obstacle.or(check.err());
        self
    }

    /// Withholds the wish unless the operator has consented.
    #[must_use]
    pub fn lowering_security(mut self, lowers: bool) -> Self {
        self.lowers_security = lowers;
        self
    }
}

/// One field of a write. The value is a wish or an original: a knob need not know which.
#[derive(Clone, Debug)]
pub struct Change {
    pub field: String,
    pub value: Value,
}

/// A write that is about to happen.
#[derive(Clone, Copy, Debug)]
pub struct Cause<'a> {
    pub knob: &'static str,
    pub slot: &'a Slot,
    pub resets_link: bool,
}

/// A slot that another write may change as a side effect. Its value is journalled first.
#[derive(Clone, Debug)]
pub struct Casualty {
    pub slot: Slot,
    pub key: String,
    pub shown: String,
    /// True if the old value makes no sense until the cause is itself put back, as an RSS table
    /// after a channel change. Otherwise it is put back at once.
    pub follows_cause: bool,
}

/// A slot that a profile has set.
#[derive(Clone, Copy, Debug)]
pub struct Held<'a> {
    pub slot: &'a Slot,
    pub original: &'a Value,
    pub wanted: &'a Value,
    /// What [`Knob::context`] gave when the original was recorded.
    pub context: &'a Value,
}

/// A slot that inherited our value from another, and so shares its original.
#[derive(Clone, Debug)]
pub struct Heir {
    pub slot: Slot,
    pub shown: String,
    pub from: Slot,
}

/// One kind of setting, on hosts of type `H`, under profiles of type `P`.
pub trait Knob<H, P>: Sync {
    /// Names the knob in the journal, so it never changes.
    fn name(&self) -> &'static str;

    /// The slots that the profile wants on the host as it is now. It is called on the knob's own
    /// turn, after earlier knobs have written, and also before any write to look for refusals.
    fn resolve(&self, host: &H, profile: &P) -> Result<Vec<Wish>, Obstacle>;

    /// The slot's value, in one canonical spelling that `write` takes back.
    fn read(&self, host: &H, slot: &Slot) -> Result<Value, Obstacle>;

    /// Writes the fields of one target that differ. The loop reads them back.
    fn write(&self, host: &H, target: &str, changes: &[Change]) -> Result<(), Obstacle>;

    fn lifetime(&self, _slot: &Slot) -> Lifetime {
        Lifetime::Boot
    }

    /// The value to write, for wishes that depend on the untuned one, such as a floor.
    fn aim(&self, wanted: &Value, _untuned: &Value) -> Value {
        wanted.clone()
    }

    /// Whether a reading satisfies an aim or an original.
    fn holds(&self, _slot: &Slot, aim: &Value, current: &Value) -> bool {
        aim == current
    }

    /// Judges a write that succeeded but reads back otherwise. `Ok` takes it as rounding.
    fn judge(&self, _slot: &Slot, aim: &Value, got: &Value) -> Result<(), Obstacle> {
        Err(Obstacle::read_back(aim, got))
    }

    /// Whether the stored value has yet to reach the running kernel.
    fn awaits_reboot(&self, _host: &H, _slot: &Slot, _stored: &Value) -> bool {
        false
    }

    /// Whether writing the slot interrupts traffic.
    fn resets_link(&self, _host: &H, _slot: &Slot) -> bool {
        false
    }

    /// This knob's slots that a write, by any knob, may change. Asked before every write.
    fn casualties(&self, _host: &H, _cause: Cause<'_>) -> Vec<Casualty> {
        Vec::new()
    }

    /// What [`Knob::heirs`] will need to know of the moment when a slot's original is recorded.
    fn context(&self, _host: &H, _slot: &Slot) -> Value {
        Value::Null
    }

    /// Slots that are not among `held` but inherited a value from one that is.
    fn heirs(&self, _host: &H, _held: &[Held<'_>]) -> Vec<Heir> {
        Vec::new()
    }

    /// Something on the host that sets the slot otherwise, as a noun: `irqbalance`, a file's path.
    fn rival(&self, _host: &H, _profile: &P, _slot: &Slot, _aim: &Value) -> Option<String> {
        None
    }

    /// A short form of a value for reports.
    fn display(&self, _slot: &Slot, value: &Value) -> Value {
        value.clone()
    }
}
