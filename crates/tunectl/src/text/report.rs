//! Settings as text: grouped by table, with the queues, threads and NICs that go alike on one line.

use anstyle::Style;
use hosttune::{Report, Setting, SettingState};
use serde_json::Value;

use super::table::Table;
use super::{CYAN, DIM, GREEN, PLAIN, RED, YELLOW, plural};

// A large host has tens of thousands of rows, and hashing them shows.
type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// What a line says, apart from its targets.
#[derive(PartialEq, Eq, Hash)]
struct Finding<'a> {
    key: &'a str,
    label: (&'static str, Style),
    values: String,
    note: String,
}

pub fn table<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> String {
    let mut alike: IndexMap<_, Vec<&Setting>> = IndexMap::default();
    for setting in settings {
        alike
            .entry((&setting.key, owner(&setting.target).0, label(setting), note(setting)))
            .or_default()
            .push(setting);
    }
    let mut sections: IndexMap<&str, IndexMap<(Finding<'_>, String), Vec<&str>>> =
        IndexMap::default();
    for ((key, owner, label, note), parts) in alike {
        let (section, key) = split_key(key);
        let finding = Finding { key, label, values: values(&parts), note };
        sections
            .entry(section)
            .or_default()
            .entry((finding, part_names(&parts)))
            .or_default()
            .push(owner);
    }

    let mut table = Table::default();
    for (section, lines) in sections {
        table.heading(&format!("[{section}]"));
        for ((Finding { key, label: (label, style), values, note }, parts), owners) in lines {
            let target = format!("{}{parts}", abridge(&owners, ", "));
            table.row([
                (style, label),
                (PLAIN, key),
                (CYAN, &target),
                (PLAIN, &values),
                (DIM, &note),
            ]);
        }
    }
    table.render()
}

/// `14 ok, 2 differ`.
pub fn tally(report: &Report) -> String {
    let counted = SettingState::ALL
        .into_iter()
        .map(|state| (report.count(state), state))
        .filter(|(count, _)| *count > 0);
    let words: Vec<_> = counted
        .map(|(count, state)| match state {
            SettingState::Differs if count > 1 => format!("{count} differ"),
            _ => format!("{count} {}", state.name().replace('_', " ")),
        })
        .collect();
    if words.is_empty() { "no settings".to_owned() } else { words.join(", ") }
}

/// What the operator has yet to do, a line each.
pub fn advice(report: &Report) -> String {
    let withheld = report.settings.iter().filter(|setting| setting.state == SettingState::Withheld);
    let name = |setting: &Setting| match setting.key.starts_with("cmdline.")
        && !setting.target.is_empty()
    {
        true => setting.target.clone(),
        false => setting.key.clone(),
    };
    let withheld: IndexSet<_> = withheld.map(name).collect();
    let mut text = String::new();
    if !withheld.is_empty() {
        let names = linux::printable(&Vec::from_iter(withheld).join(", "));
        text += &format!(
            "{YELLOW}Withheld{YELLOW:#} for lowering security: {names}. Apply with --allow-insecure to allow it.\n"
        );
    }
    if report.reboot_required {
        let count = plural(report.count(SettingState::PendingReboot), "setting");
        text += &format!(
            "{YELLOW}Reboot{YELLOW:#} when it suits you: {count} can only take effect then.\n"
        );
    }
    text
}

fn split_key(key: &str) -> (&str, &str) {
    let labelled =
        knobs::Key::find(key).is_some_and(|(declared, _)| declared.path.contains("<label>"));
    key.match_indices('.')
        .nth(usize::from(labelled))
        .map_or((key, ""), |(at, _)| (&key[..at], &key[at + 1..]))
}

/// `eth0 tx-3` is a part of `eth0`, and `nginx[812]` of `nginx`.
fn owner(target: &str) -> (&str, &str) {
    target.split_at(target.find([' ', '[']).unwrap_or(target.len()))
}

fn part_names(parts: &[&Setting]) -> String {
    let names: IndexSet<_> = parts.iter().map(|setting| owner(&setting.target).1).collect();
    match (names[0], names[names.len() - 1]) {
        (only, _) if names.len() == 1 => only.to_owned(),
        (first, _) if first.starts_with('[') => format!(" ({} threads)", names.len()),
        (first, last) => format!("{first}..{}", last.trim_start()),
    }
}

fn label(setting: &Setting) -> (&'static str, Style) {
    match setting.state {
        SettingState::Ok if setting.changed() && setting.restoring => ("put back", GREEN),
        SettingState::Ok if setting.changed() => ("set", GREEN),
        SettingState::Ok => ("ok", GREEN),
        SettingState::PendingReboot => ("pending reboot", YELLOW),
        SettingState::Differs => ("differs", YELLOW),
        state @ (SettingState::Contested | SettingState::Failed) => (state.name(), RED),
        state => (state.name(), DIM),
    }
}

fn note(setting: &Setting) -> String {
    let notes = [
        (setting.restoring && !setting.changed()).then(|| "to be put back".to_owned()),
        (setting.resets_link && setting.reason.is_none())
            .then(|| format!("{} link", if setting.changed() { "reset" } else { "resets" })),
        setting.reason.clone(),
        setting
            .rival
            .as_ref()
            .filter(|_| setting.state != SettingState::Ok)
            .map(|rival| format!("rival: {rival}")),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn values(parts: &[&Setting]) -> String {
    let column = |pick: fn(&Setting) -> &Value| {
        let is_shared = parts.iter().all(|setting| pick(setting) == pick(parts[0]));
        let shown = if is_shared { &parts[..1] } else { parts };
        let values: Vec<_> = shown.iter().map(|setting| value(pick(setting))).collect();
        abridge(&values, if values.iter().any(|value| value.contains(' ')) { "; " } else { " " })
    };
    let (current, wanted) = (column(|setting| &setting.current), column(|setting| &setting.wanted));
    match parts[0] {
        first if first.changed() => format!(
            "{} → {current}",
            column(|setting| setting.previous.as_ref().unwrap_or(&Value::Null))
        ),
        first if first.state.is_difference(false) => format!("{current} → {wanted}"),
        first if first.state == SettingState::Ok => current,
        _ => wanted,
    }
}

pub fn value(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::Object(table) if table.contains_key("at_least") => {
            format!("at least {}", self::value(&table["at_least"]))
        }
        other => knobs::toml_value(other),
    }
}

fn abridge<T: AsRef<str>>(items: &[T], between: &str) -> String {
    let items: Vec<_> = items.iter().map(AsRef::as_ref).collect();
    match &items[..] {
        [head @ .., last] if items.len() > 8 => {
            format!("{}{between}…{between}{last}", head[..4].join(between))
        }
        all => all.join(between),
    }
}
