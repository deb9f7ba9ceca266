//! tuned's profiles as ours: parsed, merged with their includes, expanded, then section by section.

mod expand;
mod functions;
mod ini;
mod load;
mod plugins;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use knobs::ProfileError;
use linux::Host;
use wildmatch::WildMatch;

use self::expand::Expander;
use self::ini::Section;
use self::plugins::{Setting, unquoted};
use crate::draft::Draft;
use crate::source::Source;

pub(crate) const FILE: &str = "tuned.conf";
/// The first that has a name wins. Before 2.23, profiles were not in a `profiles` folder.
const FOLDERS: [&str; 4] =
    ["/etc/tuned/profiles", "/etc/tuned", "/usr/lib/tuned/profiles", "/usr/lib/tuned"];
/// A section's keys that say where and whether it applies.
const CONTROLS: [&str; 9] = [
    "type",
    "enabled",
    "replace",
    "drop",
    "priority",
    "devices",
    "devices_udev_regex",
    "cpuinfo_regex",
    "uname_regex",
];

/// The files of the installed profiles with this name.
pub(crate) fn installed(name: &str) -> impl Iterator<Item = PathBuf> {
    let files = FOLDERS.map(|folder| Path::new(folder).join(name).join(FILE));
    files.into_iter().filter(move |file| !name.contains('/') && file.is_file())
}

pub(crate) fn is_tuned(source: &Source) -> bool {
    source.lines().any(|line| ini::header(&line.text).is_some())
}

fn is_true(text: &str) -> bool {
    ["1", "true", "True"].contains(&text)
}

pub(crate) fn convert(
    host: &Host,
    sources: &[Source],
    draft: &mut Draft,
) -> Result<(), ProfileError> {
    let mut sections = load::merged(host, sources, draft)?;
    if let Some(summary) = sections.shift_remove("main").and_then(|it| it.get("summary").cloned()) {
        draft.describe(unquoted(&summary.value));
    }
    let mut expander = Expander::new(host);
    expander.define(&sections.shift_remove("variables").unwrap_or_default(), draft);

    let text = |section: &Section, key: &str| section.get(key).map(|entry| entry.value.clone());
    sections
        .sort_by_cached_key(|_, it| text(it, "priority").and_then(|n| n.parse().ok()).unwrap_or(0));
    let mut claimed = HashMap::new();
    for (name, section) in &sections {
        let entries = section.iter().filter(|(key, _)| !CONTROLS.contains(&key.as_str()));
        let plugin = text(section, "type").unwrap_or_else(|| name.clone());
        let devices = scope(&expander, section, draft);
        let devices = match devices.and_then(|globs| claim(&mut claimed, &plugin, globs)) {
            Ok(devices) => devices,
            Err(reason) => {
                entries.for_each(|(_, entry)| draft.leave_out(&entry.line, &reason));
                continue;
            }
        };
        let mut settings = Vec::new();
        for (key, entry) in entries {
            let mut expand = |text| expander.expand(text, &entry.line, draft);
            match expand(key).and_then(|key| Ok((key, unquoted(&expand(&entry.value)?).to_owned())))
            {
                Ok((key, value)) => settings.push(Setting { key, value, line: entry.line.clone() }),
                Err(reason) => draft.leave_out(&entry.line, reason),
            }
        }
        plugins::convert(&mut plugins::Job { host, draft, name, devices }, &plugin, &settings);
    }
    Ok(())
}

/// In tuned a device belongs to the first section that matches it. Our globs have no "all but",
/// so a section that overlaps an earlier one is refused whole.
fn claim(
    claimed: &mut HashMap<String, Vec<String>>,
    plugin: &str,
    globs: Vec<String>,
) -> Result<Vec<String>, String> {
    if !["cpu", "disk", "scsi_host"].contains(&plugin) {
        return Ok(globs);
    }
    let own = if globs.is_empty() { vec!["*".to_owned()] } else { globs.clone() };
    let earlier = claimed.entry(plugin.to_owned()).or_default();
    let covers = |one: &str, other: &str| WildMatch::new(one).matches(other);
    match earlier.iter().find(|old| own.iter().any(|new| covers(old, new) || covers(new, old))) {
        Some(old) => {
            Err(format!("an earlier section has the devices {old}; name the others in `devices`"))
        }
        None => {
            earlier.extend(own);
            Ok(globs)
        }
    }
}

/// The globs of the devices that a section is for, or why it can't be carried over.
fn scope(
    expander: &Expander<'_>,
    section: &Section,
    draft: &mut Draft,
) -> Result<Vec<String>, String> {
    let mut control = |key: &str| {
        let entry = section.get(key);
        entry.map(|entry| expander.expand(&entry.value, &entry.line, draft)).transpose()
    };
    if control("enabled")?.is_some_and(|enabled| !is_true(&enabled)) {
        return Err("its section is disabled".to_owned());
    }
    let devices = control("devices")?.unwrap_or_default();
    let conditions = [
        ("uname_regex", control("uname_regex")?, functions::uname as fn(&Host) -> String),
        ("cpuinfo_regex", control("cpuinfo_regex")?, functions::cpuinfo),
    ];
    let mut met = Vec::new();
    for (key, regex, facts) in conditions {
        let Some(regex) = regex else { continue };
        if !functions::search(&regex, &facts(expander.host))? {
            return Err(format!("its section's {key} doesn't match this host"));
        }
        met.push(&section[key].line);
    }
    if section.contains_key("devices_udev_regex") || devices.contains('!') {
        return Err("its section picks devices by udev properties or by exclusion".to_owned());
    }
    for line in met {
        draft.note(line, "it matches this host, so its section now applies on every host");
    }
    let globs = devices.split([',', ' ', '\n']).filter(|glob| !glob.is_empty());
    let globs: Vec<String> = globs.map(str::to_owned).collect();
    Ok(if globs.iter().any(|glob| glob == "*") { Vec::new() } else { globs })
}
