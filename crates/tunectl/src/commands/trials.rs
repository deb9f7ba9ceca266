//! The flags that `bench` and `tune` share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use experiment::{Goal, Method, Outputs, Workload};

use super::values;

#[derive(clap::Args)]
pub struct Trials {
    /// Also try settings that lower security
    #[arg(long)]
    allow_insecure: bool,
    /// Start over, though an unfinished run could be resumed
    #[arg(long)]
    pub fresh: bool,

    /// Load this URL in place of the reference server; may be repeated
    #[arg(long, help_heading = "Workload")]
    url: Vec<String>,
    /// A shell command that serves the --url in the foreground, run anew for each trial; one for each --url
    #[arg(long, value_name = "CMD", requires = "url", help_heading = "Workload")]
    server: Vec<String>,
    /// A shell command whose last line is the score; may be repeated
    #[arg(long, value_name = "CMD", help_heading = "Workload")]
    command: Vec<String>,
    /// The command's score is a cost, such as a time
    #[arg(long, requires = "command", help_heading = "Workload")]
    lower_is_better: bool,
    /// A TOML file of [[workload]] tables, each with a name, url, server or command
    #[arg(long, value_name = "FILE", help_heading = "Workload")]
    workloads: Option<PathBuf>,
    /// throughput, a latency percentile such as p99, or throughput:p99=2ms
    #[arg(long, default_value = "throughput", help_heading = "Workload")]
    goal: Goal,
    /// How long a server may take to listen, or a command to end [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Workload")]
    patience: Option<Duration>,
    /// Where the reference server listens [default: port 8080 if it is free]
    #[arg(long, value_name = "ADDR:PORT", help_heading = "Workload")]
    listen: Option<SocketAddr>,

    /// The measured part of each trial [default: 1s]
    #[arg(short, long, value_name = "TIME", value_parser = values::duration, help_heading = "Load")]
    duration: Option<Duration>,
    /// Load before it that is not measured [default: 250ms]
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Load")]
    warmup: Option<Duration>,
    /// Of all clients together
    #[arg(short, long, value_name = "N", default_value_t = Method::default().connections, value_parser = values::count, help_heading = "Load")]
    connections: usize,
    /// Of each client [default: one for each CPU]
    #[arg(short, long, value_name = "N", help_heading = "Load")]
    threads: Option<usize>,
    /// Hold this many requests a second, for a latency goal
    #[arg(short = 'R', long, value_name = "N", value_parser = values::number, help_heading = "Load")]
    rate: Option<f64>,
    /// Add a header to each request; may be repeated
    #[arg(short = 'H', long, help_heading = "Load")]
    header: Vec<String>,
    /// Send the load from this machine, over ssh; may be repeated
    #[arg(long, value_name = "USER@HOST", help_heading = "Load")]
    client: Vec<String>,
    /// A configuration file for ssh
    #[arg(long, value_name = "FILE", requires = "client", help_heading = "Load")]
    ssh_config: Option<PathBuf>,
    /// Where tunectl is on the clients
    #[arg(long, value_name = "PATH", default_value_t = Method::default().client_tunectl, help_heading = "Load")]
    client_tunectl: String,

    /// The most pairs of trials for a comparison [default: 30; for tune, a fifth of the budget]
    #[arg(long, value_name = "N", help_heading = "Statistics")]
    pub pairs: Option<usize>,
    /// Don't stop when a verdict is clear; gives narrower intervals
    #[arg(long, help_heading = "Statistics")]
    all_pairs: bool,
    /// A change within this many percent is no difference
    #[arg(long, value_name = "PERCENT", default_value_t = Method::default().margin_percent, value_parser = parse_percent, help_heading = "Statistics")]
    margin: f64,
    /// Time for changed settings to take hold [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Statistics")]
    settle: Option<Duration>,

    /// Write the JSON of every trial here
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    results: Option<PathBuf>,
    /// Write a self-contained HTML page here
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    report: Option<PathBuf>,
    /// Put a flame graph of each step in the report; needs perf
    #[arg(long, help_heading = "Output")]
    flame: bool,
}

fn parse_percent(text: &str) -> Result<f64, std::num::ParseFloatError> {
    text.trim_end_matches('%').parse()
}

impl Trials {
    pub fn method(&self) -> Method {
        let usual = Method::default();
        Method {
            goal: self.goal,
            pairs: self.pairs.unwrap_or(usual.pairs),
            all_pairs: self.all_pairs,
            margin_percent: self.margin,
            settle: self.settle.unwrap_or(usual.settle),
            warmup: self.warmup.unwrap_or(usual.warmup),
            duration: self.duration.unwrap_or(usual.duration),
            patience: self.patience.unwrap_or(usual.patience),
            connections: self.connections,
            rate: self.rate,
            threads: self.threads,
            headers: self.header.clone(),
            listen: self.listen,
            clients: self.client.clone(),
            ssh_config: self.ssh_config.clone(),
            client_tunectl: self.client_tunectl.clone(),
            flame: self.flame,
            allow_insecure: self.allow_insecure,
            ..usual
        }
    }

    pub fn workloads(&self) -> anyhow::Result<Vec<Workload>> {
        if !self.server.is_empty() && self.server.len() != self.url.len() {
            bail!("give one --server for each --url, or list them in a --workloads file");
        }
        let mut workloads =
            self.workloads.as_deref().map(Workload::read_all).transpose()?.unwrap_or_default();
        workloads.extend(self.url.iter().enumerate().map(|(index, url)| Workload {
            url: Some(url.clone()),
            server: self.server.get(index).cloned(),
            ..Workload::default()
        }));
        workloads.extend(self.command.iter().map(|command| Workload {
            command: Some(command.clone()),
            lower_is_better: self.lower_is_better,
            ..Workload::default()
        }));
        Ok(if workloads.is_empty() { vec![Workload::default()] } else { workloads })
    }

    pub fn outputs(&self, profile: Option<PathBuf>) -> Outputs {
        Outputs { results: self.results.clone(), report: self.report.clone(), profile }
    }
}
