//! `tunectl load`: the load generator.

pub(super) mod render;

use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use linux::CpuSet;
use load::{Io, Load, Plan, Report, Running, Scheme};

use super::values;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// http://HOST/PATH, tcp://HOST:PORT, udp://HOST:PORT or memcached://HOST
    url: String,
    /// Connections in all [default: 256; udp:// 16; --bulk 8]
    #[arg(short, long, value_name = "N", value_parser = values::count)]
    connections: Option<usize>,
    /// Threads, each pinned to a CPU [default: one for each CPU]
    #[arg(short, long, value_name = "N", value_parser = values::count)]
    threads: Option<usize>,
    /// How long to measure [default: 10s]
    #[arg(short, long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// How long to run before measuring [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    warmup: Option<Duration>,
    /// How long a connection or an answer may take [default: 2s]
    #[arg(short = 'T', long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Hold this many requests a second, and time each from when it was due
    #[arg(short = 'R', long, value_name = "N", value_parser = values::number)]
    rate: Option<f64>,
    /// Print the latency distribution
    #[arg(short = 'L', long)]
    latency: bool,
    /// Requests in flight on each connection [default: 1; udp:// 8; --bulk 32]
    #[arg(short, long, value_name = "N", value_parser = values::count)]
    pipeline: Option<usize>,
    /// Open a new connection for each request
    #[arg(long)]
    reconnect: bool,
    /// CPUs to run on, as in 0-3,8 [default: all that are allowed]
    #[arg(long, value_name = "LIST", value_parser = values::cpus)]
    cpus: Option<CpuSet>,
    /// Local addresses that connections use in turn; repeatable
    #[arg(long = "source", value_name = "ADDR", value_delimiter = ',')]
    sources: Vec<IpAddr>,
    /// auto, epoll or io_uring
    #[arg(long, default_value = "auto", value_parser = values::io)]
    io: Io,
    /// Connect, print `ready`, and start when a line comes on standard input
    #[arg(long)]
    wait: bool,

    /// Add a header, as in 'Accept: application/json'; repeatable
    #[arg(short = 'H', long = "header", value_name = "HEADER", help_heading = "HTTP")]
    headers: Vec<String>,
    /// The method [default: GET, or POST with a body]
    #[arg(short, long, short_alias = 'X', help_heading = "HTTP")]
    method: Option<String>,
    /// Send this body
    #[arg(long, value_name = "TEXT", help_heading = "HTTP")]
    body: Option<String>,
    /// Send this file as the body
    #[arg(long, value_name = "FILE", conflicts_with = "body", help_heading = "HTTP")]
    body_file: Option<PathBuf>,

    /// Bytes in a message, or in a value stored by --fill [default: 64; --bulk 128k]
    #[arg(long, value_name = "BYTES", value_parser = values::bytes, help_heading = OTHER_MODES)]
    size: Option<usize>,
    /// With tcp://, measure throughput in one direction
    #[arg(long, help_heading = OTHER_MODES)]
    bulk: bool,
    /// With memcached://, how many keys to get [default: 1000]
    #[arg(long, value_name = "N", value_parser = values::count, help_heading = OTHER_MODES)]
    keys: Option<usize>,
    /// With memcached://, store the keys first
    #[arg(long, help_heading = OTHER_MODES)]
    fill: bool,
}

const OTHER_MODES: &str = "TCP, UDP and memcached";

impl Args {
    fn plan(&self) -> anyhow::Result<Plan> {
        let mut plan = Plan::new(&self.url)?;
        let scheme = plan.target.scheme();
        ensure!(
            self.size.is_none() || scheme != Scheme::Http,
            "with http://, use --body for --size"
        );
        ensure!(self.keys.is_none() || scheme == Scheme::Memcached, "--keys needs memcached://");
        if self.bulk {
            plan = plan.into_bulk();
        }
        plan.connections =
            self.connections.unwrap_or(plan.connections.max(self.threads.unwrap_or(0)));
        plan.threads = self.threads;
        plan.duration = self.duration.unwrap_or(plan.duration);
        plan.warmup = self.warmup.unwrap_or(plan.warmup);
        plan.timeout = self.timeout.unwrap_or(plan.timeout);
        plan.rate = self.rate;
        plan.pipeline = self.pipeline.unwrap_or(plan.pipeline);
        plan.reconnect = self.reconnect;
        plan.cpus = values::cpu_numbers(self.cpus.as_ref());
        plan.sources = self.sources.clone();
        plan.io = self.io;
        plan.headers = self.headers.clone();
        let body = match &self.body_file {
            Some(path) => Some(read_body(path).with_context(|| format!("cannot read {path:?}"))?),
            None => self.body.clone().map(String::into_bytes),
        };
        let usual_method = if body.is_some() { "POST" } else { "GET" };
        plan.method = self.method.clone().unwrap_or_else(|| usual_method.to_owned());
        plan.body = body.unwrap_or_default();
        plan.size = self.size.unwrap_or(plan.size);
        plan.keys = self.keys.map_or(plan.keys, |keys| keys as u64);
        plan.fill = self.fill;
        Ok(plan)
    }
}

/// Bounded, because the file may be a device or a pipe without end.
fn read_body(path: &Path) -> anyhow::Result<Vec<u8>> {
    const LIMIT: usize = 64 << 20;
    let mut body = Vec::new();
    std::fs::File::open(path)?.take(LIMIT as u64 + 1).read_to_end(&mut body)?;
    ensure!(body.len() <= LIMIT, "a body may have 64 MiB at most");
    Ok(body)
}

pub fn run(args: Args, json: bool) -> anyhow::Result<ExitCode> {
    let plan = args.plan()?;
    let load = Load::connect(&plan)?;
    if args.wait {
        text::print("ready\n");
        let read = std::io::stdin().read_line(&mut String::new())?;
        ensure!(read > 0, "standard input ended before the line that starts the run");
    }
    let interrupted = super::catch(&super::INTERRUPTS)?;
    if !json {
        text::print(&render::heading(&plan, load.threads()));
    }
    let report = follow(load.start(), &plan, &interrupted)?;
    text::output(json, &report, |report| render::report(&plan, report, args.latency));
    Ok(ExitCode::SUCCESS)
}

fn follow(running: Running, plan: &Plan, interrupted: &AtomicBool) -> anyhow::Result<Report> {
    let mut line = render::ProgressLine::default();
    while !running.is_finished() {
        if interrupted.load(Ordering::Relaxed) {
            running.stop();
        }
        line.update(plan, running.progress());
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(running.wait()?)
}
