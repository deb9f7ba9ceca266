//! One row of a report.

use serde::{Deserialize, Serialize};

use crate::{Obstacle, Value};

/// How a setting stands against its profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SettingState {
    Ok,
    Differs,
    PendingReboot,
    Contested,
    Failed,
    Unsupported,
    Waiting,
    Withheld,
    Unreadable,
}

impl SettingState {
    pub const ALL: [Self; 9] = [
        Self::Ok,
        Self::Differs,
        Self::PendingReboot,
        Self::Contested,
        Self::Failed,
        Self::Unsupported,
        Self::Waiting,
        Self::Withheld,
        Self::Unreadable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Differs => "differs",
            Self::PendingReboot => "pending_reboot",
            Self::Contested => "contested",
            Self::Failed => "failed",
            Self::Unsupported => "unsupported",
            Self::Waiting => "waiting",
            Self::Withheld => "withheld",
            Self::Unreadable => "unreadable",
        }
    }

    /// Whether it can't be set for now, which only `--strict` holds against the host.
    pub fn is_left_out(self) -> bool {
        matches!(self, Self::Unsupported | Self::Waiting | Self::Withheld | Self::Unreadable)
    }

    pub fn is_difference(self, strict: bool) -> bool {
        matches!(self, Self::Differs | Self::Contested | Self::Failed)
            || strict && self.is_left_out()
    }
}

/// One profile key on one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub target: String,
    pub state: SettingState,
    pub current: Value,
    pub wanted: Value,
    /// The value before this run wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rival: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resets_link: bool,
    /// The profile no longer names it, and `wanted` is its original.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restoring: bool,
    /// This run wrote it or tried to; in a plan, would.
    #[serde(skip)]
    pub attempted: bool,
    /// This run's write undid drift.
    #[serde(skip)]
    pub repaired: bool,
    /// An apply would stop here before writing anything.
    #[serde(skip)]
    pub refused: bool,
}

impl Setting {
    pub(crate) fn new(key: String, target: String, wanted: Value) -> Self {
        Self {
            key,
            target,
            state: SettingState::Ok,
            current: Value::Null,
            wanted,
            previous: None,
            reason: None,
            rival: None,
            resets_link: false,
            restoring: false,
            attempted: false,
            repaired: false,
            refused: false,
        }
    }

    /// The key, and its target if it has one.
    pub fn subject(&self) -> String {
        let on = if self.target.is_empty() { "" } else { " on " };
        format!("{}{on}{}", self.key, self.target)
    }

    pub fn changed(&self) -> bool {
        self.previous.is_some()
    }

    pub(crate) fn mark(&mut self, state: SettingState, reason: impl ToString) {
        self.state = state;
        self.reason = Some(reason.to_string());
    }

    pub(crate) fn block(&mut self, obstacle: &Obstacle) {
        let state = match obstacle {
            Obstacle::Unsupported(_) => SettingState::Unsupported,
            Obstacle::Waiting(_) | Obstacle::Gone(_) => SettingState::Waiting,
            Obstacle::Unreadable(_) => SettingState::Unreadable,
            Obstacle::Refused(_) => SettingState::Failed,
        };
        self.refused = state == SettingState::Failed;
        self.mark(state, obstacle);
    }
}
