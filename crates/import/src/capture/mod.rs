//! A host's present settings as a profile.

mod portable;

use indexmap::IndexMap;
use knobs::kernel_words::{self, canonical, is_repeatable};
use knobs::{KNOBS, toml_value};
use linux::Host;
use serde_json::Value;

use crate::draft::{Conversion, Draft};
use crate::source::Line;

const CMDLINE: &str = "cmdline.set";

type Values = IndexMap<String, Value>;

fn values(host: &Host) -> Values {
    KNOBS.iter().flat_map(|definition| (definition.capture)(host)).collect()
}

/// The settings of `host` that mean the same on another, or only those that differ from `since`,
/// which is the same host at an earlier time.
pub fn capture(host: &Host, since: Option<&Host>) -> Conversion {
    let (now, before) = (values(host), since.map(values).unwrap_or_default());
    let mut draft = Draft::new(match since {
        Some(_) => "What has changed on a host since its snapshot".to_owned(),
        None => "The settings of a running host".to_owned(),
    });
    let is_new = |key: &str| before.get(key) != now.get(key);
    for (key, value) in &now {
        let line = line(key, value);
        // A table that has changed needs what selects its targets, and a priority its policy.
        let (table, field) = key.rsplit_once('.').unwrap_or_default();
        let is_needed = matches!(field, "match" | "optional")
            || field == "policy" && is_new(&format!("{table}.priority"));
        if key == CMDLINE || !is_new(key) && !is_needed || portable::is_volatile(key) {
            continue;
        }
        match key.strip_prefix("sysctl.") {
            None => drop(draft.set(&line, key, value.clone())),
            Some(name) if portable::is_implied(name, &now) => {}
            Some(name) if before.contains_key(key) => {
                draft.set_parameter(&line, name, value.clone())
            }
            Some(name) => {
                if let Some(value) = portable::parameter(host, name, &now) {
                    draft.set_parameter(&line, name, value);
                }
            }
        }
    }
    kernel_arguments(since.map(|_| &before), &now, &mut draft);
    if let Some(earlier) = since {
        stopped_units(earlier, host, &mut draft);
        for (key, value) in before.iter().filter(|(key, _)| !now.contains_key(*key)) {
            if !key.starts_with("sysctl.") && !key.ends_with(".match") && key != CMDLINE {
                draft.leave_out(&line(key, value), "it no longer holds, and no key says so");
            }
        }
    }
    draft.finish()
}

fn line(key: &str, value: &Value) -> Line {
    Line { place: key.to_owned(), text: toml_value(value) }
}

fn kernel_arguments(before: Option<&Values>, now: &Values, draft: &mut Draft) {
    let words = |values: &Values| -> Vec<String> {
        let words = values.get(CMDLINE).and_then(Value::as_array).into_iter().flatten();
        words.filter_map(Value::as_str).map(str::to_owned).collect()
    };
    let (old, new) = (before.map(words).unwrap_or_default(), words(now));
    let has = |words: &[String], word: &str, by: fn(&str) -> String| {
        words.iter().any(|other| by(other) == by(word))
    };
    let added = new.iter().filter(|word| !has(&old, word, canonical));
    let added = added
        .filter(|word| before.is_some() || portable::is_tuning_argument(&kernel_words::key(word)));
    // A new value takes the place of the old one, unless its key may be repeated.
    let removed = old.iter().filter(|word| {
        !has(&new, word, if is_repeatable(word) { canonical } else { kernel_words::key })
    });
    let changes =
        added.map(|word| (CMDLINE, word)).chain(removed.map(|word| ("cmdline.remove", word)));
    for (key, word) in changes {
        draft.push(&line(key, &word.as_str().into()), key, word);
    }
}

/// Services that a boot starts, and that somebody has stopped since.
fn stopped_units(earlier: &Host, host: &Host, draft: &mut Draft) {
    for name in earlier.active_units().difference(&host.active_units()) {
        if earlier.unit(name).is_enabled() && host.unit(name).is_installed() {
            let key = format!("services.{}", name.trim_end_matches(".service"));
            draft.set(&line(&key, &"stopped".into()), &key, "stopped");
        }
    }
}
