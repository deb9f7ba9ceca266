//! What a knob declares besides its kernel calls: its profile keys, and their manual text.

use engine::{Knob, Value};
use linux::Host;

use crate::{KNOBS, Profile};

/// A key, and what is wrong with it.
pub(crate) type Complaint = (String, String);

pub struct Definition {
    pub knob: &'static dyn Knob<Host, Profile>,
    pub keys: &'static [Key],
    /// Checks that involve several keys of the flattened profile, and no host.
    pub(crate) check: fn(&Profile) -> Result<(), Complaint>,
    /// The host's present values, as profile keys.
    pub capture: fn(&Host) -> Vec<(String, Value)>,
    /// Reads whatever else `resolve` and `read` may need, so that a snapshot has it too.
    pub survey: fn(&Host),
    pub stage: Stage,
}

/// When a knob's settings act, which decides the operations that it is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Running,
    /// Through files that the next boot reads. Images get these, and trials don't.
    Boot,
    /// On processes, so again whenever one starts.
    Processes,
}

impl Stage {
    pub fn of(key: &str) -> Option<Self> {
        let declares =
            |definition: &&&Definition| definition.keys.iter().any(|own| own.fit(key).is_some());
        KNOBS.iter().find(declares).map(|definition| definition.stage)
    }
}

impl Definition {
    /// The rest of a definition, for struct update syntax.
    pub(crate) const fn of(knob: &'static dyn Knob<Host, Profile>) -> Self {
        Self {
            knob,
            keys: &[],
            check: |_| Ok(()),
            capture: |_| Vec::new(),
            survey: |_| {},
            stage: Stage::Running,
        }
    }
}

/// The values that a key takes.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Bool,
    /// From the first to the second, both included.
    Int(i64, i64),
    /// Any text without control characters.
    Text,
    /// One of these strings.
    Word(&'static [&'static str]),
    /// Text that a function accepts; the label, such as `a CPU list`, is for messages.
    Parsed(&'static str, fn(&str) -> Result<(), String>),
    List(&'static Shape),
    /// A table that is one value, replaced whole by a later profile. Each field is optional.
    Table(&'static [(&'static str, Shape)]),
    Either(&'static [Shape]),
}

impl Shape {
    pub(crate) const NUMBER: Self = Self::Int(i64::MIN, i64::MAX);
    /// One text, or a list of them.
    pub(crate) const TEXTS: Self = Self::Either(&[Self::Text, Self::List(&Self::Text)]);
    pub(crate) const CPU_LIST: Self =
        Self::Parsed("a CPU list", |text| text.parse::<linux::CpuSet>().map(drop));

    /// In words: `a whole number from 1 to 99, or "max"`.
    pub fn describe(&self) -> String {
        let join = |parts: Vec<String>| match parts.split_last() {
            Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
            _ => parts.concat(),
        };
        match *self {
            Self::Bool => "true or false".to_owned(),
            Self::Int(i64::MIN, i64::MAX) => "a whole number".to_owned(),
            Self::Int(least, most) if most >= i64::from(i32::MAX) => {
                format!("a whole number from {least} up")
            }
            Self::Int(least, most) => format!("a whole number from {least} to {most}"),
            Self::Text => "text".to_owned(),
            Self::Word(words) => join(words.iter().map(|word| format!("{word:?}")).collect()),
            Self::Parsed(label, _) => label.to_owned(),
            Self::List(item) => format!("a list (each {})", item.describe()),
            Self::Table(fields) => {
                format!(
                    "a table of {}",
                    fields.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
                )
            }
            Self::Either(shapes) => join(shapes.iter().map(Self::describe).collect()),
        }
    }
}

/// One key of a profile, or a family of them.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// Dotted. `<label>` stands for a user's label, and a last `<name>` for an open-ended name.
    pub path: &'static str,
    pub shape: Shape,
    pub about: &'static str,
    /// What it can cost.
    pub risk: &'static str,
    /// The same with stock tools.
    pub stock: &'static str,
    /// A valid line of TOML that sets it, with the full dotted key.
    pub example: &'static str,
    /// Gives `<name>` its one spelling, from the TOML key's parts, or refuses it.
    pub(crate) name: fn(&[&str]) -> Result<String, String>,
    /// Checks a value of the right shape. The first argument is `<name>`, if there is one.
    pub(crate) check: fn(&str, &Value) -> Result<(), String>,
    /// For a list that accumulates over includes: the key from whose list its items are dropped.
    pub(crate) accumulates_against: Option<&'static str>,
}

impl Key {
    /// The rest of a key, for struct update syntax.
    pub(crate) const PLAIN: Self = Self {
        path: "",
        shape: Shape::Text,
        about: "",
        risk: "",
        stock: "",
        example: "",
        name: |parts| Ok(parts.join(".")),
        check: |_, _| Ok(()),
        accumulates_against: None,
    };

    pub fn all() -> impl Iterator<Item = &'static Self> + Clone {
        KNOBS.iter().flat_map(|definition| definition.keys)
    }

    /// The declaration of a key such as `nic.main.mtu`, and the part that `<name>` stands for.
    pub fn find(key: &str) -> Option<(&'static Self, &str)> {
        let fits = Self::all().filter_map(|declared| Some((declared, declared.fit(key)?)));
        // A key of its own beats an open-ended family.
        fits.min_by_key(|(_, name)| name.len())
    }

    fn fit<'k>(&self, key: &'k str) -> Option<&'k str> {
        let mut rest = Some(key);
        for pattern in self.path.split('.') {
            if pattern == "<name>" {
                return rest.filter(|name| !name.is_empty());
            }
            let (part, tail) =
                rest?.split_once('.').map_or((rest?, None), |(part, tail)| (part, Some(tail)));
            if pattern != "<label>" && pattern != part.replace('-', "_") {
                return None;
            }
            rest = tail;
        }
        rest.is_none().then_some("")
    }

    /// The one spelling of `key`, which fits this declaration.
    pub(crate) fn spell(&self, key: &str, name: &[&str]) -> Result<String, String> {
        let parts = self.path.split('.').zip(key.split('.')).map(|(pattern, part)| match pattern {
            "<name>" => (self.name)(name),
            "<label>" if !part.is_empty() && part.chars().all(is_bare) => Ok(part.to_owned()),
            "<label>" => Err(format!("the label {part:?} may have only letters, digits, - and _")),
            fixed => Ok(fixed.to_owned()),
        });
        Ok(parts.collect::<Result<Vec<_>, _>>()?.join("."))
    }
}

/// Whether TOML allows a character in an unquoted key.
pub(crate) fn is_bare(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

/// A name, such as an interface's, made fit to be a table's label.
pub fn label(name: &str) -> String {
    name.replace(|c| !is_bare(c), "_")
}

/// The candidate that `word` is likeliest to be a slip for.
pub(crate) fn nearest<T: AsRef<str>>(
    word: &str,
    candidates: impl IntoIterator<Item = T>,
) -> Option<T> {
    let word = word.to_lowercase();
    let scored = candidates
        .into_iter()
        .map(|other| (strsim::damerau_levenshtein(&word, other.as_ref()), other));
    scored.min_by_key(|(distance, _)| *distance).map(|(_, other)| other)
}
