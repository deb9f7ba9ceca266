//! The many ways in which sysfs spells one value.

use engine::Value;
use linux::CpuSet;

use crate::values::{kernel_number, kernel_text};

pub(super) fn text(value: &Value) -> String {
    kernel_text(value, " ").trim().to_owned()
}

/// A number if it prints the same, so that the mask `00000010` stays text.
pub(super) fn canonical(value: &Value) -> Value {
    let text = text(value);
    let number = text.parse::<serde_json::Number>().ok();
    number.filter(|number| number.to_string() == text).map_or(text.into(), Value::Number)
}

/// An attribute's value: the marked choice, or all of it. None unless it is one line of text.
pub(super) fn parse(contents: &str) -> Option<Value> {
    let line = contents.trim_end_matches('\0').trim();
    if line.chars().any(|c| c.is_control() && c != '\t' || c == '\u{fffd}') {
        return None;
    }
    let marked = |word: &'_ str| {
        let inner = word.strip_prefix(['[', '('])?.strip_suffix([']', ')'])?;
        // How a module prints a text parameter that was never set.
        Some(if word == "(null)" { "" } else { inner }.to_owned())
    };
    let choice = line.split_whitespace().find_map(marked);
    Some(canonical(&choice.as_deref().unwrap_or(line).into()))
}

fn number(value: &Value) -> Option<i128> {
    kernel_number(&text(value))
}

pub(super) fn is_on(value: &Value) -> bool {
    value == 1 || value == "Y"
}

pub(super) fn same(path: &str, one: &Value, other: &Value) -> bool {
    if ["_cpus", "_rxqs", "cpumask"].iter().any(|end| path.ends_with(end))
        && let (Ok(one), Ok(other)) =
            (CpuSet::from_mask(&text(one)), CpuSet::from_mask(&text(other)))
    {
        return one == other;
    }
    text(one).split_whitespace().eq(text(other).split_whitespace())
        || number(one).is_some_and(|one| Some(one) == number(other))
}

/// The kernel rounds to pages, ticks and powers of two: by less than a factor of two.
pub(super) fn is_rounded(aim: &Value, got: &Value) -> bool {
    number(aim).zip(number(got)).is_some_and(|(aim, got)| {
        let (less, more) = (aim.min(got), aim.max(got));
        less > 0 && more - less < less
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn contents_become_one_value() {
        for (contents, value) in [
            ("always [madvise] never\n", json!("madvise")),
            ("none (voluntary) full \n", json!("voluntary")),
            ("write back\n", json!("write back")),
            ("18446744073709551615\n", json!(u64::MAX)),
            ("00000010\n", json!("00000010")),
            ("(null)\n", json!("")),
        ] {
            assert_eq!(parse(contents), Some(value), "{contents}");
        }
        assert_eq!(parse("MAJOR=1\nMINOR=3\n"), None);
    }

    #[test]
    fn spellings_of_one_value_are_the_same() {
        assert!(same("/sys/a/flag", &json!(1), &json!("Y")));
        assert!(same("/sys/a/bits", &json!(16), &json!("0x10")));
        assert!(same("/sys/a/cpumask", &json!("f"), &json!("00,0000000f")));
        assert!(!same("/sys/a/cpumask", &json!("f"), &json!("01,0000000f")));
    }

    #[test]
    fn rounding_is_told_from_a_write_that_was_ignored() {
        assert!(is_rounded(&json!(1000), &json!(1024)));
        assert!(!is_rounded(&json!(1), &json!(0)));
        assert!(!is_rounded(&json!(4096), &json!(128)));
    }
}
