//! A profile in the making. Each setting is checked as it is added, so the result passes `check`.

use std::collections::HashMap;
use std::fmt::{self, Write};

use knobs::{Profile, sysctl_conf};
use linux::printable;
use serde::Serialize;
use serde_json::Value;

use crate::source::Line;

/// Keeps the profile within the size that may be loaded, whatever was imported.
const MOST_COMMENTS: usize = 100;
const MOST_CHARACTERS: usize = 200;

/// Something to know about a line of the input. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Remark {
    /// `file:line`, or a profile key for what was captured.
    pub place: String,
    pub text: String,
    pub reason: String,
}

impl Remark {
    fn new(line: &Line, reason: &str) -> Self {
        let short = |text: &str, most| {
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            let kept: String = text.chars().take(most).collect();
            printable(&kept) + if kept == text { "" } else { "..." }
        };
        let (text, reason) =
            (short(&line.text, MOST_CHARACTERS), short(reason, 2 * MOST_CHARACTERS));
        Self { place: printable(&line.place), text, reason }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: `{}`: {}", self.place, self.text, self.reason)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Conversion {
    /// The profile, with the remarks as comments.
    pub toml: String,
    /// How many keys it sets.
    pub settings: usize,
    pub left_out: Vec<Remark>,
    /// On lines that were carried over, though not quite as they stood.
    pub notes: Vec<Remark>,
}

#[derive(Default)]
pub(crate) struct Draft {
    pub profile: Profile,
    /// By place.
    lines: HashMap<String, Line>,
    left_out: Vec<Remark>,
    notes: Vec<Remark>,
}

impl Draft {
    pub fn new(description: String) -> Self {
        let mut draft = Self::default();
        draft.describe(&description);
        draft
    }

    pub fn describe(&mut self, description: &str) {
        self.profile.description = Some(printable(description));
    }

    pub fn leave_out(&mut self, line: &Line, reason: impl AsRef<str>) {
        add(&mut self.left_out, Remark::new(line, reason.as_ref()));
    }

    pub fn note(&mut self, line: &Line, reason: impl AsRef<str>) {
        add(&mut self.notes, Remark::new(line, reason.as_ref()));
    }

    /// The line that set a key.
    pub fn line_of(&self, key: &str) -> Option<Line> {
        self.lines.get(self.profile.origin(key)?).cloned()
    }

    /// Sets a key, or else lists the line as left out. Returns whether it did.
    pub fn set(&mut self, line: &Line, key: &str, value: impl Into<Value>) -> bool {
        self.lines.insert(line.place.clone(), line.clone());
        let outcome = self.profile.set(key, value.into(), &line.place);
        outcome.map_err(|reason| self.leave_out(line, without_advice(&reason))).is_ok()
    }

    /// Adds an item to a list.
    pub fn push(&mut self, line: &Line, key: &str, item: &str) {
        let mut items =
            self.profile.get(key).and_then(Value::as_array).cloned().unwrap_or_default();
        // Each `hugepages=` counts pages of the size before it, so two may be alike.
        if item.starts_with("hugepages=") || !items.iter().any(|known| known == item) {
            items.push(item.into());
            self.set(line, key, items);
        }
    }

    /// Of two kernel parameters that zero each other, keeps the one that was set last.
    pub fn set_parameter(&mut self, line: &Line, name: &str, value: Value) {
        let twin = sysctl_conf::twin(name);
        if twin.is_some() && name.ends_with("bytes") && value == 0 {
            return self.leave_out(line, "0 only says that its ratio is in use");
        }
        let key = match name {
            "net.ipv4.tcp_congestion_control" => "tcp.congestion_control".to_owned(),
            _ => format!("sysctl.{name}"),
        };
        let earlier = self.line_of(&key).filter(|_| self.profile.get(&key) != Some(&value));
        if !self.set(line, &key, value) {
            return;
        }
        if let Some(earlier) = earlier {
            self.leave_out(&earlier, format!("{} sets it again", line.place));
        }
        if let Some(twin) = twin.map(|twin| format!("sysctl.{twin}"))
            && let Some(earlier) = self.line_of(&twin)
        {
            self.leave_out(&earlier, format!("setting {name} zeroes it"));
            self.profile.retain(|key| key != twin);
        }
    }

    /// Drops the keys that clash, and the tables that are left with nothing but a `match`.
    fn settle(&mut self) {
        while let Some((key, reason)) = self.profile.complaint()
            && let Some(line) = self.line_of(&key)
        {
            self.leave_out(&line, without_advice(&reason));
            self.profile.retain(|other| other != key);
        }
        let is_selector = |key: &str| key.ends_with(".match") || key.ends_with(".optional");
        let mut idle = Vec::new();
        for table in ["nic", "process"] {
            for label in self.profile.labels(table) {
                let keys = self.profile.under(&format!("{table}.{label}"));
                if keys.iter().all(|(key, ..)| is_selector(key)) {
                    idle.extend(keys.iter().map(|(key, ..)| (*key).to_owned()));
                }
            }
        }
        self.profile.retain(|key| !idle.iter().any(|idle| idle == key));
    }

    pub fn finish(mut self) -> Conversion {
        self.settle();
        // The folder and the file are enough to tell profiles apart.
        let mut toml = self.profile.to_toml(|key, entry| {
            let from = entry.origin.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1);
            (entry.origin != key).then(|| entry.origin[from..].to_owned())
        });
        for (title, remarks) in [("Left out", &self.left_out), ("To check", &self.notes)] {
            if !remarks.is_empty() {
                toml += &format!("\n# {title}:\n");
            }
            for remark in remarks.iter().take(MOST_COMMENTS) {
                writeln!(toml, "#   {remark}").expect("writing to a string");
            }
            if let Some(more @ 1..) = remarks.len().checked_sub(MOST_COMMENTS) {
                toml += &format!("#   and {more} more\n");
            }
        }
        let settings = self.profile.entries().count();
        Conversion { toml, settings, left_out: self.left_out, notes: self.notes }
    }
}

fn add(remarks: &mut Vec<Remark>, remark: Remark) {
    if remarks.last() != Some(&remark) {
        remarks.push(remark);
    }
}

/// A check's advice to take a key out has been followed already.
fn without_advice(reason: &str) -> &str {
    reason.split("; take ").next().unwrap_or(reason)
}
