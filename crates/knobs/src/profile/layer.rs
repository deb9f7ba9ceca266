//! One file of a profile, parsed and checked.

use engine::Value;
use indexmap::IndexMap;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::Source;
use super::value::{conform, options, to_json, unknown_key};
use super::{Entry, Matcher, Profile, ProfileError, declared_name};
use crate::definition::nearest;
use crate::manual::HEADER;
use crate::{Key, Shape};

const VERSION: u64 = 1;

type Item<'a> = Spanned<DeValue<'a>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Layer {
    /// The file's own lines, without its includes.
    pub own: Profile,
    /// Each with its place.
    pub includes: Vec<(String, String)>,
    pub unset: Vec<(String, String)>,
}

impl Layer {
    pub fn parse(name: &str, file: &str, text: &str) -> Result<Self, ProfileError> {
        let source = Source::new(file, text);
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            source.error(
                offset,
                format!("{}{}", error.message(), syntax_hint(&source.line_at(offset))),
            )
        })?;
        let mut parser =
            Parser { source, layer: Self { own: Profile::named(name), ..Self::default() } };
        // First, since a newer format's keys would all look like slips.
        if let Some(version) = table.get_ref().get("version") {
            parser.version(version)?;
        }
        for (key, item) in table.get_ref() {
            parser.top(key.get_ref(), key.span().start, item)?;
        }
        Ok(parser.layer)
    }

    /// Lays this file over what came before it.
    pub fn merge_into(&self, profile: &mut Profile) -> Result<(), ProfileError> {
        for (unset, place) in &self.unset {
            let spelled =
                Key::find(unset).and_then(|(declared, name)| declared.spell(unset, &[name]).ok());
            let gone = spelled.as_deref().unwrap_or(unset);
            let covers = |key: &str| {
                key.strip_prefix(gone).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            };
            if !profile.settings.keys().any(|key| covers(key)) {
                let hint = nearest(gone, profile.settings.keys())
                    .map(|key| format!("; the nearest is `{key}`"));
                return Err(ProfileError::new(
                    place,
                    format!("no include sets `{unset}`{}", hint.unwrap_or_default()),
                ));
            }
            profile.retain(|key| !covers(key));
            profile.alternatives.retain(|key, _| !covers(key));
        }
        for (key, entry) in &self.own.settings {
            let mut entry = entry.clone();
            if let Some(opposite) =
                Key::find(key).and_then(|(declared, _)| declared.accumulates_against)
            {
                accumulate(
                    &mut profile.settings,
                    key,
                    opposite,
                    &mut entry,
                    self.own.get(opposite),
                );
            }
            profile.settings.insert(key.clone(), entry);
        }
        profile.alternatives.extend(self.own.alternatives.clone());
        Ok(())
    }
}

/// Puts earlier files' items before `entry`'s, and drops `entry`'s from their opposite list.
fn accumulate(
    settings: &mut IndexMap<String, Entry>,
    key: &str,
    opposite: &str,
    entry: &mut Entry,
    own_opposite: Option<&Value>,
) {
    let Value::Array(items) = &mut entry.value else { return };
    if let Some(Entry { value: Value::Array(others), .. }) = settings.get_mut(opposite) {
        // One file that lists an item in both keeps it in both, for the knob's check to refuse.
        let own = own_opposite.and_then(Value::as_array);
        others.retain(|other| !items.contains(other) || own.is_some_and(|own| own.contains(other)));
    }
    if let Some(Entry { value: Value::Array(earlier), origin }) = settings.get(key) {
        let kept: Vec<_> = earlier.iter().filter(|item| !items.contains(item)).cloned().collect();
        items.splice(..0, kept);
        entry.origin = format!("{origin}, {}", entry.origin);
    }
}

fn syntax_hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "; use straight quotes (\")"
    } else if line
        .chars()
        .any(|c| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')))
    {
        "; the line has an invisible or no-break space: type it again"
    } else if line.split_once('=').is_some_and(|(key, _)| key.contains('/') && !key.contains('"')) {
        "; put a key with slashes in quotes"
    } else if line.trim_start().starts_with([';', '/']) {
        "; a comment starts with #"
    } else {
        "; a profile is TOML, as in key = 1 or key = \"some text\""
    }
}

struct Parser<'a> {
    source: Source<'a>,
    layer: Layer,
}

