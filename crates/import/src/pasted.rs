//! Lines of a sysctl file as people really write them: with shell commands among the settings,
//! and pasted from web pages.

use knobs::sysctl_conf::{Assignment, assignment};

/// The word that stands for `;`, `&&` and `||`.
const NEXT: &str = "\n";

/// What a line sets, with an error for each part that is none of the known forms.
pub(crate) fn parse(line: &str) -> Vec<Result<Assignment, String>> {
    let line: String = line.chars().filter_map(plain).collect();
    let line = line.trim();
    if line.is_empty() || line.starts_with(['#', ';']) {
        return Vec::new();
    }
    let words = shell_words(line);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    if !matches!(without_prompt(&words), [first, ..] if *first == "echo" || is_sysctl(first)) {
        return vec![assignment(line).map_err(str::to_owned)];
    }
    let commands = words.split(|word| *word == NEXT).map(without_prompt);
    commands.filter(|words| !words.is_empty()).flat_map(command).collect()
}

fn without_prompt<'a>(words: &'a [&'a str]) -> &'a [&'a str] {
    &words[words.iter().take_while(|word| ["$", "sudo"].contains(word)).count()..]
}

fn command(words: &[&str]) -> Vec<Result<Assignment, String>> {
    let found = match words {
        _ if words.iter().any(|word| word.contains(['$', '`'])) => {
            vec![Err("its value comes from the shell")]
        }
        ["echo", rest @ ..] => vec![echoed(rest)],
        [program, arguments @ ..] if is_sysctl(program) => {
            let settings = arguments.iter().filter(|word| word.contains('='));
            let found: Vec<_> = settings.map(|word| assignment(word)).collect();
            if found.is_empty() { vec![Err("this command sets nothing by itself")] } else { found }
        }
        _ => return vec![Err(format!("its `{}` sets no kernel parameter", words.join(" ")))],
    };
    found.into_iter().map(|one| one.map_err(str::to_owned)).collect()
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
    let mut rest = command.chars().peekable();
    while let Some(c) = rest.next() {
        let word = words.last_mut().expect("never empty");
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, '#') if word.is_empty() => break,
            (None, ' ') => words.push(String::new()),
            (None, ';') => words.extend([NEXT.to_owned(), String::new()]),
            (None, '&' | '|') if rest.next_if_eq(&c).is_some() => {
                words.extend([NEXT.to_owned(), String::new()])
            }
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
