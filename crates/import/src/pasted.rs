//! Lines of a sysctl file as people really write them: with shell commands among the settings,
//! and pasted from web pages.

use knobs::sysctl_conf::{Assignment, assignment};

/// What a line sets: nothing for a comment, and an error if it is none of the known forms.
pub(crate) fn parse(line: &str) -> Result<Vec<Assignment>, &'static str> {
    let line: String = line.chars().filter_map(plain).collect();
    let line = line.trim();
    if line.is_empty() || line.starts_with(['#', ';']) {
        return Ok(Vec::new());
    }
    let command = ["$ ", "sudo "].iter().fold(line, |line, prefix| line.trim_start_matches(prefix));
    let words = shell_words(command);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let is_command = matches!(words[..], [first, ..] if first == "echo" || is_sysctl(first));
    if is_command && command.contains(['$', '`']) {
        return Err("its value comes from the shell");
    }
    match words[..] {
        [program, ref arguments @ ..] if is_sysctl(program) => {
            let settings = arguments.iter().filter(|word| !["-w", "--write"].contains(word));
            let settings: Vec<_> = settings.filter(|word| word.contains('=')).collect();
            if settings.is_empty() {
                return Err("this command sets nothing by itself");
            }
            settings.into_iter().map(|word| assignment(word)).collect()
        }
        ["echo", ref rest @ ..] => echoed(rest).map(|one| vec![one]),
        _ => assignment(line).map(|one| vec![one]),
    }
}

/// Undoes what word processors and web pages do to text.
fn plain(c: char) -> Option<char> {
    match c {
        '\u{feff}' | '\u{200b}'..='\u{200d}' | '\u{2060}' | '\u{ad}' => None,
        '“' | '”' | '„' => Some('"'),
        '‘' | '’' => Some('\''),
        '\u{2010}'..='\u{2014}' | '\u{2212}' => Some('-'),
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c),
    }
}

fn is_sysctl(program: &str) -> bool {
    program.rsplit('/').next() == Some("sysctl")
}

/// Words up to a comment, without their quotes. `>` and `|` are words of their own.
fn shell_words(command: &str) -> Vec<String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for c in command.chars() {
        let word = words.last_mut().expect("never empty");
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, '#') if word.is_empty() => break,
            (None, ' ' | ';') => words.push(String::new()),
            (None, '>' | '|') => words.extend([c.to_string(), String::new()]),
            _ => word.push(c),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// `echo VALUE > /proc/sys/...` or `echo NAME=VALUE >> /etc/sysctl.conf`, also through `tee`.
fn echoed(words: &[&str]) -> Result<Assignment, &'static str> {
    let end = words.iter().position(|word| [">", "|"].contains(word)).unwrap_or(words.len());
    let text = words[..end].strip_prefix(&["-n"]).unwrap_or(&words[..end]).join(" ");
    let mut files =
        words[end..].iter().filter(|word| word.starts_with('/') && **word != "/dev/null");
    match (files.next(), files.next()) {
        (Some(file), None) if file.starts_with("/proc/sys/") => {
            assignment(&format!("{file}={text}"))
        }
        (Some(file), None) if file.contains("/sysctl.") => assignment(&text),
        _ => Err("this command doesn't set one kernel parameter"),
    }
}
