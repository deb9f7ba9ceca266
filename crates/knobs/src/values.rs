//! Readings of a profile's values that several knobs share.

use engine::Value;

/// The texts of a list, or a lone text.
pub(crate) fn texts(value: &Value) -> impl Iterator<Item = &str> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str)
}

/// As the kernel takes it: a flag is 0 or 1, and a list's items have `separator` between them.
pub(crate) fn kernel_text(value: &Value, separator: &str) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(flag) => u8::from(*flag).to_string(),
        Value::Array(items) => items
            .iter()
            .map(|item| kernel_text(item, separator))
            .collect::<Vec<_>>()
            .join(separator),
        other => other.to_string(),
    }
}

/// A number or a flag, in any spelling that the kernel takes or shows.
pub(crate) fn kernel_number(text: &str) -> Option<i128> {
    match text.to_lowercase().as_str() {
        "y" | "yes" | "on" => Some(1),
        "n" | "no" | "off" => Some(0),
        text => text
            .strip_prefix("0x")
            .map_or(text.parse().ok(), |hex| i128::from_str_radix(hex, 16).ok()),
    }
}
