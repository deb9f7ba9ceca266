//! The kernel command line.
//!
//! A slot's field is the scope of a [`Rule`]. A wish is the rule's list of words, and a reading
//! is a [`Stored`]. All slots share one target, so that the boot files are rewritten once.

mod change;
mod document;
mod dropin;
mod edit;
mod loader;
mod once;
pub(crate) mod policy;
mod record;
mod rule;
#[cfg(test)]
pub(crate) mod tests;
pub mod words;

use std::rc::Rc;

use engine::{Casualty, Cause, Change, Knob, Lifetime, Obstacle, Slot, Value, Wish};
use linux::Host;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::change::Plan;
use self::loader::{Kind, Loader};
pub use self::once::OneTimeBoot;
use self::record::Record;
use self::rule::Rule;
use crate::definition::Complaint;
use crate::{Definition, Key, Profile, Shape, Stage};

const SET: &str = "cmdline.set";
const REMOVE: &str = "cmdline.remove";
const WORDS: Shape = Shape::List(&Shape::Parsed("a kernel argument", policy::check));

pub(crate) static KNOB: Definition = Definition {
    keys: &[
        Key {
            path: SET,
            shape: WORDS,
            about: "Kernel arguments for every later boot, new kernels included. Each replaces \
                    other values of its key, unless the key can repeat, as `console` can. The \
                    lists of includes add up.",
            risk: "They need a reboot, and a bad one can stop the host from booting. Those that \
                   turn off mitigations, SELinux, AppArmor or audit lower security.",
            stock: "grubby --update-kernel=ALL --args=WORD",
            example: "cmdline.set = [\"processor.max_cstate=1\"]",
            accumulates_against: Some(REMOVE),
            ..Key::PLAIN
        },
        Key {
            path: REMOVE,
            shape: WORDS,
            about: "Kernel arguments to take out. A bare key takes out every word with that key, \
                    and `key=value` only that word. It also drops the same word from an include's \
                    `set`.",
            risk: "They need a reboot. Taking out one that guards the host lowers security.",
            stock: "grubby --update-kernel=ALL --remove-args=WORD",
            example: "cmdline.remove = [\"quiet\"]",
            accumulates_against: Some(SET),
            ..Key::PLAIN
        },
    ],
    check: check_profile,
    capture,
    stage: Stage::Boot,
    survey,
    ..Definition::of(&Cmdline)
};

/// What the boot files say of one scope.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    /// Those of the first entry.
    words: Vec<String>,
    /// Every entry has them, and so will the next kernel's.
    everywhere: bool,
    /// The words of our rule, if we have one.
    rule: Option<Vec<String>>,
    unfinished: bool,
}

impl Stored {
    fn of(value: &Value) -> Self {
        match Vec::deserialize(value) {
            Ok(words) => Self {
                words: Vec::clone(&words),
                everywhere: true,
                rule: Some(words),
                unfinished: false,
            },
            Err(_) => Self::deserialize(value).unwrap_or_default(),
        }
    }
}

struct Cmdline;

fn boot_files(host: &Host) -> Result<Rc<(Loader, Record)>, Obstacle> {
    let read = || {
        let record = Record::load(host)?;
        match Loader::find(host) {
            // As with /boot unmounted. A rollback must not take this for "nothing to undo".
            Err(Obstacle::Unsupported(why)) if record.to_bytes().is_some() => {
                Err(Obstacle::Refused(format!("can't reach the words that were set: {why}")))
            }
            loader => Ok(Rc::new((loader?, record))),
        }
    };
    Result::clone(&host.memo("", read))
}

fn list<'a>(profile: &'a Profile, key: &str) -> Vec<&'a str> {
    let items = profile.get(key).and_then(Value::as_array);
    items.into_iter().flatten().filter_map(Value::as_str).collect()
}

fn check_rule(host: &Host, rule: &Rule) -> Result<(), Obstacle> {
    // A stored profile, or a journal, did not come through this version's parser.
    policy::check(&rule.scope).map_err(Obstacle::Refused)?;
    rule.words.iter().try_for_each(|word| {
        policy::check(word).map_err(Obstacle::Refused)?;
        policy::check_host(host, word)
    })
}

