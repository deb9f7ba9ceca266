//! Printing. A closed pipe or a lost terminal is never an error: the work must still end cleanly.

pub mod report;
mod status_line;
pub mod table;

use std::fmt;
use std::io::Write;

use anstyle::{AnsiColor, Style};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

pub use self::status_line::StatusLine;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// Prints text that ends in a newline. Colour is stripped unless this is a terminal.
pub fn print(text: &str) {
    drop(anstream::stdout().write_all(text.as_bytes()));
}

pub fn print_json(value: &impl serde::Serialize) {
    let text = serde_json::to_string(value).expect("a report is plain data");
    drop(writeln!(std::io::stdout(), "{text}"));
}

/// Prints the one or the other.
pub fn output<T: serde::Serialize>(json: bool, value: &T, text: impl FnOnce(&T) -> String) {
    if json { print_json(value) } else { print(&text(value)) }
}

pub fn error(message: &str) {
    complain(RED.bold(), "error", message);
}

pub fn warn(message: &str) {
    complain(YELLOW.bold(), "warning", message);
}

fn complain(style: Style, kind: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(linux::printable).collect();
    drop(writeln!(anstream::stderr(), "{style}{kind}:{style:#} {}", lines.join("\n")));
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Shows what the libraries log, such as a recovery after a crash, as our own warnings.
pub fn show_library_warnings() {
    struct Warnings;

    impl<S: tracing::Subscriber> Layer<S> for Warnings {
        fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
            event.record(&mut Self);
        }
    }

    impl Visit for Warnings {
        fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
            if field.name() == "message" {
                warn(&format!("{value:?}"));
            }
        }
    }

    tracing_subscriber::registry().with(LevelFilter::WARN).with(Warnings).init();
}
