//! Telling the log, systemd and `/v1/events` what is new, once.

use std::collections::HashSet;
use std::time::SystemTime;

use engine::{Setting, SettingState};
use hyper::body::Bytes;
use sd_notify::NotifyState;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use crate::{Error, JSON_VERSION, Report, Status};

/// A client that falls this far behind misses events, and is told so.
const BACKLOG: usize = 256;

/// One line of the stream.
pub(super) fn line(event: &str, mut fields: Value) -> Bytes {
    fields["version"] = JSON_VERSION.into();
    fields["event"] = event.into();
    fields["time"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
    format!("{fields}\n").into()
}

pub(super) fn status_line(status: &Status) -> Bytes {
    line(
        "status",
        json!({ "health": status.health, "profile": status.report.profile, "summary": status.summary() }),
    )
}

pub(super) struct Herald {
    channel: broadcast::Sender<Bytes>,
    summary: String,
    /// The troubles and warnings that stood after the last check.
    standing: HashSet<String>,
}

impl Default for Herald {
    fn default() -> Self {
        Self {
            channel: broadcast::Sender::new(BACKLOG),
            summary: String::new(),
            standing: HashSet::new(),
        }
    }
}

fn subject(setting: &Setting) -> String {
    linux::printable(&setting.subject())
}

impl Herald {
    pub fn channel(&self) -> broadcast::Sender<Bytes> {
        self.channel.clone()
    }

    fn send(&self, event: &str, setting: &Setting) {
        // No listener is no error.
        drop(self.channel.send(line(event, json!(setting))));
    }

    pub fn announce_writes(&self, report: &Report) {
        for setting in &report.settings {
            let Some(previous) = &setting.previous else { continue };
            let event = if setting.repaired { "repaired" } else { "tuned" };
            tracing::info!(
                key = setting.key,
                "{event} {}: {previous} -> {}",
                subject(setting),
                setting.current
            );
            self.send(event, setting);
        }
    }

    pub fn announce(&mut self, status: &Status) {
        self.announce_writes(&status.report);
        let before = std::mem::take(&mut self.standing);
        let troubled = |setting: &&Setting| {
            setting.state.is_difference(false) || setting.state == SettingState::Unsupported
        };
        for setting in status.report.settings.iter().filter(troubled) {
            let state = setting.state.name();
            let why = setting
                .reason
                .clone()
                .unwrap_or_else(|| format!("it is {}, not {}", setting.current, setting.wanted));
            let message = format!("{state}: {}: {}", subject(setting), linux::printable(&why));
            if !before.contains(&message) {
                tracing::warn!(key = setting.key, "{message}");
                self.send(state, setting);
            }
            self.standing.insert(message);
        }
        let summary = status.summary();
        for warning in status.report.warnings.iter().filter(|warning| !summary.contains(*warning)) {
            if !before.contains(warning) {
                tracing::warn!("{}", linux::printable(warning));
            }
            self.standing.insert(warning.clone());
        }
        if self.is_news(summary) {
            tracing::info!("{}", self.summary);
            drop(self.channel.send(status_line(status)));
        }
    }

    pub fn announce_error(&mut self, error: &Error) {
        if self.is_news(format!("degraded: {error}")) {
            tracing::error!("{}", self.summary);
            drop(self.channel.send(line("error", json!({ "error": error.to_string() }))));
        }
    }

    fn is_news(&mut self, summary: String) -> bool {
        let summary = linux::printable(&summary);
        let is_news = summary != self.summary;
        if is_news {
            super::notify(NotifyState::Status(&summary));
            self.summary = summary;
        }
        is_news
    }
}
