//! The manual of profile keys, for `explain` and for the reference page.

use serde::Serialize;

use crate::definition::nearest;
use crate::{Key, Matcher, Shape};

/// The keys that belong to the file, not to a knob.
pub(crate) static HEADER: [Key; 7] = [
    Key {
        path: "version",
        shape: Shape::Int(1, 1),
        about: "The version of the profile format. Optional.",
        example: "version = 1",
        ..Key::PLAIN
    },
    Key {
        path: "description",
        about: "One line for `tunectl list`. Not inherited.",
        example: "description = \"Small JSON replies\"",
        ..Key::PLAIN
    },
    Key {
        path: "workload",
        about: "Offers the profile to `auto:WORKLOAD`, which takes the one whose `[match]` fits most narrowly: \
                first by instance type, then by the number of facts. Not inherited.",
        example: "workload = \"json\"",
        ..Key::PLAIN
    },
    Key {
        path: "include",
        shape: Shape::TEXTS,
        about: "Profiles to start from, by name or path, looked for beside this file first. They merge in order, \
                each once, and this file last. The later value wins, except that kernel arguments accumulate.",
        example: "include = [\"general-base\"]",
        ..Key::PLAIN
    },
    Key {
        path: "unset",
        shape: Shape::TEXTS,
        about: "Keys, or whole tables, to drop from what the includes set.",
        example: "unset = [\"nic.main.qdisc\"]",
        ..Key::PLAIN
    },
    Key {
        path: "match",
        shape: Matcher::SHAPE,
        about: "The hosts that the profile is for. Every fact must fit; each takes a glob or a list of globs. \
                `instance_type` and `vendor` come from DMI, `arch` also takes `arm64` and `amd64`, `kernel` also \
                takes bounds such as `>=6.1, <7`, `hypervisor` is `nitro` or `xen`, and `driver` fits if any NIC \
                has it. Not inherited.",
        example: "match = { instance_type = \"c6gn.*\", arch = \"aarch64\" }",
        ..Key::PLAIN
    },
    Key {
        path: "tune",
        shape: Shape::Table(&[]),
        about: "For `tunectl tune`: a list of other values to try for each key. Nothing else reads it.",
        example: "tune.\"tcp.congestion_control\" = [\"reno\", \"cubic\", \"bbr\"]",
        ..Key::PLAIN
    },
];

/// One key's page.
#[derive(Clone, Debug, Serialize)]
pub struct Topic {
    pub key: &'static str,
    pub meaning: &'static str,
    pub takes: String,
    pub risk: &'static str,
    pub stock: &'static str,
    pub example: &'static str,
}

impl Topic {
    fn of(key: &Key) -> Self {
        let takes =
            if key.path == "tune" { "a table of lists".to_owned() } else { key.shape.describe() };
        Self {
            key: key.path,
            meaning: key.about,
            takes,
            risk: key.risk,
            stock: key.stock,
            example: key.example,
        }
    }

    pub fn all() -> Vec<Self> {
        HEADER.iter().chain(Key::all()).map(Self::of).collect()
    }

    /// The topics for a key, with or without its label, for a table, or for part of a key.
    pub fn find(wanted: &str) -> Result<Vec<Self>, String> {
        let bare = |path: &str| path.replace(".<label>", "").replace(".<name>", "");
        let whole = |key: &str| Key::find(key).map(|(key, _)| vec![Self::of(key)]);
        let spelled = wanted.trim_matches(['[', ']']).replace('-', "_");
        let parts: Vec<_> = spelled.split('.').collect();
        let unlabelled = [&parts[..1], parts.get(2..).unwrap_or(&[])].concat().join(".");
        let having = |part: &str| {
            let mut topics = Self::all();
            topics.retain(|topic| format!(".{}.", bare(topic.key)).contains(&format!(".{part}.")));
            Some(topics).filter(|topics| !topics.is_empty())
        };
        let parameter =
            ["net.", "vm.", "kernel.", "fs."].iter().any(|group| wanted.starts_with(group));
        whole(wanted)
            .or_else(|| having(&spelled))
            .or_else(|| having(&unlabelled).filter(|_| parts.len() > 2 || parts[0] == "match"))
            .or_else(|| whole(wanted.rsplit_once('.')?.0))
            .or_else(|| whole(&format!("sysctl.{wanted}")).filter(|_| parameter))
            .or_else(|| {
                let mut topics = Self::all();
                let quoted = format!("`{spelled}`");
                topics.retain(|it| it.meaning.contains(&quoted) || it.example.contains(&spelled));
                Some(topics).filter(|topics| !topics.is_empty())
            })
            .ok_or_else(|| {
                let near = nearest(wanted, Self::all().iter().map(|topic| bare(topic.key))).unwrap_or_default();
                format!("there is no key `{wanted}`; the nearest is `{near}`, and `tunectl explain` lists them all")
            })
    }
}
