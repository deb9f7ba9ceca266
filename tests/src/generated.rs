//! Committed files that are made from the code.

/// Asserts that the file at this path of the repository is `text`. With `BLESS` set, makes it so.
#[track_caller]
pub fn assert_generated(path: &str, text: &str) {
    let file = crate::checkout(path);
    if std::env::var_os("BLESS").is_some() {
        std::fs::write(&file, text).unwrap();
    }
    let current = std::fs::read_to_string(&file).is_ok_and(|committed| committed == text);
    assert!(current, "{path} is out of date: run `BLESS=1 cargo test --workspace`");
}