impl Parser<'_> {
    fn version(&self, item: &Item<'_>) -> Result<(), ProfileError> {
        match self.value("version", &Shape::Int(1, i64::MAX), item)?.as_u64() {
            Some(VERSION) => Ok(()),
            _ => Err(self.source.error(
                item.span().start,
                format!("this hosttune reads only version {VERSION}; upgrade it"),
            )),
        }
    }

    fn top(&mut self, key: &str, offset: usize, item: &Item<'_>) -> Result<(), ProfileError> {
        let text = |value: Value| value.as_str().map(str::to_owned);
        match key {
            "version" => {}
            "description" => {
                let words = item
                    .get_ref()
                    .as_str()
                    .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
                let description = words.map_or_else(
                    || self.value(key, &Shape::Text, item).map(text),
                    |words| Ok(Some(words)),
                );
                self.layer.own.description = description?.as_deref().map(linux::printable);
            }
            "workload" => self.layer.own.workload = text(self.value(key, &Shape::Text, item)?),
            "include" => self.layer.includes = self.names(key, item)?,
            "unset" => self.layer.unset = self.names(key, item)?,
            "match" => {
                self.layer.own.matcher =
                    Matcher::from_table(&self.value(key, &Matcher::SHAPE, item)?)
            }
            "tune" => self.alternatives("", item)?,
            _ => self.descend(&mut vec![key.to_owned()], offset, item)?,
        }
        Ok(())
    }

    fn value(&self, key: &str, shape: &Shape, item: &Item<'_>) -> Result<Value, ProfileError> {
        to_json(item.get_ref()).and_then(|value| conform(shape, value)).map_err(|misfit| {
            self.source.error(misfit.offset(item), format!("{key}: {}", misfit.message))
        })
    }

    fn names(&self, key: &str, item: &Item<'_>) -> Result<Vec<(String, String)>, ProfileError> {
        self.value(key, &Shape::TEXTS, item)?;
        let items = item.get_ref().as_array().map_or(std::slice::from_ref(item), |items| items);
        let named = |item: &Item<'_>| {
            Some((item.get_ref().as_str()?.to_owned(), self.source.place(item.span().start)))
        };
        Ok(items.iter().filter_map(named).collect())
    }

    fn setting(&self, declared: &Key, key: &str, item: &Item<'_>) -> Result<Value, ProfileError> {
        let value = self.value(key, &declared.shape, item)?;
        (declared.check)(declared_name(key), &value)
            .map_err(|message| self.source.error(item.span().start, format!("{key}: {message}")))?;
        Ok(value)
    }

    /// Follows tables down to the keys that the knobs declare. `parts` is the path so far.
    fn descend(
        &mut self,
        parts: &mut Vec<String>,
        offset: usize,
        item: &Item<'_>,
    ) -> Result<(), ProfileError> {
        let (last, above) = parts.split_last().expect("called with a key");
        let in_a_name = (1..=above.len()).any(|end| next_parts(&above[..end]).contains(&"<name>"));
        if last.contains('.') && !in_a_name {
            let message = format!("{last:?} may not have a dot inside its quotes");
            return Err(self.source.error(offset, message));
        }
        let written = parts.join(".");
        let found = Key::find(&written);
        let table = item.get_ref().as_table();
        if let Some((declared, name)) = found
            && table.is_none_or(|table| name.is_empty() || is_one_value(declared, table))
        {
            let fixed = declared.path.split('.').take_while(|&part| part != "<name>").count();
            let name: Vec<&str> = parts.iter().skip(fixed).map(String::as_str).collect();
            let key = declared.spell(&written, &name);
            let key = key.map_err(|message| self.source.error(offset, message))?;
            let entry = Entry {
                value: self.setting(declared, &key, item)?,
                origin: self.source.place(offset),
            };
            return match self.layer.own.settings.insert(key.clone(), entry) {
                Some(first) => Err(self
                    .source
                    .error(offset, format!("{key} is set at {} too; keep one", first.origin))),
                None => Ok(()),
            };
        }

        let known = found.is_some() || !next_parts(parts).is_empty();
        match table {
            Some(table) if known => table.iter().try_for_each(|(key, item)| {
                parts.push(key.get_ref().to_string());
                self.descend(parts, key.span().start, item)?;
                parts.pop();
                Ok(())
            }),
            None if known => {
                let example =
                    Key::all().find(|key| begins_with(key, parts)).map_or("", |key| key.example);
                Err(self
                    .source
                    .error(offset, format!("{written}: expected a table, as in {example}")))
            }
            _ if HEADER.iter().any(|key| key.path == last)
                && !above.is_empty()
                && last != "match" =>
            {
                Err(self.source.error(
                    offset,
                    format!("`{last}` belongs at the top of the file, before any [table]"),
                ))
            }
            _ => {
                let header = if above.is_empty() { &HEADER[..] } else { &[] };
                Err(self.source.error(
                    offset,
                    unknown_key(
                        last,
                        next_parts(above).into_iter().chain(header.iter().map(|key| key.path)),
                    ),
                ))
            }
        }
    }

    fn alternatives(&mut self, written: &str, item: &Item<'_>) -> Result<(), ProfileError> {
        let offset = item.span().start;
        match (item.get_ref(), Key::find(written)) {
            (DeValue::Table(table), _) => table.iter().try_for_each(|(key, item)| {
                self.alternatives(format!("{written}.{}", key.get_ref()).trim_start_matches('.'), item)
            }),
            (DeValue::Array(items), Some((declared, name))) => {
                let key = declared.spell(written, &[name]).map_err(|message| self.source.error(offset, message))?;
                let values = items.iter().map(|item| self.setting(declared, &key, item)).collect::<Result<_, _>>()?;
                self.layer.own.alternatives.insert(key, values);
                Ok(())
            }
            (DeValue::Array(_), None) => Err(self.source.error(offset, unknown_key(written, Key::all().map(|key| key.path)))),
            _ => Err(self.source.error(offset, "[tune] gives each key a list of values to try, as in \"tcp.congestion_control\" = [\"reno\", \"bbr\"]")),
        }
    }
}

/// Whether a table under an open-ended name is its value, and not more of the name.
fn is_one_value(declared: &Key, table: &DeTable<'_>) -> bool {
    options(&declared.shape).into_iter().any(|shape| {
        let Shape::Table(fields) = shape else { return false };
        let resembles = |key: &str| {
            fields.iter().any(|(field, _)| strsim::damerau_levenshtein(key, field) <= 2)
        };
        table.is_empty() || table.keys().any(|key| resembles(key.get_ref()))
    })
}

fn begins_with(key: &Key, parts: &[String]) -> bool {
    let mut patterns = key.path.split('.');
    parts.iter().all(|part| {
        patterns
            .next()
            .is_some_and(|pattern| pattern == "<label>" || pattern == part.replace('-', "_"))
    })
}

/// The names that may follow `parts` in a key.
fn next_parts(parts: &[String]) -> Vec<&'static str> {
    Key::all()
        .filter(|key| begins_with(key, parts))
        .filter_map(|key| key.path.split('.').nth(parts.len()))
        .collect()
}