impl Knob<Host, Profile> for Cmdline {
    fn name(&self) -> &'static str {
        "cmdline"
    }

    fn resolve(&self, host: &Host, profile: &Profile) -> Result<Vec<Wish>, Obstacle> {
        let rules = rule::compile(&list(profile, SET), &list(profile, REMOVE));
        if rules.is_empty() {
            return Ok(Vec::new());
        }
        // A boot loader that can't be read shows on each row, when the row is read.
        let fits = boot_files(host)
            .map_or(Ok(()), |files| Plan::new(&files.0, &files.1, rules.clone()).map(drop));
        let wish = |rule: &Rule| {
            let key = if rule.words.is_empty() { REMOVE } else { SET };
            let slot = Slot::new("", &rule.scope);
            let wish = match check_rule(host, rule) {
                Ok(()) => {
                    Wish::new(key, &rule.scope, slot, rule.words.clone()).unless(fits.clone())
                }
                // With no slot, a word that has become dangerous is taken back out.
                Err(obstacle) => Wish::blocked(key, &rule.scope, rule.words.join(" "), obstacle),
            };
            wish.lowering_security(policy::lowers_security(rule))
        };
        Ok(rules.iter().map(wish).collect())
    }

    fn read(&self, host: &Host, slot: &Slot) -> Result<Value, Obstacle> {
        let files = boot_files(host)?;
        let ((loader, record), scope) = (&*files, &slot.field);
        let first: Vec<_> = loader.entries().take(1).collect();
        let found = Rule { scope: scope.clone(), words: rule::in_scope(scope, &first) };
        let rule = record.rule(scope).map(|rule| rule.words.clone());
        let lasts = loader.kind != Kind::GrubDropIn
            || rule.is_none()
            || dropin::is_current(host, &record.rules);
        let everywhere =
            lasts && loader.lines().all(|(file, line)| found.holds_in(&file.parts(line)));
        let unfinished = record.unfinished.contains(scope);
        Ok(json!(Stored { words: found.words, everywhere, rule, unfinished }))
    }

    fn write(&self, host: &Host, _: &str, changes: &[Change]) -> Result<(), Obstacle> {
        let (loader, record) = (Loader::find(host)?, Record::load(host)?);
        let mut rules = record.rules.clone();
        for Change { field: scope, value } in changes {
            let wanted = Stored::of(value).rule.map(|words| Rule { scope: scope.clone(), words });
            // A rule keeps its place, so that a repair reorders nothing.
            let at = rules.iter().position(|rule| rule.scope == *scope);
            rules.splice(at.map_or(rules.len()..rules.len(), |at| at..at + 1), wanted);
        }
        for word in rules.iter().flat_map(|rule| rule.words.iter().chain([&rule.scope])) {
            policy::check_spelling(word).map_err(Obstacle::Refused)?;
        }
        let scopes = changes.iter().map(|change| change.field.clone()).collect();
        Plan::new(&loader, &record, rules)?.carry_out(host, scopes)
    }

    fn lifetime(&self, _: &Slot) -> Lifetime {
        Lifetime::Durable
    }

    fn holds(&self, _: &Slot, aim: &Value, current: &Value) -> bool {
        let (is_wish, aim, current) = (aim.is_array(), Stored::of(aim), Stored::of(current));
        let has = |words: &Vec<String>| current.everywhere && words::same(&current.words, words);
        // A wish that the operator's own words meet needs no rule, and leaves them theirs.
        let same_rule = aim.rule == current.rule || is_wish && current.rule.is_none();
        !current.unfinished && same_rule && aim.rule.as_ref().is_none_or(has)
    }

    fn judge(&self, slot: &Slot, _: &Value, got: &Value) -> Result<(), Obstacle> {
        let got = self.display(slot, got);
        Err(Obstacle::Refused(format!("the boot files were written, but they say {got}")))
    }

    fn awaits_reboot(&self, host: &Host, slot: &Slot, stored: &Value) -> bool {
        let stored = Stored::of(stored);
        let rule = Rule { scope: slot.field.clone(), words: stored.words };
        loader::running(host).map_or(stored.rule.is_some(), |line| !rule.holds_in(&[line]))
    }

    /// Dropping a rule brings words back, which a wish that had held may not want. Naming the
    /// slot itself makes the loop look at all of them again.
    fn casualties(&self, host: &Host, cause: Cause<'_>) -> Vec<Casualty> {
        let scope = &cause.slot.field;
        let is_ours = || boot_files(host).is_ok_and(|files| files.1.rule(scope).is_some());
        let casualty = || Casualty {
            slot: cause.slot.clone(),
            key: SET.to_owned(),
            shown: scope.clone(),
            follows_cause: false,
        };
        (cause.knob == self.name() && is_ours()).then(casualty).into_iter().collect()
    }

    fn display(&self, _: &Slot, value: &Value) -> Value {
        let stored = Stored::of(value);
        let words =
            if stored.words.is_empty() { "absent".to_owned() } else { stored.words.join(" ") };
        let partly =
            if stored.everywhere && !stored.unfinished { "" } else { " (not in every boot file)" };
        linux::printable(&(words + partly)).into()
    }
}

fn check_profile(profile: &Profile) -> Result<(), Complaint> {
    let removed = list(profile, REMOVE);
    for word in list(profile, SET) {
        let clashes = |other: &&&str| {
            let whole_key =
                words::canonical(other) == words::key(word) && !words::is_repeatable(word);
            whole_key || words::same(&[other], &[word])
        };
        if let Some(other) = removed.iter().find(clashes) {
            let message = format!(
                "{other:?} would take out {word:?}, which is in `set`. Setting replaces other \
                 values by itself; to drop an include's word, remove that whole word"
            );
            return Err((REMOVE.to_owned(), message));
        }
    }
    Ok(())
}

fn survey(host: &Host) {
    if let Ok(files) = boot_files(host) {
        dropin::is_current(host, &files.1.rules);
    }
    host.global_ipv6();
}

fn capture(host: &Host) -> Vec<(String, Value)> {
    let line = loader::running(host).unwrap_or_default();
    let mut words = words::split(&line);
    words.retain(|word| policy::check(word).is_ok());
    if words.is_empty() { Vec::new() } else { vec![(SET.to_owned(), words.into())] }
}
