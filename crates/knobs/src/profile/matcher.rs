//! `[match]`: the hosts that a profile is meant for.

use std::collections::BTreeMap;

use engine::Value;
use linux::Identity;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::Shape;

/// For each fact, patterns of which one must fit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Matcher(pub(super) BTreeMap<String, Vec<String>>);

/// Orders the profiles that fit: by how much of the instance type they spell out, then by how
/// many facts they name, then by how much of those they spell out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Narrowness(usize, usize, usize);

impl Matcher {
    pub const SHAPE: Shape = Shape::Table(&[
        ("instance_type", Shape::TEXTS),
        ("arch", Shape::TEXTS),
        ("vendor", Shape::TEXTS),
        ("kernel", Shape::TEXTS),
        ("hypervisor", Shape::TEXTS),
        ("driver", Shape::TEXTS),
    ]);

    pub(super) fn from_table(table: &Value) -> Self {
        let patterns = |value: &Value| {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            items.iter().filter_map(Value::as_str).map(str::to_owned).collect()
        };
        Self(
            table
                .as_object()
                .into_iter()
                .flatten()
                .map(|(fact, value)| (fact.clone(), patterns(value)))
                .collect(),
        )
    }

    /// Whether any host of an architecture could fit.
    pub fn allows_arch(&self, arch: &str) -> bool {
        self.0.get("arch").is_none_or(|globs| globs.iter().any(|glob| fits("arch", glob, arch)))
    }

    /// How narrowly it fits, or what about the host doesn't.
    pub fn fit(&self, host: &Identity) -> Result<Narrowness, String> {
        let mut narrowness = Narrowness(0, self.0.len(), 0);
        // In reverse, so that the instance type is named before the architecture.
        for (fact, patterns) in self.0.iter().rev() {
            let actual = match fact.as_str() {
                "instance_type" => host.instance_type.as_slice(),
                "arch" => std::slice::from_ref(&host.arch),
                "vendor" => host.vendor.as_slice(),
                "kernel" => host.kernel.as_slice(),
                "hypervisor" => host.hypervisor.as_slice(),
                "driver" => &host.drivers,
                _ => &[],
            };
            let fitting = patterns
                .iter()
                .filter(|pattern| actual.iter().any(|actual| fits(fact, pattern, actual)));
            let Some(spelled) = fitting.map(|pattern| pattern.replace(['*', '?'], "").len()).max()
            else {
                let actual =
                    if actual.is_empty() { "unknown".to_owned() } else { actual.join(", ") };
                return Err(format!(
                    "it is for {fact} {}, and this host's is {actual}",
                    patterns.join(" or ")
                ));
            };
            *if fact == "instance_type" { &mut narrowness.0 } else { &mut narrowness.2 } += spelled;
        }
        Ok(narrowness)
    }
}

fn fits(fact: &str, pattern: &str, actual: &str) -> bool {
    let pattern = match (fact, pattern.to_lowercase().as_str()) {
        ("arch", "arm64") => "aarch64",
        ("arch", "amd64" | "x86-64") => "x86_64",
        ("kernel", _) if pattern.starts_with(['<', '>']) => {
            return pattern.split(',').all(|bound| within(bound.trim(), actual));
        }
        _ => pattern,
    };
    WildMatch::new_case_insensitive(pattern).matches(actual)
}

/// Compares a kernel release with a bound such as `>=6.1`, to as many places as the bound has.
fn within(bound: &str, release: &str) -> bool {
    let numbers = |text: &str| -> Vec<u32> {
        text.trim().split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
    };
    let version = bound.trim_start_matches(['<', '>', '=']);
    let (limit, mut actual) = (numbers(version), numbers(release));
    actual.resize(limit.len(), 0);
    !limit.is_empty()
        && match &bound[..bound.len() - version.len()] {
            ">=" => actual >= limit,
            ">" => actual > limit,
            "<=" => actual <= limit,
            "<" => actual < limit,
            _ => false,
        }
}
